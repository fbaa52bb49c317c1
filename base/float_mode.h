/* The calling thread's floating-point mode: its rounding, flushing to zero and traps.
 *
 * No result may depend on it. Setting it costs as much as tracing an op does, so tracing converts
 * its numbers with integer arithmetic (ir/dtype.h), and only code that computes with floats on the
 * host, such as the step of a range, stands between these two calls.
 */
#ifndef SMI_BASE_FLOAT_MODE_H
#define SMI_BASE_FLOAT_MODE_H

#include <fenv.h>

typedef fenv_t smi_float_mode;

/* Sets IEEE's defaults, and returns the caller's mode. */
static inline smi_float_mode smi_float_mode_reset(void) {
    smi_float_mode callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    return callers;
}

static inline void smi_float_mode_restore(const smi_float_mode *callers) {
    fesetenv(callers);
}

#endif
