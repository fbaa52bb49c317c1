/* What differs between operating systems. The rest of the library needs only C11 and POSIX, so a
 * port rewrites the files of base/os/, which are for Linux. They use nothing else of the library,
 * and a call that fails leaves its cause in errno. */
#ifndef SMI_BASE_OS_H
#define SMI_BASE_OS_H

#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* ---- Processors ---- */

enum { SMI_OS_MAX_CPUS = 1024 };

/* Marks the CPUs that the process may run on, and counts them. A thread that is pinned, by its
 * program or by OpenMP, gets the same answer as any other. */
int smi_os_cpus(bool usable[SMI_OS_MAX_CPUS]);

/* How many CPUs' worth of time the process's container allows, or INFINITY. */
double smi_os_cpu_quota(void);

/* How many threads can be kept busy: the lesser of the two above, rounded up. */
int smi_os_cpu_count(void);

/* ---- Threads and time ---- */

/* Starts a thread of the library's own. It may run on all of the process's CPUs. It takes no
 * signal but those of its own faults, such as SIGSEGV, which go to the host's handlers. */
bool smi_os_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

#define SMI_NANOSECONDS_PER_SECOND INT64_C(1000000000)

/* Nanoseconds on a clock that never goes back. The deadlines below are on this clock. */
int64_t smi_os_now(void);

/* Only a condition that was made by the first can be given to the second. */
bool smi_os_condition_init(pthread_cond_t *condition);
void smi_os_condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex,
                                 int64_t deadline);

void smi_os_semaphore_wait_until(sem_t *semaphore, int64_t deadline);

/* Says whether it got the mutex in time. */
bool smi_os_lock_until(pthread_mutex_t *mutex, int64_t deadline);

/* ---- Memory ---- */

/* Physical memory, or the limit of the process's container if that is less. */
int64_t smi_os_memory_bytes(void);

/* Zeroed pages, or NULL. Unmapping gives them straight back to the system. */
void *smi_os_map(size_t bytes);
void smi_os_unmap(void *memory, size_t bytes);

/* The memory that a block from malloc takes, with its header and its rounding. */
size_t smi_os_block_bytes(void *block);

/* Has malloc give the system the whole pages between the blocks that are in use. */
void smi_os_trim_heap(void);

/* A hint that this memory is best held in large pages. */
void smi_os_prefer_huge_pages(void *memory, size_t bytes);

/* ---- Files. Each descriptor is closed on exec, and is -1 after a failure. ---- */

/* Opens a folder as the base of other paths, which needs no permission to list it. */
int smi_os_open_folder(int base, const char *path);

/* A file to write that has no name until it is given one, so that even a kill leaves nothing in
 * the folder. Not every file system has such files. Naming fails if the name is taken. */
int smi_os_create_unnamed(int folder, mode_t mode);
bool smi_os_name_file(int file, int folder, const char *name);

/* An empty file that lives in memory. */
int smi_os_create_in_memory(void);

/* As dlopen, for the library in an open file. Each call loads a copy of its own. */
void *smi_os_load_library(int file);

/* ---- Processes ---- */

/* The path by which a process opens one of its descriptors, given as a literal. */
#define SMI_OS_DESCRIPTOR_PATH(number) "/proc/self/fd/" #number

/* Starts arguments[0] as the leader of a new group, with default signals, and returns its id or -1.
 * Its descriptor i is files[i], each of which is at least `file_count`, and it has no others. */
pid_t smi_os_spawn(const char *const *arguments, char *const *environment, const int *files,
                   int file_count);

/* Leaves a process and its group only the time that nothing else wants. */
void smi_os_make_idle(pid_t leader);

/* Whether this process has more privileges than its user, as a setuid program does. */
bool smi_os_is_privileged(void);

/* Makes a dlclose leave this code loaded, be it the shared library or a plug-in that holds it. */
void smi_os_stay_loaded(void);

/* Has `function` called when the main thread exits, ahead of every atexit handler and static
 * destructor. An atexit handler would come after those that are registered later, as a driver's are
 * in the middle of a run. False on any other thread, and with a C library that cannot do this. */
bool smi_os_before_exit_handlers(void (*function)(void *unused));

#endif
