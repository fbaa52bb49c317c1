/* A caller's struct that starts with its size. A program that was built against an earlier release
 * has a shorter one, and a back end that was built against a later release may have a longer one.
 */
#ifndef SMI_BASE_SIZED_H
#define SMI_BASE_SIZED_H

#include "base/error.h"

/* Copies `given`, which may be NULL, to the `size` bytes at `copy`, and zeroes the fields that it
 * lacks. Fails if it sets a field past those. `what` names it in messages. */
sm_status smi_sized_read(void *copy, size_t size, const void *given, const char *what);

/* Copies as much of `full` as the caller's struct holds, and keeps its size. */
sm_status smi_sized_write(void *callers, const void *full, size_t full_size);

#endif
