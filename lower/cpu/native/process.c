/* Starts, watches and ends a child process. It is polled, since signal handlers belong to the
 * application. */
#include "lower/cpu/native/process.h"

#include "base/error.h"
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    OUTPUT_FILE = 3,
    GRACE_MILLISECONDS = 100, /* for a linker to remove its temporary files */
};

/* Our descriptors are moved at least this high. The low ones are the targets of the child's
 * redirections, and the application may have closed them. */
int smi_memory_file(const void *data, size_t bytes) {
    int low = smi_os_create_in_memory();
    if (low < 0)
        return -1;
    int file = fcntl(low, F_DUPFD_CLOEXEC, OUTPUT_FILE + 1);
    close(low);
    if (file < 0 || smi_file_write_all(file, data, bytes))
        return file;
    close(file);
    return -1;
}

sm_status smi_process_start(smi_process *process, const char *const *arguments,
                            char *const *environment, int input, bool idle) {
    *process = (smi_process){0, smi_memory_file(NULL, 0), smi_memory_file(NULL, 0)};
    bool ready = process->output >= 0 && process->messages >= 0 && lseek(input, 0, SEEK_SET) == 0;
    const int files[OUTPUT_FILE + 1] = {input, process->messages, process->messages,
                                        process->output};
    process->id = ready ? smi_os_spawn(arguments, environment, files, SMI_COUNT(files)) : -1;
    if (process->id < 0) {
        int error = errno;
        process->id = 0;
        smi_process_close(process);
        return smi_fail(SM_ERROR_IO, "it could not be started: %s", strerror(error));
    }
    if (idle)
        smi_os_make_idle(process->id);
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
