/* Writes a graph in which no node appears twice and no view is redundant.
 *
 * A failure is kept in the writer. Calls then return SMI_NO_NODE, and accept it.
 */
#ifndef SMI_LOWER_COMPILER_SIMPLIFY_REWRITER_H
#define SMI_LOWER_COMPILER_SIMPLIFY_REWRITER_H

#include "base/index_table.h"
#include "ir/graph.h"

/* A zeroed rewriter is empty. */
typedef struct {
    smi_graph_writer writer;
    smi_graph written;
    smi_index_table known;
    uint32_t source; /* given to each new node */
} smi_rewriter;

/* A written node; it borrows until the next write. After a failure, a node that is no op. */
static inline smi_graph_node smi_rewriter_at(const smi_rewriter *rewriter, uint32_t position) {
    bool exists = rewriter->writer.status == SM_OK && position < rewriter->written.node_count;
    return exists ? smi_graph_at(&rewriter->written, position) : (smi_graph_node){0};
}

/* Each returns the position of a node with that value. Arguments must not borrow from `rewriter`.
 */
uint32_t smi_rewrite_node(smi_rewriter *rewriter, const smi_graph_node *node);
uint32_t smi_rewrite_constant(smi_rewriter *rewriter, smi_type type, uint64_t bits);
uint32_t smi_rewrite_transpose(smi_rewriter *rewriter, uint32_t operand, const int64_t *axes);
uint32_t smi_rewrite_view(smi_rewriter *rewriter, const smi_graph_node *view);

/* Writes a node even if there is one like it. */
uint32_t smi_rewrite_distinct(smi_rewriter *rewriter, const smi_graph_node *node);

/* Hands over the nodes that the outputs need, and frees the rewriter either way. */
sm_status smi_rewriter_finish(smi_rewriter *rewriter, smi_graph **graph);

#endif
