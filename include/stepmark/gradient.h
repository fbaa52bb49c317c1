/* Reverse-mode gradients. They are traced like any other work, so they can be differentiated too.
 *
 * History that leads to a watched tensor survives a read and ends at the mark: values from earlier
 * steps are constants.
 */
#ifndef STEPMARK_GRADIENT_H
#define STEPMARK_GRADIENT_H

#include <stepmark/core.h>

SM_BEGIN_DECLARATIONS

/* Lets gradients be taken with respect to a float tensor, and returns it. Watching a tensor, or
 * assigning to a watched one, starts a leaf through which nothing flows further back. */
SM_API sm_tensor sm_watch(sm_tensor tensor);

/* Stops watching a tensor, and returns it. */
SM_API sm_tensor sm_unwatch(sm_tensor tensor);

/* No-gradient scopes nest, per thread. What is traced inside them is a constant to gradients, and
 * keeps no history once it is computed. */
SM_API void sm_no_grad_begin(void);
SM_API sm_status sm_no_grad_end(void);

SM_END_DECLARATIONS

#endif
