/* The lock of one device. It guards the runtime and the tracer, and its owner is whoever made them.
 *
 * A call never holds the lock while it blocks, compiles or calls the user. It is suspended instead:
 * the device cannot close meanwhile, but anything else about it can change. */
#ifndef SMI_DEVICE_ARENA_RUNTIME_LOCK_H
#define SMI_DEVICE_ARENA_RUNTIME_LOCK_H

#include <pthread.h>
#include <stddef.h>

typedef struct {
    pthread_mutex_t mutex;
    size_t suspended_calls;
    pthread_cond_t all_resumed;
} smi_lock;

#define SMI_LOCK_INITIALIZER                                                                       \
    ((smi_lock){.mutex = PTHREAD_MUTEX_INITIALIZER, .all_resumed = PTHREAD_COND_INITIALIZER})

static inline void smi_lock_suspend(smi_lock *lock) {
    lock->suspended_calls++;
    pthread_mutex_unlock(&lock->mutex);
}

static inline void smi_lock_resume(smi_lock *lock) {
    pthread_mutex_lock(&lock->mutex);
    /* The count is 0 already in a child that this call forked, which forgets every thread's. */
    if (lock->suspended_calls > 0 && --lock->suspended_calls == 0)
        pthread_cond_broadcast(&lock->all_resumed);
}

static inline void smi_lock_await_suspended(smi_lock *lock) {
    while (lock->suspended_calls > 0)
        pthread_cond_wait(&lock->all_resumed, &lock->mutex);
}

#endif
