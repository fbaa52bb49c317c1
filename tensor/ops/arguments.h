/* Checks of a user's arguments that the files of this folder share. Each records its failure in the
 * builder and returns false, or NULL; so does each if the builder has failed already. */
#ifndef SMI_TENSOR_OPS_ARGUMENTS_H
#define SMI_TENSOR_OPS_ARGUMENTS_H

#include "device_arena/api/call.h"
#include "tensor/ops/compose.h"

/* A user's axes, resolved, both in the user's order and as a set. */
typedef struct {
    int count;
    int axes[SM_MAX_RANK];
    smi_axes set;
} smi_axis_list;

/* The axes of a result of this rank, or of `x`. */
bool smi_axis_list_in(smi_builder *builder, int rank, sm_dims axes, smi_axis_list *list);
bool smi_axis_list_of(smi_builder *builder, const smi_node *x, sm_dims axes, smi_axis_list *list);

/* That `list` has `count` values, one for each axis. `name` is the parameter's. */
bool smi_check_one_per_axis(smi_builder *builder, const char *name, sm_dims list, int count);

bool smi_check_rank(smi_builder *builder, size_t rank);
bool smi_check_least_rank(smi_builder *builder, const smi_node *x, int rank);
bool smi_check_not_negative(smi_builder *builder, const char *name, int64_t value);
bool smi_check_pointer(smi_builder *builder, const char *name, const void *pointer);

/* An array for `count` nodes, or of the nodes of one or more tensors. Free it with smi_free. */
smi_node **smi_node_array(smi_builder *builder, size_t count);
smi_node **smi_operand_array(smi_call *call, size_t count, const sm_tensor *tensors);

/* A shape that can be edited. */
typedef struct {
    int rank;
    int64_t dims[SM_MAX_RANK];
} smi_shape;

static inline smi_shape smi_shape_of(const smi_node *node) {
    smi_shape shape = {node->rank};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = smi_node_dims(node)[axis];
    return shape;
}

static inline smi_type smi_shape_type(const smi_shape *shape, sm_dtype dtype) {
    return (smi_type){dtype, shape->rank, shape->dims};
}

/* The product of the lengths of some axes. */
int64_t smi_size_along(const smi_node *x, smi_axes axes);

/* Axes `first` to `end`, without `end`. */
static inline smi_axes smi_axis_range(int first, int end) {
    return (1U << end) - (1U << first);
}

/* How many of `axes` come before `axis`. */
static inline int smi_axes_before(smi_axes axes, int axis) {
    return __builtin_popcount(axes & smi_axis_range(0, axis));
}

/* A node's type as an argument for "%s". */
#define SMI_TYPE_OF(node) (smi_type_name(smi_node_type(node)).text)

#endif
