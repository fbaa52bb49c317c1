/* How two flat graphs differ, for reports of why a step compiled again. */
#ifndef SMI_IR_DIFFERENCE_H
#define SMI_IR_DIFFERENCE_H

#include "base/text.h"
#include "ir/overlay.h"

/* Appends the first real difference, in one line with no newline, and returns whether there is one.
 * A cause is preferred to what follows from it. It may lie inside a body. Running out of
 * memory is a failure of `text`. Takes linear time. */
bool smi_graph_difference(smi_text *text, smi_annotated_graph before, smi_annotated_graph after);

/* For choosing the nearest of several graphs: 0 only if the two are equal, and less for the same
 * ops on other shapes than for other ops. Takes linear time, and no memory. */
size_t smi_graph_distance(const smi_graph *a, const smi_graph *b);

#endif
