/* Getting data into tensors and out of them. */
#include "device_arena/api/transfer.h"

#include "device_arena/api/device_call.h"
#include "device_arena/api/thread.h"
#include "device_arena/trace/sync.h"

#include <stepmark/device.h>
#include <stepmark/tensor.h>
#include <string.h>

static smi_node *upload(smi_call *call, smi_type type, smi_chunk_source *source, void *context) {
    smi_node *node = smi_input(&call->builder, type);
    if (!node || !smi_build_try(&call->builder, smi_growth_admit_upload(&call->device->trace.growth,
                                                                        smi_type_bytes(type))))
        return NULL;
    smi_pacer_note_upload(&call->device->trace.pacer, smi_type_bytes(type));
    node->value = smi_value_create(type);
    sm_status status = node->value
                           ? smi_runtime_fill(&call->device->runtime, node->value, source, context)
                           : SM_ERROR_MEMORY;
    return smi_build_try(&call->builder, status) ? node : NULL;
}

sm_status smi_upload(sm_device *device, smi_type type, smi_chunk_source *source, void *context,
                     sm_tensor *tensor) {
    smi_call call;
    smi_call_begin(&call, NULL);
    if (smi_call_device(&call, device))
        *tensor = smi_call_wrap(&call, upload(&call, type, source, context));
    return smi_call_end_quietly(&call);
}

typedef struct {
    const unsigned char *data;
    sm_dtype dtype;
} host_array;

static sm_status copy_in(void *context, size_t offset, void *chunk, size_t bytes) {
    const host_array *array = context;
    if (array->dtype != SM_BOOL)
        memcpy(chunk, array->data + offset, bytes);
    else
        for (size_t i = 0; i < bytes; i++)
            ((unsigned char *)chunk)[i] = array->data[offset + i] != 0;
    return SM_OK;
}

sm_tensor sm_from_host(sm_device *device, sm_dtype dtype, sm_dims shape, const void *data) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "from_host");
    smi_type type;
    if (!smi_call_device(&call, device) ||
        !smi_build_try(builder, smi_type_from_dims(dtype, shape, &type)))
        return smi_call_return(&call, NULL);
    if (!data && smi_type_size(type) > 0)
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "the data of %s is NULL",
                       smi_type_name(type).text);
    return smi_call_return(&call, upload(&call, type, copy_in, &(host_array){data, dtype}));
}

smi_value *smi_call_compute(smi_call *call, smi_node *node) {
    smi_trace *trace = &call->device->trace;
    if (call->builder.status != SM_OK ||
        !smi_build_try(&call->builder, smi_sync_nodes(trace, SM_CAUSE_READ, 1, &node)))
        return NULL;
    smi_value *value = smi_node_resolve(node)->value;
    call->thread->reads++;
    if (trace->capture)
        smi_capture_note_transfer(trace->capture, call->thread, &trace->capture->reads, node);
    return smi_build_try(&call->builder, smi_sync_await(trace, value->run)) ? value : NULL;
}

static void download(smi_call *call, smi_node *node, smi_chunk_sink *sink, void *context) {
    if (!node || call->builder.status != SM_OK)
        return;
    smi_runtime *runtime = &call->device->runtime;
    /* The references keep the value from being donated while the call is suspended. */
    smi_value *value = smi_call_compute(call, smi_node_retain(node));
    if (value) {
        smi_value_retain(value);
        sm_status status =
            value->failure ? SM_OK : smi_runtime_drain(runtime, value, sink, context);
        smi_build_try(&call->builder, status == SM_OK ? smi_runtime_vouch(runtime, value) : status);
        smi_value_release(&runtime->pool, value);
    }
    smi_node_release(call->builder.pool, node);
}

/* As smi_call_operand, but a failed run is left for the read to report. */
static smi_node *node_to_read(smi_call *call, sm_tensor tensor) {
    smi_handle *handle = smi_call_source(call, tensor);
    smi_call_note_use(call, handle, SMI_USE_VALUE);
    return handle ? handle->node : NULL;
}

