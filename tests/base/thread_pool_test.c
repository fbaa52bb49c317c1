/* The thread pool's contract. */
#include "base/thread_pool.h"
#include "tests/support/support.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 3, MOST_TASKS = 50 };

static void acquire(void) {
    int count = 0;
    setenv("STEPMARK_THREADS", "3", 1);
    REQUIRE_OK(smi_thread_pool_acquire(&count));
    cr_assert_eq(count, THREADS);
}

typedef struct {
    int runs[MOST_TASKS];
    atomic_int inside[THREADS], overlaps;
} tally;

static void count_run(void *context, int64_t task, int thread) {
    tally *seen = context;
    seen->overlaps += seen->inside[thread]++;
    seen->runs[task]++;
    seen->inside[thread]--;
}

/* Returns its argument if every loop ran each of its tasks once, and otherwise NULL. */
static void *run_loops(void *success) {
    for (int loop = 0; loop < 2000; loop++) {
        tally seen = {0};
        smi_parallel_for(loop % MOST_TASKS, count_run, &seen);
        for (int task = 0; task < MOST_TASKS; task++)
            if (seen.runs[task] != (task < loop % MOST_TASKS) || seen.overlaps)
                return NULL;
    }
    return success;
}

typedef struct {
    atomic_int arrived, faults;
} meeting;

/* Ends only once every thread of the pool is in a task. */
static void meet(void *context, int64_t task, int thread) {
    (void)task;
    meeting *all = context;
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    all->faults += thread > 0 && (!sigismember(&blocked, SIGINT) || fegetround() != FE_TONEAREST);
    for (all->arrived++; all->arrived < THREADS;)
        sched_yield();
}

static bool workers_meet(void) {
    meeting all = {0};
    smi_parallel_for(THREADS, meet, &all);
    return all.faults == 0;
}

Test(thread_pool, runs_each_task_once_for_callers_that_compete) {
    acquire();
    pthread_t other;
    void *result = NULL;
    cr_assert_eq(pthread_create(&other, NULL, run_loops, &result), 0);
    cr_expect_not_null(run_loops(&other));
    pthread_join(other, &result);
    cr_expect_not_null(result);
    smi_thread_pool_release();
}

Test(thread_pool, workers_block_signals_round_to_nearest_and_wake_from_sleep, .timeout = 60) {
    fesetround(FE_UPWARD);
    acquire();
    cr_expect(workers_meet());
    usleep(20 * 1000);
    cr_expect(workers_meet());
    smi_thread_pool_release();
}

Test(thread_pool, follows_the_affinity_mask_until_the_last_release) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    cr_assert_eq(sched_setaffinity(0, sizeof one, &one), 0);
    unsetenv("STEPMARK_THREADS");
    int first = 0, second = 0;
    REQUIRE_OK(smi_thread_pool_acquire(&first));
    setenv("STEPMARK_THREADS", "2", 1);
    REQUIRE_OK(smi_thread_pool_acquire(&second));
    cr_expect(first == 1 && second == 1);
    smi_thread_pool_release();
    smi_thread_pool_release();
    acquire();
    smi_thread_pool_release();
}

Test(thread_pool, refuses_a_bad_thread_count) {
    const char *const values[] = {"0", "-1", "257", "many"};
    for (size_t index = 0; index < sizeof values / sizeof *values; index++) {
        int count = 0;
        setenv("STEPMARK_THREADS", values[index], 1);
        cr_expect_eq(smi_thread_pool_acquire(&count), SM_ERROR_ARGUMENT);
    }
    acquire();
    smi_thread_pool_release();
}

/* ThreadSanitizer supports neither threads after a fork nor a stack that cannot be mapped. */
#if defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define __SANITIZE_THREAD__ 1
#endif
#endif
#ifndef __SANITIZE_THREAD__

Test(thread_pool, works_without_threads_when_none_can_start) {
    pthread_attr_t usual, huge;
    pthread_getattr_default_np(&usual);
    pthread_attr_init(&huge);
    pthread_attr_setstacksize(&huge, SIZE_MAX / 4);
    cr_assert_eq(pthread_setattr_default_np(&huge), 0);
    acquire();
    pthread_setattr_default_np(&usual);
    cr_expect_not_null(run_loops(&huge));
    smi_thread_pool_release();
    pthread_attr_destroy(&huge);
    pthread_attr_destroy(&usual);
}

Test(thread_pool, a_forked_child_gets_workers_of_its_own, .timeout = 60) {
    acquire();
    cr_assert(workers_meet());
    pid_t child = fork();
    if (child == 0) {
        bool met = workers_meet();
        smi_thread_pool_release();
        _exit(!met);
    }
    int status = -1;
    waitpid(child, &status, 0);
    cr_expect_eq(status, 0);
    cr_expect(workers_meet());
    smi_thread_pool_release();
}

#endif

static void note_thread(void *context, int64_t task, int thread) {
    (void)task;
    *(atomic_int *)context |= 1 << thread;
    sched_yield();
}

Test(thread_pool, a_limit_bounds_the_threads_that_are_made) {
    setenv("STEPMARK_THREADS", "3", 1);
    cr_expect_eq(sm_limit_threads(2), 0);
    int count = 0;
    REQUIRE_OK(smi_thread_pool_acquire(&count));
    cr_expect_eq(count, 2);
    smi_thread_pool_release();
    cr_expect_eq(sm_limit_threads(0), 2);
}

Test(thread_pool, a_limit_keeps_existing_threads_out_of_loops) {
    acquire();
    sm_limit_threads(1);
    atomic_int seen = 0;
    for (int loop = 0; loop < 20; loop++)
        smi_parallel_for(MOST_TASKS, note_thread, &seen);
    cr_expect_eq(seen, 1);
    sm_limit_threads(0);
    cr_expect(workers_meet());
    smi_thread_pool_release();
}
