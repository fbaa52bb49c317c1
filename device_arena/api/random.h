/* The seed of dropout's masks, which is not always the device's. */
#ifndef SMI_DEVICE_ARENA_API_RANDOM_H
#define SMI_DEVICE_ARENA_API_RANDOM_H

#include "device_arena/api/call.h"

/* For the call's device, which it has locked. */
uint64_t smi_call_dropout_seed(const smi_call *call);

#endif
