/* Moves a tile's elements between a dense register and the places that an access gives them. */
#ifndef SMI_LOWER_CPU_TILE_WALK_H
#define SMI_LOWER_CPU_TILE_WALK_H

#include "lower/cpu/copy.h"
#include "lower/cpu/tile/layout.h"

typedef struct {
    int64_t first, count;
} smi_range;

/* The register holds `major.count` lines of `minor.count` elements. */
typedef struct {
    smi_range major, minor;
} smi_tile;

/* Maps a number to an offset, by its digits in a mixed radix. The fastest digit comes first, and
 * digits that this access does not tell apart are merged. */
typedef struct {
    int count; /* at least 1 */
    struct {
        int64_t extent, stride;
    } digits[SMI_LOOP_MAX_RANK];
} smi_path;

typedef struct {
    int64_t offset;
    smi_path major, minor;
} smi_walk;

/* `major` may be NULL, for a single line. */
void smi_walk_make(smi_walk *walk, const smi_loop *loop, const smi_access *access,
                   const smi_axis_list *major, const smi_axis_list *minor);

/* A walk over a matrix whose lines lie `stride` apart. */
void smi_walk_make_matrix(smi_walk *walk, int64_t offset, int64_t stride);

/* Whether the tile lies in memory as it would in a register, and if so at which offset. */
bool smi_walk_is_dense(const smi_walk *walk, const smi_tile *tile, int64_t *offset);

/* One buffer's side of a move. */
typedef struct {
    char *memory;
    int64_t size; /* of an element */
    smi_copy *copy;
} smi_walk_buffer;

void smi_walk_load(const smi_walk *walk, const smi_tile *tile, smi_walk_buffer buffer, char *to);

/* Of the points that share an element, only the first stores to it. */
void smi_walk_store(const smi_walk *walk, const smi_tile *tile, smi_walk_buffer buffer,
                    const char *from);

void smi_walk_offsets(const smi_walk *walk, const smi_tile *tile, int64_t *offsets);

#endif
