/* The linear layer, embedding and dropout. */
#include "base/float_mode.h"
#include "tensor/nn/layer.h"
#include "tensor/random/draw.h"

#include <string.h>

/* The leading axes fold into one, so that the weight's gradient is one product and not a sum of
 * many, and the bias is added before they unfold, so that it is the product's epilogue. */
static smi_node *linear(smi_call *call, smi_node *x, smi_node *weight, sm_tensor bias_tensor) {
    smi_builder *builder = &call->builder;
    int last = x->rank - 1;
    if (last < 0 || weight->rank != 2 || smi_node_dims(weight)[1] != smi_node_dims(x)[last])
        return smi_build_fail(
            builder, SM_ERROR_SHAPE, "expected x [..., in] and weight [out, in], got %s and %s",
            smi_type_name(smi_node_type(x)).text, smi_type_name(smi_node_type(weight)).text);
    smi_node *bias = smi_layer_optional(call, "bias", bias_tensor, x, 1, smi_node_dims(weight));
    int64_t dims[SM_MAX_RANK];
    memcpy(dims, smi_node_dims(x), x->rank * sizeof *dims);
    int64_t folded[] = {smi_type_size((smi_type){SM_NO_DTYPE, last, dims}), dims[last]};
    smi_node *rows = smi_widen(builder, smi_reshape(builder, x, 2, folded));
    smi_node *columns = smi_widen(builder, smi_move_axis(builder, weight, 0, 1));
    smi_node *y = smi_layer_affine(builder, smi_matmul(builder, rows, columns), NULL, bias);
    dims[last] = smi_node_dims(weight)[0];
    return smi_reshape(builder, smi_convert_like(builder, y, x), x->rank, dims);
}

sm_tensor sm_linear(sm_tensor x, sm_tensor weight, sm_tensor bias) {
    smi_call call;
    smi_call_begin(&call, "linear");
    smi_node *input = smi_layer_input(&call, x);
    smi_node *matrix = smi_layer_operand(&call, "weight", weight, input);
    return smi_call_return(&call, matrix ? linear(&call, input, matrix, bias) : NULL);
}

sm_tensor sm_embedding(sm_tensor indices, sm_tensor table) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "embedding");
    smi_node *rows = smi_require(builder, smi_call_operand(&call, indices), SMI_INTEGER);
    smi_node *source = smi_call_operand(&call, table);
    if (source && source->rank != 2)
        source = smi_build_fail(builder, SM_ERROR_SHAPE, "expected a table [count, width], got %s",
                                smi_type_name(smi_node_type(source)).text);
    return smi_call_return(&call, smi_take(builder, source, smi_convert(builder, rows, SM_I64), 0));
}

static smi_node *dropout(smi_call *call, smi_node *x, double probability) {
    smi_builder *builder = &call->builder;
    smi_type type = smi_node_type(x);
    smi_node *dropped = smi_binary(builder, SMI_OP_LESS, smi_draw_for_dropout(call, type),
                                   smi_number(builder, type.dtype, probability));
    smi_node *scale = smi_number(builder, type.dtype, probability < 1 ? 1 / (1 - probability) : 0);
    return smi_select(builder, dropped, smi_constant_like(builder, x, 0),
                      smi_multiply(builder, x, scale));
}

sm_tensor sm_dropout(sm_tensor x, double probability, bool training) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "dropout");
    smi_node *input = smi_layer_input(&call, x);
    if (!smi_option_check(builder, "the probability", probability, 1) || !training)
        return smi_call_return(&call, input);
    smi_node *wide = smi_widen(builder, input);
    smi_float_mode callers = smi_float_mode_reset();
    smi_node *value = wide ? dropout(&call, wide, probability) : NULL;
    smi_float_mode_restore(&callers);
    return smi_draw_return(&call, smi_convert_like(builder, value, input));
}
