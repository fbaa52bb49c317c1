/* The structural ops in StableHLO. Gathers and scatters work on row-major positions in the
 * flattened array, since StableHLO clamps an index where the op table skips it. */
#include "ir/stablehlo/emitter.h"

#include <stdlib.h>

typedef smi_hlo_value value;

static const int64_t zeros[SM_MAX_RANK];
static const int64_t in_order[SM_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};

static int64_t size_of(value x) {
    return smi_type_size(smi_hlo_type_of(&x));
}

static value flatten(smi_hlo *out, value x) {
    return smi_hlo_reshape(out, x, smi_hlo_flat_type(x));
}

/* An op of one operand and one list of axes. */
static value along(smi_hlo *out, const char *name, value x, value type, const char *attribute,
                   int count, const int64_t *axes) {
    smi_hlo_op op = smi_hlo_begin(out, name, 1, &x, 1, &type);
    smi_hlo_array(out, &op, attribute, count, axes);
    return smi_hlo_end(out, &op);
}

/* Each element's coordinate along one axis, as i64. */
static value coordinates(smi_hlo *out, value type, int64_t axis) {
    type.dtype = SM_I64;
    smi_hlo_op op = smi_hlo_begin(out, "iota", 0, NULL, 1, &type);
    smi_hlo_integer(out, &op, "iota_dimension", axis);
    return smi_hlo_end(out, &op);
}

static value positions(smi_hlo *out, value type) {
    return smi_hlo_reshape(out, coordinates(out, smi_hlo_flat_type(type), 0), type);
}

/* A region of a slice op, turned so that it runs forward along every axis. */
typedef struct {
    int64_t starts[SM_MAX_RANK], limits[SM_MAX_RANK], steps[SM_MAX_RANK];
    int64_t reversed[SM_MAX_RANK];
    int reversed_count;
    bool is_dense;
} region;

static region region_of(const smi_graph_node *node, value part) {
    region forward = {.is_dense = true};
    for (int axis = 0; axis < part.rank; axis++) {
        int64_t step = part.dims[axis] > 1 ? node->attributes[part.rank + axis] : 1;
        int64_t first = node->attributes[axis], last = first + (part.dims[axis] - 1) * step;
        forward.starts[axis] = SMI_MIN(first, last);
        forward.limits[axis] = SMI_MAX(first, last) + 1;
        forward.steps[axis] = llabs(step);
        forward.is_dense &= llabs(step) == 1;
        if (step < 0)
            forward.reversed[forward.reversed_count++] = axis;
    }
    return forward;
}

static value turn(smi_hlo *out, value x, const region *where) {
    if (where->reversed_count == 0)
        return x;
    return along(out, "reverse", x, x, "dimensions", where->reversed_count, where->reversed);
}

static value slice(smi_hlo *out, region where, value x, value type) {
    smi_hlo_op op = smi_hlo_begin(out, "slice", 1, &x, 1, &type);
    smi_hlo_array(out, &op, "start_indices", x.rank, where.starts);
    smi_hlo_array(out, &op, "limit_indices", x.rank, where.limits);
    smi_hlo_array(out, &op, "strides", x.rank, where.steps);
    return turn(out, smi_hlo_end(out, &op), &where);
}

/* `part` in its region of an array of zeros. */
static value spread(smi_hlo *out, value part, const region *where, value whole) {
    int64_t after[SM_MAX_RANK], gaps[SM_MAX_RANK];
    for (int axis = 0; axis < part.rank; axis++) {
        after[axis] = whole.dims[axis] - where->limits[axis];
        gaps[axis] = where->steps[axis] - 1;
    }
    value operands[] = {part, smi_hlo_constant(out, smi_hlo_scalar_type(part.dtype), 0)};
    whole.dtype = part.dtype;
    smi_hlo_op op = smi_hlo_begin(out, "pad", 2, operands, 1, &whole);
    smi_hlo_array(out, &op, "edge_padding_low", part.rank, where->starts);
    smi_hlo_array(out, &op, "edge_padding_high", part.rank, after);
    smi_hlo_array(out, &op, "interior_padding", part.rank, gaps);
    return smi_hlo_end(out, &op);
}

