/* Fits a graph to what a back end claims. */
#ifndef SMI_LOWER_BACKEND_DECOMPOSE_H
#define SMI_LOWER_BACKEND_DECOMPOSE_H

#include "lower/backend/backend.h"

/* Calls are inlined for every back end. Gives `graph` itself if it has none and the back end claims
 * every node, and otherwise a rewritten graph, with sources, in which the composites that it
 * declines are replaced by their decompositions. Either way the caller releases `*result`. Any
 * other node that it declines is SM_ERROR_UNSUPPORTED. */
sm_status smi_graph_decompose(const sm_backend *backend, void *device, smi_graph *graph,
                              smi_graph **result);

#endif
