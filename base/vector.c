/* Growth of vectors, by doubling. */
#include "base/vector.h"

#include "base/compiler.h"

#include <string.h>

enum { FIRST_CAPACITY = 8 };

bool smi_vector_resize(void *items, size_t *capacity, size_t wanted, size_t item_size) {
    void *memory;
    memcpy(&memory, items, sizeof memory);
    memory = smi_reallocate(memory, wanted, item_size);
    if (!memory)
        return false;
    memcpy(items, &memory, sizeof memory);
    *capacity = wanted;
    return true;
}

bool smi_vector_grow(void *items, size_t *capacity, size_t needed, size_t item_size) {
    size_t grown = SMI_MAX(needed, *capacity ? 2 * *capacity : FIRST_CAPACITY);
    return smi_vector_resize(items, capacity, grown, item_size);
}
