/* Nested graphs: work that is one node of the step's graph, a *call*, and has a graph of its own,
 * its *body*. Calls that do the same work on the same types share one body.
 *
 *     sm_tensor p;
 *     sm_body_begin(1, &x, &p);
 *     sm_tensor y = sm_relu(sm_linear(p, weight, bias));
 *     sm_body_end(1, &p, 1, &y, &y);
 *
 * A call changes no value and no gradient, and it fuses with the work around it. After a failure,
 * each tensor that one of these functions was to write is an error tensor.
 */
#ifndef STEPMARK_NESTED_H
#define STEPMARK_NESTED_H

#include <stepmark/graph.h>

SM_BEGIN_DECLARATIONS

/* Begins a body, with a parameter that stands for each of one or more arguments. Nothing has to be
 * undone if the body is never ended. */
SM_API sm_status sm_body_begin(size_t count, const sm_tensor *arguments, sm_tensor *parameters);

/* Makes one call of the work that has been traced for one or more `results` since the begin, and
 * writes the call's own results to `outputs`, which may be the same array.
 *
 * Whatever else that work uses becomes a further operand of the call: earlier tensors, data,
 * numbers, the random state, and the results of ops with an effect. Fails with SM_ERROR_STATE if a
 * parameter has been assigned to or watched, or the step marked, and with SM_ERROR_LIMIT if bodies
 * nest too deeply or would grow too large when inlined. */
SM_API sm_status sm_body_end(size_t count, const sm_tensor *parameters, size_t result_count,
                             const sm_tensor *results, sm_tensor *outputs);

/* As sm_graph_apply, but traces one call with the graph as its body. A graph with an op that has an
 * effect is SM_ERROR_UNSUPPORTED. */
SM_API sm_status sm_graph_call(const sm_graph *graph, sm_device *device, size_t argument_count,
                               const sm_tensor *arguments, size_t output_count, sm_tensor *outputs);

/* Body number `index` of a node; a call has one. The caller releases `*body`. */
SM_API sm_status sm_graph_body(const sm_graph *graph, size_t node, size_t index, sm_graph **body);

SM_END_DECLARATIONS

#endif
