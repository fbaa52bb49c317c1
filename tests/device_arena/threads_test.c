/* Many threads, forks, and small stacks. */
#include "device_arena/device.h"
#include "tests/device_arena/stepping.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 8, ROUNDS = 40 };

typedef struct {
    sm_device *device;
    sm_tensor tensor;
    int number;
    bool right;
} job;

static void run_threads(size_t count, void *(*work)(void *), job *jobs, size_t stack_bytes) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (stack_bytes)
        cr_assert_eq(pthread_attr_setstacksize(&attributes, stack_bytes), 0);
    pthread_t threads[THREADS];
    for (size_t i = 0; i < count; i++)
        cr_assert_eq(pthread_create(&threads[i], &attributes, work, &jobs[i]), 0);
    for (size_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    pthread_attr_destroy(&attributes);
}

static bool reads_as(sm_tensor tensor, double expected) {
    double value;
    return sm_item(tensor, &value) == SM_OK && value == expected;
}

static void *trace_read_and_free(void *argument) {
    job *mine = argument;
    mine->right = true;
    for (int round = 0; round < ROUNDS; round++) {
        sm_tensor y =
            sm_keep(sm_add(mine->tensor, test_number(mine->device, mine->number + round)));
        if (mine->number == 0)
            mine->right &= sm_mark_step(mine->device) == SM_OK && sm_sync(mine->device) == SM_OK;
        mine->right &= reads_as(sm_negative(y), -(4 + mine->number + round));
        sm_release(y);
    }
    return NULL;
}

Test(threads, eight_trace_read_and_free_on_one_device) {
    FOR_EACH_DEVICE(device) {
        sm_tensor shared = sm_keep(sm_square(VECTOR(device, 2)));
        job jobs[THREADS];
        for (int i = 0; i < THREADS; i++)
            jobs[i] = (job){device, shared, i};
        run_threads(THREADS, trace_read_and_free, jobs, 0);
        for (int i = 0; i < THREADS; i++)
            cr_expect(jobs[i].right, "thread %d", i);
        cr_expect_eq(sm_live_tensors(device, NULL, 0), 1);
    }
}

static void *step_on_own_device(void *argument) {
    job *mine = argument;
    char name[16];
    (void)snprintf(name, sizeof name, "cpu:%d", mine->number);
    sm_device *device;
    mine->right = sm_device_open(name, &device) == SM_OK;
    sm_tensor x = sm_keep(sm_zeros(device, SM_F32, SM_DIMS(1 << 17)));
    for (int round = 0; round < ROUNDS; round++) {
        sm_assign(x, sm_add(x, test_number(device, mine->number)));
        mine->right &= sm_mark_step(device) == SM_OK && sm_sync(device) == SM_OK;
    }
    mine->right &= reads_as(sm_min(x, SM_ALL_AXES, false), ROUNDS * mine->number);
    sm_device_close(device);
    return NULL;
}

Test(threads, eight_step_on_devices_of_their_own) {
    job jobs[THREADS];
    for (int i = 0; i < THREADS; i++)
        jobs[i] = (job){.number = i};
    run_threads(THREADS, step_on_own_device, jobs, 0);
    for (int i = 0; i < THREADS; i++)
        cr_expect(jobs[i].right, "thread %d", i);
}

static void *step_and_leave_a_temporary(void *argument) {
    job *mine = argument;
    sm_assign(mine->tensor, sm_square(mine->tensor));
    mine->right = sm_mark_step(mine->device) == SM_OK && sm_sync(mine->device) == SM_OK;
    mine->tensor = sm_negative(mine->tensor);
    return NULL;
}

