/* Filled tensors, ranges, triangles and grids. */
#include "base/float_mode.h"
#include "base/limits.h"
#include "tensor/ops/arguments.h"

#include <math.h>
#include <stepmark/ops.h>

/* Zeros and ones are the library's constants; any other value is the user's. */
typedef struct {
    double value;
    bool baked;
} filling;

static smi_node *fill(smi_builder *builder, smi_type type, filling with) {
    if (with.baked)
        return smi_constant(builder, type, smi_bits_from_double(type.dtype, with.value));
    return smi_broadcast(builder, smi_number(builder, type.dtype, with.value), type.rank,
                         type.dims);
}

/* Starts a call that has no operand, and checks the type of its result. */
static bool begin(smi_call *call, const char *name, sm_device *device, sm_dtype dtype,
                  sm_dims shape, smi_type *type) {
    smi_builder *builder = smi_call_begin(call, name);
    return smi_call_device(call, device) &&
           smi_build_try(builder, smi_type_from_dims(dtype, shape, type));
}

static sm_tensor filled(const char *name, sm_device *device, sm_dtype dtype, sm_dims shape,
                        filling with) {
    smi_call call;
    smi_type type;
    bool sound = begin(&call, name, device, dtype, shape, &type);
    return smi_call_return(&call, sound ? fill(&call.builder, type, with) : NULL);
}

static sm_tensor filled_like(const char *name, sm_tensor x, filling with) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, name);
    smi_node *like = smi_call_operand(&call, x);
    return smi_call_return(&call, like ? fill(builder, smi_node_type(like), with) : NULL);
}

sm_tensor sm_zeros(sm_device *device, sm_dtype dtype, sm_dims shape) {
    return filled("zeros", device, dtype, shape, (filling){0, .baked = true});
}

sm_tensor sm_ones(sm_device *device, sm_dtype dtype, sm_dims shape) {
    return filled("ones", device, dtype, shape, (filling){1, .baked = true});
}

sm_tensor sm_full(sm_device *device, sm_dtype dtype, sm_dims shape, double value) {
    return filled("full", device, dtype, shape, (filling){value, .baked = false});
}

sm_tensor sm_zeros_like(sm_tensor x) {
    return filled_like("zeros_like", x, (filling){0, .baked = true});
}

sm_tensor sm_ones_like(sm_tensor x) {
    return filled_like("ones_like", x, (filling){1, .baked = true});
}

sm_tensor sm_full_like(sm_tensor x, double value) {
    return filled_like("full_like", x, (filling){value, .baked = false});
}

sm_tensor sm_empty(sm_device *device, sm_dtype dtype, sm_dims shape) {
    return filled("empty", device, dtype, shape, (filling){0, .baked = true});
}

sm_tensor sm_empty_like(sm_tensor x) {
    return filled_like("empty_like", x, (filling){0, .baked = true});
}

/* 0 to count - 1, in any number. */
static smi_node *count_up(smi_builder *builder, sm_dtype dtype, int64_t count) {
    smi_type type = {smi_counting_dtype(count), 1, &count};
    return smi_convert(builder, smi_coordinates(builder, type, 0), dtype);
}

/* start + multiples * step, for a float. */
static smi_node *progression(smi_builder *builder, smi_node *multiples, double start, double step) {
    if (!multiples)
        return NULL;
    return smi_fma(builder, multiples, smi_number(builder, multiples->dtype, step),
                   smi_number(builder, multiples->dtype, start));
}

static smi_node *integer_range(smi_builder *builder, sm_dtype dtype, double start, double step,
                               int64_t count) {
    if (step != floor(step))
        return smi_build_fail(builder, SM_ERROR_ARGUMENT,
                              "step is %g; expected a whole number for %s", step,
                              sm_dtype_name(dtype));
    smi_node *first = smi_number(builder, dtype, count > 0 ? start : 0);
    if (count > 0 && !smi_number(builder, dtype, start + (double)(count - 1) * step))
        return NULL;

    /* With both ends in range, wrapping arithmetic is exact even if the step is not in range. */
    uint64_t stride = smi_bits_from_double(SM_U64, fabs(step));
    uint64_t bits = smi_bits_from_integer(dtype, (int64_t)(step < 0 ? 0 - stride : stride));
    smi_node *offsets = smi_multiply(builder, count_up(builder, dtype, count),
                                     smi_scalar(builder, dtype, bits, SMI_ROLE_USER));
    return smi_add(builder, first, offsets);
}

static smi_node *range(smi_builder *builder, sm_dtype dtype, double start, double stop,
                       double step) {
    if (!smi_build_try(builder, smi_dtype_require(dtype, SMI_NUMBER)))
        return NULL;
    if (!isfinite(start) || !isfinite(stop) || !isfinite(step) || step == 0)
        return smi_build_fail(
            builder, SM_ERROR_ARGUMENT,
            "got %g to %g by %g; expected finite numbers, and a step that is not 0", start, stop,
            step);
    bool empty = step > 0 ? start >= stop : start <= stop;
    double count = empty ? 0 : fmax(1, ceil((stop - start) / step));
    if (count > (double)SMI_MAX_ELEMENTS)
        return smi_build_fail(builder, SM_ERROR_LIMIT,
                              "%g to %g by %g has %g elements; expected at most %.0f", start, stop,
                              step, count, (double)SMI_MAX_ELEMENTS);
    if (smi_dtype_in(dtype, SMI_INTEGER))
        return integer_range(builder, dtype, start, step, (int64_t)count);
    smi_node *steps = count_up(builder, smi_dtype_promote(dtype, SM_F32), (int64_t)count);
    return smi_convert(builder, progression(builder, steps, start, step), dtype);
}

