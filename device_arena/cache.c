/* The program cache: a table by hash, and a list by last use. */
#include "device_arena/cache.h"

#include "base/environment.h"
#include "base/error.h"
#include "base/hash_table.h"
#include "base/limits.h"
#include "lower/decompose.h"

typedef struct entry {
    smi_program *program;
    struct entry *prev, *next;
    UT_hash_handle hh;
} entry;

struct smi_cache {
    entry *table;
    entry *by_use; /* least recent first */
    int64_t capacity;
};

static void free_program(smi_program *program) {
    smi_compilation_free(&program->compilation);
    smi_graph_record_release(program->record);
    smi_graph_release(program->claimed.flat);
    smi_graph_release(program->graph);
    smi_free(program->failures);
    smi_free(program);
}

void smi_program_release(sm_device *device, smi_program *program) {
    if (--program->references > 0)
        return;
    if (device->backend->destroy)
        device->backend->destroy(device->backend_device, program->executable);
    free_program(program);
}

static int64_t count_matmuls(const sm_compilation *compilation) {
    int64_t count = 0;
    for (size_t i = 0; i < compilation->kernels.count; i++) {
        const sm_kernel_info *kernel = &compilation->kernels.items[i];
        for (size_t j = 0; j < kernel->node_count; j++)
            count += compilation->graph->heads[kernel->nodes[j]].op == SMI_OP_MATMUL;
    }
    return count;
}

static sm_status build_program(sm_device *device, smi_program *program) {
    const sm_backend *backend = device->backend;
    program->failures = smi_allocate(program->graph->node_count, sizeof(struct smi_failure *));
    if (!program->failures)
        return SM_ERROR_MEMORY;
    SMI_TRY(smi_graph_verify(program->graph));
    SMI_TRY(smi_graph_decompose(backend, device->backend_device, program->graph,
                                &program->claimed.flat));
    program->compilation.graph = program->claimed.flat;
    smi_error_set("no reason was given");
    sm_status status = backend->compile(device->backend_device, &program->claimed,
                                        &program->compilation, &program->executable);
    if (status != SM_OK)
        return smi_fail(status, "%s could not compile the graph: %s", device->name,
                        smi_error_text());
    program->matmul_count = count_matmuls(&program->compilation);
    program->record = smi_graph_record_create(&program->compilation, NULL);
    if (!program->record && backend->destroy)
        backend->destroy(device->backend_device, program->executable);
    return program->record ? SM_OK : SM_ERROR_MEMORY;
}

static sm_status compile(sm_device *device, smi_graph *graph, sm_hash hash, smi_program **result) {
    smi_program *program = smi_allocate(1, sizeof *program);
    if (!program)
        return SM_ERROR_MEMORY;
    *program = (smi_program){.references = 1, .hash = hash, .graph = smi_graph_retain(graph)};
    sm_status status = build_program(device, program);
    if (status == SM_OK)
        *result = program;
    else
        free_program(program);
    return status;
}

static void evict(sm_device *device, entry *old) {
    HASH_DEL(device->cache->table, old);
    DL_DELETE(device->cache->by_use, old);
    smi_program_release(device, old->program);
    smi_free(old);
}

/* Takes over the program's reference, even if it fails. */
static sm_status insert(sm_device *device, smi_program *program) {
    struct smi_cache *cache = device->cache;
    entry *added = smi_allocate_zeroed(1, sizeof *added);
    if (added) {
        added->program = program;
        HASH_ADD_KEYPTR(hh, cache->table, &program->hash, sizeof program->hash, added);
    }
    if (!added || !added->hh.tbl) {
        smi_free(added);
        smi_program_release(device, program);
        return SM_ERROR_MEMORY;
    }
    DL_APPEND(cache->by_use, added);
    if (HASH_COUNT(cache->table) > cache->capacity) {
        evict(device, cache->by_use);
        smi_counter_add(&device->counters, SMI_COUNTER_CACHE_EVICTIONS, 1);
    }
    return SM_OK;
}

sm_status smi_cache_get(sm_device *device, smi_graph *graph, sm_hash hash, smi_program **program) {
    struct smi_cache *cache = device->cache;
    entry *found;
    HASH_FIND(hh, cache->table, &hash, sizeof hash, found);
    if (found && smi_graph_equal(found->program->graph, graph)) {
        DL_DELETE(cache->by_use, found);
        DL_APPEND(cache->by_use, found);
        smi_counter_add(&device->counters, SMI_COUNTER_CACHE_HITS, 1);
        *program = found->program;
        return SM_OK;
    }
    if (found) /* another graph with the same hash */
        evict(device, found);
    SMI_TRY(compile(device, graph, hash, program));
    SMI_TRY(insert(device, *program));
    smi_counter_add(&device->counters, SMI_COUNTER_COMPILES, 1);
    return SM_OK;
}

sm_status smi_cache_open(sm_device *device) {
    device->cache = smi_allocate_zeroed(1, sizeof *device->cache);
    if (!device->cache)
        return SM_ERROR_MEMORY;
    device->cache->capacity = SMI_MAX_CACHED_PROGRAMS;
    return smi_environment_integer("STEPMARK_PROGRAM_CACHE", 1, INT32_MAX,
                                   &device->cache->capacity);
}

void smi_cache_close(sm_device *device) {
    while (device->cache && device->cache->by_use)
        evict(device, device->cache->by_use);
    smi_free(device->cache);
    device->cache = NULL;
}