static value update_slice(smi_hlo *out, const smi_graph_node *node, value base, value update) {
    if (size_of(update) == 0)
        return base;
    region where = region_of(node, update);
    update = turn(out, update, &where);
    if (!where.is_dense) {
        value mask = smi_hlo_constant(out, smi_hlo_as(update, SM_BOOL), 1);
        mask = spread(out, mask, &where, base);
        return smi_hlo_select(out, mask, spread(out, update, &where, base), base);
    }
    value operands[2 + SM_MAX_RANK] = {base, update};
    for (int axis = 0; axis < base.rank; axis++)
        operands[2 + axis] =
            smi_hlo_constant(out, smi_hlo_scalar_type(SM_I64), (uint64_t)where.starts[axis]);
    return smi_hlo_plain(out, "dynamic_update_slice", 2 + (size_t)base.rank, operands, base);
}

/* StableHLO clamps a window into its operand. So the operand gets a window's length of zeros at
 * both ends of each axis that the window moves along, and then only a window that is wholly outside
 * is clamped. `operands` receives the start on every axis of the padded array. */
static value pad_for_window(smi_hlo *out, smi_axes axes, value whole, value window,
                            const value *starts, region *inner, value *operands) {
    value padded = whole;
    *inner = (region){.is_dense = true};
    for (int axis = 0; axis < whole.rank; axis++) {
        int64_t margin = smi_axes_has(axes, axis) ? window.dims[axis] : 0;
        double length = (double)whole.dims[axis];
        inner->starts[axis] = margin;
        inner->limits[axis] = margin + whole.dims[axis];
        inner->steps[axis] = 1;
        padded.dims[axis] += 2 * margin;
        if (!smi_axes_has(axes, axis)) {
            operands[axis] = smi_hlo_constant(out, smi_hlo_scalar_type(SM_I64), 0);
            continue;
        }
        value start = *starts++;
        start = smi_hlo_convert(out, start, start.dtype == SM_U64 ? SM_U64 : SM_I64);
        start = smi_hlo_convert(out, smi_hlo_with(out, "minimum", start, length), SM_I64);
        value is_negative = smi_hlo_test(out, start, "LT", 0);
        start = smi_hlo_select(out, is_negative, smi_hlo_with(out, "add", start, length), start);
        operands[axis] = smi_hlo_with(out, "add", start, (double)margin);
    }
    return spread(out, whole, inner, padded);
}

static value dynamic_slice(smi_hlo *out, smi_axes axes, const value *given, value type) {
    region inner;
    value operands[1 + SM_MAX_RANK];
    operands[0] = pad_for_window(out, axes, given[0], type, given + 1, &inner, operands + 1);
    smi_hlo_op op = smi_hlo_begin(out, "dynamic_slice", 1 + (size_t)type.rank, operands, 1, &type);
    smi_hlo_array(out, &op, "slice_sizes", type.rank, type.dims);
    return smi_hlo_end(out, &op);
}

static value dynamic_update_slice(smi_hlo *out, smi_axes axes, const value *given) {
    value base = given[0], operands[2 + SM_MAX_RANK] = {[1] = given[1]};
    if (size_of(given[1]) == 0)
        return base;
    region inner;
    operands[0] = pad_for_window(out, axes, base, given[1], given + 2, &inner, operands + 2);
    value updated =
        smi_hlo_plain(out, "dynamic_update_slice", 2 + (size_t)base.rank, operands, operands[0]);
    return slice(out, inner, updated, base);
}

static value concatenate(smi_hlo *out, const smi_graph_node *node, const value *parts, value type) {
    smi_hlo_op op = smi_hlo_begin(out, "concatenate", node->operand_count, parts, 1, &type);
    smi_hlo_integer(out, &op, "dimension", node->attributes[0]);
    return smi_hlo_end(out, &op);
}

