/* Starting, watching and ending a child. It is polled, since signals belong to the host. */
#include "lower/cpu/native/process.h"

#include "base/error.h"
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    OUTPUT_FILE = 3,
    LEAST_NICE = 19,
    GRACE_MILLISECONDS = 100, /* for a linker to remove its temporary files */
};

/* Above the descriptors that a child's are moved to, which the host may have closed. */
int smi_memory_file(const void *data, size_t bytes) {
    int low = memfd_create("stepmark", MFD_CLOEXEC);
    if (low < 0)
        return -1;
    int file = fcntl(low, F_DUPFD_CLOEXEC, OUTPUT_FILE + 1);
    close(low);
    if (file < 0 || smi_file_write_all(file, data, bytes))
        return file;
    close(file);
    return -1;
}

/* Returns an error number. */
static int spawn(smi_process *process, const char *const *arguments, char *const *environment,
                 int input) {
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);
    posix_spawn_file_actions_init(&files);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF |
                                              POSIX_SPAWN_SETSIGMASK);
    const int sources[] = {input, process->messages, process->messages, process->output};
    int error = 0;
    for (int target = 0; target <= OUTPUT_FILE && !error; target++)
        error = posix_spawn_file_actions_adddup2(&files, sources[target], target);
#if defined(__GLIBC__) && __GLIBC_MINOR__ >= 34
    if (!error) /* or it would hold the host's pipes and sockets open */
        error = posix_spawn_file_actions_addclosefrom_np(&files, OUTPUT_FILE + 1);
#endif
    if (!error)
        error = posix_spawn(&process->id, arguments[0], &files, &attributes,
                            (char *const *)arguments, environment);
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
    return error;
}

sm_status smi_process_start(smi_process *process, const char *const *arguments,
                            char *const *environment, int input, bool idle) {
    *process = (smi_process){0, smi_memory_file(NULL, 0), smi_memory_file(NULL, 0)};
    bool ready = process->output >= 0 && process->messages >= 0 && lseek(input, 0, SEEK_SET) == 0;
    int error = ready ? spawn(process, arguments, environment, input) : errno;
    if (error) {
        process->id = 0;
        smi_process_close(process);
        return smi_fail(SM_ERROR_IO, "it could not be started: %s", strerror(error));
    }
    if (idle) {
        sched_setscheduler(process->id, SCHED_IDLE, &(struct sched_param){0});
        setpriority(PRIO_PGRP, (id_t)process->id, LEAST_NICE); /* for children it has already */
    }
    return SM_OK;
}

/* Leaves the child unreaped, so that its number still names its group. */
static bool has_ended(pid_t id, siginfo_t *ending) {
    *ending = (siginfo_t){0};
    return waitid(P_PID, (id_t)id, ending, WEXITED | WNOHANG | WNOWAIT) != 0 || ending->si_pid != 0;
}

static void reap(smi_process *process) {
    kill(-process->id, SIGKILL);
    while (waitpid(process->id, NULL, 0) < 0 && errno == EINTR) {
    }
}

static void describe_failure(const smi_process *process, const siginfo_t *ending) {
    char text[1024];
    ssize_t count = pread(process->messages, text, sizeof text - 1, 0);
    text[SMI_MAX(count, 0)] = '\0';
    const char *line = strstr(text, "error") ? strstr(text, "error") : text;
    int length = 0;
    while (line[length] >= ' ' && line[length] <= '~')
        length++;
    smi_error_set("it %s %d%s%.*s",
                  ending->si_code == CLD_EXITED ? "exited with status" : "was ended by signal",
                  ending->si_status, length ? ": " : "", length, line);
}

smi_process_state smi_process_poll(smi_process *process) {
    siginfo_t ending;
    if (!has_ended(process->id, &ending))
        return SMI_PROCESS_RUNS;
    if (ending.si_pid != 0)
        reap(process);
    process->id = 0;
    if (ending.si_status == 0)
        return SMI_PROCESS_SUCCEEDED;
    describe_failure(process, &ending);
    return SMI_PROCESS_FAILED;
}

void smi_process_kill(const smi_process *process) {
    siginfo_t ending;
    if (process->id && !has_ended(process->id, &ending))
        kill(-process->id, SIGKILL);
}

void smi_process_close(smi_process *process) {
    siginfo_t ending;
    if (process->id && !has_ended(process->id, &ending)) {
        kill(-process->id, SIGTERM);
        for (int waited = 0; waited < GRACE_MILLISECONDS && !has_ended(process->id, &ending);
             waited++)
            nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        reap(process);
    } else if (process->id && ending.si_pid != 0) {
        reap(process);
    }
    if (process->output >= 0)
        close(process->output);
    if (process->messages >= 0)
        close(process->messages);
    *process = SMI_NO_PROCESS;
}
