/* A flat graph as a drawing for Graphviz. Each body is drawn once, in a box of its own. */
#ifndef SMI_IR_TEXT_DOT_H
#define SMI_IR_TEXT_DOT_H

#include "base/text.h"
#include "ir/overlay.h"

#include <stepmark/graph.h>

/* With nested boxes for the name scopes. */
sm_status smi_dot_by_scope(smi_text *text, smi_annotated_graph whole);

/* With a box for each kernel. A node that several kernels compute is in the first one's. */
sm_status smi_dot_by_kernel(smi_text *text, smi_annotated_graph whole, size_t kernel_count,
                            const sm_kernel_info *kernels);

#endif
