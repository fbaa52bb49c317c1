/* What is left of a tensor's history once it has been severed: the watched tensors that it led to.
 *
 * A mark must free history, or a loop would hold every step that it has run. Yet a gradient that
 * silently stopped there would be wrong whenever the tensor depends on the input as it is now. So
 * the history is replaced by a *summary*, on a node flagged SMI_NODE_SEVERED, and a gradient that
 * meets that node fails if the summary lists one of its inputs. State that is carried past an
 * update depends only on old values, and so has an empty summary or none.
 *
 * Everything here needs the device's lock.
 */
#ifndef SMI_DEVICE_ARENA_TRACE_SUMMARY_H
#define SMI_DEVICE_ARENA_TRACE_SUMMARY_H

#include "device_arena/trace/handles.h"
#include "ir/walk.h"

typedef struct {
    uint64_t tensor; /* a watched one; 0 for any, where another thread's mark has hidden which */
    uint64_t serial; /* of the node that computed its value; 0 for one replaced within `step` */
} smi_dependency;

typedef struct {
    smi_attachment attachment;
    size_t references;
    uint64_t step;
    bool is_of_copy; /* and so of any device's tensors */
    size_t count;
    smi_dependency dependencies[];
} smi_summary;

/* Room for `count` dependencies, with one reference; NULL if memory runs out. */
smi_summary *smi_summary_create(uint64_t step, size_t count);
void smi_summary_release(smi_summary *summary); /* ignores NULL */

static inline smi_summary *smi_summary_of(const smi_node *severed) {
    return (smi_summary *)smi_node_attachment(severed, 0);
}

/* A severed node with a summary, for the caller to release: an alias of `value`, or with no value,
 * a marker to stand in place of a computed node's operands. NULL if memory runs out. */
smi_node *smi_summary_node(smi_node_pool *nodes, smi_summary *summary, smi_node *value);

static inline bool smi_node_has_marker(const smi_node *node) {
    return node->value && node->operand_count > 0 &&
           smi_node_operands(node)[0]->op == SMI_OP_INPUT &&
           smi_node_operands(node)[0]->flags & SMI_NODE_SEVERED;
}

/* Whether a tensor still has the value that a dependency is on. */
bool smi_dependency_is_present(smi_handles *handles, smi_dependency dependency);

/* Whether any is, or may be because its tensor is on another device. */
bool smi_summary_has_present(smi_handles *handles, const smi_summary *summary);

/* A node whose history is to be summarized. */
typedef struct {
    smi_node *node;
    uint64_t tensor;      /* for the caller */
    smi_summary *summary; /* NULL if it is empty */
    bool is_intact;       /* it leads to a leaf for which a gradient can still be asked */
} smi_summary_root;

/* Its memory is kept from one use to the next. */
typedef struct {
    SMI_VECTOR(smi_summary_root) roots;
    smi_node_walk_stack stack;
    SMI_VECTOR(smi_node *) order;
    SMI_VECTOR(smi_dependency) dependencies;
} smi_summarizer;

typedef struct {
    uint64_t step, mark_serial;
    bool is_mark; /* which forgives the use of a value that has been replaced since */
    bool is_copy; /* to another device */
} smi_summary_moment;

/* Fills in each root. A root's node is still to be used, so no node is changed. */
sm_status smi_summarize(smi_summarizer *summarizer, smi_handles *handles,
                        smi_summary_moment moment);

/* Releases the roots' summaries, and empties the list. */
void smi_summarizer_clear(smi_summarizer *summarizer);
void smi_summarizer_free(smi_summarizer *summarizer);

#endif
