/* The builder's core, leaves and elementwise ops. */
#include "ir/build.h"

#include "base/memory.h"
#include "ir/rules.h"
#include "ir/unreached.h"

void smi_builder_end(smi_builder *builder) {
    while (builder->made) {
        smi_node *node = builder->made;
        builder->made = node->next;
        smi_node_release(builder->pool, node);
    }
}

smi_node *smi_build_fail(smi_builder *builder, sm_status status, const char *format, ...) {
    if (builder->status != SM_OK)
        return NULL;
    builder->status = status;
    va_list arguments;
    va_start(arguments, format);
    smi_error_set_list(format, arguments);
    va_end(arguments);
    return NULL;
}

/* Takes over a new node, which is NULL if memory ran out. */
static inline smi_node *adopt(smi_builder *builder, smi_node *node) {
    if (SMI_UNLIKELY(!node)) {
        builder->status = SM_ERROR_MEMORY;
        return NULL;
    }
    uint8_t inherited = 0;
    if (smi_dtype_in((sm_dtype)node->dtype, SMI_FLOAT) || node->dtype == SMI_TUPLE)
        for (size_t i = 0; i < node->operand_count; i++)
            inherited |= smi_node_operands(node)[i]->flags;
    node->flags = builder->no_gradient ? SMI_NODE_BARRIER : inherited & SMI_NODE_TRACKED;
    if (SMI_UNLIKELY(inherited & SMI_NODE_UNREACHED) &&
        smi_node_stays_unreached(builder->pool, node))
        node->flags |= SMI_NODE_UNREACHED;
    node->origin = smi_origin_retain(builder->origin);
    node->next = builder->made;
    builder->made = node;
    return node;
}

/* Makes a node that is known to keep its rule. */
SMI_INLINE smi_node *make(smi_builder *builder, smi_op op, smi_type type, size_t operand_count,
                          smi_node *const *operands, int attribute_count,
                          const int64_t *attributes) {
    if (SMI_UNLIKELY(builder->status != SM_OK))
        return NULL;
    return adopt(builder, smi_node_create(builder->pool, op, type, operand_count, operands,
                                          attribute_count, attributes));
}

/* Checks a use of an op, with the types of `operands`. True if the builder is still sound. */
static inline bool check(smi_builder *builder, smi_signature use, smi_node *const *operands) {
    for (size_t i = 0; i < use.operand_count; i++)
        if (!operands[i])
            return smi_build_fail(builder, SM_ERROR_INTERNAL, "an operand is missing");
    if (builder->status != SM_OK)
        return false;

    smi_type few[SM_MAX_RANK + 2];
    smi_type *types =
        use.operand_count <= SMI_COUNT(few) ? few : smi_allocate(use.operand_count, sizeof *types);
    if (!types)
        return smi_build_try(builder, SM_ERROR_MEMORY);
    for (size_t i = 0; i < use.operand_count; i++)
        types[i] = smi_node_type(operands[i]);
    use.operands = types;
    builder->status = smi_rules_check(&use);
    if (types != few)
        smi_free(types);
    return builder->status == SM_OK;
}

smi_node *smi_build(smi_builder *builder, smi_op op, smi_type type, size_t operand_count,
                    smi_node *const *operands, int attribute_count, const int64_t *attributes) {
    if (!check(builder, (smi_signature){op, type, operand_count, NULL, attribute_count, attributes},
               operands))
        return NULL;
    return make(builder, op, type, operand_count, operands, attribute_count, attributes);
}

/* `held`, if given, is a second operand that flat graphs leave out. */
static smi_node *make_result(smi_builder *builder, smi_node *tuple, uint32_t index,
                             smi_node *held) {
    smi_node *result = make(builder, SMI_OP_RESULT, smi_node_result_type(tuple, index),
                            held ? 2 : 1, (smi_node *[]){tuple, held}, 1, &(int64_t){index});
    if (!result)
        return NULL;
    /* Whether gradients flow was settled when the op was traced. */
    bool is_float = smi_dtype_in((sm_dtype)result->dtype, SMI_FLOAT);
    result->flags = tuple->flags & (SMI_NODE_BARRIER | (is_float ? SMI_NODE_TRACKED : 0));
    return smi_node_result_slots(tuple)[index].node = result;
}

