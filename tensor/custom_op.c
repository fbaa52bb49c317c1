/* Tracing a custom op: its shape rule, its node, and its place among the effects. */
#include "base/registry.h"
#include "device_arena/api/call.h"
#include "lower/backend/custom.h"

#include <string.h>

typedef struct {
    const sm_custom_op *op;
    sm_custom_call call;
    int attribute_count;
    int64_t attributes[SMI_MAX_ATTRIBUTES];
} use;

static sm_status describe_use(const char *name, size_t count, sm_dims parameters, use *made) {
    SMI_TRY(smi_registry_check_name(name));
    made->op = smi_custom_find(name);
    if (!made->op)
        return smi_fail(SM_ERROR_ARGUMENT, "no op named \"%s\" is registered", name);
    if (count == 0 || count > SM_MAX_CUSTOM_INPUTS || parameters.count > SM_MAX_CUSTOM_PARAMETERS)
        return smi_fail(SM_ERROR_ARGUMENT,
                        "got %zu inputs and %zu parameters; expected 1 to %d, and at most %d",
                        count, parameters.count, SM_MAX_CUSTOM_INPUTS, SM_MAX_CUSTOM_PARAMETERS);
    SMI_TRY(smi_require_array(parameters.values, parameters.count));
    memcpy(made->attributes, name, strlen(name) + 1);
    smi_copy_words(made->attributes + SM_CUSTOM_NAME_WORDS, parameters.values,
                   (int)parameters.count);
    made->attribute_count = SM_CUSTOM_NAME_WORDS + (int)parameters.count;
    made->call = smi_custom_call(made->op, made->attribute_count, made->attributes);
    return SM_OK;
}

static smi_node *build_node(smi_call *call, use *made, size_t count, const sm_tensor *inputs) {
    smi_builder *builder = &call->builder;
    smi_node *operands[SM_MAX_CUSTOM_INPUTS];
    if (!smi_call_operands(call, count, inputs, operands))
        return NULL;
    made->call.input_count = count;
    for (size_t i = 0; i < count; i++)
        made->call.inputs[i] = smi_array_of(smi_node_type(operands[i]), NULL);

    sm_array result;
    smi_call_suspend(call);
    sm_status status = smi_custom_shape(made->op, &made->call, &result);
    smi_call_resume(call);
    /* While the device was unlocked, the inputs may have been released or assigned. */
    if (!smi_build_try(builder, status) || !smi_call_operands(call, count, inputs, operands))
        return NULL;
    return smi_build(builder, SMI_OP_CUSTOM, smi_array_type(&result), count, operands,
                     made->attribute_count, made->attributes);
}

/* An effect is listed only by a call that succeeds. */
static sm_tensor return_node(smi_call *call, const sm_custom_op *op, smi_node *node) {
    if (!node || op->effect == SM_EFFECT_NONE || !smi_call_reserve_effects(call, 1))
        return smi_call_return(call, node);
    sm_tensor result = smi_call_wrap(call, node);
    if (result.id)
        smi_call_add_effect(call, node);
    return smi_call_return_wrapped(call, result);
}

sm_tensor sm_custom(const char *name, size_t count, const sm_tensor *inputs, sm_dims parameters) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "custom");
    use made = {0};
    if (!smi_build_try(builder, describe_use(name, count, parameters, &made)) || !made.op)
        return smi_call_return(&call, NULL);
    call.name = made.op->name;
    return return_node(&call, made.op, build_node(&call, &made, count, inputs));
}
