/* All that the product kernels know of an instruction set: its vectors, and how to load them.
 *
 * The includer defines ELEMENT_BYTES as 4 or 8. Without an instruction set it may also define
 * VECTOR_BYTES and TILE_VECTORS, which is how tests run the tile shapes of other processors.
 */
#ifndef SMI_LOWER_CPU_SIMD_PRODUCT_LANES_H
#define SMI_LOWER_CPU_SIMD_PRODUCT_LANES_H

#include "base/compiler.h"
#include "lower/cpu/simd/product/kernels.h"

#include <string.h>

#if ELEMENT_BYTES == 4
typedef float element;
#define ELEMENT_DTYPE SM_F32
#define BY_WIDTH(narrow, wide) narrow
#else
typedef double element;
#define ELEMENT_DTYPE SM_F64
#define BY_WIDTH(narrow, wide) wide
#endif

#if defined(SMI_ISA_IS_AVX512)
#include <immintrin.h>
#define VECTOR_BYTES 64
#define TILE_VECTORS 4
#define MULTIPLY_ADD(a, b, c) BY_WIDTH(_mm512_fmadd_ps, _mm512_fmadd_pd)(a, b, c)
#elif defined(SMI_ISA_IS_AVX2)
#include <immintrin.h>
#define VECTOR_BYTES 32
#define TILE_VECTORS 2
#define MULTIPLY_ADD(a, b, c) BY_WIDTH(_mm256_fmadd_ps, _mm256_fmadd_pd)(a, b, c)
#elif defined(SMI_ISA_IS_NEON)
#include <arm_neon.h>
#define VECTOR_BYTES 16
#define TILE_VECTORS 4
#define MULTIPLY_ADD(a, b, c) BY_WIDTH(vfmaq_f32, vfmaq_f64)(c, a, b)
#else
#ifndef VECTOR_BYTES
#define VECTOR_BYTES 16
#define TILE_VECTORS 2
#endif
/* Without the instruction, a fused multiply-add would be a slow library call. */
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#endif

#ifndef __has_feature
#define __has_feature(feature) 0
#endif

/* For loops whose count is a constant after inlining. Given a number, clang would unroll them
 * before that, and leave the sums in memory. With a sanitizer's checks in every copy, these files
 * would take minutes to compile. */
#if __has_feature(address_sanitizer) || defined(__SANITIZE_ADDRESS__) ||                           \
    defined(__SANITIZE_THREAD__)
#define UNROLLED
#elif defined(__clang__)
#pragma clang diagnostic ignored "-Wpass-failed"
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

enum {
    LANES = VECTOR_BYTES / ELEMENT_BYTES,
    PANEL_WIDTH = TILE_VECTORS * LANES,
    /* Shuffles are cheap within each 16 bytes of a vector, which are called a chunk here. */
    CHUNK_BYTES = 16,
    CHUNK_LANES = CHUNK_BYTES / ELEMENT_BYTES,
    CHUNKS = VECTOR_BYTES / CHUNK_BYTES,
};

typedef element vector __attribute__((vector_size(VECTOR_BYTES)));
typedef BY_WIDTH(uint32_t, uint64_t) vector_bits __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t vector_halves __attribute__((vector_size(2 * LANES)));
typedef element loose_vector __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));

SMI_INLINE vector load(const void *source) {
    return *(const loose_vector *)source;
}

SMI_INLINE void store(element *destination, vector value) {
    *(loose_vector *)destination = value;
}

SMI_INLINE vector splat(element value) {
    return value - (vector){0};
}

SMI_INLINE bool is_half(sm_dtype dtype) {
    return ELEMENT_BYTES == 4 && dtype != ELEMENT_DTYPE;
}

SMI_INLINE const void *advance(sm_dtype dtype, const void *source, int64_t count) {
    return (const char *)source + count * (is_half(dtype) ? 2 : ELEMENT_BYTES);
}

/* The element need not exist, so its address is not formed as a pointer's sum. */
SMI_INLINE void prefetch(sm_dtype dtype, const void *source, int64_t count) {
    uintptr_t distance = (uintptr_t)count * (is_half(dtype) ? 2 : ELEMENT_BYTES);
    __builtin_prefetch((const void *)((uintptr_t)source + distance));
}

SMI_INLINE vector widen(sm_dtype dtype, vector_halves halves) {
#if defined(SMI_ISA_IS_AVX512) && ELEMENT_BYTES == 4
    if (dtype == SM_F16)
        return _mm512_cvtph_ps((__m256i)halves);
#elif defined(SMI_ISA_IS_AVX2) && ELEMENT_BYTES == 4
    if (dtype == SM_F16)
        return _mm256_cvtph_ps((__m128i)halves);
    /* gcc would convert the two halves of the vector apart. */
    if (dtype == SM_BF16)
        return (vector)_mm256_slli_epi32(_mm256_cvtepu16_epi32((__m128i)halves), 16);
#elif defined(SMI_ISA_IS_NEON) && ELEMENT_BYTES == 4
    if (dtype == SM_F16)
        return vcvt_f32_f16((float16x4_t)halves);
#endif
    vector_bits bits = __builtin_convertvector(halves, vector_bits);
    if (dtype == SM_BF16)
        return (vector)(bits << 16);
    /* Scaling corrects the exponent's bias, for subnormals too; the top exponent stays the top. */
    vector_bits magnitude = (vector_bits)((vector)((bits & 0x7fff) << 13) * 0x1p112F);
    vector_bits not_finite = (vector_bits)((bits & 0x7c00) == 0x7c00);
    return (vector)(magnitude | (not_finite & 0x7f800000) | (bits & 0x8000) << 16);
}

