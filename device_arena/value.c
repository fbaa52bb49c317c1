/* The life of values, and moving their bytes to and from the host. */
#include "device_arena/value.h"

/* Staging for a device whose memory the host cannot address. Large enough to hide a copy's fixed
 * cost, and small beside any tensor that needs more than one. */
enum { CHUNK_BYTES = 4 << 20 };

smi_value *smi_value_create(smi_type type) {
    smi_value *value = smi_allocate(sizeof *value + (size_t)type.rank * sizeof *type.dims, 1);
    if (!value)
        return NULL;
    *value = (smi_value){.references = 1, .type = {type.dtype, type.rank, value->dims}};
    smi_copy_words(value->dims, type.dims, type.rank);
    return value;
}

static void free_if_unheld(smi_value *value) {
    if (value->references == 0 && value->pins == 0) {
        smi_failure_release(value->failure);
        smi_free(value);
    }
}

void smi_value_release(sm_device *device, smi_value *value) {
    if (--value->references == 0 && value->buffer) {
        smi_pool_give_back(device, value->buffer);
        value->buffer = NULL;
    }
    free_if_unheld(value);
}

void smi_value_unpin(smi_value *value) {
    value->pins--;
    free_if_unheld(value);
}

/* Exactly one of `source` and `sink` is given. */
static sm_status stream(sm_device *device, const smi_value *value, smi_chunk_source *source,
                        smi_chunk_sink *sink, void *context) {
    const sm_backend *backend = device->backend;
    size_t total = smi_type_bytes(value->type);
    void *memory = value->buffer->allocation.memory;
    bool staged = backend->allocate != NULL;
    size_t most = staged ? SMI_MIN(total, CHUNK_BYTES) : total;
    void *chunk = staged ? smi_allocate_aligned(most) : memory;
    sm_status status = chunk ? SM_OK : SM_ERROR_MEMORY;
    for (size_t offset = 0; status == SM_OK && offset < total; offset += most) {
        size_t bytes = SMI_MIN(most, total - offset);
        if (staged && sink)
            status = backend->read(device->backend_device, memory, offset, chunk, bytes);
        if (status != SM_OK)
            break;
        smi_device_leave(device);
        status = sink ? sink(context, offset, chunk, bytes) : source(context, offset, chunk, bytes);
        smi_device_return(device);
        if (staged && !sink && status == SM_OK)
            status = backend->write(device->backend_device, memory, offset, chunk, bytes);
    }
    if (staged)
        smi_free(chunk);
    return status;
}

sm_status smi_value_fill(sm_device *device, smi_value *value, smi_chunk_source *source,
                         void *context) {
    SMI_TRY(
        smi_pool_take(device, smi_type_bytes(value->type), SMI_WRITTEN_BY_HOST, &value->buffer));
    return stream(device, value, source, NULL, context);
}

sm_status smi_value_drain(sm_device *device, const smi_value *value, smi_chunk_sink *sink,
                          void *context) {
    return stream(device, value, NULL, sink, context);
}
