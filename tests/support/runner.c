/* Runs IR on a back end directly. */
#include "tests/support/runner.h"

#include "ir/flatten.h"
#include "ir/print.h"
#include "lower/backend/decompose.h"
#include "lower/registry.h"
#include "tests/support/fenced.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Criterion reports each assertion to its parent process, which is too slow for these paths. */
#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition))                                                                          \
            cr_assert_fail("%s: %s", #condition, smi_error_text());                                \
    } while (0)

/* Fresh memory and the guard after each buffer hold this byte, which is neither a bool nor zero. */
enum { POISON = 0xa5, GUARD_BYTES = 128 };

smi_builder *test_trace_begin(test_trace *trace) {
    *trace = (test_trace){.builder = {.pool = &trace->pool}};
    return &trace->builder;
}

void test_trace_end(test_trace *trace) {
    smi_builder_end(&trace->builder);
    smi_node_pool_free(&trace->pool);
    for (size_t index = 0; index < trace->data.count; index++)
        smi_free(trace->data.items[index]);
    smi_vector_free(&trace->data);
}

static void *allocate(size_t count, size_t size) {
    void *memory = smi_allocate_zeroed(count, size);
    REQUIRE(memory);
    return memory;
}

smi_node *test_trace_input(test_trace *trace, smi_type type, const void *data) {
    smi_node *input = smi_input(&trace->builder, type);
    REQUIRE(input);
    while (trace->data.count <= input->serial)
        REQUIRE(smi_vector_push(&trace->data, NULL));
    size_t bytes = smi_type_bytes(type);
    trace->data.items[input->serial] = allocate(bytes, 1);
    if (bytes > 0)
        memcpy(trace->data.items[input->serial], data, bytes);
    return input;
}