/* These convert. Where speed matters, `dtype` is a constant after inlining. */
SMI_INLINE vector load_as(sm_dtype dtype, const void *source) {
    if (!is_half(dtype))
        return load(source);
    vector_halves halves;
    memcpy(&halves, source, sizeof halves);
    return widen(dtype, halves);
}

SMI_INLINE element load_one(sm_dtype dtype, const void *source) {
    if (!is_half(dtype))
        return *(const element *)source;
    return widen(dtype, (vector_halves){*(const uint16_t *)source})[0];
}

/* A vector whose chunks lie `stride` elements apart. */
SMI_INLINE vector load_chunks(sm_dtype dtype, const void *source, int64_t stride) {
#if ELEMENT_BYTES == 4
    if (is_half(dtype)) {
        typedef uint64_t packed __attribute__((vector_size(2 * LANES)));
        uint64_t chunks[4];
        UNROLLED for (int index = 0; index < CHUNKS; index++) {
            memcpy(&chunks[index], advance(dtype, source, index * stride), sizeof *chunks);
        }
#if VECTOR_BYTES == 64
        return widen(dtype, (vector_halves)(packed){chunks[0], chunks[1], chunks[2], chunks[3]});
#elif VECTOR_BYTES == 32
        return widen(dtype, (vector_halves)(packed){chunks[0], chunks[1]});
#else
        return widen(dtype, (vector_halves)(packed){chunks[0]});
#endif
    }
#endif
#define CHUNK(index) _mm_loadu_ps(advance(dtype, source, (index)*stride))
#if defined(SMI_ISA_IS_AVX512)
    __m512 low = _mm512_insertf32x4(_mm512_castps128_ps512(CHUNK(0)), CHUNK(1), 1);
    return (vector)_mm512_insertf32x4(_mm512_insertf32x4(low, CHUNK(2), 2), CHUNK(3), 3);
#elif defined(SMI_ISA_IS_AVX2)
    return (vector)_mm256_insertf128_ps(_mm256_castps128_ps256(CHUNK(0)), CHUNK(1), 1);
#else
    element lanes[LANES];
    for (int64_t index = 0; index < CHUNKS; index++)
        memcpy(lanes + index * CHUNK_LANES, advance(dtype, source, index * stride), CHUNK_BYTES);
    return load(lanes);
#endif
#undef CHUNK
}

/* Within each chunk, alternates the lanes of the low (0) or high (1) halves of `a` and `b`. */
#if ELEMENT_BYTES == 4
#define ZIP_1(at) (at), LANES + (at), (at) + 1, LANES + (at) + 1
#else
#define ZIP_1(at) (at), LANES + (at)
#endif
#define ZIP_2(at) ZIP_1(at), ZIP_1((at) + CHUNK_LANES)
#if VECTOR_BYTES == 64
#define ZIP_LANES(at) ZIP_2(at), ZIP_2((at) + 2 * CHUNK_LANES)
#elif VECTOR_BYTES == 32
#define ZIP_LANES(at) ZIP_2(at)
#else
#define ZIP_LANES(at) ZIP_1(at)
#endif
#if defined(__clang__)
#define ZIP(half, a, b) __builtin_shufflevector(a, b, ZIP_LANES((half)*CHUNK_LANES / 2))
#else
#define ZIP(half, a, b) __builtin_shuffle(a, b, (vector_bits){ZIP_LANES((half)*CHUNK_LANES / 2)})
#endif

/* Reads a chunk from each of LANES lines. Lane i of `steps[k]` is element k of line i. */
SMI_INLINE void load_transposed(sm_dtype dtype, const void *source, int64_t line_stride,
                                vector steps[CHUNK_LANES]) {
    vector lines[CHUNK_LANES];
    UNROLLED for (int line = 0; line < CHUNK_LANES; line++) {
        const void *first = advance(dtype, source, line * line_stride);
        lines[line] = load_chunks(dtype, first, CHUNK_LANES * line_stride);
    }
#if ELEMENT_BYTES == 4
    vector even_low = ZIP(0, lines[0], lines[2]), even_high = ZIP(1, lines[0], lines[2]);
    vector odd_low = ZIP(0, lines[1], lines[3]), odd_high = ZIP(1, lines[1], lines[3]);
    steps[0] = ZIP(0, even_low, odd_low);
    steps[1] = ZIP(1, even_low, odd_low);
    steps[2] = ZIP(0, even_high, odd_high);
    steps[3] = ZIP(1, even_high, odd_high);
#else
    steps[0] = ZIP(0, lines[0], lines[1]);
    steps[1] = ZIP(1, lines[0], lines[1]);
#endif
}

/* Calls `function` with a constant for `dtype` as its first argument. */
#define WITH_DTYPE(dtype, function, ...)                                                           \
    (!is_half(dtype)     ? function(ELEMENT_DTYPE, __VA_ARGS__)                                    \
     : (dtype) == SM_F16 ? function(SM_F16, __VA_ARGS__)                                           \
                         : function(SM_BF16, __VA_ARGS__))

#endif
