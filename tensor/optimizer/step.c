/* An optimizer's step. A parameter that has no gradient sits the step out, with its state and its
 * count of steps, as one does in PyTorch when its `grad` is None. */
#include "base/float_mode.h"
#include "tensor/ops/compose.h"
#include "tensor/optimizer/batch.h"

#include <math.h>
#include <stepmark/gradient.h>
#include <stepmark/tensor.h>

typedef struct {
    smi_call call;
    const sm_optimizer *optimizer;
    smi_node **parameters, **state; /* one array, in the order of the optimizer's tensors */
    smi_node **gradients;           /* NULL for a parameter that sits out, or is done */
    smi_node *rate, *steps;
    smi_node *factors[2][SMI_MAX_FACTORS]; /* in f32 and in f64 */
    /* By rank, the factors as they were last broadcast to a parameter's shape. */
    smi_node *broadcasts[SM_MAX_RANK + 1][SMI_MAX_FACTORS];
    /* What the step assigns. */
    size_t change_count;
    sm_tensor *targets;
    smi_node **values;
} stepping;

static void change(stepping *step, size_t tensor, smi_node *value) {
    step->targets[step->change_count] = step->optimizer->tensors[tensor];
    step->values[step->change_count++] = value;
}

/* 1 at the place of each parameter that takes this step, and 0 at the others. */
static smi_node *takers(stepping *step) {
    smi_builder *builder = &step->call.builder;
    size_t count = step->optimizer->parameter_count;
    bool *takes = smi_build_allocate(builder, count, sizeof *takes);
    smi_node **runs = smi_build_allocate(builder, count, sizeof *runs), *joined = NULL;
    if (takes && runs) {
        for (size_t index = 0; index < count; index++)
            takes[step->optimizer->count_places[index]] = step->gradients[index] != NULL;
        size_t run_count = 0;
        for (size_t start = 0, end = 1; start < count; start = end++) {
            while (end < count && takes[end] == takes[start])
                end++;
            smi_type run = {SM_I64, 1, &(int64_t){(int64_t)(end - start)}};
            runs[run_count++] = smi_constant(builder, run, takes[start]);
        }
        joined = smi_concatenate(builder, run_count, runs, 0);
    }
    smi_free(takes);
    smi_free(runs);
    return joined;
}

/* One count that serves all parameters becomes one for each when the first of them sits out. */
static void count_step(stepping *step, bool all_take_it) {
    smi_builder *builder = &step->call.builder;
    const sm_optimizer *optimizer = step->optimizer;
    smi_node *steps =
        smi_optimizer_check_steps(builder, optimizer, step->state[optimizer->state_count - 1]);
    steps = all_take_it ? smi_plus(builder, steps, 1) : smi_add(builder, steps, takers(step));
    change(step, smi_optimizer_tensor_count(optimizer) - 1, steps);
    /* A count of 0 would make an unused factor NaN, which the NaN check reports. */
    step->steps = all_take_it ? steps : smi_binary_constant(builder, SMI_OP_MAXIMUM, steps, 1);
}

static smi_node **shared_factors(stepping *step, sm_dtype dtype) {
    smi_builder *builder = &step->call.builder;
    const sm_optimizer *optimizer = step->optimizer;
    smi_node **shared = step->factors[dtype == SM_F64];
    smi_node *rate = shared[0] ? NULL : smi_convert(builder, step->rate, dtype);
    if (rate) {
        smi_float_mode callers = smi_float_mode_reset();
        optimizer->rule->prepare(builder, &optimizer->options, rate, step->steps, shared);
        smi_float_mode_restore(&callers);
    }
    return shared;
}

