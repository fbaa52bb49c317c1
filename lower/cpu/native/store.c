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

enum {
    KERNELS_BETWEEN_SWEEPS = 512,
    /* Beside its file, a library takes the loader's records and the rest of each segment's page. */
    LIBRARY_OVERHEAD_BYTES = 16 << 10,
    MOST_BYTES = SMI_MAX_NATIVE_MEBIBYTES << 20,
    /* A sweep unloads down to this, so that there is room for what is loaded before the next. */
    SWEPT_BYTES = MOST_BYTES / 4 * 3,
};

static sm_hash hash_of(const void *data, size_t bytes, uint64_t seed) {
    XXH128_hash_t hash = XXH3_128bits_withSeed(data, bytes, seed);
    return (sm_hash){hash.low64, hash.high64};
}

static smi_native_library *load_library(smi_native_store *store, sm_hash key, const void *data,
                                        size_t bytes) {
    smi_native_library *library = smi_allocate(1, sizeof *library);
    int file = library ? smi_memory_file(data, bytes) : -1;
    void *handle = file < 0 ? NULL : smi_os_load_library(file);
    if (handle) {
        *library = (smi_native_library){key, handle, bytes + LIBRARY_OVERHEAD_BYTES};
        DL_APPEND(store->libraries, library);
        store->library_bytes += library->bytes;
    } else {
        const char *cause = dlerror();
        smi_error_set("its output could not be loaded: %s", cause ? cause : strerror(errno));
        smi_free(library);
    }
    if (file >= 0)
        close(file);
    return handle ? library : NULL;
}

static void unload_library(smi_native_store *store, smi_native_library *library) {
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the list holds the library. */
    DL_DELETE(store->libraries, library);
    store->library_bytes -= library->bytes;
    dlclose(library->handle);
    smi_free(library);
}

bool smi_native_store_has_room(const smi_native_store *store) {
    return store->library_bytes < MOST_BYTES;
}

static smi_native_library *find_library(smi_native_store *store, sm_hash key) {
    for (smi_native_library *library = store->libraries; library; library = library->next)
        if (memcmp(&library->key, &key, sizeof key) == 0)
            return library;
    size_t bytes;
    void *data =
        smi_native_store_has_room(store) ? smi_disk_cache_load(&store->disk, key, &bytes) : NULL;
    smi_native_library *library = data ? load_library(store, key, data, bytes) : NULL;
    smi_free(data);
    return library;
}

static bool take_entry(smi_native_kernel *kernel, smi_native_library *library) {
    char name[48];
    snprintf(name, sizeof name, SYMBOL, kernel->key.high, kernel->key.low);
    kernel->entry = (smi_native_entry *)dlsym(library->handle, name);
    if (kernel->entry) {
        kernel->library = library;
        smi_free(kernel->body);
        kernel->body = NULL;
    }
    return kernel->entry;
}

static void look_on_disk(smi_native_store *store, smi_native_kernel *kernel) {
    size_t bytes;
    sm_hash *key = smi_disk_cache_load(&store->disk, kernel->key, &bytes);
    smi_native_library *library = key && bytes == sizeof *key ? find_library(store, *key) : NULL;
    store->loaded += library && take_entry(kernel, library);
    smi_free(key);
}

static void note_use(smi_native_store *store, smi_native_library *library) {
    if (!library)
        return;
    DL_DELETE(store->libraries, library);
    DL_APPEND(store->libraries, library);
}

smi_native_kernel *smi_native_store_find(smi_native_store *store, uint64_t fingerprint, smi_isa isa,
                                         const smi_native_source *source) {
    sm_hash key = hash_of(source->body, strlen(source->body), fingerprint + isa);
    smi_native_kernel *kernel;
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): the key is set whole. */
    HASH_FIND(hh, store->kernels, &key, sizeof key, kernel);
    if (kernel) {
        kernel->sites++;
        note_use(store, kernel->library);
    } else if ((kernel = smi_allocate(1, sizeof *kernel))) {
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

/* Leaves `in_use` set on the libraries that stay. Only this thread adds a site to a kernel, and a
 * site goes only once its program has stopped running, so nothing can be inside the others. */
static void choose_libraries(smi_native_store *store) {
    for (smi_native_library *library = store->libraries; library; library = library->next)
        library->in_use = false;
    for (const smi_native_kernel *kernel = store->kernels; kernel; kernel = kernel->hh.next)
        if (kernel->library && kernel->sites > 0)
            kernel->library->in_use = true;
    size_t bytes = store->library_bytes;
    for (smi_native_library *library = store->libraries; library; library = library->next) {
        library->in_use |= bytes <= SWEPT_BYTES;
        bytes -= library->in_use ? 0 : library->bytes;
    }
}

void smi_native_store_sweep(smi_native_store *store) {
    bool is_due = HASH_COUNT(store->kernels) >= store->swept_count + KERNELS_BETWEEN_SWEEPS;
    if (!is_due && store->library_bytes <= SWEPT_BYTES)
        return;
    choose_libraries(store);
    for (smi_native_kernel *kernel = store->kernels, *next; kernel; kernel = next) {
        next = kernel->hh.next;
        if (kernel->library ? !kernel->library->in_use : is_due && kernel->sites == 0) {
            /* NOLINTNEXTLINE(clang-analyzer-*): the table lasts as long as it has a kernel. */
            HASH_DEL(store->kernels, kernel);
            free_kernel(kernel);
        }
    }
    for (smi_native_library *library = store->libraries, *next; library; library = next) {
        next = library->next;
        if (!library->in_use)
            unload_library(store, library);
    }
    if (is_due)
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
    smi_native_library *library = load_library(store, key, data, bytes);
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
    while (store->libraries)
        unload_library(store, store->libraries);
}
