/* Gives a run its buffers. Needs the device's lock. */
#ifndef SMI_DEVICE_ARENA_RUNTIME_BIND_H
#define SMI_DEVICE_ARENA_RUNTIME_BIND_H

#include "device_arena/runtime/queue.h"

/* One reference to `old`, which its holder will drop in favour of an output as the run is queued.
 */
typedef struct {
    smi_value *old;
    uint32_t output;
} smi_replacement;

/* Binds a run none of whose inputs is still promised. After a failure it is as it was. After a
 * success the caller drops the replaced references and queues the run, without unlocking. */
sm_status smi_bind(smi_pool *pool, smi_queue *queue, smi_run *run, smi_program *program,
                   size_t replacement_count, const smi_replacement *replacements);

#endif