static void pick_factors(stepping *step, size_t parameter, sm_dtype dtype, smi_node **picked) {
    smi_builder *builder = &step->call.builder;
    const sm_optimizer *optimizer = step->optimizer;
    smi_node **shared = shared_factors(step, dtype);
    /* The place is an input and not a constant, so that like parameters share one kernel. */
    smi_node *place = NULL;
    if (step->steps && step->steps->rank > 0)
        place = smi_scalar(builder, SM_I64, (uint64_t)optimizer->count_places[parameter],
                           SMI_ROLE_USER);
    for (int index = 0; index < SMI_MAX_FACTORS; index++) {
        smi_node *factor = shared[index];
        if (factor && factor->rank > 0)
            factor = smi_squeeze(builder,
                                 smi_dynamic_slice(builder, factor, 1, &place, (int64_t[]){1}), 1);
        picked[index] = factor;
    }
}

/* Broadcasts would be most of an update's nodes, so parameters of one shape share them. */
static void broadcast_factors(stepping *step, smi_type type, smi_node **factors) {
    smi_node **last = step->broadcasts[type.rank];
    bool are_shared = !step->steps || step->steps->rank == 0;
    for (int index = 0; are_shared && index < SMI_MAX_FACTORS; index++) {
        if (!last[index] || !smi_same_type(smi_node_type(last[index]), type))
            last[index] = smi_broadcast(&step->call.builder, factors[index], type.rank, type.dims);
        factors[index] = last[index];
    }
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

static smi_node *checked_moment(stepping *step, size_t index, int moment) {
    const sm_optimizer *optimizer = step->optimizer;
    smi_type type = smi_node_type(step->parameters[index]);
    type.dtype = smi_computed_dtype(type.dtype);
    smi_node *node = step->state[smi_optimizer_moment(optimizer, index, moment)];
    check_type(&step->call.builder, optimizer->rule->moment_names[moment], index, node, type);
    return node;
}

static void change_parameter(stepping *step, size_t index, const smi_update *update) {
    const sm_optimizer *optimizer = step->optimizer;
    change(step, index, update->parameter);
    for (int moment = 0; moment < optimizer->rule->moment_count; moment++)
        change(step, optimizer->parameter_count + smi_optimizer_moment(optimizer, index, moment),
               update->moments[moment]);
}

static void update_parameter(stepping *step, size_t index) {
    smi_builder *builder = &step->call.builder;
    const sm_optimizer *optimizer = step->optimizer;
    const smi_update_rule *rule = optimizer->rule;
    smi_node *parameter = step->parameters[index], *factors[SMI_MAX_FACTORS];
    smi_type type = smi_node_type(parameter);
    type.dtype = smi_computed_dtype(type.dtype);
    pick_factors(step, index, type.dtype, factors);
    broadcast_factors(step, type, factors);
    smi_update update = {smi_widen(builder, parameter), smi_widen(builder, step->gradients[index])};
    for (int moment = 0; moment < rule->moment_count; moment++)
        update.moments[moment] = checked_moment(step, index, moment);
    rule->update(builder, &optimizer->options, factors, &update);
    update.parameter = smi_convert_like(builder, update.parameter, parameter);
    change_parameter(step, index, &update);
}

static smi_update join_batch(stepping *step, size_t count, const smi_batch_member *members) {
    smi_builder *builder = &step->call.builder;
    smi_node *parts[SMI_MAX_BATCH];
    smi_update joined = {0};
    for (size_t i = 0; i < count; i++)
        parts[i] = step->parameters[members[i].index];
    joined.parameter = smi_widen(builder, smi_batch_join(builder, count, parts));
    for (size_t i = 0; i < count; i++)
        parts[i] = step->gradients[members[i].index];
    joined.gradient = smi_widen(builder, smi_batch_join(builder, count, parts));
    for (int moment = 0; moment < step->optimizer->rule->moment_count; moment++) {
        for (size_t i = 0; i < count; i++)
            parts[i] = checked_moment(step, members[i].index, moment);
        joined.moments[moment] = smi_batch_join(builder, count, parts);
    }
    return joined;
}

static void update_batch(stepping *step, size_t count, const smi_batch_member *members) {
    smi_builder *builder = &step->call.builder;
    const sm_optimizer *optimizer = step->optimizer;
    const smi_node *like = members[0].node;
    smi_update update = join_batch(step, count, members);
    if (builder->status != SM_OK)
        return;
    smi_node **shared = shared_factors(step, (sm_dtype)update.parameter->dtype);
    smi_node *factors[SMI_MAX_FACTORS];
    for (int index = 0; index < SMI_MAX_FACTORS; index++)
        factors[index] =
            shared[index] && shared[index]->rank > 0
                ? smi_batch_spread(builder, shared[index], count, members, update.parameter)
                : shared[index];
    broadcast_factors(step, smi_node_type(update.parameter), factors);
    optimizer->rule->update(builder, &optimizer->options, factors, &update);
    update.parameter = smi_convert(builder, update.parameter, (sm_dtype)like->dtype);
    for (size_t i = 0; i < count; i++) {
        smi_update part = {smi_batch_part(builder, update.parameter, i, like)};
        for (int moment = 0; moment < optimizer->rule->moment_count; moment++)
            part.moments[moment] = smi_batch_part(builder, update.moments[moment], i, like);
        change_parameter(step, members[i].index, &part);
        step->gradients[members[i].index] = NULL;
    }
}

static void update_batches(stepping *step) {
    smi_builder *builder = &step->call.builder;
    size_t count = 0, length = 0;
    smi_batch_member *candidates =
        smi_batch_candidates(builder, step->optimizer, step->parameters, step->gradients, &count);
    for (size_t first = 0; first < count && builder->status == SM_OK; first += length) {
        length = smi_batch_length(count - first, candidates + first);
        if (length > 1)
            update_batch(step, length, candidates + first);
    }
    smi_free(candidates);
}

/* Returns how many parameters have a gradient. */
static size_t take_gradients(stepping *step, const sm_tensor *gradients) {
    size_t taken = 0;
    for (size_t index = 0; index < step->optimizer->parameter_count; index++) {
        smi_node *node =
            gradients[index].id ? smi_call_operand(&step->call, gradients[index]) : NULL;
        if (node &&
            check_type(&step->call.builder, "gradient", index, node,
                       smi_node_type(step->parameters[index])) &&
            !smi_is_unreached(node)) {
            step->gradients[index] = node;
            taken++;
        }
    }
    return taken;
}

static void take_step(stepping *step, const sm_tensor *gradients, sm_tensor learning_rate) {
    smi_builder *builder = &step->call.builder;
    const sm_optimizer *optimizer = step->optimizer;
    size_t taken = take_gradients(step, gradients);
    step->rate = smi_require(builder, smi_call_operand(&step->call, learning_rate), SMI_FLOAT);
    if (step->rate && step->rate->rank != 0)
        smi_build_fail(builder, SM_ERROR_SHAPE, "the learning rate is %s; expected rank 0",
                       smi_type_name(smi_node_type(step->rate)).text);
    if (taken > 0 && optimizer->rule->counts_steps)
        count_step(step, taken == optimizer->parameter_count);
    update_batches(step);
    for (size_t index = 0; index < optimizer->parameter_count && builder->status == SM_OK; index++)
        if (step->gradients[index])
            update_parameter(step, index);
    if (builder->status != SM_OK || step->change_count == 0)
        return;
    smi_call_note_update(&step->call, optimizer->tensors[0]);
    smi_call_assign(&step->call, step->change_count, step->targets, step->values);
}

sm_status sm_optimizer_step(sm_optimizer *optimizer, size_t count, const sm_tensor *gradients,
                            sm_tensor learning_rate) {
    stepping step = {.optimizer = optimizer};
    smi_builder *builder = smi_call_begin(&step.call, "optimizer_step");
    builder->no_gradient = true;
    if (!optimizer || !gradients) {
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "optimizer or gradients is NULL");
        return smi_call_end(&step.call);
    }
    if (count != optimizer->parameter_count)
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "got %zu gradients for %zu parameters", count,
                       optimizer->parameter_count);
    size_t total = smi_optimizer_tensor_count(optimizer);
    step.parameters = smi_build_allocate(builder, 2 * total + count, sizeof *step.parameters);
    step.targets = smi_build_allocate(builder, total, sizeof *step.targets);
    if (step.parameters && step.targets &&
        smi_call_operands(&step.call, total, optimizer->tensors, step.parameters)) {
        step.state = step.parameters + count;
        step.values = step.parameters + total;
        step.gradients = step.values + total;
        take_step(&step, gradients, learning_rate);
    }
    smi_free(step.parameters);
    smi_free(step.targets);
    return smi_call_end_update(&step.call);
}

