/* Graphs outside the library: the stored text form, DOT and StableHLO, running a graph that was
 * read back, and comparing two. docs/graph-format.md describes the formats.
 *
 * A graph's arguments are its inputs, in their order, and then its scalars. Every text returned
 * here is valid UTF-8, does not depend on the locale, and is freed with sm_text_free. After a
 * failure the result is NULL.
 */
#ifndef STEPMARK_EXPORT_H
#define STEPMARK_EXPORT_H

#include <stepmark/graph.h>

/* The longest graph text that can be read. */
#define SM_MAX_GRAPH_TEXT_BYTES (1 << 30)

/* What a drawing puts boxes around. */
typedef enum {
    SM_GROUP_BY_SCOPE = 0,
    SM_GROUP_BY_KERNEL = 1 /* for a graph that has been compiled */
} sm_grouping;

SM_BEGIN_DECLARATIONS

/* The text form, with the hash, the scopes and the source locations. Every later release reads it
 * back to the same hash. */
SM_API sm_status sm_graph_to_text(const sm_graph *graph, char **text);

/* Reads and verifies the text form, which needs no terminator. The caller releases `*graph`. Text
 * that is malformed, or that states a hash other than its graph's, is SM_ERROR_FORMAT, and the
 * message gives the line and column. */
SM_API sm_status sm_graph_from_text(const char *text, size_t bytes, sm_graph **graph);

/* A drawing for Graphviz. SM_GROUP_BY_KERNEL of a graph with no program is SM_ERROR_STATE. */
SM_API sm_status sm_graph_to_dot(const sm_graph *graph, sm_grouping grouping, char **text);

/* A StableHLO module whose function `main` takes the graph's arguments and returns its outputs. A
 * custom op is SM_ERROR_UNSUPPORTED. */
SM_API sm_status sm_graph_to_stablehlo(const sm_graph *graph, char **text);

/* Traces a graph's nodes on `device`, as one op with several results: they are temporaries, nothing
 * runs until they are synced, and gradients flow as they did in the graph's first trace. Each
 * argument must have exactly the type that the graph has for it. After a failure each of `outputs`
 * is an error tensor. */
SM_API sm_status sm_graph_apply(const sm_graph *graph, sm_device *device, size_t argument_count,
                                const sm_tensor *arguments, size_t output_count,
                                sm_tensor *outputs);

/* The arguments with which the graph of these tensors' pending work computes them, as temporaries
 * through which gradients reach the watched tensors among them. `argument_count` must be that
 * graph's number of inputs and scalars. Syncs nothing. After a failure each of `arguments` is an
 * error tensor. */
SM_API sm_status sm_pending_arguments(size_t count, const sm_tensor *tensors, size_t argument_count,
                                      sm_tensor *arguments);

/* Says in one line why two graphs have different hashes, naming the cause and not what follows from
 * it: "input 3 (batch/tokens) was i32[8,128], now i32[8,96]". `*text` is NULL if they are equal. */
SM_API sm_status sm_graph_diff(const sm_graph *before, const sm_graph *after, char **text);

SM_END_DECLARATIONS

#endif
