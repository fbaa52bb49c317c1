/* The process's native kernels, each held once, and the libraries that they are loaded from. Only
 * the background thread uses a store. */
#ifndef SMI_LOWER_CPU_NATIVE_STORE_H
#define SMI_LOWER_CPU_NATIVE_STORE_H

#include "base/disk_cache.h"
#include "base/hash_table.h"
#include "lower/cpu/native/call.h"
#include "lower/cpu/native/source.h"

#include <stdatomic.h>

typedef struct smi_native_library {
    sm_hash key; /* of its bytes */
    void *handle;
    size_t bytes; /* that it takes while loaded, by estimate */
    bool in_use;  /* during a sweep: it stays */
    struct smi_native_library *prev, *next;
} smi_native_library;

typedef struct smi_native_kernel {
    sm_hash key; /* of its source, the compiler and the instruction set */
    smi_isa isa;
    char *body; /* until it is built, or its build has failed */
    bool calls_libm;
    int64_t weight;
    smi_native_entry *entry;
    smi_native_library *library; /* that holds `entry` */
    atomic_size_t sites;         /* that point to it; any thread may take one away */
    /* For the builder. */
    double heat;   /* the seconds that the tile executor has spent on it, by estimate */
    bool repeated; /* is in a program that has run several times */
    UT_hash_handle hh;
} smi_native_kernel;

typedef struct {
    smi_disk_cache disk;
    smi_native_kernel *kernels;
    smi_native_library *libraries; /* the one that was last asked for comes last */
    size_t library_bytes;
    int64_t built, loaded; /* counts of kernels */
    size_t swept_count;    /* of the kernels that the last sweep left */
} smi_native_store;

/* Whether another library may be loaded. */
bool smi_native_store_has_room(const smi_native_store *store);

/* The kernel with this source, whose body it takes, counted for one more site; or NULL if memory
 * runs out. A new one is looked for on disk. */
smi_native_kernel *smi_native_store_find(smi_native_store *store, uint64_t fingerprint, smi_isa isa,
                                         const smi_native_source *source);

/* Now and then, forgets the kernels that were never built and have no site left. Until then their
 * heat adds up over the programs that come and go. Near the limit it also unloads libraries that no
 * site uses, least recently used first. No kernel may be in a build. */
void smi_native_store_sweep(smi_native_store *store);

/* Appends a kernel's function to a source. */
void smi_native_kernel_write(smi_text *text, const smi_native_kernel *kernel);

/* Loads the library in `file`, gives each kernel its entry, and saves all that on disk. */
sm_status smi_native_store_add(smi_native_store *store, int file, smi_native_kernel *const *kernels,
                               size_t count);

void smi_native_store_free(smi_native_store *store);

#endif
