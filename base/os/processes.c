/* Starting other processes, and living in this one, on Linux. */
#include "base/os.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <sys/auxv.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LEAST_NICE = 19 };

/* Its address tells the loader which shared object holds this code. */
static char anchor;

pid_t smi_os_spawn(const char *const *arguments, char *const *environment, const int *files,
                   int file_count) {
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF |
                                              POSIX_SPAWN_SETSIGMASK);
    int error = 0;
    for (int target = 0; target < file_count && !error; target++)
        error = posix_spawn_file_actions_adddup2(&actions, files[target], target);
#if defined(__GLIBC__) && __GLIBC_MINOR__ >= 34
    if (!error) /* or it would hold the host's pipes and sockets open */
        error = posix_spawn_file_actions_addclosefrom_np(&actions, file_count);
#endif
    pid_t id = -1;
    if (!error)
        error = posix_spawn(&id, arguments[0], &actions, &attributes, (char *const *)arguments,
                            environment);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    errno = error;
    return error ? -1 : id;
}

void smi_os_make_idle(pid_t leader) {
    sched_setscheduler(leader, SCHED_IDLE, &(struct sched_param){0});
    setpriority(PRIO_PGRP, (id_t)leader, LEAST_NICE); /* for the children that it has already */
}

bool smi_os_is_privileged(void) {
    return getauxval(AT_SECURE) != 0;
}

/* A linker flag would cover the shared library, but not a plug-in that holds the static one. Other
 * C libraries for Linux never unload. */
void smi_os_stay_loaded(void) {
#ifdef __GLIBC__
    Dl_info info;
    struct link_map *object;
    if (dladdr1(&anchor, &info, (void **)&object, RTLD_DL_LINKMAP) && *object->l_name)
        dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
#endif
}

/* glibc's hook for C++'s thread_local, whose destructors are the first thing that exit runs. */
int at_thread_exit(void (*function)(void *), void *argument,
                   void *address_in_library) __asm__("__cxa_thread_atexit_impl")
    __attribute__((weak));

bool smi_os_before_exit_handlers(void (*function)(void *unused)) {
    return at_thread_exit && syscall(SYS_gettid) == getpid() &&
           at_thread_exit(function, NULL, &anchor) == 0;
}
