/* The system's C compiler: finding it, and building one source into a shared library. */
#ifndef SMI_LOWER_CPU_NATIVE_COMPILER_H
#define SMI_LOWER_CPU_NATIVE_COMPILER_H

#include "base/text.h"
#include "lower/cpu/native/process.h"
#include "lower/math/isa.h"

#include <limits.h>

enum { SMI_COMPILER_VARIABLES = 4 };

typedef struct {
    char *name; /* as the user gave it; NULL for the usual ones */
    /* A copy of the environment, since the application may change its own while a build starts.
     * NULL ends it. */
    char *environment[SMI_COMPILER_VARIABLES + 1];
    int64_t limit_seconds;
    char path[PATH_MAX];  /* once found */
    uint64_t fingerprint; /* a hash of that file, its flags and the prelude */
} smi_compiler;

/* Reads the environment, and touches no file. `compiler` must be zeroed, and freed in any case. */
sm_status smi_compiler_configure(smi_compiler *compiler);
void smi_compiler_free(smi_compiler *compiler);

sm_status smi_compiler_find(smi_compiler *compiler);

/* How many elements of 32 bits a vector holds. */
int smi_native_lanes(smi_isa isa);

/* Appends what comes before the kernels in a source. */
void smi_compiler_write_prelude(smi_text *text, smi_isa isa);

typedef struct {
    smi_isa isa;
    bool idle, calls_libm;
    bool linking;
    smi_process process;
} smi_compiler_job;

/* The job's first three fields must be set. */
sm_status smi_compiler_start(const smi_compiler *compiler, smi_compiler_job *job,
                             const char *source);

/* Never blocks. After a success, the process's output is the library. Whatever the state, the job
 * is ended by closing its process. */
smi_process_state smi_compiler_poll(const smi_compiler *compiler, smi_compiler_job *job);

#endif
