/* Reverse-mode gradients. They are traced like any other work, so they can be differentiated too.
 *
 * History that leads to a watched tensor survives a read and ends at the mark: values from earlier
 * steps are constants.
 */
#ifndef STEPMARK_GRADIENT_H
#define STEPMARK_GRADIENT_H

#include <stepmark/core.h>

/* A user's gradient rule. Given the gradient of `output`, it writes one gradient for each of
 * `inputs`, of that input's shape and dtype; one left zeroed stands for zeros. It runs inside
 * sm_grad or sm_vjp, on that thread and with no lock held, and in a lifetime scope of its own that
 * also owns the tensors it is given. A status other than SM_OK fails the gradient. */
typedef sm_status (*sm_gradient_rule)(void *user, sm_tensor output, sm_tensor output_gradient,
                                      size_t count, const sm_tensor *inputs, sm_tensor *gradients);

SM_BEGIN_DECLARATIONS

/* Lets gradients be taken with respect to a float tensor, and returns it. Watching a tensor, or
 * assigning to a watched one, starts a leaf through which nothing flows further back. */
SM_API sm_tensor sm_watch(sm_tensor tensor);

/* Stops watching a tensor, and returns it. */
SM_API sm_tensor sm_unwatch(sm_tensor tensor);

/* False for an error tensor or a stale handle, and the error then becomes pending. */
SM_API bool sm_is_watched(sm_tensor tensor);

/* Whether the tensor is watched or was made from one that is, so that a gradient may flow back
 * through it. False for an error tensor or a stale handle, as above. */
SM_API bool sm_needs_gradient(sm_tensor tensor);

/* No-gradient scopes nest, per thread. What is traced inside them is a constant to gradients, and
 * keeps no history once it is computed. */
SM_API void sm_no_grad_begin(void);
SM_API sm_status sm_no_grad_end(void);

/* Writes the gradient of `loss`, a float of one element, with respect to each of `inputs`. A
 * watched input that the loss does not use gets zeros.
 *
 * Fails with SM_ERROR_GRADIENT if an input is not watched, or was watched or assigned after the
 * loss used it, or if the loss is from an earlier step or a no-gradient scope, or uses a temporary
 * whose history another thread's mark ended. A failed call writes an error tensor to every one of
 * `gradients`. */
SM_API sm_status sm_grad(sm_tensor loss, size_t count, const sm_tensor *inputs,
                         sm_tensor *gradients);

/* The vector-Jacobian product: as sm_grad, for the sum of every output times its entry of
 * `output_gradients`, which has that output's shape and dtype and is held constant. */
SM_API sm_status sm_vjp(size_t output_count, const sm_tensor *outputs,
                        const sm_tensor *output_gradients, size_t count, const sm_tensor *inputs,
                        sm_tensor *gradients);

/* The value of `x`, through which no gradient flows. */
SM_API sm_tensor sm_stop_gradient(sm_tensor x);

/* The float `value`, whose gradient goes to `inputs` by `rule` and not through its own history.
 * `destructor` may be NULL. It is given `user` once nothing can call the rule any more, and not
 * at all if this call fails. */
SM_API sm_tensor sm_custom_gradient(sm_tensor value, size_t count, const sm_tensor *inputs,
                                    sm_gradient_rule rule, void *user, sm_destructor destructor);

SM_END_DECLARATIONS

#endif
