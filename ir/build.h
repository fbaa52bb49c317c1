/* Builds nodes with calls that nest.
 *
 * A builder holds every node it makes until smi_builder_end, so callers count no references; they
 * retain only the results they want. A call that fails returns NULL and records why, and a call
 * given NULL returns NULL, so one check at the end is enough. The first failure is the one kept.
 * Some calls return their operand when there is nothing to do.
 */
#ifndef SMI_IR_BUILD_H
#define SMI_IR_BUILD_H

#include "base/error.h"
#include "base/memory.h"
#include "ir/graph.h"
#include "ir/node.h"

typedef struct {
    smi_node_pool *pool;
    smi_origin *origin; /* borrowed; given to each new node */
    bool no_gradient;   /* new nodes are barriers */
    sm_status status;
    smi_node *made;
} smi_builder;

void smi_builder_end(smi_builder *builder);

/* Records a failure, unless there is one already, and returns NULL. */
SMI_COLD SMI_PRINTF(3, 4) smi_node *smi_build_fail(smi_builder *builder, sm_status status,
                                                   const char *format, ...);

/* Records the status of a call that set its own message. True if the builder is still sound. Make
 * no such call once an operand is NULL, or its message would replace the first. */
static inline bool smi_build_try(smi_builder *builder, sm_status status) {
    if (builder->status == SM_OK)
        builder->status = status;
    return builder->status == SM_OK;
}

/* Zeroed working memory, for the caller to free; NULL after a failure, an earlier one included. */
static inline void *smi_build_allocate(smi_builder *builder, size_t count, size_t size) {
    void *memory = builder->status == SM_OK ? smi_allocate_zeroed(count, size) : NULL;
    if (!memory)
        smi_build_try(builder, SM_ERROR_MEMORY);
    return memory;
}

/* Any op of the table, checked against its rule. The calls below are shorthands for this. */
smi_node *smi_build(smi_builder *builder, smi_op op, smi_type type, size_t operand_count,
                    smi_node *const *operands, int attribute_count, const int64_t *attributes);

/* The same for an op with several results, of these types. It gives the tuple. */
smi_node *smi_build_tuple(smi_builder *builder, smi_op op, size_t result_count,
                          const smi_type *results, size_t operand_count, smi_node *const *operands,
                          int attribute_count, const int64_t *attributes);

/* One result of a tuple. It is the same node each time, for as long as anything holds that. */
smi_node *smi_result(smi_builder *builder, smi_node *tuple, uint32_t index);

/* Traces a node of a flat graph again, on these operands. It is not an input or a scalar. */
smi_node *smi_build_from_graph(smi_builder *builder, const smi_graph *graph, uint32_t position,
                               smi_node *const *operands);

/* An input with no value yet, and no attribute: flattening numbers it. */
smi_node *smi_input(smi_builder *builder, smi_type type);

/* A number from the user, of rank 0: an input of the graph, never baked in. */
smi_node *smi_scalar(smi_builder *builder, sm_dtype dtype, uint64_t bits, smi_scalar_role role);

/* A number of the library's own, baked into the graph. */
smi_node *smi_constant(smi_builder *builder, smi_type type, uint64_t bits);

/* The same, in the type of `like`. */
smi_node *smi_constant_like(smi_builder *builder, const smi_node *like, double value);

/* Each element's coordinate along one axis, in an integer type. */
smi_node *smi_coordinates(smi_builder *builder, smi_type type, int axis);

/* Elementwise ops. Operands are broadcast to one shape, but their dtypes must agree already. */
smi_node *smi_unary(smi_builder *builder, smi_op op, smi_node *x);
smi_node *smi_binary(smi_builder *builder, smi_op op, smi_node *a, smi_node *b);
smi_node *smi_select(smi_builder *builder, smi_node *condition, smi_node *a, smi_node *b);
smi_node *smi_fma(smi_builder *builder, smi_node *a, smi_node *b, smi_node *c);
smi_node *smi_philox(smi_builder *builder, sm_dtype dtype, smi_node *index, smi_node *counter,
                     smi_node *seed);
smi_node *smi_convert(smi_builder *builder, smi_node *x, sm_dtype dtype);
smi_node *smi_bitcast(smi_builder *builder, smi_node *x, sm_dtype dtype);

