/* Composite ops, written in the other primitives. */
#ifndef SMI_IR_DECOMPOSE_H
#define SMI_IR_DECOMPOSE_H

#include "ir/build.h"

/* Builds the value of a node of class SMI_CLASS_COMPOSITE from that node's operands. What it builds
 * holds no composite. */
smi_node *smi_decompose(smi_builder *builder, const smi_node *composite);

#endif
