/* The wording and the error numbers of failures that concern files. */
#ifndef SMI_TENSOR_FILES_MESSAGE_H
#define SMI_TENSOR_FILES_MESSAGE_H

#include "base/error.h"

#include <sys/types.h>

/* A text from a file or a user, made fit for a message: the middle of a long one becomes "...".
 * Returned by value, so that `.text` can be an argument of smi_fail. */
typedef struct {
    char text[256];
} smi_file_excerpt;

smi_file_excerpt smi_file_excerpt_of(const char *text);

/* Sets the message, and keeps an error number for smi_file_set_errno. */
SMI_COLD void smi_file_set_cause(int number, const char *message);
#define smi_file_fail(number, message) (smi_file_set_cause(number, message), SM_ERROR_IO)

/* The same with errno, and with the message "cannot <action>: " and what errno means. */
SMI_COLD void smi_file_set_errno_message(const char *action);
#define smi_file_fail_errno(action) (smi_file_set_errno_message(action), SM_ERROR_IO)

/* Fails unless a file of this mode is a regular one. */
sm_status smi_file_require_regular(mode_t mode);

/* After SM_ERROR_IO, puts that number in errno. It is the last thing that a public function does.
 */
void smi_file_set_errno(sm_status status);

/* As smi_report, with the path in the message, and with errno set. */
sm_status smi_file_report(const char *function, const char *path, sm_status status);

/* Returns `status`. If it is a failure, puts `<kind>"<name>": ` before the message. */
static inline sm_status smi_file_blame(sm_status status, const char *kind, const char *name) {
    if (status != SM_OK && name)
        smi_error_set("%s\"%s\": %s", kind, smi_file_excerpt_of(name).text, smi_error_text());
    return status;
}

#endif
