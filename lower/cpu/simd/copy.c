/* Strided copies. Contiguous, repeated, reversed and transposed sources each move by vectors. */
#include "lower/cpu/copy.h"

#include "base/compiler.h"
#include "lower/math/vector_math.h"

#include <string.h>

enum {
    VECTOR_BYTES = sizeof(smi_words),
    SQUARE = 4, /* the side of a transposed block: what every instruction set does in registers */
};

typedef uint32_t quad __attribute__((vector_size(SQUARE * sizeof(uint32_t))));

/* Covers `bytes` with pieces of `piece` bytes, of which the last may overlap the one before. Each
 * is the start of `pattern`, if there is one. */
SMI_INLINE void cover(char *to, const char *from, const smi_floats *pattern, int64_t bytes,
                      int64_t piece) {
    for (int64_t next = 0; next < bytes; next += piece) {
        int64_t at = SMI_MIN(next, bytes - piece);
        if (piece == VECTOR_BYTES) /* GCC would split a memcpy of this size */
            smi_floats_store(to + at, pattern ? *pattern : smi_floats_load(from + at));
        else
            memcpy(to + at, pattern ? (const char *)pattern : from + at, (size_t)piece);
    }
}

SMI_INLINE void cover_line(char *to, const char *from, const smi_floats *pattern, int64_t bytes,
                           int64_t size) {
    if (bytes >= VECTOR_BYTES)
        cover(to, from, pattern, bytes, VECTOR_BYTES);
    else if (bytes >= 16)
        cover(to, from, pattern, bytes, 16);
    else if (bytes >= 8)
        cover(to, from, pattern, bytes, 8);
    else
        cover(to, from, pattern, bytes, size);
}

SMI_INLINE void copy_line(char *restrict to, int64_t to_stride, const char *restrict from,
                          int64_t from_stride, int64_t width, int64_t size) {
    for (int64_t at = 0; at < width; at++)
        memcpy(to + at * to_stride * size, from + at * from_stride * size, (size_t)size);
}

SMI_INLINE smi_floats pattern_of(const char *element, int64_t size) {
    typedef uint64_t pairs __attribute__((vector_size(VECTOR_BYTES)));
    uint64_t pair;
    copy_line((char *)&pair, 1, element, 0, (int64_t)sizeof pair / size, size);
    return (smi_floats)((pairs){0} + pair);
}

SMI_INLINE void transpose_square(char *to, int64_t to_line, const char *from, int64_t from_stride) {
    quad in[SQUARE];
    for (int64_t at = 0; at < SQUARE; at++)
        memcpy(&in[at], from + at * from_stride * 4, sizeof(quad));
    quad low01 = {in[0][0], in[1][0], in[0][1], in[1][1]};
    quad low23 = {in[2][0], in[3][0], in[2][1], in[3][1]};
    quad high01 = {in[0][2], in[1][2], in[0][3], in[1][3]};
    quad high23 = {in[2][2], in[3][2], in[2][3], in[3][3]};
    quad out[SQUARE] = {{low01[0], low01[1], low23[0], low23[1]},
                        {low01[2], low01[3], low23[2], low23[3]},
                        {high01[0], high01[1], high23[0], high23[1]},
                        {high01[2], high01[3], high23[2], high23[3]}};
    for (int64_t at = 0; at < SQUARE; at++)
        memcpy(to + at * to_line * 4, &out[at], sizeof(quad));
}

/* The last squares overlap those before them. The inner loop follows the side whose lines lie
 * further apart, since a cache may hold few of those at once. */
static void transpose_words(char *to, const char *from, const smi_copy_shape *shape) {
    bool lines_inside = __builtin_llabs(shape->from_stride) > __builtin_llabs(shape->to_line);
    int64_t outer_end = lines_inside ? shape->width : shape->lines;
    int64_t inner_end = lines_inside ? shape->lines : shape->width;
    int64_t to_line = shape->to_line, from_stride = shape->from_stride;
    for (int64_t outer = 0; outer < outer_end; outer += SQUARE) {
        for (int64_t inner = 0; inner < inner_end; inner += SQUARE) {
            int64_t a = SMI_MIN(outer, outer_end - SQUARE), b = SMI_MIN(inner, inner_end - SQUARE);
            int64_t line = lines_inside ? b : a, at = lines_inside ? a : b;
            transpose_square(to + (line * to_line + at) * 4, to_line,
                             from + (line + at * from_stride) * 4, from_stride);
        }
    }
}

#define EACH_LINE(statement)                                                                       \
    for (int64_t line = 0; line < shape.lines; line++) {                                           \
        char *to = first_to + line * shape.to_line * size;                                         \
        const char *from = first_from + line * shape.from_line * size;                             \
        statement;                                                                                 \
    }

SMI_INLINE void copy(char *first_to, const char *first_from, smi_copy_shape shape, int64_t size) {
    bool narrow = shape.width < SQUARE && shape.lines > shape.width;
    if (narrow || (shape.to_stride != 1 && shape.to_line == 1 && shape.lines > 1))
        shape = (smi_copy_shape){shape.width,   shape.lines,       shape.to_stride,
                                 shape.to_line, shape.from_stride, shape.from_line};
    bool dense = shape.to_stride == 1;
    if (dense && shape.from_stride == 1) {
        EACH_LINE(cover_line(to, from, NULL, shape.width * size, size))
    } else if (dense && shape.from_stride == 0) {
        EACH_LINE(
            cover_line(to, from, (smi_floats[]){pattern_of(from, size)}, shape.width * size, size))
    } else if (dense && shape.from_stride == -1) {
        EACH_LINE(copy_line(to, 1, from, -1, shape.width, size))
    } else if (dense && shape.from_line == 1 && size == 4 &&
               SMI_MIN(shape.lines, shape.width) >= SQUARE) {
        transpose_words(first_to, first_from, &shape);
    } else {
        EACH_LINE(copy_line(to, shape.to_stride, from, shape.from_stride, shape.width, size))
    }
}

#define DEFINE_COPY(size)                                                                          \
    static void copy_##size(void *to, const void *from, const smi_copy_shape *shape) {             \
        copy(to, from, *shape, size);                                                              \
    }
DEFINE_COPY(1)
DEFINE_COPY(2)
DEFINE_COPY(4)
DEFINE_COPY(8)

smi_copy *const SMI_ISA_SYMBOL(smi_copies)[4] = {copy_1, copy_2, copy_4, copy_8};