Test(threads, temporaries_outlive_another_threads_mark_and_end_with_their_own_thread) {
    FOR_EACH_DEVICE(device) {
        sm_tensor w = sm_keep(VECTOR(device, 3));
        sm_tensor mine = sm_negative(w);
        job other = {device, w};
        run_threads(1, step_and_leave_a_temporary, &other, 0);
        cr_expect(other.right);
        EXPECT_VALUES(mine, -3);
        EXPECT_VALUES(w, 9);
        EXPECT_ERROR(other.tensor, SM_ERROR_HANDLE, "stale");
    }
}

Test(threads, a_gradient_through_a_temporary_from_before_another_threads_mark_is_refused) {
    FOR_EACH_DEVICE(device) {
        sm_tensor w = sm_watch(sm_keep(VECTOR(device, 3))), gradient;
        sm_tensor hidden = sm_square(w), constant = sm_stop_gradient(hidden);
        job other = {device, sm_keep(VECTOR(device, 2))};
        run_threads(1, step_and_leave_a_temporary, &other, 0);
        EXPECT_STATUS(sm_grad(sm_multiply(hidden, w), 1, &w, &gradient), SM_ERROR_GRADIENT,
                      "another thread marked");
        REQUIRE_OK(sm_grad(sm_multiply(constant, w), 1, &w, &gradient));
        EXPECT_VALUES(gradient, 9);
    }
}

static int status_of_child(bool (*work)(sm_device *, sm_tensor), sm_device *device, sm_tensor x) {
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        _exit(work(device, x) ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    return status;
}

static bool step_and_close(sm_device *device, sm_tensor x) {
    sm_assign(x, sm_square(x));
    bool right = sm_mark_step(device) == SM_OK && sm_sync(device) == SM_OK && reads_as(x, 16);
    sm_device_close(device);
    return right;
}

static bool find_closed_and_start_over(sm_device *device, sm_tensor x) {
    return sm_wait(device) == SM_ERROR_DEVICE && sm_check(x) == SM_ERROR_HANDLE &&
           sm_device_open("cpu", &device) == SM_OK &&
           step_and_close(device, sm_keep(test_number(device, 4)));
}

Test(fork, a_device_at_rest_goes_on_in_the_child_and_a_busy_one_is_closed) {
    sm_device *device = test_open("cpu");
    sm_tensor x = sm_keep(sm_square(VECTOR(device, 2)));
    STEP(device);
    cr_expect_eq(status_of_child(step_and_close, device, x), 0);
    REQUIRE_OK(smi_device_lock(device));
    cr_expect_eq(status_of_child(find_closed_and_start_over, device, x), 0);
    smi_device_unlock(device);
    EXPECT_VALUES(x, 4);
    test_close(device);
}

static sm_tensor long_chain(sm_tensor x, int length) {
    sm_tensor end = sm_keep(sm_negative(x));
    for (int i = 1; i < length; i++) {
        sm_tensor next = sm_negative(end);
        sm_assign(end, next);
        sm_release(next);
    }
    return end;
}

static void *handle_a_long_chain(void *argument) {
    job *mine = argument;
    sm_release(long_chain(mine->tensor, mine->number));
    sm_tensor end = long_chain(mine->tensor, mine->number), gradient;
    sm_graph *graph;
    char *text = NULL;
    mine->right =
        sm_graph_of(1, &end, &graph) == SM_OK && sm_graph_to_text(graph, &text) == SM_OK &&
        strstr(text, "outputs %1000000\n") && sm_grad(end, 1, &mine->tensor, &gradient) == SM_OK &&
        sm_mark_step(mine->device) == SM_OK && sm_sync(mine->device) == SM_OK && reads_as(end, 5);
    sm_text_free(text);
    sm_graph_release(graph);
    return NULL;
}

Test(depth, a_million_ops_need_only_a_small_stack) {
    FOR_EACH_DEVICE(device) {
        job chain = {device, sm_watch(sm_keep(VECTOR(device, 5))), 1000000};
        run_threads(1, handle_a_long_chain, &chain, 256 << 10);
        cr_expect(chain.right, "on %s", sm_device_name(device));
    }
}
