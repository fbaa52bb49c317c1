/* What a host program may do to its process: fork it, end it, and unload the library. */
#include "base/limits.h"
#include "tests/device_arena/stepping.h"
#include "tests/safety/size.h"
#include "tests/support/wrapped.h"

#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stepmark/custom.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* ---- fork ---- */

/* A child that hangs is ended by its alarm. */
static bool holds_in_child(bool (*check)(sm_device *device), sm_device *device) {
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        _exit(check(device) ? 0 : 1);
    }
    int status;
    return waitpid(child, &status, 0) == child && status == 0;
}

/* Takes every lock that belongs to the process as a whole. */
static bool opens_fails_and_steps(const char *name) {
    sm_device *device;
    if (sm_device_open(name, &device) != SM_OK)
        return false;
    sm_tensor three = sm_scalar(device, SM_F32, 3);
    double value = 0;
    bool right = sm_check(sm_reshape(three, SM_DIMS(2))) == SM_ERROR_SHAPE &&
                 sm_item(sm_square(three), &value) == SM_OK && value == 9;
    sm_device_close(device);
    return right;
}

static atomic_bool has_forked_enough;

static void *keep_stepping(void *name) {
    while (!has_forked_enough)
        opens_fails_and_steps(name);
    return NULL;
}

static void *keep_failing(void *unused) {
    while (!has_forked_enough)
        sm_check(sm_fail(SM_ERROR_STATE, "again"));
    return unused;
}

static bool starts_over(sm_device *unused) {
    (void)unused;
    return opens_fails_and_steps("cpu:1") && opens_fails_and_steps("cpu:2");
}

Test(fork, a_child_works_whatever_other_threads_were_doing) {
    if (TEST_IS_SANITIZED)
        cr_skip_test("the sanitizer's allocator may be locked in the child");
    REQUIRE_OK(sm_profile_begin(&(sm_profile_options){sizeof(sm_profile_options), 1 << 20}));
    pthread_t stepper, failer;
    cr_assert_eq(pthread_create(&stepper, NULL, keep_stepping, "cpu:1"), 0);
    cr_assert_eq(pthread_create(&failer, NULL, keep_failing, NULL), 0);
    bool all_worked = true;
    for (int64_t forks = test_size(100, 5000); all_worked && forks > 0; forks--)
        all_worked = holds_in_child(starts_over, NULL);
    has_forked_enough = true;
    pthread_join(stepper, NULL);
    pthread_join(failer, NULL);
    cr_expect(all_worked);
    sm_profile *profile;
    REQUIRE_OK(sm_profile_end(&profile));
    sm_profile_destroy(profile);
}

static bool is_closed_and_opens_anew(sm_device *device) {
    return sm_wait(device) == SM_ERROR_DEVICE && opens_fails_and_steps("wrapped");
}

Test(fork, a_device_with_memory_of_its_own_is_closed_in_the_child) {
    sm_device *device = test_open_wrapped((test_hooks){0});
    sm_tensor x = sm_keep(VECTOR(device, 3));
    cr_expect(holds_in_child(is_closed_and_opens_anew, device));
    EXPECT_VALUES(sm_square(x), 9);
    test_close(device);
}

enum { QUEUED_STEPS = 3 };
static sm_tensor old, counter;

static bool has_value(sm_tensor tensor, double expected) {
    double value = 0;
    return sm_item(tensor, &value) == SM_OK && value == expected;
}

static void queue_steps(sm_device *device) {
    old = sm_keep(sm_square(VECTOR(device, 3)));
    counter = sm_keep(VECTOR(device, 0));
    STEP(device);
    for (int step = 0; step < QUEUED_STEPS; step++) {
        sm_tensor ones = sm_ones(device, SM_F32, SM_DIMS(64, 64));
        sm_tensor one = sm_min(sm_sign(sm_matmul(ones, ones)), SM_ALL_AXES, false);
        REQUIRE_OK(sm_assign(counter, sm_add(counter, one)));
        REQUIRE_OK(sm_mark_step(device));
    }
    REQUIRE_OK(sm_sync(device));
}

static bool has_everything_and_goes_on(sm_device *device) {
    bool has_all = has_value(old, 9) && has_value(counter, QUEUED_STEPS) &&
                   has_value(sm_add(old, counter), 9 + QUEUED_STEPS) && sm_wait(device) == SM_OK;
    sm_device_close(device);
    return has_all;
}

