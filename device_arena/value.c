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

/* What one chunk goes through: the buffer itself if the host can address it, or else staging. */
typedef struct {
    void *memory, *chunk;
    size_t total, chunk_bytes;
    bool is_staged;
} stream;

static sm_status open_stream(const sm_device *device, const smi_value *value, stream *opened) {
    opened->memory = value->buffer->allocation.memory;
    opened->total = smi_type_bytes(value->type);
    opened->is_staged = device->backend->allocate != NULL;
    opened->chunk_bytes = opened->is_staged ? SMI_MIN(opened->total, CHUNK_BYTES) : opened->total;
    opened->chunk = opened->is_staged ? smi_allocate_aligned(opened->chunk_bytes) : opened->memory;
    return opened->chunk ? SM_OK : SM_ERROR_MEMORY;
}

static void close_stream(const stream *opened) {
    if (opened->is_staged)
        smi_free(opened->chunk);
}

sm_status smi_value_fill(sm_device *device, smi_value *value, smi_chunk_source *source,
                         void *context) {
    SMI_TRY(
        smi_pool_take(device, smi_type_bytes(value->type), SMI_WRITTEN_BY_HOST, &value->buffer));
    stream in;
    sm_status status = open_stream(device, value, &in);
    for (size_t offset = 0; status == SM_OK && offset < in.total; offset += in.chunk_bytes) {
        size_t bytes = SMI_MIN(in.chunk_bytes, in.total - offset);
        smi_device_leave(device);
        status = source(context, offset, in.chunk, bytes);
        smi_device_return(device);
        if (in.is_staged && status == SM_OK)
            status =
                device->backend->write(device->backend_device, in.memory, offset, in.chunk, bytes);
    }
    close_stream(&in);
    return status;
}

sm_status smi_value_drain(sm_device *device, const smi_value *value, smi_chunk_sink *sink,
                          void *context) {
    stream out;
    sm_status status = open_stream(device, value, &out);
    for (size_t offset = 0; status == SM_OK && offset < out.total; offset += out.chunk_bytes) {
        size_t bytes = SMI_MIN(out.chunk_bytes, out.total - offset);
        if (out.is_staged)
            status =
                device->backend->read(device->backend_device, out.memory, offset, out.chunk, bytes);
        if (status == SM_OK) {
            smi_device_leave(device);
            status = sink(context, offset, out.chunk, bytes);
            smi_device_return(device);
        }
    }
    close_stream(&out);
    return status;
}
