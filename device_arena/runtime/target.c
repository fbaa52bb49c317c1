/* Calls into a back end, and the host memory that stands in where it has none of its own. */
#include "device_arena/runtime/target.h"

#include "base/error.h"
#include "base/memory.h"
#include "lower/backend/decompose.h"

#include <stdio.h>

/* From this size on, host buffers are pages of their own. The C library's heap would keep what is
 * freed, and buffers of ever different sizes would fragment it. */
enum { LEAST_PAGED_BYTES = 256 << 10 };

static _Thread_local int calls_in_progress;

bool smi_target_is_calling(void) {
    return calls_in_progress > 0;
}

static void begin_call(smi_target *target) {
    pthread_mutex_lock(&target->calls);
    calls_in_progress++;
}

static sm_status end_call(smi_target *target, sm_status status) {
    calls_in_progress--;
    pthread_mutex_unlock(&target->calls);
    return status;
}

/* The message of a callback that fails without sm_backend_error. */
static void expect_reason(void) {
    smi_error_set("no reason was given");
}

void smi_target_name(char name[SMI_DEVICE_NAME_BYTES], const sm_backend *backend, uint32_t index) {
    (void)snprintf(name, SMI_DEVICE_NAME_BYTES, "%s:%u", backend->name, index);
}

sm_status smi_target_open(smi_target *target, const sm_backend *backend, uint32_t index) {
    *target = (smi_target){.backend = backend, .calls = PTHREAD_MUTEX_INITIALIZER};
    smi_target_name(target->name, backend, index);
    if (!backend->open)
        return SM_OK;
    expect_reason();
    begin_call(target);
    return end_call(target, backend->open(backend->user, index, &target->device));
}

void smi_target_close(smi_target *target) {
    begin_call(target);
    if (target->backend->close)
        target->backend->close(target->device);
    end_call(target, SM_OK);
}

sm_status smi_target_allocate(smi_target *target, size_t bytes, void **memory) {
    if (smi_target_has_own_memory(target)) {
        begin_call(target);
        return end_call(target, target->backend->allocate(target->device, bytes, memory));
    }
    *memory = bytes >= LEAST_PAGED_BYTES ? smi_allocate_pages(bytes) : smi_allocate_aligned(bytes);
    return *memory ? SM_OK : SM_ERROR_MEMORY;
}

void smi_target_release(smi_target *target, void *memory, size_t bytes) {
    if (smi_target_has_own_memory(target)) {
        begin_call(target);
        target->backend->release(target->device, memory);
        end_call(target, SM_OK);
    } else if (bytes >= LEAST_PAGED_BYTES) {
        smi_free_pages(memory, bytes);
    } else {
        smi_free(memory);
    }
}

sm_status smi_target_write(smi_target *target, void *memory, size_t offset, const void *data,
                           size_t bytes) {
    begin_call(target);
    return end_call(target, target->backend->write(target->device, memory, offset, data, bytes));
}

sm_status smi_target_read(smi_target *target, void *memory, size_t offset, void *data,
                          size_t bytes) {
    begin_call(target);
    return end_call(target, target->backend->read(target->device, memory, offset, data, bytes));
}

static sm_status compile(smi_target *target, smi_graph *graph, sm_graph **claimed,
                         sm_compilation *compilation, void **executable) {
    smi_graph *decomposed;
    SMI_TRY(smi_graph_decompose(target->backend, target->device, graph, &decomposed));
    sm_status status = smi_graph_handle_create(decomposed, NULL, claimed);
    smi_graph_release(decomposed);
    SMI_TRY(status);
    compilation->graph = (*claimed)->flat;
    expect_reason();
    status = target->backend->compile(target->device, *claimed, compilation, executable);
    if (status != SM_OK)
        smi_error_set("%s could not compile the graph: %s", target->name, smi_error_text());
    return status;
}

sm_status smi_target_compile(smi_target *target, smi_graph *graph, sm_graph **claimed,
                             sm_compilation *compilation, void **executable) {
    begin_call(target);
    return end_call(target, compile(target, graph, claimed, compilation, executable));
}

void smi_target_destroy(smi_target *target, void *executable) {
    if (!target->backend->destroy)
        return;
    begin_call(target);
    target->backend->destroy(target->device, executable);
    end_call(target, SM_OK);
}

sm_status smi_target_execute(smi_target *target, void *executable, const sm_bindings *bindings,
                             sm_execution *execution) {
    expect_reason();
    calls_in_progress++;
    sm_status status = target->backend->execute(target->device, executable, bindings, execution);
    calls_in_progress--;
    return status;
}
