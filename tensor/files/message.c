/* The wording and the error numbers of failures that concern files. */
#include "tensor/files/message.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

/* Kept apart from errno, which the cleaning up after a failure may change. */
static _Thread_local int cause;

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

void smi_file_set_cause(int number, const char *message) {
    cause = number;
    smi_error_set("%s", message);
}

void smi_file_set_errno_message(const char *action) {
    cause = errno;
    smi_error_set("cannot %s: %s", action, strerror(cause));
}

sm_status smi_file_require_regular(mode_t mode) {
    if (S_ISREG(mode))
        return SM_OK;
    return smi_file_fail(S_ISDIR(mode) ? EISDIR : EINVAL, "not a regular file");
}

void smi_file_set_errno(sm_status status) {
    if (status == SM_ERROR_IO)
        errno = cause ? cause : EIO; /* a back end or a custom op may fail with this status too */
    cause = 0;
}

sm_status smi_file_report(const char *function, const char *path, sm_status status) {
    smi_report(function, smi_file_blame(status, "", path));
    smi_file_set_errno(status);
    return status;
}
