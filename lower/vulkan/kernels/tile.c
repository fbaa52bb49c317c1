/* The tiled matrix product. A workgroup owns a tile of the result and walks down the depth. At each
 * step it copies a panel of both operands to shared memory, starts loading the next panels into
 * registers, and meanwhile each thread adds outer products to a block of sums in its registers.
 *
 * Both operands are seen as [depth, side], so one piece of code stages either.
 */
#include "lower/vulkan/kernels/product.h"

enum {
    PANEL_DEPTH = 16,
    COLUMN_THREADS = 16,
    MOST_BLOCK = 8,    /* a thread's sums are at most this many rows by this many columns */
    LEAST_SPAN = 128,  /* of a split, so that adding the splits up costs little */
    MOST_SPAN = 16384, /* which bounds a driver's count of loops */
    /* Added to a panel's lines, so that a transposing store meets few bank conflicts. */
    PADDING = SMI_QUAD,
    MOST_STAGED = 16, /* elements of one panel that a thread copies */
};

typedef struct {
    smi_matrix matrix;
    int threads, block; /* along this side of the tile, and the lines that each of them owns */
    smi_term thread;    /* along this side */
    smi_term first;     /* the tile's first line */
    bool along_depth;   /* neighbouring threads copy neighbours in depth */
    int width, copies;
    smi_variable panel, staged[MOST_STAGED];
} side;

typedef struct {
    side rows, columns;
    smi_term batch, split;
    smi_variable sums[MOST_BLOCK * MOST_BLOCK];
} tile;

static int extent_of(const side *own) {
    return own->threads * own->block;
}

static int64_t tiles_along(const side *own) {
    return smi_divide_up(smi_matrix_length(&own->matrix, SMI_MATRIX_COLUMN), extent_of(own));
}

static int pitch_of(const side *own) {
    return extent_of(own) + PADDING;
}

/* Large blocks load the least for each product. They shrink where the matrix is smaller, where
 * shared memory is, and where there would be too few tiles even with the depth split. */
static void choose_blocks(tile *work, const smi_product_job *job, const smi_spirv_target *target) {
    side *rows = &work->rows, *columns = &work->columns;
    size_t size = SMI_MAX(sm_dtype_size(job->dtype), 4);
    int most = size == 4 ? MOST_BLOCK : MOST_BLOCK / 2;
    columns->threads = COLUMN_THREADS;
    rows->threads = SMI_MAX(target->group_size / COLUMN_THREADS, 1);
    rows->block = smi_power_covering(smi_divide_up(job->rows, rows->threads), most);
    columns->block = smi_power_covering(smi_divide_up(job->columns, columns->threads), most);
    for (;;) {
        side *larger = columns->block > rows->block ? columns : rows;
        int64_t tiles = job->batches * tiles_along(rows) * tiles_along(columns);
        int64_t splits = larger->block > SMI_QUAD ? 1 : smi_divide_up(job->depth, LEAST_SPAN);
        size_t bytes = size * PANEL_DEPTH * (size_t)(pitch_of(rows) + pitch_of(columns));
        bool fills = tiles * splits >= SMI_BUSY_GROUPS / 2 || larger->block <= 2;
        if (larger->block <= 1 || (fills && bytes <= target->shared_bytes))
            return;
        larger->block /= 2;
    }
}

static void prepare(side *own, smi_shader *shader, sm_dtype dtype) {
    int share = extent_of(own) * PANEL_DEPTH / shader->target->group_size;
    own->along_depth = !smi_matrix_is_dense(&own->matrix, SMI_MATRIX_COLUMN);
    bool moves_quads =
        smi_matrix_moves_quads(&own->matrix, own->along_depth ? SMI_MATRIX_ROW : SMI_MATRIX_COLUMN);
    own->width = moves_quads && share >= SMI_QUAD ? SMI_QUAD : 1;
    own->copies = share / own->width;
    own->panel = smi_variable_shared(shader, dtype, PANEL_DEPTH * pitch_of(own));
    for (int i = 0; i < share; i++)
        own->staged[i] = smi_variable_create(smi_term_constant(shader, dtype, 0));
}

/* Where in the panel a thread's run number `copy` starts. */
static void place_copy(const side *own, int copy, smi_term *depth, smi_term *line) {
    smi_shader *shader = own->thread.shader;
    smi_term slot = MULTIPLY(ADD(shader->thread, copy * shader->target->group_size), own->width);
    *depth = own->along_depth ? MODULO(slot, PANEL_DEPTH) : DIVIDE(slot, extent_of(own));
    *line = own->along_depth ? DIVIDE(slot, PANEL_DEPTH) : MODULO(slot, extent_of(own));
}

static void fetch(const side *own, smi_term batch, smi_term first_depth) {
    for (int copy = 0; copy < own->copies; copy++) {
        smi_term depth, line, values[SMI_QUAD];
        place_copy(own, copy, &depth, &line);
        smi_term at[] = {batch, ADD(first_depth, depth), ADD(own->first, line)};
        smi_matrix_load(&own->matrix, at, own->width, values);
        for (int i = 0; i < own->width; i++)
            SET(own->staged[copy * own->width + i], values[i]);
    }
}

