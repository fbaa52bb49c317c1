/* Sorts an optimizer's small parameters into batches, each of which is updated as one tensor.
 *
 * An update is a dozen nodes, which take far more memory and time than a few floats do. A batch is
 * concatenated, updated and sliced apart again, at one node for each tensor that changes. The ops
 * are elementwise, so every element gets the bits that it would get alone.
 */
#ifndef SMI_TENSOR_OPTIMIZER_BATCH_H
#define SMI_TENSOR_OPTIMIZER_BATCH_H

#include "tensor/optimizer/optimizer.h"

/* Few enough for the compiler to copy a batch's parts in one kernel. */
enum { SMI_MAX_BATCH = 60 };

typedef struct {
    const smi_node *node;
    size_t index;        /* among the optimizer's parameters */
    int64_t count_place; /* see sm_optimizer */
} smi_batch_member;

/* The parameters that have a gradient and are small, by type and then by place; for the caller to
 * free. There are none unless there are very many. */
smi_batch_member *smi_batch_candidates(smi_builder *builder, const sm_optimizer *optimizer,
                                       smi_node *const *parameters, smi_node *const *gradients,
                                       size_t *count);

/* How many of the first candidates make a batch: 1 if too few have the first one's type. */
size_t smi_batch_length(size_t count, const smi_batch_member *candidates);

/* Tensors of one type, end to end along the first axis; and one of them again. */
smi_node *smi_batch_join(smi_builder *builder, size_t count, smi_node **parts);
smi_node *smi_batch_part(smi_builder *builder, smi_node *batch, size_t number,
                         const smi_node *like);

/* From a number for each of the optimizer's parameters, one for each element of a batch. */
smi_node *smi_batch_spread(smi_builder *builder, smi_node *numbers, size_t count,
                           const smi_batch_member *members, const smi_node *batch);

#endif
