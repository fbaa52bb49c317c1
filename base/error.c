/* Each thread's error messages: the one on its way out, the last one returned, the pending one. */
#include "base/error.h"

#include "base/limits.h"
#include "base/utf8.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local struct {
    char current[SMI_MAX_MESSAGE_BYTES];
    char returned[SMI_MAX_MESSAGE_BYTES];
    char pending[SMI_MAX_MESSAGE_BYTES];
    sm_status pending_status;
} errors;

/* Marks a message that was too long, without splitting a UTF-8 sequence. */
static void end_with_ellipsis(char message[SMI_MAX_MESSAGE_BYTES]) {
    size_t end = SMI_MAX_MESSAGE_BYTES - sizeof "...";
    while (end > 0 && ((unsigned char)message[end] & 0xC0) == 0x80)
        end--;
    memcpy(message + end, "...", sizeof "...");
}

/* A message may quote any bytes of a name or a file, and must still be one line of UTF-8. */
static void mask_stray_bytes(char *message) {
    for (size_t length; *message; message += SMI_MAX(length, 1)) {
        length = smi_utf8_length(message);
        if (length == 0 || (unsigned char)*message < ' ' || *message == 0x7F)
            *message = '?';
    }
}

void smi_error_set_list(const char *format, va_list arguments) {
    char message[SMI_MAX_MESSAGE_BYTES];
    if (vsnprintf(message, sizeof message, format, arguments) >= (int)sizeof message)
        end_with_ellipsis(message);
    mask_stray_bytes(message);
    memcpy(errors.current, message, strlen(message) + 1);
}

void smi_error_set(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    smi_error_set_list(format, arguments);
    va_end(arguments);
}

const char *smi_error_text(void) {
    return errors.current;
}

void smi_error_make_pending(sm_status status) {
    if (errors.pending_status != SM_OK)
        return;
    errors.pending_status = status;
    memcpy(errors.pending, errors.current, sizeof errors.pending);
}

void smi_error_show(const char *function) {
    if (function)
        smi_error_set("%s: %s", function, errors.current);
    memcpy(errors.returned, errors.current, sizeof errors.returned);
}

void smi_error_publish(const char *function, sm_status status) {
    smi_error_show(function);
    smi_error_make_pending(status);
}

sm_status smi_error_take_pending(void) {
    sm_status status = errors.pending_status;
    if (status != SM_OK)
        memcpy(errors.returned, errors.pending, sizeof errors.returned);
    errors.pending_status = SM_OK;
    return status;
}

sm_status smi_error_adopt(sm_status status) {
    return smi_fail(status, "%s", errors.returned);
}

const char *sm_error_message(void) {
    return errors.returned;
}

void sm_clear_error(void) {
    errors.pending_status = SM_OK;
}
