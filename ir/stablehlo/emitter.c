/* The syntax of StableHLO. Ops are in MLIR's generic form, which is the one that the specification
 * uses; the shorter custom forms may change between its releases. */
#include "ir/stablehlo/emitter.h"

#include <inttypes.h>

smi_hlo_value smi_hlo_type(smi_type type) {
    smi_hlo_value value = {.dtype = type.dtype, .rank = type.rank};
    smi_copy_words(value.dims, type.dims, type.rank);
    return value;
}

static void write_type(smi_hlo *out, smi_hlo_value type) {
    smi_text_append(out->text, "tensor<");
    for (int axis = 0; axis < type.rank; axis++)
        smi_text_format(out->text, "%" PRId64 "x", type.dims[axis]);
    if (smi_dtype_in(type.dtype, SMI_UNSIGNED))
        smi_text_format(out->text, "ui%zu>", 8 * sm_dtype_size(type.dtype));
    else
        smi_text_format(out->text, "%s>", type.dtype == SM_BOOL ? "i1" : sm_dtype_name(type.dtype));
}

void smi_hlo_write_names(smi_hlo *out, size_t count, const smi_hlo_value *values) {
    for (size_t i = 0; i < count; i++)
        smi_text_format(out->text, "%s%%%zu", i ? ", " : "", values[i].id);
}

void smi_hlo_write_types(smi_hlo *out, size_t count, const smi_hlo_value *values) {
    smi_text_append(out->text, "(");
    for (size_t i = 0; i < count; i++) {
        smi_text_append(out->text, i ? ", " : "");
        write_type(out, values[i]);
    }
    smi_text_append(out->text, ")");
}

void smi_hlo_write_arguments(smi_hlo *out, size_t count, smi_hlo_value *arguments) {
    smi_text_append(out->text, "(");
    for (size_t i = 0; i < count; i++) {
        arguments[i].id = out->next_id++;
        smi_text_format(out->text, "%s%%%zu: ", i ? ", " : "", arguments[i].id);
        write_type(out, arguments[i]);
    }
    smi_text_append(out->text, ")");
}

static void indent(smi_hlo *out) {
    smi_text_format(out->text, "%*s", 2 * out->depth, "");
}

smi_hlo_op smi_hlo_begin(smi_hlo *out, const char *name, size_t operand_count,
                         const smi_hlo_value *operands, size_t result_count,
                         const smi_hlo_value *result_types) {
    smi_hlo_op op = {operand_count, result_count, operands};
    for (size_t i = 0; i < result_count; i++) {
        op.results[i] = result_types[i];
        op.results[i].id = out->next_id++;
    }
    indent(out);
    smi_hlo_write_names(out, result_count, op.results);
    smi_text_format(out->text, "%s\"stablehlo.%s\"(", result_count ? " = " : "", name);
    smi_hlo_write_names(out, operand_count, operands);
    smi_text_append(out->text, ")");
    return op;
}

void smi_hlo_begin_region(smi_hlo *out, size_t count, smi_hlo_value *arguments) {
    smi_text_append(out->text, " ({\n");
    indent(out);
    smi_text_append(out->text, "^bb0");
    smi_hlo_write_arguments(out, count, arguments);
    smi_text_append(out->text, ":\n");
    out->depth++;
}

void smi_hlo_end_region(smi_hlo *out, smi_hlo_value result) {
    smi_hlo_op op = smi_hlo_begin(out, "return", 1, &result, 0, NULL);
    smi_hlo_end(out, &op);
    out->depth--;
    indent(out);
    smi_text_append(out->text, "})");
}

void smi_hlo_attribute(smi_hlo *out, smi_hlo_op *op, const char *name) {
    smi_text_format(out->text, "%s%s = ", op->has_attributes ? ", " : " {", name);
    op->has_attributes = true;
}

void smi_hlo_integer(smi_hlo *out, smi_hlo_op *op, const char *name, int64_t value) {
    smi_hlo_attribute(out, op, name);
    smi_text_format(out->text, "%" PRId64 " : i64", value);
}

void smi_hlo_array(smi_hlo *out, smi_hlo_op *op, const char *name, int count,
                   const int64_t *values) {
    smi_hlo_attribute(out, op, name);
    smi_text_append(out->text, "array<i64");
    for (int i = 0; i < count; i++)
        smi_text_format(out->text, "%s%" PRId64, i ? ", " : ": ", values[i]);
    smi_text_append(out->text, ">");
}

void smi_hlo_padding(smi_hlo *out, smi_hlo_op *op, int count, const int64_t *before,
                     const int64_t *after) {
    smi_hlo_attribute(out, op, "padding");
    for (int i = 0; i < count; i++)
        smi_text_format(out->text, "%s[%" PRId64 ", %" PRId64 "]", i ? ", " : "dense<[", before[i],
                        after[i]);
    smi_text_format(out->text, "]> : tensor<%dx2xi64>", count);
}

