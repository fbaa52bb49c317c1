/* Graph handles: a step's flat graph, its annotations, and what it was compiled to.
 *
 * A handle is counted and read-only. It outlives the cache entry and the device that it came from,
 * and what it gives out is valid for as long as it is. Nodes are numbered from 0, operands first.
 * A struct to be filled in must have its `size` set.
 */
#ifndef STEPMARK_GRAPH_H
#define STEPMARK_GRAPH_H

#include <stepmark/core.h>

typedef struct sm_graph sm_graph;

/* What cut a graph. */
typedef enum {
    SM_CAUSE_NONE = 0, /* it has not been synced */
    SM_CAUSE_MARK = 1,
    SM_CAUSE_READ = 2,
    SM_CAUSE_SYNC = 3, /* sm_sync_tensors */
    SM_CAUSE_REPLAY = 4,
    SM_CAUSE_AUTOMATIC = 5 /* the device, in a loop that does not mark */
} sm_cause;

typedef struct {
    size_t size;
    size_t node_count, input_count, scalar_count, output_count;
    /* The rest is zero unless the handle is from sm_synced_graph. */
    size_t kernel_count;
    uint64_t flops;
    uint64_t planned_bytes; /* for intermediates; inputs and outputs come on top */
    uint64_t run_count;     /* so far, on the device that the handle is from */
    sm_cause cause;         /* of the latest sync */
} sm_graph_info;

typedef struct {
    size_t size;
    const char *op; /* a primitive's name, as in graph text */
    /* A node with several results has SM_NO_DTYPE, and their number as its one length. A "result"
     * node for each of them follows it, in order. */
    sm_dtype dtype;
    sm_dims shape;
    size_t operand_count;
    const uint32_t *operands;
    sm_dims attributes;
    const char *scope; /* "" if none */
    const char *file;  /* "" if none */
    int line;
} sm_node_info;

/* One kernel of a program. */
typedef struct {
    size_t size;
    const char *name;
    size_t node_count;
    const uint32_t *nodes; /* the graph's nodes that the kernel computes */
    uint64_t flops;
    uint64_t bytes; /* read and written */
} sm_kernel_info;

SM_BEGIN_DECLARATIONS

/* The graph of a synced or compiled hash, while it is in the device's cache, with the annotations
 * of its latest trace. The caller releases `*graph`. */
SM_API sm_status sm_synced_graph(sm_device *device, sm_hash hash, sm_graph **graph);

/* The graph that sm_sync_tensors would cut for these tensors; for all live tensors, in their order,
 * that is the graph of the next mark. Cuts and runs nothing. The caller releases `*graph`. */
SM_API sm_status sm_graph_of(size_t count, const sm_tensor *tensors, sm_graph **graph);

/* Compiles a graph into the device's cache ahead of its first sync, on the calling thread, and runs
 * nothing. */
SM_API sm_status sm_compile(sm_device *device, const sm_graph *graph);

/* Add a hold on a graph and return it, and undo one. Both ignore NULL. */
SM_API sm_graph *sm_graph_retain(sm_graph *graph);
SM_API void sm_graph_release(sm_graph *graph);

/* The hash that a sync of this graph records; zero for NULL. */
SM_API sm_hash sm_graph_hash(const sm_graph *graph);

/* These fill in `info`, whose pointers borrow from the graph. A number past the last node or kernel
 * is SM_ERROR_ARGUMENT. */
SM_API sm_status sm_graph_describe(const sm_graph *graph, sm_graph_info *info);
SM_API sm_status sm_graph_node(const sm_graph *graph, size_t node, sm_node_info *info);
SM_API sm_status sm_graph_kernel(const sm_graph *graph, size_t kernel, sm_kernel_info *info);

/* The node that is an input, a scalar or an output of this number; SIZE_MAX if there is none. */
SM_API size_t sm_graph_input(const sm_graph *graph, size_t index);
SM_API size_t sm_graph_scalar(const sm_graph *graph, size_t index);
SM_API size_t sm_graph_output(const sm_graph *graph, size_t index);

/* The pointer that a node had under `key` when it was cut, or NULL. */
SM_API void *sm_graph_metadata(const sm_graph *graph, size_t node, const char *key);

SM_END_DECLARATIONS

#endif