/* `x op value`, with `value` as a constant. */
smi_node *smi_binary_constant(smi_builder *builder, smi_op op, smi_node *x, double value);

static inline smi_node *smi_add(smi_builder *builder, smi_node *a, smi_node *b) {
    return smi_binary(builder, SMI_OP_ADD, a, b);
}

static inline smi_node *smi_subtract(smi_builder *builder, smi_node *a, smi_node *b) {
    return smi_binary(builder, SMI_OP_SUBTRACT, a, b);
}

static inline smi_node *smi_multiply(smi_builder *builder, smi_node *a, smi_node *b) {
    return smi_binary(builder, SMI_OP_MULTIPLY, a, b);
}

static inline smi_node *smi_divide(smi_builder *builder, smi_node *a, smi_node *b) {
    return smi_binary(builder, SMI_OP_DIVIDE, a, b);
}

/* Replaces each node by its broadcast to their common shape, by the array API's rule. */
bool smi_broadcast_together(smi_builder *builder, size_t count, smi_node **nodes);

/* Views. smi_broadcast also adds leading axes; smi_move_axis keeps the others in their order. */
smi_node *smi_reshape(smi_builder *builder, smi_node *x, int rank, const int64_t *dims);
smi_node *smi_broadcast(smi_builder *builder, smi_node *x, int rank, const int64_t *dims);
smi_node *smi_transpose(smi_builder *builder, smi_node *x, const int64_t *axes);
smi_node *smi_move_axis(smi_builder *builder, smi_node *x, int from, int to);

/* The same, with the lengths or the axes as further arguments. */
#define SMI_RESHAPE(builder, x, ...)                                                               \
    smi_reshape(builder, x, (int)SM_DIMS(__VA_ARGS__).count, SM_DIMS(__VA_ARGS__).values)
#define SMI_TRANSPOSE(builder, x, ...) smi_transpose(builder, x, SM_DIMS(__VA_ARGS__).values)

static inline smi_node *smi_reshape_like(smi_builder *builder, smi_node *x, const smi_node *like) {
    return smi_reshape(builder, x, like->rank, smi_node_dims(like));
}

static inline smi_node *smi_matrix_transpose(smi_builder *builder, smi_node *x) {
    return x ? smi_move_axis(builder, x, x->rank - 1, x->rank - 2) : NULL;
}

/* `steps` may be NULL, for steps of 1. */
smi_node *smi_slice(smi_builder *builder, smi_node *x, const int64_t *starts, const int64_t *steps,
                    const int64_t *counts);
smi_node *smi_slice_axis(smi_builder *builder, smi_node *x, int axis, int64_t start,
                         int64_t length);
smi_node *smi_update_slice(smi_builder *builder, smi_node *base, smi_node *update,
                           const int64_t *starts, const int64_t *steps);
smi_node *smi_concatenate(smi_builder *builder, size_t count, smi_node *const *parts, int axis);

/* `starts` has an integer of rank 0 for each of `axes`, and `lengths` is the window's shape. */
smi_node *smi_dynamic_slice(smi_builder *builder, smi_node *x, smi_axes axes,
                            smi_node *const *starts, const int64_t *lengths);
smi_node *smi_dynamic_update_slice(smi_builder *builder, smi_node *base, smi_node *update,
                                   smi_axes axes, smi_node *const *starts);

/* The gather or the scatter that equals a node of one of those two ops. */
smi_node *smi_decompose_window(smi_builder *builder, const smi_node *node);

/* `indices` has a node for each of `axes`, as the op table describes them. */
smi_node *smi_gather(smi_builder *builder, smi_node *source, smi_axes axes,
                     smi_node *const *indices);
smi_node *smi_scatter(smi_builder *builder, smi_op op, smi_node *base, smi_node *updates,
                      smi_axes axes, smi_node *const *indices);

/* The reduced axes stay, with length 1. */
smi_node *smi_reduce(smi_builder *builder, smi_op op, smi_node *x, smi_axes axes);

/* Operands have rank 2 or more, and their leading axes are broadcast together. */
smi_node *smi_matmul(smi_builder *builder, smi_node *a, smi_node *b);

/* The value of `x`, through which no gradient flows. */
smi_node *smi_stop_gradient(smi_builder *builder, smi_node *x);

#endif
