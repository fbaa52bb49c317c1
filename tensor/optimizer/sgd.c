/* Stochastic gradient descent, with momentum and weight decay. */
#include "tensor/ops/compose.h"
#include "tensor/optimizer/optimizer.h"
#include "tensor/options.h"

#include <math.h>

enum { NEGATED_RATE, MOMENTUM, WEIGHT_DECAY };

static void prepare(smi_builder *builder, const smi_optimizer_options *options, smi_node *rate,
                    smi_node *step, smi_node **factors) {
    (void)step;
    factors[NEGATED_RATE] = smi_unary(builder, SMI_OP_NEGATE, rate);
    factors[MOMENTUM] = smi_number(builder, (sm_dtype)rate->dtype, options->sgd.momentum);
    factors[WEIGHT_DECAY] = smi_number(builder, (sm_dtype)rate->dtype, options->sgd.weight_decay);
}

static void apply(smi_builder *builder, const smi_optimizer_options *options,
                  smi_node *const *factors, smi_update *update) {
    smi_node *direction = update->gradient;
    if (options->sgd.weight_decay > 0)
        direction = smi_fma(builder, update->parameter, factors[WEIGHT_DECAY], direction);
    if (options->sgd.momentum > 0) {
        smi_node *velocity = smi_fma(builder, update->moments[0], factors[MOMENTUM], direction);
        update->moments[0] = velocity;
        direction = options->sgd.nesterov ? smi_fma(builder, velocity, factors[MOMENTUM], direction)
                                          : velocity;
    }
    update->parameter = smi_fma(builder, direction, factors[NEGATED_RATE], update->parameter);
}

static const smi_update_rule PLAIN = {.prepare = prepare, .update = apply};
static const smi_update_rule WITH_MOMENTUM = {
    .moment_count = 1, .moment_names = {"momentum_buffer"}, .prepare = prepare, .update = apply};

sm_status sm_sgd_create(size_t count, const sm_tensor *parameters, const sm_sgd_options *options,
                        sm_optimizer **optimizer) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "sgd_create");
    sm_sgd_options given;
    smi_options_read(builder, &given, sizeof given, options);
    smi_sgd_options sgd = {given.momentum, given.weight_decay, given.nesterov};
    smi_option_check(builder, "momentum", sgd.momentum, INFINITY);
    smi_option_check(builder, "weight_decay", sgd.weight_decay, INFINITY);
    if (sgd.nesterov && sgd.momentum == 0)
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "nesterov needs a momentum above 0");
    return smi_optimizer_create(&call, sgd.momentum > 0 ? &WITH_MOMENTUM : &PLAIN,
                                &(smi_optimizer_options){.sgd = sgd}, count, parameters,
                                given.names, optimizer);
}
