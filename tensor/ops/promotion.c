/* Type promotion, and the ops that change a tensor's dtype. */
#include "tensor/ops/arguments.h"

#include <stepmark/ops.h>

smi_node *smi_require(smi_builder *builder, smi_node *x, smi_dtype_set set) {
    if (!x || builder->status != SM_OK)
        return NULL;
    return smi_build_try(builder, smi_dtype_require(x->dtype, set)) ? x : NULL;
}

bool smi_promote(smi_builder *builder, size_t count, smi_node **nodes) {
    sm_dtype dtype = SM_BOOL;
    for (size_t i = 0; i < count; i++) {
        if (!nodes[i])
            return false;
        dtype = smi_dtype_promote(dtype, nodes[i]->dtype);
    }
    for (size_t i = 0; i < count; i++)
        nodes[i] = smi_convert(builder, nodes[i], dtype);
    return builder->status == SM_OK;
}

smi_node *smi_to_float(smi_builder *builder, smi_node *x) {
    if (!x || smi_dtype_in(x->dtype, SMI_FLOAT))
        return x;
    return smi_convert(builder, x, smi_dtype_promote(x->dtype, SM_F32));
}

smi_node *smi_widen(smi_builder *builder, smi_node *x) {
    return x && smi_dtype_in(x->dtype, SMI_HALF) ? smi_convert(builder, x, SM_F32) : x;
}

smi_node *smi_convert_like(smi_builder *builder, smi_node *x, const smi_node *like) {
    return like ? smi_convert(builder, x, like->dtype) : NULL;
}

sm_dtype sm_result_type(sm_dtype a, sm_dtype b) {
    if (!smi_dtype_in(a, SMI_ANY_DTYPE) || !smi_dtype_in(b, SMI_ANY_DTYPE))
        return SM_NO_DTYPE;
    return smi_dtype_promote(a, b);
}

sm_tensor sm_astype(sm_tensor x, sm_dtype dtype) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "astype");
    return smi_call_return(&call, smi_convert(builder, smi_call_operand(&call, x), dtype));
}

sm_tensor sm_bitcast(sm_tensor x, sm_dtype dtype) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "bitcast");
    return smi_call_return(&call, smi_bitcast(builder, smi_call_operand(&call, x), dtype));
}
