/* Growth of vectors, by doubling. */
#include "base/vector.h"

#include "base/compiler.h"

#include <string.h>

enum { FIRST_CAPACITY = 8 };

bool smi_vector_grow(void *items, size_t *capacity, size_t needed, size_t item_size) {
    size_t grown = SMI_MAX(SMI_MAX(needed, 2 * *capacity), FIRST_CAPACITY);
    void *memory;
    memcpy(&memory, items, sizeof memory);
    memory = smi_reallocate(memory, grown, item_size);
    if (!memory)
        return false;
    memcpy(items, &memory, sizeof memory);
    *capacity = grown;
    return true;
}
