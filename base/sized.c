/* Reading and writing structs that start with their size. */
#include "base/sized.h"

#include "base/error.h"

#include <string.h>

/* Far above any struct, so that a size that was never set is refused and not used. */
enum { MAX_STRUCT_BYTES = 1024 };

sm_status smi_sized_read(void *copy, size_t size, const void *given, const char *what) {
    memset(copy, 0, size);
    if (!given)
        return SM_OK;
    size_t bytes;
    memcpy(&bytes, given, sizeof bytes);
    if (bytes < sizeof bytes || bytes > MAX_STRUCT_BYTES)
        return smi_fail(SM_ERROR_ARGUMENT, "%s.size is %zu; expected the size of the struct, %zu",
                        what, bytes, size);
    for (size_t offset = size; offset < bytes; offset++)
        if (((const unsigned char *)given)[offset] != 0)
            return smi_fail(SM_ERROR_UNSUPPORTED,
                            "a field that this release does not have is set in the %s", what);
    memcpy(copy, given, SMI_MIN(bytes, size));
    return SM_OK;
}

sm_status smi_sized_write(void *callers, const void *full, size_t full_size) {
    size_t size = callers ? *(size_t *)callers : 0;
    if (size <= sizeof size || size > full_size)
        return smi_fail(SM_ERROR_ARGUMENT, "expected a struct whose `size` is set to its size");
    memcpy(callers, full, size);
    *(size_t *)callers = size;
    return SM_OK;
}
