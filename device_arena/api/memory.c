/* Sharing memory with the caller: tensors over the caller's memory, and mappings of a tensor's. */
#include "device_arena/api/device_call.h"
#include "device_arena/api/transfer.h"
#include "ir/unreached.h"

#include <stepmark/device.h>
#include <stepmark/tensor.h>

static sm_status check_addressable(const smi_target *target) {
    if (smi_target_can(target, SM_CAN_ADDRESS_MEMORY))
        return SM_OK;
    return smi_fail(SM_ERROR_UNSUPPORTED, "the host cannot address the memory of %s", target->name);
}

/* ---- Borrowing ---- */

static sm_status check_borrowable(const smi_target *target, smi_type type, const void *data) {
    SMI_TRY(check_addressable(target));
    size_t bytes = smi_type_bytes(type), element = sm_dtype_size(type.dtype);
    size_t alignment = smi_target_can(target, SM_CAN_READ_UNALIGNED) ? element : SMI_ALIGNMENT;
    if (!data && bytes > 0)
        return smi_fail(SM_ERROR_ARGUMENT, "the data of %s is NULL", smi_type_name(type).text);
    if ((uintptr_t)data % alignment != 0)
        return smi_fail((uintptr_t)data % element ? SM_ERROR_ARGUMENT : SM_ERROR_UNSUPPORTED,
                        "got memory at %p; %s needs it aligned to %zu bytes", data, target->name,
                        alignment);
    for (size_t i = 0; type.dtype == SM_BOOL && i < bytes; i++)
        if (((const unsigned char *)data)[i] > 1)
            return smi_fail(SM_ERROR_ARGUMENT, "bool %zu is neither 0 nor 1", i);
    return SM_OK;
}

/* The node of the memory, with a buffer whose `give_back` has no destructor yet. */
static smi_node *borrow(smi_call *call, smi_type type, const void *data, void *user) {
    _Alignas(SMI_ALIGNMENT) static const char nothing[SMI_ALIGNMENT];
    size_t bytes = smi_type_bytes(type);
    smi_node *node = smi_input(&call->builder, type);
    smi_value *value = node ? node->value = smi_value_create(type) : NULL;
    bool is_whole = value &&
                    smi_pool_borrow(&call->device->runtime.pool, bytes > 0 ? data : nothing, bytes,
                                    &value->buffer) == SM_OK &&
                    (value->buffer->give_back = smi_metadata_create("", user, NULL));
    return smi_build_try(&call->builder, is_whole ? SM_OK : SM_ERROR_MEMORY) ? node : NULL;
}

sm_tensor sm_from_memory(sm_device *device, sm_dtype dtype, sm_dims shape, const void *data,
                         sm_destructor release, void *user) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "from_memory");
    smi_type type;
    if (!smi_call_device(&call, device) ||
        !smi_build_try(builder, smi_type_from_dims(dtype, shape, &type)) ||
        !smi_build_try(builder, check_borrowable(&device->runtime.target, type, data)))
        return smi_call_return(&call, NULL);
    smi_node *node = borrow(&call, type, data, user);
    sm_tensor tensor = smi_call_wrap(&call, node);
    if (node && tensor.id)
        node->value->buffer->give_back->destructor = release;
    return smi_call_return_wrapped(&call, tensor);
}

/* ---- Mapping ---- */

/* Either a hold on a value, whose buffer is then neither donated nor recycled, or a copy. */
struct sm_mapping {
    sm_device *device; /* kept open */
    smi_value *value;
    bool is_writable;
    void *copy;
};

/* Whether nothing but this tensor, and other writers, could see a write to its value. */
static bool is_sole_holder(const smi_handle *handle, const smi_value *value) {
    const smi_node *node = handle ? handle->node : NULL;
    return node && node->value == value && node->references == 1 &&
           !(node->flags & SMI_NODE_TRACKED) && value->references == 1 + value->writers &&
           !value->buffer->is_borrowed &&
           value->type.dtype != SM_BOOL; /* where a byte other than 0 or 1 could be written */
}

