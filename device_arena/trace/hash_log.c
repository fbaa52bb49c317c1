/* A ring of steps, each with the hashes synced for it. */
#include "device_arena/trace/hash_log.h"

#include "base/error.h"
#include "base/limits.h"
#include "device_arena/runtime/cache.h"

#include <string.h>

enum { RING_STEPS = SMI_REMEMBERED_STEPS + 1 }; /* the step being traced has a place too */

typedef struct {
    uint64_t step;
    SMI_VECTOR(sm_hash) hashes;
} step_entry;

struct smi_hash_log {
    step_entry steps[RING_STEPS];
};

smi_hash_log *smi_hash_log_create(void) {
    return smi_allocate_zeroed(1, sizeof(smi_hash_log));
}

void smi_hash_log_free(smi_hash_log *log) {
    for (size_t i = 0; log && i < RING_STEPS; i++)
        smi_vector_free(&log->steps[i].hashes);
    smi_free(log);
}

sm_status smi_hash_log_record(smi_hash_log *log, uint64_t step, sm_hash hash) {
    step_entry *entry = &log->steps[step % RING_STEPS];
    if (entry->step > step) /* the cut waited for so long that its step is forgotten */
        return SM_OK;
    if (entry->step < step)
        entry->hashes.count = 0;
    entry->step = step;
    for (size_t i = entry->hashes.count; i-- > 0;)
        if (smi_same_hash(entry->hashes.items[i], hash))
            return SM_OK;
    if (entry->hashes.count == SMI_REMEMBERED_HASHES)
        memmove(entry->hashes.items, entry->hashes.items + 1, --entry->hashes.count * sizeof hash);
    return smi_vector_push(&entry->hashes, hash) ? SM_OK : SM_ERROR_MEMORY;
}

size_t smi_hash_log_list(const smi_hash_log *log, uint64_t step, sm_hash *hashes, size_t capacity) {
    const step_entry *entry = &log->steps[step % RING_STEPS];
    size_t count = entry->step == step ? entry->hashes.count : 0;
    for (size_t i = 0; i < SMI_MIN(count, capacity); i++)
        hashes[i] = entry->hashes.items[i];
    return count;
}
