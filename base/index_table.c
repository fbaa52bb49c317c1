/* Open addressing with linear probing, at most half full. */
#include "base/index_table.h"

#include "base/memory.h"

enum {
    FIRST_CAPACITY = 256,
    /* A smaller table grows fourfold, to be rehashed less often. A larger one only doubles. */
    LARGE_CAPACITY = 1 << 16,
};

bool smi_index_table_next(const smi_index_table *table, uint32_t hash, size_t *probes,
                          uint32_t *index) {
    while (*probes < table->capacity) {
        smi_index_entry entry = table->entries[(hash + (*probes)++) & (table->capacity - 1)];
        if (!entry.successor)
            break;
        if (entry.hash == hash) {
            *index = entry.successor - 1;
            return true;
        }
    }
    return false;
}

static void place(smi_index_entry *entries, size_t capacity, smi_index_entry entry) {
    size_t at = entry.hash & (capacity - 1);
    while (entries[at].successor)
        at = (at + 1) & (capacity - 1);
    entries[at] = entry;
}

sm_status smi_index_table_add(smi_index_table *table, uint32_t hash, uint32_t index) {
    if (2 * table->count >= table->capacity) {
        size_t growth = table->capacity < LARGE_CAPACITY ? 4 : 2;
        size_t capacity = table->capacity ? growth * table->capacity : FIRST_CAPACITY;
        smi_index_entry *entries = smi_allocate_zeroed(capacity, sizeof *entries);
        if (!entries)
            return SM_ERROR_MEMORY;
        for (size_t at = 0; at < table->capacity; at++)
            if (table->entries[at].successor)
                place(entries, capacity, table->entries[at]);
        smi_free(table->entries);
        table->entries = entries;
        table->capacity = capacity;
    }
    place(table->entries, table->capacity, (smi_index_entry){hash, index + 1});
    table->count++;
    return SM_OK;
}

void smi_index_table_free(smi_index_table *table) {
    smi_free(table->entries);
    *table = (smi_index_table){0};
}
