/* A caller's struct that starts with its size, and may be of an older or newer layout. */
#ifndef SMI_BASE_SIZED_H
#define SMI_BASE_SIZED_H

#include "base/error.h"

#include <string.h>

/* Copies `given`, which may be NULL, to the `size` bytes at `copy`, and zeroes the fields that it
 * lacks. Fails if it sets a field past those. `what` names it in messages. */
sm_status smi_sized_read(void *copy, size_t size, const void *given, const char *what);

/* Copies as much of `full` as the caller's struct holds, zeroes any more, and keeps its size. */
static inline sm_status smi_sized_write(void *callers, const void *full, size_t full_size) {
    size_t size = callers ? *(size_t *)callers : 0;
    if (size <= sizeof size)
        return smi_fail(SM_ERROR_ARGUMENT, "expected a struct whose `size` is set to its size");
    memset(callers, 0, size);
    memcpy(callers, full, SMI_MIN(size, full_size));
    *(size_t *)callers = size;
    return SM_OK;
}

#endif
