/* Optimizers with PyTorch's update rules, and gradient clipping.
 *
 * An optimizer keeps its parameters and owns its state, all of it live tensors that are made with
 * the optimizer. Make it before the mark that ends initialization, and every training step is the
 * same graph. For groups of parameters with different options, make one optimizer for each.
 */
#ifndef STEPMARK_OPTIMIZER_H
#define STEPMARK_OPTIMIZER_H

#include <stepmark/files.h>

typedef struct sm_optimizer sm_optimizer;

typedef struct {
    size_t size;
    double momentum;          /* none */
    double weight_decay;      /* none; added to the gradient, as an L2 penalty */
    bool nesterov;            /* needs momentum */
    const char *const *names; /* none; a distinct name for each parameter, for its state */
} sm_sgd_options;

typedef struct {
    size_t size;
    struct {
        sm_setting beta1;   /* 0.9 */
        sm_setting beta2;   /* 0.999 */
        sm_setting epsilon; /* 1e-8 */
    } settings;
    double weight_decay;      /* none, so that 0 means 0: PyTorch's default is 0.01 */
    const char *const *names; /* as for SGD */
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
 *
 * A parameter sits the step out, with all of its state, if its gradient is SM_NO_TENSOR, or is what
 * sm_grad gives for an input that the loss does not use, even once they have been
 * summed, scaled or clipped. */
SM_API sm_status sm_optimizer_step(sm_optimizer *optimizer, size_t count,
                                   const sm_tensor *gradients, sm_tensor learning_rate);

/* Takes the gradient of `loss` for the parameters that are watched, clips it as sm_clip_grad_norm
 * does unless `max_norm` is INFINITY, and steps. Fails with SM_ERROR_GRADIENT if the loss reaches
 * none of them. */
SM_API sm_status sm_optimizer_minimize(sm_optimizer *optimizer, sm_tensor loss,
                                       sm_tensor learning_rate, double max_norm);

/* The state tensors and their names, to save them. For a parameter named P, or with no names at
 * position P, SGD with momentum has "P.momentum_buffer" and AdamW has "P.exp_avg" and
 * "P.exp_avg_sq". The state of a half type is f32. AdamW's last tensor, "step", counts each
 * parameter's steps; with no names it has rank 0 until a parameter sits out.
 *
 * Handles and names are the optimizer's. Returns the full count and writes at most `capacity`
 * entries to each array that is not NULL. */
SM_API size_t sm_optimizer_state(const sm_optimizer *optimizer, const char **names,
                                 sm_tensor *tensors, size_t capacity);

/* Assigns all the state from the tensors of those names, or after a failure none of it. Other names
 * are ignored. State that was saved by position goes to the parameters in their order. */
SM_API sm_status sm_optimizer_load_state(sm_optimizer *optimizer, size_t count,
                                         const char *const *names, const sm_tensor *tensors);

/* The same from a loaded file. */
SM_API sm_status sm_optimizer_restore(sm_optimizer *optimizer, const sm_safetensors *file);

/* Replaces each handle in `gradients` by a temporary, scaled so that their joint L2 norm is at most
 * `max_norm`. Returns the norm before scaling: SM_F64 if any gradient is, and otherwise SM_F32.
 * After a failure the handles are error tensors, so a step that uses them changes nothing. */
SM_API sm_tensor sm_clip_grad_norm(size_t count, sm_tensor *gradients, double max_norm);

/* The same, with every element clamped to [-limit, limit]. */
SM_API sm_status sm_clip_grad_value(size_t count, sm_tensor *gradients, double limit);

SM_END_DECLARATIONS

#endif