Test(fork, just_after_a_sync_leaves_every_value_to_both) {
    for (int round = 0; round < 20; round++) {
        sm_device *device = test_open(round % 2 ? "cpu" : "ref");
        queue_steps(device);
        cr_expect(holds_in_child(has_everything_and_goes_on, device));
        cr_expect(has_everything_and_goes_on(device));
    }
}

static pid_t forked = -1;

static void fork_once(void *user, sm_device *device, const sm_sync_event *event) {
    (void)user, (void)device;
    if (event->step == 2 && (forked = fork()) == 0)
        alarm(60);
}

Test(fork, from_a_sync_callback_goes_on_in_both) {
    sm_device *device = test_open("cpu");
    REQUIRE_OK(sm_set_sync_callback(device, fork_once, NULL));
    queue_steps(device);
    bool holds = has_everything_and_goes_on(device);
    if (forked == 0)
        _exit(holds ? 0 : 1);
    int status;
    cr_expect(holds && waitpid(forked, &status, 0) == forked && status == 0);
}

static sem_t has_begun, may_end;

static sm_status same_type(const sm_custom_call *call, sm_array *result) {
    *result = call->inputs[0];
    return SM_OK;
}

static sm_status copy_when_told(const sm_custom_call *call, const sm_array *result,
                                sm_execution *execution) {
    (void)execution;
    sem_post(&has_begun);
    sem_wait(&may_end);
    memcpy(result->data, call->inputs[0].data, sizeof(float));
    return SM_OK;
}

static void register_held_op(sm_effect effect) {
    sem_init(&has_begun, 0, 0);
    sem_init(&may_end, 0, 0);
    REQUIRE_OK(sm_custom_register(&(sm_custom_op){sizeof(sm_custom_op), "held", .shape = same_type,
                                                  .kernel = copy_when_told, .effect = effect}));
}

static bool lacks_only_the_run(sm_device *device) {
    return sm_item(counter, &(double){0}) == SM_ERROR_STATE &&
           strstr(sm_error_message(), "forked") && has_value(sm_square(old), 81) &&
           sm_wait(device) == SM_OK;
}

/* Forks while a run is in a kernel that ends only afterwards. */
static void fork_during_a_run(sm_effect effect) {
    sm_device *device = test_open("cpu");
    register_held_op(effect);
    old = sm_keep(sm_square(VECTOR(device, 3)));
    STEP(device);
    counter = sm_keep(sm_custom("held", 1, &old, SM_NO_DIMS));
    REQUIRE_OK(sm_sync_tensors(1, &counter));
    sem_wait(&has_begun);
    alarm(effect ? SMI_MAX_FORK_WAIT_SECONDS - 1 : 6 * SMI_MAX_FORK_WAIT_SECONDS);
    cr_expect(holds_in_child(lacks_only_the_run, device));
    alarm(0);
    sem_post(&may_end);
    EXPECT_VALUES(counter, 9);
    test_close(device);
}

Test(fork, leaves_a_run_with_effects_to_the_parent) {
    fork_during_a_run(SM_EFFECT_EARLY);
}

static bool steps_without_the_effects(sm_device *device) {
    return sm_mark_step(device) == SM_OK && sm_sync(device) == SM_OK &&
           lacks_only_the_run(device) && sem_trywait(&has_begun) != 0;
}

Test(fork, leaves_effects_that_are_not_queued_yet_to_the_parent) {
    sm_device *device = test_open("cpu");
    register_held_op(SM_EFFECT_EARLY);
    sem_post(&may_end);
    sem_post(&may_end);
    old = sm_keep(sm_square(VECTOR(device, 3)));
    STEP(device);
    sm_custom("held", 1, &old, SM_NO_DIMS);
    REQUIRE_OK(sm_mark_step(device));
    counter = sm_keep(sm_custom("held", 1, &old, SM_NO_DIMS));
    cr_expect(holds_in_child(steps_without_the_effects, device));
    EXPECT_VALUES(counter, 9);
    cr_expect(sem_trywait(&has_begun) == 0 && sem_trywait(&has_begun) == 0);
    test_close(device);
}

Test(fork, waits_for_a_run_but_not_for_ever) {
    fork_during_a_run(SM_EFFECT_NONE);
}

static double draw(void) {
    sm_device *device = test_open("cpu");
    double value = test_item(sm_random_uniform(device, SM_F64, SM_DIMS(1), 0, 1));
    test_close(device);
    return value;
}

static int draws[2]; /* a pipe */

static bool sends_a_draw(sm_device *seeded) {
    double value = !seeded || sm_random_seed(seeded, 7) == SM_OK ? draw() : -1;
    return write(draws[1], &value, sizeof value) == sizeof value;
}

