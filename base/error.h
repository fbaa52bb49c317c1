/* How failures travel. Inside the library a function returns a status and leaves the message with
 * its thread; a public function passes that status through smi_report on its way out. */
#ifndef SMI_BASE_ERROR_H
#define SMI_BASE_ERROR_H

#include "base/compiler.h"

#include <stdarg.h>
#include <stepmark/core.h>

/* Returns from the calling function if `call` fails. */
#define SMI_TRY(call)                                                                              \
    do {                                                                                           \
        sm_status smi_tried = (call);                                                              \
        if (SMI_UNLIKELY(smi_tried != SM_OK))                                                      \
            return smi_tried;                                                                      \
    } while (0)

/* Sets the message of the failure now on its way out. The arguments may include that message. */
SMI_COLD SMI_PRINTF(1, 2) void smi_error_set(const char *format, ...);
SMI_COLD SMI_PRINTF(1, 0) void smi_error_set_list(const char *format, va_list arguments);

/* Sets the message and yields `status`. A macro, so that analyzers see which status it is. */
#define smi_fail(status, ...) (smi_error_set(__VA_ARGS__), (sm_status)(status))
#define smi_fail_memory() smi_fail(SM_ERROR_MEMORY, "out of host memory")

/* The message of the failure now on its way out. */
const char *smi_error_text(void);

/* Makes the failure this thread's pending error, if it has none. */
SMI_COLD void smi_error_make_pending(sm_status status);

/* Makes the failure what sm_error_message returns, but not pending: it answers a question. */
SMI_COLD void smi_error_show(const char *function);

/* Hands a failure to the user: its message gets "function: " in front unless `function` is NULL,
 * becomes what sm_error_message returns, and becomes pending. */
SMI_COLD void smi_error_publish(const char *function, sm_status status);

static inline sm_status smi_report(const char *function, sm_status status) {
    if (SMI_UNLIKELY(status != SM_OK))
        smi_error_publish(function, status);
    return status;
}

/* Checks a user's array against its count or capacity. */
static inline sm_status smi_require_array(const void *items, size_t count) {
    if (items || count == 0)
        return SM_OK;
    return smi_fail(SM_ERROR_ARGUMENT, "got NULL; expected an array of %zu", count);
}

/* Returns the pending error as a failed status, and clears it; SM_OK if there is none. */
sm_status smi_error_take_pending(void);

/* The message that a user's callback left through the public API, as a failure on its way out. */
SMI_COLD sm_status smi_error_adopt(sm_status status);

#endif
