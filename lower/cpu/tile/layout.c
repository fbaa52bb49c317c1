/* Chooses a loop's tiles and tasks. */
#include "lower/cpu/tile/layout.h"

#include "lower/cpu/fold.h"
#include "lower/math/elementwise.h"

#include <stdlib.h>

enum {
    /* The least work in a task, as instructions times points. It takes some microseconds, and
     * waking a thread takes about one. */
    TASK_WORK = 1 << 16,
    TASKS_PER_THREAD = 4, /* so that a thread that is held up does not hold up the rest */
    TRANSPOSED_BAND = 16, /* a cache line of f32 */
};

static smi_axis_list list_axes(const smi_loop *loop, smi_axes axes) {
    smi_axis_list list = {.size = 1};
    for (int axis = 0; axis < loop->rank; axis++) {
        if (smi_axes_has(axes, axis)) {
            list.axes[list.count++] = axis;
            list.size *= loop->extents[axis];
        }
    }
    return list;
}

static smi_layout split_axes(const smi_loop *loop, smi_axes positions) {
    return (smi_layout){.rows = list_axes(loop, ~positions),
                        .positions = list_axes(loop, positions),
                        .band = SMI_TILE,
                        .span = SMI_TILE,
                        .stripes = 1,
                        .chunks = 1};
}

int64_t smi_layout_pack(int64_t width) {
    int64_t lines = SMI_MAX(SMI_TILE / width, 1);
    int64_t multiple = SMI_GROUP / SMI_MIN(width & -width, SMI_GROUP);
    return lines >= multiple ? lines - lines % multiple : lines;
}

/* The axis along which some access is contiguous although it strides along the last, or -1. */
static int find_transposed_axis(const smi_loop *loop) {
    for (uint32_t index = 0; index < loop->instruction_count; index++) {
        const smi_instruction *instruction = &loop->instructions[index];
        if (instruction->kind != SMI_LOOP_LOAD && instruction->kind != SMI_LOOP_STORE)
            continue;
        const int64_t *strides = loop->accesses[instruction->access].strides;
        for (int axis = 0; axis < loop->rank - 1; axis++)
            if (llabs(strides[axis]) == 1 && llabs(strides[loop->rank - 1]) > 1)
                return axis;
    }
    return -1;
}

static void tile_by_row(smi_layout *layout) {
    layout->span = SMI_MIN(layout->positions.size, SMI_TILE);
    layout->band = SMI_MIN(layout->rows.size, smi_layout_pack(layout->span));
}

/* Tiles are nearly square, so that both sides of a transpose use whole cache lines. */
static void tile_transposed(smi_layout *layout, int axis, int64_t extent) {
    for (int at = axis; at < layout->rows.count - 1; at++)
        layout->rows.axes[at] = at + 1;
    layout->rows.axes[layout->rows.count - 1] = axis;
    layout->transposed = true;
    layout->band = SMI_MIN(extent, TRANSPOSED_BAND);
    layout->span = SMI_MIN(layout->positions.size, SMI_TILE / layout->band / SMI_GROUP * SMI_GROUP);
}

/* All bands have the same size. Otherwise the last could be so thin that it needed a tile for
 * each position. */
static void tile_by_position(smi_layout *layout) {
    int64_t rows = layout->rows.size;
    size_t even = (size_t)smi_divide_up(rows, smi_divide_up(rows, SMI_TILE));
    layout->band = SMI_MIN(rows, (int64_t)smi_round_up(even, SMI_LAYOUT_GRAIN));
    layout->span = smi_layout_pack(layout->band * layout->stripes) * layout->stripes;
}

static void share_out(smi_layout *layout, const smi_loop *loop, int thread_count) {
    int64_t points = layout->rows.size * layout->positions.size;
    int64_t worth = points / smi_divide_up(TASK_WORK, loop->instruction_count);
    int64_t tasks = SMI_MIN(worth, (int64_t)thread_count * TASKS_PER_THREAD);
    if (thread_count == 1 || tasks < 2)
        tasks = 1;
    else if (tasks > thread_count)
        tasks -= tasks % thread_count;

    int64_t bands = smi_divide_up(layout->rows.size, layout->band);
    layout->task_bands = smi_divide_up(bands, tasks);
    layout->chunk = layout->positions.size;
    if (bands >= tasks || bands % thread_count == 0)
        return;
    int64_t wanted = smi_divide_up(layout->positions.size, smi_divide_up(tasks, bands));
    for (layout->chunk = layout->block; layout->chunk * 2 <= wanted;)
        layout->chunk *= 2;
    layout->chunks = smi_divide_up(layout->positions.size, layout->chunk);
}

smi_layout smi_layout_of_loop(const smi_loop *loop, int thread_count) {
    smi_axes last = loop->rank ? 1U << (loop->rank - 1) : 0;
    smi_layout layout = split_axes(loop, loop->row_axes ? loop->row_axes : last);
    tile_by_row(&layout);
    if (loop->row_axes) {
        layout.across = !(loop->row_axes & last);
        layout.stripes = smi_fold_stripes(layout.rows.size, layout.positions.size, !layout.across);
        layout.block = layout.stripes * SMI_FOLD_RUN;
        if (layout.across)
            tile_by_position(&layout);
    } else {
        int axis = find_transposed_axis(loop);
        if (axis >= 0 && layout.positions.size >= TRANSPOSED_BAND)
            tile_transposed(&layout, axis, loop->extents[axis]);
        layout.block = layout.span;
    }
    share_out(&layout, loop, thread_count);
    return layout;
}

smi_layout smi_layout_of_epilogue(const smi_loop *loop) {
    smi_layout layout = split_axes(loop, loop->row_axes);
    layout.epilogue = true;
    return layout;
}
