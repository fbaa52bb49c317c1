/* The IR nodes behind tensors: name scopes, source locations and user metadata. None of these
 * annotations enters a graph's hash. */
#ifndef STEPMARK_NODE_H
#define STEPMARK_NODE_H

#include <stepmark/core.h>

/* A handle to a node, checked as a tensor's is. */
typedef struct {
    uint64_t id;
} sm_node;

SM_BEGIN_DECLARATIONS

/* Name scopes nest, per thread. Nodes traced inside them carry the names joined by '/'. */
SM_API sm_status sm_scope_begin(const char *name);
SM_API sm_status sm_scope_end(void);

/* Sets the source location of the nodes that this thread traces from now on. NULL clears it. */
SM_API sm_status sm_set_source(const char *file, int line);

/* The node that computes a tensor's present value. The caller releases it with sm_node_release;
 * until then it keeps alive the data that the node is computed from. */
SM_API sm_status sm_node_of(sm_tensor tensor, sm_node *node);
SM_API void sm_node_release(sm_node node);

/* The name of a node's op, or NULL for a stale handle. It is "input" once the node has been cut or
 * computed and has let go of its operands. The string is static. */
SM_API const char *sm_node_op(sm_node node);

/* The number of a node's operands; 0 for a stale handle. */
SM_API size_t sm_node_operand_count(sm_node node);

/* One of a node's operands, which the caller releases with sm_node_release. */
SM_API sm_status sm_node_operand(sm_node node, size_t index, sm_node *operand);

/* The live tensors whose value this node computes. The handles are borrowed. Returns the full count
 * and writes at most `capacity` entries. */
SM_API size_t sm_node_tensors(sm_node node, sm_tensor *tensors, size_t capacity);

/* Attaches `pointer` to a node under `key`, in place of what the key held; NULL empties the slot.
 * `destructor` may be NULL. It runs once no node or graph holds the pointer any more, and not at
 * all if this call fails. Metadata on a live tensor's node is still there after a mark. */
SM_API sm_status sm_node_set_metadata(sm_node node, const char *key, void *pointer,
                                      sm_destructor destructor);

/* The pointer attached under `key`, or NULL. */
SM_API void *sm_node_metadata(sm_node node, const char *key);

/* The same two calls, on the node that computes a tensor's present value. */
SM_API sm_status sm_set_metadata(sm_tensor tensor, const char *key, void *pointer,
                                 sm_destructor destructor);
SM_API void *sm_metadata(sm_tensor tensor, const char *key);

/* Whether the tensor is all that keeps the pointer under `key`: no other tensor, pending work or
 * graph can reach it. A garbage collector can then treat the pointer as a reference from the
 * tensor. */
SM_API bool sm_owns_metadata(sm_tensor tensor, const char *key);

SM_END_DECLARATIONS

#endif
