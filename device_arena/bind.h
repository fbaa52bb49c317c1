/* Gives a cut its buffers and queues it. */
#ifndef SMI_DEVICE_ARENA_BIND_H
#define SMI_DEVICE_ARENA_BIND_H

#include "device_arena/cut.h"
#include "device_arena/program.h"

/* Needs the device's lock, and a waiting cut none of whose inputs is waiting. After a failure the
 * cut is still waiting, as it was. */
sm_status smi_bind_and_queue(sm_device *device, smi_cut *cut, smi_program *program);

#endif