/* The row-major position in `array` that each element of `indices` stands for, or -1 for none. */
static value locate(smi_hlo *out, value array, smi_axes axes, const value *indices) {
    int64_t strides[SM_MAX_RANK];
    smi_type_strides(smi_hlo_type_of(&array), strides);
    value position = smi_hlo_constant(out, *indices, 0);
    value is_outside = smi_hlo_constant(out, smi_hlo_as(position, SM_BOOL), 0);
    for (int axis = 0; axis < array.rank; axis++) {
        value index = smi_axes_has(axes, axis) ? *indices++ : coordinates(out, position, axis);
        if (smi_axes_has(axes, axis)) {
            value is_past = smi_hlo_test(out, index, "GE", (double)array.dims[axis]);
            is_outside = smi_hlo_binary(out, "or", is_outside, is_past);
            is_outside = smi_hlo_binary(out, "or", is_outside, smi_hlo_test(out, index, "LT", 0));
        }
        position = smi_hlo_binary(out, "add", position,
                                  smi_hlo_with(out, "multiply", index, (double)strides[axis]));
    }
    return smi_hlo_replace(out, position, is_outside, UINT64_MAX);
}

/* The elements of `source` at these positions, and those of `otherwise` where a position is -1. */
static value pick(smi_hlo *out, value source, value position, value otherwise) {
    value operands[] = {flatten(out, source), position};
    smi_hlo_op op = smi_hlo_begin(out, "gather", 2, operands, 1, &otherwise);
    smi_hlo_attribute(out, &op, "dimension_numbers");
    smi_text_format(out->text,
                    "#stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0], "
                    "index_vector_dim = %d>",
                    position.rank);
    smi_hlo_array(out, &op, "slice_sizes", 1, (int64_t[]){1});
    value picked = smi_hlo_end(out, &op);
    return smi_hlo_select(out, smi_hlo_test(out, position, "LT", 0), otherwise, picked);
}

static value gather(smi_hlo *out, smi_axes axes, const value *operands, value type) {
    value nothing = smi_hlo_constant(out, type, 0);
    if (size_of(operands[0]) == 0)
        return nothing;
    return pick(out, operands[0], locate(out, operands[0], axes, operands + 1), nothing);
}

static void write_combiner(smi_hlo *out, smi_op combiner, sm_dtype dtype) {
    value pair[] = {smi_hlo_scalar_type(dtype), smi_hlo_scalar_type(dtype)};
    smi_hlo_begin_region(out, 2, pair);
    smi_hlo_end_region(out, smi_hlo_elementwise(out, combiner, pair, dtype));
}

/* Folds each update into the element of `base` at its position. StableHLO skips a position of -1.
 */
static value combine_at(smi_hlo *out, smi_op combiner, value base, value position, value updates) {
    value operands[] = {flatten(out, base), position, updates};
    smi_hlo_op op = smi_hlo_begin(out, "scatter", 3, operands, 1, operands);
    write_combiner(out, combiner, base.dtype);
    smi_hlo_attribute(out, &op, "scatter_dimension_numbers");
    smi_text_format(out->text,
                    "#stablehlo.scatter<inserted_window_dims = [0], "
                    "scatter_dims_to_operand_dims = [0], index_vector_dim = %d>",
                    position.rank);
    return smi_hlo_reshape(out, smi_hlo_end(out, &op), base);
}

static value scatter(smi_hlo *out, const smi_graph_node *node, const value *operands) {
    value base = operands[0], updates = operands[1];
    if (size_of(updates) == 0)
        return base;
    value position = locate(out, base, (smi_axes)node->attributes[0], operands + 2);
    if (node->op == SMI_OP_SCATTER_ADD) {
        base = smi_hlo_widen(out, base);
        base = combine_at(out, SMI_OP_ADD, base, position, smi_hlo_widen(out, updates));
        return smi_hlo_convert(out, base, node->type.dtype);
    }
    /* StableHLO applies updates in any order, so each element first learns which is its last. */
    value last = smi_hlo_constant(out, smi_hlo_as(base, SM_I64), UINT64_MAX);
    last = combine_at(out, SMI_OP_MAXIMUM, last, position, positions(out, updates));
    return pick(out, updates, last, base);
}

/* Begins a reduction of `x`, which is widened already, from the identity of the node's combiner. */
static smi_hlo_op begin_fold(smi_hlo *out, const char *name, smi_op op, value operands[2],
                             value type) {
    smi_op combiner = smi_op_combiner(op);
    type.dtype = operands[0].dtype;
    operands[1] = smi_hlo_constant(out, smi_hlo_scalar_type(type.dtype),
                                   smi_op_identity(combiner, type.dtype));
    smi_hlo_op fold = smi_hlo_begin(out, name, 2, operands, 1, &type);
    write_combiner(out, combiner, type.dtype);
    return fold;
}

