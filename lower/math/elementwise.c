/* The elementwise routines that are built once for all instruction sets, and the choice among all
 * routines. A conversion widens exactly to i64, u64 or f64, and narrows from there. */
#include "lower/math/elementwise.h"

#include "lower/math/integer.h"
#include "lower/math/scalar.h"

/* For an expression that is too slow to spend on the rest of a group. */
#define DEFINE_COSTLY(name, result_type, type, expression)                                         \
    SMI_DEFINE_BY_GROUP(name, result_type,                                                         \
                        SMI_COMPUTE_LANES((result_type *)result, SMI_MIN(count, SMI_GROUP),        \
                                          result_type, type, type, expression))

#define WIDTH(type) (8 * (int)sizeof(type))
#define MASK_OF(type) (type) - /* as integer.h takes it */

static uint64_t unsigned_power(uint64_t base, uint64_t exponent) {
    uint64_t power = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1)
            power *= base;
    return power;
}

static uint64_t signed_power(int64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    return unsigned_power((uint64_t)base, (uint64_t)exponent);
}

/* Rounds to the neighbour whose last bit is set, so that rounding on to a half type is as good as
 * rounding once. */
static float real_to_odd(double x) {
    float nearest = (float)x;
    if (isnan(x) || nearest == x)
        return nearest;
    uint32_t bits;
    memcpy(&bits, &nearest, sizeof bits);
    bits = (bits - (fabsf(nearest) > fabs(x))) | 1U;
    memcpy(&nearest, &bits, sizeof bits);
    return nearest;
}

static float unsigned_to_odd(uint64_t x) {
    const uint64_t low = 0x7FF; /* the most bits that an f64 can lose */
    return real_to_odd((double)(x >> 53 && x & low ? (x & ~low) | (low + 1) : x));
}

static float signed_to_odd(int64_t x) {
    return x < 0 ? -unsigned_to_odd(-(uint64_t)x) : unsigned_to_odd((uint64_t)x);
}

/* Each list is expanded twice, to define the routines and to enter them in the table.
 *   how, op, operand's dtype and type, result's dtype and type, expression */
#define UNSIGNED_OPS(T, type, least, greatest)                                                     \
    ROW(CHEAP, BITCAST, T, type, T, type, a)                                                       \
    ROW(CHEAP, NEGATE, T, type, T, type, -a)                                                       \
    ROW(CHEAP, ABS, T, type, T, type, a)                                                           \
    ROW(CHEAP, NOT, T, type, T, type, ~a)                                                          \
    ROW(CHEAP, ADD, T, type, T, type, a + b)                                                       \
    ROW(CHEAP, SUBTRACT, T, type, T, type, a - b)                                                  \
    ROW(CHEAP, MULTIPLY, T, type, T, type, SMI_WRAPPING_PRODUCT(a, b))                             \
    ROW(COSTLY, DIVIDE, T, type, T, type, SMI_UNSIGNED_DIVIDE(MASK_OF(type), a, b))                \
    ROW(COSTLY, REMAINDER, T, type, T, type, SMI_UNSIGNED_REMAINDER(MASK_OF(type), a, b))          \
    ROW(COSTLY, POW, T, type, T, type, unsigned_power(a, b))                                       \
    ROW(CHEAP, AND, T, type, T, type, (a) & (b))                                                   \
    ROW(CHEAP, OR, T, type, T, type, a | b)                                                        \
    ROW(CHEAP, XOR, T, type, T, type, a ^ b)                                                       \
    ROW(COSTLY, SHIFT_LEFT, T, type, T, type, SMI_SHIFT_LEFT(MASK_OF(type), WIDTH(type), a, b))    \
    ROW(COSTLY, SHIFT_RIGHT, T, type, T, type,                                                     \
        SMI_UNSIGNED_SHIFT_RIGHT(MASK_OF(type), WIDTH(type), a, b))                                \
    ROW(CHEAP, EQUAL, T, type, BOOL, uint8_t, a == b)                                              \
    ROW(CHOICE, SELECT, T, type, T, type, c ^ ((b ^ c) & -(type)a))

#define SIGNED_OPS(T, type, least, greatest)                                                       \
    ROW(CHEAP, ABS, T, type, T, type, a < 0 ? -(uint64_t)a : (uint64_t)a)                          \
    ROW(COSTLY, DIVIDE, T, type, T, type,                                                          \
        SMI_SIGNED_DIVIDE(MASK_OF(type), a, (type)(0 - (uint64_t)a), b))                           \
    ROW(COSTLY, REMAINDER, T, type, T, type, SMI_SIGNED_REMAINDER(MASK_OF(type), a, b))            \
    ROW(COSTLY, POW, T, type, T, type, signed_power(a, b))                                         \
    ROW(COSTLY, SHIFT_RIGHT, T, type, T, type,                                                     \
        SMI_SIGNED_SHIFT_RIGHT(MASK_OF(type), WIDTH(type), a, b))

