/* The gradient of a value of which slices and gathers have each read a part. */
#ifndef SMI_TENSOR_GRADIENT_PARTS_H
#define SMI_TENSOR_GRADIENT_PARTS_H

#include "ir/build.h"

/* The most views that may lie between a value and the reader of its part, as in x.T[i]. */
enum { SMI_PART_MAX_VIEWS = 4 };

typedef struct {
    const smi_node *reader; /* the slice or the gather */
    smi_node *gradient;     /* of the reader's shape, and the value's dtype */
    int view_count;
} smi_gradient_part;

/* Whether a part of this node can be added straight to the gradient of its operand. */
bool smi_passes_parts_on(const smi_node *node);

/* `sum` with one or more parts of the same value added, in their order. NULL stands for zeros. */
smi_node *smi_add_parts(smi_builder *builder, smi_node *sum, size_t count,
                        const smi_gradient_part *parts);

#endif
