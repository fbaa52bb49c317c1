/* A loop compiled for the tile executor: lists of steps, each of which handles a whole tile.
 *
 * A value is computed at the outermost level at which it can change: once for a task, once for a
 * band of rows, or once for a tile. The steps are in sections, which run in this order:
 *
 *     uniform values
 *     for each band:
 *         for each stage:
 *             the stage's row values
 *             for each tile: the stage's pass, which folds for the next or, in the last, stores
 *     the stores of row values
 *
 * Steps find their operands through a table of places. The first places are the registers, which
 * are reused once dead. The others belong to values that lie in a register for one tile and in a
 * buffer for the next.
 */
#ifndef SMI_LOWER_CPU_TILE_PROGRAM_H
#define SMI_LOWER_CPU_TILE_PROGRAM_H

#include "lower/cpu/fold.h"
#include "lower/cpu/routine.h"
#include "lower/cpu/tile/walk.h"
#include "lower/math/elementwise.h"

typedef enum {
    SMI_STEP_COMPUTE,     /* `argument` is the op if it is a single one of f32, and otherwise 0 */
    SMI_STEP_CONSTANT,    /* a group of `immediate` */
    SMI_STEP_SCALAR,      /* a group of the command's scalar `argument` */
    SMI_STEP_SPLAT,       /* a group of the source's first element */
    SMI_STEP_BROADCAST,   /* a tile, from a uniform value or from one for each row */
    SMI_STEP_OFFSETS,     /* of `walk`, as i64 */
    SMI_STEP_LOAD,        /* leaves the tile where it lies, if it can */
    SMI_STEP_LOAD_COPY,   /* for a value that must outlast a store */
    SMI_STEP_PRODUCT,     /* a load from the contraction's block */
    SMI_STEP_GATHER,      /* (index, condition, offsets), reporting node `immediate` */
    SMI_STEP_GATHER_ROWS, /* (index, condition) for each row, plus `walk` */
    SMI_STEP_KEEP,        /* places a value among this band's tiles at scratch offset `immediate` */
    /* points the result of instruction `immediate` at its store's memory, if it can */
    SMI_STEP_DESTINATION,
    SMI_STEP_STORE,
    SMI_STEP_FOLD, /* into reduction `argument` */
} smi_step_kind;

typedef struct {
    smi_elementwise *compute;
    smi_operands operands; /* any that the step does not have repeat one that it has */
    uint8_t kind;
    uint8_t size;  /* of an element of the result, or of what is stored */
    bool streams;  /* whether what follows this tile in memory is worth prefetching */
    uint32_t home; /* the place of the result's register */
    uint32_t argument, walk;
    uint64_t immediate;
} smi_step;

typedef struct {
    const smi_fold *fold;
    uint64_t identity;
    int64_t size;
    uint32_t stage;  /* whose pass feeds it */
    uint32_t result; /* a place */
    size_t totals;   /* the offset of its stripes in a thread's scratch */
    size_t stack;    /* and of the folds of blocks that await a partner */
} smi_reduction;

typedef struct {
    smi_layout layout;
    smi_copy *copies[sizeof(uint64_t) + 1]; /* by size */
    uint32_t last_stage;
    int64_t prefetch_distance; /* in elements */
    int64_t prefetch_bytes;    /* after each computing step */
    SMI_VECTOR(smi_step) steps;
    SMI_VECTOR(uint32_t) sections; /* where each starts, and where the last ends */
    SMI_VECTOR(smi_walk) walks;
    SMI_VECTOR(smi_reduction) reductions;
    SMI_VECTOR(uint32_t) last_reads; /* for each argument, the last instruction to need its data */
    SMI_VECTOR(size_t) registers;    /* their offsets in a thread's scratch */
    size_t table;                    /* the offset of the table of places */
    size_t scratch_bytes;            /* for each thread */
} smi_tile_program;

enum { SMI_UNIFORM_SECTION = 0 };

static inline uint32_t smi_row_section(uint32_t stage) {
    return 2 * stage + 1;
}

static inline uint32_t smi_pass_section(uint32_t stage) {
    return 2 * stage + 2;
}

static inline uint32_t smi_row_store_section(const smi_tile_program *program) {
    return smi_row_section(program->last_stage + 1);
}

/* `program` must be zeroed but for its layout, and freed even after a failure. */
sm_status smi_tile_compile(smi_tile_program *program, const smi_loop *loop, smi_isa isa);
void smi_tile_program_free(smi_tile_program *program);

static inline bool smi_tile_has_steps(const smi_tile_program *program, uint32_t section) {
    return program->sections.items[section] != program->sections.items[section + 1];
}

/* The elements in a register. */
static inline int64_t smi_tile_capacity(const smi_tile_program *program) {
    int64_t elements = SMI_MIN(program->layout.band * program->layout.span, SMI_TILE);
    return smi_divide_up(elements, SMI_GROUP) * SMI_GROUP;
}

/* Sets aside part of each thread's scratch, and returns its offset. */
static inline size_t smi_tile_reserve(smi_tile_program *program, size_t bytes) {
    size_t offset = program->scratch_bytes;
    program->scratch_bytes += smi_round_up(bytes, SMI_ALIGNMENT);
    return offset;
}

/* What steps name before they have places. */
typedef struct {
    uint8_t size;
    bool uniform;      /* one group, where any other is a tile */
    bool is_indirect;  /* is not always in its register */
    bool is_in_memory; /* has no register */
} smi_tile_value;

/* Merges steps in pairs, before their values have places. */
sm_status smi_tile_pair_steps(smi_tile_program *program, smi_isa isa, size_t value_count);

/* Gives the values registers, and rewrites the steps and reductions to name places. */
sm_status smi_tile_assign_places(smi_tile_program *program, const smi_tile_value *values,
                                 size_t count);

#endif