/* ---- The gradient, clipping and the step at once ---- */

typedef struct {
    size_t count;
    size_t *places;
    sm_tensor *parameters, *gradients;
} watched_parameters;

static sm_status list_watched(const sm_optimizer *optimizer, watched_parameters *watched) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "optimizer_minimize");
    size_t count = optimizer->parameter_count;
    watched->places = smi_build_allocate(builder, count, sizeof *watched->places);
    watched->parameters = smi_build_allocate(builder, count, sizeof(sm_tensor));
    watched->gradients = smi_build_allocate(builder, count, sizeof(sm_tensor));
    for (size_t index = 0; index < count && builder->status == SM_OK; index++) {
        if (smi_call_is_watched(&call, optimizer->tensors[index])) {
            watched->places[watched->count] = index;
            watched->parameters[watched->count++] = optimizer->tensors[index];
        }
    }
    return smi_call_end(&call);
}

static sm_status require_a_gradient(const watched_parameters *watched) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "optimizer_minimize");
    for (size_t index = 0; index < watched->count; index++) {
        smi_node *gradient = smi_call_operand(&call, watched->gradients[index]);
        if (!gradient || !smi_is_unreached(gradient))
            return smi_call_end(&call);
    }
    smi_build_fail(builder, SM_ERROR_GRADIENT,
                   "the loss reaches no parameter (%zu are watched); trace it from the "
                   "optimizer's own parameters, with no stop_gradient or host value between",
                   watched->count);
    return smi_call_end(&call);
}

