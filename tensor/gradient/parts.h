/* The gradient of a value of which slices and gathers have each read a part. */
#ifndef SMI_TENSOR_GRADIENT_PARTS_H
#define SMI_TENSOR_GRADIENT_PARTS_H

#include "ir/build.h"

typedef struct {
    const smi_node *reader; /* the slice or the gather */
    smi_node *gradient;     /* of the reader's type */
} smi_gradient_part;

/* `sum` with one or more parts of the same value added, in their order. NULL stands for zeros. */
smi_node *smi_add_parts(smi_builder *builder, smi_node *sum, size_t count,
                        const smi_gradient_part *parts);

#endif
