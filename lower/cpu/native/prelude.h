/* What generated kernels use beyond the headers of lower/math/ and call.h, which come before it in
 * their source. The library itself never includes this file.
 *
 * A bool is a mask of 0 or -1. Narrower integers and halves are extended to 32 bits. Wherever a
 * `count` of lanes is given, no element past those is touched. */

typedef smi_long smi_longs __attribute__((vector_size(8 * SMI_LANES)));
typedef smi_ulong smi_ulongs __attribute__((vector_size(8 * SMI_LANES)));
typedef unsigned short smi_shorts __attribute__((vector_size(2 * SMI_LANES), aligned(1)));
typedef unsigned char smi_bytes __attribute__((vector_size(SMI_LANES), aligned(1)));
typedef int smi_loose_ints __attribute__((vector_size(4 * SMI_LANES), aligned(1)));

#define FOUR(f, lane, ...)                                                                         \
    f(lane, __VA_ARGS__), f(lane + 1, __VA_ARGS__), f(lane + 2, __VA_ARGS__),                      \
        f(lane + 3, __VA_ARGS__)
#if SMI_LANES == 4
#define EACH_LANE(f, ...) FOUR(f, 0, __VA_ARGS__)
#elif SMI_LANES == 8
#define EACH_LANE(f, ...) FOUR(f, 0, __VA_ARGS__), FOUR(f, 4, __VA_ARGS__)
#else
#define EACH_LANE(f, ...)                                                                          \
    FOUR(f, 0, __VA_ARGS__), FOUR(f, 4, __VA_ARGS__), FOUR(f, 8, __VA_ARGS__),                     \
        FOUR(f, 12, __VA_ARGS__)
#endif

#define LANE_NUMBER(lane, unused) (lane)
#define IOTA(type) ((type){EACH_LANE(LANE_NUMBER, 0)})
#define SPLAT(type, value) ((value) - (type){0})
#define CONVERT __builtin_convertvector
#define BELOW(count) (IOTA(smi_ints) < (int)(count))

#define LANE_LOAD(lane, from, stride, count) (from)[((lane) < (count) ? (lane) : 0) * (stride)]
#define LOAD_STRIDED(type, ...) ((type){EACH_LANE(LANE_LOAD, __VA_ARGS__)})

#define LANE_STORE(lane, to, stride, count, x)                                                     \
    (lane) < (count) ? (to)[(lane) * (stride)] = (x)[lane] : 0
#define STORE_STRIDED(...) (EACH_LANE(LANE_STORE, __VA_ARGS__))

#define LOAD_4(from) ((smi_ints) * (const smi_loose_ints *)(from))
#define STORE_4(to, x) (*(smi_loose_ints *)(to) = (smi_ints)(x))
#define LOAD_2(from) ((smi_ints)smi_halves_widen(*(const smi_shorts *)(from)))
#define STORE_2(to, x) (*(smi_shorts *)(to) = smi_halves_narrow((smi_words)(x)))
#define STORE_1(to, x) (*(smi_bytes *)(to) = CONVERT(CONVERT(x, smi_shorts), smi_bytes))

/* GCC would widen a vector of bytes lane by lane. */
SMI_LANEWISE smi_ints LOAD_1(const void *from) {
#if SMI_LANES >= 8
    smi_ints x;
    __asm__("vpmovzxbd %1, %0" : "=v"(x) : "m"(*(const smi_bytes *)from));
    return x;
#else
    return CONVERT(CONVERT(*(const smi_bytes *)from, smi_shorts), smi_ints);
#endif
}

#define OUTLINED static __attribute__((noinline, unused))

#if SMI_LANES == 16
#define LOAD_PART(from, count)                                                                     \
    ((smi_ints)__builtin_ia32_loadups512_mask((const float *)(from), (smi_floats){0},              \
                                              (1U << (count)) - 1))
#define STORE_PART(to, count, x)                                                                   \
    __builtin_ia32_storeups512_mask((float *)(to), (smi_floats)(x), (1U << (count)) - 1)
#elif SMI_LANES == 8
#define LOAD_PART(from, count)                                                                     \
    ((smi_ints)__builtin_ia32_maskloadps256((const smi_floats *)(from), BELOW(count)))
#define STORE_PART(to, count, x)                                                                   \
    __builtin_ia32_maskstoreps256((smi_floats *)(to), BELOW(count), (smi_floats)(x))
#else
OUTLINED smi_ints LOAD_PART(const void *from, smi_long count) {
    return LOAD_STRIDED(smi_ints, (const int *)from, 1, count);
}

OUTLINED void store_part(int *to, smi_long count, smi_ints x) {
    STORE_STRIDED(to, 1, count, x);
}
#define STORE_PART(to, count, x) store_part((int *)(to), count, (smi_ints)(x))
#endif

/* Each lane takes the value of the lane whose number differs from its own by `half`. */
#ifdef __clang__
#define LANE_PARTNER(lane, half) ((lane) ^ (half))
#define PARTNERS(x, half) __builtin_shufflevector(x, x, EACH_LANE(LANE_PARTNER, half))
#else
#define PARTNERS(x, half) __builtin_shuffle(x, IOTA(smi_ints) ^ (half))
#endif

/* A call costs the compiler far less than a copy of the function. */
#define OUTLINE(name)                                                                              \
    OUTLINED smi_floats outlined_##name(smi_floats x) {                                            \
        return smi_floats_##name(x);                                                               \
    }
OUTLINE(exp)
OUTLINE(expm1)
OUTLINE(log)
OUTLINE(log1p)
OUTLINE(tanh)
OUTLINE(erf)
OUTLINE(sin)
OUTLINE(cos)

OUTLINED smi_floats outlined_pow(smi_floats x, smi_floats y) {
    return smi_floats_pow(x, y);
}

/* Word 0 of Philox4x32-10, for the even lanes and then for the odd ones. */
OUTLINED smi_words philox(smi_words word0, smi_words word1, smi_ulong counter, smi_ulong seed) {
    smi_word_pairs low = (smi_word_pairs)word0, high = (smi_word_pairs)word1;
    smi_word_pairs counters = SPLAT(smi_word_pairs, counter), seeds = SPLAT(smi_word_pairs, seed);
    smi_word_pairs even = smi_pairs_philox(low, high, counters, seeds);
    smi_word_pairs odd = smi_pairs_philox(low >> 32, high >> 32, counters, seeds);
    return (smi_words)((even & 0xFFFFFFFFU) | odd << 32);
}
