/* Syncing: handing waiting cuts to the runtime. Everything here needs the device's lock, and
 * suspends while it compiles, blocks or calls the sync callback. */
#ifndef SMI_DEVICE_ARENA_TRACE_SYNC_H
#define SMI_DEVICE_ARENA_TRACE_SYNC_H

#include "device_arena/trace/trace.h"

/* Syncs the oldest cuts until at most `most_waiting` are left. */
sm_status smi_sync_oldest(smi_trace *trace, size_t most_waiting);

/* Cuts and syncs what these nodes need. The caller holds each by a reference of its own. */
sm_status smi_sync_nodes(smi_trace *trace, sm_cause cause, size_t count, smi_node *const *nodes);

/* Makes the automatic cut that an update has made due, if that should not wait. It never suspends,
 * and leaves the sync, and any failure, to smi_sync_automatically. */
void smi_sync_after_update(smi_trace *trace);

/* Makes the automatic cut that is due, and syncs it. As sm_sync does, it reports what runs have. */
sm_status smi_sync_automatically(smi_trace *trace);

/* As smi_runtime_await, with a span in the profile. */
sm_status smi_sync_await(smi_trace *trace, uint64_t run);

/* Compiles a graph ahead of its first sync. */
sm_status smi_sync_compile(smi_trace *trace, sm_graph *graph);

#endif
