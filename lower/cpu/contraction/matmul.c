/* The matmul kernel: folds its batch, and splits it into units that threads multiply on their own.
 *
 * A unit is a rectangle of one matrix of the result. Where the result is too small to share out and
 * the depth is great, the depth is cut into slices as well, whose sums a second pass adds in order.
 * Slices, stripes and dots follow from the op's shapes alone, since they decide the order of
 * summation. Everything else may follow strides and threads.
 */
#include "lower/cpu/contraction/integer_product.h"
#include "lower/cpu/contraction/routine.h"

enum {
    /* A result with fewer elements than this leaves most lanes of a tile idle, so it uses dot
     * products. */
    LEAST_TILED_ELEMENTS = 16,
    /* Below this depth, the final sum across lanes costs as much as stripes save. */
    LEAST_STRIPED_DEPTH = 128,
    /* How many rows of a transposed product are transposed back at a time, on the stack. */
    TURNED_ROWS = 64,
    /* Limits on slicing, which keep the slices' sums small and the second pass negligible. */
    MOST_SLICED_ELEMENTS = 4096,
    LEAST_SLICE_DEPTH = 1024,
    MOST_SLICES = 16,
    /* Each slice restarts the stream of loads. So a thin result that threads can already share
     * is sliced only if the slices stay this deep. */
    LEAST_SHARED_STRIPES = 512,
    LEAST_STRIPED_SLICE_DEPTH = 4096,
    /* Bounds the sums that a thread keeps for an epilogue; packing then costs about 1%. */
    MOST_UNIT_ROWS = 86 * SMI_TILE_ROWS,
    /* The cost of starting a unit, in multiply-adds. */
    UNIT_COST = 4096,
    /* The extra cost of an element when threads split a row between them. The next kernel splits
     * the tensor by whole rows, so the element must then move to another core's cache. */
    SHARED_ROW_COST = 16,
};

typedef struct {
    int64_t length, a_stride, b_stride;
} batch_axis;

typedef struct {
    smi_contraction contraction;
    smi_gemm whole;  /* one matrix of the batch, without addresses */
    bool transposed; /* a few columns are computed as rows, with the operands exchanged */
    int64_t element_size;
    int batch_rank;
    batch_axis batch[SM_MAX_RANK];
    int64_t matrices, slices, slice_depth;
    int64_t unit_rows, unit_columns, row_units, column_units;
} matmul;

/* Where a unit's blocks belong in the whole result. */
typedef struct {
    const smi_worker *worker;
    char *result; /* the whole of it, or NULL if blocks go to the epilogue */
    int64_t matrix, row, column;
} placement;

/* Delivers, or stores, the transpose of a block that has all the rows of a transposed product. */
static void store_transposed(const placement *place, const smi_block *block) {
    const matmul *plan = place->worker->state;
    const smi_product_kernels *kernels = plan->whole.kernels;
    int64_t width = block->row_count;
    int64_t first = place->matrix * plan->whole.columns + place->column + block->first_column;
    smi_lines lines = {block->products, kernels->dtype, 1, block->row_stride};
    if (place->result) {
        kernels->copy(place->result + first * width * plan->element_size, width, &lines,
                      block->column_count, width);
        return;
    }
    for (int64_t done = 0; done < block->column_count; done += TURNED_ROWS) {
        union {
            float narrow[TURNED_ROWS * SMI_FEW_ROWS];
            double wide[TURNED_ROWS * SMI_FEW_ROWS];
        } turned;
        int64_t count = SMI_MIN(TURNED_ROWS, block->column_count - done);
        smi_lines part = smi_lines_from(lines, done, 0);
        kernels->copy(&turned, width, &part, count, width);
        smi_contraction_deliver(place->worker,
                                &(smi_block){first + done, count, 0, width, &turned, width});
    }
}

static void deliver(void *context, const smi_block *block) {
    const placement *place = context;
    const matmul *plan = place->worker->state;
    if (plan->transposed) {
        store_transposed(place, block);
        return;
    }
    smi_block moved = *block;
    moved.first_row += place->matrix * plan->whole.rows + place->row;
    moved.first_column += place->column;
    smi_contraction_deliver(place->worker, &moved);
}

static void locate_operands(const matmul *plan, const smi_cpu_frame *frame, int64_t matrix,
                            smi_gemm *gemm) {
    smi_strided a = plan->contraction.kernel->operands[0];
    smi_strided b = plan->contraction.kernel->operands[1];
    for (int axis = plan->batch_rank - 1; axis >= 0; axis--) {
        int64_t index = matrix % plan->batch[axis].length;
        matrix /= plan->batch[axis].length;
        a.offset += index * plan->batch[axis].a_stride;
        b.offset += index * plan->batch[axis].b_stride;
    }
    gemm->a.data = smi_operand_data(plan->transposed ? &b : &a, frame);
    gemm->b.data = smi_operand_data(plan->transposed ? &a : &b, frame);
}

static int64_t result_bytes(const matmul *plan) {
    return plan->matrices * plan->whole.rows * plan->whole.columns * plan->element_size;
}

