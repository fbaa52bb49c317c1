/* The frame that optimizers share: parameters, named state, and a step that is all or nothing. */
#ifndef SMI_TENSOR_OPTIMIZER_OPTIMIZER_H
#define SMI_TENSOR_OPTIMIZER_OPTIMIZER_H

#include "tensor/call.h"

#include <stepmark/optimizer.h>

enum { SMI_MAX_MOMENTS = 2, SMI_MAX_FACTORS = 8 };

typedef struct {
    double beta1, beta2, epsilon, weight_decay;
} smi_adamw_options;

typedef union {
    sm_sgd_options sgd;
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
    /* Builds the numbers of rank 0 that all parameters of the dtype of `rate` share. `step` counts
     * this step too, and is NULL unless `counts_steps`. */
    void (*prepare)(smi_builder *builder, const smi_optimizer_options *options, smi_node *rate,
                    smi_node *step, smi_node **factors);
    void (*update)(smi_builder *builder, const smi_optimizer_options *options,
                   smi_node *const *factors, smi_update *update);
} smi_update_rule;

/* Ends a call that has checked `options`, or failed to, by making the optimizer. */
sm_status smi_optimizer_create(smi_call *call, const smi_update_rule *rule,
                               const smi_optimizer_options *options, size_t count,
                               const sm_tensor *parameters, sm_optimizer **optimizer);

#endif
