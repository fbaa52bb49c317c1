/* The evaluation of one node by the reference interpreter, and the loops that do it. */
#ifndef SMI_LOWER_REF_EVALUATE_H
#define SMI_LOWER_REF_EVALUATE_H

#include "base/compiler.h"
#include "lower/backend/backend.h"
#include "lower/ref/element.h"

/* A row-major array in host memory. */
typedef struct {
    smi_type type;
    size_t element_bytes;
    char *data;
} smi_ref_array;

/* A run, at one node. The result overlaps no operand. */
typedef struct {
    const smi_graph *graph;
    const size_t *offsets; /* of each node's value in the workspace; unused for an input */
    const sm_bindings *bindings;
    sm_execution *execution;
    void *scratch; /* of smi_ref_scratch_bytes or more */
    uint32_t position;
    smi_graph_node node;
    smi_ref_array result;
} smi_ref_run;

/* Where a node's value lies. */
smi_ref_array smi_ref_value(const smi_ref_run *run, uint32_t position);

static inline smi_ref_array smi_ref_operand(const smi_ref_run *run, uint32_t index) {
    return smi_ref_value(run, run->node.operands[index]);
}

/* One result of the node in hand, which is a tuple. */
static inline smi_ref_array smi_ref_result(const smi_ref_run *run, uint32_t index) {
    return smi_ref_value(run, smi_graph_result(run->position, index));
}

static inline uint64_t smi_ref_load(const smi_ref_array *array, int64_t at) {
    return smi_bits_load(array->type.dtype, array->data + (size_t)at * array->element_bytes);
}

static inline void smi_ref_store(const smi_ref_array *array, int64_t at, uint64_t bits) {
    smi_bits_store(array->type.dtype, array->data + (size_t)at * array->element_bytes, bits);
}

static inline double smi_ref_load_real(const smi_ref_array *array, int64_t at) {
    return smi_bits_to_double(array->type.dtype, smi_ref_load(array, at));
}

static inline void smi_ref_store_real(const smi_ref_array *array, int64_t at, double value) {
    smi_ref_store(array, at, smi_ref_round(array->type.dtype, value));
}

/* The row-major position of a point. */
static inline int64_t smi_ref_position(smi_type type, const int64_t *point) {
    int64_t at = 0;
    for (int axis = 0; axis < type.rank; axis++)
        at = at * type.dims[axis] + point[axis];
    return at;
}

/* Moves to the next point in row-major order, and from the last back to the first. */
static inline void smi_ref_advance(smi_type type, int64_t *point) {
    for (int axis = type.rank - 1; axis >= 0 && ++point[axis] == type.dims[axis]; axis--)
        point[axis] = 0;
}

/* How many elements a node computes, in all of its results. */
int64_t smi_ref_elements(const smi_graph *graph, uint32_t position);

size_t smi_ref_scratch_bytes(const smi_graph *graph, uint32_t position);

/* Computes the node at `position`, whose operands are computed. Only a custom op can fail, and
 * says so in the execution's status. */
void smi_ref_evaluate(smi_ref_run *run, uint32_t position);

/* move.c */
void smi_ref_copy(const smi_ref_array *to, const smi_ref_array *from);
void smi_ref_broadcast(const smi_ref_run *run);
void smi_ref_transpose(const smi_ref_run *run);
void smi_ref_slice(const smi_ref_run *run);
void smi_ref_update_slice(const smi_ref_run *run);
void smi_ref_concatenate(const smi_ref_run *run);
void smi_ref_gather(const smi_ref_run *run);  /* and dynamic_slice */
void smi_ref_scatter(const smi_ref_run *run); /* and dynamic_update_slice */
void smi_ref_scatter_add(const smi_ref_run *run);

/* fold.c */
void smi_ref_reduce(const smi_ref_run *run);
void smi_ref_scan(const smi_ref_run *run);
void smi_ref_argsort(const smi_ref_run *run);
void smi_ref_top_k(const smi_ref_run *run);
void smi_ref_matmul(const smi_ref_run *run);

/* composite.c */
void smi_ref_convolution(const smi_ref_run *run);
void smi_ref_attention(const smi_ref_run *run);
void smi_ref_attention_gradient(const smi_ref_run *run);

#endif
