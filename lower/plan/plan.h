/* A lowered graph: kernels, the buffers between them, and the list of commands that runs them. */
#ifndef SMI_LOWER_PLAN_PLAN_H
#define SMI_LOWER_PLAN_PLAN_H

#include "base/index_table.h"
#include "base/text.h"
#include "lower/backend/custom.h"
#include "lower/plan/loop.h"

typedef enum { SMI_SPACE_INPUT, SMI_SPACE_OUTPUT, SMI_SPACE_WORKSPACE } smi_space;

/* A buffer slot: where one value lies during a run. */
typedef struct {
    smi_space space;
    uint32_t index; /* of the input or output */
    size_t offset;  /* in the workspace */
    size_t bytes;
    bool is_running_sum; /* its reader adds the next term, and can do so in place */
} smi_slot;

/* Planning counts a value this small as taking no memory. A few numbers, such as an optimizer's
 * bias corrections, would otherwise hold back every command that needs them. */
enum { SMI_NEGLIGIBLE_BYTES = 256 };

SMI_BEGIN_UNPADDED

/* An operand that a kernel reads where it lies. Strides are in elements, and of any sign. */
typedef struct {
    uint32_t argument;
    sm_dtype dtype;
    int rank;
    uint16_t window;       /* the window that `offset` counts in, if any */
    uint16_t displacement; /* the one that is added to `offset`, if any */
    int64_t dims[SM_MAX_RANK];
    int64_t strides[SM_MAX_RANK];
    int64_t offset;
} smi_strided;

typedef enum {
    /* Argument 0 to argument 1, whole; nothing to do if both are bound to the same memory. It comes
     * before a kernel that overwrites part of a value. */
    SMI_KERNEL_COPY,
    /* `loop`: a map kernel if it has no row axes, and otherwise a row kernel. */
    SMI_KERNEL_LOOP,
    /* `op`, a matmul or a convolution, on `operands`. Its result goes nowhere but into `loop`, the
     * epilogue, whose points are that result's elements in row-major order. The epilogue has no
     * reduction, and may be no more than a store. */
    SMI_KERNEL_CONTRACTION,
    /* Any other `op`, on `operands`, writing the whole of each result, which is contiguous. A
     * scatter finds its base in the result already, and its operands begin with the updates. */
    SMI_KERNEL_OPAQUE,
} smi_kernel_kind;

/* What a command does. A kernel names buffers, scalars and nodes by their places in its command's
 * lists, so commands that differ only in those share one. It has no empty operand or result. */
typedef struct {
    smi_kernel_kind kind;
    smi_op op;
    smi_loop loop;
    uint32_t node; /* the node of `op` */
    int attribute_count;
    int64_t attributes[SMI_MAX_ATTRIBUTES];
    int operand_count;
    /* One, unless `op` gives a tuple. Of a contraction's, only the dtype and lengths are set. */
    int result_count;
    smi_strided *operands, *results;
    smi_window *windows;
    uint32_t window_count;
    uint32_t scalar_count, node_count,
        displacement_count; /* in the lists of each of its commands */
    uint32_t number;        /* among the plan's kernels */
    uint32_t command_count; /* that run it */
} smi_kernel;

SMI_END_UNPADDED

static inline sm_effect smi_kernel_effect(const smi_kernel *kernel) {
    return kernel->kind == SMI_KERNEL_OPAQUE ? smi_effect_of(kernel->op, kernel->attributes)
                                             : SM_EFFECT_NONE;
}

typedef struct {
    uint32_t slot;
    bool reads, writes;
} smi_argument;

/* A constant offset into an argument, which the command holds in its kernel's stead. The steps that
 * take x[0], x[1] and so on can then share a kernel. Kernels number them from 1. */
typedef struct {
    uint32_t argument;
    size_t bytes;
} smi_displacement;

enum { SMI_NO_DISPLACEMENT = 0 };

typedef struct {
    smi_kernel *kernel;
    smi_argument *arguments; /* each slot once */
    const uint32_t *scalars; /* their numbers among the run's */
    const uint32_t *nodes;   /* their positions in the graph given to smi_lower */
    smi_displacement *displacements;
    /* Earlier commands that must end before this one starts, whichever sharings are taken up. An
     * order that follows from the others may be left out. */
    uint32_t *dependencies;
    uint32_t argument_count, dependency_count;
    uint32_t kernel_number; /* among the kernels described to the library; not for a copy */
} smi_command;

/* The elements that a displacement adds, or 0 for none. */
static inline int64_t smi_displaced_by(const smi_command *command, uint32_t displacement,
                                       sm_dtype dtype) {
    if (displacement == SMI_NO_DISPLACEMENT)
        return 0;
    return (int64_t)(command->displacements[displacement - 1].bytes / sm_dtype_size(dtype));
}

typedef struct {
    uint32_t slot_count, command_count;
    smi_slot *slots;
    smi_command *commands; /* in an order in which they can run */
    size_t workspace_bytes;
    SMI_VECTOR(smi_kernel *) kernels;
    smi_index_table known_kernels; /* only while kernels are still being made */
    /* The lists of all commands, end to end. */
    SMI_VECTOR(smi_argument) arguments;
    SMI_VECTOR(smi_displacement) displacements;
    SMI_VECTOR(uint32_t) scalars, nodes, dependencies;
} smi_plan;

#define SMI_NO_COMMAND UINT32_MAX

/* The first and the last command to name a slot. */
typedef struct {
    uint32_t first, last;
} smi_lifetime;

/* An entry for each slot, to be freed by smi_free; NULL if memory runs out. */
smi_lifetime *smi_plan_lifetimes(const smi_plan *plan);

void smi_plan_free(smi_plan *plan); /* ignores NULL */

void smi_plan_print(smi_text *text, const smi_plan *plan);

#endif
