/* A small back end: it runs enough f32 ops to train a network, one kernel for each node.
 *
 * It leaves memory to the library, so its buffers are host memory. Intermediates come from the
 * execution's temp allocator, and each kernel is an event in the profile.
 */
#include "toy.h"

#include <math.h>
#include <stdlib.h>
#include <stepmark/backend.h>
#include <string.h>

enum { ALIGNMENT = 64 };

typedef struct step step;

/* What a kernel works on: `a` and `b` are the values of its operands. */
typedef struct {
    const step *self, *first;
    const float *a, *b;
    float *result;
    const sm_bindings *bindings;
} frame;

typedef struct {
    const char *op;
    void (*kernel)(const frame *at); /* NULL for an input, which is read where it lies */
} routine;

struct step {
    sm_node_info node; /* borrows from the graph, which outlives the program */
    const routine *routine;
    int64_t size;
    const float *value; /* during a run */
};

typedef struct {
    const sm_graph *graph;
    size_t step_count;
    step steps[];
} program;

static void fill(const frame *at, uint64_t bits) {
    uint32_t word = (uint32_t)bits;
    for (int64_t i = 0; i < at->self->size; i++)
        memcpy(&at->result[i], &word, sizeof word);
}

static void scalar(const frame *at) {
    fill(at, at->bindings->scalars[at->self->node.attributes.values[0]]);
}

static void constant(const frame *at) {
    fill(at, (uint64_t)at->self->node.attributes.values[0]);
}

#define ELEMENTWISE(name, expression)                                                              \
    static void name(const frame *at) {                                                            \
        for (int64_t i = 0; i < at->self->size; i++)                                               \
            at->result[i] = (expression);                                                          \
    }

ELEMENTWISE(reshape, at->a[i])
ELEMENTWISE(negate, -at->a[i])
ELEMENTWISE(hyperbolic_tangent, (float)tanh((double)at->a[i]))
ELEMENTWISE(add, at->a[i] + at->b[i])
ELEMENTWISE(subtract, at->a[i] - at->b[i])
ELEMENTWISE(multiply, at->a[i] * at->b[i])
ELEMENTWISE(divide, at->a[i] / at->b[i])

/* Where element `index` of `large` falls in `small`, which has length 1 on some of its axes. */
static int64_t collapse(int64_t index, sm_dims large, sm_dims small) {
    int64_t place = 0, stride = 1;
    for (size_t axis = large.count; axis-- > 0; index /= large.values[axis]) {
        place += index % large.values[axis] % small.values[axis] * stride;
        stride *= small.values[axis];
    }
    return place;
}

ELEMENTWISE(broadcast, at->a[collapse(i, at->self->node.shape, at->first->node.shape)])

static void reduce_sum(const frame *at) {
    memset(at->result, 0, (size_t)at->self->size * sizeof(float));
    for (int64_t i = 0; i < at->first->size; i++)
        at->result[collapse(i, at->first->node.shape, at->self->node.shape)] += at->a[i];
}

static void transpose(const frame *at) {
    sm_dims from = at->first->node.shape, to = at->self->node.shape;
    int64_t strides[SM_MAX_RANK], stride = 1;
    for (size_t axis = from.count; axis-- > 0; stride *= from.values[axis])
        strides[axis] = stride;
    for (int64_t i = 0; i < at->self->size; i++) {
        int64_t rest = i, place = 0;
        for (size_t axis = to.count; axis-- > 0; rest /= to.values[axis])
            place += rest % to.values[axis] * strides[at->self->node.attributes.values[axis]];
        at->result[i] = at->a[place];
    }
}

static int64_t from_end(const step *value, size_t axis) {
    return value->node.shape.values[value->node.shape.count - axis];
}

static void matmul(const frame *at) {
    int64_t rows = from_end(at->self, 2), columns = from_end(at->self, 1);
    int64_t depth = from_end(at->first, 1);
    for (int64_t i = 0; i < at->self->size; i++) {
        int64_t row = i / columns, batch = row / rows;
        float sum = 0;
        for (int64_t k = 0; k < depth; k++)
            sum += at->a[row * depth + k] * at->b[(batch * depth + k) * columns + i % columns];
        at->result[i] = sum;
    }
}

static const routine routines[] = {
    {"input", NULL},          {"scalar", scalar},
    {"constant", constant},   {"reshape", reshape},
    {"broadcast", broadcast}, {"transpose", transpose},
    {"negate", negate},       {"add", add},
    {"subtract", subtract},   {"multiply", multiply},
    {"divide", divide},       {"tanh", hyperbolic_tangent},
    {"matmul", matmul},       {"reduce_sum", reduce_sum},
};

/* False if the node is not one that this back end runs. */
static bool read_step(const sm_graph *graph, size_t node, step *made) {
    *made = (step){.node = {.size = sizeof made->node}, .size = 1};
    if (sm_graph_node(graph, node, &made->node) != SM_OK || made->node.dtype != SM_F32)
        return false;
    for (size_t axis = 0; axis < made->node.shape.count; axis++)
        made->size *= made->node.shape.values[axis];
    for (size_t i = 0; i < sizeof routines / sizeof *routines; i++)
        if (strcmp(routines[i].op, made->node.op) == 0)
            made->routine = &routines[i];
    return made->routine != NULL;
}

