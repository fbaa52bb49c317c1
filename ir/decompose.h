/* Composite ops, written in the other primitives. */
#ifndef SMI_IR_DECOMPOSE_H
#define SMI_IR_DECOMPOSE_H

#include "ir/build.h"

/* Builds the value of a node from that node's operands, or one value for each result if it is a
 * tuple. The op is a composite, or not of the first opset. What this builds may hold composites
 * with lower numbers. */
void smi_decompose(smi_builder *builder, const smi_node *composite, smi_node **values);

#endif
