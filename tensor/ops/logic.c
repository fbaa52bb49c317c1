/* Comparisons, tests, selection, and logic on bools and bits. */
#include "tensor/ops/frame.h"

#include <math.h>
#include <stepmark/ops.h>

static smi_node *negation(smi_builder *builder, smi_node *x) {
    return smi_unary(builder, SMI_OP_NOT, x);
}

/* A comparison gives bool, so it can afford a float that holds its integer. */
static sm_dtype compared_dtype(sm_dtype a, sm_dtype b) {
    sm_dtype dtype = smi_dtype_promote(a, b), other = a == dtype ? b : a;
    if (!smi_dtype_in(dtype, SMI_FLOAT) || !smi_dtype_in(other, SMI_INTEGER))
        return dtype;
    return sm_dtype_size(other) > 2 ? SM_F64 : smi_computed_dtype(dtype);
}

smi_node *smi_compare(smi_builder *builder, smi_op op, smi_node *a, smi_node *b) {
    if (!a || !b)
        return NULL;
    if (a->dtype == b->dtype)
        return smi_binary(builder, op, a, b);

    bool signed_first = smi_dtype_in(a->dtype, SMI_SIGNED) && b->dtype == SM_U64;
    bool signed_second = smi_dtype_in(b->dtype, SMI_SIGNED) && a->dtype == SM_U64;
    bool has_no_common_integer = signed_first || signed_second;
    sm_dtype dtype = has_no_common_integer ? SM_U64 : compared_dtype(a->dtype, b->dtype);
    smi_node *result =
        smi_binary(builder, op, smi_convert(builder, a, dtype), smi_convert(builder, b, dtype));
    if (!has_no_common_integer)
        return result;

    /* A negative number is less than every u64. */
    smi_node *negative = smi_sign_bit(builder, signed_first ? a : b);
    return smi_replace_where(builder, negative, signed_first && op != SMI_OP_EQUAL, result);
}

smi_node *smi_is_nan(smi_builder *builder, smi_node *x) {
    return negation(builder, smi_binary(builder, SMI_OP_EQUAL, x, x));
}

static smi_node *all_false(smi_builder *builder, const smi_node *x) {
    return x ? smi_constant(builder, (smi_type){SM_BOOL, x->rank, smi_node_dims(x)}, 0) : NULL;
}

smi_node *smi_is_infinite(smi_builder *builder, smi_node *x) {
    if (!x || !smi_dtype_in(x->dtype, SMI_FLOAT))
        return all_false(builder, x);
    return smi_binary_constant(builder, SMI_OP_EQUAL, smi_unary(builder, SMI_OP_ABS, x), INFINITY);
}

static smi_node *is_finite(smi_builder *builder, smi_node *x) {
    if (!smi_dtype_in(x->dtype, SMI_FLOAT))
        return negation(builder, all_false(builder, x));
    return smi_binary_constant(builder, SMI_OP_LESS, smi_unary(builder, SMI_OP_ABS, x), INFINITY);
}

smi_node *smi_float_bits(smi_builder *builder, smi_node *x) {
    if (!x)
        return NULL;
    return smi_bitcast(builder, x,
                       x->dtype == SM_F64   ? SM_I64
                       : x->dtype == SM_F32 ? SM_I32
                                            : SM_I16);
}

smi_node *smi_sign_bit(smi_builder *builder, smi_node *x) {
    if (x && smi_dtype_in(x->dtype, SMI_FLOAT))
        x = smi_float_bits(builder, x);
    return smi_binary_constant(builder, SMI_OP_LESS, x, 0);
}

smi_node *smi_negate_where(smi_builder *builder, smi_node *condition, smi_node *x) {
    return smi_select(builder, condition, smi_unary(builder, SMI_OP_NEGATE, x), x);
}

smi_node *smi_replace_where(smi_builder *builder, smi_node *condition, double value, smi_node *x) {
    return smi_select(builder, condition, smi_constant_like(builder, x, value), x);
}

static sm_tensor comparison(const char *name, smi_op op, sm_tensor a, sm_tensor b, bool swapped) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, name);
    smi_node *pair[2];
    smi_prepare_pair(&call, SMI_AS_GIVEN, a, b, pair);
    return smi_call_return(&call, smi_compare(builder, op, pair[swapped], pair[!swapped]));
}

static smi_node *not_equal(smi_builder *builder, smi_node *a, smi_node *b) {
    return negation(builder, smi_compare(builder, SMI_OP_EQUAL, a, b));
}

sm_tensor sm_equal(sm_tensor a, sm_tensor b) {
    return comparison("equal", SMI_OP_EQUAL, a, b, false);
}

sm_tensor sm_less(sm_tensor a, sm_tensor b) {
    return comparison("less", SMI_OP_LESS, a, b, false);
}

sm_tensor sm_less_equal(sm_tensor a, sm_tensor b) {
    return comparison("less_equal", SMI_OP_LESS_EQUAL, a, b, false);
}

