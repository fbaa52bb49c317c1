/* The process's one pool of compute threads, shared by all CPU devices. */
#ifndef SMI_BASE_THREAD_POOL_H
#define SMI_BASE_THREAD_POOL_H

#include <stepmark/core.h>

/* Counted. The pool has a thread for each CPU that the process may use, the caller included, or
 * STEPMARK_THREADS of them. That number is fixed until the last release, which joins them. */
sm_status smi_thread_pool_acquire(int *thread_count);
void smi_thread_pool_release(void);

/* `thread` is below the pool's thread count, and no two tasks run under one number at once. */
typedef void (*smi_task)(void *context, int64_t task, int thread);

/* Runs tasks 0 to count - 1 in any order, and returns when all have ended. A single task, or any
 * number while another caller has the pool, runs on the calling thread as thread 0. */
void smi_parallel_for(int64_t count, smi_task task, void *context);

#endif
