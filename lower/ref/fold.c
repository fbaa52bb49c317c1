/* The ops that run along axes: reductions, scans, sorting and the matrix product. Floats are
 * accumulated in double, from first to last, and rounded at the end. */
#include "lower/ref/evaluate.h"

#include <math.h>

/* The state of a fold: `bits` for integers and for extremes, otherwise `real`. */
typedef struct {
    smi_op combiner;
    sm_dtype dtype;
    bool is_real;
    uint64_t bits;
    double real;
} accumulator;

static accumulator accumulator_for(smi_op combiner, sm_dtype dtype) {
    bool is_arithmetic = combiner == SMI_OP_ADD || combiner == SMI_OP_MULTIPLY;
    return (accumulator){.combiner = combiner,
                         .dtype = dtype,
                         .is_real = is_arithmetic && smi_dtype_in(dtype, SMI_FLOAT),
                         .bits = smi_op_identity(combiner, dtype),
                         .real = combiner == SMI_OP_MULTIPLY};
}

static void accumulate(accumulator *fold, uint64_t bits) {
    if (!fold->is_real)
        fold->bits = smi_ref_element(fold->combiner, fold->dtype, fold->dtype, fold->bits, bits, 0);
    else if (fold->combiner == SMI_OP_ADD)
        fold->real += smi_bits_to_double(fold->dtype, bits);
    else
        fold->real *= smi_bits_to_double(fold->dtype, bits);
}

static uint64_t accumulated(const accumulator *fold) {
    return fold->is_real ? smi_ref_round(fold->dtype, fold->real) : fold->bits;
}

void smi_ref_reduce(const smi_ref_run *run) {
    smi_ref_array source = smi_ref_operand(run, 0);
    smi_type type = run->node.type;
    int64_t reduced_dims[SM_MAX_RANK];
    for (int axis = 0; axis < type.rank; axis++)
        reduced_dims[axis] =
            smi_axes_has((smi_axes)run->node.attributes[0], axis) ? source.type.dims[axis] : 1;
    smi_type reduced = {type.dtype, type.rank, reduced_dims};

    int64_t outer[SM_MAX_RANK] = {0}, inner[SM_MAX_RANK] = {0};
    for (int64_t at = 0, size = smi_type_size(type); at < size; at++) {
        accumulator fold = accumulator_for(smi_op_combiner(run->node.op), type.dtype);
        int64_t first = smi_ref_position(source.type, outer);
        for (int64_t left = smi_type_size(reduced); left > 0; left--) {
            accumulate(&fold, smi_ref_load(&source, first + smi_ref_position(source.type, inner)));
            smi_ref_advance(reduced, inner);
        }
        smi_ref_store(&run->result, at, accumulated(&fold));
        smi_ref_advance(type, outer);
    }
}

/* The elements along one axis, with the other coordinates fixed. */
typedef struct {
    int64_t first, stride, length;
} line;

static void for_each_line(const smi_ref_run *run, void (*visit)(const smi_ref_run *, line)) {
    int64_t strides[SM_MAX_RANK];
    smi_type type = smi_ref_operand(run, 0).type;
    smi_type_strides(type, strides);
    int64_t axis = run->node.attributes[0], size = smi_type_size(type);
    int64_t stride = strides[axis], length = type.dims[axis];
    for (int64_t outer = 0; outer < size; outer += stride * length)
        for (int64_t inner = 0; inner < stride; inner++)
            visit(run, (line){outer + inner, stride, length});
}

static void scan_line(const smi_ref_run *run, line along) {
    smi_ref_array source = smi_ref_operand(run, 0);
    accumulator fold = accumulator_for(smi_op_combiner(run->node.op), source.type.dtype);
    for (int64_t index = 0; index < along.length; index++) {
        int64_t at = along.first + index * along.stride;
        accumulate(&fold, smi_ref_load(&source, at));
        smi_ref_store(&run->result, at, accumulated(&fold));
    }
}

void smi_ref_scan(const smi_ref_run *run) {
    for_each_line(run, scan_line);
}

static bool sorts_before(sm_dtype dtype, uint64_t a, uint64_t b) {
    if (smi_dtype_in(dtype, SMI_FLOAT) && isnan(smi_bits_to_double(dtype, b)))
        return !isnan(smi_bits_to_double(dtype, a));
    return smi_ref_element(SMI_OP_LESS, dtype, SM_BOOL, a, b, 0);
}

