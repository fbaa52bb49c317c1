/* Stopping a loop that never marks, before it uses up memory. Needs the device's lock. */
#ifndef SMI_DEVICE_ARENA_GROWTH_H
#define SMI_DEVICE_ARENA_GROWTH_H

#include "base/compiler.h"
#include "base/limits.h"
#include "device_arena/context.h"

/* A test that is cheap enough for every op. */
static inline bool smi_growth_is_suspect(const sm_device *device) {
    return (int64_t)device->nodes.node_count >
           SMI_MIN(device->settings.max_unmarked_nodes, SMI_MANY_UNMARKED_NODES);
}

/* Sets the limit on data, once that on nodes is set. */
void smi_growth_open(sm_device *device);

sm_status smi_growth_check(sm_device *device);

/* To be called before data comes from the host, and before an early read is cut. */
sm_status smi_growth_admit_upload(sm_device *device, size_t bytes);
sm_status smi_growth_admit_read(sm_device *device);

/* Adds a node to the flattening in progress, and returns how many pending ops that brought. */
int64_t smi_growth_add_pending(sm_device *device, smi_node *node);

#endif
