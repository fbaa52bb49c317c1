/* Turns a convolution into matrix products, a few pixels at a time.
 *
 * A pixel's patch is every source value that meets the filter there, ordered by tap and then by
 * channel; that order is the depth of the product. The input's gradient is a convolution too, with
 * y's gradient as its source. Under a stride its pixels fall into phases, each of which meets only
 * some of the taps, so nothing is multiplied by the zeros between strides.
 *
 * Many groups of few channels would leave most lanes idle. Those are bundled instead: each lane of
 * a vector then takes one group, and every value of a patch becomes a run of `width` of them.
 */
#ifndef SMI_LOWER_CPU_CONTRACTION_PATCHES_H
#define SMI_LOWER_CPU_CONTRACTION_PATCHES_H

#include "lower/cpu/contraction/gemm.h"

typedef struct {
    const smi_product_kernels *kernels;
    const smi_strided *source;
    smi_convolution window;
    bool reversed;               /* for the input's gradient */
    int64_t taps[2], grid[2];    /* the filter's size, and that of an image of pixels */
    int64_t periods[2];          /* the number of phases along each axis */
    int64_t pixels;              /* in all images */
    int64_t channels, columns;   /* of one group, in the source and in `pixels` */
    int64_t width, bundle_count; /* the width is 1 if each group goes alone */
} smi_patches;

/* The taps first, first + step, ... of one axis. */
typedef struct {
    int64_t first, step, count;
    int64_t position; /* of the first, when the taps are sorted by phase */
} smi_taps;

typedef struct {
    int64_t offsets[2]; /* its pixels' coordinates, modulo the periods */
    smi_taps taps[2];
} smi_phase;

/* What to gather: the pixels of a phase in a range, and a range of their depth, for one bundle. */
typedef struct {
    smi_phase phase;
    int64_t first_pixel, end_pixel, first_k, depth, bundle;
} smi_patch_range;

/* Pixels of one phase in one row of an image. */
typedef struct {
    int64_t image, y, x, pixel, count;
} smi_span;

/* `pixels` gives the lengths of the tensor whose pixels have patches. */
smi_patches smi_patches_describe(const smi_kernel *kernel, smi_isa isa, const smi_strided *source,
                                 const smi_strided *pixels, const smi_strided *filter);

smi_phase smi_patches_phase(const smi_patches *patches, int64_t y_offset, int64_t x_offset);

static inline int64_t smi_patches_groups_in(const smi_patches *patches, int64_t bundle) {
    return SMI_MIN(patches->width, patches->window.groups - bundle * patches->width);
}

/* Finds the range's next span from `*cursor` on, which begins as its first pixel. */
bool smi_patches_next_span(const smi_patches *patches, const smi_patch_range *range,
                           int64_t *cursor, smi_span *span);

/* Writes a row for each pixel, and returns their number. */
int64_t smi_patches_gather(const smi_patches *patches, const float *source,
                           const smi_patch_range *range, float *rows, int64_t row_stride);

/* Multiplies for one bundle. If it has many groups, `b` has a panel for each column, and a row of
 * `c` has a run of `width` for each. */
void smi_patches_multiply(const smi_patches *patches, int64_t bundle, smi_product product);

#endif