static double draw_in_child(sm_device *seeded) {
    double value;
    cr_assert(holds_in_child(sends_a_draw, seeded));
    cr_assert_eq(read(draws[0], &value, sizeof value), sizeof value);
    return value;
}

static void expect_draws_to_differ(void) {
    double first = draw_in_child(NULL), second = draw_in_child(NULL), own = draw();
    cr_expect(first != second && first != own && second != own);
}

Test(fork, children_draw_numbers_of_their_own_unless_seeded_alike) {
    cr_assert_eq(pipe(draws), 0);
    expect_draws_to_differ(); /* on a device that each opens for itself */
    sm_device *device = test_open("cpu");
    REQUIRE_OK(sm_random_seed(device, 7));
    expect_draws_to_differ();
    double in_child = draw_in_child(device);
    REQUIRE_OK(sm_random_seed(device, 7));
    cr_expect_eq(in_child, draw());
    test_close(device);
    close(draws[0]);
    close(draws[1]);
}

/* ---- exit ---- */

static useconds_t run_microseconds;
static atomic_bool run_has_ended;

static sm_status run_slowly(sm_execution *execution) {
    (void)execution;
    usleep(run_microseconds);
    run_has_ended = true;
    return SM_OK;
}

/* Stands for an exit handler that a driver registers late. */
static void exit_with_whether_the_run_ended(void) {
    _exit(run_has_ended ? 0 : 1);
}

static bool exits_after_the_run(sm_device *unused) {
    (void)unused;
    sm_device *device = test_open_wrapped((test_hooks){.before_execute = run_slowly});
    sm_sync_tensors(1, (sm_tensor[]){sm_square(sm_scalar(device, SM_F32, 3))});
    if (atexit(exit_with_whether_the_run_ended) != 0)
        return false;
    exit(1);
}

Test(exit, waits_for_a_run_that_is_in_a_driver_but_not_for_ever) {
    run_microseconds = 100 * 1000;
    cr_expect(holds_in_child(exits_after_the_run, NULL));
    run_microseconds = 4 * SMI_MAX_EXIT_WAIT_SECONDS * 1000 * 1000;
    cr_expect_not(holds_in_child(exits_after_the_run, NULL));
}

/* ---- dlclose ---- */

/* The function of this name in a loaded copy of the library. */
#define LOADED(library, name) ((__typeof__(name) *)dlsym(library, #name))

typedef struct {
    void *library;
    sm_device *device;
    sem_t has_traced, is_unloaded;
} guest;

static void *trace_and_outlive_the_library(void *argument) {
    guest *own = argument;
    sm_tensor x = LOADED(own->library, sm_scalar)(own->device, SM_F32, 3);
    LOADED(own->library, sm_sync_tensors)(1, (sm_tensor[]){LOADED(own->library, sm_square)(x)});
    sem_post(&own->has_traced);
    sem_wait(&own->is_unloaded);
    return NULL; /* which runs the library's code, to end this thread's temporaries */
}

/* Unloads with the device open and its threads running, and then finds the same device again. */
static void unload_and_reload(const char *path) {
    guest own = {dlopen(path, RTLD_NOW | RTLD_LOCAL)};
    cr_assert(own.library, "%s", dlerror());
    cr_assert_eq(LOADED(own.library, sm_device_open)("cpu", &own.device), SM_OK);
    sem_init(&own.has_traced, 0, 0);
    sem_init(&own.is_unloaded, 0, 0);
    pthread_t thread;
    cr_assert_eq(pthread_create(&thread, NULL, trace_and_outlive_the_library, &own), 0);
    sem_wait(&own.has_traced);
    cr_assert_eq(dlclose(own.library), 0);
    sem_post(&own.is_unloaded);
    pthread_join(thread, NULL);

    void *again = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    cr_assert(again, "%s", dlerror());
    cr_expect_eq(LOADED(again, sm_wait)(own.device), SM_OK);
    cr_expect_eq(LOADED(again, sm_counter)(own.device, "executions"), 1);
    LOADED(again, sm_device_close)(own.device);
    cr_expect_eq(dlclose(again), 0);
}

Test(dlclose, of_the_shared_library_is_safe_at_any_time) {
    unload_and_reload(TEST_SHARED_LIBRARY);
}

Test(dlclose, of_a_plugin_that_holds_the_static_library_is_safe_at_any_time) {
    unload_and_reload(TEST_PLUGIN);
}
