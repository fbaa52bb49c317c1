/* Keeps what a select did not choose out of the gradient.
 *
 * In where(x > 0, log(x), 0) the logarithm's gradient is 0 where x is 0, and its rule would turn
 * that into 0 / 0. So a select's rule marks its zeros as absent, and the rules behind it put those
 * zeros back in their results. The mask thus travels along a chain of elementwise ops, and with
 * the elements through reshapes, transposes, concatenations and sums.
 */
#ifndef SMI_TENSOR_GRADIENT_MASKS_H
#define SMI_TENSOR_GRADIENT_MASKS_H

#include "tensor/gradient/backward.h"

/* `gradient` where `condition` equals `chosen_if`, and absent elsewhere. */
smi_node *smi_mask_gradient(smi_builder *builder, smi_node *condition, bool chosen_if,
                            smi_node *gradient);

/* `result`, which a rule made from `gradient`, absent wherever that is. The rule may mix elements
 * along `axes`, and then only a mask that is the same along them is kept. */
smi_node *smi_keep_mask(smi_builder *builder, const smi_node *gradient, smi_axes axes,
                        smi_node *result);

/* The rule of an op that only moves or repeats a gradient's elements, for `x` of any dtype. */
typedef smi_node *smi_moving_rule(const smi_backward *backward, const void *context, smi_node *x);

/* Passes to an operand, if it is wanted, the gradient and its masks as `rule` moves them. */
void smi_pass_moved(const smi_backward *backward, size_t operand, smi_moving_rule *rule,
                    const void *context);

#endif
