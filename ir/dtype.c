/* The dtype table, promotion, and conversions of single elements. */
#include "ir/dtype.h"

#include "base/error.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Elements and the canonical graph encoding are little-endian."
#endif

static const struct {
    const char *name;
    size_t size;
    int fraction_bits; /* of a float */
} dtypes[SMI_DTYPE_END] = {
    [SM_BOOL] = {"bool", 1},   [SM_U8] = {"u8", 1},        [SM_U16] = {"u16", 2},
    [SM_U32] = {"u32", 4},     [SM_U64] = {"u64", 8},      [SM_I8] = {"i8", 1},
    [SM_I16] = {"i16", 2},     [SM_I32] = {"i32", 4},      [SM_I64] = {"i64", 8},
    [SM_F16] = {"f16", 2, 10}, [SM_BF16] = {"bf16", 2, 7}, [SM_F32] = {"f32", 4, 23},
    [SM_F64] = {"f64", 8, 52},
};

const char *sm_dtype_name(sm_dtype dtype) {
    return (unsigned)dtype < SMI_DTYPE_END ? dtypes[dtype].name : NULL;
}

size_t sm_dtype_size(sm_dtype dtype) {
    return (unsigned)dtype < SMI_DTYPE_END ? dtypes[dtype].size : 0;
}

sm_status smi_dtype_require(sm_dtype dtype, smi_dtype_set set) {
    if (smi_dtype_in(dtype, set))
        return SM_OK;
    if (!sm_dtype_name(dtype))
        return smi_fail(SM_ERROR_DTYPE, "%d is not a dtype", (int)dtype);
    char expected[6 * SMI_DTYPE_END] = "";
    int length = 0;
    for (int other = 0; other < SMI_DTYPE_END; other++)
        if (smi_dtype_in((sm_dtype)other, set))
            length += snprintf(expected + length, sizeof expected - (size_t)length, "%s%s",
                               length ? ", " : "", dtypes[other].name);
    return smi_fail(SM_ERROR_DTYPE, "got dtype %s; expected %s%s", sm_dtype_name(dtype),
                    set & (set - 1) ? "one of " : "", expected);
}

sm_dtype smi_dtype_promote(sm_dtype a, sm_dtype b) {
    /* Dtypes are numbered bool, unsigned, signed, float, and each kind by width. */
    sm_dtype lesser = SMI_MIN(a, b), greater = SMI_MAX(a, b);
    if (lesser == greater || lesser == SM_BOOL)
        return greater;
    if (lesser == SM_F16 && greater == SM_BF16)
        return SM_F32;
    if (!smi_dtype_in(lesser, SMI_UNSIGNED) || !smi_dtype_in(greater, SMI_SIGNED))
        return greater;
    /* A signed integer holds an unsigned one only at twice its width. */
    return lesser == SM_U64 ? SM_F64 : SMI_MAX(greater, (sm_dtype)(lesser - SM_U8 + SM_I16));
}

static uint64_t all_ones(sm_dtype dtype) {
    return UINT64_MAX >> (64 - 8 * dtypes[dtype].size);
}

static uint64_t sign_bit(sm_dtype dtype) {
    return all_ones(dtype) / 2 + 1;
}

static uint64_t infinity_bits(sm_dtype dtype) {
    return sign_bit(dtype) - (UINT64_C(1) << dtypes[dtype].fraction_bits);
}

/* The exponent of a float's least normal number. */
static int least_exponent(sm_dtype dtype) {
    return 1 - (int)(infinity_bits(dtype) >> dtypes[dtype].fraction_bits) / 2;
}

/* The float nearest to magnitude * 2^exponent, with ties to even. It uses integers alone, so the
 * thread's rounding mode and flushing to zero play no part. */
static inline uint64_t nearest_float(sm_dtype dtype, uint64_t magnitude, int exponent) {
    if (magnitude == 0)
        return 0;
    int fraction_bits = dtypes[dtype].fraction_bits, least = least_exponent(dtype);
    int binade = SMI_MAX(exponent + 63 - __builtin_clzll(magnitude), least);
    int dropped = binade - fraction_bits - exponent;
    if (dropped >= 64)
        return 0;
    uint64_t whole = dropped > 0 ? magnitude >> dropped : magnitude << -dropped;
    uint64_t rest = dropped > 0 ? magnitude << (64 - dropped) : 0;
    whole += (rest | (whole & 1)) > UINT64_C(1) << 63;
    /* A normal number's leading bit, or a carry, adds itself to the exponent field. */
    uint64_t bits = ((uint64_t)(binade - least) << fraction_bits) + whole;
    return SMI_MIN(bits, infinity_bits(dtype));
}