smi_hlo_value smi_hlo_end(smi_hlo *out, const smi_hlo_op *op) {
    smi_text_append(out->text, op->has_attributes ? "} : " : " : ");
    smi_hlo_write_types(out, op->operand_count, op->operands);
    smi_text_append(out->text, " -> ");
    if (op->result_count == 1)
        write_type(out, op->results[0]);
    else
        smi_hlo_write_types(out, op->result_count, op->results);
    if (out->location != SMI_NO_NODE)
        smi_text_format(out->text, " loc(#loc%u)", out->location);
    smi_text_append(out->text, "\n");
    return op->results[op->result_count > 1];
}

smi_hlo_value smi_hlo_plain(smi_hlo *out, const char *name, size_t count,
                            const smi_hlo_value *operands, smi_hlo_value type) {
    smi_hlo_op op = smi_hlo_begin(out, name, count, operands, 1, &type);
    return smi_hlo_end(out, &op);
}

smi_hlo_value smi_hlo_unary(smi_hlo *out, const char *name, smi_hlo_value x) {
    return smi_hlo_plain(out, name, 1, &x, x);
}

smi_hlo_value smi_hlo_binary(smi_hlo *out, const char *name, smi_hlo_value x, smi_hlo_value y) {
    return smi_hlo_plain(out, name, 2, (smi_hlo_value[]){x, y}, x);
}

/* A float is written by its bits, which is exact, and covers NaN and the infinities. */
static void write_element(smi_text *text, sm_dtype dtype, uint64_t bits) {
    if (dtype == SM_BOOL)
        smi_text_append(text, bits ? "true" : "false");
    else if (smi_dtype_in(dtype, SMI_FLOAT))
        smi_text_format(text, "0x%0*" PRIX64, 2 * (int)sm_dtype_size(dtype), bits);
    else if (smi_dtype_in(dtype, SMI_SIGNED))
        smi_text_format(text, "%" PRId64, smi_bits_to_signed(dtype, bits));
    else
        smi_text_format(text, "%" PRIu64, bits);
}

/* A broadcast scalar, since a consumer may spell out every element of a larger constant. */
smi_hlo_value smi_hlo_constant(smi_hlo *out, smi_hlo_value type, uint64_t bits) {
    smi_hlo_value scalar = smi_hlo_scalar_type(type.dtype);
    smi_hlo_op op = smi_hlo_begin(out, "constant", 0, NULL, 1, &scalar);
    smi_hlo_attribute(out, &op, "value");
    smi_text_append(out->text, "dense<");
    write_element(out->text, type.dtype, bits);
    smi_text_append(out->text, "> : ");
    write_type(out, scalar);
    scalar = smi_hlo_end(out, &op);
    if (type.rank == 0)
        return scalar;
    op = smi_hlo_begin(out, "broadcast_in_dim", 1, &scalar, 1, &type);
    smi_hlo_array(out, &op, "broadcast_dimensions", 0, NULL);
    return smi_hlo_end(out, &op);
}

smi_hlo_value smi_hlo_number(smi_hlo *out, smi_hlo_value type, double value) {
    return smi_hlo_constant(out, type, smi_bits_from_double(type.dtype, value));
}

smi_hlo_value smi_hlo_with(smi_hlo *out, const char *name, smi_hlo_value x, double value) {
    return smi_hlo_binary(out, name, x, smi_hlo_number(out, x, value));
}

smi_hlo_value smi_hlo_test(smi_hlo *out, smi_hlo_value x, const char *direction, double value) {
    return smi_hlo_compare(out, x, direction, smi_hlo_number(out, x, value));
}

smi_hlo_value smi_hlo_compare(smi_hlo *out, smi_hlo_value x, const char *direction,
                              smi_hlo_value y) {
    smi_hlo_value operands[] = {x, y}, type = smi_hlo_as(x, SM_BOOL);
    smi_hlo_op op = smi_hlo_begin(out, "compare", 2, operands, 1, &type);
    smi_hlo_attribute(out, &op, "comparison_direction");
    smi_text_format(out->text, "#stablehlo<comparison_direction %s>", direction);
    return smi_hlo_end(out, &op);
}

smi_hlo_value smi_hlo_select(smi_hlo *out, smi_hlo_value condition, smi_hlo_value if_true,
                             smi_hlo_value if_false) {
    return smi_hlo_plain(out, "select", 3, (smi_hlo_value[]){condition, if_true, if_false},
                         if_true);
}

smi_hlo_value smi_hlo_replace(smi_hlo *out, smi_hlo_value x, smi_hlo_value condition,
                              uint64_t bits) {
    return smi_hlo_select(out, condition, smi_hlo_constant(out, x, bits), x);
}

smi_hlo_value smi_hlo_convert(smi_hlo *out, smi_hlo_value x, sm_dtype dtype) {
    return x.dtype == dtype ? x : smi_hlo_plain(out, "convert", 1, &x, smi_hlo_as(x, dtype));
}

smi_hlo_value smi_hlo_reshape(smi_hlo *out, smi_hlo_value x, smi_hlo_value type) {
    if (smi_same_shape(smi_hlo_type_of(&x), smi_hlo_type_of(&type)))
        return x;
    return smi_hlo_plain(out, "reshape", 1, &x, smi_hlo_as(type, x.dtype));
}
