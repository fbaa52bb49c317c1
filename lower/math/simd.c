/* The elementwise routines that are worth building for each instruction set: f32, its conversions,
 * and the integer ops of random draws and index checks. */
#include "lower/math/elementwise.h"

#include "lower/math/integer.h"
#include "lower/math/philox.h"
#include "lower/math/vector_math.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#define EACH_VECTOR(statement)                                                                     \
    _Pragma("GCC unroll 4") for (size_t at = 0; at < SMI_GROUP; at += SMI_LANES) {                 \
        statement;                                                                                 \
    }

#define A smi_floats_load(first + at * sizeof(float))
#define B smi_floats_load(second + at * sizeof(float))
#define C smi_floats_load(third + at * sizeof(float))

/* op, expression of the vectors A, B and C */
#define F32_OPS(X)                                                                                 \
    X(ADD, A + B)                                                                                  \
    X(SUBTRACT, A - B)                                                                             \
    X(MULTIPLY, (A) * (B))                                                                         \
    X(DIVIDE, A / B)                                                                               \
    X(FMA, smi_floats_fma(A, B, C))                                                                \
    X(MAXIMUM, smi_floats_maximum(A, B))                                                           \
    X(MINIMUM, smi_floats_minimum(A, B))                                                           \
    X(NEGATE, -A)                                                                                  \
    X(ABS, smi_floats_abs(A))                                                                      \
    X(FLOOR, smi_floats_floor(A))                                                                  \
    X(ROUND, smi_floats_round(A))                                                                  \
    X(SQRT, smi_floats_sqrt(A))                                                                    \
    X(EXP, smi_floats_exp(A))                                                                      \
    X(EXPM1, smi_floats_expm1(A))                                                                  \
    X(LOG, smi_floats_log(A))                                                                      \
    X(LOG1P, smi_floats_log1p(A))                                                                  \
    X(POW, smi_floats_pow(A, B))                                                                   \
    X(SIN, smi_floats_sin(A))                                                                      \
    X(COS, smi_floats_cos(A))                                                                      \
    X(TANH, smi_floats_tanh(A))                                                                    \
    X(ERF, smi_floats_erf(A))

#define DEFINE_F32(name, expression)                                                               \
    SMI_DEFINE_BY_GROUP(name, float,                                                               \
                        EACH_VECTOR(smi_floats_store(result + at * sizeof(float), expression)))

#define X(op, expression) DEFINE_F32(op##_F32, expression)
F32_OPS(X)
#undef X

/* first op, second op, whether swapped, expression */
#define PAIRS_AFTER(X, op, value)                                                                  \
    X(op, ADD, 0, (value) + C)                                                                     \
    X(op, SUBTRACT, 0, (value)-C)                                                                  \
    X(op, SUBTRACT, 1, C - (value))                                                                \
    X(op, MULTIPLY, 0, (value)*C)                                                                  \
    X(op, MAXIMUM, 0, smi_floats_maximum(value, C))
#define PAIRS(X)                                                                                   \
    PAIRS_AFTER(X, ADD, A + B)                                                                     \
    PAIRS_AFTER(X, SUBTRACT, A - B)                                                                \
    PAIRS_AFTER(X, MULTIPLY, (A) * (B))                                                            \
    PAIRS_AFTER(X, DIVIDE, A / B)

#define X(first, second, swapped, expression) DEFINE_F32(first##_##second##_##swapped, expression)
PAIRS(X)
#undef X

#define X(first, second, swapped, expression)                                                      \
    {SMI_OP_##first, SMI_OP_##second, swapped, first##_##second##_##swapped},
const smi_pair_entry SMI_ISA_SYMBOL(smi_pairs)[] = {PAIRS(X){0}};
#undef X

/* op, operand's dtype and type, result's dtype and type, expression of the elements a and b */
#define LANE_OPS(X)                                                                                \
    X(EQUAL, F32, float, BOOL, uint8_t, a == b)                                                    \
    X(LESS, F32, float, BOOL, uint8_t, a < b)                                                      \
    X(LESS_EQUAL, F32, float, BOOL, uint8_t, a <= b)                                               \
    X(CONVERT, F32, float, BOOL, uint8_t, a != 0)                                                  \
    X(CONVERT, U32, uint32_t, F32, float, a)                                                       \
    X(SHIFT_RIGHT, U32, uint32_t, U32, uint32_t, SMI_UNSIGNED_SHIFT_RIGHT((uint32_t) -, 32, a, b)) \
    X(EQUAL, U64, uint64_t, BOOL, uint8_t, a == b)                                                 \
    X(LESS, I64, int64_t, BOOL, uint8_t, a < b)                                                    \
    X(LESS_EQUAL, I64, int64_t, BOOL, uint8_t, a <= b)

#define X(op, from, type, to, result_type, expression)                                             \
    SMI_DEFINE_BY_LANE(op##_##from##_##to, result_type, type, expression)
LANE_OPS(X)
#undef X

/* GCC would widen a vector of bytes lane by lane. */
SMI_INLINE smi_ints load_bytes(const char *address) {
#if SMI_LANES == 16
    return (smi_ints)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)address));
#elif SMI_LANES == 8
    return (smi_ints)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)address));
