/* The filter's gradient: the transposed patches of x times y's gradient, summed over all pixels.
 *
 * The pixels are cut into slices, by the shapes alone, and each slice into chunks that are added in
 * order. A unit sums one slice for one block of the filter. Two light passes follow: one adds the
 * slices in order, and one turns the sums from [depth, column] into the filter's own layout.
 */
#include "lower/cpu/contraction/filter_gradient.h"

#include "lower/cpu/contraction/patches.h"
#include "lower/cpu/contraction/routine.h"

enum {
    /* Pixels per product: enough to hide the update of the sums. */
    CHUNK_PIXELS = 128,
    /* With these, a chunk's patches and gradients and the block's sums fit the L2 cache. */
    MOST_BLOCK_DEPTH = 48 * SMI_TILE_ROWS,
    MOST_BLOCK_COLUMNS = 128,
    /* Limits on slicing. A large filter has blocks enough to share out without it. */
    MOST_SLICES = 32,
    MOST_SLICED_FLOATS = 256 * 1024,
    /* Columns, or groups of a bundle, that are transposed together: one cache line of them. */
    TRANSPOSED_LINES = 16,
};

typedef struct {
    smi_contraction contraction;
    smi_patches patches;
    int64_t depth, block_depth, depth_units, unit_columns, column_units;
    int64_t slices, slice_pixels, slice_floats;
    size_t rows_at, gradients_at;
} filter_gradient;

/* Sums lie as [slice, bundle, depth, column, group of the bundle]. */
static int64_t sums_stride(const smi_patches *patches) {
    return patches->columns * patches->width;
}

static int64_t row_stride(const filter_gradient *plan) {
    return smi_odd_cache_lines(plan->block_depth * plan->patches.width);
}

/* Whether a chunk of y's gradient is one dense block of whole vectors, as good as any packed. */
static bool gradients_are_dense(const filter_gradient *plan) {
    const smi_patches *patches = &plan->patches;
    const smi_strided *gradient = &plan->contraction.kernel->operands[1];
    int64_t stride = 1;
    for (int axis = 3; axis >= 0; stride *= gradient->dims[axis--])
        if (gradient->strides[axis] != stride)
            return false;
    return plan->unit_columns == gradient->dims[3] && patches->width == 1 &&
           plan->unit_columns % patches->kernels->lanes == 0;
}

/* Packs y's gradient at a chunk's pixels: a panel for each `panel_width` columns of a group, or for
 * each column of a bundle. */
static smi_lines pack_gradients(const smi_worker *worker, const smi_patch_range *range,
                                int64_t first_column, int64_t columns) {
    const filter_gradient *plan = worker->state;
    const smi_patches *patches = &plan->patches;
    const smi_strided *gradient = &plan->contraction.kernel->operands[1];
    const int64_t *strides = gradient->strides;
    const float *data = (const float *)smi_operand_data(gradient, worker->frame) +
                        (range->bundle * sums_stride(patches) + first_column) * strides[3];
    int64_t width = patches->width == 1 ? patches->kernels->panel_width : patches->width;
    if (gradients_are_dense(plan))
        return (smi_lines){data + range->first_pixel * columns, SM_F32, 1, columns, width};
    float *panels = (float *)(worker->own + plan->gradients_at);
    smi_span span;
    for (int64_t cursor = range->first_pixel;
         smi_patches_next_span(patches, range, &cursor, &span);) {
        const float *from =
            data + span.image * strides[0] + span.y * strides[1] + span.x * strides[2];
        float *to = panels + (span.pixel - range->first_pixel) * width;
        if (patches->width == 1) {
            smi_lines lines = {from, SM_F32, strides[3], strides[2]};
            patches->kernels->pack_right(to, CHUNK_PIXELS * width, &lines, columns, span.count);
            continue;
        }
        for (int64_t column = 0; column < columns; column++) {
            smi_lines lines = {from + column * strides[3], SM_F32, strides[2],
                               patches->columns * strides[3]};
            patches->kernels->copy(to + column * CHUNK_PIXELS * width, width, &lines, span.count,
                                   smi_patches_groups_in(patches, range->bundle));
        }
    }
    return (smi_lines){panels, SM_F32, 1, width, CHUNK_PIXELS * width};
}

static void sum_block(const smi_worker *worker, int64_t unit) {
    const filter_gradient *plan = worker->state;
    const smi_patches *patches = &plan->patches;
    int64_t column = unit % plan->column_units * plan->unit_columns;
    int64_t columns = SMI_MIN(plan->unit_columns, patches->columns - column);
    unit /= plan->column_units;
    smi_patch_range range = {.phase = smi_patches_phase(patches, 0, 0),
                             .first_k = unit % plan->depth_units * plan->block_depth};
    range.depth = SMI_MIN(plan->block_depth, plan->depth - range.first_k);
    unit /= plan->depth_units;
    range.bundle = unit % patches->bundle_count;
    int64_t first = unit / patches->bundle_count * plan->slice_pixels;
    int64_t end = SMI_MIN(first + plan->slice_pixels, patches->pixels);

    const float *source = smi_operand_data(patches->source, worker->frame);
    float *rows = (float *)(worker->own + plan->rows_at);
    float *sums = (float *)worker->shared +
                  (unit * plan->depth + range.first_k) * sums_stride(patches) + column;
    for (range.first_pixel = first; range.first_pixel < end; range.first_pixel += CHUNK_PIXELS) {
        range.end_pixel = SMI_MIN(range.first_pixel + CHUNK_PIXELS, end);
        smi_product product = {
            .rows = range.depth,
            .columns = columns,
            .depth = smi_patches_gather(patches, source, &range, rows, row_stride(plan)),
            .a = smi_left_lines(rows, SM_F32, patches->width, row_stride(plan)),
            .b = pack_gradients(worker, &range, column, columns),
            .c = sums,
            .c_stride = sums_stride(patches),
            .accumulate = range.first_pixel > first,
        };
        smi_patches_multiply(patches, range.bundle, product);
    }
}

