/* A child process in a group of its own, whose files all live in memory. */
#ifndef SMI_LOWER_CPU_NATIVE_PROCESS_H
#define SMI_LOWER_CPU_NATIVE_PROCESS_H

#include "base/os.h"

#include <stepmark/core.h>

/* The child finds its input as standard input, and its output as descriptor 3. */
#define SMI_PROCESS_INPUT (SMI_OS_DESCRIPTOR_PATH(0))
#define SMI_PROCESS_OUTPUT (SMI_OS_DESCRIPTOR_PATH(3))

typedef struct {
    pid_t id;             /* 0 if it does not run */
    int output, messages; /* open from its start until smi_process_close */
} smi_process;

#define SMI_NO_PROCESS ((smi_process){0, -1, -1})

typedef enum { SMI_PROCESS_RUNS, SMI_PROCESS_SUCCEEDED, SMI_PROCESS_FAILED } smi_process_state;

/* A file in memory that holds these bytes, or -1. */
int smi_memory_file(const void *data, size_t bytes);

/* Starts arguments[0] without a shell. An idle process gets only the time that nothing else wants.
 */
sm_status smi_process_start(smi_process *process, const char *const *arguments,
                            char *const *environment, int input, bool idle);

/* Never blocks. If the application has reaped the child, or ignores SIGCHLD, that counts as a
 * success, so the caller must check the output. A failure sets the error message. */
smi_process_state smi_process_poll(smi_process *process);

/* Kills a running process and its group without waiting for them. It is still to be closed. */
void smi_process_kill(const smi_process *process);

/* Ends the process and its group, if it runs, and closes its files. */
void smi_process_close(smi_process *process);

#endif
