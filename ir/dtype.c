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
    bool changes_kind = smi_dtype_in(greater, SMI_FLOAT) ? smi_dtype_in(lesser, SMI_INTEGER)
                                                         : smi_dtype_in(lesser, SMI_UNSIGNED) &&
                                                               smi_dtype_in(greater, SMI_SIGNED);
    /* The greater kind holds the lesser only at twice its width. */
    while (changes_kind && greater != SM_F64 && dtypes[greater].size <= dtypes[lesser].size)
        greater = greater == SM_I64 ? SM_F64 : (sm_dtype)(greater + 1);
    return greater;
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

/* The exponent of a half type's least normal number. */
static int least_exponent(sm_dtype dtype) {
    return dtype == SM_F16 ? -14 : -126;
}

static uint64_t half_from_double(sm_dtype dtype, double value) {
    int fraction_bits = dtypes[dtype].fraction_bits;
    uint64_t sign = signbit(value) ? sign_bit(dtype) : 0;
    if (!isfinite(value))
        return sign | infinity_bits(dtype) | (isnan(value) ? 1U << (fraction_bits - 1) : 0);
    int exponent = SMI_MAX(value == 0 ? INT16_MIN : ilogb(value), least_exponent(dtype));
    double units = ldexp(fabs(value), fraction_bits - exponent);
    /* Rounded by hand, so that the caller's rounding mode plays no part. */
    uint64_t whole = (uint64_t)units;
    double rest = units - (double)whole;
    whole += rest > 0.5 || (rest == 0.5 && whole % 2 == 1);
    /* A normal number's leading bit, or a carry, adds itself to the exponent field. */
    uint64_t bits = ((uint64_t)(exponent - least_exponent(dtype)) << fraction_bits) + whole;
    return sign | SMI_MIN(bits, infinity_bits(dtype));
}

static double half_to_double(sm_dtype dtype, uint64_t bits) {
    int fraction_bits = dtypes[dtype].fraction_bits;
    uint64_t magnitude = bits & (sign_bit(dtype) - 1);
    uint64_t binade = SMI_MAX(magnitude >> fraction_bits, 1) - 1;
    double value = ldexp((double)(magnitude - (binade << fraction_bits)),
                         (int)binade + least_exponent(dtype) - fraction_bits);
    if (magnitude >= infinity_bits(dtype))
        value = magnitude == infinity_bits(dtype) ? INFINITY : NAN;
    return bits & sign_bit(dtype) ? -value : value;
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
    if (dtype == SM_F32)
        return smi_bits_load(dtype, &(float){(float)value});
    if (dtype == SM_F64)
        return smi_bits_load(dtype, &value);
    if (dtype == SM_BOOL)
        return value != 0;
    return smi_dtype_in(dtype, SMI_HALF) ? half_from_double(dtype, value)
                                         : integer_from_double(dtype, value);
}

uint64_t smi_bits_from_integer(sm_dtype dtype, int64_t value) {
    if (smi_dtype_in(dtype, SMI_INTEGER))
        return (uint64_t)value & all_ones(dtype);
    if (dtype == SM_F32)
        return smi_bits_load(dtype, &(float){(float)value});
    /* What a double cannot hold is folded into one sticky bit, so a half is rounded only once. */
    const int64_t sticky = 1 << 11, exact = INT64_C(1) << 53;
    if (dtype != SM_F64 && (value > exact || value < -exact) && value % sticky != 0)
        value = (value & -sticky) | sticky;
    return smi_bits_from_double(dtype, (double)value);
}

double smi_bits_to_double(sm_dtype dtype, uint64_t bits) {
    if (dtype == SM_F32) {
        float value;
        memcpy(&value, &bits, sizeof value);
        return value;
    }
    if (dtype == SM_F64) {
        double value;
        memcpy(&value, &bits, sizeof value);
        return value;
    }
    if (smi_dtype_in(dtype, SMI_HALF))
        return half_to_double(dtype, bits);
    if (smi_dtype_in(dtype, SMI_SIGNED))
        return (double)smi_bits_to_signed(dtype, bits);
    return (double)bits;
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
