/* Native kernels: the CPU's hot loops, which the system's C compiler builds in the background.
 *
 * They change no result and need no call. All CPU devices share them, from the first that opens to
 * the last that closes. A device's counter "native_kernels_run" says how often it ran one.
 */
#ifndef STEPMARK_NATIVE_H
#define STEPMARK_NATIVE_H

#include <stepmark/core.h>

typedef struct {
    size_t size;            /* of this struct; set by the caller */
    int64_t kernels_built;  /* by the compiler, for this process */
    int64_t kernels_loaded; /* from the disk cache */
    int64_t builds_started; /* each of a batch of kernels */
    int64_t builds_failed;  /* a compiler that cannot be found counts once */
    char reason[256];       /* why the last build failed, or why there are none; else empty */
} sm_native_info;

SM_BEGIN_DECLARATIONS

/* Fills in `info` as far as its size goes. With no CPU device open, all is zero. */
SM_API sm_status sm_native_describe(sm_native_info *info);

/* Builds the kernels of every program that has run, hot or not, and blocks until they are in use.
 * It is meant for tests and benchmarks, after sm_wait. A compiler that is missing, fails or hangs
 * is no error here, since every program still runs: ask sm_native_describe. */
SM_API void sm_native_wait(void);

SM_END_DECLARATIONS

#endif
