/* The frame that optimizers share: parameters, named state, and a step that is all or nothing. */
#ifndef SMI_TENSOR_OPTIMIZER_OPTIMIZER_H
#define SMI_TENSOR_OPTIMIZER_OPTIMIZER_H

#include "device_arena/api/call.h"

#include <stepmark/optimizer.h>

enum { SMI_MAX_MOMENTS = 2, SMI_MAX_FACTORS = 8 };

typedef struct {
    double beta1, beta2, epsilon, weight_decay;
} smi_adamw_options;

typedef struct {
    double momentum, weight_decay;
    bool nesterov;
} smi_sgd_options;

typedef union {
    smi_sgd_options sgd;
    smi_adamw_options adamw;
} smi_optimizer_options;

/* One parameter's update, in f32 or f64. The rule replaces the parameter and its moments. */
typedef struct {
    smi_node *parameter, *gradient, *moments[SMI_MAX_MOMENTS];
} smi_update;

typedef struct {
    int moment_count; /* state tensors for each parameter, of its shape */
    const char *moment_names[SMI_MAX_MOMENTS];
    bool counts_steps;
    /* Builds the numbers that the parameters of the dtype of `rate` need. `step` counts this step
     * too, and is NULL unless `counts_steps`. It may have an element for each parameter, and so may
     * a factor; `update` gets each factor with rank 0 or in the shape of the parameter. */
    void (*prepare)(smi_builder *builder, const smi_optimizer_options *options, smi_node *rate,
                    smi_node *step, smi_node **factors);
    void (*update)(smi_builder *builder, const smi_optimizer_options *options,
                   smi_node *const *factors, smi_update *update);
} smi_update_rule;

/* Nothing here changes once it is made. All that a step changes is in live tensors, so a replay of
 * a step is faithful. */
struct sm_optimizer {
    const smi_update_rule *rule;
    smi_optimizer_options options;
    size_t parameter_count, state_count;
    sm_tensor *tensors; /* the parameters; the moments of each in turn; then any step counts */
    char **names;       /* of the state tensors */
    /* Where each parameter has its count in a vector of step counts. With names that is the order
     * of the names, so that the order of the parameters plays no part in a checkpoint. */
    int64_t *count_places;
};

static inline size_t smi_optimizer_tensor_count(const sm_optimizer *optimizer) {
    return optimizer->parameter_count + optimizer->state_count;
}

/* The place of a parameter's moment among the state tensors. */
static inline size_t smi_optimizer_moment(const sm_optimizer *optimizer, size_t parameter,
                                          int moment) {
    return parameter * (size_t)optimizer->rule->moment_count + (size_t)moment;
}

/* Whether a gradient is the zeros that sm_grad gives for an input that the loss does not use. */
static inline bool smi_is_unreached(smi_node *gradient) {
    return smi_node_resolve(gradient)->flags & SMI_NODE_UNREACHED;
}

/* Ends a call that has checked `options`, or failed to, by making the optimizer. `names` may be
 * NULL. */
sm_status smi_optimizer_create(smi_call *call, const smi_update_rule *rule,
                               const smi_optimizer_options *options, size_t count,
                               const sm_tensor *parameters, const char *const *names,
                               sm_optimizer **optimizer);

/* Checks that `steps` is one integer for all parameters or one for each. NULL after a failure. */
smi_node *smi_optimizer_check_steps(smi_builder *builder, const sm_optimizer *optimizer,
                                    smi_node *steps);

#endif
