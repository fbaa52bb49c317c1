/* A hash table of indices into an array that the caller keeps, and whose items it compares. It
 * takes eight bytes an entry, which is what lets a pass hold a million nodes in one. */
#ifndef SMI_BASE_INDEX_TABLE_H
#define SMI_BASE_INDEX_TABLE_H

#include "base/error.h"

#include <stdbool.h>

typedef struct {
    uint32_t hash, successor; /* the index plus one, so that a zeroed entry is vacant */
} smi_index_entry;

/* A zeroed table is empty. */
typedef struct {
    smi_index_entry *entries;
    size_t count, capacity;
} smi_index_table;

static inline uint32_t smi_hash_mix(uint32_t hash, uint64_t word) {
    const uint64_t golden_ratio = UINT64_C(0x9E3779B97F4A7C15);
    uint64_t mixed = (word ^ word >> 32 ^ (uint64_t)hash << 16) * golden_ratio;
    return (uint32_t)((mixed ^ mixed >> 29) * golden_ratio >> 32);
}

/* Yields each index that was added with `hash`, and then false. `*probes` starts at 0. */
bool smi_index_table_next(const smi_index_table *table, uint32_t hash, size_t *probes,
                          uint32_t *index);

sm_status smi_index_table_add(smi_index_table *table, uint32_t hash, uint32_t index);
void smi_index_table_free(smi_index_table *table);

#endif
