/* Syncing cuts and waiting for their runs. Everything here needs the device's lock, and lets go of
 * it while it blocks. */
#ifndef SMI_DEVICE_ARENA_SYNC_H
#define SMI_DEVICE_ARENA_SYNC_H

#include "device_arena/cut.h"

/* Syncs the oldest cuts until at most `most_waiting` are left. */
sm_status smi_sync_oldest(sm_device *device, size_t most_waiting);

/* Cuts and syncs what these nodes need. The caller holds each by a reference of its own. */
sm_status smi_sync_nodes(sm_device *device, sm_cause cause, size_t count, smi_node *const *nodes);

/* Blocks until a run has finished, and clears away all that have. */
void smi_sync_wait(sm_device *device, uint64_t run);

/* The same, unless the thread's sm_interrupt_callback ends the wait first. */
sm_status smi_sync_await(sm_device *device, uint64_t run);

/* Returns, once, a failure that a finished run left; an index fault only if `with_faults`. */
sm_status smi_sync_take_report(sm_device *device, bool with_faults);

#endif
