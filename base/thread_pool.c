/* The pool of compute threads.
 *
 * A caller deals the tasks out in contiguous shares, one to each thread's lane, so that successive
 * kernels tend to find their part of a tensor in the same core's cache. A thread empties its own
 * lane and then the others. The caller does so too, and thus waits only for tasks that have begun.
 *
 * A task is claimed by counting `unclaimed` down, and the lane's other fields are read only after
 * that. They cannot change before the claimed task ends, so a late worker needs no generation
 * count.
 */
#include "base/thread_pool.h"

#include "base/environment.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/os.h"
#include "base/process.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stepmark/device.h>

enum {
    /* Processors fetch cache lines in pairs, so this keeps two threads' data apart. */
    SHARING_BYTES = 128,
    /* Polls between offers of the core to another thread, such as the one that traces. */
    POLLS_PER_YIELD = 128,
    /* Long enough to span the serial kernels within a step, as waking costs tens of microseconds.
     */
    AWAKE_NANOSECONDS = 300 * 1000,
};

typedef struct {
    alignas(SHARING_BYTES) _Atomic int64_t unclaimed;
    int64_t end; /* of this lane's tasks */
    smi_task task;
    void *context;
    atomic_bool asleep; /* whoever clears it for a worker owes `wake` a post */
    sem_t wake;
    pthread_t thread;
} lane;

static struct {
    pthread_mutex_t lock; /* held to acquire, release and fork */
    int users;
    atomic_int thread_count;
    atomic_size_t limit; /* on the threads that take part in a loop; 0 for none */
    atomic_bool stopping;
    alignas(SHARING_BYTES) atomic_bool taken;
    int lane_count; /* the workers that run, plus the caller; 0 if none were started */
    alignas(SHARING_BYTES) _Atomic int64_t unfinished;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER};

static lane lanes[SMI_MAX_THREADS];

/* Spends a moment of a wait, and says whether it offered the core to another thread. */
static bool relax(unsigned *polls) {
    if (++*polls % POLLS_PER_YIELD == 0) {
        sched_yield();
        return true;
    }
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
    return false;
}

static int64_t within_limit(int64_t count) {
    size_t limit = atomic_load_explicit(&pool.limit, memory_order_relaxed);
    return limit > 0 && limit < (size_t)count ? (int64_t)limit : count;
}

/* Runs tasks until no lane has any left to claim. */
static void drain(int thread) {
    int count = atomic_load_explicit(&pool.thread_count, memory_order_relaxed);
    if (thread >= within_limit(count))
        return;
    int64_t finished = 0;
    for (int visit = 0; visit < count; visit++) {
        lane *source = &lanes[(thread + visit) % count];
        int64_t left = atomic_load_explicit(&source->unclaimed, memory_order_relaxed);
        while (left > 0) {
            if (atomic_compare_exchange_weak(&source->unclaimed, &left, left - 1)) {
                source->task(source->context, source->end - left, thread);
                finished++;
                left--;
            }
        }
    }
    if (finished > 0)
        atomic_fetch_sub(&pool.unfinished, finished);
}

static bool is_called(lane *own) {
    return atomic_load(&own->unclaimed) > 0 || atomic_load(&pool.stopping);
}

/* Returns when there may be work. */
static void await_call(lane *own) {
    int64_t deadline = 0;
    for (unsigned polls = 0; !is_called(own);) {
        if (!relax(&polls))
            continue;
        if (deadline == 0)
            deadline = smi_os_now() + AWAKE_NANOSECONDS;
        if (smi_os_now() < deadline)
            continue;
        atomic_store(&own->asleep, true);
        if (!is_called(own) || !atomic_exchange(&own->asleep, false))
            while (sem_wait(&own->wake) != 0) {
            }
        return;
    }
}

static void wake(lane *worker) {
    if (atomic_load(&worker->asleep) && atomic_exchange(&worker->asleep, false))
        sem_post(&worker->wake);
}

