/* Decides which kernels are worth building and when, and manages one batch of builds at a time.
 * Only the background thread uses a builder, and no call here blocks for long. */
#ifndef SMI_LOWER_CPU_NATIVE_BUILDER_H
#define SMI_LOWER_CPU_NATIVE_BUILDER_H

#include "lower/cpu/native/compiler.h"
#include "lower/cpu/native/site.h"
#include "lower/cpu/native/store.h"

#include <stepmark/native.h>

enum { SMI_BATCH_KERNELS = 256 };

typedef struct {
    smi_native_kernel *kernels[SMI_BATCH_KERNELS];
    size_t count;
    double seconds; /* that building it takes, by estimate */
} smi_native_batch;

typedef struct {
    smi_compiler compiler;
    smi_native_store store;
    smi_native_batch batch; /* being built, unless it is empty */
    smi_compiler_job job;
    smi_process displaced;  /* an idle compiler that was killed, and may be too starved to end */
    double polled, seconds; /* when the job was last looked at, and how long it has had */
    bool given_up;
    bool was_full; /* the store had no room, when last asked */
    sm_native_info info;
} smi_native_builder;

/* The least time on the tile executor for which a site's source is written and looked up. */
#define SMI_NATIVE_NOTICED_SECONDS 250e-6

/* `builder` must be zeroed, and freed in any case. */
sm_status smi_native_builder_configure(smi_native_builder *builder);
void smi_native_builder_free(smi_native_builder *builder);

/* Takes note of a site whose program has run so often, and gives it its kernel if that is ready.
 * With `eager`, the kernel is wanted however little it has run. */
void smi_native_builder_visit(smi_native_builder *builder, smi_native_site *site, int64_t runs,
                              bool eager);

/* Starts, checks or ends a build. Says whether one has ended, after which sites are due a visit. */
bool smi_native_builder_advance(smi_native_builder *builder);

/* Ends the current build, if any, whose kernels can be chosen again. */
void smi_native_builder_cancel(smi_native_builder *builder);

/* The same in the child of a fork, to which the compiler's process does not belong. */
void smi_native_builder_disown(smi_native_builder *builder);

#endif