/* Whether the element at index `later` must come before the one at `earlier`. */
static bool overtakes(const smi_ref_array *source, line along, bool descending, int64_t later,
                      int64_t earlier) {
    uint64_t a = smi_ref_load(source, along.first + later * along.stride);
    uint64_t b = smi_ref_load(source, along.first + earlier * along.stride);
    return descending ? sorts_before(source->type.dtype, b, a)
                      : sorts_before(source->type.dtype, a, b);
}

/* A merge sort, from runs of one element upward. The order lies in the scratch memory. */
static const int64_t *order_of(const smi_ref_run *run, line along) {
    smi_ref_array source = smi_ref_operand(run, 0);
    bool descending = run->node.attributes[1];
    int64_t *order = run->scratch, *merged = order + along.length;
    for (int64_t index = 0; index < along.length; index++)
        order[index] = index;
    for (int64_t width = 1; width < along.length; width *= 2) {
        for (int64_t start = 0; start < along.length; start += 2 * width) {
            int64_t middle = SMI_MIN(start + width, along.length);
            int64_t end = SMI_MIN(middle + width, along.length);
            for (int64_t left = start, right = middle, to = start; to < end; to++) {
                bool takes_right =
                    left == middle || (right < end && overtakes(&source, along, descending,
                                                                order[right], order[left]));
                merged[to] = order[takes_right ? right++ : left++];
            }
        }
        int64_t *spare = order;
        order = merged;
        merged = spare;
    }
    return order;
}

static void sort_line(const smi_ref_run *run, line along) {
    const int64_t *order = order_of(run, along);
    for (int64_t index = 0; index < along.length; index++)
        smi_ref_store(&run->result, along.first + index * along.stride, (uint64_t)order[index]);
}

void smi_ref_argsort(const smi_ref_run *run) {
    for_each_line(run, sort_line);
}

static void take_first_of_line(const smi_ref_run *run, line along) {
    smi_ref_array source = smi_ref_operand(run, 0);
    smi_ref_array values = smi_ref_result(run, 0), positions = smi_ref_result(run, 1);
    const int64_t *order = order_of(run, along);
    int64_t k = run->node.attributes[2], inner = along.first % along.stride;
    int64_t first = (along.first - inner) / along.length * k + inner;
    for (int64_t index = 0; index < k; index++) {
        uint64_t value = smi_ref_load(&source, along.first + order[index] * along.stride);
        smi_ref_store(&values, first + index * along.stride, value);
        smi_ref_store(&positions, first + index * along.stride, (uint64_t)order[index]);
    }
}

void smi_ref_top_k(const smi_ref_run *run) {
    for_each_line(run, take_first_of_line);
}

static uint64_t dot(const smi_ref_array *a, line row, const smi_ref_array *b, line column) {
    sm_dtype dtype = a->type.dtype;
    accumulator sum = accumulator_for(SMI_OP_ADD, dtype);
    for (int64_t index = 0; index < row.length; index++) {
        uint64_t x = smi_ref_load(a, row.first + index * row.stride);
        uint64_t y = smi_ref_load(b, column.first + index * column.stride);
        if (sum.is_real)
            sum.real += smi_bits_to_double(dtype, x) * smi_bits_to_double(dtype, y);
        else
            accumulate(&sum, smi_ref_element(SMI_OP_MULTIPLY, dtype, dtype, x, y, 0));
    }
    return accumulated(&sum);
}

void smi_ref_matmul(const smi_ref_run *run) {
    smi_ref_array a = smi_ref_operand(run, 0), b = smi_ref_operand(run, 1);
    int rank = a.type.rank;
    int64_t rows = a.type.dims[rank - 2], depth = a.type.dims[rank - 1];
    int64_t columns = b.type.dims[rank - 1];
    for (int64_t at = 0, size = smi_type_size(run->node.type); at < size; at++) {
        int64_t matrix = at / (rows * columns);
        line row = {at / columns * depth, 1, depth};
        line column = {matrix * depth * columns + at % columns, columns, depth};
        smi_ref_store(&run->result, at, dot(&a, row, &b, column));
    }
}