#define INTEGER_OPS(T, type, least, greatest)                                                      \
    ROW(CHEAP, MAXIMUM, T, type, T, type, SMI_MAX(a, b))                                           \
    ROW(CHEAP, MINIMUM, T, type, T, type, SMI_MIN(a, b))                                           \
    ROW(CHEAP, LESS, T, type, BOOL, uint8_t, a < b)                                                \
    ROW(CHEAP, LESS_EQUAL, T, type, BOOL, uint8_t, a <= b)                                         \
    ROW(CHEAP, CONVERT, T, type, BOOL, uint8_t, a != 0)                                            \
    ROW(COSTLY, CONVERT, F64, double, T, type,                                                     \
        isnan(a)                  ? 0                                                              \
        : a <= (double)(least)    ? (least)                                                        \
        : a >= (double)(greatest) ? (greatest)                                                     \
                                  : (type)a)

#define WIDENINGS(T, type, least, greatest) ROW(CHEAP, CONVERT, T, type, I64, int64_t, a)
#define NARROWINGS(T, type, least, greatest) ROW(CHEAP, CONVERT, U64, uint64_t, T, type, a)

#define REAL(how, op, expression) ROW(how, op, F64, double, F64, double, expression)

#define OTHER_OPS                                                                                  \
    ROW(CHEAP, NOT, BOOL, uint8_t, BOOL, uint8_t, a ^ 1U)                                          \
    REAL(CHEAP, NEGATE, -a)                                                                        \
    REAL(CHEAP, ABS, fabs(a))                                                                      \
    REAL(COSTLY, FLOOR, floor(a))                                                                  \
    REAL(COSTLY, ROUND, nearbyint(a))                                                              \
    REAL(CHEAP, SQRT, sqrt(a))                                                                     \
    REAL(COSTLY, EXP, exp(a))                                                                      \
    REAL(COSTLY, EXPM1, expm1(a))                                                                  \
    REAL(COSTLY, LOG, log(a))                                                                      \
    REAL(COSTLY, LOG1P, log1p(a))                                                                  \
    REAL(COSTLY, SIN, sin(a))                                                                      \
    REAL(COSTLY, COS, cos(a))                                                                      \
    REAL(COSTLY, TANH, tanh(a))                                                                    \
    REAL(COSTLY, ERF, erf(a))                                                                      \
    REAL(CHEAP, ADD, a + b)                                                                        \
    REAL(CHEAP, SUBTRACT, a - b)                                                                   \
    REAL(CHEAP, MULTIPLY, (a) * (b))                                                               \
    REAL(CHEAP, DIVIDE, a / b)                                                                     \
    REAL(COSTLY, REMAINDER, fmod(a, b))                                                            \
    REAL(COSTLY, MAXIMUM, smi_scalar_maximum(a, b))                                                \
    REAL(COSTLY, MINIMUM, smi_scalar_minimum(a, b))                                                \
    REAL(COSTLY, POW, pow(a, b))                                                                   \
    REAL(COSTLY, ATAN2, atan2(a, b))                                                               \
    REAL(COSTLY, FMA, fma(a, b, c))                                                                \
    ROW(CHEAP, EQUAL, F64, double, BOOL, uint8_t, a == b)                                          \
    ROW(CHEAP, LESS, F64, double, BOOL, uint8_t, a < b)                                            \
    ROW(CHEAP, LESS_EQUAL, F64, double, BOOL, uint8_t, a <= b)                                     \
    ROW(COSTLY, REMAINDER, F32, float, F32, float, fmodf(a, b))                                    \
    ROW(COSTLY, ATAN2, F32, float, F32, float, atan2f(a, b))                                       \
    ROW(CHEAP, CONVERT, F32, float, F64, double, a)                                                \
    ROW(CHEAP, CONVERT, I64, int64_t, F64, double, a)                                              \
    ROW(CHEAP, CONVERT, U64, uint64_t, F64, double, a)                                             \
    ROW(CHEAP, CONVERT, I64, int64_t, F32, float, a)                                               \
    ROW(CHEAP, CONVERT, U64, uint64_t, F32, float, a)                                              \
    ROW(CHEAP, CONVERT, F64, double, F32, float, a)                                                \
    ROW(CHEAP, CONVERT, F64, double, BOOL, uint8_t, a != 0)                                        \
    ROW(COSTLY, CONVERT, I64, int64_t, NO_DTYPE, float, signed_to_odd(a))                          \
    ROW(COSTLY, CONVERT, U64, uint64_t, NO_DTYPE, float, unsigned_to_odd(a))                       \
    ROW(COSTLY, CONVERT, F64, double, NO_DTYPE, float, real_to_odd(a))

