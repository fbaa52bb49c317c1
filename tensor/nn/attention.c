/* Scaled dot-product attention. The op has the length before the heads, as projections produce it,
 * so the transposes here cancel those with which a model splits and joins its heads. */
#include "ir/attention.h"
#include "base/float_mode.h"
#include "tensor/nn/layer.h"

#include <math.h>

enum { BATCH, HEADS, LENGTH, WIDTH, RANK };

static bool shapes_fit(const smi_node *query, const smi_node *key, const smi_node *value) {
    if (query->rank != RANK || key->rank != RANK || value->rank != RANK)
        return false;
    const int64_t *q = smi_node_dims(query), *k = smi_node_dims(key), *v = smi_node_dims(value);
    return q[BATCH] == k[BATCH] && q[WIDTH] == k[WIDTH] && k[HEADS] > 0 &&
           q[HEADS] % k[HEADS] == 0 && v[BATCH] == k[BATCH] && v[HEADS] == k[HEADS] &&
           v[LENGTH] == k[LENGTH];
}

static smi_node *swap_heads_and_length(smi_builder *builder, smi_node *x) {
    return smi_move_axis(builder, x, HEADS, LENGTH);
}

/* What the mask adds to scores of this type. */
static smi_node *bias_of(smi_call *call, sm_tensor mask, smi_type scores) {
    smi_builder *builder = &call->builder;
    smi_node *bias = smi_call_operand(call, mask);
    if (bias && bias->dtype == SM_BOOL) {
        smi_node *zero = smi_constant(builder, (smi_type){scores.dtype, 0, NULL}, 0);
        bias = smi_select(builder, bias, zero, smi_constant_like(builder, zero, -INFINITY));
    } else if (bias && !smi_dtype_in((sm_dtype)bias->dtype, SMI_FLOAT)) {
        return smi_build_fail(builder, SM_ERROR_DTYPE, "expected a bool or float mask, got %s",
                              smi_type_name(smi_node_type(bias)).text);
    }
    return smi_broadcast(builder, smi_convert(builder, bias, scores.dtype), RANK, scores.dims);
}

static smi_node *attend(smi_call *call, smi_node *query, smi_node *key, smi_node *value,
                        const sm_attention_options *options) {
    smi_builder *builder = &call->builder;
    if (!shapes_fit(query, key, value))
        return smi_build_fail(
            builder, SM_ERROR_SHAPE,
            "expected query [B, H, L, D], key [B, G, S, D] and value [B, G, S, E] "
            "with G dividing H, got %s, %s and %s",
            smi_type_name(smi_node_type(query)).text, smi_type_name(smi_node_type(key)).text,
            smi_type_name(smi_node_type(value)).text);
    const int64_t *q = smi_node_dims(query);
    smi_float_mode callers = smi_float_mode_reset();
    double scale =
        smi_setting(builder, options->settings.scale, 1 / sqrt((double)SMI_MAX(q[WIDTH], 1)));
    smi_float_mode_restore(&callers);
    if (!isfinite(scale))
        return smi_build_fail(builder, SM_ERROR_ARGUMENT, "the scale must be finite, got %g",
                              scale);

    sm_dtype dtype = smi_computed_dtype((sm_dtype)query->dtype);
    smi_node *operands[5] = {query, key, value};
    size_t count = 0;
    for (; count < 3; count++)
        operands[count] = smi_widen(builder, swap_heads_and_length(builder, operands[count]));
    operands[count++] = smi_number(builder, dtype, scale);
    int64_t scores[] = {q[BATCH], q[HEADS], q[LENGTH], smi_node_dims(key)[LENGTH]};
    if (options->mask.id)
        operands[count++] = bias_of(call, options->mask, (smi_type){dtype, RANK, scores});
    smi_node *y = smi_attention_forward(builder, count, operands, options->causal);
    return swap_heads_and_length(builder, smi_convert_like(builder, y, query));
}

sm_tensor sm_attention(sm_tensor query, sm_tensor key, sm_tensor value,
                       const sm_attention_options *options) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "attention");
    smi_node *queries = smi_layer_input(&call, query);
    smi_node *keys = smi_layer_operand(&call, "key", key, queries);
    smi_node *values = smi_layer_operand(&call, "value", value, queries);
    sm_attention_options settings;
    bool ready = smi_options_read(builder, &settings, sizeof settings, options);
    return smi_call_return(&call, ready ? attend(&call, queries, keys, values, &settings) : NULL);
}
