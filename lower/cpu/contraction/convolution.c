/* Convolution and its input gradient, as products of patches and the filter.
 *
 * A first pass packs the filter, with its taps sorted by phase. A unit of the second is a run of
 * pixels and a block of columns of one bundle. It gathers and multiplies each phase's patches a
 * block of depth at a time, so its scratch does not grow with the images.
 */
#include "lower/cpu/contraction/filter_gradient.h"
#include "lower/cpu/contraction/patches.h"
#include "lower/cpu/contraction/routine.h"

#include <string.h>

enum {
    /* A run of pixels is as long as it can be with its patches and sums in the L1 cache, within
     * these bounds. Below the lower bound, fetching the filter from an outer cache would
     * dominate. */
    RUN_FLOATS = 6 * 1024,
    LEAST_RUN_PIXELS = 8 * SMI_TILE_ROWS,
    MOST_RUN_PIXELS = 64 * SMI_TILE_ROWS,
    /* Runs grow with the number of phases, up to this many times, so that each phase fills tiles.
     */
    MOST_RUN_GROWTH = 8,
    /* A bundle's row of patches; its depth is blocked to fit. */
    BUNDLE_ROW_FLOATS = 512,
};

typedef struct {
    smi_contraction contraction;
    smi_patches patches;
    bool by_dots;               /* for so few columns that most lanes of a tile would idle */
    int64_t depth, block_depth; /* over all taps */
    int64_t run_pixels, unit_columns, column_units;
    int64_t panel_count, panel_width; /* of each bundle's packed filter */
    size_t rows_at, sums_at, block_at;
} convolution;

/* A unit's part of the result. */
typedef struct {
    int64_t first_column, columns; /* within each group */
    float *data;
    int64_t stride;
} result_block;

static int64_t panel_stride(const convolution *plan) {
    return plan->depth * plan->panel_width;
}

/* Where a phase's taps begin in the depth of the packed filter. */
static int64_t phase_start(const smi_patches *patches, const smi_phase *phase) {
    const smi_taps *taps = phase->taps;
    return (taps[0].position * patches->taps[1] + taps[0].count * taps[1].position) *
           patches->channels;
}

static void pack_tap(const convolution *plan, const float *tap, int64_t bundle, int64_t panel,
                     float *destination) {
    const smi_patches *patches = &plan->patches;
    const smi_strided *filter = &plan->contraction.kernel->operands[1];
    int64_t group_stride = filter->dims[0] / patches->window.groups * filter->strides[0];
    int64_t column_stride = filter->strides[patches->reversed ? 3 : 0];
    int64_t channel_stride = filter->strides[patches->reversed ? 0 : 3];
    tap += bundle * patches->width * group_stride;
    if (plan->by_dots) {
        smi_lines line = {tap + panel * column_stride, SM_F32, 0, channel_stride};
        patches->kernels->copy(destination, 0, &line, 1, patches->channels);
    } else if (patches->width == 1) {
        int64_t first = panel * plan->panel_width;
        smi_lines lines = {tap + first * column_stride, SM_F32, column_stride, channel_stride};
        patches->kernels->pack_right(destination, 0, &lines,
                                     SMI_MIN(plan->panel_width, patches->columns - first),
                                     patches->channels);
    } else {
        smi_lines lines = {tap + panel * column_stride, SM_F32, channel_stride, group_stride};
        patches->kernels->copy(destination, patches->width, &lines, patches->channels,
                               smi_patches_groups_in(patches, bundle));
    }
}

/* A panel holds adjacent columns of one group, or else one column of each group in a bundle. */
static void pack_panel(const smi_worker *worker, int64_t unit) {
    const convolution *plan = worker->state;
    const smi_patches *patches = &plan->patches;
    const smi_strided *filter = &plan->contraction.kernel->operands[1];
    const float *data = smi_operand_data(filter, worker->frame);
    for (int64_t index = 0; index < patches->periods[0] * patches->periods[1]; index++) {
        smi_phase phase =
            smi_patches_phase(patches, index / patches->periods[1], index % patches->periods[1]);
        const smi_taps *taps = phase.taps;
        float *destination = (float *)worker->shared + unit * panel_stride(plan) +
                             phase_start(patches, &phase) * plan->panel_width;
        for (int64_t y = 0; y < taps[0].count; y++) {
            for (int64_t x = 0; x < taps[1].count; x++) {
                const float *tap = data + (taps[0].first + y * taps[0].step) * filter->strides[1] +
                                   (taps[1].first + x * taps[1].step) * filter->strides[2];
                pack_tap(plan, tap, unit / plan->panel_count, unit % plan->panel_count,
                         destination);
                destination += patches->channels * plan->panel_width;
            }
        }
    }
}

