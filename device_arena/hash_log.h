/* The synced hashes of a device's recent steps. Everything here needs the device's lock. */
#ifndef SMI_DEVICE_ARENA_HASH_LOG_H
#define SMI_DEVICE_ARENA_HASH_LOG_H

#include "device_arena/context.h"

sm_status smi_hash_log_open(sm_device *device);
void smi_hash_log_close(sm_device *device);

/* Adds a hash to a step's, unless it is there already. */
sm_status smi_hash_log_record(sm_device *device, uint64_t step, sm_hash hash);

#endif
