/* The buffer pool: a list of idle buffers for each size class, most recently used first. */
#include "device_arena/pool.h"

#include "base/error.h"
#include "base/hash_table.h"
#include "device_arena/profile/observer.h"
#include "device_arena/queue.h"

enum {
    CLASS_BITS = 3, /* eight classes per doubling waste an eighth at most */
    CLASS_COUNT = 64 << CLASS_BITS,
    /* A buffer that no step has wanted for this many ticks belongs to a phase that is over. */
    IDLE_TICKS = 256,
    /* How many idle buffers are searched for a use's own, so that binding stays linear. */
    SEARCH_DEPTH = 128,
    /* Idle memory may reach the peak in use, and this much in any case. */
    IDLE_ALLOWANCE = 16 << 20,
    /* A workspace that has been outgrown is replaced by this many times what is needed, unless
     * its faults are negligible or the address space would not be. */
    WORKSPACE_HEADROOM = 3,
    LEAST_ROOMY_WORKSPACE = 1 << 20,
    MOST_ROOMY_WORKSPACE = 1 << 30,
};

struct smi_pool {
    smi_buffer *idle[CLASS_COUNT];
    smi_buffer *workspace;
    uint64_t clock, last_id;
};

/* Rounds `*bytes` up to its class. */
static size_t size_class(size_t *bytes) {
    size_t below = SMI_MAX(*bytes, SMI_ALIGNMENT) - 1;
    int shift = 63 - __builtin_clzll(below) - CLASS_BITS;
    size_t leading = below >> shift;
    *bytes = (leading + 1) << shift;
    return ((size_t)shift << CLASS_BITS) + leading;
}

static smi_buffer **idle_list(struct smi_pool *pool, size_t bytes) {
    return &pool->idle[size_class(&bytes)];
}

static void leave_pool(sm_device *device, smi_buffer *buffer) {
    smi_buffer **list = idle_list(device->pool, buffer->allocation.bytes);
    DL_DELETE(*list, buffer);
    smi_counter_add(&device->counters, SMI_COUNTER_BYTES_POOLED,
                    -(int64_t)buffer->allocation.bytes);
}

/* Frees the buffers that have been idle for `ticks` or more and that no run is using. */
static void trim(sm_device *device, uint64_t ticks) {
    uint64_t finished = smi_queue_finished(device->queue);
    for (size_t i = 0; i < CLASS_COUNT; i++) {
        for (smi_buffer *buffer = device->pool->idle[i], *next; buffer; buffer = next) {
            next = buffer->next;
            if (buffer->last_run > finished || device->pool->clock - buffer->idle_since < ticks)
                continue;
            leave_pool(device, buffer);
            if (device->backend->release)
                device->backend->release(device->backend_device, buffer->allocation.memory);
            else
                smi_free(buffer->allocation.memory);
            smi_free(buffer);
        }
    }
}

static sm_status allocate_memory(sm_device *device, size_t bytes, void **memory) {
    if (device->backend->allocate)
        return device->backend->allocate(device->backend_device, bytes, memory);
    *memory = smi_allocate_aligned(bytes);
    return *memory ? SM_OK : SM_ERROR_MEMORY;
}

static sm_status create_buffer(sm_device *device, size_t bytes, smi_buffer **buffer) {
    size_class(&bytes);
    int64_t idle = smi_counter_get(&device->counters, SMI_COUNTER_BYTES_POOLED);
    if (idle > IDLE_ALLOWANCE && idle > smi_counter_get(&device->counters, SMI_COUNTER_BYTES_PEAK))
        trim(device, 0);

    smi_buffer *created = smi_allocate_zeroed(1, sizeof *created);
    if (!created)
        return SM_ERROR_MEMORY;
    sm_status status = allocate_memory(device, bytes, &created->allocation.memory);
    if (status == SM_ERROR_MEMORY && idle > 0) {
        trim(device, 0);
        status = allocate_memory(device, bytes, &created->allocation.memory);
    }
    if (status != SM_OK) {
        smi_free(created);
        return status;
    }
    created->allocation.id = ++device->pool->last_id;
    created->allocation.bytes = bytes;
    smi_counter_add(&device->counters, SMI_COUNTER_BUFFERS_ALLOCATED, 1);
    *buffer = created;
    return SM_OK;
}

static smi_buffer *find_idle(sm_device *device, size_t bytes, smi_buffer_writer writer) {
    smi_buffer *newest = *idle_list(device->pool, bytes);
    uint64_t finished = smi_queue_finished(device->queue);
    if (!newest || writer == SMI_WRITTEN_BY_RUN || newest->last_run <= finished)
        return newest;
    smi_buffer *oldest = newest->prev;
    return oldest->last_run <= finished ? oldest : NULL;
}

