/* The one rule of gradients: each is whole, or it is an error that names the cause and the cure.
 *
 * A gradient would be partial if its output used an input's present value along a path that the
 * walk cannot follow. That is so where a mark has severed the path, and where the use came before
 * the input was watched. It would be for the wrong value if the input has been assigned since.
 */
#ifndef SMI_TENSOR_GRADIENT_WHOLENESS_H
#define SMI_TENSOR_GRADIENT_WHOLENESS_H

#include "device_arena/api/history.h"
#include "tensor/gradient/tape.h"

/* What is asked of one differentiation. The checks fail its call. */
typedef struct {
    smi_call *call;
    smi_tape *tape;      /* on which the inputs' leaves are `requested` */
    const char *subject; /* what messages call an output */
    size_t output_count, input_count;
    smi_node **outputs, **leaves;
    bool has_other_leaf; /* the walk has met a watched tensor that is no input */
} smi_gradient_request;

/* Whether a node was computed in this step, from operands that gradients may flow back to. */
bool smi_has_history(const smi_call *call, const smi_node *node);

void smi_check_output(const smi_gradient_request *request, smi_node *output);

/* For each tracked node at which the walk stops. */
void smi_check_end_of_history(smi_gradient_request *request, const smi_node *node);

/* After the walk. */
void smi_check_late_watches(smi_gradient_request *request);

#endif