#define ALL_OPS                                                                                    \
    SMI_UNSIGNED_TYPES(UNSIGNED_OPS)                                                               \
    SMI_SIGNED_TYPES(SIGNED_OPS)                                                                   \
    SMI_INTEGER_TYPES(INTEGER_OPS)                                                                 \
    SMI_INTEGER_TYPES(WIDENINGS) SMI_UNSIGNED_TYPES(NARROWINGS) OTHER_OPS

#define DEFINE_CHEAP SMI_DEFINE_BY_LANE
#define DEFINE_CHOICE(name, result_type, type, expression)                                         \
    SMI_DEFINE_MIXED(name, type, uint8_t, type, expression)
#define ROW(how, op, from, type, to, result_type, expression)                                      \
    DEFINE_##how(op##_##from##_##to, result_type, type, expression)
ALL_OPS
#undef ROW

#define ROW(how, op, from, type, to, ...) {SMI_OP_##op, SM_##from, SM_##to, op##_##from##_##to},
static const smi_elementwise_entry portable[] = {ALL_OPS{0}};
#undef ROW

static smi_elementwise *search(smi_isa isa, smi_op op, sm_dtype from, sm_dtype to) {
#define X(name) smi_elementwise_##name,
    static const smi_elementwise_entry *const own[] = {SMI_ISAS(X)};
#undef X
    const smi_elementwise_entry *tables[] = {own[isa], portable};
    for (size_t table = 0; table < SMI_COUNT(tables); table++)
        for (const smi_elementwise_entry *entry = tables[table]; entry->routine; entry++)
            if (entry->op == op && entry->from == from && entry->to == to)
                return entry->routine;
    return NULL;
}

/* The unsigned dtype of the same width. */
static sm_dtype unsigned_dtype(sm_dtype dtype) {
    static const sm_dtype by_size[] = {[1] = SM_U8, [2] = SM_U16, [4] = SM_U32, [8] = SM_U64};
    return by_size[sm_dtype_size(dtype)];
}

static smi_elementwise *find_conversion(smi_isa isa, sm_dtype from, sm_dtype to) {
    if (from == SM_BOOL)
        from = SM_U8;
    bool integers = smi_dtype_in(from, SMI_INTEGER) && smi_dtype_in(to, SMI_INTEGER);
    if (from == to || (integers && sm_dtype_size(from) == sm_dtype_size(to)))
        return search(isa, SMI_OP_BITCAST, unsigned_dtype(to), unsigned_dtype(to));
    if (integers && sm_dtype_size(from) == sizeof(uint64_t))
        return search(isa, SMI_OP_CONVERT, SM_U64, unsigned_dtype(to));
    return search(isa, SMI_OP_CONVERT, from, integers && to == SM_U64 ? SM_I64 : to);
}

smi_elementwise *smi_elementwise_find(smi_isa isa, smi_op op, sm_dtype from, sm_dtype to) {
    if (op == SMI_OP_CONVERT)
        return find_conversion(isa, from == SMI_STICKY_F32 ? SM_F32 : from, to);
    smi_elementwise *routine = search(isa, op, from, to);
    bool moves_bits = op == SMI_OP_SELECT || op == SMI_OP_BITCAST;
    if (routine || !(moves_bits || smi_dtype_in(from, SMI_BITWISE)))
        return routine;
    /* Every op for which the sign matters has a routine of its own. */
    sm_dtype bits = unsigned_dtype(from);
    routine = search(isa, op, bits, bits);
    return routine ? routine : search(isa, op, bits, SM_BOOL);
}

sm_dtype smi_conversion_next(smi_isa isa, sm_dtype from, sm_dtype to) {
    if (smi_elementwise_find(isa, SMI_OP_CONVERT, from, to))
        return to;
    if (smi_dtype_in(from, SMI_HALF))
        return SM_F32;
    if (from == SM_F32)
        return SM_F64;
    if (sm_dtype_size(from) == sizeof(uint64_t))
        return SMI_STICKY_F32;
    return sm_dtype_size(from) < sizeof(uint16_t) && from != SM_I8 && smi_dtype_in(to, SMI_HALF)
               ? SM_F32
               : SM_I64;
}
