/* Philox4x32-10 on vectors. See Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as
 * 1, 2, 3" (2011). Generated code embeds this file after vector_math.h. */
#ifndef SMI_LOWER_MATH_PHILOX_H
#define SMI_LOWER_MATH_PHILOX_H

#ifndef SMI_LANES
#include "lower/math/vector_math.h"
#endif

/* Half as many lanes as smi_words, each of two words. */
typedef unsigned long long smi_word_pairs __attribute__((vector_size(4 * SMI_LANES)));

/* The whole product of each lane's low word with `factor`. */
SMI_LANEWISE smi_word_pairs smi_multiply_low_words(smi_word_pairs x, unsigned factor) {
#if SMI_LANES == 16
    __asm__("vpmuludq %2, %1, %0" : "=v"(x) : "v"(x), "v"(factor - (smi_words){0}));
    return x;
#elif SMI_LANES == 8
    return (smi_word_pairs)__builtin_ia32_pmuludq256((smi_ints)x,
                                                     (smi_ints)(factor - (smi_words){0}));
#elif defined(__SSE2__)
    return (smi_word_pairs)__builtin_ia32_pmuludq128((smi_ints)x,
                                                     (smi_ints)(factor - (smi_words){0}));
#else
    return (x & 0xFFFFFFFFU) * factor;
#endif
}

/* Words 0 and 1 of the result, low half first. `word0` and `word1` are the index, in the low halves
 * of their lanes. Every word lies there during the rounds, and the high halves are ignored. */
SMI_LANEWISE smi_word_pairs smi_pairs_philox(smi_word_pairs word0, smi_word_pairs word1,
                                             smi_word_pairs counter, smi_word_pairs seed) {
    smi_word_pairs word2 = counter, word3 = counter >> 32, key0 = seed, key1 = seed >> 32;
#pragma GCC unroll 10
    for (int round = 0; round < 10; round++) {
        smi_word_pairs first = smi_multiply_low_words(word0, 0xD2511F53U);
        smi_word_pairs second = smi_multiply_low_words(word2, 0xCD9E8D57U);
        word0 = second >> 32 ^ (word1 ^ key0);
        word2 = first >> 32 ^ (word3 ^ key1);
        word1 = second;
        word3 = first;
        key0 += 0x9E3779B9U;
        key1 += 0xBB67AE85U;
    }
    return (word0 & 0xFFFFFFFFU) | word1 << 32;
}

#endif
