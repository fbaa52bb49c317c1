/* AdamW. With the bias corrections c1 = 1 - beta1^t and c2 = 1 - beta2^t, the textbook's step
 *
 *     rate (m / c1) / (sqrt(v / c2) + epsilon)
 *
 * is taken as (rate sqrt(c2) / c1) m / (sqrt(v) + epsilon sqrt(c2)), so that an element costs one
 * root and one division.
 */
#include "tensor/ops/compose.h"
#include "tensor/optimizer/optimizer.h"
#include "tensor/options.h"

#include <math.h>

static const smi_adamw_options DEFAULTS = {.beta1 = 0.9, .beta2 = 0.999, .epsilon = 1e-8};

enum { STEP_SIZE, EPSILON, DECAY, BETA1, BETA1_COMPLEMENT, BETA2, BETA2_COMPLEMENT };
enum { AVERAGE, AVERAGE_SQUARE, MOMENT_COUNT };

/* beta^t - 1, as expm1(t log beta): the power itself is too near 1 for f32 to hold the difference.
 */
static smi_node *negated_correction(smi_builder *builder, smi_node *steps, sm_dtype dtype,
                                    double beta) {
    return smi_unary(builder, SMI_OP_EXPM1,
                     smi_multiply(builder, steps, smi_number(builder, dtype, log(beta))));
}

static void prepare(smi_builder *builder, const smi_optimizer_options *options, smi_node *rate,
                    smi_node *step, smi_node **factors) {
    const smi_adamw_options *adamw = &options->adamw;
    sm_dtype dtype = (sm_dtype)rate->dtype;
    smi_node *steps = smi_convert(builder, step, dtype);
    smi_node *second = negated_correction(builder, steps, dtype, adamw->beta2);
    smi_node *root = smi_unary(builder, SMI_OP_SQRT, smi_unary(builder, SMI_OP_NEGATE, second));
    factors[STEP_SIZE] = smi_divide(builder, smi_multiply(builder, rate, root),
                                    negated_correction(builder, steps, dtype, adamw->beta1));
    factors[EPSILON] = smi_multiply(builder, root, smi_number(builder, dtype, adamw->epsilon));
    factors[DECAY] = smi_fma(builder, rate, smi_number(builder, dtype, -adamw->weight_decay),
                             smi_constant_like(builder, rate, 1));
    factors[BETA1] = smi_number(builder, dtype, adamw->beta1);
    factors[BETA1_COMPLEMENT] = smi_number(builder, dtype, 1 - adamw->beta1);
    factors[BETA2] = smi_number(builder, dtype, adamw->beta2);
    factors[BETA2_COMPLEMENT] = smi_number(builder, dtype, 1 - adamw->beta2);
}

static void apply(smi_builder *builder, const smi_optimizer_options *options,
                  smi_node *const *factors, smi_update *update) {
    (void)options;
    smi_node **moments = update->moments, *gradient = update->gradient;
    moments[AVERAGE] = smi_fma(builder, moments[AVERAGE], factors[BETA1],
                               smi_multiply(builder, gradient, factors[BETA1_COMPLEMENT]));
    smi_node *share = smi_multiply(builder, gradient, factors[BETA2_COMPLEMENT]);
    moments[AVERAGE_SQUARE] = smi_fma(
        builder, share, gradient, smi_multiply(builder, moments[AVERAGE_SQUARE], factors[BETA2]));
    smi_node *spread = smi_add(builder, smi_unary(builder, SMI_OP_SQRT, moments[AVERAGE_SQUARE]),
                               factors[EPSILON]);
    update->parameter =
        smi_fma(builder, smi_divide(builder, moments[AVERAGE], spread), factors[STEP_SIZE],
                smi_multiply(builder, update->parameter, factors[DECAY]));
}

static const smi_update_rule ADAMW = {.moment_count = MOMENT_COUNT,
                                      .moment_names = {"exp_avg", "exp_avg_sq"},
                                      .counts_steps = true,
                                      .prepare = prepare,
                                      .update = apply};

static double checked_beta(smi_builder *builder, const char *name, sm_setting given,
                           double fallback) {
    double beta = smi_setting(builder, given, fallback);
    if (!(beta >= 0 && beta < 1))
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "%s must lie in [0, 1), got %g", name, beta);
    return beta;
}

sm_status sm_adamw_create(size_t count, const sm_tensor *parameters,
                          const sm_adamw_options *options, sm_optimizer **optimizer) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "adamw_create");
    sm_adamw_options given;
    smi_options_read(builder, &given, sizeof given, options);
    smi_adamw_options adamw = {.weight_decay = given.weight_decay};
    adamw.beta1 = checked_beta(builder, "beta1", given.settings.beta1, DEFAULTS.beta1);
    adamw.beta2 = checked_beta(builder, "beta2", given.settings.beta2, DEFAULTS.beta2);
    adamw.epsilon = smi_setting(builder, given.settings.epsilon, DEFAULTS.epsilon);
    smi_option_check(builder, "epsilon", adamw.epsilon, INFINITY);
    smi_option_check(builder, "weight_decay", adamw.weight_decay, INFINITY);
    return smi_optimizer_create(&call, &ADAMW, &(smi_optimizer_options){.adamw = adamw}, count,
                                parameters, given.names, optimizer);
}
