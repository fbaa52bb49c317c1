/* Keeps what a select did not choose out of the gradient.
 *
 * In where(x > 0, log(x), 0) the logarithm's gradient is 0 where x is 0, and its rule would turn
 * that into 0 / 0. So a select's rule marks its zeros as absent, and the rules behind it put those
 * zeros back in their results. The mask thus travels along a chain of elementwise ops.
 */
#ifndef SMI_TENSOR_GRADIENT_MASKS_H
#define SMI_TENSOR_GRADIENT_MASKS_H

#include "ir/build.h"

/* `gradient` where `condition` equals `chosen_if`, and absent elsewhere. */
smi_node *smi_mask_gradient(smi_builder *builder, smi_node *condition, bool chosen_if,
                            smi_node *gradient);

/* `result`, which a rule made from `gradient`, absent wherever that is. The rule may mix elements
 * along `axes`, and then only a mask that is the same along them is kept. */
smi_node *smi_keep_mask(smi_builder *builder, const smi_node *gradient, smi_axes axes,
                        smi_node *result);

#endif
