/* From a flat graph back to traced nodes, which differentiate as the first trace did. */
#ifndef SMI_IR_RETRACE_H
#define SMI_IR_RETRACE_H

#include "ir/build.h"
#include "ir/overlay.h"

/* An alias with a rule. It holds `rule`, unless that is NULL or has ended. */
smi_node *smi_build_rule(smi_builder *builder, smi_gradient_kind kind, smi_axes axes,
                         smi_user_rule *rule, size_t operand_count, smi_node *const *operands);

/* A call of a body on its arguments. Gives the tuple. */
smi_node *smi_build_call(smi_builder *builder, smi_body *body, size_t count,
                         smi_node *const *arguments);

/* Traces a graph on `arguments`: its inputs and then its scalars, each of the right type. Returns
 * its outputs, followed by its nodes by position, for the caller to free; NULL after a failure. */
smi_node **smi_retrace(smi_builder *builder, const smi_annotated_graph *whole,
                       smi_node *const *arguments);

/* Checks an overlay that was read from text, once its graph is known to be sound. Gives the number
 * of the node at fault, or SMI_NO_NODE if it is none. */
sm_status smi_overlay_find_fault(const smi_annotated_graph *whole, uint32_t *faulty);

#endif
