/* Random draws, composed from Philox's bits.
 *
 * An element's bits are Philox of (its row-major position, the counter, the seed). A draw that
 * needs a second, independent word for each element sets the top bit of the position.
 */
#include "tensor/random/draw.h"

#include "base/float_mode.h"
#include "device_arena/api/random.h"
#include "tensor/ops/compose.h"

#include <float.h>
#include <math.h>
#include <stepmark/random.h>

/* Dropout's word is a first word under a seed of its own. */
typedef enum { FIRST_WORD, SECOND_WORD, DROPOUT_WORD } word;

static smi_node *random_bits(smi_call *call, smi_type shape, sm_dtype dtype, word which) {
    smi_builder *builder = &call->builder;
    shape.dtype = SM_U64;
    smi_node *index = smi_build(builder, SMI_OP_IOTA, shape, 0, NULL, 0, NULL);
    if (which == SECOND_WORD)
        index = smi_binary_constant(builder, SMI_OP_OR, index, 0x1p63);
    sm_random_state state = smi_call_random_state(call);
    smi_scalar_role role = SMI_ROLE_RANDOM_SEED;
    if (which == DROPOUT_WORD) {
        role = SMI_ROLE_DROPOUT_SEED;
        state.seed = smi_call_dropout_seed(call);
    }
    return smi_philox(builder, dtype, index,
                      smi_scalar(builder, SM_U64, state.counter, SMI_ROLE_RANDOM_COUNTER),
                      smi_scalar(builder, SM_U64, state.seed, role));
}

/* The top bits of a word, as many as the float holds exactly, as a fraction. Setting the lowest of
 * them, if `open`, keeps it away from 0 as it is from 1. */
static smi_node *fraction(smi_call *call, smi_type type, word which, bool open) {
    smi_builder *builder = &call->builder;
    bool wide = type.dtype == SM_F64;
    int digits = wide ? DBL_MANT_DIG : FLT_MANT_DIG;
    smi_node *bits = random_bits(call, type, wide ? SM_U64 : SM_U32, which);
    bits = smi_binary_constant(builder, SMI_OP_SHIFT_RIGHT, bits, (wide ? 64 : 32) - digits);
    if (open)
        bits = smi_binary_constant(builder, SMI_OP_OR, bits, 1);
    /* Processors convert signed integers faster. */
    smi_node *whole =
        smi_convert(builder, smi_bitcast(builder, bits, wide ? SM_I64 : SM_I32), type.dtype);
    return smi_binary_constant(builder, SMI_OP_MULTIPLY, whole, ldexp(1, -digits));
}

/* Elements of a float type of 32 or 64 bits, spread evenly over [0, 1). */
static smi_node *draw_unit(smi_call *call, smi_type type) {
    return fraction(call, type, FIRST_WORD, false);
}

smi_node *smi_draw_for_dropout(smi_call *call, smi_type type) {
    return fraction(call, type, DROPOUT_WORD, false);
}

sm_tensor smi_draw_return(smi_call *call, smi_node *result) {
    sm_tensor tensor = smi_call_wrap(call, result);
    if (call->builder.status == SM_OK)
        smi_call_count_draw(call);
    return smi_call_return_wrapped(call, tensor);
}

/* Begins a draw of the user's dtype and shape. `*type` is what it is computed in. */
static bool begin_draw(smi_call *call, sm_device *device, sm_dtype dtype, smi_dtype_set allowed,
                       sm_dims shape, smi_type *type) {
    if (!smi_call_device(call, device) ||
        !smi_build_try(&call->builder, smi_type_from_dims(dtype, shape, type)) ||
        !smi_build_try(&call->builder, smi_dtype_require(dtype, allowed)))
        return false;
    type->dtype = smi_computed_dtype(dtype);
    return true;
}

static double rounded(sm_dtype dtype, double value) {
    return smi_bits_to_double(dtype, smi_bits_from_double(dtype, value));
}

/* The float just below a finite one. */
static double float_below(sm_dtype dtype, double value) {
    if (value > 0)
        return smi_bits_to_double(dtype, smi_bits_from_double(dtype, value) - 1);
    return smi_bits_to_double(dtype, smi_bits_from_double(dtype, -fabs(value)) + 1);
}

