/* A compile holds no lock: other threads go on, and whatever they do to its work is safe. */
#include "device_arena/device.h"
#include "lower/registry.h"
#include "tests/device_arena/stepping.h"
#include "tests/support/wrapped.h"

#include <sched.h>
#include <semaphore.h>
#include <stdlib.h>

/* A fault here is a thread that waits for ever. */
TestSuite(compiling, .timeout = 120);

/* Stops one call into the back end until the test lets it go on. */
typedef struct {
    atomic_bool is_armed;
    sem_t reached, opened;
} gate;

static gate compile_gate, execute_gate;
static atomic_int compiles, destroyed;

static void arm(gate *which) {
    sem_init(&which->reached, 0, 0);
    sem_init(&which->opened, 0, 0);
    which->is_armed = true;
}

static void pass(gate *which) {
    if (atomic_exchange(&which->is_armed, false)) {
        sem_post(&which->reached);
        sem_wait(&which->opened);
    }
}

static sm_status before_compile(void) {
    compiles++;
    pass(&compile_gate);
    return SM_OK;
}

static sm_status compile(void *device, const sm_graph *graph, sm_compilation *compilation,
                         void **program) {
    before_compile();
    return smi_ref_backend.compile(device, graph, compilation, program);
}

static sm_status execute(void *device, void *program, const sm_bindings *bindings,
                         sm_execution *execution) {
    pass(&execute_gate);
    return smi_ref_backend.execute(device, program, bindings, execution);
}

static void destroy(void *device, void *program) {
    destroyed++;
    smi_ref_backend.destroy(device, program);
}

/* A back end with host memory. */
static sm_device *open_gated(void) {
    REQUIRE_OK(sm_backend_register(&(sm_backend){sizeof(sm_backend), "gated", .compile = compile,
                                                 .execute = execute, .destroy = destroy}));
    return test_open("gated");
}

typedef struct {
    pthread_t thread;
    sm_tensor tensor;
    sm_status status;
    double value;
} reader;

static void *read_tensor(void *argument) {
    reader *self = argument;
    self->status = sm_item(self->tensor, &self->value);
    return NULL;
}

static void start(reader *self, void *(*work)(void *), sm_tensor tensor) {
    self->tensor = sm_keep(tensor);
    cr_assert_eq(pthread_create(&self->thread, NULL, work, self), 0);
}

/* Returns once another thread, which reads the tensor, is in the back end's `compile`. */
static void start_compile(reader *self, sm_tensor tensor) {
    arm(&compile_gate);
    start(self, read_tensor, tensor);
    sem_wait(&compile_gate.reached);
}

static void expect_read(reader *self, double expected) {
    pthread_join(self->thread, NULL);
    cr_expect_eq(self->status, SM_OK);
    cr_expect_eq(self->value, expected);
}

static void finish_compile(reader *self, double expected) {
    sem_post(&compile_gate.opened);
    expect_read(self, expected);
}

static void await_suspended_calls(sm_device *device, size_t count) {
    for (size_t seen = 0; seen < count; sched_yield()) {
        pthread_mutex_lock(&device->lock.mutex);
        seen = device->lock.suspended_calls;
        pthread_mutex_unlock(&device->lock.mutex);
    }
}

Test(compiling, other_threads_trace_run_read_and_release_meanwhile) {
    sm_device *device = open_gated();
    EXPECT_VALUES(sm_negative(VECTOR(device, 1)), -1);
    sm_tensor x = sm_keep(VECTOR(device, 3));
    reader other;
    start_compile(&other, sm_square(x));
    EXPECT_VALUES(sm_negative(VECTOR(device, 5)), -5);
    sm_release(x);
    sm_release(other.tensor);
    REQUIRE_OK(sm_mark_step(device));
    finish_compile(&other, 9);
    EXPECT_COUNTER(device, "bytes_in_use",
                   (int64_t)smi_pool_workspace_bytes(&device->runtime.pool));
    test_close(device);
}

Test(compiling, threads_that_need_one_graph_compile_it_once) {
    sm_device *device = open_gated();
    reader first, same, alike;
    start_compile(&first, sm_square(VECTOR(device, 3)));
    start(&same, read_tensor, first.tensor);
    start(&alike, read_tensor, sm_square(VECTOR(device, 4)));
    await_suspended_calls(device, 3);
    finish_compile(&first, 9);
    expect_read(&same, 9);
    expect_read(&alike, 16);
    cr_expect_eq(compiles, 1);
    EXPECT_COUNTER(device, "executions", 2);
    test_close(device);
}

Test(compiling, a_discard_meanwhile_fails_the_read_and_keeps_the_program) {
    sm_device *device = open_gated();
    reader other;
    start_compile(&other, sm_square(VECTOR(device, 3)));
    REQUIRE_OK(sm_discard(device));
    sem_post(&compile_gate.opened);
    pthread_join(other.thread, NULL);
    cr_expect_eq(other.status, SM_ERROR_STATE);
    EXPECT_VALUES(sm_square(VECTOR(device, 4)), 16);
    cr_expect_eq(compiles, 1);
    test_close(device);
}

static void *close_device(void *device) {
    sm_device_close(device);
    return NULL;
}

Test(compiling, a_close_meanwhile_waits_for_the_read) {
    sm_device *device = open_gated();
    reader other;
    start_compile(&other, sm_square(VECTOR(device, 3)));
    pthread_t closer;
    cr_assert_eq(pthread_create(&closer, NULL, close_device, device), 0);
    while (sm_device_name(device))
        sched_yield();
    finish_compile(&other, 9);
    pthread_join(closer, NULL);
    cr_expect_eq(destroyed, 1);
}

static void *upload_and_read(void *argument) {
    reader *self = argument;
    self->tensor = sm_from_host(sm_device_of(self->tensor), SM_F32, SM_NO_DIMS, &(float){7});
    return read_tensor(self);
}

Test(compiling, a_thread_that_needs_the_back_ends_memory_waits_without_the_lock) {
    sm_device *device = test_open_wrapped((test_hooks){.before_compile = before_compile});
    sm_tensor x = sm_keep(VECTOR(device, 3));
    sm_tensor known = sm_negative(x), spare = sm_keep(VECTOR(device, 1));
    EXPECT_VALUES(known, -3);
    reader first, uploader, runner;
    start_compile(&first, sm_square(x));
    start(&uploader, upload_and_read, x);
    start(&runner, read_tensor, sm_negative(x));
    await_suspended_calls(device, 3);
    sm_release(spare);
    for (int step = 0; step < 1000; step++) /* long enough for the pool to tire of that buffer */
        REQUIRE_OK(sm_mark_step(device));
    finish_compile(&first, 9);
    expect_read(&uploader, 7);
    expect_read(&runner, -3);
    test_close(device);
}

Test(compiling, an_evicted_program_whose_last_run_ends_meanwhile_is_destroyed_afterwards) {
    setenv("STEPMARK_PROGRAM_CACHE", "1", true);
    sm_device *device = open_gated();
    sm_tensor x = sm_keep(VECTOR(device, 3)), y = sm_keep(sm_negative(x));
    arm(&execute_gate);
    REQUIRE_OK(sm_sync_tensors(1, &y));
    sem_wait(&execute_gate.reached);
    sm_tensor evicting = sm_abs(x);
    REQUIRE_OK(sm_sync_tensors(1, &evicting));
    reader other;
    start_compile(&other, sm_square(x));
    sem_post(&execute_gate.opened);
    EXPECT_VALUES(y, -3);
    cr_expect_eq(destroyed, 0);
    finish_compile(&other, 9);
    cr_expect_eq(destroyed, 2);
    test_close(device);
}
