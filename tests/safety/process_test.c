/* What a host program may do to its process: fork it, end it, and unload the library. */
#include "base/limits.h"
#include "tests/device_arena/stepping.h"
#include "tests/safety/size.h"
#include "tests/support/wrapped.h"

#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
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