static smi_node *uniform(smi_call *call, smi_type type, sm_dtype dtype, double low, double high) {
    smi_builder *builder = &call->builder;
    double least = rounded(dtype, low), bound = rounded(dtype, high);
    if (!(low <= high) || !isfinite(rounded(type.dtype, bound - least)))
        return smi_build_fail(builder, SM_ERROR_ARGUMENT,
                              "expected low <= high, a finite %s apart, got %g and %g",
                              sm_dtype_name(dtype), low, high);
    smi_node *spread = smi_multiply(builder, draw_unit(call, type),
                                    smi_number(builder, type.dtype, bound - least));
    smi_node *value = smi_add(builder, spread, smi_number(builder, type.dtype, least));
    /* Rounding could otherwise reach the bound. */
    double greatest = least < bound ? float_below(dtype, bound) : least;
    value = smi_binary(builder, SMI_OP_MINIMUM, value, smi_number(builder, type.dtype, greatest));
    return smi_convert(builder, value, dtype);
}

sm_tensor sm_random_uniform(sm_device *device, sm_dtype dtype, sm_dims shape, double low,
                            double high) {
    smi_call call;
    smi_call_begin(&call, "random_uniform");
    smi_type type;
    bool ready = begin_draw(&call, device, dtype, SMI_FLOAT, shape, &type);
    smi_float_mode callers = smi_float_mode_reset();
    smi_node *value = ready ? uniform(&call, type, dtype, low, high) : NULL;
    smi_float_mode_restore(&callers);
    return smi_draw_return(&call, value);
}

/* By the Box-Muller transform. */
static smi_node *normal(smi_call *call, smi_type type, double mean, double deviation) {
    smi_builder *builder = &call->builder;
    if (!isfinite(mean) || !isfinite(deviation) || deviation < 0)
        return smi_build_fail(builder, SM_ERROR_ARGUMENT,
                              "expected a finite mean and a finite deviation >= 0, got %g and %g",
                              mean, deviation);
    smi_node *logarithm = smi_unary(builder, SMI_OP_LOG, fraction(call, type, FIRST_WORD, true));
    smi_node *radius = smi_unary(builder, SMI_OP_SQRT,
                                 smi_binary_constant(builder, SMI_OP_MULTIPLY, logarithm, -2));
    smi_node *angle = smi_binary_constant(builder, SMI_OP_MULTIPLY,
                                          fraction(call, type, SECOND_WORD, false), 2 * M_PI);
    smi_node *standard = smi_multiply(builder, radius, smi_unary(builder, SMI_OP_COS, angle));
    smi_node *spread = smi_multiply(builder, standard, smi_number(builder, type.dtype, deviation));
    return smi_add(builder, spread, smi_number(builder, type.dtype, mean));
}

sm_tensor sm_random_normal(sm_device *device, sm_dtype dtype, sm_dims shape, double mean,
                           double deviation) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "random_normal");
    smi_type type;
    bool ready = begin_draw(&call, device, dtype, SMI_FLOAT, shape, &type);
    smi_node *value = ready ? normal(&call, type, mean, deviation) : NULL;
    return smi_draw_return(&call, smi_convert(builder, value, dtype));
}

static smi_node *low_half(smi_builder *builder, smi_node *x) {
    return smi_binary_constant(builder, SMI_OP_AND, x, UINT32_MAX);
}

static smi_node *high_half(smi_builder *builder, smi_node *x) {
    return smi_binary_constant(builder, SMI_OP_SHIFT_RIGHT, x, 32);
}

/* The upper 64 bits of the product of two u64s. */
static smi_node *multiply_high(smi_builder *builder, smi_node *a, smi_node *b) {
    smi_node *a0 = low_half(builder, a), *a1 = high_half(builder, a);
    smi_node *b0 = low_half(builder, b), *b1 = high_half(builder, b);
    smi_node *first = smi_add(builder, smi_multiply(builder, a1, b0),
                              high_half(builder, smi_multiply(builder, a0, b0)));
    smi_node *second = smi_add(builder, smi_multiply(builder, a0, b1), low_half(builder, first));
    smi_node *carries = smi_add(builder, high_half(builder, first), high_half(builder, second));
    return smi_add(builder, smi_multiply(builder, a1, b1), carries);
}

/* The whole part of `count` times a fraction of 128 bits: whatever the count, no integer is more
 * likely than another by over 2^-64 of its chance. */
static smi_node *below(smi_call *call, smi_type type, smi_node *count) {
    smi_builder *builder = &call->builder;
    smi_node *upper = random_bits(call, type, SM_U64, FIRST_WORD);
    smi_node *lower = random_bits(call, type, SM_U64, SECOND_WORD);
    smi_node *middle = smi_multiply(builder, upper, count);
    smi_node *sum = smi_add(builder, middle, multiply_high(builder, lower, count));
    smi_node *carry = smi_convert(builder, smi_binary(builder, SMI_OP_LESS, sum, middle), SM_U64);
    return smi_add(builder, multiply_high(builder, upper, count), carry);
}

