/* Each thread's message on its way out. */
#include "message.h"

#include <mpi.h>
#include <stdarg.h>
#include <stdio.h>
#include <stepmark/tensor.h>
#include <string.h>

static _Thread_local char message[SMI_MPI_MESSAGE_BYTES];

sm_status smi_mpi_fail(sm_status status, const char *format, ...) {
    char written[sizeof message];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(written, sizeof written, format, arguments);
    va_end(arguments);
    memcpy(message, written, strlen(written) + 1);
    return status;
}

const char *smi_mpi_message(void) {
    return message;
}

sm_status smi_mpi_check(int code) {
    if (code == MPI_SUCCESS)
        return SM_OK;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(code, text, &length);
    return smi_mpi_fail(SM_ERROR_BACKEND, "MPI failed: %s", text);
}

sm_status smi_mpi_check_tensor(sm_tensor x) {
    if (sm_size(x) >= 0)
        return SM_OK;
    sm_status status = sm_check(x);
    return smi_mpi_fail(status, "%s", sm_error_message());
}

sm_tensor smi_mpi_error_tensor(const char *function, sm_status status) {
    smi_mpi_fail(status, "%s: %s", function, message);
    return sm_fail(status, message);
}

sm_status smi_mpi_report(const char *function, sm_status status) {
    if (status != SM_OK)
        smi_mpi_error_tensor(function, status);
    return status;
}
