/* The folds of every dtype but f32, and the choice among all folds. */
#include "lower/cpu/fold.h"

#include "base/compiler.h"
#include "lower/math/scalar.h"

#define SUM(a, b) ((a) + (b))

#define DEFINE_LINES(name, type, combine)                                                          \
    static void name##_lines(void *totals, const void *values, int64_t width, int64_t count) {     \
        for (const type *line = values; count > 0; line += SMI_MIN(width, count), count -= width)  \
            for (int64_t at = 0; at < SMI_MIN(width, count); at++)                                 \
                ((type *)totals)[at] = (type)combine(((type *)totals)[at], line[at]);              \
    }

/* For a fold whose order cannot be seen in its result. */
#define DEFINE_EXACT(name, type, combine)                                                          \
    DEFINE_LINES(name, type, combine)                                                              \
    static void name##_rows(void *results, const void *values, int64_t rows, int64_t length) {     \
        for (int64_t row = 0; row < rows; row++) {                                                 \
            const type *elements = (const type *)values + row * length;                            \
            type total = elements[0];                                                              \
            for (int64_t at = 1; at < length; at++)                                                \
                total = (type)combine(total, elements[at]);                                        \
            ((type *)results)[row] = total;                                                        \
        }                                                                                          \
    }

#define X(T, type, ...)                                                                            \
    DEFINE_EXACT(sum_##T, type, SUM) DEFINE_EXACT(product_##T, type, SMI_WRAPPING_PRODUCT)
SMI_UNSIGNED_TYPES(X)
#undef X
#define X(T, type, ...)                                                                            \
    DEFINE_EXACT(maximum_##T, type, SMI_MAX) DEFINE_EXACT(minimum_##T, type, SMI_MIN)
SMI_INTEGER_TYPES(X)
#undef X
DEFINE_EXACT(maximum_F64, double, smi_scalar_maximum)
DEFINE_EXACT(minimum_F64, double, smi_scalar_minimum)
DEFINE_LINES(sum_F64, double, SUM)
DEFINE_LINES(product_F64, double, SMI_WRAPPING_PRODUCT)

SMI_INLINE void fold_real_rows(double *results, const double *values, int64_t rows, int64_t length,
                               bool product) {
    void (*lines)(void *, const void *, int64_t, int64_t) =
        product ? product_F64_lines : sum_F64_lines;
    int64_t stripes = smi_fold_stripes(rows, length, true);
    for (int64_t row = 0; row < rows; row++) {
        double totals[SMI_FOLD_ROW_STRIPES];
        for (int64_t stripe = 0; stripe < stripes; stripe++)
            totals[stripe] = product ? 1 : 0;
        lines(totals, values + row * length, stripes, length);
        for (int64_t half = stripes / 2; half > 0; half /= 2)
            lines(totals, totals + half, half, half);
        results[row] = totals[0];
    }
}

static void sum_F64_rows(void *results, const void *values, int64_t rows, int64_t length) {
    fold_real_rows(results, values, rows, length, false);
}

static void product_F64_rows(void *results, const void *values, int64_t rows, int64_t length) {
    fold_real_rows(results, values, rows, length, true);
}

#define FOLD(name)                                                                                 \
    { name##_lines, name##_rows }
#define FOLDS(wrapping, ordered)                                                                   \
    {                                                                                              \
        FOLD(sum_##wrapping), FOLD(product_##wrapping), FOLD(maximum_##ordered),                   \
            FOLD(minimum_##ordered)                                                                \
    }

const smi_fold *smi_fold_find(smi_isa isa, smi_op op, sm_dtype dtype) {
    static const smi_fold portable[SMI_DTYPE_END][4] = {
        [SM_BOOL] = FOLDS(U8, U8),  [SM_U8] = FOLDS(U8, U8),    [SM_U16] = FOLDS(U16, U16),
        [SM_U32] = FOLDS(U32, U32), [SM_U64] = FOLDS(U64, U64), [SM_I8] = FOLDS(U8, I8),
        [SM_I16] = FOLDS(U16, I16), [SM_I32] = FOLDS(U32, I32), [SM_I64] = FOLDS(U64, I64),
        [SM_F64] = FOLDS(F64, F64),
    };
#define X(name) smi_fold_f32_##name,
    static const smi_fold *const own[] = {SMI_ISAS(X)};
#undef X
    int which = op == SMI_OP_ADD ? 0 : op == SMI_OP_MULTIPLY ? 1 : op == SMI_OP_MAXIMUM ? 2 : 3;
    return dtype == SM_F32 ? &own[isa][which] : &portable[dtype][which];
}
