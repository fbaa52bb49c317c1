/* Building strings. */
#include "base/text.h"

#include "base/float_mode.h"

#include <locale.h>
#include <stdio.h>
#include <string.h>

/* Where `count` more bytes and a terminator can go, or NULL. */
static char *make_room(smi_text *text, size_t count) {
    text->failed = text->failed || !smi_vector_reserve(&text->bytes, count + 1);
    return text->failed ? NULL : text->bytes.items + text->bytes.count;
}

void smi_text_append_bytes(smi_text *text, const char *bytes, size_t count) {
    char *end = make_room(text, count);
    if (!end)
        return;
    memcpy(end, bytes, count);
    end[count] = '\0';
    text->bytes.count += count;
}

void smi_text_append(smi_text *text, const char *string) {
    smi_text_append_bytes(text, string, strlen(string));
}

void smi_text_format(smi_text *text, const char *format, ...) {
    size_t room = 64; /* enough for most, so that they are formatted once */
    for (char *end; (end = make_room(text, room));) {
        va_list arguments;
        va_start(arguments, format);
        int length = vsnprintf(end, room + 1, format, arguments);
        va_end(arguments);
        text->failed = length < 0;
        if (!text->failed && (size_t)length <= room) {
            text->bytes.count += (size_t)length;
            return;
        }
        room = (size_t)length;
    }
}

void smi_text_append_real(smi_text *text, double value, int digits) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain) {
        text->failed = true;
        return;
    }
    locale_t callers_locale = uselocale(plain);
    smi_float_mode callers_mode = smi_float_mode_reset();
    smi_text_format(text, "%.*g", digits, value);
    smi_float_mode_restore(&callers_mode);
    uselocale(callers_locale);
    freelocale(plain);
}

void smi_text_append_escaped(smi_text *text, const char *string) {
    while (*string) {
        size_t length = smi_utf8_length(string);
        unsigned char byte = (unsigned char)*string;
        if (length == 0)
            smi_text_append(text, "\\ufffd");
        else if (byte == '"' || byte == '\\')
            smi_text_format(text, "\\%c", byte);
        else if (byte == '\n')
            smi_text_append(text, "\\n");
        else if (byte < ' ' || byte == 0x7F)
            smi_text_format(text, "\\u%04x", byte);
        else
            smi_text_append_bytes(text, string, length);
        string += SMI_MAX(length, 1);
    }
}

void smi_text_append_quoted(smi_text *text, const char *string) {
    smi_text_append(text, "\"");
    smi_text_append_escaped(text, string);
    smi_text_append(text, "\"");
}

sm_status smi_text_finish(smi_text *text, char **string) {
    smi_text_append(text, "");
    bool failed = text->failed;
    if (failed)
        smi_vector_free(&text->bytes);
    *string = text->bytes.items;
    *text = (smi_text){0};
    return failed ? smi_fail_memory() : SM_OK;
}

void sm_text_free(char *text) {
    smi_free(text);
}
