/* Error tensors. One is a handle that carries its status and a ticket for its message, so it needs
 * no device, no memory and no release. */
#ifndef SMI_DEVICE_ARENA_API_ERROR_TENSOR_H
#define SMI_DEVICE_ARENA_API_ERROR_TENSOR_H

#include "base/error.h"
#include "device_arena/trace/handles.h"

static inline bool smi_is_error_tensor(sm_tensor tensor) {
    return smi_id_device(tensor.id) == SMI_ERROR_DEVICE_NUMBER;
}

/* Captures the failure now on its way out. */
SMI_COLD sm_tensor smi_error_tensor_create(sm_status status);

/* Sends its failure on its way out again, and returns its status. */
SMI_COLD sm_status smi_error_tensor_raise(sm_tensor tensor);

#endif