static bool holds(sm_dtype dtype, int64_t value) {
    return (double)value >= smi_bits_to_double(dtype, smi_bits_lowest(dtype)) &&
           (double)value <= smi_bits_to_double(dtype, smi_bits_highest(dtype));
}

static smi_node *integers(smi_call *call, smi_type type, int64_t low, int64_t high) {
    smi_builder *builder = &call->builder;
    if (low >= high || !holds(type.dtype, low) || !holds(type.dtype, high - 1))
        return smi_build_fail(builder, SM_ERROR_ARGUMENT,
                              "expected a range of %s that is not empty, got [%lld, %lld)",
                              sm_dtype_name(type.dtype), (long long)low, (long long)high);
    smi_node *count = smi_scalar(builder, SM_U64, (uint64_t)high - (uint64_t)low, SMI_ROLE_USER);
    smi_node *least = smi_scalar(builder, SM_U64, (uint64_t)low, SMI_ROLE_USER);
    return smi_convert(builder, smi_add(builder, below(call, type, count), least), type.dtype);
}

sm_tensor sm_random_integers(sm_device *device, sm_dtype dtype, sm_dims shape, int64_t low,
                             int64_t high) {
    smi_call call;
    smi_call_begin(&call, "random_integers");
    smi_type type;
    bool ready = begin_draw(&call, device, dtype, SMI_INTEGER, shape, &type);
    return smi_draw_return(&call, ready ? integers(&call, type, low, high) : NULL);
}

sm_tensor sm_random_bernoulli(sm_tensor probability, sm_dims shape) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "random_bernoulli");
    smi_node *chance =
        smi_widen(builder, smi_require(builder, smi_call_operand(&call, probability), SMI_FLOAT));
    smi_type type;
    if (!chance || !smi_build_try(builder, smi_type_from_dims(chance->dtype, shape, &type)))
        return smi_draw_return(&call, NULL);
    chance = smi_broadcast(builder, chance, type.rank, type.dims);
    return smi_draw_return(&call, smi_binary(builder, SMI_OP_LESS, draw_unit(&call, type), chance));
}

/* A row with a NaN, or with only -inf, has no class to draw. Looking up one that does not exist
 * makes the run report that, as it would a bad label. */
static smi_node *fault_without_classes(smi_builder *builder, smi_node *logits, smi_node *drawn,
                                       smi_axes last) {
    smi_node *greatest = smi_reduce(builder, SMI_OP_REDUCE_MAX, logits, last);
    smi_node *has_class =
        smi_binary(builder, SMI_OP_LESS, smi_constant_like(builder, greatest, -INFINITY), greatest);
    smi_node *place = smi_convert(builder, smi_unary(builder, SMI_OP_NOT, has_class), SM_I64);
    smi_node *checked = smi_gather(builder, drawn, last, &place);
    if (checked)
        smi_origin_name_call(&checked->origin, "random_categorical, of NaN or only -inf");
    return checked;
}

/* The class whose logit is greatest once Gumbel noise, -log(-log(u)), is added to each. */
static smi_node *categorical(smi_call *call, smi_node *logits) {
    smi_builder *builder = &call->builder;
    smi_type type = smi_node_type(logits);
    if (type.rank == 0 || type.dims[type.rank - 1] == 0)
        return smi_build_fail(builder, SM_ERROR_SHAPE,
                              "expected logits [..., classes] with a class or more, got %s",
                              smi_type_name(type).text);
    smi_node *logarithm = smi_unary(builder, SMI_OP_LOG, fraction(call, type, FIRST_WORD, true));
    smi_node *noise = smi_unary(builder, SMI_OP_LOG, smi_unary(builder, SMI_OP_NEGATE, logarithm));
    smi_axes last = 1U << (type.rank - 1);
    smi_node *scores = smi_subtract(builder, logits, noise);
    smi_node *drawn = smi_arg_extreme(builder, SMI_OP_REDUCE_MAX, scores, last);
    return smi_squeeze(builder, fault_without_classes(builder, logits, drawn, last), last);
}

sm_tensor sm_random_categorical(sm_tensor logits) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "random_categorical");
    smi_node *node =
        smi_widen(builder, smi_require(builder, smi_call_operand(&call, logits), SMI_FLOAT));
    return smi_draw_return(&call, node ? categorical(&call, node) : NULL);
}
