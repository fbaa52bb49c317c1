/* Values: tensor data, or the promise of it.
 *
 * A value is waiting while its cut is, and computed from the moment that cut is queued: whatever
 * comes later runs later. Two counts keep it. References are held by whatever may still want to
 * read it, and so decide donation. Pins are held by queued runs, and keep only this struct.
 * Everything but `failure` needs the device's lock.
 */
#ifndef SMI_DEVICE_ARENA_VALUE_H
#define SMI_DEVICE_ARENA_VALUE_H

#include "device_arena/failure.h"
#include "device_arena/pool.h"

struct smi_value {
    smi_value_mark mark;
    size_t references, pins;
    smi_buffer *buffer;           /* NULL while waiting, and after a discard */
    struct smi_cut *cut;          /* that will compute it, while that is waiting */
    uint64_t run;                 /* that computes it; 0 for host data */
    smi_failure *_Atomic failure; /* set at most once */
    /* Working state while a cut is bound: of an input, the references that end once that cut is
     * queued; of an output, the value that its tensor had before. */
    size_t ending_references;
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

void smi_value_release(sm_device *device, smi_value *value);
void smi_value_unpin(smi_value *value);

static inline bool smi_node_is_computed(smi_node *node) {
    const smi_value *value = smi_node_resolve(node)->value;
    return value && !value->cut;
}

/* SM_OK, unless the value is known to have failed. */
static inline sm_status smi_value_check(const smi_value *value) {
    smi_failure *failure = atomic_load_explicit(&value->failure, memory_order_acquire);
    return failure ? smi_failure_raise(failure) : SM_OK;
}

/* Make or take a chunk of a value's bytes, with no lock held. */
typedef sm_status smi_chunk_source(void *context, size_t offset, void *chunk, size_t bytes);
typedef sm_status smi_chunk_sink(void *context, size_t offset, const void *chunk, size_t bytes);

/* These two stream a value in order, in chunks of whole elements, and let go of the lock meanwhile.
 * The first gives a new value its buffer. The second needs the value's run to have ended. */
sm_status smi_value_fill(sm_device *device, smi_value *value, smi_chunk_source *source,
                         void *context);
sm_status smi_value_drain(sm_device *device, const smi_value *value, smi_chunk_sink *sink,
                          void *context);

#endif
