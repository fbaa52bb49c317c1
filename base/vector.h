/* Growable arrays. A zeroed vector is empty and ready for use. */
#ifndef SMI_BASE_VECTOR_H
#define SMI_BASE_VECTOR_H

#include "base/memory.h"

#define SMI_VECTOR(type)                                                                           \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count, capacity;                                                                    \
    }

/* `items` is the address of the vector's pointer. */
bool smi_vector_grow(void *items, size_t *capacity, size_t needed, size_t item_size);
bool smi_vector_resize(void *items, size_t *capacity, size_t wanted, size_t item_size);

/* Makes room for `extra` more items. False, with the error message set, if memory runs out. */
#define smi_vector_reserve(vector, extra)                                                          \
    ((vector)->count + (extra) <= (vector)->capacity ||                                            \
     smi_vector_grow(&(vector)->items, &(vector)->capacity, (vector)->count + (extra),             \
                     sizeof *(vector)->items))

/* Appends one item, and fails as smi_vector_reserve does. */
#define smi_vector_push(vector, ...)                                                               \
    (smi_vector_reserve(vector, 1) && ((vector)->items[(vector)->count++] = (__VA_ARGS__), true))

/* Gives back the room that is not in use, and fails as smi_vector_reserve does. */
#define smi_vector_trim(vector)                                                                    \
    ((vector)->count == (vector)->capacity ||                                                      \
     smi_vector_resize(&(vector)->items, &(vector)->capacity, (vector)->count,                     \
                       sizeof *(vector)->items))

#define smi_vector_free(vector)                                                                    \
    (smi_free((vector)->items), (vector)->items = NULL, (vector)->count = (vector)->capacity = 0)

#endif
