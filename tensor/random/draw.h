/* One random draw inside a call: its elements, and the step of the device's counter. */
#ifndef SMI_TENSOR_RANDOM_DRAW_H
#define SMI_TENSOR_RANDOM_DRAW_H

#include "device_arena/api/call.h"

/* The same, but different on each rank of a job that gave no seed. */
smi_node *smi_draw_for_dropout(smi_call *call, smi_type type);

/* As smi_call_return, and advances the counter if the call has succeeded. */
sm_tensor smi_draw_return(smi_call *call, smi_node *result);

#endif