/* Sums the patches of one phase into consecutive rows. In a bundle, a row has a run of groups for
 * each column. */
static void multiply_phase(const smi_worker *worker, smi_patch_range range, result_block sums) {
    const convolution *plan = worker->state;
    const smi_patches *patches = &plan->patches;
    const float *source = smi_operand_data(patches->source, worker->frame);
    float *rows = (float *)(worker->own + plan->rows_at);
    int64_t panel = range.bundle * plan->panel_count + sums.first_column / plan->panel_width;
    const float *filter = (const float *)worker->shared + panel * panel_stride(plan) +
                          phase_start(patches, &range.phase) * plan->panel_width;
    int64_t depth = range.phase.taps[0].count * range.phase.taps[1].count * patches->channels;
    for (range.first_k = 0; range.first_k < depth; range.first_k += plan->block_depth) {
        range.depth = SMI_MIN(plan->block_depth, depth - range.first_k);
        int64_t row_stride = range.depth * patches->width;
        smi_product product = {
            .rows = smi_patches_gather(patches, source, &range, rows, row_stride),
            .columns = sums.columns,
            .depth = range.depth,
            .a = smi_left_lines(rows, SM_F32, row_stride, patches->width),
            .b = {filter + range.first_k * plan->panel_width, SM_F32, 1, plan->panel_width,
                  panel_stride(plan)},
            .c = sums.data,
            .c_stride = sums.stride,
            .accumulate = range.first_k > 0,
        };
        if (plan->by_dots) {
            product.b.line_stride = product.b.panel_stride;
            patches->kernels->dot(&product);
        } else {
            smi_patches_multiply(patches, range.bundle, product);
        }
    }
}

/* Moves a phase's rows of sums to their pixels. A phase without taps has only zeros to give. */
static void place_phase(const smi_patches *patches, const smi_patch_range *range, result_block sums,
                        result_block result) {
    int64_t groups = smi_patches_groups_in(patches, range->bundle);
    int64_t pixel_stride = patches->periods[1] * result.stride;
    if (range->phase.taps[0].count == 0 || range->phase.taps[1].count == 0) {
        memset(sums.data, 0, (size_t)sums.stride * sizeof *sums.data);
        sums.stride = 0;
    }
    smi_span span;
    for (int64_t cursor = range->first_pixel; smi_patches_next_span(patches, range, &cursor, &span);
         sums.data += span.count * sums.stride) {
        float *pixels = result.data + (span.pixel - range->first_pixel) * result.stride;
        if (patches->width == 1 || sums.columns == 1) {
            smi_lines lines = {sums.data, SM_F32, sums.stride, 1};
            patches->kernels->copy(pixels, pixel_stride, &lines, span.count, groups * sums.columns);
            continue;
        }
        for (int64_t index = 0; index < span.count; index++) {
            smi_lines lines = {sums.data + index * sums.stride, SM_F32, 1, patches->width};
            patches->kernels->copy(pixels + index * pixel_stride, sums.columns, &lines, groups,
                                   sums.columns);
        }
    }
}

static void convolve(const smi_worker *worker, smi_patch_range range, result_block result) {
    const convolution *plan = worker->state;
    const smi_patches *patches = &plan->patches;
    result_block sums = {result.first_column, result.columns,
                         (float *)(worker->own + plan->sums_at), result.columns * patches->width};
    bool rows_follow = patches->periods[0] * patches->periods[1] == 1;
    bool columns_follow =
        patches->width == 1 ||
        (result.columns == 1 && smi_patches_groups_in(patches, range.bundle) == patches->width);
    for (int64_t y = 0; y < patches->periods[0]; y++) {
        for (int64_t x = 0; x < patches->periods[1]; x++) {
            range.phase = smi_patches_phase(patches, y, x);
            bool in_place = rows_follow && columns_follow && range.phase.taps[0].count > 0 &&
                            range.phase.taps[1].count > 0;
            multiply_phase(worker, range, in_place ? result : sums);
            if (!in_place)
                place_phase(patches, &range, sums, result);
        }
    }
}