smi_node *smi_build_tuple(smi_builder *builder, smi_op op, size_t result_count,
                          const smi_type *results, size_t operand_count, smi_node *const *operands,
                          int attribute_count, const int64_t *attributes) {
    int64_t length = (int64_t)result_count;
    smi_signature use = {
        op, smi_tuple_type(&length), operand_count, NULL, attribute_count, attributes, results};
    if (!check(builder, use, operands))
        return NULL;
    smi_node *tuple =
        adopt(builder, smi_node_create_tuple(builder->pool, op, result_count, results,
                                             operand_count, operands, attribute_count, attributes));
    /* What an op saves for its gradient comes last among its results. Each result of a tracked op
     * holds the next, so that a read in mid-step finds a node in which to keep what was saved. */
    smi_node *next = NULL;
    for (uint32_t index = (uint32_t)result_count; tuple && index-- > 0;)
        next = make_result(builder, tuple, index, tuple->flags & SMI_NODE_TRACKED ? next : NULL);
    return next ? tuple : NULL;
}

smi_node *smi_result(smi_builder *builder, smi_node *tuple, uint32_t index) {
    if (!tuple)
        return NULL;
    smi_node *result = smi_node_result_slots(tuple)[index].node;
    return result ? result : make_result(builder, tuple, index, NULL);
}

smi_node *smi_build_from_graph(smi_builder *builder, const smi_graph *graph, uint32_t position,
                               smi_node *const *operands) {
    smi_graph_node node = smi_graph_at(graph, position);
    if (node.op == SMI_OP_RESULT)
        return smi_result(builder, operands[0], (uint32_t)node.attributes[0]);
    uint32_t count = smi_tuple_length(node.type);
    if (count == 0)
        return smi_build(builder, node.op, node.type, node.operand_count, operands,
                         node.attribute_count, node.attributes);
    smi_type *results = smi_build_allocate(builder, count, sizeof *results);
    if (!results)
        return NULL;
    for (uint32_t index = 0; index < count; index++)
        results[index] = smi_graph_type(graph, smi_graph_result(position, index));
    smi_node *tuple = smi_build_tuple(builder, node.op, count, results, node.operand_count,
                                      operands, node.attribute_count, node.attributes);
    smi_free(results);
    return tuple;
}

static smi_node *make_leaf(smi_builder *builder, smi_op op, smi_type type, int attribute_count,
                           const int64_t *attributes) {
    if (builder->status == SM_OK)
        builder->status = smi_type_check(type);
    return make(builder, op, type, 0, NULL, attribute_count, attributes);
}

smi_node *smi_input(smi_builder *builder, smi_type type) {
    return make_leaf(builder, SMI_OP_INPUT, type, 0, NULL);
}

smi_node *smi_scalar(smi_builder *builder, sm_dtype dtype, uint64_t bits, smi_scalar_role role) {
    int64_t attributes[] = {[SMI_SCALAR_BITS] = (int64_t)bits, [SMI_SCALAR_ROLE] = role};
    return make_leaf(builder, SMI_OP_SCALAR, (smi_type){dtype, 0, NULL}, SMI_SCALAR_ATTRIBUTES,
                     attributes);
}

smi_node *smi_constant(smi_builder *builder, smi_type type, uint64_t bits) {
    return smi_build(builder, SMI_OP_CONSTANT, type, 0, NULL, 1, &(int64_t){(int64_t)bits});
}

smi_node *smi_constant_like(smi_builder *builder, const smi_node *like, double value) {
    if (!like)
        return NULL;
    smi_type type = smi_node_type(like);
    return smi_constant(builder, type, smi_bits_from_double(type.dtype, value));
}

