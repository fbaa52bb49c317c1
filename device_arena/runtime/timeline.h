/* How far a device's runs have got. Runs are numbered from 1, and finish in that order. */
#ifndef SMI_DEVICE_ARENA_RUNTIME_TIMELINE_H
#define SMI_DEVICE_ARENA_RUNTIME_TIMELINE_H

#include <stdatomic.h>
#include <stdint.h>

typedef struct {
    uint64_t queued; /* needs the device's lock */
    _Atomic uint64_t finished;
} smi_timeline;

#endif
