/* The state of one op call, which lives on its caller's stack. See call.h. */
#ifndef SMI_DEVICE_ARENA_API_CALL_STATE_H
#define SMI_DEVICE_ARENA_API_CALL_STATE_H

#include "ir/build.h"

typedef struct {
    smi_builder builder;
    const char *name;
    struct smi_thread *thread;
    sm_device *device;   /* locked; NULL before the first operand */
    sm_tensor passed_on; /* the error tensor among the operands, if that is the failure */
} smi_call;

#endif