sm_tensor sm_arange(sm_device *device, sm_dtype dtype, double start, double stop, double step) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "arange");
    bool sound = smi_call_device(&call, device);
    smi_float_mode callers = smi_float_mode_reset();
    smi_node *values = sound ? range(builder, dtype, start, stop, step) : NULL;
    smi_float_mode_restore(&callers);
    return smi_call_return(&call, values);
}

/* Each half is measured from its own end, so both ends are exact and the errors symmetric. */
static smi_node *spaced(smi_builder *builder, smi_type type, double start, double stop,
                        int64_t intervals) {
    if (!smi_build_try(builder, smi_dtype_require(type.dtype, SMI_FLOAT)))
        return NULL;
    /* Halving first keeps the difference finite. With one interval, every point is an end. */
    double step = intervals > 1 ? (stop / 2 - start / 2) / (double)intervals * 2 : 0;
    sm_dtype wide = smi_dtype_promote(type.dtype, SM_F32);
    smi_node *from_start = count_up(builder, smi_counting_dtype(type.dims[0]), type.dims[0]);
    smi_node *from_stop =
        smi_binary_constant(builder, SMI_OP_SUBTRACT, from_start, (double)intervals);
    smi_node *first_half =
        smi_binary_constant(builder, SMI_OP_LESS_EQUAL, from_start, floor((double)intervals / 2));
    smi_node *points =
        smi_select(builder, first_half,
                   progression(builder, smi_convert(builder, from_start, wide), start, step),
                   progression(builder, smi_convert(builder, from_stop, wide), stop, step));
    return smi_convert(builder, points, type.dtype);
}

sm_tensor sm_linspace(sm_device *device, sm_dtype dtype, double start, double stop, int64_t count,
                      bool endpoint) {
    smi_call call;
    smi_type type;
    bool sound = begin(&call, "linspace", device, dtype, (sm_dims){1, &count}, &type);
    smi_float_mode callers = smi_float_mode_reset();
    smi_node *values = sound ? spaced(&call.builder, type, start, stop, count - endpoint) : NULL;
    smi_float_mode_restore(&callers);
    return smi_call_return(&call, values);
}

typedef enum { ON_DIAGONAL, ON_OR_BELOW, ON_OR_ABOVE } diagonal_side;

/* Which elements of a matrix with these two lengths lie on that side of a diagonal. */
static smi_node *diagonal_mask(smi_builder *builder, const int64_t *dims, int64_t diagonal,
                               diagonal_side side) {
    smi_type type = {smi_counting_dtype(SMI_MAX(dims[0], dims[1])), 2, dims};
    smi_node *offsets =
        smi_subtract(builder, smi_coordinates(builder, type, 1), smi_coordinates(builder, type, 0));
    smi_node *chosen =
        smi_number(builder, type.dtype, (double)SMI_MAX(-dims[0], SMI_MIN(diagonal, dims[1])));
    switch (side) {
    case ON_DIAGONAL: break;
    case ON_OR_BELOW: return smi_binary(builder, SMI_OP_LESS_EQUAL, offsets, chosen);
    case ON_OR_ABOVE: return smi_binary(builder, SMI_OP_LESS_EQUAL, chosen, offsets);
    }
    return smi_binary(builder, SMI_OP_EQUAL, offsets, chosen);
}

sm_tensor sm_eye(sm_device *device, sm_dtype dtype, int64_t rows, int64_t columns,
                 int64_t diagonal) {
    smi_call call;
    smi_type type;
    if (!begin(&call, "eye", device, dtype, SM_DIMS(rows, columns), &type))
        return smi_call_return(&call, NULL);
    smi_node *mask =
        diagonal_mask(&call.builder, (int64_t[]){rows, columns}, diagonal, ON_DIAGONAL);
    return smi_call_return(&call, smi_convert(&call.builder, mask, dtype));
}

static sm_tensor triangle(const char *name, sm_tensor x, int64_t diagonal, diagonal_side side) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, name);
    smi_node *node = smi_call_operand(&call, x);
    if (!smi_check_least_rank(builder, node, 2))
        return smi_call_return(&call, NULL);
    smi_node *mask = diagonal_mask(builder, smi_node_dims(node) + node->rank - 2, diagonal, side);
    return smi_call_return(&call,
                           smi_select(builder, mask, node, smi_constant_like(builder, node, 0)));
}

sm_tensor sm_tril(sm_tensor x, int64_t diagonal) {
    return triangle("tril", x, diagonal, ON_OR_BELOW);
}

sm_tensor sm_triu(sm_tensor x, int64_t diagonal) {
    return triangle("triu", x, diagonal, ON_OR_ABOVE);
}

sm_status sm_meshgrid(size_t count, const sm_tensor *vectors, bool cartesian, sm_tensor *grids) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "meshgrid");
    smi_node *nodes[SM_MAX_RANK] = {0};
    if (count == 0)
        return smi_call_end(&call);
    if (!smi_check_rank(builder, count) || !smi_call_operands(&call, count, vectors, nodes))
        return smi_call_return_all(&call, count, NULL, grids);

    int rank = (int)count;
    for (int i = 0; i < rank; i++) {
        if (nodes[i]->rank != 1)
            smi_build_fail(builder, SM_ERROR_SHAPE, "got %s; expected a vector",
                           SMI_TYPE_OF(nodes[i]));
        int axis = cartesian && rank > 1 && i < 2 ? 1 - i : i;
        nodes[i] = smi_expand(builder, nodes[i], smi_axis_range(0, rank) & ~(1U << axis));
    }
    smi_broadcast_together(builder, count, nodes);
    return smi_call_return_all(&call, count, nodes, grids);
}