const void *test_trace_data(const test_trace *trace, const smi_node *input) {
    return trace->data.items[input->serial];
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as bodies may nest. */
sm_status test_graph_verify(const smi_graph *graph) {
    for (uint32_t i = 0; i < graph->child_count; i++)
        SMI_TRY(test_graph_verify(graph->children[i].graph));
    uint32_t faulty;
    return smi_graph_find_fault(graph, SMI_WITHOUT_ALIASES, &faulty);
}

static smi_graph *flatten(smi_flattener *flattener, test_trace *trace, size_t count,
                          smi_node *const *roots) {
    REQUIRE(trace->builder.status == SM_OK);
    smi_flatten_begin(flattener, &trace->pool);
    for (size_t index = 0; index < count; index++)
        smi_graph_write_output(&flattener->writer, smi_flatten(flattener, roots[index]));
    smi_graph *graph;
    REQUIRE(smi_graph_finish(&flattener->writer, &graph) == SM_OK);
    REQUIRE(test_graph_verify(graph) == SM_OK);
    return graph;
}

smi_graph *test_trace_graph(test_trace *trace, size_t count, smi_node *const *roots) {
    smi_flattener flattener = {0};
    smi_graph *graph = flatten(&flattener, trace, count, roots);
    smi_flattener_free(&flattener);
    return graph;
}

char *test_trace_text(test_trace *trace, size_t count, smi_node *const *roots) {
    smi_graph *graph = test_trace_graph(trace, count, roots);
    smi_text text = {0};
    smi_graph_print(&text, (smi_annotated_graph){graph});
    smi_graph_release(graph);
    char *string;
    REQUIRE(smi_text_finish(&text, &string) == SM_OK);
    return string;
}

test_backend test_backend_open(const char *name) {
    test_backend opened = {.backend = smi_backend_find(name, strcspn(name, ":"))};
    REQUIRE(opened.backend);
    if (opened.backend->open)
        REQUIRE(opened.backend->open(opened.backend->user, 0, &opened.device) == SM_OK);
    return opened;
}

void test_backend_close(test_backend backend) {
    if (backend.backend->close)
        backend.backend->close(backend.device);
}

test_backend test_backend_decomposing(void) {
    static sm_backend decomposing;
    decomposing = smi_ref_backend;
    decomposing.name = "decomposing ref";
    decomposing.claims = NULL;
    decomposing.opset = 0;
    return (test_backend){.backend = &decomposing};
}

bool test_same_element(sm_dtype dtype, uint64_t a, uint64_t b) {
    return a == b || (smi_dtype_in(dtype, SMI_FLOAT) && isnan(smi_bits_to_double(dtype, a)) &&
                      isnan(smi_bits_to_double(dtype, b)));
}

int64_t test_first_difference(smi_type type, const void *a, const void *b) {
    int64_t size = smi_type_size(type);
    if (size == 0 || memcmp(a, b, smi_type_bytes(type)) == 0)
        return -1;
    for (int64_t at = 0; at < size; at++)
        if (!test_same_element(type.dtype, test_element(type.dtype, a, at),
                               test_element(type.dtype, b, at)))
            return at;
    return -1;
}

/* A compiled graph, and where its inputs come from. */
typedef struct {
    test_backend on;
    const test_trace *trace;
    smi_flattener flattener;
    smi_graph *graph;
    sm_compilation compilation;
    void *program;
} job;

static uint64_t last_id;

/* A buffer of `data`, or of poison if that is NULL. */
static sm_buffer buffer_create(const job *work, size_t bytes, const void *data) {
    if (bytes == 0)
        return (sm_buffer){0};
    char *image = smi_allocate_aligned(bytes + GUARD_BYTES);
    REQUIRE(image);
    memset(image, POISON, bytes + GUARD_BYTES);
    if (data)
        memcpy(image, data, bytes);
    sm_buffer buffer = {++last_id, image, bytes + GUARD_BYTES};
    const sm_backend *backend = work->on.backend;
    if (backend->allocate) {
        REQUIRE(backend->allocate(work->on.device, buffer.bytes, &buffer.memory) == SM_OK);
        REQUIRE(backend->write(work->on.device, buffer.memory, 0, image, buffer.bytes) == SM_OK);
        smi_free(image);
    }
    return buffer;
}

/* Frees a buffer, checks its guard, and returns its contents for smi_free. */
static char *buffer_finish(const job *work, sm_buffer buffer, test_run *run) {
    if (!buffer.memory)
        return NULL;
    char *image = buffer.memory;
    const sm_backend *backend = work->on.backend;
    if (backend->allocate) {
        image = allocate(buffer.bytes, 1);
        REQUIRE(backend->read(work->on.device, buffer.memory, 0, image, buffer.bytes) == SM_OK);
        backend->release(work->on.device, buffer.memory);
    }
    for (size_t at = buffer.bytes - GUARD_BYTES; at < buffer.bytes; at++)
        if ((unsigned char)image[at] != POISON)
            run->offence = "wrote past the end of a buffer";
    return image;
}

/* An input's buffer, which if it `is_borrowed` has no guard bytes and is never shared. */
static sm_buffer input_create(const job *work, const smi_node *input, bool is_borrowed) {
    size_t bytes = smi_type_bytes(smi_node_type(input));
    const void *data = test_trace_data(work->trace, input);
    if (!is_borrowed || bytes == 0)
        return buffer_create(work, bytes, data);
    return (sm_buffer){++last_id, test_fenced_copy(data, bytes, sm_dtype_size(input->dtype)),
                       bytes};
}

static void input_finish(const job *work, const smi_node *input, bool is_borrowed, sm_buffer buffer,
                         test_run *run) {
    if (is_borrowed && buffer.memory) {
        test_fenced_free(buffer.memory, buffer.bytes, sm_dtype_size(input->dtype));
        return;
    }
    char *after = buffer_finish(work, buffer, run);
    if (after &&
        memcmp(after, test_trace_data(work->trace, input), buffer.bytes - GUARD_BYTES) != 0)
        run->offence = "wrote to an input";
    smi_free(after);
}

/* Moves some inputs' buffers to outputs, and marks those inputs in `shared`. */
static void choose_sharings(const job *work, test_generator *generator, const sm_buffer *inputs,
                            sm_buffer *outputs, bool *shared) {
    size_t count = work->compilation.sharings.count;
    size_t first = count ? (size_t)test_below(generator, (int64_t)count) : 0;
    for (size_t index = 0; index < count; index++) {
        smi_sharing pair = work->compilation.sharings.items[(first + index) % count];
        if (outputs[pair.output].memory || shared[pair.input] || test_below(generator, 8) == 0)
            continue;
        outputs[pair.output] = inputs[pair.input];
        shared[pair.input] = true;
    }
}

static void call_execute(const job *work, sm_bindings *bindings, test_run *run) {
    uint64_t *scalars = allocate(work->graph->scalar_count, sizeof *scalars);
    for (size_t index = 0; index < work->graph->scalar_count; index++)
        scalars[index] =
            (uint64_t)smi_node_attributes(work->flattener.scalars.items[index])[SMI_SCALAR_BITS];
    bindings->scalar_count = work->graph->scalar_count;
    bindings->scalars = scalars;
    bindings->workspace = buffer_create(work, work->compilation.workspace_bytes, NULL);

    smi_scratch scratch = {0};
    smi_counters counters = {0};
    sm_execution execution = {
        .scratch = &scratch, .counters = &counters, .index_fault = SMI_NO_NODE};
    run->status = work->on.backend->execute(work->on.device, work->program, bindings, &execution);
    run->index_fault = execution.index_fault != SMI_NO_NODE;
    run->native_count = (size_t)smi_counter_get(&counters, SMI_COUNTER_NATIVE_KERNELS_RUN);
    smi_scratch_free(&scratch);
    smi_free(buffer_finish(work, bindings->workspace, run));
    smi_free(scalars);
}

static test_run execute(const job *work, test_generator *generator) {
    const smi_graph *graph = work->graph;
    smi_node *const *input_nodes = work->flattener.inputs.items;
    sm_buffer *inputs = allocate(graph->input_count, sizeof *inputs);
    sm_buffer *outputs = allocate(graph->output_count, sizeof *outputs);
    bool *shared = allocate(graph->input_count, sizeof *shared);
    bool borrows = !generator && (work->on.backend->capabilities & SM_CAN_READ_UNALIGNED);
    for (size_t index = 0; index < graph->input_count; index++)
        inputs[index] = input_create(work, input_nodes[index], borrows);
    if (generator)
        choose_sharings(work, generator, inputs, outputs, shared);
    for (size_t index = 0; index < graph->output_count; index++)
        if (!outputs[index].memory)
            outputs[index] = buffer_create(
                work, smi_type_bytes(smi_graph_type(graph, graph->outputs[index])), NULL);

    test_run run = {.kernel_count = work->compilation.kernels.count,
                    .workspace_bytes = work->compilation.workspace_bytes,
                    .count = graph->output_count,
                    .outputs = allocate(graph->output_count, sizeof(void *))};
    sm_bindings bindings = {sizeof bindings, graph->input_count, inputs, graph->output_count,
                            outputs};
    call_execute(work, &bindings, &run);

    for (size_t index = 0; index < graph->output_count; index++)
        run.outputs[index] = buffer_finish(work, outputs[index], &run);
    for (size_t index = 0; index < graph->input_count; index++) {
        run.shared_count += shared[index];
        if (!shared[index])
            input_finish(work, input_nodes[index], borrows, inputs[index], &run);
    }
    smi_free(inputs);
    smi_free(outputs);
    smi_free(shared);
    return run;
}

static void execute_again(const job *work, test_generator *generator, test_run *run) {
    test_run again = execute(work, generator);
    run->status = again.status;
    run->offence = again.offence;
    run->shared_count = again.shared_count;
    for (size_t index = 0; index < run->count; index++)
        if (test_first_difference(smi_graph_type(work->graph, work->graph->outputs[index]),
                                  run->outputs[index], again.outputs[index]) >= 0)
            run->offence = again.shared_count ? "gave other results with shared buffers"
                                              : "gave other results in a second run";
    test_run_free(&again);
}

struct test_program {
    job work;
    smi_graph *traced;
    sm_graph handle;
    bool compiled;
};

sm_status test_program_compile(test_backend backend, test_trace *trace, size_t count,
                               smi_node *const *roots, test_program **program) {
    test_program *self = *program = calloc(1, sizeof *self);
    REQUIRE(self);
    job *work = &self->work;
    *work = (job){.on = backend, .trace = trace};
    self->traced = flatten(&work->flattener, trace, count, roots);
    SMI_TRY(smi_graph_decompose(backend.backend, backend.device, self->traced, &work->graph));
    REQUIRE(test_graph_verify(work->graph) == SM_OK);
    self->handle.flat = work->graph;
    work->compilation.graph = work->graph;
    SMI_TRY(backend.backend->compile(backend.device, &self->handle, &work->compilation,
                                     &work->program));
    self->compiled = true;
    return SM_OK;
}

test_run test_program_run(test_program *program, test_generator *generator) {
    test_run run = execute(&program->work, NULL);
    if (generator && run.status == SM_OK && !run.offence)
        execute_again(&program->work, generator, &run);
    return run;
}

void test_program_free(test_program *program) {
    job *work = &program->work;
    if (program->compiled)
        work->on.backend->destroy(work->on.device, work->program);
    smi_compilation_free(&work->compilation);
    smi_graph_release(work->graph);
    smi_graph_release(program->traced);
    smi_flattener_free(&work->flattener);
    free(program);
}

test_run test_backend_run(test_backend backend, test_trace *trace, size_t count,
                          smi_node *const *roots, test_generator *generator) {
    test_program *program;
    test_run run = {.status = test_program_compile(backend, trace, count, roots, &program)};
    if (run.status == SM_OK)
        run = test_program_run(program, generator);
    test_program_free(program);
    return run;
}

void test_run_free(test_run *run) {
    for (size_t index = 0; index < run->count; index++)
        smi_free(run->outputs[index]);
    smi_free(run->outputs);
    *run = (test_run){0};
}
