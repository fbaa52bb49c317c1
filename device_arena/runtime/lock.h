/* The lock of one device. It guards the runtime and the tracer, and its owner is whoever made them.
 *
 * A call never holds the lock while it blocks, compiles or calls the user. It is suspended instead:
 * the device cannot close meanwhile, but anything else about it can change. */
#ifndef SMI_DEVICE_ARENA_RUNTIME_LOCK_H
#define SMI_DEVICE_ARENA_RUNTIME_LOCK_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct {
    pthread_mutex_t mutex;
    size_t suspended_calls;
    bool is_compiling;      /* one of those calls is; a back end compiles one graph at a time */
    pthread_cond_t resumed; /* the last of them has, or the one that was compiling */
} smi_lock;

#define SMI_LOCK_INITIALIZER                                                                       \
    ((smi_lock){.mutex = PTHREAD_MUTEX_INITIALIZER, .resumed = PTHREAD_COND_INITIALIZER})

static inline void smi_lock_suspend(smi_lock *lock) {
    lock->suspended_calls++;
    pthread_mutex_unlock(&lock->mutex);
}

static inline void smi_lock_count_resumed(smi_lock *lock) {
    /* The count is 0 already in a child that this call forked, which forgets every thread's. */
    if (lock->suspended_calls > 0 && --lock->suspended_calls == 0)
        pthread_cond_broadcast(&lock->resumed);
}

static inline void smi_lock_resume(smi_lock *lock) {
    pthread_mutex_lock(&lock->mutex);
    smi_lock_count_resumed(lock);
}

static inline void smi_lock_await_suspended(smi_lock *lock) {
    while (lock->suspended_calls > 0)
        pthread_cond_wait(&lock->resumed, &lock->mutex);
}

/* These two suspend and resume around a compile, when no other is in progress. */
static inline void smi_lock_begin_compile(smi_lock *lock) {
    lock->is_compiling = true;
    smi_lock_suspend(lock);
}

static inline void smi_lock_end_compile(smi_lock *lock) {
    smi_lock_resume(lock);
    lock->is_compiling = false;
    pthread_cond_broadcast(&lock->resumed);
}

/* Suspends for as long as another thread is compiling. */
static inline void smi_lock_await_compile(smi_lock *lock) {
    lock->suspended_calls++;
    while (lock->is_compiling)
        pthread_cond_wait(&lock->resumed, &lock->mutex);
    smi_lock_count_resumed(lock);
}

#endif
