/* On disk, a library is an entry under the hash of its bytes, and each of its kernels is an entry
 * that holds this hash. A library is always loaded from a private copy in memory, so what runs is
 * what was checked, and no folder has to allow execution. */
#include "lower/cpu/native/store.h"

#include "base/file.h"
#include "base/limits.h"
#include "base/os.h"
#include "lower/cpu/native/process.h"

#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>
#include <xxhash.h>

#define SYMBOL "kernel_%016" PRIx64 "%016" PRIx64

enum { KERNELS_BETWEEN_SWEEPS = 512 };

static sm_hash hash_of(const void *data, size_t bytes, uint64_t seed) {
    XXH128_hash_t hash = XXH3_128bits_withSeed(data, bytes, seed);
    return (sm_hash){hash.low64, hash.high64};
}

static void *load_library(smi_native_store *store, sm_hash key, const void *data, size_t bytes) {
    int file = smi_vector_reserve(&store->libraries, 1) ? smi_memory_file(data, bytes) : -1;
    void *handle = file < 0 ? NULL : smi_os_load_library(file);
    if (handle) {
        store->libraries.items[store->libraries.count++] = (smi_native_library){key, handle};
    } else {
        const char *cause = dlerror();
        smi_error_set("its output could not be loaded: %s", cause ? cause : strerror(errno));
    }
    if (file >= 0)
        close(file);
    return handle;
}

static void *find_library(smi_native_store *store, sm_hash key) {
    for (size_t index = 0; index < store->libraries.count; index++)
        if (memcmp(&store->libraries.items[index].key, &key, sizeof key) == 0)
            return store->libraries.items[index].handle;
    size_t bytes;
    void *data = smi_disk_cache_load(&store->disk, key, &bytes);
    void *handle = data ? load_library(store, key, data, bytes) : NULL;
    smi_free(data);
    return handle;
}

static bool take_entry(smi_native_kernel *kernel, void *library) {
    char name[48];
    snprintf(name, sizeof name, SYMBOL, kernel->key.high, kernel->key.low);
    kernel->entry = (smi_native_entry *)dlsym(library, name);
    if (kernel->entry) {
        smi_free(kernel->body);
        kernel->body = NULL;
    }
    return kernel->entry;
}

static void look_on_disk(smi_native_store *store, smi_native_kernel *kernel) {
    size_t bytes;
    sm_hash *key = smi_disk_cache_load(&store->disk, kernel->key, &bytes);
    void *library = key && bytes == sizeof *key ? find_library(store, *key) : NULL;
    store->loaded += library && take_entry(kernel, library);
    smi_free(key);
}

int64_t smi_native_store_room(const smi_native_store *store) {
    return SMI_MAX_NATIVE_KERNELS - store->built - store->loaded;
}

smi_native_kernel *smi_native_store_find(smi_native_store *store, uint64_t fingerprint, smi_isa isa,
                                         const smi_native_source *source) {
    sm_hash key = hash_of(source->body, strlen(source->body), fingerprint + isa);
    smi_native_kernel *kernel;
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): the key is set whole. */
    HASH_FIND(hh, store->kernels, &key, sizeof key, kernel);
    if (kernel) {
        kernel->sites++;
    } else if (smi_native_store_room(store) > 0 && (kernel = smi_allocate(1, sizeof *kernel))) {
        *kernel = (smi_native_kernel){
            key, isa, source->body, source->calls_libm, source->weight, .sites = 1};
        HASH_ADD(hh, store->kernels, key, sizeof key, kernel);
        if (kernel->hh.tbl) {
            look_on_disk(store, kernel);
            return kernel;
        }
        smi_free(kernel);
        kernel = NULL;
    }
    smi_free(source->body);
    return kernel;
}

static void free_kernel(smi_native_kernel *kernel) {
    smi_free(kernel->body);
    smi_free(kernel);
}

void smi_native_store_sweep(smi_native_store *store) {
    if (HASH_COUNT(store->kernels) < store->swept_count + KERNELS_BETWEEN_SWEEPS)
        return;
    for (smi_native_kernel *kernel = store->kernels, *next; kernel; kernel = next) {
        next = kernel->hh.next;
        if (!kernel->entry && kernel->sites == 0) {
            /* NOLINTNEXTLINE(clang-analyzer-*): the table lasts as long as it has a kernel. */
            HASH_DEL(store->kernels, kernel);
            free_kernel(kernel);
        }
    }
    store->swept_count = HASH_COUNT(store->kernels);
}

void smi_native_kernel_write(smi_text *text, const smi_native_kernel *kernel) {
    smi_text_format(text, "smi_long " SYMBOL "(const smi_native_call *call) {\n%s}\n",
                    kernel->key.high, kernel->key.low, kernel->body);
}

sm_status smi_native_store_add(smi_native_store *store, int file, smi_native_kernel *const *kernels,
                               size_t count) {
    size_t bytes;
    char *data = smi_file_read_all(file, &bytes);
    if (!data)
        return smi_fail(SM_ERROR_IO, "its output could not be read");
    sm_hash key = hash_of(data, bytes, 0);
    void *library = load_library(store, key, data, bytes);
    sm_status status = library ? SM_OK : SM_ERROR_IO;
    for (size_t index = 0; index < count && status == SM_OK; index++) {
        if (take_entry(kernels[index], library))
            store->built++;
        else
            status = smi_fail(SM_ERROR_IO, "its output lacks a kernel");
    }
    if (status == SM_OK && smi_disk_cache_store(&store->disk, key, data, bytes)) {
        for (size_t index = 0; index < count; index++)
            smi_disk_cache_store(&store->disk, kernels[index]->key, &key, sizeof key);
        smi_disk_cache_trim(&store->disk);
    }
    smi_free(data);
    return status;
}

void smi_native_store_free(smi_native_store *store) {
    smi_native_kernel *kernel = store->kernels;
    HASH_CLEAR(hh, store->kernels);
    for (smi_native_kernel *next; kernel; kernel = next) {
        next = kernel->hh.next;
        free_kernel(kernel);
    }
    for (size_t index = 0; index < store->libraries.count; index++)
        dlclose(store->libraries.items[index].handle);
    smi_vector_free(&store->libraries);
}
