/* The last resort against a loop that never marks, and whose work no automatic cut can free: it is
 * stopped before it uses up memory. Everything here needs the device's lock. */
#ifndef SMI_DEVICE_ARENA_TRACE_GROWTH_H
#define SMI_DEVICE_ARENA_TRACE_GROWTH_H

#include "base/compiler.h"
#include "base/limits.h"
#include "device_arena/trace/handles.h"

typedef struct {
    smi_handles *handles;
    int64_t max_nodes, max_bytes;

    /* Of the step being traced. */
    uint64_t step, serial_at_mark;
    int64_t bytes_at_mark;
    int64_t reads, uploads, uploaded_bytes;
    int64_t accounted_bytes; /* of live tensors and the workspace, when last added up; or 0 */
} smi_growth;

sm_status smi_growth_open(smi_growth *growth, smi_handles *handles);

void smi_growth_begin_step(smi_growth *growth, uint64_t step);

/* After an automatic cut. If that has left little behind, the loop starts with a clean record. */
void smi_growth_note_cut(smi_growth *growth);

/* A test that is cheap enough for every op, and the check to make if it holds. */
static inline bool smi_growth_is_suspect(const smi_growth *growth, const smi_node_pool *nodes) {
    return (int64_t)nodes->node_count > SMI_MIN(growth->max_nodes, SMI_MANY_UNMARKED_NODES);
}

sm_status smi_growth_check(smi_growth *growth);

/* To be called before data comes from the host, and before an early read is cut. */
sm_status smi_growth_admit_upload(smi_growth *growth, size_t bytes);
sm_status smi_growth_admit_read(smi_growth *growth);

#endif