/* A buffer none of whose bytes count as in use yet. */
static sm_status take(sm_device *device, size_t bytes, smi_buffer_writer writer,
                      smi_buffer **buffer) {
    if (bytes > PTRDIFF_MAX / 2)
        return smi_fail(SM_ERROR_MEMORY, "out of memory, asking for %zu bytes", bytes);
    *buffer = find_idle(device, bytes, writer);
    if (*buffer)
        leave_pool(device, *buffer);
    else
        SMI_TRY(create_buffer(device, bytes, buffer));
    (*buffer)->bytes_in_use = 0;
    return SM_OK;
}

static void use_bytes(sm_device *device, smi_buffer *buffer, size_t bytes) {
    smi_counters *counters = &device->counters;
    int64_t more = (int64_t)(bytes - buffer->bytes_in_use);
    buffer->bytes_in_use = bytes;
    int64_t excess = smi_counter_add(counters, SMI_COUNTER_BYTES_IN_USE, more) -
                     smi_counter_get(counters, SMI_COUNTER_BYTES_PEAK);
    if (excess > 0)
        smi_counter_add(counters, SMI_COUNTER_BYTES_PEAK, excess);
    smi_observe_memory(device);
}

sm_status smi_pool_take(sm_device *device, size_t bytes, smi_buffer_writer writer,
                        smi_buffer **buffer) {
    SMI_TRY(take(device, bytes, writer, buffer));
    use_bytes(device, *buffer, bytes);
    return SM_OK;
}

sm_status smi_pool_take_again(sm_device *device, size_t bytes, smi_buffer_use use,
                              smi_buffer **buffer) {
    smi_buffer **list = idle_list(device->pool, bytes), *idle = *list;
    for (int depth = 0; idle && depth < SEARCH_DEPTH; depth++, idle = idle->next) {
        if (idle->use.program == use.program && idle->use.place == use.place) {
            DL_DELETE(*list, idle);
            DL_PREPEND(*list, idle);
            break;
        }
    }
    SMI_TRY(smi_pool_take(device, bytes, SMI_WRITTEN_BY_RUN, buffer));
    (*buffer)->use = use;
    return SM_OK;
}

void smi_pool_give_back(sm_device *device, smi_buffer *buffer) {
    smi_counter_add(&device->counters, SMI_COUNTER_BYTES_IN_USE, -(int64_t)buffer->bytes_in_use);
    smi_counter_add(&device->counters, SMI_COUNTER_BYTES_POOLED, (int64_t)buffer->allocation.bytes);
    smi_observe_memory(device);
    buffer->idle_since = device->pool->clock;
    smi_buffer **list = idle_list(device->pool, buffer->allocation.bytes);
    DL_PREPEND(*list, buffer);
}

/* Host pages cost nothing until they are touched, and then a fault each. Room to grow into spares a
 * run of ever larger steps from faulting a whole new block in each time. */
static size_t workspace_capacity(const sm_device *device, size_t bytes) {
    bool has_headroom = !device->backend->allocate && bytes >= LEAST_ROOMY_WORKSPACE &&
                        bytes <= MOST_ROOMY_WORKSPACE;
    return has_headroom ? WORKSPACE_HEADROOM * bytes : bytes;
}

sm_status smi_pool_workspace(sm_device *device, size_t bytes, smi_buffer **buffer) {
    struct smi_pool *pool = device->pool;
    if (!pool->workspace || pool->workspace->allocation.bytes < bytes) {
        size_t capacity = bytes;
        if (pool->workspace) {
            smi_pool_give_back(device, pool->workspace);
            pool->workspace = NULL;
            trim(device, 0); /* nothing else is likely to want a block of that size */
            capacity = workspace_capacity(device, bytes);
        }
        sm_status status = take(device, capacity, SMI_WRITTEN_BY_RUN, &pool->workspace);
        if (status != SM_OK && capacity > bytes)
            status = take(device, bytes, SMI_WRITTEN_BY_RUN, &pool->workspace);
        SMI_TRY(status);
    }
    use_bytes(device, pool->workspace, SMI_MAX(bytes, pool->workspace->bytes_in_use));
    *buffer = pool->workspace;
    return SM_OK;
}

size_t smi_pool_workspace_bytes(const sm_device *device) {
    return device->pool->workspace ? device->pool->workspace->bytes_in_use : 0;
}

void smi_pool_tick(sm_device *device) {
    if (++device->pool->clock % IDLE_TICKS == 0)
        trim(device, IDLE_TICKS);
}

sm_status smi_pool_open(sm_device *device) {
    device->pool = smi_allocate_zeroed(1, sizeof *device->pool);
    return device->pool ? SM_OK : SM_ERROR_MEMORY;
}

void smi_pool_close(sm_device *device) {
    if (!device->pool)
        return;
    if (device->pool->workspace)
        smi_pool_give_back(device, device->pool->workspace);
    trim(device, 0);
    smi_free(device->pool);
    device->pool = NULL;
}
