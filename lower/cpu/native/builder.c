/* When to build. A kernel's heat is the time that the tile executor has spent on it, and its cost
 * is the time that building it takes. Both are estimates from its instructions.
 *
 * - Once heat is a fair part of cost, the kernel is built at idle priority, which takes nothing
 *   from the steps.
 * - Steps that fill every core starve such a build for good. So once heat has reached cost, the
 *   kernel is built at normal priority: like renting until the rent adds up to the price, that
 *   never spends more on the compiler than was spent on the loop.
 */
#include "lower/cpu/native/builder.h"

#include "base/limits.h"
#include "base/os.h"

#include <math.h>
#include <stdio.h>

/* Roughly what gcc takes: for a batch, for each kernel, and for each unit of a kernel's weight. */
#define BATCH_SECONDS 30e-3
#define KERNEL_SECONDS 4e-3
#define WEIGHT_SECONDS 50e-6

#define IDLE_SHARE 0.2     /* of cost, that heat must reach for an idle build */
#define LONGEST_BATCH 0.25 /* in seconds, so that the hottest kernels do not wait for the rest */
#define LONGEST_EAGER_BATCH 5.0
#define LONGEST_POLL 0.25 /* a longer gap between polls means that the process was stopped */

enum {
    REPEATED_RUNS = 3,
    MOST_FAILURES = 3, /* one may be a kernel's fault; several are the compiler's */
};

static double now(void) {
    return (double)smi_os_now() * 1e-9;
}

sm_status smi_native_builder_configure(smi_native_builder *builder) {
    builder->displaced = SMI_NO_PROCESS;
    SMI_TRY(smi_compiler_configure(&builder->compiler));
    return smi_disk_cache_locate(&builder->store.disk);
}

void smi_native_builder_free(smi_native_builder *builder) {
    smi_native_store_free(&builder->store);
    smi_compiler_free(&builder->compiler);
}

static bool has_compiler(smi_native_builder *builder) {
    if (!builder->compiler.path[0] && !builder->given_up &&
        smi_compiler_find(&builder->compiler) != SM_OK) {
        builder->given_up = true;
        builder->info.builds_failed++;
        snprintf(builder->info.reason, sizeof builder->info.reason, "%s", smi_error_text());
    }
    return builder->compiler.path[0];
}

static void write_site(smi_native_builder *builder, smi_native_site *site) {
    smi_native_source source;
    site->written = smi_native_write(site->loop, site->program, site->isa, &source) == SM_OK;
    if (!source.body)
        return;
    site->numbers = source.numbers;
    site->staged = source.staged;
    site->kernel =
        smi_native_store_find(&builder->store, builder->compiler.fingerprint, site->isa, &source);
    builder->info.kernels_loaded = builder->store.loaded;
}

void smi_native_builder_visit(smi_native_builder *builder, smi_native_site *site, int64_t runs,
                              bool eager) {
    if (!site->written &&
        (eager || (double)runs * site->run_seconds >= SMI_NATIVE_NOTICED_SECONDS) &&
        has_compiler(builder))
        write_site(builder, site);
    smi_native_kernel *kernel = site->kernel;
    if (!kernel || smi_native_site_entry(site))
        return;
    kernel->heat += eager ? INFINITY : (double)(runs - site->counted_runs) * site->run_seconds;
    kernel->repeated |= eager || runs >= REPEATED_RUNS;
    site->counted_runs = runs;
    atomic_store_explicit(&site->entry, kernel->entry, memory_order_release);
}

static double cost_of(const smi_native_kernel *kernel) {
    return KERNEL_SECONDS + (double)kernel->weight * WEIGHT_SECONDS;
}

static int hottest_first(const smi_native_kernel *a, const smi_native_kernel *b) {
    double left = a->heat / cost_of(a), right = b->heat / cost_of(b);
    return (left < right) - (left > right);
}

/* The hottest kernels whose heat has reached `share` of their cost, and together of the batch's. */
static bool choose(smi_native_builder *builder, double share, smi_native_batch *batch) {
    *batch = (smi_native_batch){.seconds = BATCH_SECONDS};
    double heat = 0;
    for (smi_native_kernel *kernel = builder->store.kernels;
         kernel && batch->count < SMI_BATCH_KERNELS; kernel = kernel->hh.next) {
        if (!kernel->body || !kernel->repeated || kernel->heat < share * cost_of(kernel) ||
            (batch->count && kernel->isa != batch->kernels[0]->isa))
            continue;
        if (batch->count &&
            batch->seconds + cost_of(kernel) > (isinf(heat) ? LONGEST_EAGER_BATCH : LONGEST_BATCH))
            break;
        batch->kernels[batch->count++] = kernel;
        batch->seconds += cost_of(kernel);
        heat += kernel->heat;
    }
    return batch->count > 0 && heat >= share * batch->seconds;
}

