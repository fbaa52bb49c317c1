/* Which parameters are batched, and the ops that join them and take them apart. */
#include "tensor/optimizer/batch.h"

#include <stdlib.h>

enum {
    /* Copying a larger parameter in and out costs more than tracing its own update. */
    MOST_ELEMENTS = 512,
    /* Fewer updates take little memory, and each is better off in the kernel of its gradient. */
    LEAST_CANDIDATES = 1024,
    /* The compiler gives each part of a shorter concatenation a kernel of its own. */
    LEAST_BATCH = 24,
};

static bool is_candidate(const smi_node *parameter, const smi_node *gradient) {
    return gradient && smi_node_size(parameter) > 0 && smi_node_size(parameter) <= MOST_ELEMENTS;
}

static int compare_numbers(int64_t a, int64_t b) {
    return (a > b) - (a < b);
}

static int compare_types(const smi_node *a, const smi_node *b) {
    int order = a->dtype != b->dtype ? a->dtype - b->dtype : a->rank - b->rank;
    for (int axis = 0; order == 0 && axis < a->rank; axis++)
        order = compare_numbers(smi_node_dims(a)[axis], smi_node_dims(b)[axis]);
    return order;
}

static int compare_members(const void *left, const void *right) {
    const smi_batch_member *a = left, *b = right;
    int order = compare_types(a->node, b->node);
    return order ? order : compare_numbers(a->count_place, b->count_place);
}

smi_batch_member *smi_batch_candidates(smi_builder *builder, const sm_optimizer *optimizer,
                                       smi_node *const *parameters, smi_node *const *gradients,
                                       size_t *count) {
    size_t total = optimizer->parameter_count, small = 0;
    for (size_t index = 0; total >= LEAST_CANDIDATES && index < total; index++)
        small += is_candidate(parameters[index], gradients[index]);
    smi_batch_member *members =
        small >= LEAST_CANDIDATES ? smi_build_allocate(builder, small, sizeof *members) : NULL;
    *count = 0;
    if (!members)
        return NULL;
    for (size_t index = 0; index < total; index++)
        if (is_candidate(parameters[index], gradients[index]))
            members[(*count)++] =
                (smi_batch_member){parameters[index], index, optimizer->count_places[index]};
    qsort(members, *count, sizeof *members, compare_members);
    return members;
}

size_t smi_batch_length(size_t count, const smi_batch_member *candidates) {
    size_t alike = 1;
    while (alike < SMI_MIN(count, SMI_MAX_BATCH) &&
           compare_types(candidates[0].node, candidates[alike].node) == 0)
        alike++;
    return alike >= LEAST_BATCH ? alike : 1;
}

smi_node *smi_batch_join(smi_builder *builder, size_t count, smi_node **parts) {
    for (size_t i = 0; i < count; i++)
        if (parts[i] && parts[i]->rank == 0)
            parts[i] = SMI_RESHAPE(builder, parts[i], 1);
    return smi_concatenate(builder, count, parts, 0);
}

smi_node *smi_batch_part(smi_builder *builder, smi_node *batch, size_t number,
                         const smi_node *like) {
    int64_t length = like->rank > 0 ? smi_node_dims(like)[0] : 1;
    return smi_reshape_like(
        builder, smi_slice_axis(builder, batch, 0, (int64_t)number * length, length), like);
}

smi_node *smi_batch_spread(smi_builder *builder, smi_node *numbers, size_t count,
                           const smi_batch_member *members, const smi_node *batch) {
    smi_node *parts[SMI_MAX_BATCH];
    int64_t length = (int64_t)count, first = members[0].count_place;
    bool are_neighbours = members[count - 1].count_place - first == length - 1;
    for (size_t i = 0; !are_neighbours && i < count; i++)
        parts[i] = smi_slice_axis(builder, numbers, 0, members[i].count_place, 1);
    smi_node *picked = are_neighbours ? smi_slice_axis(builder, numbers, 0, first, length)
                                      : smi_concatenate(builder, count, parts, 0);
    smi_node *rows = smi_broadcast(builder, SMI_RESHAPE(builder, picked, length, 1), 2,
                                   (int64_t[]){length, smi_node_size(members[0].node)});
    return smi_reshape_like(builder, rows, batch);
}
