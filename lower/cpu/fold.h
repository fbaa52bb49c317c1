/* The order in which the CPU folds a row, and the routines that keep to it.
 *
 * The order is set by the number of rows, their length, and whether the loop's last axis is a row
 * axis. It never depends on threads, tiles or the instruction set.
 *
 * 1. The row is cut into blocks of `stripes` * SMI_FOLD_RUN elements; the last may be shorter.
 * 2. Element i of a block joins stripe i % `stripes`. A stripe starts from the op's identity and
 *    takes its elements in order.
 * 3. The stripes are halved until one is left: stripe i takes in stripe i + `stripes` / 2.
 * 4. The blocks are folded pairwise: n of them give the fold of the first 2^k, for the greatest 2^k
 *    below n, with the fold of the rest.
 *
 * So no element passes through more than SMI_FOLD_RUN + log2(length) roundings, a compiled loop
 * keeps its stripes in vector registers, and any aligned power of two of blocks is a thread's task.
 */
#ifndef SMI_LOWER_CPU_FOLD_H
#define SMI_LOWER_CPU_FOLD_H

#include "ir/op.h"
#include "lower/math/isa.h"

enum {
    SMI_FOLD_RUN = 128,
    SMI_FOLD_ROW_STRIPES = 32,    /* four AVX2 vectors, which hide the latency of a sum */
    SMI_FOLD_COLUMN_STRIPES = 16, /* with these, any number of rows makes whole vectors */
    SMI_FOLD_NARROW = 16,         /* fewer elements than this do not fill the widest vector */
};

/* Vectors run along a row if the last axis is a row axis, and across rows if it is not. Each way
 * needs stripes where the other direction has too little to fill them. */
static inline int64_t smi_fold_stripes(int64_t rows, int64_t length, bool along_last_axis) {
    if (along_last_axis)
        return length < SMI_FOLD_NARROW ? 1 : SMI_FOLD_ROW_STRIPES;
    return rows < SMI_FOLD_NARROW ? SMI_FOLD_COLUMN_STRIPES : 1;
}

/* Neither routine touches an element past those it is given. */
typedef struct {
    /* Folds value i into total i % width, in order. */
    void (*lines)(void *totals, const void *values, int64_t width, int64_t count);
    /* Folds contiguous rows of at most one block, each along the last axis. */
    void (*rows)(void *results, const void *values, int64_t rows, int64_t length);
} smi_fold;

/* `op` is add, multiply, maximum or minimum, and `dtype` is no half type. */
const smi_fold *smi_fold_find(smi_isa isa, smi_op op, sm_dtype dtype);

/* Each instruction set's routines for f32, with the ops in that order. */
#define X(isa) extern const smi_fold smi_fold_f32_##isa[4];
SMI_ISAS(X)
#undef X

#endif
