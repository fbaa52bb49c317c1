/* Processors, threads and timed waits on Linux.
 *
 * Linux gives an affinity mask to each thread and none to a process. The process's mask is taken to
 * be its main thread's, which is the one that taskset and MPI launchers set. OpenMP narrows that
 * mask to one place when it is told to bind its threads, so its other places are added back.
 */
#include "base/os.h"
#include "base/os/cgroup.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <limits.h>
#include <link.h>
#include <math.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

_Static_assert(SMI_OS_MAX_CPUS <= CPU_SETSIZE, "every CPU needs its bit in a mask");

/* Matches libgomp, libomp and libiomp5, also under the longer names that wheels give them. */
static int find_openmp(struct dl_phdr_info *object, size_t size, void *path) {
    (void)size;
    return fnmatch("*/lib?(g|i)omp[-.5]*", object->dlpi_name, FNM_EXTMATCH) == 0 &&
           snprintf(path, PATH_MAX, "%s", object->dlpi_name) < PATH_MAX;
}

/* A question wakes up an OpenMP runtime, so it is put only to one that has been told to bind. */
static void *open_binding_openmp(void) {
    char path[PATH_MAX];
    bool binds = getenv("OMP_PROC_BIND") || getenv("OMP_PLACES") || getenv("GOMP_CPU_AFFINITY") ||
                 getenv("KMP_AFFINITY");
    return binds && dl_iterate_phdr(find_openmp, path) ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD)
                                                       : NULL;
}

static void add_openmp_places(cpu_set_t *mask) {
    void *openmp = open_binding_openmp();
    if (!openmp)
        return;
    int (*count_places)(void) = (int (*)(void))dlsym(openmp, "omp_get_num_places");
    int (*count_cpus)(int) = (int (*)(int))dlsym(openmp, "omp_get_place_num_procs");
    void (*list_cpus)(int, int *) = (void (*)(int, int *))dlsym(openmp, "omp_get_place_proc_ids");
    int places = count_places && count_cpus && list_cpus ? count_places() : 0;
    for (int place = 0; place < places; place++) {
        int cpus[CPU_SETSIZE], count = count_cpus(place);
        if (count > CPU_SETSIZE)
            continue;
        list_cpus(place, cpus);
        for (int index = 0; index < count; index++)
            CPU_SET(cpus[index], mask);
    }
    dlclose(openmp);
}

/* Fails on a machine with more CPUs than a mask has bits. */
static bool get_process_mask(cpu_set_t *mask) {
    if (sched_getaffinity(getpid(), sizeof *mask, mask) != 0)
        return false;
    add_openmp_places(mask);
    return true;
}

int smi_os_cpus(bool usable[SMI_OS_MAX_CPUS]) {
    cpu_set_t mask;
    bool is_known = get_process_mask(&mask);
    long online = is_known ? 0 : sysconf(_SC_NPROCESSORS_ONLN);
    int count = 0;
    for (int cpu = 0; cpu < SMI_OS_MAX_CPUS; cpu++) {
        usable[cpu] = is_known ? CPU_ISSET(cpu, &mask) != 0 : cpu < online;
        count += usable[cpu];
    }
    return count;
}

double smi_os_cpu_quota(void) {
    return smi_cgroup_cpu_quota("");
}

int smi_os_cpu_count(void) {
    bool usable[SMI_OS_MAX_CPUS];
    return (int)fmin(smi_os_cpus(usable), ceil(smi_os_cpu_quota()));
}

/* A thread inherits its creator's signal mask, so it never runs with any other. A fault whose
 * signal is blocked would kill the process without a call to the host's handler. */
static bool create_thread(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *argument) {
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
    sigset_t blocked, callers;
    sigfillset(&blocked);
    for (size_t index = 0; index < sizeof faults / sizeof *faults; index++)
        sigdelset(&blocked, faults[index]);
    pthread_sigmask(SIG_SETMASK, &blocked, &callers);
    bool started = pthread_create(thread, attributes, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    return started;
}

bool smi_os_thread_start(pthread_t *thread, void *(*run)(void *), void *argument) {
    cpu_set_t process, caller;
    bool is_pinned = get_process_mask(&process) &&
                     sched_getaffinity(0, sizeof caller, &caller) == 0 &&
                     !CPU_EQUAL(&process, &caller);
    if (!is_pinned)
        return create_thread(thread, NULL, run, argument);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    bool started = pthread_attr_setaffinity_np(&attributes, sizeof process, &process) == 0 &&
                   create_thread(thread, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    return started;
}

static int64_t read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * SMI_NANOSECONDS_PER_SECOND + now.tv_nsec;
}

int64_t smi_os_now(void) {
    return read_clock(CLOCK_MONOTONIC);
}

static struct timespec to_timespec(int64_t time) {
    return (struct timespec){time / SMI_NANOSECONDS_PER_SECOND, time % SMI_NANOSECONDS_PER_SECOND};
}

/* POSIX times semaphores and mutexes by the calendar. */
static struct timespec to_calendar(int64_t deadline) {
    return to_timespec(read_clock(CLOCK_REALTIME) + (deadline - smi_os_now()));
}

bool smi_os_condition_init(pthread_cond_t *condition) {
    pthread_condattr_t attributes;
    if (pthread_condattr_init(&attributes) != 0)
        return false;
    bool made = pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC) == 0 &&
                pthread_cond_init(condition, &attributes) == 0;
    pthread_condattr_destroy(&attributes);
    return made;
}

void smi_os_condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex,
                                 int64_t deadline) {
    struct timespec until = to_timespec(deadline);
    pthread_cond_timedwait(condition, mutex, &until);
}

void smi_os_semaphore_wait_until(sem_t *semaphore, int64_t deadline) {
    struct timespec until = to_calendar(deadline);
    sem_timedwait(semaphore, &until);
}

bool smi_os_lock_until(pthread_mutex_t *mutex, int64_t deadline) {
    struct timespec until = to_calendar(deadline);
    return pthread_mutex_timedlock(mutex, &until) == 0;
}
