/* When kernels are built, where they are kept, and what a bad compiler, an exit or a fork does. */
#include "tests/lower/cpu/native/support.h"
#include "tests/tensor/files/folder.h"

#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WIDTH = 64, PATIENCE = 30000 /* polls, a millisecond apart */ };

static void set_path(const char *variable, const char *name) {
    char here[2048], path[4096];
    cr_assert(getcwd(here, sizeof here));
    snprintf(path, sizeof path, "%s/%s", here, name);
    setenv(variable, path, true);
}

static void enter(void) {
    test_folder_enter();
    test_native_switch_on();
    set_path("STEPMARK_CACHE_DIR", "cache");
    unsetenv("STEPMARK_CACHE_MIB");
}

TestSuite(native_tier, .init = enter, .fini = test_folder_leave, .timeout = 300);

static void use_script(const char *script) {
    test_file_write("compiler", script, strlen(script));
    cr_assert_eq(chmod("compiler", 0700), 0);
    set_path("STEPMARK_CC", "compiler");
}

static void use_hanging_compiler(void) {
    use_script("#!/bin/sh\ntrap '' TERM\necho $$ >draft\nmv draft pid\nexec sleep 600\n");
}

static pid_t compiler_process(void) {
    char text[32] = {0};
    test_file_read("pid", text, sizeof text);
    return (pid_t)strtol(text, NULL, 10);
}

/* Runs one kernel, and says whether its result is right. */
static bool step(sm_device *device, int64_t rows) {
    size_t count = (size_t)rows * WIDTH;
    float *data = malloc(count * sizeof *data);
    for (size_t at = 0; at < count; at++)
        data[at] = (float)(at % WIDTH);
    sm_tensor x = sm_from_host(device, SM_F32, SM_DIMS(rows, WIDTH), data);
    sm_tensor y = sm_subtract(sm_sqrt(sm_multiply(x, x)), sm_max(x, SM_DIMS(1), true));
    bool right = sm_read(y, data, count * sizeof *data) == SM_OK && sm_mark_step(device) == SM_OK;
    for (size_t at = 0; at < count; at++)
        right &= data[at] == (float)(at % WIDTH) - (WIDTH - 1);
    free(data);
    return right;
}

/* A whole life of a device, whose second step is native if there is any kernel. */
static sm_native_info live(void) {
    sm_device *device = test_open("cpu");
    cr_expect(step(device, 8));
    sm_native_wait();
    cr_expect(step(device, 8));
    sm_native_info info = test_native_info();
    cr_expect_eq(sm_counter(device, "native_kernels_run"),
                 info.kernels_built + info.kernels_loaded);
    test_close(device);
    return info;
}

static void expect_failure(const char *reason) {
    sm_native_info info = live();
    cr_expect(info.builds_failed == 1 && info.kernels_built == 0);
    cr_expect(strstr(info.reason, reason), "%s", info.reason);
}

static bool step_until_compiler_runs(sm_device *device) {
    for (int polls = 0; polls < PATIENCE && access("pid", F_OK) != 0; polls++)
        if (!step(device, 8192) || usleep(1000) != 0)
            return false;
    return access("pid", F_OK) == 0;
}

Test(native_tier, a_hot_kernel_is_swapped_in_unasked) {
    sm_device *device = test_open("cpu");
    for (int polls = 0; polls < PATIENCE && !sm_counter(device, "native_kernels_run"); polls++)
        cr_assert(step(device, 8192) && usleep(1000) == 0);
    cr_expect_eq(test_native_info().kernels_built, 1);
    test_close(device);
}

Test(native_tier, two_runs_start_no_compiler_but_find_the_disk_cache) {
    cr_assert_eq(live().kernels_built, 1);
    sm_device *device = test_open("cpu");
    cr_assert(step(device, 100000));
    for (int polls = 0; polls < PATIENCE && !test_native_info().kernels_loaded; polls++)
        usleep(1000);
    cr_assert(step(device, 100000));
    cr_expect_eq(sm_counter(device, "native_kernels_run"), 1);
    cr_expect_eq(test_native_info().builds_started, 0);
    test_close(device);
}

Test(native_tier, a_new_batch_size_reuses_the_kernel) {
    sm_device *device = test_open("cpu");
    for (int64_t rows = 2; rows < 5000; rows = rows * 3 + 1) {
        cr_assert(step(device, rows));
        test_native_build();
        cr_assert(step(device, rows));
    }
    cr_expect_eq(test_native_info().builds_started, 1);
    cr_expect_geq(sm_counter(device, "native_kernels_run"), 7);
    test_close(device);
}

