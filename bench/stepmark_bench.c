/* Times Stepmark on one workload, by the method of peers/run.py, and prints the same line of JSON.
 */
#include "workload.h"

#include "median.h"
#include "support/cli.h"

#include <errno.h>
#include <ftw.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CORES = 2 };

static const workload *const workloads[] = {
    &workload_trace,  &workload_trace_replay, &workload_mlp,    &workload_cnn,
    &workload_gpt,    &workload_churn,        &workload_adamw,  &workload_norm,
    &workload_matmul, &workload_matmul_large, &workload_primes, &workload_decode,
    &workload_thin,   &workload_transposed,
};

typedef struct {
    int64_t steps;
    double *milliseconds, *losses; /* of each step */
} measurement;

/* ---- The conditions ---- */

static char cache_folder[PATH_MAX];

/* The thread pool takes its size from the affinity mask. */
static void pin_to_cores(void) {
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0)
        die("cannot read the affinity mask: %s", strerror(errno));
    for (int core = CPU_SETSIZE - 1; CPU_COUNT(&cores) > CORES; core--)
        CPU_CLR(core, &cores);
    if (sched_setaffinity(0, sizeof cores, &cores) != 0)
        die("cannot set the affinity mask: %s", strerror(errno));
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void remove_cache_folder(void) {
    nftw(cache_folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void start_with_cold_caches(void) {
    const char *parent = getenv("TMPDIR");
    snprintf(cache_folder, sizeof cache_folder, "%s/stepmark-bench-XXXXXX",
             parent && *parent ? parent : "/tmp");
    if (!mkdtemp(cache_folder) || setenv("XDG_CACHE_HOME", cache_folder, true) != 0)
        die("cannot make the folder %s: %s", cache_folder, strerror(errno));
    atexit(remove_cache_folder);
}

/* getrusage would also count what the parent held when it started this program. */
static long peak_resident_mebibytes(void) {
    static const char key[] = "VmHWM:";
    FILE *status = fopen("/proc/self/status", "r");
    if (!status)
        die("cannot open /proc/self/status: %s", strerror(errno));
    long kibibytes = 0;
    for (char line[256]; fgets(line, sizeof line, status);) {
        if (strncmp(line, key, strlen(key)) == 0)
            kibibytes = strtol(line + strlen(key), NULL, 10);
    }
    fclose(status);
    return kibibytes / 1024;
}

/* ---- Timing ---- */

static void finish_step(sm_device *device) {
    check(sm_mark_step(device));
    check(sm_sync(device));
    check(sm_wait(device));
}

static void trace_step(const workload *job, workload_state *state, int64_t step, double *loss) {
    sm_tensor output = job->trace(state, step);
    bool has_output = output.id != SM_NO_TENSOR.id;
    if (has_output)
        sm_keep(output);
    finish_step(state->device);
    if (job->has_loss)
        check(sm_item(output, loss));
    if (has_output)
        sm_release(output);
}

static void replay_step(const workload *job, workload_state *state, sm_replay **replay) {
    if (*replay) {
        check(sm_replay_run(*replay, 0, NULL));
    } else {
        check(sm_capture_begin(state->device));
        job->trace(state, 0);
        check(sm_capture_end(state->device, 0, NULL, replay));
        check(sm_sync(state->device));
    }
    check(sm_wait(state->device));
}

static measurement measure(const workload *job, workload_state *state, int64_t steps,
                           double limit_seconds) {
    measurement result = {
        .milliseconds = allocate((size_t)steps, sizeof(double)),
        .losses = allocate((size_t)steps, sizeof(double)),
    };
    sm_replay *replay = NULL;
    double deadline = now() + limit_seconds;
    do {
        double start = now();
        if (job->replays)
            replay_step(job, state, &replay);
        else
            trace_step(job, state, result.steps, &result.losses[result.steps]);
        result.milliseconds[result.steps++] = (now() - start) * 1e3;
    } while (result.steps < steps && now() < deadline);
    sm_replay_destroy(replay);
    return result;
}

/* ---- The line of JSON ---- */

/* Sorts the times. */
static void print_times(measurement *result) {
    double *times = result->milliseconds, total = 0;
    for (int64_t i = 0; i < result->steps; i++)
        total += times[i];
    printf(", \"first_step_ms\": %.4f", times[0]);

    size_t skipped = result->steps > 1, count = (size_t)result->steps - skipped;
    double *warm = times + skipped;
    double middle = median(warm, count);
    printf(", \"median_step_ms\": %.4f, \"min_step_ms\": %.4f, \"total_ms\": %.1f", middle, warm[0],
           total);
}

static void print_loss(const char *prefix, double loss) {
    if (isfinite(loss))
        printf("%s%.9g", prefix, loss);
    else
        printf("%snull", prefix);
}

static void print_losses(const measurement *result, bool all) {
    print_loss(", \"first_loss\": ", result->losses[0]);
    print_loss(", \"loss\": ", result->losses[result->steps - 1]);
    if (!all)
        return;
    for (int64_t i = 0; i < result->steps; i++)
        print_loss(i == 0 ? ", \"losses\": [" : ", ", result->losses[i]);
    putchar(']');
}

static void print_counters(sm_device *device) {
    const char *name;
    for (size_t i = 0; (name = sm_counter_name(i)); i++) {
        printf("%s\"%s\": %" PRId64, i == 0 ? ", \"counters\": {" : ", ", name,
               sm_counter(device, name));
    }
    putchar('}');
}

/* ---- The program ---- */

static void list_workloads(char *list, size_t size) {
    size_t used = 0;
    for (size_t i = 0; i < COUNT(workloads) && used < size; i++)
        used +=
            (size_t)snprintf(list + used, size - used, "%s%s", i ? ", " : "", workloads[i]->name);
}

static const workload *find_workload(const char *name, const char *choices) {
    for (size_t i = 0; i < COUNT(workloads); i++) {
        if (strcmp(workloads[i]->name, name) == 0)
            return workloads[i];
    }
    die("there is no workload '%s'; the choices are %s", name, choices);
}

int main(int argc, char **argv) {
    char choices[256];
    list_workloads(choices, sizeof choices);
    const char *name = NULL, *device_name = "cpu", *data_path = NULL;
    int64_t steps = 0;
    workload_state state = {.batch_scale = 1, .depth_scale = 1};
    double limit = 240;
    bool counters = false;
    const cli_option options[] = {
        {"workload", "NAME", choices, .text = &name, .required = true},
        {"device", "NAME", "the device to run on", .text = &device_name},
        {"steps", "N", "instead of the workload's own", .integer = &steps, .least = 1, .most = 1e7},
        {"batch-scale", "N", "multiplies the rows", .integer = &state.batch_scale, .least = 1,
         .most = 1000},
        {"depth-scale", "N", "multiplies the rounds of trace, or the layers of gpt",
         .integer = &state.depth_scale, .least = 1, .most = MOST_DEPTH_SCALE},
        {"limit", "SECONDS", "start no step after this", .real = &limit, .least = 1e-3,
         .most = 1e6},
        {"data", "FILE", "take weights and batches from safetensors, and print every loss",
         .text = &data_path},
        {"counters", NULL, "also print the device's counters", .flag = &counters},
    };
    cli_parse(argc, argv, "Times one workload on two cores, from cold caches, and prints JSON.",
              options, COUNT(options));
    const workload *job = find_workload(name, choices);
    steps = steps > 0 ? steps : job->steps;
    if (state.depth_scale > 1 && !job->deepens)
        die("%s has no depth to scale", job->name);

    pin_to_cores();
    start_with_cold_caches();
    check(sm_device_open(device_name, &state.device));
    data_source source = {.device = state.device, .random = {1, 2, 3}};
    if (data_path)
        check(sm_safetensors_load(state.device, data_path, &source.file));
    job->prepare(&state, &source);
    sm_safetensors_destroy(source.file);
    finish_step(state.device);

    measurement result = measure(job, &state, steps, limit);
    printf("{\"peer\": \"stepmark\", \"version\": \"%s\", \"device\": \"%s\", \"workload\": \"%s\"",
           sm_version(), sm_device_name(state.device), job->name);
    printf(", \"steps\": %" PRId64 ", \"capped\": %s", result.steps,
           result.steps < steps ? "true" : "false");
    printf(", \"batch_scale\": %" PRId64 ", \"depth_scale\": %" PRId64, state.batch_scale,
           state.depth_scale);
    print_times(&result);
    printf(", \"peak_rss_mb\": %ld", peak_resident_mebibytes());
    if (job->has_loss)
        print_losses(&result, data_path != NULL);
    if (counters)
        print_counters(state.device);
    puts("}");

    free(result.milliseconds);
    free(result.losses);
    sm_optimizer_destroy(state.optimizer);
    sm_device_close(state.device);
    return 0;
}
