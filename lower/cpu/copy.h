/* Copies a small matrix of elements between any two strided places that do not overlap. */
#ifndef SMI_LOWER_CPU_COPY_H
#define SMI_LOWER_CPU_COPY_H

#include "lower/math/isa.h"

/* Strides are in elements. Those of the source may be 0, and any may be negative. */
typedef struct {
    int64_t lines, width;
    int64_t to_line, to_stride;
    int64_t from_line, from_stride;
} smi_copy_shape;

typedef void smi_copy(void *to, const void *from, const smi_copy_shape *shape);

/* By the logarithm of the element's size. */
#define X(isa) extern smi_copy *const smi_copies_##isa[4];
SMI_ISAS(X)
#undef X

static inline smi_copy *smi_copy_find(smi_isa isa, size_t size) {
#define X(name) smi_copies_##name,
    static smi_copy *const *const copies[] = {SMI_ISAS(X)};
#undef X
    return copies[isa][__builtin_ctzll(size)];
}

#endif
