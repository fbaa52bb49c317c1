/* Single elements: the dtypes as C types, and the ops whose semantics C lacks. */
#ifndef SMI_LOWER_MATH_SCALAR_H
#define SMI_LOWER_MATH_SCALAR_H

#include <math.h>
#include <stdint.h>

/* dtype, C type, least, greatest */
#define SMI_UNSIGNED_TYPES(X)                                                                      \
    X(U8, uint8_t, 0, UINT8_MAX)                                                                   \
    X(U16, uint16_t, 0, UINT16_MAX)                                                                \
    X(U32, uint32_t, 0, UINT32_MAX)                                                                \
    X(U64, uint64_t, 0, UINT64_MAX)
#define SMI_SIGNED_TYPES(X)                                                                        \
    X(I8, int8_t, INT8_MIN, INT8_MAX)                                                              \
    X(I16, int16_t, INT16_MIN, INT16_MAX)                                                          \
    X(I32, int32_t, INT32_MIN, INT32_MAX)                                                          \
    X(I64, int64_t, INT64_MIN, INT64_MAX)
#define SMI_INTEGER_TYPES(X) SMI_UNSIGNED_TYPES(X) SMI_SIGNED_TYPES(X)

/* Wraps in any unsigned type, where C would promote a narrow one to int and overflow. */
#define SMI_WRAPPING_PRODUCT(a, b) (1U * (a) * (b))

static inline double smi_scalar_maximum(double a, double b) {
    return isnan(a) || a > b || (a == b && signbit(b)) ? a : b;
}

static inline double smi_scalar_minimum(double a, double b) {
    return isnan(a) || a < b || (a == b && signbit(a)) ? a : b;
}

#endif