/* Units are numbered by rows first, so that a thread tends to get the rows of a tensor that it had
 * in the kernel before. */
static void multiply_unit(const smi_worker *worker, int64_t unit) {
    const matmul *plan = worker->state;
    int64_t column = unit % plan->column_units * plan->unit_columns;
    unit /= plan->column_units;
    int64_t row = unit % plan->row_units * plan->unit_rows;
    unit /= plan->row_units;
    int64_t matrix = unit % plan->matrices, slice = unit / plan->matrices;
    int64_t k = slice * plan->slice_depth;

    smi_gemm gemm = plan->whole;
    char *result =
        plan->slices > 1 ? worker->shared + slice * result_bytes(plan) : worker->destination;
    placement place = {worker, result, matrix, row, column};
    if (result && (!plan->transposed || gemm.rows == 1))
        gemm.c =
            result + ((matrix * gemm.rows + row) * gemm.c_stride + column) * plan->element_size;
    gemm.context = &place;
    locate_operands(plan, worker->frame, matrix, &gemm);
    gemm.a = smi_lines_from(gemm.a, row, k);
    gemm.b = smi_lines_from(gemm.b, column, k);
    gemm.rows = SMI_MIN(plan->unit_rows, gemm.rows - row);
    gemm.columns = SMI_MIN(plan->unit_columns, gemm.columns - column);
    gemm.depth = SMI_MIN(plan->slice_depth, gemm.depth - k);
    if (gemm.kernels)
        smi_gemm_run(&gemm, worker->own);
    else
        smi_integer_product_run(&gemm, worker->own);
}

static void add_slices(const smi_worker *worker, int64_t unit) {
    (void)unit;
    const matmul *plan = worker->state;
    const smi_strided *result = plan->contraction.kernel->results;
    int64_t bytes = result_bytes(plan), count = bytes / plan->element_size;
    smi_add_slices(plan->whole.kernels, worker->shared, worker->shared + bytes, plan->slices - 1,
                   count);
    int64_t columns = result->dims[result->rank - 1];
    smi_contraction_deliver(worker,
                            &(smi_block){0, count / columns, 0, columns, worker->shared, columns});
}

/* What a unit of this size costs for each step of depth, in multiply-adds. */
static int64_t step_cost(int64_t rows, int64_t columns) {
    return rows * columns + SMI_COPY_WORK * (rows + columns);
}

static void run(const void *state, const smi_cpu_frame *frame) {
    const matmul *plan = state;
    int64_t units = plan->slices * plan->matrices * plan->row_units * plan->column_units;
    int64_t work = step_cost(plan->unit_rows, plan->unit_columns) * plan->slice_depth + UNIT_COST;
    smi_contraction_spread(plan, frame, units, work, multiply_unit);
    if (plan->slices > 1)
        smi_contraction_spread(plan, frame, 1, 1, add_slices);
}

static void describe(const smi_kernel *kernel, smi_isa isa, matmul *plan) {
    const smi_strided *a = &kernel->operands[0], *b = &kernel->operands[1];
    int last = a->rank - 1;
    plan->whole = (smi_gemm){
        .kernels = smi_dtype_in(a->dtype, SMI_FLOAT) ? smi_gemm_kernels(isa, a->dtype) : NULL,
        .rows = a->dims[last - 1],
        .columns = b->dims[last],
        .depth = a->dims[last],
        .a = {NULL, a->dtype, a->strides[last - 1], a->strides[last]},
        .b = {NULL, b->dtype, b->strides[last], b->strides[last - 1]},
        .deliver = deliver,
    };
    plan->element_size =
        plan->whole.kernels ? plan->whole.kernels->element_size : (int64_t)sm_dtype_size(a->dtype);
    plan->matrices = 1;
    for (int axis = 0; axis < last - 1; axis++) {
        if (a->dims[axis] > 1)
            plan->batch[plan->batch_rank++] =
                (batch_axis){a->dims[axis], a->strides[axis], b->strides[axis]};
        plan->matrices *= a->dims[axis];
    }
}

static void choose_order_of_summation(matmul *plan) {
    smi_gemm *whole = &plan->whole;
    int64_t elements = whole->rows * whole->columns, slices = 1;
    if (whole->kernels) {
        /* A batch may be folded into many rows, and stripes suit only a few. */
        bool thin = plan->matrices == 1 && SMI_MIN(whole->rows, whole->columns) <= SMI_FEW_ROWS;
        if (elements < LEAST_TILED_ELEMENTS && whole->depth >= SMI_LEAST_DOT_DEPTH)
            whole->order = SMI_SUM_BY_DOTS;
        else if (thin && whole->depth >= LEAST_STRIPED_DEPTH)
            whole->order = SMI_SUM_IN_STRIPES;
        int64_t least_depth = whole->order == SMI_SUM_IN_STRIPES && elements >= LEAST_SHARED_STRIPES
                                  ? LEAST_STRIPED_SLICE_DEPTH
                                  : LEAST_SLICE_DEPTH;
        while (plan->matrices * elements <= MOST_SLICED_ELEMENTS && slices < MOST_SLICES &&
               whole->depth >= 2 * slices * least_depth)
            slices *= 2;
    }
    plan->slices = slices;
    plan->slice_depth =
        slices > 1 ? smi_next_multiple(smi_divide_up(whole->depth, slices), 16) : whole->depth;
}

