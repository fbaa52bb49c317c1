/* Runs IR on a back end directly, with no device context in between, and checks that the back end
 * keeps its side of <stepmark/backend.h>: it writes neither to its inputs nor past a buffer's end,
 * relies on nothing in fresh memory, and is right under the sharings that it allows. In its
 * first run, one with SM_CAN_READ_UNALIGNED gets its inputs in the layout of fenced.h. */
#ifndef TESTS_SUPPORT_RUNNER_H
#define TESTS_SUPPORT_RUNNER_H

#include "ir/build.h"
#include "lower/backend/backend.h"
#include "tests/support/generator.h"

/* Nodes, and the data of the inputs among them. It must not move between begin and end. */
typedef struct {
    smi_node_pool pool;
    smi_builder builder;
    SMI_VECTOR(void *) data; /* by serial */
} test_trace;

smi_builder *test_trace_begin(test_trace *trace);
void test_trace_end(test_trace *trace);

/* An input that holds a copy of `data`, and the data of such an input. */
smi_node *test_trace_input(test_trace *trace, smi_type type, const void *data);
const void *test_trace_data(const test_trace *trace, const smi_node *input);

/* Checks a graph and its children, as the parser would. */
sm_status test_graph_verify(const smi_graph *graph);

/* The flat graph of some roots, for the caller to release, and its text, for smi_free. */
smi_graph *test_trace_graph(test_trace *trace, size_t count, smi_node *const *roots);
char *test_trace_text(test_trace *trace, size_t count, smi_node *const *roots);

typedef struct {
    const sm_backend *backend;
    void *device;
} test_backend;

/* `name` is a device's, of which any index is ignored. */
test_backend test_backend_open(const char *name);
void test_backend_close(test_backend backend);

/* `ref` as a back end that declines the composites, and knows only the first set of ops. It needs
 * no closing. */
test_backend test_backend_decomposing(void);

typedef struct {
    sm_status status;    /* of compiling and running; the message is smi_error_text() */
    const char *offence; /* against the interface, or NULL */
    bool index_fault;
    size_t kernel_count, workspace_bytes, shared_count, native_count;
    size_t count;
    void **outputs; /* one for each root */
} test_run;

/* With a `generator`, the program runs a second time, on new buffers and under a random choice of
 * its sharings, and must give the same outputs. */
test_run test_backend_run(test_backend backend, test_trace *trace, size_t count,
                          smi_node *const *roots, test_generator *generator);
void test_run_free(test_run *run);

/* The same in steps. The program is to be freed even if compiling fails. */
typedef struct test_program test_program;
sm_status test_program_compile(test_backend backend, test_trace *trace, size_t count,
                               smi_node *const *roots, test_program **program);
test_run test_program_run(test_program *program, test_generator *generator);
void test_program_free(test_program *program);

static inline uint64_t test_element(sm_dtype dtype, const void *data, int64_t at) {
    return smi_bits_load(dtype, (const char *)data + (size_t)at * sm_dtype_size(dtype));
}

/* Equal bits, or two NaNs, whose signs and payloads the library leaves open. */
bool test_same_element(sm_dtype dtype, uint64_t a, uint64_t b);

/* The first position at which two arrays are not the same in that sense, or -1. */
int64_t test_first_difference(smi_type type, const void *a, const void *b);

#endif
