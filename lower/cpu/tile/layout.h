/* How a loop's points are cut into tiles, and the tiles shared among threads.
 *
 * The loop is seen as a matrix of rows and positions. A row kernel's positions are its row axes, an
 * epilogue's are the contraction's columns, and a map kernel's are its last axis. A band is the
 * rows that are worked on together, and a tile is a span of their positions. A tile is dense, and
 * ordered as memory most likely is: by row, unless the last axis is not among the positions.
 */
#ifndef SMI_LOWER_CPU_TILE_LAYOUT_H
#define SMI_LOWER_CPU_TILE_LAYOUT_H

#include "lower/plan/loop.h"

/* The most elements in a tile: a dozen tiles of f32 fit in an L1 cache. */
enum { SMI_TILE = 512 };

/* Cuts between tiles fall on multiples of this, where they can: one step of a native kernel. */
enum { SMI_LAYOUT_GRAIN = 32 };

/* Some of the loop's axes, from the slowest to the fastest. */
typedef struct {
    int count;
    int axes[SMI_LOOP_MAX_RANK];
    int64_t size; /* the product of their lengths */
} smi_axis_list;

typedef struct {
    smi_axis_list rows, positions;
    bool epilogue;
    bool transposed; /* tiles are nearly square, for an operand that lies the other way */
    bool across;     /* a tile is ordered by position, so that vectors run across rows */
    int64_t band;    /* the most rows in a tile */
    int64_t span;    /* the most positions in a tile */
    int64_t stripes; /* of a fold */
    int64_t block;   /* the positions in a block of a fold; no tile lies in two */
    /* A task is some whole bands or, where those are too few, one chunk of one band. */
    int64_t task_bands;
    int64_t chunks; /* in a band */
    int64_t chunk;  /* the positions in a chunk, which are a power of two of blocks */
} smi_layout;

smi_layout smi_layout_of_loop(const smi_loop *loop, int thread_count);

/* An epilogue's tiles follow the blocks that it is given, so only the axes count. */
smi_layout smi_layout_of_epilogue(const smi_loop *loop);

/* How many lines of this width go in a tile: if it can be, a number that makes whole groups. */
int64_t smi_layout_pack(int64_t width);

/* Whether each tile holds whole rows, one after another. */
static inline bool smi_layout_has_whole_rows(const smi_layout *layout) {
    return !layout->across && layout->span == layout->positions.size;
}

#endif