static inline uint64_t convert_float(sm_dtype from, sm_dtype to, uint64_t bits) {
    int fraction_bits = dtypes[from].fraction_bits;
    uint64_t sign = bits & sign_bit(from) ? sign_bit(to) : 0;
    uint64_t magnitude = bits & (sign_bit(from) - 1);
    if (magnitude >= infinity_bits(from)) {
        uint64_t is_nan = magnitude > infinity_bits(from);
        return sign | infinity_bits(to) | is_nan << (dtypes[to].fraction_bits - 1);
    }
    uint64_t binade = SMI_MAX(magnitude >> fraction_bits, 1) - 1;
    return sign | nearest_float(to, magnitude - (binade << fraction_bits),
                                (int)binade + least_exponent(from) - fraction_bits);
}

static uint64_t integer_from_double(sm_dtype dtype, double value) {
    if (isnan(value))
        return 0;
    uint64_t lowest = smi_bits_lowest(dtype), highest = smi_bits_highest(dtype);
    if (value <= smi_bits_to_double(dtype, lowest))
        return lowest;
    if (value >= smi_bits_to_double(dtype, highest))
        return highest;
    return value < 0 ? (uint64_t)(int64_t)value & all_ones(dtype) : (uint64_t)value;
}

uint64_t smi_bits_from_double(sm_dtype dtype, double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (dtype == SM_F32)
        return convert_float(SM_F64, SM_F32, bits);
    if (dtype == SM_F64)
        return bits;
    if (dtype == SM_BOOL)
        return bits << 1 != 0;
    return smi_dtype_in(dtype, SMI_HALF) ? convert_float(SM_F64, dtype, bits)
                                         : integer_from_double(dtype, value);
}

uint64_t smi_bits_from_integer(sm_dtype dtype, int64_t value) {
    if (smi_dtype_in(dtype, SMI_INTEGER))
        return (uint64_t)value & all_ones(dtype);
    if (!smi_dtype_in(dtype, SMI_FLOAT))
        return value != 0;
    return value < 0 ? sign_bit(dtype) | nearest_float(dtype, 0 - (uint64_t)value, 0)
                     : nearest_float(dtype, (uint64_t)value, 0);
}

double smi_bits_to_double(sm_dtype dtype, uint64_t bits) {
    if (smi_dtype_in(dtype, SMI_SIGNED))
        bits = smi_bits_from_integer(SM_F64, smi_bits_to_signed(dtype, bits));
    else if (!smi_dtype_in(dtype, SMI_FLOAT))
        bits = nearest_float(SM_F64, bits, 0);
    else if (dtype != SM_F64)
        bits = convert_float(dtype, SM_F64, bits);
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

int64_t smi_bits_to_signed(sm_dtype dtype, uint64_t bits) {
    return (int64_t)((bits ^ sign_bit(dtype)) - sign_bit(dtype));
}

uint64_t smi_bits_load(sm_dtype dtype, const void *element) {
    uint64_t bits = 0;
    memcpy(&bits, element, dtypes[dtype].size);
    return bits;
}

void smi_bits_store(sm_dtype dtype, void *element, uint64_t bits) {
    memcpy(element, &bits, dtypes[dtype].size);
}

uint64_t smi_bits_lowest(sm_dtype dtype) {
    if (smi_dtype_in(dtype, SMI_FLOAT))
        return sign_bit(dtype) | infinity_bits(dtype);
    return smi_dtype_in(dtype, SMI_SIGNED) ? sign_bit(dtype) : 0;
}

uint64_t smi_bits_highest(sm_dtype dtype) {
    if (smi_dtype_in(dtype, SMI_FLOAT))
        return infinity_bits(dtype);
    if (dtype == SM_BOOL)
        return 1;
    return smi_dtype_in(dtype, SMI_SIGNED) ? sign_bit(dtype) - 1 : all_ones(dtype);
}
