/* What the library learns from the operating system, and the threads that it starts there. */
#include "base/memory.h"
#include "base/os.h"
#include "base/os/cgroup.h"
#include "base/thread_pool.h"
#include "tests/tensor/files/folder.h"

#include <dlfcn.h>
#include <math.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* ---- Control groups, in a folder that stands for the root ---- */

TestSuite(cgroup, .init = test_folder_enter, .fini = test_folder_leave);

static void put(const char *path, const char *text) {
    char folder[256];
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        mkdir(folder, 0700);
    }
    test_file_write(path, text, strlen(text));
}

Test(cgroup, the_least_limit_above_a_group_of_version_2_counts) {
    put("proc/self/cgroup", "0::/pods/one/job\n");
    put("sys/fs/cgroup/pods/one/job/cpu.max", "max 100000\n");
    put("sys/fs/cgroup/pods/one/job/memory.max", "max\n");
    put("sys/fs/cgroup/pods/other/cpu.max", "1000 100000\n");
    cr_expect(isinf(smi_cgroup_cpu_quota(".")) && isinf(smi_cgroup_memory_bytes(".")));
    put("sys/fs/cgroup/pods/one/cpu.max", "125000 50000\n");
    put("sys/fs/cgroup/pods/cpu.max", "800000 100000\n");
    put("sys/fs/cgroup/pods/memory.max", "4096\n");
    cr_expect_eq(smi_cgroup_cpu_quota("."), 2.5);
    cr_expect_eq(smi_cgroup_memory_bytes("."), 4096);
}

Test(cgroup, a_container_of_version_1_finds_its_group_at_the_top) {
    put("proc/self/cgroup", "12:cpuset:/pinned\n10:memory:/docker/a:b\n"
                            "4:cpu,cpuacct:/docker/a:b\n1:name=systemd:/docker\n0::/\n");
    put("sys/fs/cgroup/cpuset/cpu.max", "1000 100000\n");
    put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    cr_expect(isinf(smi_cgroup_cpu_quota(".")));
    put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "200000\n");
    put("sys/fs/cgroup/memory/docker/a:b/memory.limit_in_bytes", "8192\n");
    cr_expect_eq(smi_cgroup_cpu_quota("."), 2);
    cr_expect_eq(smi_cgroup_memory_bytes("."), 8192);
    put("sys/fs/cgroup/cpu/docker/cpu.cfs_period_us", "100000\n");
    put("sys/fs/cgroup/cpu/docker/cpu.cfs_quota_us", "50000\n");
    cr_expect_eq(smi_cgroup_cpu_quota("."), 0.5);
}

Test(cgroup, missing_or_malformed_files_set_no_limit) {
    cr_expect(isinf(smi_cgroup_cpu_quota(".")));
    put("proc/self/cgroup", "\n:\nnonsense\n0::");
    put("sys/fs/cgroup/cpu.max", "100000\n");
    cr_expect(isinf(smi_cgroup_cpu_quota(".")));
}

/* ---- Threads ---- */

static int count_own_cpus(void) {
    cpu_set_t mask;
    return sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : -1;
}

typedef struct {
    int threads, cpus;
    atomic_int arrived, pinned_workers;
} survey;

/* Ends only once every thread of the pool is in a task. */
static void note_pin(void *context, int64_t task, int thread) {
    (void)task;
    survey *pool = context;
    pool->pinned_workers += thread > 0 && count_own_cpus() != pool->cpus;
    for (pool->arrived++; pool->arrived < pool->threads;)
        sched_yield();
}

static survey expect_of_the_pool(void) {
    unsetenv("STEPMARK_THREADS");
    if (smi_os_cpu_count() < 2)
        cr_skip_test("there is only one CPU");
    return (survey){smi_os_cpu_count(), count_own_cpus()};
}

static void check_the_pool(survey *expected) {
    int threads = 0;
    cr_assert_eq(count_own_cpus(), 1);
    REQUIRE_OK(smi_thread_pool_acquire(&threads));
    cr_assert_eq(threads, expected->threads);
    smi_parallel_for(threads, note_pin, expected);
    cr_expect_eq(expected->pinned_workers, 0);
    smi_thread_pool_release();
}

static void *pin_and_check(void *expected) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    check_the_pool(expected);
    return NULL;
}

Test(os, a_pinned_caller_neither_shrinks_the_pool_nor_pins_it, .timeout = 60) {
    survey expected = expect_of_the_pool();
    pthread_t caller;
    cr_assert_eq(pthread_create(&caller, NULL, pin_and_check, &expected), 0);
    pthread_join(caller, NULL);
    cr_expect_eq(expected.arrived, expected.threads);
}

static void load_openmp_that_binds(void) {
    setenv("OMP_PROC_BIND", "true", 1);
    if (!dlopen("libgomp.so.1", RTLD_NOW))
        cr_skip_test("libgomp is not installed");
}

Test(os, openmp_binding_the_main_thread_neither_shrinks_the_pool_nor_pins_it, .timeout = 60) {
    survey expected = expect_of_the_pool();
    load_openmp_that_binds();
    check_the_pool(&expected);
}

Test(os, a_launchers_mask_holds_under_openmp) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    cr_assert_eq(sched_setaffinity(getpid(), sizeof one, &one), 0);
    load_openmp_that_binds();
    cr_expect_eq(smi_os_cpu_count(), 1);
}

static _Thread_local volatile sig_atomic_t caught;

static void catch_signal(int number) {
    caught = number;
}

/* Returns its argument if the thread takes the signals of faults at once, and no others. */
static void *raise_each(void *success) {
    const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    for (size_t index = 0; index < sizeof faults / sizeof *faults; index++) {
        signal(faults[index], catch_signal);
        raise(faults[index]);
        if (caught != faults[index])
            return NULL;
    }
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    return sigismember(&blocked, SIGINT) && sigismember(&blocked, SIGCHLD) ? success : NULL;
}

Test(os, a_fault_on_a_library_thread_reaches_the_hosts_handler) {
    pthread_t thread;
    void *result = NULL;
    cr_assert(smi_os_thread_start(&thread, raise_each, &thread));
    pthread_join(thread, &result);
    cr_expect_not_null(result);
}

/* ---- Pages ---- */

Test(os, pages_come_zeroed_and_go_straight_back) {
    enum { SIZE = (3 << 20) + 1 };
    char *pages = smi_allocate_pages(SIZE);
    cr_assert(pages && pages[0] == 0 && pages[SIZE - 1] == 0);
    smi_free_pages(pages, SIZE);
    cr_expect_eq(msync(pages + SIZE - 1, 1, MS_ASYNC), -1, "the last page is still mapped");
    cr_expect_null(smi_allocate_pages(SIZE_MAX));
}
