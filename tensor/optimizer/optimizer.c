/* An optimizer's tensors and its step. Nothing in an sm_optimizer changes once it is made: all
 * that a step changes is in live tensors. */
#include "tensor/optimizer/optimizer.h"

#include "base/limits.h"
#include "tensor/ops/compose.h"

#include <stdio.h>
#include <stdlib.h>
#include <stepmark/tensor.h>
#include <string.h>

typedef struct {
    char text[48];
} state_name;

struct sm_optimizer {
    const smi_update_rule *rule;
    smi_optimizer_options options;
    size_t parameter_count, state_count;
    sm_tensor *tensors; /* the parameters; the moments of each in turn; then any step count */
    state_name *names;
};

static size_t tensor_count(const sm_optimizer *optimizer) {
    return optimizer->parameter_count + optimizer->state_count;
}

static size_t moment_place(const sm_optimizer *optimizer, size_t parameter, int moment) {
    return optimizer->parameter_count + parameter * (size_t)optimizer->rule->moment_count +
           (size_t)moment;
}

static void free_optimizer(sm_optimizer *optimizer) {
    smi_free(optimizer->tensors);
    smi_free(optimizer->names);
    smi_free(optimizer);
}

static int compare_tensors(const void *left, const void *right) {
    const sm_tensor *a = left, *b = right;
    return (a->id > b->id) - (a->id < b->id);
}

/* Copies the parameters' handles, after checking that no two are the same. */
static void take_parameters(smi_builder *builder, sm_optimizer *optimizer,
                            const sm_tensor *parameters) {
    size_t count = optimizer->parameter_count;
    sm_tensor *tensors = memcpy(optimizer->tensors, parameters, count * sizeof *tensors);
    qsort(tensors, count, sizeof *tensors, compare_tensors);
    for (size_t index = 1; index < count; index++)
        if (tensors[index].id == tensors[index - 1].id)
            smi_build_fail(builder, SM_ERROR_ARGUMENT, "a parameter is listed more than once");
    memcpy(tensors, parameters, count * sizeof *tensors);
}

/* `nodes` has the parameters, and gets the first value of each state tensor after them. */
static void build_state(smi_builder *builder, sm_optimizer *optimizer, smi_node **nodes) {
    const smi_update_rule *rule = optimizer->rule;
    state_name *name = optimizer->names;
    for (size_t index = 0; index < optimizer->parameter_count; index++) {
        smi_type type = smi_node_type(nodes[index]);
        if (!smi_dtype_in(type.dtype, SMI_FLOAT))
            smi_build_fail(builder, SM_ERROR_DTYPE, "parameter %zu is %s; expected a float", index,
                           smi_type_name(type).text);
        type.dtype = smi_computed_dtype(type.dtype);
        for (int moment = 0; moment < rule->moment_count; moment++, name++) {
            nodes[moment_place(optimizer, index, moment)] = smi_constant(builder, type, 0);
            snprintf(name->text, sizeof name->text, "%zu.%s", index, rule->moment_names[moment]);
        }
    }
    if (rule->counts_steps) {
        nodes[tensor_count(optimizer) - 1] = smi_constant(builder, (smi_type){SM_I64, 0, NULL}, 0);
        *name = (state_name){"step"};
    }
}

static sm_optimizer *allocate_optimizer(smi_builder *builder, const smi_update_rule *rule,
                                        const smi_optimizer_options *options, size_t count) {
    if (count == 0 || count > SMI_MAX_HANDLES)
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "expected 1 to %d parameters, got %zu",
                       SMI_MAX_HANDLES, count);
    sm_optimizer *optimizer = smi_build_allocate(builder, 1, sizeof *optimizer);
    if (!optimizer)
        return NULL;
    *optimizer = (sm_optimizer){rule, *options, count,
                                count * (size_t)rule->moment_count + rule->counts_steps};
    optimizer->tensors = smi_build_allocate(builder, tensor_count(optimizer), sizeof(sm_tensor));
    optimizer->names = smi_build_allocate(builder, optimizer->state_count, sizeof(state_name));
    if (builder->status == SM_OK)
        return optimizer;
    free_optimizer(optimizer);
    return NULL;
}

sm_status smi_optimizer_create(smi_call *call, const smi_update_rule *rule,
                               const smi_optimizer_options *options, size_t count,
                               const sm_tensor *parameters, sm_optimizer **optimizer) {
    smi_builder *builder = &call->builder;
    if (!optimizer) {
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "optimizer is NULL");
        return smi_call_end(call);
    }
    *optimizer = NULL;
    sm_optimizer *made = allocate_optimizer(builder, rule, options, count);
    if (!made)
        return smi_call_end(call);
    smi_node **nodes = smi_build_allocate(builder, tensor_count(made), sizeof *nodes);
    if (nodes && smi_call_operands(call, count, parameters, nodes)) {
        take_parameters(builder, made, parameters);
        build_state(builder, made, nodes);
    }
    sm_status status = smi_call_return_all(call, made->state_count, nodes ? nodes + count : NULL,
                                           made->tensors + count);
    smi_free(nodes);
    if (status != SM_OK) {
        free_optimizer(made);
        return status;
    }
    for (size_t index = 0; index < tensor_count(made); index++)
        sm_keep(made->tensors[index]);
    *optimizer = made;
    return SM_OK;
}

