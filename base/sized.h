/* A caller's struct that starts with its size, and may be of an older or newer layout. */
#ifndef SMI_BASE_SIZED_H
#define SMI_BASE_SIZED_H

#include "base/error.h"

/* Copies `given`, which may be NULL, to the `size` bytes at `copy`, and zeroes the fields that it
 * lacks. Fails if it sets a field past those. `what` names it in messages. */
sm_status smi_sized_read(void *copy, size_t size, const void *given, const char *what);

/* Copies as much of `full` as the caller's struct holds, zeroes any more, and keeps its size. */
sm_status smi_sized_write(void *callers, const void *full, size_t full_size);

#endif
