/* A ring of steps, each with the hashes synced for it. */
#include "device_arena/hash_log.h"

#include "base/error.h"
#include "base/limits.h"
#include "device_arena/cache.h"

#include <stepmark/device.h>

enum { RING_STEPS = SMI_REMEMBERED_STEPS + 1 }; /* the step being traced has a place too */

typedef struct {
    uint64_t step;
    SMI_VECTOR(sm_hash) hashes;
} step_entry;

struct smi_hash_log {
    step_entry steps[RING_STEPS];
};

sm_status smi_hash_log_open(sm_device *device) {
    device->hash_log = smi_allocate_zeroed(1, sizeof *device->hash_log);
    return device->hash_log ? SM_OK : SM_ERROR_MEMORY;
}

void smi_hash_log_close(sm_device *device) {
    for (size_t i = 0; device->hash_log && i < RING_STEPS; i++)
        smi_vector_free(&device->hash_log->steps[i].hashes);
    smi_free(device->hash_log);
    device->hash_log = NULL;
}

sm_status smi_hash_log_record(sm_device *device, uint64_t step, sm_hash hash) {
    step_entry *entry = &device->hash_log->steps[step % RING_STEPS];
    if (entry->step > step) /* the cut waited for so long that its step is forgotten */
        return SM_OK;
    if (entry->step < step)
        entry->hashes.count = 0;
    entry->step = step;
    for (size_t i = entry->hashes.count; i-- > 0;)
        if (smi_same_hash(entry->hashes.items[i], hash))
            return SM_OK;
    return smi_vector_push(&entry->hashes, hash) ? SM_OK : SM_ERROR_MEMORY;
}

size_t sm_synced_hashes(sm_device *device, uint64_t step, sm_hash *hashes, size_t capacity) {
    if (smi_report("synced_hashes", smi_require_array(hashes, capacity)) != SM_OK ||
        smi_report("synced_hashes", smi_device_lock(device)) != SM_OK)
        return 0;
    const step_entry *entry = &device->hash_log->steps[step % RING_STEPS];
    size_t count = entry->step == step ? entry->hashes.count : 0;
    for (size_t i = 0; i < SMI_MIN(count, capacity); i++)
        hashes[i] = entry->hashes.items[i];
    smi_device_unlock(device);
    return count;
}
