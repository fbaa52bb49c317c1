/* The wording of failures that concern files. */
#ifndef SMI_TENSOR_FILES_MESSAGE_H
#define SMI_TENSOR_FILES_MESSAGE_H

#include "base/error.h"

/* A text from a file or a user, made fit for a message: the middle of a long one becomes "...".
 * Returned by value, so that `.text` can be an argument of smi_fail. */
typedef struct {
    char text[256];
} smi_file_excerpt;

smi_file_excerpt smi_file_excerpt_of(const char *text);

/* Sets the message to "cannot <action>: " and the cause that errno names. */
SMI_COLD void smi_file_set_errno_message(const char *action);
#define smi_file_fail_errno(action) (smi_file_set_errno_message(action), SM_ERROR_IO)

/* Returns `status`. If it is a failure, puts `<kind>"<name>": ` before the message. */
static inline sm_status smi_file_blame(sm_status status, const char *kind, const char *name) {
    if (status != SM_OK && name)
        smi_error_set("%s\"%s\": %s", kind, smi_file_excerpt_of(name).text, smi_error_text());
    return status;
}

#endif
