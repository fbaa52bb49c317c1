/* Values: tensor data, or the promise of it.
 *
 * A value is promised until the run that computes it is queued, and counts as computed from then
 * on, since whatever comes later runs later. Two counts keep it. References are held by whatever
 * may still want to read it, and so decide donation. Pins are held by queued runs, and keep only
 * this struct. Everything but `failure` and `fault` needs the device's lock.
 */
#ifndef SMI_DEVICE_ARENA_RUNTIME_VALUE_H
#define SMI_DEVICE_ARENA_RUNTIME_VALUE_H

#include "device_arena/runtime/failure.h"
#include "device_arena/runtime/pool.h"
#include "ir/value.h"

struct smi_value {
    smi_value_mark mark;
    uint32_t references, pins;
    smi_buffer *buffer; /* NULL while it is promised, and if the promise was dropped */
    void *promiser;     /* for whoever has promised it to set, and to clear; NULL otherwise */
    uint64_t run;       /* that computes it; 0 for host data */
    /* Each is set at most once. A failed value holds anything, and no op takes it. A faulty one
     * was computed from an index out of range: ops take it, and pass the fault on. */
    smi_failure *_Atomic failure, *_Atomic fault;
    uint32_t writers; /* mappings through which a user may be writing to its buffer */
    /* Working state while a run is bound: of an input, the references that end once that run is
     * queued; of an output, the value that it replaces. */
    uint32_t ending_references;
    const smi_value *predecessor;
    smi_type type;
    int64_t dims[];
};

/* With one reference and no buffer. NULL if memory runs out. */
smi_value *smi_value_create(smi_type type);

static inline smi_value *smi_value_retain(smi_value *value) {
    value->references++;
    return value;
}

void smi_value_release(smi_pool *pool, smi_value *value);
void smi_value_unpin(smi_value *value);

/* SM_OK, unless the value is known to have failed. */
static inline sm_status smi_value_check(const smi_value *value) {
    smi_failure *failure = atomic_load_explicit(&value->failure, memory_order_acquire);
    return failure ? smi_failure_raise(failure) : SM_OK;
}

#endif
