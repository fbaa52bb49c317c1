/* The folds of f32, in the order that lower/cpu/fold.h sets out. */
#include "lower/cpu/fold.h"

#include "base/compiler.h"
#include "lower/math/vector_math.h"

enum { STRIPES = SMI_FOLD_ROW_STRIPES, VECTORS = STRIPES / SMI_LANES };

#define UNROLLED _Pragma("GCC unroll 16")

SMI_INLINE smi_floats combine(smi_op op, smi_floats a, smi_floats b) {
    if (op == SMI_OP_ADD)
        return a + b;
    if (op == SMI_OP_MULTIPLY)
        return a * b;
    return op == SMI_OP_MAXIMUM ? smi_floats_maximum(a, b) : smi_floats_minimum(a, b);
}

/* Folds `lines` lines into `vectors` whole vectors of totals, which stay in registers. */
SMI_INLINE void fold_strip(smi_op op, float *totals, const float *values, int64_t width,
                           int64_t lines, int64_t vectors) {
    smi_floats held[VECTORS];
    UNROLLED for (int64_t at = 0; at < vectors; at++) {
        held[at] = smi_floats_load(totals + at * SMI_LANES);
    }
    for (int64_t line = 0; line < lines; line++) {
        UNROLLED for (int64_t at = 0; at < vectors; at++) {
            held[at] =
                combine(op, held[at], smi_floats_load(values + line * width + at * SMI_LANES));
        }
    }
    UNROLLED for (int64_t at = 0; at < vectors; at++) {
        smi_floats_store(totals + at * SMI_LANES, held[at]);
    }
}

SMI_INLINE void fold_whole_lines(smi_op op, float *totals, const float *values, int64_t width,
                                 int64_t lines) {
    int64_t at = 0;
    for (; at + STRIPES <= width; at += STRIPES)
        fold_strip(op, totals + at, values + at, width, lines, VECTORS);
    for (; at + SMI_LANES <= width; at += SMI_LANES)
        fold_strip(op, totals + at, values + at, width, lines, 1);
    for (; at < width; at++) {
        smi_floats total = smi_floats_splat(totals[at]);
        for (int64_t line = 0; line < lines; line++)
            total = combine(op, total, smi_floats_splat(values[line * width + at]));
        totals[at] = total[0];
    }
}

SMI_INLINE void fold_lines(smi_op op, float *totals, const float *values, int64_t width,
                           int64_t count) {
    while (count > 0) {
        width = SMI_MIN(width, count); /* the last line may be short */
        int64_t lines = width == STRIPES ? count / STRIPES : width == count ? 1 : count / width;
        fold_whole_lines(op, totals, values, width, lines);
        values += lines * width;
        count -= lines * width;
    }
}

/* Each lane takes a row. */
SMI_INLINE void fold_short_rows(smi_op op, float identity, float *results, const float *values,
                                int64_t rows, int64_t length) {
    int64_t row = 0;
    for (; row + SMI_LANES <= rows; row += SMI_LANES) {
        smi_floats totals = smi_floats_splat(identity);
        for (int64_t at = 0; at < length; at++) {
            smi_floats column = {0};
            UNROLLED for (int lane = 0; lane < SMI_LANES; lane++) {
                column[lane] = values[(row + lane) * length + at];
            }
            totals = combine(op, totals, column);
        }
        smi_floats_store(results + row, totals);
    }
    for (; row < rows; row++) {
        results[row] = identity;
        fold_whole_lines(op, results + row, values + row * length, 1, length);
    }
}

/* A row's last, short line of stripes, filled up with the identity. */
SMI_INLINE void pad_line(float *padded, float identity, const float *values, int64_t count) {
    UNROLLED for (int64_t at = 0; at < STRIPES; at += SMI_LANES) {
        smi_floats_store(padded + at, at + SMI_LANES <= count ? smi_floats_load(values + at)
                                                              : smi_floats_splat(identity));
    }
    for (int64_t at = count - count % SMI_LANES; at < count; at++)
        padded[at] = values[at];
}

SMI_INLINE float fold_striped_row(smi_op op, float identity, const float *row, int64_t length) {
    smi_floats held[VECTORS];
    UNROLLED for (int vector = 0; vector < VECTORS; vector++) {
        held[vector] = smi_floats_splat(identity);
    }
    for (int64_t start = 0; start < length; start += STRIPES) {
        const float *line = row + start;
        float padded[STRIPES];
        if (length - start < STRIPES) {
            pad_line(padded, identity, line, length - start);
            line = padded;
        }
        UNROLLED for (int64_t vector = 0; vector < VECTORS; vector++) {
            held[vector] = combine(op, held[vector], smi_floats_load(line + vector * SMI_LANES));
        }
    }
    UNROLLED for (int half = VECTORS / 2; half > 0; half /= 2) {
        UNROLLED for (int vector = 0; vector < half; vector++) {
            held[vector] = combine(op, held[vector], held[vector + half]);
        }
    }
    smi_floats total = held[0];
    UNROLLED for (int half = SMI_LANES / 2; half > 0; half /= 2) {
        smi_floats partners = total;
        UNROLLED for (int lane = 0; lane < SMI_LANES; lane++) {
            partners[lane] = total[lane ^ half];
        }
        total = combine(op, total, partners);
    }
    return total[0];
}

SMI_INLINE void fold_rows(smi_op op, float identity, float *results, const float *values,
                          int64_t rows, int64_t length) {
    if (smi_fold_stripes(rows, length, true) == 1) {
        fold_short_rows(op, identity, results, values, rows, length);
        return;
    }
    for (int64_t row = 0; row < rows; row++)
        results[row] = fold_striped_row(op, identity, values + row * length, length);
}

#define FOLDS(X)                                                                                   \
    X(ADD, 0.0F) X(MULTIPLY, 1.0F) X(MAXIMUM, -__builtin_inff()) X(MINIMUM, __builtin_inff())

#define X(op, identity)                                                                            \
    static void lines_##op(void *totals, const void *values, int64_t width, int64_t count) {       \
        fold_lines(SMI_OP_##op, totals, values, width, count);                                     \
    }                                                                                              \
    static void rows_##op(void *results, const void *values, int64_t rows, int64_t length) {       \
        fold_rows(SMI_OP_##op, identity, results, values, rows, length);                           \
    }
FOLDS(X)
#undef X

#define X(op, identity) {lines_##op, rows_##op},
const smi_fold SMI_ISA_SYMBOL(smi_fold_f32)[4] = {FOLDS(X)};
#undef X
