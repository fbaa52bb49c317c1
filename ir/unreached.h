/* Keeps track of the zeros that a gradient gives an input which the loss does not use.
 *
 * An optimizer leaves such a parameter alone, where real zeros would decay it. Gradients are often
 * summed, scaled or stacked on their way there, and what comes of these zeros alone is still no
 * gradient.
 */
#ifndef SMI_IR_UNREACHED_H
#define SMI_IR_UNREACHED_H

#include "ir/node.h"

/* Whether a node is known to be all zeros, as a new accumulator is. */
bool smi_node_is_zeros(const smi_node *node);

/* For a computed node whose value is about to be written to. */
void smi_node_forget_zeros(smi_node *node);

/* Whether a new node with an operand that is flagged SMI_NODE_UNREACHED gets the flag too. */
bool smi_node_stays_unreached(smi_node_pool *pool, const smi_node *node);

#endif