sm_tensor sm_greater(sm_tensor a, sm_tensor b) {
    return comparison("greater", SMI_OP_LESS, a, b, true);
}

sm_tensor sm_greater_equal(sm_tensor a, sm_tensor b) {
    return comparison("greater_equal", SMI_OP_LESS_EQUAL, a, b, true);
}

sm_tensor sm_not_equal(sm_tensor a, sm_tensor b) {
    return smi_composed_2("not_equal", SMI_AS_GIVEN, not_equal, a, b);
}

sm_tensor sm_isnan(sm_tensor x) {
    return smi_composed_1("isnan", SMI_AS_GIVEN, smi_is_nan, x);
}

sm_tensor sm_isinf(sm_tensor x) {
    return smi_composed_1("isinf", SMI_AS_GIVEN, smi_is_infinite, x);
}

sm_tensor sm_isfinite(sm_tensor x) {
    return smi_composed_1("isfinite", SMI_AS_GIVEN, is_finite, x);
}

sm_tensor sm_signbit(sm_tensor x) {
    return smi_composed_1("signbit", SMI_AS_GIVEN, smi_sign_bit, x);
}

sm_tensor sm_logical_not(sm_tensor x) {
    return smi_primitive_1("logical_not", SMI_AS_BOOL, SMI_OP_NOT, x);
}

sm_tensor sm_logical_and(sm_tensor a, sm_tensor b) {
    return smi_primitive_2("logical_and", SMI_AS_BOOL, SMI_OP_AND, a, b);
}

sm_tensor sm_logical_or(sm_tensor a, sm_tensor b) {
    return smi_primitive_2("logical_or", SMI_AS_BOOL, SMI_OP_OR, a, b);
}

sm_tensor sm_logical_xor(sm_tensor a, sm_tensor b) {
    return smi_primitive_2("logical_xor", SMI_AS_BOOL, SMI_OP_XOR, a, b);
}

sm_tensor sm_bitwise_invert(sm_tensor x) {
    return smi_primitive_1("bitwise_invert", SMI_AS_GIVEN, SMI_OP_NOT, x);
}

sm_tensor sm_bitwise_and(sm_tensor a, sm_tensor b) {
    return smi_primitive_2("bitwise_and", SMI_PROMOTED, SMI_OP_AND, a, b);
}

sm_tensor sm_bitwise_or(sm_tensor a, sm_tensor b) {
    return smi_primitive_2("bitwise_or", SMI_PROMOTED, SMI_OP_OR, a, b);
}

sm_tensor sm_bitwise_xor(sm_tensor a, sm_tensor b) {
    return smi_primitive_2("bitwise_xor", SMI_PROMOTED, SMI_OP_XOR, a, b);
}

sm_tensor sm_bitwise_left_shift(sm_tensor x, sm_tensor count) {
    return smi_primitive_2("bitwise_left_shift", SMI_PROMOTED, SMI_OP_SHIFT_LEFT, x, count);
}

sm_tensor sm_bitwise_right_shift(sm_tensor x, sm_tensor count) {
    return smi_primitive_2("bitwise_right_shift", SMI_PROMOTED, SMI_OP_SHIFT_RIGHT, x, count);
}

sm_tensor sm_where(sm_tensor condition, sm_tensor a, sm_tensor b) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "where");
    smi_node *mask = smi_convert(builder, smi_call_operand(&call, condition), SM_BOOL);
    smi_node *pair[2];
    sm_dtype rounded = smi_prepare_pair(&call, SMI_PROMOTED, a, b, pair);
    return smi_return_rounded(&call, smi_select(builder, mask, pair[0], pair[1]), rounded);
}

/* Selects instead of taking a maximum, so that an element on a bound keeps its whole gradient. */
static smi_node *limit(smi_builder *builder, smi_node *x, smi_node *bound, smi_node *beyond) {
    smi_node *replaced = smi_binary(builder, SMI_OP_OR, beyond, smi_is_nan(builder, bound));
    return smi_select(builder, replaced, smi_convert_like(builder, bound, x), x);
}

sm_tensor sm_clip(sm_tensor x, sm_tensor low, sm_tensor high) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "clip");
    smi_node *node = smi_require(builder, smi_call_operand(&call, x), SMI_NUMBER);
    smi_node *least = smi_call_operand(&call, low);
    smi_node *most = smi_call_operand(&call, high);
    /* An integer could not hold a bound that is a float. */
    if (node && least && most && smi_dtype_in(node->dtype, SMI_INTEGER) &&
        (smi_dtype_in(least->dtype, SMI_FLOAT) || smi_dtype_in(most->dtype, SMI_FLOAT)))
        node = smi_convert(builder, node, smi_dtype_promote(least->dtype, most->dtype));
    node = limit(builder, node, least, smi_compare(builder, SMI_OP_LESS, node, least));
    node = limit(builder, node, most, smi_compare(builder, SMI_OP_LESS, most, node));
    return smi_call_return(&call, node);
}