static void *work(void *argument) {
    lane *own = argument;
    fesetenv(FE_DFL_ENV);
    while (!atomic_load(&pool.stopping)) {
        drain((int)(own - lanes));
        await_call(own);
    }
    return NULL;
}

/* Starts as many workers as the system allows. */
static void start_workers(void) {
    for (pool.lane_count = 1; pool.lane_count < pool.thread_count; pool.lane_count++) {
        lane *worker = &lanes[pool.lane_count];
        atomic_store(&worker->asleep, false);
        if (sem_init(&worker->wake, 0, 0) != 0)
            break;
        if (!smi_os_thread_start(&worker->thread, work, worker)) {
            sem_destroy(&worker->wake);
            break;
        }
    }
}

static void stop_workers(void) {
    atomic_store(&pool.stopping, true);
    for (int index = 1; index < pool.lane_count; index++) {
        wake(&lanes[index]);
        pthread_join(lanes[index].thread, NULL);
        sem_destroy(&lanes[index].wake);
    }
    pool.lane_count = 0;
    atomic_store(&pool.stopping, false);
}

static void lock_pool(void) {
    pthread_mutex_lock(&pool.lock);
}

static void unlock_pool(void) {
    pthread_mutex_unlock(&pool.lock);
}

/* A child has neither the workers nor the caller that they served. Its first loop starts new ones.
 */
static void reset_after_fork(void) {
    for (int index = 0; index < pool.thread_count; index++)
        atomic_store(&lanes[index].unclaimed, 0);
    pool.lane_count = 0;
    atomic_store(&pool.taken, false);
    unlock_pool();
}

SMI_ON_LOAD static void handle_forks(void) {
    pthread_atfork(lock_pool, unlock_pool, reset_after_fork);
}

size_t sm_limit_threads(size_t most) {
    return atomic_exchange(&pool.limit, most);
}

static sm_status open_pool(void) {
    int64_t count = smi_os_cpu_count();
    SMI_TRY(smi_environment_integer("STEPMARK_THREADS", 1, SMI_MAX_THREADS, &count));
    atomic_store(&pool.thread_count,
                 (int)SMI_MAX(1, within_limit(SMI_MIN(count, SMI_MAX_THREADS))));
    start_workers();
    return SM_OK;
}

sm_status smi_thread_pool_acquire(int *thread_count) {
    lock_pool();
    sm_status status = pool.users > 0 ? SM_OK : open_pool();
    if (status == SM_OK) {
        pool.users++;
        *thread_count = pool.thread_count;
    }
    unlock_pool();
    return status;
}

void smi_thread_pool_release(void) {
    lock_pool();
    if (--pool.users == 0) {
        stop_workers();
        atomic_store(&pool.thread_count, 0);
    }
    unlock_pool();
}

static void deal(int64_t count, smi_task task, void *context) {
    int64_t lane_count = within_limit(pool.lane_count);
    int64_t share = count / lane_count, extra = count % lane_count, end = 0;
    atomic_store_explicit(&pool.unfinished, count, memory_order_relaxed);
    for (int index = 0; end < count; index++) {
        lane *target = &lanes[index];
        int64_t size = share + (index < extra);
        end += size;
        target->end = end;
        target->task = task;
        target->context = context;
        atomic_store(&target->unclaimed, size);
        wake(target);
    }
}

void smi_parallel_for(int64_t count, smi_task task, void *context) {
    if (count <= 1 || atomic_load(&pool.thread_count) <= 1 || atomic_exchange(&pool.taken, true)) {
        for (int64_t index = 0; index < count; index++)
            task(context, index, 0);
        return;
    }
    if (SMI_UNLIKELY(pool.lane_count == 0))
        start_workers();
    deal(count, task, context);
    drain(0);
    for (unsigned polls = 0; atomic_load(&pool.unfinished) > 0;)
        relax(&polls);
    atomic_store_explicit(&pool.taken, false, memory_order_release);
}