static void publish(const side *own) {
    for (int copy = 0; copy < own->copies; copy++) {
        smi_term depth, line;
        place_copy(own, copy, &depth, &line);
        smi_term place = ADD(MULTIPLY(depth, pitch_of(own)), line);
        for (int i = 0; i < own->width; i++)
            SET(AT(own->panel, ADD(place, own->along_depth ? i * pitch_of(own) : i)),
                GET(own->staged[copy * own->width + i]));
    }
}

/* The tile's line that is a thread's number `own_line`. Threads take turns by quads, so that they
 * read shared memory and write the result in whole vectors, side by side. */
static smi_term line_of(const side *own, smi_term own_line) {
    int run = SMI_MIN(own->block, SMI_QUAD);
    smi_term turn = ADD(MULTIPLY(DIVIDE(own_line, run), own->threads), own->thread);
    return ADD(MULTIPLY(turn, run), MODULO(own_line, run));
}

static void read_lines(const side *own, smi_term depth, smi_term *values) {
    smi_term start = MULTIPLY(depth, pitch_of(own));
    for (int i = 0; i < own->block; i++)
        values[i] = GET(AT(own->panel, ADD(start, line_of(own, LIKE(depth, i)))));
}

static void multiply_panels(const tile *work, smi_shader *shader) {
    FOR_UNROLLED(shader, depth, PANEL_DEPTH) {
        smi_term left[MOST_BLOCK], right[MOST_BLOCK];
        read_lines(&work->rows, depth, left);
        read_lines(&work->columns, depth, right);
        const smi_variable *sum = work->sums;
        for (int row = 0; row < work->rows.block; row++)
            for (int column = 0; column < work->columns.block; column++, sum++)
                SET(*sum, MULTIPLY_ADD(left[row], right[column], GET(*sum)));
    }
}

/* Registers cannot be indexed, and a copy of the epilogue for each would be huge. So a loop takes
 * the first sums and moves the others up. */
static void deliver(const tile *work, const smi_product_job *job, smi_shader *shader) {
    int width = work->columns.block >= SMI_QUAD ? smi_product_width(job) : 1;
    int count = work->rows.block * work->columns.block;
    FOR(shader, turn, count / width) {
        smi_term number = MULTIPLY(turn, width), sums[SMI_QUAD];
        smi_term row = line_of(&work->rows, DIVIDE(number, work->columns.block));
        smi_term column = line_of(&work->columns, MODULO(number, work->columns.block));
        smi_term at[] = {work->batch, ADD(work->rows.first, row), ADD(work->columns.first, column)};
        for (int i = 0; i < width; i++)
            sums[i] = GET(work->sums[i]);
        for (int i = width; i < count; i++)
            SET(work->sums[i - width], GET(work->sums[i]));
        IF(AND(LESS(at[SMI_MATRIX_ROW], job->rows), LESS(at[SMI_MATRIX_COLUMN], job->columns))) {
            smi_product_deliver(job, work->split, at, width, sums);
        }
    }
}

sm_status smi_product_tile(smi_recipe *recipe, smi_product_job *job) {
    tile work = {.rows.matrix = smi_matrix_transposed(job->product->left),
                 .columns.matrix = job->product->right};
    choose_blocks(&work, job, recipe->target);
    int64_t grid[] = {1, job->batches, tiles_along(&work.rows), tiles_along(&work.columns)};
    smi_product_split(recipe, job, grid[1] * grid[2] * grid[3], PANEL_DEPTH, LEAST_SPAN, MOST_SPAN);
    grid[0] = job->splits;

    smi_shader *shader = smi_recipe_begin(recipe);
    smi_term place[SMI_COUNT(grid)];
    smi_unravel(shader->group, SMI_COUNT(grid), grid, SMI_EVERY_AXIS, place);
    work.split = place[0];
    work.batch = place[1];
    work.rows.first = MULTIPLY(place[2], extent_of(&work.rows));
    work.columns.first = MULTIPLY(place[3], extent_of(&work.columns));
    work.rows.thread = DIVIDE(shader->thread, COLUMN_THREADS);
    work.columns.thread = MODULO(shader->thread, COLUMN_THREADS);
    prepare(&work.rows, shader, job->dtype);
    prepare(&work.columns, shader, job->dtype);
    for (int i = 0; i < work.rows.block * work.columns.block; i++)
        work.sums[i] = smi_variable_create(smi_term_constant(shader, job->dtype, 0));

    smi_term start = MULTIPLY(work.split, job->span);
    fetch(&work.rows, work.batch, start);
    fetch(&work.columns, work.batch, start);
    FOR(shader, step, job->span / PANEL_DEPTH) {
        publish(&work.rows);
        publish(&work.columns);
        smi_shader_barrier(shader);
        smi_term next = ADD(start, MULTIPLY(ADD(step, 1), PANEL_DEPTH));
        fetch(&work.rows, work.batch, next);
        fetch(&work.columns, work.batch, next);
        multiply_panels(&work, shader);
        smi_shader_barrier(shader);
    }
    deliver(&work, job, shader);
    return smi_recipe_end(recipe, smi_product_along(SMI_COUNT(grid), grid, SMI_EVERY_AXIS));
}