Test(native_tier, a_compiler_that_is_off_missing_or_failing_leaves_the_tile_executor) {
    setenv("STEPMARK_CC", "off", true);
    cr_expect_str_eq(live().reason, "STEPMARK_CC is off");
    setenv("STEPMARK_CC", "no-such-compiler; true", true);
    expect_failure("found no compiler");
    use_script("#!/bin/sh\necho 'error: no room' >&2\nexit 3\n");
    expect_failure("status 3: error: no room");
    use_script("#!/bin/sh\nkill -KILL $$\n");
    expect_failure("signal 9");
    use_script("#!/bin/sh\necho nonsense >&3\n");
    expect_failure("could not be loaded");
    cr_expect_neq(access("cache", F_OK), 0);
}

Test(native_tier, a_hanging_compiler_is_ended) {
    use_hanging_compiler();
    setenv("STEPMARK_CC_SECONDS", "2", true);
    expect_failure("past its limit");
    cr_expect_neq(kill(compiler_process(), 0), 0);
}

/* As under a debugger, or after Ctrl-Z. */
Test(native_tier, the_time_for_which_the_process_is_stopped_is_not_held_against_the_compiler) {
    use_script("#!/bin/sh\nif mkdir paused; then kill -STOP $PPID; sleep 4; kill -CONT $PPID; fi\n"
               "exec cc \"$@\"\n");
    setenv("STEPMARK_CC_SECONDS", "3", true);
    pid_t child = fork();
    if (child == 0) {
        sm_device *device;
        sm_native_info info = {sizeof info};
        bool stepped = sm_device_open("cpu", &device) == SM_OK && step(device, 8);
        sm_native_wait();
        _exit(!stepped || sm_native_describe(&info) != SM_OK || info.kernels_built != 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    cr_expect(status == 0 && rmdir("paused") == 0);
}

Test(native_tier, no_text_of_the_user_reaches_the_compiler) {
    use_script(
        "#!/bin/sh\necho \"$@\" >>seen\ncase $* in *-xc*) tee -a seen | cc \"$@\"; exit; esac\n"
        "exec cc \"$@\"\n");
    sm_device *device = test_open("cpu");
    REQUIRE_OK(sm_scope_begin("shibboleth"));
    REQUIRE_OK(sm_set_source("shibboleth.c", 1));
    cr_assert(step(device, 8));
    REQUIRE_OK(sm_scope_end());
    test_native_build();
    static char seen[1 << 20];
    size_t bytes = test_file_read("seen", seen, sizeof seen);
    cr_expect(memmem(seen, bytes, BYTES("smi_long kernel_")));
    cr_expect(!memmem(seen, bytes, BYTES("shibboleth")));
    test_close(device);
}

Test(native_tier, exit_with_the_device_open_ends_the_compiler) {
    use_hanging_compiler();
    pid_t child = fork();
    if (child == 0) {
        sm_device *device;
        bool started = sm_device_open("cpu", &device) == SM_OK && step_until_compiler_runs(device);
        test_file_write(started ? "started" : "failed", BYTES(""));
        exit(0);
    }
    waitpid(child, NULL, 0);
    cr_assert_eq(access("started", F_OK), 0);
    cr_expect_neq(kill(compiler_process(), 0), 0);
    cr_expect_eq(test_folder_count(), 3); /* the script, its number and the mark */
}

Test(native_tier, a_forked_child_leaves_the_build_to_its_parent) {
    use_hanging_compiler();
    sm_device *device = test_open("cpu");
    cr_assert(step_until_compiler_runs(device));
    pid_t child = fork();
    if (child == 0)
        exit(0);
    waitpid(child, NULL, 0);
    cr_expect(step(device, 8));
    cr_expect_eq(test_native_info().builds_failed, 0);
    test_close(device);
    cr_expect_neq(kill(compiler_process(), 0), 0);
}

Test(native_tier, builds_need_neither_sigchld_nor_a_temporary_folder) {
    signal(SIGCHLD, SIG_IGN);
    set_path("TMPDIR", "missing");
    cr_expect_eq(live().kernels_built, 1);
}

Test(native_tier, a_damaged_or_shared_cache_falls_back_to_compiling) {
    cr_assert_eq(live().kernels_built, 1);
    glob_t entries;
    cr_assert(glob("cache/*", 0, NULL, &entries) == 0 && entries.gl_pathc == 2);
    for (size_t index = 0; index < entries.gl_pathc; index++) {
        cr_expect_eq(live().kernels_loaded, 1);
        test_file_append(entries.gl_pathv[index], BYTES("?"));
        cr_expect_eq(live().kernels_built, 1);
    }
    globfree(&entries);
    chmod("cache", 0777);
    cr_expect_eq(live().kernels_built, 1);
}

Test(native_tier, a_cache_that_cannot_be_written_costs_only_a_build) {
    test_file_write("cache", BYTES("not a folder"));
    cr_expect_eq(live().kernels_built, 1);
}