static value reduce(smi_hlo *out, const smi_graph_node *node, value x, value type) {
    int64_t reduced[SM_MAX_RANK];
    value kept = smi_hlo_scalar_type(x.dtype), operands[2] = {smi_hlo_widen(out, x)};
    for (int axis = 0; axis < x.rank; axis++) {
        if (smi_axes_has((smi_axes)node->attributes[0], axis))
            reduced[axis - kept.rank] = axis;
        else
            kept.dims[kept.rank++] = x.dims[axis];
    }
    smi_hlo_op op = begin_fold(out, "reduce", node->op, operands, kept);
    smi_hlo_array(out, &op, "dimensions", x.rank - kept.rank, reduced);
    return smi_hlo_convert(out, smi_hlo_reshape(out, smi_hlo_end(out, &op), type), type.dtype);
}

/* A window as long as the axis, that ends at each element. */
static value scan(smi_hlo *out, const smi_graph_node *node, value x) {
    int64_t window[SM_MAX_RANK], before[SM_MAX_RANK];
    for (int axis = 0; axis < x.rank; axis++) {
        window[axis] = axis == node->attributes[0] ? x.dims[axis] : 1;
        before[axis] = window[axis] - 1;
    }
    value operands[2] = {smi_hlo_widen(out, x)};
    smi_hlo_op op = begin_fold(out, "reduce_window", node->op, operands, x);
    smi_hlo_array(out, &op, "window_dimensions", x.rank, window);
    smi_hlo_padding(out, &op, x.rank, before, zeros);
    return smi_hlo_convert(out, smi_hlo_end(out, &op), x.dtype);
}

static value sorts_before(smi_hlo *out, value a, value b) {
    value is_less = smi_hlo_compare(out, a, "LT", b);
    if (!smi_dtype_in(a.dtype, SMI_FLOAT))
        return is_less;
    value is_number = smi_hlo_compare(out, a, "EQ", a);
    value is_before_nan = smi_hlo_binary(out, "and", is_number, smi_hlo_compare(out, b, "NE", b));
    return smi_hlo_binary(out, "or", is_less, is_before_nan);
}

static value argsort(smi_hlo *out, value x, int64_t axis, bool descending) {
    value operands[] = {x, coordinates(out, x, axis)};
    value key = smi_hlo_scalar_type(x.dtype), index = smi_hlo_scalar_type(SM_I64);
    value compared[] = {key, key, index, index};
    smi_hlo_op op = smi_hlo_begin(out, "sort", 2, operands, 2, operands);
    smi_hlo_begin_region(out, SMI_COUNT(compared), compared);
    smi_hlo_end_region(out, sorts_before(out, compared[descending], compared[!descending]));
    smi_hlo_integer(out, &op, "dimension", axis);
    smi_hlo_attribute(out, &op, "is_stable");
    smi_text_append(out->text, "true");
    return smi_hlo_end(out, &op);
}

/* By default a GPU or a TPU would round the factors to fewer bits. */
static value end_in_full_precision(smi_hlo *out, smi_hlo_op *op) {
    smi_hlo_attribute(out, op, "precision_config");
    smi_text_append(out->text, "[#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]");
    return smi_hlo_end(out, op);
}

static value matmul(smi_hlo *out, const value *factors, value type) {
    value operands[2], wide = smi_hlo_as(type, smi_computed_dtype(type.dtype));
    for (int i = 0; i < 2; i++)
        operands[i] = smi_hlo_widen(out, factors[i]);
    smi_hlo_op op = smi_hlo_begin(out, "dot_general", 2, operands, 1, &wide);
    smi_hlo_attribute(out, &op, "dot_dimension_numbers");
    smi_text_append(out->text, "#stablehlo.dot<");
    for (int side = 0; side < 2 && type.rank > 2; side++) {
        smi_text_format(out->text, "%s_batching_dimensions = [0", side ? "rhs" : "lhs");
        for (int axis = 1; axis < type.rank - 2; axis++)
            smi_text_format(out->text, ", %d", axis);
        smi_text_append(out->text, "], ");
    }
    smi_text_format(out->text,
                    "lhs_contracting_dimensions = [%d], rhs_contracting_dimensions = [%d]>",
                    type.rank - 1, type.rank - 2);
    return smi_hlo_convert(out, end_in_full_precision(out, &op), type.dtype);
}