#elif defined(__x86_64__)
    int bytes;
    memcpy(&bytes, address, sizeof bytes);
    __m128i zero = _mm_setzero_si128();
    return (smi_ints)_mm_unpacklo_epi16(_mm_unpacklo_epi8(_mm_cvtsi32_si128(bytes), zero), zero);
#else
    uint8_t __attribute__((vector_size(SMI_LANES))) bytes;
    memcpy(&bytes, address, sizeof bytes);
    return __builtin_convertvector(bytes, smi_ints);
#endif
}

DEFINE_F32(select_words, smi_floats_select(-load_bytes(first + at), B, C))
DEFINE_F32(widen_u8, __builtin_convertvector(load_bytes(first + at), smi_floats))
DEFINE_F32(convert_i32, __builtin_convertvector((smi_ints)A, smi_floats))

SMI_INLINE smi_words load_halves(const char *address, size_t at) {
    smi_halves narrow;
    memcpy(&narrow, address + at * sizeof(uint16_t), sizeof narrow);
    return smi_halves_widen(narrow);
}

SMI_INLINE void store_halves(char *address, size_t at, smi_words words) {
    smi_halves narrow = smi_halves_narrow(words);
    memcpy(address + at * sizeof(uint16_t), &narrow, sizeof narrow);
}

#define DEFINE_HALF(half)                                                                          \
    DEFINE_F32(widen_##half, smi_floats_from_##half(load_halves(first, at)))                       \
    SMI_DEFINE_BY_GROUP(narrow_##half, uint16_t,                                                   \
                        EACH_VECTOR(store_halves(result, at, smi_floats_to_##half(A))))
DEFINE_HALF(f16)
DEFINE_HALF(bf16)

#define DEFINE_TRUNCATION(name, type, least, greatest)                                             \
    typedef type name##_lanes __attribute__((vector_size(sizeof(type) * SMI_LANES), aligned(1)));  \
    SMI_DEFINE_BY_GROUP(                                                                           \
        name, type,                                                                                \
        EACH_VECTOR(*(name##_lanes *)(result + at * sizeof(type)) = __builtin_convertvector(       \
                        smi_floats_to_ints(A, least, greatest), name##_lanes)))
DEFINE_TRUNCATION(truncate_u8, uint8_t, 0, UINT8_MAX)
DEFINE_TRUNCATION(truncate_i8, int8_t, INT8_MIN, INT8_MAX)
DEFINE_TRUNCATION(truncate_i32, int32_t, INT32_MIN, INT32_MAX)

SMI_INLINE void philox_group(uint64_t *results, const char *indices, const char *counters,
                             const char *seeds) {
    for (size_t at = 0; at < SMI_GROUP * sizeof(uint64_t); at += sizeof(smi_word_pairs)) {
        smi_word_pairs index = (smi_word_pairs)smi_floats_load(indices + at);
        smi_word_pairs words =
            smi_pairs_philox(index, index >> 32, (smi_word_pairs)smi_floats_load(counters + at),
                             (smi_word_pairs)smi_floats_load(seeds + at));
        smi_floats_store((char *)results + at, (smi_floats)words);
    }
}

SMI_INLINE void philox_words(char *result, const char *indices, const char *counters,
                             const char *seeds) {
    uint64_t wide[SMI_GROUP];
    philox_group(wide, indices, counters, seeds);
    for (int lane = 0; lane < SMI_GROUP; lane++)
        ((uint32_t *)result)[lane] = (uint32_t)wide[lane];
}

SMI_DEFINE_BY_GROUP(philox_u64, uint64_t, philox_group((uint64_t *)result, first, second, third))
SMI_DEFINE_BY_GROUP(philox_u32, uint32_t, philox_words(result, first, second, third))

#define F32_ENTRY(op, expression) {SMI_OP_##op, SM_F32, SM_F32, op##_F32},
#define LANE_ENTRY(op, from, type, to, ...) {SMI_OP_##op, SM_##from, SM_##to, op##_##from##_##to},

const smi_elementwise_entry SMI_ISA_SYMBOL(smi_elementwise)[] = {
    F32_OPS(F32_ENTRY) LANE_OPS(LANE_ENTRY) /* and the rest: */
    {SMI_OP_SELECT, SM_U32, SM_U32, select_words},
    {SMI_OP_CONVERT, SM_U8, SM_F32, widen_u8},
    {SMI_OP_CONVERT, SM_I32, SM_F32, convert_i32},
    {SMI_OP_CONVERT, SM_F16, SM_F32, widen_f16},
    {SMI_OP_CONVERT, SM_BF16, SM_F32, widen_bf16},
    {SMI_OP_CONVERT, SM_F32, SM_F16, narrow_f16},
    {SMI_OP_CONVERT, SM_F32, SM_BF16, narrow_bf16},
    {SMI_OP_CONVERT, SM_F32, SM_U8, truncate_u8},
    {SMI_OP_CONVERT, SM_F32, SM_I8, truncate_i8},
    {SMI_OP_CONVERT, SM_F32, SM_I32, truncate_i32},
    {SMI_OP_PHILOX, SM_U64, SM_U32, philox_u32},
    {SMI_OP_PHILOX, SM_U64, SM_U64, philox_u64},
    {0},
};
