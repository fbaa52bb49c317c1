/* A failure that outlives its thread's message: what a run leaves in the values it did not make. */
#ifndef SMI_DEVICE_ARENA_RUNTIME_FAILURE_H
#define SMI_DEVICE_ARENA_RUNTIME_FAILURE_H

#include "base/error.h"

/* Immutable, and counted atomically. */
typedef struct smi_failure smi_failure;

/* Records the failure now on its way out. If memory runs out, the message says only that. */
smi_failure *smi_failure_capture(sm_status status);

smi_failure *smi_failure_retain(smi_failure *failure);
void smi_failure_release(smi_failure *failure); /* ignores NULL */

/* Sends the failure on its way out again, and returns its status. */
sm_status smi_failure_raise(const smi_failure *failure);

#endif
