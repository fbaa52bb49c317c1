/* The wrapped back end. A buffer's `memory` points to the pointer to its bytes. */
#include "tests/support/wrapped.h"

#include "lower/backend/backend.h"
#include "lower/registry.h"
#include "tests/support/support.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_BUFFERS = 64 };

static test_hooks hooks;

static sm_status allocate(void *device, size_t bytes, void **memory) {
    (void)device;
    char **box = malloc(sizeof *box);
    if (!box || !(*box = calloc(bytes, 1))) {
        free(box);
        return sm_backend_error(SM_ERROR_MEMORY, "out of device memory");
    }
    *memory = box;
    return SM_OK;
}

static char *bytes_of(void *memory) {
    return memory ? *(char **)memory : NULL;
}

static void release(void *device, void *memory) {
    (void)device;
    free(bytes_of(memory));
    free(memory);
}

static sm_status write_bytes(void *device, void *memory, size_t offset, const void *data,
                             size_t bytes) {
    (void)device;
    memcpy(bytes_of(memory) + offset, data, bytes);
    return SM_OK;
}

static sm_status read_bytes(void *device, void *memory, size_t offset, void *data, size_t bytes) {
    (void)device;
    memcpy(data, bytes_of(memory) + offset, bytes);
    return SM_OK;
}

static sm_status compile(void *device, const sm_graph *graph, sm_compilation *compilation,
                         void **program) {
    sm_status status = hooks.before_compile ? hooks.before_compile() : SM_OK;
    return status == SM_OK ? smi_ref_backend.compile(device, graph, compilation, program) : status;
}

static const sm_buffer *unbox(const sm_buffer *buffers, size_t count, sm_buffer *plain) {
    cr_assert_leq(count, MOST_BUFFERS);
    for (size_t i = 0; i < count; i++)
        plain[i] = (sm_buffer){buffers[i].id, bytes_of(buffers[i].memory), buffers[i].bytes};
    return plain;
}

static sm_status execute(void *device, void *program, const sm_bindings *bindings,
                         sm_execution *execution) {
    sm_status status = hooks.before_execute ? hooks.before_execute(execution) : SM_OK;
    if (status != SM_OK)
        return status;
    sm_buffer inputs[MOST_BUFFERS], outputs[MOST_BUFFERS];
    sm_bindings plain = *bindings;
    plain.inputs = unbox(bindings->inputs, bindings->input_count, inputs);
    plain.outputs = unbox(bindings->outputs, bindings->output_count, outputs);
    plain.workspace.memory = bytes_of(bindings->workspace.memory);
    return smi_ref_backend.execute(device, program, &plain, execution);
}

sm_device *test_open_wrapped(test_hooks given) {
    hooks = given;
    REQUIRE_OK(sm_backend_register(&(sm_backend){.size = sizeof(sm_backend),
                                                 .name = "wrapped",
                                                 .allocate = allocate,
                                                 .release = release,
                                                 .write = write_bytes,
                                                 .read = read_bytes,
                                                 .compile = compile,
                                                 .execute = execute,
                                                 .destroy = smi_ref_backend.destroy}));
    return test_open("wrapped");
}
