/* Checks of a user's axes and lists. */
#include "tensor/ops/arguments.h"

#include "base/limits.h"
#include "base/memory.h"

#include <inttypes.h>

/* A bad axis is easier to find when the message shows the tensor. */
static bool try_on(smi_builder *builder, const smi_node *x, sm_status status) {
    if (status != SM_OK)
        smi_build_fail(builder, status, "%s, in %s", smi_error_text(), SMI_TYPE_OF(x));
    return status == SM_OK;
}

bool smi_axis_of(smi_builder *builder, const smi_node *x, int64_t axis, int *resolved) {
    return x && builder->status == SM_OK &&
           try_on(builder, x, smi_axis_resolve(axis, x->rank, resolved));
}

bool smi_axes_of(smi_builder *builder, const smi_node *x, sm_dims axes, smi_axes *resolved) {
    return x && builder->status == SM_OK &&
           try_on(builder, x, smi_axes_resolve(axes, x->rank, resolved));
}

static void list_in_order(int rank, sm_dims axes, smi_axis_list *list) {
    bool all = axes.count == SIZE_MAX;
    list->count = all ? rank : (int)axes.count;
    for (int i = 0; i < list->count; i++)
        list->axes[i] = all ? i : (int)(axes.values[i] + rank) % rank;
}

bool smi_axis_list_in(smi_builder *builder, int rank, sm_dims axes, smi_axis_list *list) {
    if (builder->status != SM_OK ||
        !smi_build_try(builder, smi_axes_resolve(axes, rank, &list->set)))
        return false;
    list_in_order(rank, axes, list);
    return true;
}

bool smi_axis_list_of(smi_builder *builder, const smi_node *x, sm_dims axes, smi_axis_list *list) {
    if (!smi_axes_of(builder, x, axes, &list->set))
        return false;
    list_in_order(x->rank, axes, list);
    return true;
}

bool smi_check_one_per_axis(smi_builder *builder, const char *name, sm_dims list, int count) {
    if (list.count != (size_t)count)
        smi_build_fail(builder, SM_ERROR_SHAPE, "%s has %zu values; expected %d, one for each axis",
                       name, list.count, count);
    else if (count > 0)
        smi_check_pointer(builder, name, list.values);
    return builder->status == SM_OK;
}

bool smi_check_rank(smi_builder *builder, size_t rank) {
    if (rank > SM_MAX_RANK)
        smi_build_fail(builder, SM_ERROR_LIMIT,
                       "the result would have rank %zu; expected at most %d", rank, SM_MAX_RANK);
    return builder->status == SM_OK;
}

bool smi_check_least_rank(smi_builder *builder, const smi_node *x, int rank) {
    if (x && x->rank < rank)
        smi_build_fail(builder, SM_ERROR_SHAPE, "got %s; expected rank %d or more", SMI_TYPE_OF(x),
                       rank);
    return x && builder->status == SM_OK;
}

bool smi_check_not_negative(smi_builder *builder, const char *name, int64_t value) {
    if (value < 0)
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "%s is %" PRId64 "; expected 0 or more", name,
                       value);
    return builder->status == SM_OK;
}

bool smi_check_pointer(smi_builder *builder, const char *name, const void *pointer) {
    if (!pointer)
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "%s is NULL", name);
    return builder->status == SM_OK;
}

smi_node **smi_node_array(smi_builder *builder, size_t count) {
    if (count > SMI_MAX_HANDLES)
        smi_build_fail(builder, SM_ERROR_LIMIT, "got %zu tensors; expected at most %d", count,
                       SMI_MAX_HANDLES);
    if (builder->status != SM_OK)
        return NULL;
    smi_node **nodes = smi_allocate_zeroed(count, sizeof *nodes);
    if (!nodes)
        smi_build_try(builder, SM_ERROR_MEMORY);
    return nodes;
}

smi_node **smi_operand_array(smi_call *call, size_t count, const sm_tensor *tensors) {
    if (count == 0)
        smi_build_fail(&call->builder, SM_ERROR_ARGUMENT, "got no tensors; expected one or more");
    smi_node **nodes = smi_node_array(&call->builder, count);
    if (nodes && !smi_call_operands(call, count, tensors, nodes)) {
        smi_free(nodes);
        return NULL;
    }
    return nodes;
}

int64_t smi_size_along(const smi_node *x, smi_axes axes) {
    int64_t size = 1;
    for (int axis = 0; axis < x->rank; axis++)
        if (smi_axes_has(axes, axis))
            size *= smi_node_dims(x)[axis];
    return size;
}
