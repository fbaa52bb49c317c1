/* Error messages. A failure is described where it happens, and told to the core by the public
 * function or the kernel that it reaches. */
#ifndef SMI_MPI_MESSAGE_H
#define SMI_MPI_MESSAGE_H

#include <stepmark/core.h>

enum { SMI_MPI_MESSAGE_BYTES = 1024 };

#define SMI_MPI_TRY(call)                                                                          \
    do {                                                                                           \
        sm_status tried = (call);                                                                  \
        if (tried != SM_OK)                                                                        \
            return tried;                                                                          \
    } while (0)

/* Sets this thread's message, which may be among the arguments, and returns `status`. */
sm_status smi_mpi_fail(sm_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

const char *smi_mpi_message(void);

/* Turns what an MPI function returned into a status. */
sm_status smi_mpi_check(int code);

/* Takes over the error of an error tensor or a stale handle. */
sm_status smi_mpi_check_tensor(sm_tensor x);

/* These two end a public function, and make a failure the thread's pending error. */
sm_tensor smi_mpi_error_tensor(const char *function, sm_status status);
sm_status smi_mpi_report(const char *function, sm_status status);

#endif