static void end_batch(smi_native_builder *builder) {
    if (builder->batch.count)
        smi_process_close(&builder->job.process);
    builder->batch.count = 0;
}

void smi_native_builder_cancel(smi_native_builder *builder) {
    end_batch(builder);
    smi_process_close(&builder->displaced);
}

void smi_native_builder_disown(smi_native_builder *builder) {
    builder->job.process.id = builder->displaced.id = 0;
    smi_native_builder_cancel(builder);
}

static void fail(smi_native_builder *builder) {
    snprintf(builder->info.reason, sizeof builder->info.reason, "%.100s failed: %.140s",
             builder->compiler.path, smi_error_text());
    builder->given_up |= ++builder->info.builds_failed >= MOST_FAILURES;
    for (size_t index = 0; index < builder->batch.count; index++) {
        smi_free(builder->batch.kernels[index]->body);
        builder->batch.kernels[index]->body = NULL;
    }
    smi_native_builder_cancel(builder);
}

static sm_status start(smi_native_builder *builder, const smi_native_batch *batch, bool idle) {
    if (builder->batch.count && !builder->job.linking) { /* which has no temporary file */
        smi_process_close(&builder->displaced);
        smi_process_kill(&builder->job.process);
        builder->displaced = builder->job.process;
    } else {
        end_batch(builder);
    }
    builder->batch = *batch;
    builder->job = (smi_compiler_job){batch->kernels[0]->isa, idle, .process = SMI_NO_PROCESS};
    builder->polled = now();
    builder->seconds = 0;
    builder->info.builds_started++;
    smi_text text = {0};
    smi_compiler_write_prelude(&text, builder->job.isa);
    for (size_t index = 0; index < batch->count; index++) {
        smi_native_kernel_write(&text, batch->kernels[index]);
        builder->job.calls_libm |= batch->kernels[index]->calls_libm;
    }
    char *source;
    SMI_TRY(smi_text_finish(&text, &source));
    sm_status status = smi_compiler_start(&builder->compiler, &builder->job, source);
    smi_free(source);
    return status;
}

static bool check_build(smi_native_builder *builder) {
    double polled = now();
    builder->seconds += fmin(polled - builder->polled, LONGEST_POLL);
    builder->polled = polled;
    smi_process_state state = smi_compiler_poll(&builder->compiler, &builder->job);
    if (state == SMI_PROCESS_RUNS) {
        if (builder->seconds < (double)builder->compiler.limit_seconds)
            return false;
        if (builder->job.idle) { /* it may only be starved, and gets a fair chance */
            smi_native_batch batch = builder->batch;
            if (start(builder, &batch, false) == SM_OK)
                return false;
        } else {
            smi_error_set("it ran past its limit of %d s", (int)builder->compiler.limit_seconds);
            builder->given_up = true;
        }
    }
    if (state == SMI_PROCESS_SUCCEEDED &&
        smi_native_store_add(&builder->store, builder->job.process.output, builder->batch.kernels,
                             builder->batch.count) == SM_OK)
        end_batch(builder);
    else
        fail(builder);
    builder->info.kernels_built = builder->store.built;
    return true;
}

bool smi_native_builder_advance(smi_native_builder *builder) {
    bool busy = builder->batch.count > 0;
    if (!busy) {
        smi_process_close(&builder->displaced);
        smi_native_store_sweep(&builder->store);
    }
    bool is_full = !smi_native_store_has_room(&builder->store);
    if (is_full)
        snprintf(builder->info.reason, sizeof builder->info.reason,
                 "the kernels in use have reached their limit of %d MiB", SMI_MAX_NATIVE_MEBIBYTES);
    else if (builder->was_full && !builder->given_up)
        builder->info.reason[0] = '\0';
    builder->was_full = is_full;
    if (busy && check_build(builder))
        return true;
    bool may_yield = builder->job.idle && builder->seconds > BATCH_SECONDS;
    if (builder->given_up || is_full || (busy && !may_yield))
        return false;
    smi_native_batch batch;
    HASH_SORT(builder->store.kernels, hottest_first);
    bool idle = !choose(builder, 1, &batch);
    if (idle && (busy || !choose(builder, IDLE_SHARE, &batch)))
        return false;
    if (start(builder, &batch, idle) == SM_OK)
        return false;
    fail(builder);
    return true;
}