/* Computes a tensor, and gives its value with a reference; NULL after a failure. */
static smi_value *hold_value(smi_call *call, sm_tensor tensor, bool is_writable) {
    smi_handle *handle = smi_call_handle(call, tensor);
    if (!handle || (!is_writable && !smi_call_unshare(call, handle)))
        return NULL;
    smi_call_note_use(call, handle, SMI_USE_VALUE);
    smi_runtime *runtime = &call->device->runtime;
    smi_node *node = smi_node_retain(handle->node);
    smi_value *value = smi_call_compute(call, node);
    if (value && smi_build_try(&call->builder, smi_runtime_vouch(runtime, value)))
        smi_value_retain(value);
    smi_node_release(call->builder.pool, node);
    return call->builder.status == SM_OK ? value : NULL;
}

/* Turns a hold on a value into the right to write to it, or else into a copy. */
static sm_status make_writable(sm_mapping *mapping, sm_tensor tensor) {
    smi_runtime *runtime = &mapping->device->runtime;
    smi_value *value = mapping->value;
    value->writers++; /* whoever takes the tensor from here on gets a copy */
    mapping->is_writable = true;
    const smi_handle *handle = smi_handle_find(&mapping->device->trace.handles, tensor.id);
    if (smi_target_can(&runtime->target, SM_CAN_ADDRESS_MEMORY) &&
        !mapping->device->trace.capture && is_sole_holder(handle, value)) {
        smi_node_forget_zeros(handle->node);
        return smi_runtime_await(runtime, value->buffer->last_run); /* which may still read it */
    }
    value->writers--;
    mapping->is_writable = false;

    mapping->copy = smi_allocate_aligned(smi_type_bytes(value->type));
    SMI_TRY(mapping->copy ? smi_runtime_drain(runtime, value, smi_copy_chunk_out, mapping->copy)
                          : SM_ERROR_MEMORY);
    smi_value_release(&runtime->pool, value);
    mapping->value = NULL;
    return SM_OK;
}

static void fill_mapping(smi_call *call, sm_tensor tensor, bool is_writable, sm_mapping *mapping) {
    smi_builder *builder = &call->builder;
    smi_call_suspend(call); /* the table of devices is locked before any one of them */
    mapping->device = smi_device_retain(call->device);
    smi_call_resume(call);
    if (!mapping->device) {
        smi_build_fail(builder, SM_ERROR_DEVICE, "the device is closing");
        return;
    }
    if (!is_writable)
        smi_build_try(builder, check_addressable(&call->device->runtime.target));
    mapping->value = hold_value(call, tensor, is_writable);
    if (mapping->value && is_writable)
        smi_build_try(builder, make_writable(mapping, tensor));
}

static sm_status map(const char *name, sm_tensor tensor, bool is_writable, void **data,
                     sm_mapping **result) {
    if (!data || !result)
        return smi_report(name, smi_fail(SM_ERROR_ARGUMENT, "a result pointer is NULL"));
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, name);
    smi_call_source(&call, tensor);
    sm_mapping *mapping = smi_build_allocate(builder, 1, sizeof *mapping);
    if (mapping)
        fill_mapping(&call, tensor, is_writable, mapping);
    bool is_mapped = mapping && builder->status == SM_OK;
    *data = !is_mapped       ? NULL
            : mapping->value ? mapping->value->buffer->allocation.memory
                             : mapping->copy;
    *result = is_mapped ? mapping : NULL;
    sm_status status = smi_call_end(&call);
    if (!is_mapped)
        sm_unmap(mapping);
    return status;
}

sm_status sm_map(sm_tensor tensor, const void **data, sm_mapping **mapping) {
    return map("map", tensor, false, (void **)data, mapping);
}

sm_status sm_map_writable(sm_tensor tensor, void **data, sm_mapping **mapping) {
    return map("map_writable", tensor, true, data, mapping);
}

void sm_unmap(sm_mapping *mapping) {
    if (!mapping)
        return;
    sm_device *device = mapping->device;
    /* In the child of a fork, the device may be gone. */
    if (device && smi_device_lock(device) == SM_OK) {
        if (mapping->value) {
            mapping->value->writers -= mapping->is_writable;
            smi_value_release(&device->runtime.pool, mapping->value);
        }
        smi_device_unlock(device);
        sm_device_close(device);
    }
    smi_free(mapping->copy);
    smi_free(mapping);
}
