/* The frames of the public elementwise ops. They are inlined, so each op calls its composition
 * directly, and one whose dtypes agree pays for a comparison and no more. */
#ifndef SMI_TENSOR_OPS_FRAME_H
#define SMI_TENSOR_OPS_FRAME_H

#include "device_arena/api/call.h"
#include "tensor/ops/compose.h"

/* How an op's operands are prepared. */
typedef enum {
    SMI_AS_GIVEN,
    SMI_PROMOTED,  /* to one dtype */
    SMI_AS_NUMBER, /* and then bool is refused */
    SMI_AS_FLOAT,  /* or an integer becomes a float */
    SMI_AS_WIDE,   /* and a half type f32, to which the result is rounded back */
    SMI_AS_BOOL,
} smi_preparation;

/* Compositions are given no NULL. */
typedef smi_node *smi_unary_composition(smi_builder *builder, smi_node *x);
typedef smi_node *smi_binary_composition(smi_builder *builder, smi_node *a, smi_node *b);

SMI_INLINE smi_node *smi_prepare(smi_builder *builder, smi_preparation how, smi_node *x) {
    if (!x)
        return NULL;
    switch (how) {
    case SMI_AS_GIVEN:
    case SMI_PROMOTED: break;
    case SMI_AS_NUMBER: return x->dtype == SM_BOOL ? smi_require(builder, x, SMI_NUMBER) : x;
    case SMI_AS_FLOAT:
    case SMI_AS_WIDE: return smi_dtype_in(x->dtype, SMI_FLOAT) ? x : smi_to_float(builder, x);
    case SMI_AS_BOOL: return smi_convert(builder, x, SM_BOOL);
    }
    return x;
}

/* Returns the dtype that the result must be rounded to, or SM_NO_DTYPE if it needs none. */
SMI_INLINE sm_dtype smi_prepare_pair(smi_call *call, smi_preparation how, sm_tensor a, sm_tensor b,
                                     smi_node *pair[2]) {
    pair[0] = smi_call_operand(call, a);
    pair[1] = smi_call_operand(call, b);
    sm_dtype rounded = SM_NO_DTYPE;
    if (!pair[0] || !pair[1])
        return rounded;
    if (how != SMI_AS_GIVEN && how != SMI_AS_BOOL && pair[0]->dtype != pair[1]->dtype)
        rounded = smi_promote_unrounded(&call->builder, 2, pair);
    pair[0] = smi_prepare(&call->builder, how, pair[0]);
    pair[1] = smi_prepare(&call->builder, how, pair[1]);
    return rounded;
}

SMI_INLINE sm_tensor smi_return_rounded(smi_call *call, smi_node *result, sm_dtype rounded) {
    return smi_call_return(call, rounded ? smi_convert(&call->builder, result, rounded) : result);
}

SMI_INLINE sm_tensor smi_primitive_1(const char *name, smi_preparation how, smi_op op,
                                     sm_tensor x) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, name);
    smi_node *node = smi_prepare(builder, how, smi_call_operand(&call, x));
    return smi_call_return(&call, smi_unary(builder, op, node));
}

SMI_INLINE sm_tensor smi_primitive_2(const char *name, smi_preparation how, smi_op op, sm_tensor a,
                                     sm_tensor b) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, name);
    smi_node *pair[2];
    sm_dtype rounded = smi_prepare_pair(&call, how, a, b, pair);
    return smi_return_rounded(&call, smi_binary(builder, op, pair[0], pair[1]), rounded);
}

SMI_INLINE sm_tensor smi_composed_1(const char *name, smi_preparation how,
                                    smi_unary_composition *compose, sm_tensor x) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, name);
    smi_node *node = smi_prepare(builder, how, smi_call_operand(&call, x));
    smi_node *operand = how == SMI_AS_WIDE ? smi_widen(builder, node) : node;
    smi_node *result = operand ? compose(builder, operand) : NULL;
    return smi_call_return(&call,
                           how == SMI_AS_WIDE ? smi_convert_like(builder, result, node) : result);
}

SMI_INLINE sm_tensor smi_composed_2(const char *name, smi_preparation how,
                                    smi_binary_composition *compose, sm_tensor a, sm_tensor b) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, name);
    smi_node *pair[2];
    sm_dtype rounded = smi_prepare_pair(&call, how, a, b, pair);
    smi_node *left = how == SMI_AS_WIDE ? smi_widen(builder, pair[0]) : pair[0];
    smi_node *right = how == SMI_AS_WIDE ? smi_widen(builder, pair[1]) : pair[1];
    smi_node *result = left && right ? compose(builder, left, right) : NULL;
    if (how == SMI_AS_WIDE)
        result = smi_convert_like(builder, result, pair[0]);
    return smi_return_rounded(&call, result, rounded);
}

#endif