static value convolution(smi_hlo *out, smi_convolution settings, const value *operands,
                         value type) {
    if (size_of(operands[0]) == 0 || size_of(operands[1]) == 0)
        return smi_hlo_constant(out, type, 0);
    smi_hlo_op op = smi_hlo_begin(out, "convolution", 2, operands, 1, &type);
    smi_hlo_attribute(out, &op, "dimension_numbers");
    smi_text_append(out->text, "#stablehlo.conv<[b, 0, 1, f]x[o, 0, 1, i]->[b, 0, 1, f]>");
    smi_hlo_array(out, &op, "window_strides", 2, settings.stride);
    smi_hlo_padding(out, &op, 2, settings.pad_before, settings.pad_after);
    smi_hlo_array(out, &op, "rhs_dilation", 2, settings.dilation);
    smi_hlo_integer(out, &op, "feature_group_count", settings.groups);
    smi_hlo_integer(out, &op, "batch_group_count", 1);
    return end_in_full_precision(out, &op);
}

smi_hlo_value smi_hlo_structural(smi_hlo *out, const smi_graph_node *node,
                                 const smi_hlo_value *operands) {
    value type = smi_hlo_type(node->type);
    const int64_t *attributes = node->attributes;
    switch (node->op) {
    case SMI_OP_CONSTANT: return smi_hlo_constant(out, type, (uint64_t)attributes[0]);
    case SMI_OP_IOTA: return smi_hlo_convert(out, positions(out, type), type.dtype);
    case SMI_OP_RESHAPE: return smi_hlo_reshape(out, operands[0], type);
    case SMI_OP_BROADCAST:
        return along(out, "broadcast_in_dim", operands[0], type, "broadcast_dimensions", type.rank,
                     in_order);
    case SMI_OP_TRANSPOSE:
        return along(out, "transpose", operands[0], type, "permutation", type.rank, attributes);
    case SMI_OP_SLICE: return slice(out, region_of(node, type), operands[0], type);
    case SMI_OP_UPDATE_SLICE: return update_slice(out, node, operands[0], operands[1]);
    case SMI_OP_DYNAMIC_SLICE: return dynamic_slice(out, (smi_axes)attributes[0], operands, type);
    case SMI_OP_DYNAMIC_UPDATE_SLICE:
        return dynamic_update_slice(out, (smi_axes)attributes[0], operands);
    case SMI_OP_CONCATENATE: return concatenate(out, node, operands, type);
    case SMI_OP_GATHER: return gather(out, (smi_axes)attributes[0], operands, type);
    case SMI_OP_SCATTER:
    case SMI_OP_SCATTER_ADD: return scatter(out, node, operands);
    case SMI_OP_REDUCE_SUM:
    case SMI_OP_REDUCE_PRODUCT:
    case SMI_OP_REDUCE_MAX:
    case SMI_OP_REDUCE_MIN: return reduce(out, node, operands[0], type);
    case SMI_OP_SCAN_SUM:
    case SMI_OP_SCAN_PRODUCT: return scan(out, node, operands[0]);
    case SMI_OP_ARGSORT: return argsort(out, operands[0], attributes[0], attributes[1]);
    case SMI_OP_MATMUL: return matmul(out, operands, type);
    case SMI_OP_CONVOLUTION:
        return convolution(out, smi_convolution_from(attributes), operands, type);
    case SMI_OP_INPUT:
    case SMI_OP_SCALAR:
    case SMI_OP_CONVOLUTION_INPUT_GRADIENT:
    case SMI_OP_CONVOLUTION_FILTER_GRADIENT:
    case SMI_OP_ATTENTION:
    case SMI_OP_ATTENTION_FORWARD:
    case SMI_OP_ATTENTION_BACKWARD:
    case SMI_OP_ATTENTION_GRADIENT:
    case SMI_OP_CUSTOM:
    case SMI_OP_RESULT:
    case SMI_OP_TOP_K:
    case SMI_OP_CALL:
    case SMI_OP_ALIAS: SMI_ELEMENTWISE_CASES break;
    }
    return type;
}