sm_status smi_download(sm_tensor tensor, smi_chunk_sink *sink, void *context) {
    smi_call call;
    smi_call_begin(&call, NULL);
    download(&call, node_to_read(&call, tensor), sink, context);
    return smi_call_end_quietly(&call);
}

sm_status sm_read(sm_tensor tensor, void *data, size_t bytes) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "read");
    smi_node *node = node_to_read(&call, tensor);
    if (node && bytes != smi_type_bytes(smi_node_type(node)))
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "got room for %zu bytes; %s has %zu", bytes,
                       smi_type_name(smi_node_type(node)).text,
                       smi_type_bytes(smi_node_type(node)));
    if (!data && bytes > 0)
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "the destination is NULL");
    download(&call, node, smi_copy_chunk_out, data);
    return smi_call_end(&call);
}

typedef struct {
    sm_dtype dtype;
    double *value;
} item;

static sm_status convert_item(void *context, size_t offset, const void *chunk, size_t bytes) {
    (void)offset, (void)bytes;
    const item *wanted = context;
    *wanted->value = smi_bits_to_double(wanted->dtype, smi_bits_load(wanted->dtype, chunk));
    return SM_OK;
}

sm_status sm_item(sm_tensor tensor, double *value) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "item");
    smi_node *node = node_to_read(&call, tensor);
    if (node && smi_node_size(node) != 1)
        smi_build_fail(builder, SM_ERROR_SHAPE, "got %s; expected one element",
                       smi_type_name(smi_node_type(node)).text);
    if (!value)
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "the destination is NULL");
    if (node)
        download(&call, node, convert_item, &(item){(sm_dtype)node->dtype, value});
    return smi_call_end(&call);
}

sm_status sm_sync_tensors(size_t count, const sm_tensor *tensors) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "sync_tensors");
    smi_node **nodes = smi_build_allocate(builder, count, sizeof(smi_node *));
    if (nodes && smi_call_operands(&call, count, tensors, nodes) && count > 0) {
        for (size_t i = 0; i < count; i++)
            smi_node_retain(nodes[i]);
        if (smi_build_try(builder,
                          smi_sync_nodes(&call.device->trace, SM_CAUSE_SYNC, count, nodes)))
            smi_build_try(builder, smi_runtime_take_report(&call.device->runtime));
        for (size_t i = 0; i < count; i++)
            smi_node_release(builder->pool, nodes[i]);
    }
    smi_free(nodes);
    return smi_call_end(&call);
}

/* No gradient crosses devices, so one for a tensor that the copy came from must fail. */
static smi_summary *summarize_source(smi_call *call, smi_node *node) {
    smi_trace *trace = &call->device->trace;
    smi_summary_moment moment = {trace->step, trace->mark_serial, .is_mark = true, .is_copy = true};
    smi_summary *summary = NULL;
    if (!call->builder.no_gradient)
        smi_build_try(&call->builder, smi_history_summarize_copy(&trace->history, &trace->handles,
                                                                 node, moment, &summary));
    return summary;
}

sm_tensor sm_to_device(sm_tensor tensor, sm_device *device) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "to_device");
    smi_node *node = node_to_read(&call, tensor);
    if (!node || call.device == device)
        return smi_call_return(&call, node ? smi_call_operand(&call, tensor) : NULL);
    int64_t dims[SM_MAX_RANK];
    smi_type type = {(sm_dtype)node->dtype, node->rank, dims};
    smi_copy_words(dims, smi_node_dims(node), node->rank);
    smi_summary *summary = summarize_source(&call, node);
    unsigned char *data = smi_build_allocate(builder, smi_type_bytes(type), 1);
    download(&call, node, smi_copy_chunk_out, data);

    node = NULL;
    if (builder->status == SM_OK) {
        smi_call_end(&call);
        smi_call_begin(&call, "to_device");
        if (smi_call_device(&call, device))
            node = upload(&call, type, copy_in, &(host_array){data, type.dtype});
        smi_capture *capture = node ? device->trace.capture : NULL;
        if (capture)
            smi_capture_note_transfer(capture, call.thread, &capture->imports, node);
    }
    if (node && summary)
        node = smi_call_sever(&call, node, summary);
    smi_summary_release(summary);
    smi_free(data);
    return smi_call_return(&call, node);
}
