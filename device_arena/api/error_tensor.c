/* The messages of the process's most recent error tensors. */
#include "device_arena/api/error_tensor.h"

#include "base/limits.h"
#include "base/process.h"

#include <stepmark/tensor.h>
#include <string.h>

enum { STATUS_BITS = 8 };

static uint64_t last_ticket;
static struct {
    uint64_t id;
    char message[SMI_MAX_MESSAGE_BYTES];
} recent[SMI_REMEMBERED_ERRORS];

static bool is_error(sm_status status) {
    return status != SM_OK && status <= SM_ERROR_INTERRUPTED;
}

static size_t place_of(uint64_t id) {
    return (id >> STATUS_BITS) % SMI_REMEMBERED_ERRORS;
}

sm_tensor smi_error_tensor_create(sm_status status) {
    smi_process_lock();
    uint64_t id = (uint64_t)SMI_ERROR_DEVICE_NUMBER << SMI_DEVICE_SHIFT |
                  ++last_ticket << STATUS_BITS | (uint8_t)status;
    recent[place_of(id)].id = id;
    memcpy(recent[place_of(id)].message, smi_error_text(), strlen(smi_error_text()) + 1);
    smi_process_unlock();
    return (sm_tensor){id};
}

sm_tensor sm_fail(sm_status status, const char *message) {
    if (!is_error(status))
        status = SM_ERROR_ARGUMENT;
    smi_error_set("%s", message ? message : "no reason was given");
    smi_error_publish(NULL, status);
    return smi_error_tensor_create(status);
}

sm_status smi_error_tensor_raise(sm_tensor tensor) {
    sm_status status = (sm_status)(uint8_t)tensor.id;
    if (!is_error(status))
        return smi_fail(SM_ERROR_HANDLE, "the handle is not a tensor's");
    smi_process_lock();
    smi_error_set("%s", recent[place_of(tensor.id)].id == tensor.id
                            ? recent[place_of(tensor.id)].message
                            : "the tensor comes from an op that failed many errors ago");
    smi_process_unlock();
    return status;
}
