/* Executes bound runs, one at a time and with no lock held. */
#ifndef SMI_DEVICE_ARENA_RUNTIME_EXECUTOR_H
#define SMI_DEVICE_ARENA_RUNTIME_EXECUTOR_H

#include "device_arena/runtime/run.h"

/* It belongs to whichever thread is executing. */
typedef struct {
    smi_target *target;
    smi_scratch scratch;
    sm_tracer events; /* of the run in progress, while a profile is recording */
    char value_prefix[SMI_MAX_VALUE_PREFIX_BYTES];
} smi_executor;

void smi_executor_open(smi_executor *executor, smi_target *target);
void smi_executor_close(smi_executor *executor);

/* Leaves any failure or index fault in the run, and in the outputs that it reaches. */
void smi_execute(smi_executor *executor, smi_run *run);

/* In a forked child, fails all outputs of a run that only the parent will execute. */
void smi_execute_abandon(smi_run *run);

#endif