smi_node *smi_coordinates(smi_builder *builder, smi_type type, int axis) {
    if (builder->status != SM_OK || !smi_build_try(builder, smi_type_check(type)))
        return NULL;
    int64_t line[SM_MAX_RANK];
    for (int other = 0; other < type.rank; other++)
        line[other] = other == axis ? type.dims[axis] : 1;
    smi_node *iota =
        smi_build(builder, SMI_OP_IOTA, (smi_type){type.dtype, type.rank, line}, 0, NULL, 0, NULL);
    return smi_broadcast(builder, iota, type.rank, type.dims);
}

/* Broadcasts the operands, and gives a result of their shape. */
static smi_node *elementwise(smi_builder *builder, smi_op op, sm_dtype dtype, size_t count,
                             smi_node **operands) {
    if (!smi_broadcast_together(builder, count, operands))
        return NULL;
    smi_type type = {dtype, operands[0]->rank, smi_node_dims(operands[0])};
    return smi_build(builder, op, type, count, operands, 0, NULL);
}

/* Tracing spends its time in the next two, so they skip the general rule where they plainly keep
 * it. The verifier checks every graph again before it is compiled. */
static bool takes(smi_op op, int arity, const smi_node *x) {
    return smi_ops[op].arity == arity && smi_dtype_in((sm_dtype)x->dtype, smi_ops[op].dtypes);
}

smi_node *smi_unary(smi_builder *builder, smi_op op, smi_node *x) {
    if (!x)
        return NULL;
    if (takes(op, 1, x))
        return make(builder, op, smi_node_type(x), 1, &x, 0, NULL);
    return elementwise(builder, op, (sm_dtype)x->dtype, 1, &x);
}

smi_node *smi_binary(smi_builder *builder, smi_op op, smi_node *a, smi_node *b) {
    if (!a || !b)
        return NULL;
    smi_node *operands[] = {a, b};
    smi_type type = smi_node_type(a);
    bool plain = takes(op, 2, a) && smi_same_type(type, smi_node_type(b));
    if (smi_op_compares(op))
        type.dtype = SM_BOOL;
    return plain ? make(builder, op, type, 2, operands, 0, NULL)
                 : elementwise(builder, op, type.dtype, 2, operands);
}

smi_node *smi_binary_constant(smi_builder *builder, smi_op op, smi_node *x, double value) {
    return smi_binary(builder, op, x, smi_constant_like(builder, x, value));
}

smi_node *smi_select(smi_builder *builder, smi_node *condition, smi_node *a, smi_node *b) {
    smi_node *operands[] = {condition, a, b};
    return a ? elementwise(builder, SMI_OP_SELECT, (sm_dtype)a->dtype, 3, operands) : NULL;
}

smi_node *smi_fma(smi_builder *builder, smi_node *a, smi_node *b, smi_node *c) {
    smi_node *operands[] = {a, b, c};
    return a ? elementwise(builder, SMI_OP_FMA, (sm_dtype)a->dtype, 3, operands) : NULL;
}

smi_node *smi_philox(smi_builder *builder, sm_dtype dtype, smi_node *index, smi_node *counter,
                     smi_node *seed) {
    smi_node *operands[] = {index, counter, seed};
    return elementwise(builder, SMI_OP_PHILOX, dtype, 3, operands);
}

smi_node *smi_convert(smi_builder *builder, smi_node *x, sm_dtype dtype) {
    return !x || x->dtype == dtype ? x : elementwise(builder, SMI_OP_CONVERT, dtype, 1, &x);
}

smi_node *smi_bitcast(smi_builder *builder, smi_node *x, sm_dtype dtype) {
    if (!x || x->dtype == dtype)
        return x;
    smi_node *cast = elementwise(builder, SMI_OP_BITCAST, dtype, 1, &x);
    if (cast)
        cast->flags = SMI_NODE_BARRIER;
    return cast;
}

smi_node *smi_stop_gradient(smi_builder *builder, smi_node *x) {
    if (!x)
        return NULL;
    x = smi_node_skip_aliases(x);
    smi_node *alias = make(builder, SMI_OP_ALIAS, smi_node_type(x), 1, &x, 0, NULL);
    if (alias)
        alias->flags = SMI_NODE_BARRIER;
    return alias;
}