/* If the matrices of a batch share their right operand and their rows are evenly spaced, they
 * are treated as one taller matrix. */
static void fold_batch(matmul *plan) {
    smi_gemm *whole = &plan->whole;
    for (; plan->batch_rank > 0; plan->batch_rank--) {
        batch_axis axis = plan->batch[plan->batch_rank - 1];
        if (axis.b_stride != 0 ||
            (whole->rows > 1 && axis.a_stride != whole->rows * whole->a.line_stride))
            return;
        if (whole->rows == 1)
            whole->a.line_stride = axis.a_stride;
        whole->rows *= axis.length;
        plan->matrices /= axis.length;
    }
}

static void transpose(matmul *plan) {
    smi_gemm *whole = &plan->whole;
    smi_lines a = whole->a;
    int64_t columns = whole->columns;
    whole->a = whole->b;
    whole->b = a;
    whole->columns = whole->rows;
    whole->rows = columns;
    plan->transposed = true;
}

/* The work of the busiest thread, if units have this size. */
static double cost_of_split(const matmul *plan, int64_t rows, int64_t columns, int threads) {
    const smi_gemm *whole = &plan->whole;
    int64_t across = smi_divide_up(whole->columns, columns);
    int64_t units = plan->slices * plan->matrices * smi_divide_up(whole->rows, rows) * across;
    int64_t share = smi_divide_up(units, threads);
    bool owns_rows = share % across == 0; /* and so has narrow last units too */
    int64_t width = owns_rows ? smi_divide_up(whole->columns, across) : columns;
    double each = (double)step_cost(rows, width) * (double)plan->slice_depth + UNIT_COST;
    return (double)share * (each + (owns_rows ? 0 : (double)(rows * width) * SHARED_ROW_COST));
}

/* Starts from the coarsest split that fits the caches, tries those near it, and takes the one
 * whose busiest thread has the least work. */
static void choose_units(matmul *plan, int threads) {
    const smi_gemm *whole = &plan->whole;
    int64_t width = whole->kernels ? whole->kernels->panel_width : SMI_ALIGNMENT;
    int64_t most_columns = whole->columns;
    smi_gemm slice = *whole;
    slice.depth = plan->slice_depth;
    if (whole->kernels && !smi_gemm_streams(whole))
        most_columns = smi_gemm_sweep_columns(&slice);
    int64_t least_down = smi_divide_up(whole->rows, MOST_UNIT_ROWS);
    int64_t least_across = smi_divide_up(whole->columns, most_columns);
    double best = 0;
    plan->unit_rows = plan->unit_columns = 1;
    for (int64_t across = least_across; across < least_across + threads; across++) {
        for (int64_t down = least_down; down < least_down + threads; down++) {
            int64_t rows = smi_next_multiple(smi_divide_up(whole->rows, down), SMI_TILE_ROWS);
            int64_t columns = smi_next_multiple(smi_divide_up(whole->columns, across), width);
            rows = SMI_MIN(rows, whole->rows);
            columns = SMI_MIN(columns, whole->columns);
            double time = cost_of_split(plan, rows, columns, threads);
            if (best > 0 && time >= best)
                continue;
            best = time;
            plan->unit_rows = rows;
            plan->unit_columns = columns;
        }
    }
    plan->row_units = smi_divide_up(whole->rows, plan->unit_rows);
    plan->column_units = smi_divide_up(whole->columns, plan->unit_columns);
}

sm_status smi_cpu_prepare_matmul(const smi_kernel *kernel, const smi_cpu_target *target,
                                 smi_cpu_routine *routine) {
    matmul plan = {0};
    describe(kernel, target->isa, &plan);
    choose_order_of_summation(&plan);
    if (plan.whole.order != SMI_SUM_BY_DOTS)
        fold_batch(&plan);
    if (plan.whole.order == SMI_SUM_IN_STRIPES ? plan.whole.columns < plan.whole.rows
                                               : plan.whole.columns == 1 && plan.whole.kernels)
        transpose(&plan);
    plan.whole.c_stride = plan.whole.columns;
    choose_units(&plan, target->thread_count);

    smi_gemm unit = plan.whole;
    unit.rows = plan.unit_rows;
    unit.columns = plan.unit_columns;
    unit.depth = plan.slice_depth;
    plan.contraction.thread_bytes =
        unit.kernels ? smi_gemm_scratch_bytes(&unit, true) : SMI_INTEGER_PRODUCT_SCRATCH_BYTES;
    if (plan.slices > 1)
        smi_reserve(&plan.contraction.shared_bytes, plan.slices * result_bytes(&plan));
    return smi_contraction_prepare(kernel, target, &plan, sizeof plan, run, routine);
}
