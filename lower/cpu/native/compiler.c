/* Runs the compiler. Compiling and linking are two commands, so that no object file is ever in a
 * folder: a build that is cut short leaves nothing, and needs no place for temporary files. */
#include "lower/cpu/native/compiler.h"

#include "base/environment.h"
#include "base/limits.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

/* vector_math.h, call.h and prelude.h. */
extern const char smi_native_prelude[];

enum { MOST_TARGET_FLAGS = 9 };

/* Kernels are vectorized and unrolled already, so they need little optimizing, and -O1 is quick.
 * -fno-tree-ter keeps their vectors interleaved. */
static const char *const compile_flags[] = {
    "-std=gnu11",
    "-O1",
    "-fPIC",
    "-pipe",
    "-w",
    "-fwrapv",
    "-fno-strict-aliasing",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-stack-protector",
    "-fno-asynchronous-unwind-tables",
    "-fno-tree-ter",
    "-fexpensive-optimizations",
    "-xc",
    "-c",
    "-",
    "-o",
    SMI_PROCESS_OUTPUT,
};

typedef struct {
    int lanes;
    const char *flags[MOST_TARGET_FLAGS];
} target;

/* As the files of simd/ are built. */
static const target targets[SMI_ISA_COUNT] = {
#if defined(__x86_64__) && defined(__FMA__)
    [SMI_ISA_baseline] = {4, {"-march=x86-64", "-mfma"}},
#elif defined(__x86_64__)
    [SMI_ISA_baseline] = {4, {"-march=x86-64"}},
#else
    [SMI_ISA_baseline] = {4},
#endif
#if defined(__x86_64__)
    [SMI_ISA_avx2] = {8, {"-march=x86-64", "-mavx2", "-mfma", "-mf16c"}},
    [SMI_ISA_avx512] = {16,
                        {"-march=x86-64", "-mavx2", "-mfma", "-mf16c", "-mavx512f", "-mavx512vl",
                         "-mavx512bw", "-mavx512dq"}},
#elif defined(__aarch64__)
    [SMI_ISA_neon] = {4},
#endif
};

int smi_native_lanes(smi_isa isa) {
    return targets[isa].lanes;
}

sm_status smi_compiler_configure(smi_compiler *compiler) {
    static const char *const passed[SMI_COMPILER_VARIABLES] = {"PATH", "HOME", "TMPDIR",
                                                               "LD_LIBRARY_PATH"};
    compiler->limit_seconds = SMI_COMPILER_SECONDS;
    SMI_TRY(smi_environment_integer("STEPMARK_CC_SECONDS", 1, INT32_MAX, &compiler->limit_seconds));
    const char *name = smi_environment_string("STEPMARK_CC");
    if (name && !(compiler->name = smi_duplicate_string(name)))
        return SM_ERROR_MEMORY;
    for (int index = 0, count = 0; index < SMI_COMPILER_VARIABLES; index++) {
        const char *value = smi_environment_string(passed[index]);
        if (!value && index > 0)
            continue;
        smi_text entry = {0};
        smi_text_format(&entry, "%s=%s", passed[index], value ? value : "/usr/bin:/bin");
        SMI_TRY(smi_text_finish(&entry, &compiler->environment[count++]));
    }
    return SM_OK;
}

void smi_compiler_free(smi_compiler *compiler) {
    smi_free(compiler->name);
    for (int index = 0; index < SMI_COMPILER_VARIABLES; index++)
        smi_free(compiler->environment[index]);
}

static uint64_t mix(uint64_t hash, const char *text) {
    return XXH3_64bits_withSeed(text, strlen(text) + 1, hash);
}

static bool try_path(smi_compiler *compiler, int length, const char *folder, const char *name) {
    struct stat file;
    if (snprintf(compiler->path, sizeof compiler->path, "%.*s%s%s", length, folder,
                 length ? "/" : "", name) >= (int)sizeof compiler->path ||
        stat(compiler->path, &file) != 0 || !S_ISREG(file.st_mode) ||
        access(compiler->path, X_OK) != 0)
        return false;
    const int64_t version[] = {file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec};
    uint64_t hash =
        mix(mix(XXH3_64bits(version, sizeof version), compiler->path), smi_native_prelude);
    for (size_t index = 0; index < SMI_COUNT(compile_flags); index++)
        hash = mix(hash, compile_flags[index]);
    for (int isa = 0; isa < SMI_ISA_COUNT; isa++)
        for (const char *const *flag = targets[isa].flags; *flag; flag++)
            hash = mix(hash, *flag);
    compiler->fingerprint = hash;
    return true;
}

/* Relative folders are passed over, or the working folder could supply the compiler. */
static bool try_name(smi_compiler *compiler, const char *name) {
    if (strchr(name, '/'))
        return try_path(compiler, 0, "", name);
    for (const char *folder = strchr(compiler->environment[0], '='); folder;
         folder = strchr(folder, ':')) {
        folder++;
        if (*folder == '/' && try_path(compiler, (int)strcspn(folder, ":"), folder, name))
            return true;
    }
    return false;
}

sm_status smi_compiler_find(smi_compiler *compiler) {
    if (compiler->name
            ? try_name(compiler, compiler->name)
            : try_name(compiler, "cc") || try_name(compiler, "gcc") || try_name(compiler, "clang"))
        return SM_OK;
    compiler->path[0] = '\0';
    if (compiler->name)
        return smi_fail(SM_ERROR_IO, "found no compiler \"%s\", which STEPMARK_CC names",
                        compiler->name);
    return smi_fail(SM_ERROR_IO, "found no compiler; expected cc, gcc or clang on PATH");
}

void smi_compiler_write_prelude(smi_text *text, smi_isa isa) {
    smi_text_append(text, smi_native_prelude);
    smi_text_format(text, "_Static_assert(SMI_LANES == %d, \"another target\");\n",
                    targets[isa].lanes);
}

sm_status smi_compiler_start(const smi_compiler *compiler, smi_compiler_job *job,
                             const char *source) {
    const char *arguments[1 + MOST_TARGET_FLAGS + SMI_COUNT(compile_flags)] = {compiler->path};
    size_t count = 1;
    for (const char *const *flag = targets[job->isa].flags; *flag; flag++)
        arguments[count++] = *flag;
    memcpy(arguments + count, compile_flags, sizeof compile_flags);
    job->linking = false;
    int input = smi_memory_file(source, strlen(source));
    if (input < 0)
        return smi_fail(SM_ERROR_IO, "its source could not be written: %s", strerror(errno));
    sm_status status =
        smi_process_start(&job->process, arguments, compiler->environment, input, job->idle);
    close(input);
    return status;
}

smi_process_state smi_compiler_poll(const smi_compiler *compiler, smi_compiler_job *job) {
    smi_process_state state = smi_process_poll(&job->process);
    if (state != SMI_PROCESS_SUCCEEDED || job->linking)
        return state;
    const char *arguments[] = {compiler->path,
                               "-shared",
                               "-nostdlib",
                               "-fno-lto",
                               "-Wl,-z,now",
                               "-o",
                               SMI_PROCESS_OUTPUT,
                               SMI_PROCESS_INPUT,
                               job->calls_libm ? "-lm" : NULL,
                               NULL};
    smi_process compiled = job->process;
    job->linking = true;
    sm_status status = smi_process_start(&job->process, arguments, compiler->environment,
                                         compiled.output, job->idle);
    smi_process_close(&compiled);
    return status == SM_OK ? SMI_PROCESS_RUNS : SMI_PROCESS_FAILED;
}
