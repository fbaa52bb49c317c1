/* What the library arranges as it is loaded. */
#include "base/process.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void smi_process_lock(void) {
    pthread_mutex_lock(&lock);
}

void smi_process_unlock(void) {
    pthread_mutex_unlock(&lock);
}

/* The library's threads run its code after a dlclose, and so does the exit of any thread that has
 * traced. A linker flag would cover the shared library, but not a plug-in that holds the static
 * one. Other C libraries for Linux never unload. */
static void stay_loaded(void) {
#ifdef __GLIBC__
    Dl_info info;
    struct link_map *object;
    if (dladdr1(&lock, &info, (void **)&object, RTLD_DL_LINKMAP) && *object->l_name)
        dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
#endif
}

/* This comes before each SMI_ON_LOAD, so that a fork takes the lock after all others. */
__attribute__((constructor(101))) static void on_load(void) {
    pthread_atfork(smi_process_lock, smi_process_unlock, smi_process_unlock);
    stay_loaded();
}

/* glibc's hook for C++'s thread_local, whose destructors are the first thing that exit runs. */
int at_thread_exit(void (*function)(void *), void *argument,
                   void *address_in_library) __asm__("__cxa_thread_atexit_impl")
    __attribute__((weak));

bool smi_process_before_exit_handlers(void (*function)(void *unused)) {
    return at_thread_exit && syscall(SYS_gettid) == getpid() &&
           at_thread_exit(function, NULL, &lock) == 0;
}
