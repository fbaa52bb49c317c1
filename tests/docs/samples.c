/* The surroundings of the manual's C fragments, and what each must bring about. test_c_samples.py
 * writes each to a file that is named for its page and heading. */
#include "checks.h"

#include <inttypes.h>
#include <stepmark/custom.h>
#include <string.h>

/* Each function below gets a newly opened one. */
static sm_device *device;

static sm_tensor ones(sm_dims shape) {
    return sm_ones(device, SM_F32, shape);
}

static double rate(int step) {
    return 0.1 / (1 + step);
}

static void steps(void) {
    static const float rows[32 * 4], targets[32];
    sm_device *cpu = device;
#include "steps.a-loop-with-one-graph.sample"
}

static void architecture(void) {
    sm_device *cpu = device;
#include "architecture.one-step-from-start-to-end.sample"
}

static void strict_mode(void) {
#include "capture.why-did-it-compile.sample"
    CHECK(!sums_to(ones(SM_DIMS(2)), 2) && strstr(sm_error_message(), "strict"));
    sm_clear_error();
}

static sm_tensor next_batch(sm_device *on) {
    return sm_from_host(on, SM_F32, SM_DIMS(2), (float[]){1, 2});
}

static void replay(void) {
    int steps = 4;
    sm_tensor (*train_on)(sm_tensor, sm_tensor) = sm_multiply;
#include "capture.replay.sample"
    CHECK(sums_to(loss, 3 * rate(steps - 1)) && sm_counter(device, "replays") == steps - 1);
}

static void files(void) {
    sm_tensor weight = sm_keep(ones(SM_DIMS(2, 3))), bias = sm_keep(ones(SM_DIMS(2)));
    sm_npy_save("images.npy", ones(SM_DIMS(5)));
#include "files.weight-files.sample"
    CHECK(sums_to(weight, 6) && sums_to(bias, 2) && sums_to(images, 5));
}

static sm_status execute(void *state, void *program, const sm_bindings *bindings,
                         sm_execution *execution) {
    sm_tracer *tracer = sm_execution_tracer(execution);
    size_t number = 0;
#include "backends.the-execution-context.sample"
    *(float *)bindings->outputs[0].memory = 7;
    return SM_OK;
}

static sm_status compile(void *state, const sm_graph *graph, sm_compilation *compilation,
                         void **program) {
    return SM_OK;
}

static void backend(void) {
    bool (*claims)(void *, const sm_graph *, size_t) = NULL;
    void (*destroy)(void *, void *) = NULL;
#include "backends.writing-a-back-end.sample"
    sm_device *opened;
    CHECK(sm_device_open("toy", &opened) == SM_OK);
    CHECK(sums_to(sm_ones(opened, SM_F32, SM_DIMS(2)), 7));
    sm_device_close(opened);
}

#include "backends.custom-ops.sample"

static void custom_op(void) {
    sm_tensor x = sm_watch(next_batch(device)), gradient;
#include "backends.custom-ops.2.sample"
    sm_grad(sm_sum(y, SM_ALL_AXES, false), 1, &x, &gradient);
    CHECK(sums_to(y, 1 + 8) && sums_to(gradient, 3 + 12));
}

static void gradient(void) {
    sm_tensor x = ones(SM_DIMS(1, 784)), labels = sm_zeros(device, SM_I32, SM_DIMS(1));
#include "gradients.gradients.sample"
    CHECK(sums_to(loss, log(10)) && sums_to(sm_take(gradient, labels, 0), -0.9 * 784));
}

#include "gradients.a-rule-of-your-own.sample"

static void custom_gradient(void) {
    sm_tensor x = sm_watch(sm_full(device, SM_F32, SM_NO_DIMS, 2.7)), gradient;
#include "gradients.a-rule-of-your-own.2.sample"
    sm_grad(rounded, 1, &x, &gradient);
    CHECK(sums_to(rounded, 3) && sums_to(gradient, 1));
}

static void graph_text(void) {
    const char *text = "stepmark graph 1\n%0 = input {0} : f32[2]\n"
                       "%1 = reduce_sum %0 {1} : f32[1]\noutputs %1\n";
    sm_tensor batch = next_batch(device);
#include "graph-format.running-a-graph.sample"
    CHECK(sums_to(sums, 3));
}

static void nested_graph(void) {
    sm_tensor x = ones(SM_DIMS(2));
#include "nested.nested-graphs.sample"
    CHECK(sums_to(y, 2 * tanh(1)));
}

static void layers(void) {
    sm_tensor x = ones(SM_DIMS(1, 1, 4, 4)), weight = ones(SM_DIMS(1, 1, 3, 3));
    sm_tensor bias = ones(SM_DIMS(1));
#include "nn.layers.sample"
    CHECK(sums_to(y, 4 * 10));
}

static sm_tensor parameters[1];

static sm_tensor loss_of(int step) {
    return sm_square(parameters[0]);
}

static void optimizer(void) {
    parameters[0] = sm_watch(sm_keep(ones(SM_NO_DIMS)));
    sm_tensor gradients[1];
    size_t count = 1;
    int steps = 2;
#include "nn.optimizers.sample"
    /* Under a steady gradient, AdamW moves by the learning rate and the decay. */
    CHECK(sums_to(parameters[0], (1 - rate(0) * 1.01) * (1 - rate(1) * 0.01) - rate(1)));
}

static void moving_window(void) {
    sm_tensor cache = sm_keep(ones(SM_DIMS(4, 2))), row = sm_zeros(device, SM_F32, SM_DIMS(1, 2));
    int64_t position = 3;
#include "ops.indexing-and-sorting.sample"
    CHECK(sums_to(cache, 6));
}

static void profile(void) {
#include "profiling.from-code.sample"
    CHECK(remove("trace.json") == 0);
}

static void logged_values_and_kernel_records(void) {
#include "profiling.logging-values.sample"
    sm_scope_begin("block0");
    sm_keep(sm_exp(next_batch(device)));
    sm_scope_end();
    sm_hash hash;
    sm_profile *recorded;
    CHECK(sm_mark_step(device) == SM_OK && sm_sync(device) == SM_OK && sm_wait(device) == SM_OK);
    CHECK(sm_profile_end(&recorded) == SM_OK && sm_profile_values(recorded, NULL, 0) > 0);
    CHECK(sm_synced_hashes(device, 0, &hash, 1) == 1);
    sm_profile_destroy(recorded);
#include "profiling.per-kernel-records.sample"
    CHECK(record.run_count == 1);
}

static void native_kernels(void) {
    sm_device *cpu = device;
    CHECK(sums_to(sm_square(ones(SM_DIMS(1000))), 1000));
#include "native.asking-about-it.sample"
    CHECK(info.builds_failed == 0);
}

int main(void) {
    void (*const samples[])(void) = {
        steps,          strict_mode, replay,          files,      backend,
        custom_op,      gradient,    custom_gradient, graph_text, nested_graph,
        layers,         optimizer,   moving_window,   profile,    logged_values_and_kernel_records,
        native_kernels, architecture};
    for (size_t i = 0; i < sizeof samples / sizeof *samples; i++) {
        CHECK(sm_device_open("cpu", &device) == SM_OK);
        samples[i]();
        CHECK(sm_mark_step(device) == SM_OK); /* so no call in the sample has failed */
        sm_device_close(device);
    }
}
