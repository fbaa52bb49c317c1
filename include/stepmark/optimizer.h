/* Optimizers with PyTorch's update rules, and gradient clipping.
 *
 * An optimizer keeps its parameters and owns its state, all of it live tensors that are made with
 * the optimizer. Make it before the mark that ends initialization, and every training step is the
 * same graph. For groups of parameters with different options, make one optimizer for each.
 */
#ifndef STEPMARK_OPTIMIZER_H
#define STEPMARK_OPTIMIZER_H

#include <stepmark/core.h>

typedef struct sm_optimizer sm_optimizer;

typedef struct {
    size_t size;
    double momentum;     /* none */
    double weight_decay; /* none; added to the gradient, as an L2 penalty */
    bool nesterov;       /* needs momentum */
} sm_sgd_options;

typedef struct {
    size_t size;
    struct {
        sm_setting beta1;   /* 0.9 */
        sm_setting beta2;   /* 0.999 */
        sm_setting epsilon; /* 1e-8 */
    } settings;
    double weight_decay; /* none, so that 0 means 0: PyTorch's default is 0.01 */
} sm_adamw_options;

SM_BEGIN_DECLARATIONS

/* Make an optimizer over one or more distinct float tensors of one device. `options` may be NULL.
 * The caller destroys `*optimizer`, which is NULL after a failure. */
SM_API sm_status sm_sgd_create(size_t count, const sm_tensor *parameters,
                               const sm_sgd_options *options, sm_optimizer **optimizer);
SM_API sm_status sm_adamw_create(size_t count, const sm_tensor *parameters,
                                 const sm_adamw_options *options, sm_optimizer **optimizer);

/* Releases the parameters and the state. NULL is ignored. */
SM_API void sm_optimizer_destroy(sm_optimizer *optimizer);

/* Assigns every parameter and state tensor its next value, or after a failure none of them.
 * `gradients` has one for each parameter, of its shape and dtype. `learning_rate` is a float of
 * rank 0, such as sm_scalar makes, so a schedule compiles once. No gradient flows through a step.
 */
SM_API sm_status sm_optimizer_step(sm_optimizer *optimizer, size_t count,
                                   const sm_tensor *gradients, sm_tensor learning_rate);

/* The state tensors and their names, to save them or to restore them with sm_assign. For parameter
 * N, SGD with momentum has "N.momentum_buffer"; AdamW has "N.exp_avg" and "N.exp_avg_sq", and then
 * one "step". The state of a half type is f32. Handles and names are the optimizer's. Returns the
 * full count and writes at most `capacity` entries to each array that is not NULL. */
SM_API size_t sm_optimizer_state(const sm_optimizer *optimizer, const char **names,
                                 sm_tensor *tensors, size_t capacity);

/* Replaces each handle in `gradients` by a temporary, scaled so that their joint L2 norm is at most
 * `max_norm`. Returns the norm before scaling: SM_F64 if any gradient is, and otherwise SM_F32.
 * After a failure the handles are error tensors, so a step that uses them changes nothing. */
SM_API sm_tensor sm_clip_grad_norm(size_t count, sm_tensor *gradients, double max_norm);

/* The same, with every element clamped to [-limit, limit]. */
SM_API sm_status sm_clip_grad_value(size_t count, sm_tensor *gradients, double limit);

SM_END_DECLARATIONS

#endif