static int64_t transposed_lines(const smi_patches *patches) {
    return patches->width == 1 ? patches->columns : patches->width;
}

/* Finishes the filters of some columns of a group, or of all columns of some groups. */
static void transpose_sums(const smi_worker *worker, int64_t unit) {
    const filter_gradient *plan = worker->state;
    const smi_patches *patches = &plan->patches;
    int64_t parts = smi_divide_up(transposed_lines(patches), TRANSPOSED_LINES);
    int64_t bundle = unit / parts, first = unit % parts * TRANSPOSED_LINES;
    int64_t present =
        patches->width == 1 ? patches->columns : smi_patches_groups_in(patches, bundle);
    int64_t count = SMI_MIN(TRANSPOSED_LINES, present - first);
    if (count <= 0)
        return;
    int64_t filters_per_line = patches->width == 1 ? 1 : patches->columns;
    int64_t first_filter = bundle * sums_stride(patches) + first * filters_per_line;
    float *filters = worker->destination ? (float *)worker->destination + first_filter * plan->depth
                                         : (float *)worker->own;
    const float *sums =
        (const float *)worker->shared + bundle * plan->depth * sums_stride(patches) + first;
    for (int64_t index = 0; index < filters_per_line; index++) {
        smi_lines lines = {sums + index * patches->width, SM_F32, 1, sums_stride(patches)};
        patches->kernels->copy(filters + index * plan->depth, filters_per_line * plan->depth,
                               &lines, count, plan->depth);
    }
    int64_t taps = patches->taps[0] * patches->taps[1];
    if (!worker->destination)
        smi_contraction_deliver(worker,
                                &(smi_block){first_filter * taps, count * filters_per_line * taps,
                                             0, patches->channels, filters, patches->channels});
}

static void run(const void *state, const smi_cpu_frame *frame) {
    const filter_gradient *plan = state;
    const smi_patches *patches = &plan->patches;
    int64_t blocks = patches->bundle_count * plan->depth_units * plan->column_units;
    int64_t work = plan->slice_pixels * plan->block_depth * patches->width *
                   (plan->unit_columns + SMI_COPY_WORK);
    smi_contraction_spread(plan, frame, plan->slices * blocks, work, sum_block);
    smi_add_slices(patches->kernels, frame->scratch, (float *)frame->scratch + plan->slice_floats,
                   plan->slices - 1, plan->slice_floats);
    int64_t parts = smi_divide_up(transposed_lines(patches), TRANSPOSED_LINES);
    smi_contraction_spread(plan, frame, patches->bundle_count * parts,
                           plan->depth * TRANSPOSED_LINES * SMI_COPY_WORK, transpose_sums);
}

static void choose_slices(filter_gradient *plan) {
    const smi_patches *patches = &plan->patches;
    plan->slice_floats = patches->bundle_count * plan->depth * sums_stride(patches);
    int64_t slices = 1;
    while (slices < MOST_SLICES && 2 * slices * plan->slice_floats <= MOST_SLICED_FLOATS &&
           2 * slices * CHUNK_PIXELS <= patches->pixels)
        slices *= 2;
    plan->slice_pixels = smi_divide_up(patches->pixels, slices);
    plan->slices = smi_divide_up(patches->pixels, plan->slice_pixels);
}

static void choose_blocks(filter_gradient *plan, int threads) {
    const smi_patches *patches = &plan->patches;
    int64_t even =
        smi_even_part(patches->columns, MOST_BLOCK_COLUMNS, patches->kernels->panel_width);
    plan->unit_columns = SMI_MIN(patches->columns, even);
    plan->column_units = smi_divide_up(patches->columns, plan->unit_columns);
    int64_t others = plan->slices * patches->bundle_count * plan->column_units;
    int64_t units = smi_divide_up(plan->depth, MOST_BLOCK_DEPTH / patches->width);
    units = SMI_MAX(units, smi_divide_up(threads, others));
    plan->block_depth = smi_next_multiple(smi_divide_up(plan->depth, units),
                                          patches->width == 1 ? SMI_TILE_ROWS : 1);
    plan->depth_units = smi_divide_up(plan->depth, plan->block_depth);
}

sm_status smi_cpu_prepare_filter_gradient(const smi_kernel *kernel, const smi_cpu_target *target,
                                          smi_cpu_routine *routine) {
    filter_gradient plan = {.patches =
                                smi_patches_describe(kernel, target->isa, &kernel->operands[0],
                                                     &kernel->operands[1], kernel->results)};
    const smi_patches *patches = &plan.patches;
    plan.depth = patches->taps[0] * patches->taps[1] * patches->channels;
    choose_slices(&plan);
    choose_blocks(&plan, target->thread_count);
    smi_reserve_floats(&plan.contraction.shared_bytes, plan.slices * plan.slice_floats);

    bool alone = patches->width == 1;
    int64_t packed = alone ? smi_next_multiple(plan.unit_columns, patches->kernels->panel_width)
                           : sums_stride(patches);
    size_t summing = 0, transposing = 0;
    plan.rows_at = smi_reserve_floats(&summing, CHUNK_PIXELS * row_stride(&plan));
    plan.gradients_at = smi_reserve_floats(&summing, CHUNK_PIXELS * packed);
    smi_reserve_floats(&transposing,
                       TRANSPOSED_LINES * plan.depth * (alone ? 1 : patches->columns));
    plan.contraction.thread_bytes = SMI_MAX(summing, transposing);
    return smi_contraction_prepare(kernel, target, &plan, sizeof plan, run, routine);
}
