/* A running hash of words, for guesses and seeds, where a collision costs nothing but time. */
#ifndef SMI_BASE_MIX_H
#define SMI_BASE_MIX_H

#include <stdint.h>

static inline uint64_t smi_mix(uint64_t hash, uint64_t word) {
    hash = (hash + word + 1) * UINT64_C(0x9e3779b97f4a7c15); /* 2^64 over the golden ratio */
    return hash ^ hash >> 32;
}

#endif
