/* Type promotion, and the ops that change a tensor's dtype. */
#include "tensor/ops/arguments.h"

#include <stepmark/ops.h>

smi_node *smi_require(smi_builder *builder, smi_node *x, smi_dtype_set set) {
    if (!x || builder->status != SM_OK)
        return NULL;
    return smi_build_try(builder, smi_dtype_require(x->dtype, set)) ? x : NULL;
}

/* SM_NO_DTYPE if a node is missing. */
static sm_dtype common_dtype(size_t count, smi_node *const *nodes) {
    /* Floats go first, since two integers alone may promote to f64. */
    sm_dtype floats = SM_BOOL, others = SM_BOOL;
    for (size_t i = 0; i < count; i++) {
        if (!nodes[i])
            return SM_NO_DTYPE;
        sm_dtype *kind = smi_dtype_in(nodes[i]->dtype, SMI_FLOAT) ? &floats : &others;
        *kind = smi_dtype_promote(*kind, nodes[i]->dtype);
    }
    return floats != SM_BOOL ? floats : others;
}

bool smi_promote(smi_builder *builder, size_t count, smi_node **nodes) {
    sm_dtype dtype = common_dtype(count, nodes);
    for (size_t i = 0; dtype && i < count; i++)
        nodes[i] = smi_convert(builder, nodes[i], dtype);
    return dtype && builder->status == SM_OK;
}

sm_dtype smi_promote_unrounded(smi_builder *builder, size_t count, smi_node **nodes) {
    sm_dtype dtype = common_dtype(count, nodes), working = dtype;
    for (size_t i = 0; dtype && i < count; i++)
        if (smi_dtype_in(nodes[i]->dtype, SMI_INTEGER))
            working = smi_computed_dtype(dtype);
    for (size_t i = 0; dtype && i < count; i++)
        nodes[i] = smi_convert(builder, nodes[i], working);
    return working != dtype ? dtype : SM_NO_DTYPE;
}

smi_node *smi_to_float(smi_builder *builder, smi_node *x) {
    return !x || smi_dtype_in(x->dtype, SMI_FLOAT) ? x : smi_convert(builder, x, SM_F32);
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
