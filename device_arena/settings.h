/* A device's settings, and the checks of strict mode. Everything here needs the device's lock. */
#ifndef SMI_DEVICE_ARENA_SETTINGS_H
#define SMI_DEVICE_ARENA_SETTINGS_H

#include "device_arena/context.h"

/* Takes the defaults, and what the environment says. */
sm_status smi_settings_open(sm_device *device);

/* Fails if these nodes may not be cut ahead of the mark. */
sm_status smi_strict_check_read(const sm_device *device, size_t count, smi_node *const *nodes);

/* Fails if this graph would be one too many. */
sm_status smi_strict_check_graph(const sm_device *device, sm_hash hash, const sm_graph *trace);

#endif