void sm_optimizer_destroy(sm_optimizer *optimizer) {
    if (!optimizer)
        return;
    for (size_t index = 0; index < tensor_count(optimizer); index++)
        sm_release(optimizer->tensors[index]);
    free_optimizer(optimizer);
}

size_t sm_optimizer_state(const sm_optimizer *optimizer, const char **names, sm_tensor *tensors,
                          size_t capacity) {
    if (!optimizer) {
        smi_report("optimizer_state", smi_fail(SM_ERROR_ARGUMENT, "optimizer is NULL"));
        return 0;
    }
    for (size_t index = 0; index < SMI_MIN(capacity, optimizer->state_count); index++) {
        if (names)
            names[index] = optimizer->names[index].text;
        if (tensors)
            tensors[index] = optimizer->tensors[optimizer->parameter_count + index];
    }
    return optimizer->state_count;
}

/* The user can assign a tensor another shape, which broadcasting would then hide. */
static bool check_type(smi_builder *builder, const char *what, size_t parameter,
                       const smi_node *node, smi_type expected) {
    if (smi_same_type(smi_node_type(node), expected))
        return true;
    return smi_build_fail(builder, node->dtype == expected.dtype ? SM_ERROR_SHAPE : SM_ERROR_DTYPE,
                          "the %s of parameter %zu is %s; expected %s", what, parameter,
                          smi_type_name(smi_node_type(node)).text, smi_type_name(expected).text);
}

static void update_parameter(smi_builder *builder, const sm_optimizer *optimizer, size_t index,
                             smi_node *gradient, smi_node *const *factors, smi_node **nodes) {
    const smi_update_rule *rule = optimizer->rule;
    smi_type type = smi_node_type(nodes[index]);
    check_type(builder, "gradient", index, gradient, type);
    type.dtype = smi_computed_dtype(type.dtype);
    smi_update update = {smi_widen(builder, nodes[index]), smi_widen(builder, gradient)};
    for (int moment = 0; moment < rule->moment_count; moment++) {
        update.moments[moment] = nodes[moment_place(optimizer, index, moment)];
        check_type(builder, rule->moment_names[moment], index, update.moments[moment], type);
    }
    rule->update(builder, &optimizer->options, factors, &update);
    nodes[index] = smi_convert_like(builder, update.parameter, nodes[index]);
    for (int moment = 0; moment < rule->moment_count; moment++)
        nodes[moment_place(optimizer, index, moment)] = update.moments[moment];
}

static smi_node *require_rank_0(smi_builder *builder, const char *what, smi_node *node) {
    if (node && node->rank != 0)
        return smi_build_fail(builder, SM_ERROR_SHAPE, "the %s is %s; expected rank 0", what,
                              smi_type_name(smi_node_type(node)).text);
    return node;
}

/* Replaces each of `nodes` by its next value. */
static void update_all(smi_builder *builder, const sm_optimizer *optimizer,
                       smi_node *const *gradients, smi_node *rate, smi_node **nodes) {
    smi_node *step = NULL;
    if (optimizer->rule->counts_steps) {
        smi_node **count = &nodes[tensor_count(optimizer) - 1];
        step = *count = smi_binary_constant(builder, SMI_OP_ADD,
                                            require_rank_0(builder, "step count", *count), 1);
    }
    smi_node *factors[2][SMI_MAX_FACTORS] = {0}; /* in f32 and in f64 */
    for (size_t index = 0; index < optimizer->parameter_count; index++) {
        sm_dtype dtype = smi_computed_dtype((sm_dtype)nodes[index]->dtype);
        smi_node **shared = factors[dtype == SM_F64];
        smi_node *converted = shared[0] ? NULL : smi_convert(builder, rate, dtype);
        if (converted)
            optimizer->rule->prepare(builder, &optimizer->options, converted, step, shared);
        if (builder->status != SM_OK)
            return;
        update_parameter(builder, optimizer, index, gradients[index], shared, nodes);
    }
}

sm_status sm_optimizer_step(sm_optimizer *optimizer, size_t count, const sm_tensor *gradients,
                            sm_tensor learning_rate) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "optimizer_step");
    builder->no_gradient = true;
    if (!optimizer)
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "optimizer is NULL");
    else if (count != optimizer->parameter_count)
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "got %zu gradients for %zu parameters", count,
                       optimizer->parameter_count);
    size_t total = optimizer ? tensor_count(optimizer) : 0;
    smi_node **nodes = smi_build_allocate(builder, total + count, sizeof *nodes);
    if (optimizer && nodes && smi_call_operands(&call, total, optimizer->tensors, nodes) &&
        smi_call_operands(&call, count, gradients, nodes + total)) {
        smi_node *rate = smi_require(builder, smi_call_operand(&call, learning_rate), SMI_FLOAT);
        update_all(builder, optimizer, nodes + total,
                   require_rank_0(builder, "learning rate", rate), nodes);
        if (builder->status == SM_OK)
            smi_call_assign(&call, total, optimizer->tensors, nodes);
    }
    smi_free(nodes);
    return smi_call_end(&call);
}
