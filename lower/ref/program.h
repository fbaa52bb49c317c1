/* A graph, made ready for the interpreter. */
#ifndef SMI_LOWER_REF_PROGRAM_H
#define SMI_LOWER_REF_PROGRAM_H

#include "lower/ref/evaluate.h"

typedef struct {
    const smi_graph *graph;
    size_t scratch_bytes;
    size_t offsets[]; /* by node. An input has one if it is also an output. */
} smi_ref_program;

/* Leaves, views and results compute nothing, so they count as no kernel. */
static inline bool smi_ref_is_kernel(const smi_graph *graph, uint32_t position) {
    smi_op_class op_class = smi_ops[graph->heads[position].op].op_class;
    return op_class != SMI_CLASS_LEAF && op_class != SMI_CLASS_VIEW && op_class != SMI_CLASS_RESULT;
}

/* Borrows the graph. The caller frees `*result` with smi_free. */
sm_status smi_ref_compile(const smi_graph *graph, sm_compilation *compilation,
                          smi_ref_program **result);

#endif