static bool claims(void *device, const sm_graph *graph, size_t node) {
    (void)device;
    step unused;
    return read_step(graph, node, &unused);
}

static size_t bytes_of(const step *value) {
    return (size_t)value->size * sizeof(float);
}

static bool has_kernel(const step *candidate) {
    return candidate->routine->kernel && candidate->size > 0;
}

static sm_status describe_kernel(const program *made, uint32_t node, sm_compilation *compilation) {
    const step *self = &made->steps[node];
    sm_kernel_info info = {.size = sizeof info,
                           .name = self->node.op,
                           .node_count = 1,
                           .nodes = &node,
                           .bytes = bytes_of(self)};
    for (size_t i = 0; i < self->node.operand_count; i++)
        info.bytes += bytes_of(&made->steps[self->node.operands[i]]);
    if (self->routine->kernel == matmul)
        info.flops = (uint64_t)(2 * self->size * from_end(&made->steps[self->node.operands[0]], 1));
    return sm_compilation_add_kernel(compilation, &info);
}

static sm_status plan(program *made, sm_compilation *compilation) {
    size_t scratch_bytes = 0;
    for (uint32_t node = 0; node < made->step_count; node++) {
        if (!read_step(made->graph, node, &made->steps[node]))
            return sm_backend_error(SM_ERROR_BACKEND, "it was given a node that it declined");
        if (!has_kernel(&made->steps[node]))
            continue;
        sm_status status = describe_kernel(made, node, compilation);
        if (status != SM_OK)
            return status;
        scratch_bytes += bytes_of(&made->steps[node]) + ALIGNMENT;
    }
    sm_compilation_set_scratch(compilation, scratch_bytes);
    return SM_OK;
}

static sm_status compile(void *device, const sm_graph *graph, sm_compilation *compilation,
                         void **compiled) {
    (void)device;
    sm_graph_info info = {.size = sizeof info};
    sm_status status = sm_graph_describe(graph, &info);
    if (status != SM_OK)
        return status;
    program *made = malloc(sizeof *made + info.node_count * sizeof *made->steps);
    if (!made)
        return sm_backend_error(SM_ERROR_MEMORY, "no memory for the program");
    made->graph = graph;
    made->step_count = info.node_count;
    status = plan(made, compilation);
    if (status == SM_OK)
        *compiled = made;
    else
        free(made);
    return status;
}

static sm_status run_kernel(const program *made, step *self, size_t kernel,
                            const sm_bindings *bindings, sm_execution *execution) {
    frame at = {.self = self, .bindings = bindings};
    at.result = sm_execution_allocate(execution, bytes_of(self), ALIGNMENT);
    if (!at.result)
        return sm_backend_error(SM_ERROR_MEMORY, "no memory for an intermediate value");
    if (self->node.operand_count > 0) {
        at.first = &made->steps[self->node.operands[0]];
        at.a = at.first->value;
        at.b = made->steps[self->node.operands[self->node.operand_count - 1]].value;
    }
    sm_tracer *tracer = sm_execution_tracer(execution); /* NULL is fine */
    sm_event_info info = {.size = sizeof info, .kernel = kernel};
    sm_event event = sm_tracer_begin(tracer, &info);
    self->routine->kernel(&at);
    sm_tracer_end(tracer, event);
    self->value = at.result;
    return SM_OK;
}

static sm_status execute(void *device, void *compiled, const sm_bindings *bindings,
                         sm_execution *execution) {
    (void)device;
    program *made = compiled;
    size_t kernel = 0;
    for (step *self = made->steps; self < made->steps + made->step_count; self++) {
        if (!self->routine->kernel)
            self->value = bindings->inputs[self->node.attributes.values[0]].memory;
        if (!has_kernel(self))
            continue;
        sm_status status = run_kernel(made, self, kernel++, bindings, execution);
        if (status != SM_OK)
            return status;
    }

    sm_event_info copying = {.size = sizeof copying, .name = "copy outputs"};
    uint64_t start = sm_tracer_now();
    for (size_t i = 0; i < bindings->output_count; i++) {
        const step *output = &made->steps[sm_graph_output(made->graph, i)];
        if (output->size > 0)
            memcpy(bindings->outputs[i].memory, output->value, bytes_of(output));
    }
    /* An event after the fact, as a device with timestamps of its own would report it. */
    sm_tracer_record(sm_execution_tracer(execution), &copying, start, sm_tracer_now());
    return SM_OK;
}

static void destroy(void *device, void *compiled) {
    (void)device;
    free(compiled);
}

sm_status stepmark_register_backend(void) {
    sm_backend toy = {.size = sizeof toy,
                      .name = "toy",
                      .claims = claims,
                      .compile = compile,
                      .execute = execute,
                      .destroy = destroy};
    return sm_backend_register(&toy);
}
