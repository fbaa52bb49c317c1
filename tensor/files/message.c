/* The wording of failures that concern files. */
#include "tensor/files/message.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static bool continues_character(char byte) {
    return ((unsigned char)byte & 0xc0) == 0x80;
}

smi_file_excerpt smi_file_excerpt_of(const char *text) {
    smi_file_excerpt excerpt;
    size_t length = strlen(text), head = length, tail = length;
    if (length >= sizeof excerpt.text) {
        head = (sizeof excerpt.text - sizeof "...") / 2;
        tail = length - head;
        while (head > 0 && continues_character(text[head]))
            head--;
        while (continues_character(text[tail]))
            tail++;
    }
    snprintf(excerpt.text, sizeof excerpt.text, "%.*s%s%s", (int)head, text,
             head < length ? "..." : "", text + tail);
    return excerpt;
}

void smi_file_set_errno_message(const char *action) {
    smi_error_set("cannot %s: %s", action, strerror(errno));
}