static sm_status minimize(sm_optimizer *optimizer, watched_parameters *watched, sm_tensor loss,
                          sm_tensor learning_rate, double max_norm) {
    SMI_TRY(list_watched(optimizer, watched));
    SMI_TRY(sm_grad(loss, watched->count, watched->parameters, watched->gradients));
    SMI_TRY(require_a_gradient(watched));
    /* A failure comes out of the step, since it leaves error tensors. */
    if (max_norm != INFINITY)
        sm_clip_grad_norm(watched->count, watched->gradients, max_norm);
    /* From the last, so that each gradient moves to a place that is free already. */
    for (size_t index = watched->count; index-- > 0;) {
        sm_tensor gradient = watched->gradients[index];
        watched->gradients[index] = SM_NO_TENSOR;
        watched->gradients[watched->places[index]] = gradient;
    }
    return sm_optimizer_step(optimizer, optimizer->parameter_count, watched->gradients,
                             learning_rate);
}

sm_status sm_optimizer_minimize(sm_optimizer *optimizer, sm_tensor loss, sm_tensor learning_rate,
                                double max_norm) {
    if (!optimizer)
        return smi_report("optimizer_minimize", smi_fail(SM_ERROR_ARGUMENT, "optimizer is NULL"));
    watched_parameters watched = {0};
    sm_lifetime_begin();
    sm_status status = minimize(optimizer, &watched, loss, learning_rate, max_norm);
    sm_lifetime_end(0, NULL);
    smi_free(watched.places);
    smi_free(watched.parameters);
    smi_free(watched.gradients);
    return status;
}
