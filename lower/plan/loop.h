/* The loop IR: what fusion yields, and what every optimizing back end consumes.
 *
 * A loop is a box of points and a straight line of instructions in SSA form, evaluated at each
 * point. All indexing is affine in the point's coordinates, so reshapes, transposes, broadcasts and
 * slices have become strides. The axes are split in two: a row is all the points that agree on the
 * axes outside `row_axes`. Rows, and the points of a row, are numbered in row-major order.
 *
 * Invariants:
 * - The box has no axis of length 1, and no two neighbours that could be merged. Rank 0 is a single
 *   point. No length is 0.
 * - An operand is an earlier instruction. Stores come after everything else, and a back end makes
 *   none at a point before it has done all loads at that point, so an output can overwrite an input
 *   that is loaded through the same access.
 * - Two points never store to one element, except along axes that the store does not vary over;
 *   there it is made once, by one thread. A store that is made once for each row can overwrite an
 *   input too, if what is loaded from there feeds no reduction and nothing that varies along the
 * row.
 * - Half types are only loaded, stored, selected, bit-cast and converted. Other work on them has
 *   become a conversion to f32, the op, and a conversion back.
 */
#ifndef SMI_LOWER_PLAN_LOOP_H
#define SMI_LOWER_PLAN_LOOP_H

#include "ir/op.h"
#include "lower/plan/window.h"

/* Above SM_MAX_RANK, since a reshape between two views can split an axis. */
enum { SMI_LOOP_MAX_RANK = 12 };

/* Maps a point to offset + the sum of coordinate * stride, in elements. */
typedef struct {
    int64_t offset;
    int64_t strides[SMI_LOOP_MAX_RANK];
} smi_access;

typedef enum {
    SMI_LOOP_CONSTANT, /* `bits` */
    SMI_LOOP_SCALAR,   /* the command's scalar number `argument` */
    SMI_LOOP_INDEX,    /* the value of `access`, wrapped to an integer dtype */
    SMI_LOOP_LOAD,     /* buffer `argument` at `access` */
    /* Where the bool operand 1 holds, buffer `argument` at `access` plus the i64 operand 0.
     * Elsewhere 0, with nothing read, and the run reports an index out of range at `node`. */
    SMI_LOOP_GATHER,
    SMI_LOOP_COMPUTE, /* the elementwise `op` */
    /* Operand 0 folded over the row with `op`: add, multiply, maximum or minimum. Every point of
     * the row sees the result. The order of folding may depend on the number of rows, their length
     * and whether the last axis is a row axis, and on nothing else. */
    SMI_LOOP_REDUCE,
    /* In an epilogue, the contraction's element at this point; f32 if that has a half type. */
    SMI_LOOP_PRODUCT,
    SMI_LOOP_STORE, /* operand 0 to buffer `argument` at `access` */
} smi_instruction_kind;

SMI_BEGIN_UNPADDED

typedef struct {
    smi_instruction_kind kind;
    smi_op op;
    sm_dtype dtype; /* of the result, or of what is stored */
    int operand_count;
    uint32_t operands[3];
    uint32_t argument;
    uint32_t access; /* an index into the loop's accesses */
    uint32_t window; /* of a load or a store, the window that `access` counts in, if any */
    uint64_t bits;
    smi_axes varies;       /* the axes along which the value, or a store's place, can change */
    uint32_t stage;        /* the most reductions on any path to it, itself included */
    uint32_t node;         /* among the command's nodes; 0 if it has no operands */
    uint32_t displacement; /* of a load or a store, the one that is added to `access`, if any */
} smi_instruction;

static inline bool smi_instruction_has_access(const smi_instruction *instruction) {
    return instruction->kind == SMI_LOOP_INDEX || instruction->kind == SMI_LOOP_LOAD ||
           instruction->kind == SMI_LOOP_GATHER || instruction->kind == SMI_LOOP_STORE;
}

/* About how many vector instructions it takes. */
static inline int smi_instruction_cost(const smi_instruction *instruction) {
    if (instruction->kind == SMI_LOOP_COMPUTE || instruction->kind == SMI_LOOP_REDUCE)
        return smi_ops[instruction->op].cost;
    return instruction->kind != SMI_LOOP_CONSTANT;
}

typedef struct {
    int64_t extents[SMI_LOOP_MAX_RANK];
    int rank;
    /* The axes that reductions fold. In an epilogue, the trailing axes that make up the last axis
     * of the contraction's result. Otherwise none. */
    smi_axes row_axes;
    uint32_t instruction_count, access_count;
    smi_instruction *instructions;
    smi_access *accesses;
} smi_loop;

SMI_END_UNPADDED

#endif
