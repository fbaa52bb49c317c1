/* A process that is killed at any step of writing a file leaves no damaged file in use. */
#include "tests/device_arena/stepping.h"
#include "tests/lower/cpu/native/support.h"
#include "tests/safety/interposer.h"
#include "tests/tensor/files/folder.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

TestSuite(killed, .init = test_folder_enter, .fini = test_folder_leave);

/* Runs `work` in a child. Returns whether it was killed, and fails the test if it failed. */
static bool is_killed(bool (*work)(int64_t steps), int64_t steps) {
    pid_t child = fork();
    if (child == 0)
        _exit(work(steps) ? 0 : 1);
    int status;
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
    return status != 0;
}

/* ---- Saves ---- */

static sm_device *device;
static sm_tensor old, new;

static sm_status save_both(sm_tensor tensor) {
    sm_status status = sm_npy_save("npy", tensor);
    const char *const names[] = {"first", "second"};
    return status != SM_OK ? status
                           : sm_safetensors_save("safetensors", 2, names,
                                                 (sm_tensor[]){tensor, tensor}, 0, NULL, NULL);
}

static bool save_new(int64_t steps) {
    test_kill_after(steps);
    return save_both(new) == SM_OK;
}

static bool is_new(sm_tensor loaded) {
    bool has_new_size = sm_size(loaded) == sm_size(new);
    EXPECT_SAME(loaded, has_new_size ? new : old, 0);
    return has_new_size;
}

Test(killed, a_save_leaves_the_old_file_or_the_new_one) {
    device = test_open("ref");
    old = VECTOR(device, 1, 2);
    new = VECTOR(device, 3, 4, 5);
    int kills_leaving[3] = {0}; /* by how many of the two files are new */
    for (int64_t steps = 0;; steps++) {
        REQUIRE_OK(save_both(old));
        if (!is_killed(save_new, steps))
            break;
        sm_safetensors *file;
        REQUIRE_OK(sm_safetensors_load(device, "safetensors", &file));
        bool first = is_new(sm_safetensors_tensor(file, "first"));
        cr_expect_eq(is_new(sm_safetensors_tensor(file, "second")), first);
        kills_leaving[is_new(sm_npy_load(device, "npy")) + first]++;
        sm_safetensors_destroy(file);
    }
    cr_expect(kills_leaving[0] > 4 && kills_leaving[1] > 4 && kills_leaving[2] > 0);
    test_close(device);
}

static bool save_past_the_size_limit(int64_t bytes) {
    return setrlimit(RLIMIT_FSIZE, &(struct rlimit){(rlim_t)bytes, (rlim_t)bytes}) == 0 &&
           sm_npy_save("npy", new) == SM_ERROR_IO;
}

Test(killed, a_save_past_the_limit_on_file_size_is_an_error_and_no_signal) {
    device = test_open("ref");
    new = VECTOR(device, 3, 4, 5);
    for (int64_t bytes = 0; bytes < 140; bytes += 10)
        cr_expect_not(is_killed(save_past_the_size_limit, bytes));
    cr_expect_eq(test_folder_count(), 0);
    test_close(device);
}

/* ---- The cache of native kernels ---- */

static bool squares_three(void) {
    float data[64] = {3};
    sm_tensor squares = sm_square(sm_from_host(device, SM_F32, SM_DIMS(64), data));
    return sm_read(squares, data, sizeof data) == SM_OK && data[0] == 9;
}

static bool runs_a_native_kernel(int64_t steps) {
    if (sm_device_open("cpu", &device) != SM_OK || !squares_three())
        return false;
    test_kill_after(steps);
    sm_native_wait();
    return squares_three() && sm_counter(device, "native_kernels_run") == 1;
}

Test(killed, a_write_to_the_cache_leaves_nothing_that_the_next_process_trips_over) {
    int drafts = 0;
    for (int64_t steps = 0;; steps++) {
        test_folder_leave();
        test_folder_enter();
        test_native_use_cache_here();
        if (!is_killed(runs_a_native_kernel, steps))
            break;
        if (test_folder_count() == 0)
            continue;
        drafts++;
        cr_expect_not(is_killed(runs_a_native_kernel, INT64_MAX));
    }
    cr_expect_gt(drafts, 4);
}