static void convolve_unit(const smi_worker *worker, int64_t unit) {
    const convolution *plan = worker->state;
    const smi_patches *patches = &plan->patches;
    result_block result = {.first_column = unit % plan->column_units * plan->unit_columns};
    result.columns = SMI_MIN(plan->unit_columns, patches->columns - result.first_column);
    unit /= plan->column_units;
    smi_patch_range range = {.first_pixel = unit / patches->bundle_count * plan->run_pixels,
                             .bundle = unit % patches->bundle_count};
    range.end_pixel = SMI_MIN(range.first_pixel + plan->run_pixels, patches->pixels);

    smi_block block = {
        .first_row = range.first_pixel,
        .row_count = range.end_pixel - range.first_pixel,
        .first_column = range.bundle * patches->width * patches->columns + result.first_column,
        .column_count = smi_patches_groups_in(patches, range.bundle) * result.columns,
    };
    if (worker->destination) {
        result.stride = patches->window.groups * patches->columns;
        result.data =
            (float *)worker->destination + block.first_row * result.stride + block.first_column;
        convolve(worker, range, result);
    } else {
        block.row_stride = result.stride = block.column_count;
        block.products = result.data = (float *)(worker->own + plan->block_at);
        convolve(worker, range, result);
        smi_contraction_deliver(worker, &block);
    }
}

static void run(const void *state, const smi_cpu_frame *frame) {
    const convolution *plan = state;
    const smi_patches *patches = &plan->patches;
    smi_contraction_spread(plan, frame, patches->bundle_count * plan->panel_count,
                           SMI_COPY_WORK * panel_stride(plan), pack_panel);
    int64_t runs = smi_divide_up(patches->pixels, plan->run_pixels);
    int64_t work =
        plan->run_pixels * plan->depth * patches->width * (plan->unit_columns + SMI_COPY_WORK);
    smi_contraction_spread(plan, frame, runs * patches->bundle_count * plan->column_units, work,
                           convolve_unit);
}

static void choose_blocks(convolution *plan, int threads) {
    const smi_patches *patches = &plan->patches;
    plan->depth = patches->taps[0] * patches->taps[1] * patches->channels;
    if (patches->width == 1) {
        plan->block_depth = smi_gemm_block_depth(plan->depth);
        plan->by_dots =
            4 * patches->columns <= patches->kernels->lanes && plan->depth >= SMI_LEAST_DOT_DEPTH;
        plan->panel_width = plan->by_dots ? 1 : patches->kernels->panel_width;
        plan->panel_count = smi_divide_up(patches->columns, plan->panel_width);
        int64_t most = smi_gemm_block_columns(patches->kernels, plan->block_depth);
        plan->unit_columns =
            SMI_MIN(patches->columns, smi_even_part(patches->columns, most, plan->panel_width));
    } else {
        plan->block_depth = smi_even_part(plan->depth, BUNDLE_ROW_FLOATS / patches->width, 1);
        plan->panel_width = patches->width;
        plan->panel_count = plan->unit_columns = patches->columns;
    }
    plan->column_units = smi_divide_up(patches->columns, plan->unit_columns);

    int64_t pixels = RUN_FLOATS / ((plan->block_depth + plan->unit_columns) * patches->width);
    pixels = SMI_MAX(LEAST_RUN_PIXELS, SMI_MIN(pixels, MOST_RUN_PIXELS));
    pixels *= SMI_MIN(patches->periods[0] * patches->periods[1], MOST_RUN_GROWTH);
    int64_t runs = smi_divide_up(patches->pixels, pixels);
    if (patches->bundle_count * plan->column_units < threads)
        runs = smi_next_multiple(runs, threads);
    plan->run_pixels = smi_next_multiple(smi_divide_up(patches->pixels, runs), SMI_TILE_ROWS);
}

sm_status smi_cpu_prepare_convolution(const smi_kernel *kernel, const smi_cpu_target *target,
                                      smi_cpu_routine *routine) {
    if (kernel->op == SMI_OP_CONVOLUTION_FILTER_GRADIENT)
        return smi_cpu_prepare_filter_gradient(kernel, target, routine);
    convolution plan = {.patches = smi_patches_describe(kernel, target->isa, &kernel->operands[0],
                                                        kernel->results, &kernel->operands[1])};
    choose_blocks(&plan, target->thread_count);
    smi_reserve_floats(&plan.contraction.shared_bytes,
                       plan.patches.bundle_count * plan.panel_count * panel_stride(&plan));
    size_t *own = &plan.contraction.thread_bytes;
    int64_t column = plan.run_pixels * plan.patches.width;
    plan.rows_at = smi_reserve_floats(own, column * plan.block_depth);
    plan.block_at = smi_reserve_floats(own, column * plan.unit_columns);
    plan.sums_at = smi_reserve_floats(own, column * plan.unit_columns);
    return smi_contraction_prepare(kernel, target, &plan, sizeof plan, run, routine);
}
