/* The buffer pool: a list of idle buffers for each size class. */
#include "device_arena/runtime/pool.h"

#include "base/error.h"
#include "base/hash_table.h"
#include "device_arena/runtime/profile/recording.h"

enum {
    /* A buffer that no step has wanted for this many ticks belongs to a phase that is over. */
    IDLE_TICKS = 256,
    /* How many idle buffers are searched for a use's own, so that binding stays linear. */
    SEARCH_DEPTH = 128,
    /* The pool grows only while it holds at most a quarter more than the peak in use, or this much
     * idle memory. A steady loop needs no new buffers, and so never gives any up. */
    IDLE_ALLOWANCE = 16 << 20,
    /* A new buffer this large costs a page fault for every 4 KiB, so an idle one of up to twice the
     * size serves instead. */
    LEAST_COSTLY_BYTES = 1 << 20,
    /* A workspace that has been outgrown is replaced by this many times what is needed, unless
     * its faults are negligible or the address space would not be. */
    WORKSPACE_HEADROOM = 3,
    MOST_ROOMY_WORKSPACE = 1 << 30,
    /* One that is this many times what a whole phase has needed is given up. */
    OVERSIZED_WORKSPACE = 4,
};

static int64_t count(smi_pool *pool, smi_counter counter, int64_t amount) {
    return smi_counter_add(&pool->target->counters, counter, amount);
}

static int64_t counted(smi_pool *pool, smi_counter counter) {
    return smi_counter_get(&pool->target->counters, counter);
}

static bool is_at_rest(const smi_pool *pool, const smi_buffer *buffer) {
    return buffer->last_run <= pool->timeline->finished;
}

/* Rounds `*bytes` up to its class. */
static size_t size_class(size_t *bytes) {
    size_t below = SMI_MAX(*bytes, SMI_ALIGNMENT) - 1;
    int shift = 63 - __builtin_clzll(below) - SMI_POOL_CLASS_BITS;
    size_t leading = below >> shift;
    *bytes = (leading + 1) << shift;
    return ((size_t)shift << SMI_POOL_CLASS_BITS) + leading;
}

static smi_buffer **idle_list(smi_pool *pool, size_t bytes) {
    return &pool->idle[size_class(&bytes)];
}

static void leave_pool(smi_pool *pool, smi_buffer *buffer) {
    smi_buffer **list = idle_list(pool, buffer->allocation.bytes);
    DL_DELETE(*list, buffer);
    count(pool, SMI_COUNTER_BYTES_POOLED, -(int64_t)buffer->allocation.bytes);
}

/* Frees buffers that have been idle for `ticks` or more and that no run is using, the largest
 * first, until no more than `most_idle` bytes are idle. */
static void trim(smi_pool *pool, uint64_t ticks, int64_t most_idle) {
    for (size_t i = SMI_POOL_CLASSES; i-- > 0;) {
        for (smi_buffer *buffer = pool->idle[i], *next; buffer; buffer = next) {
            next = buffer->next;
            if (counted(pool, SMI_COUNTER_BYTES_POOLED) <= most_idle)
                return;
            if (!is_at_rest(pool, buffer) || pool->clock - buffer->idle_since < ticks)
                continue;
            leave_pool(pool, buffer);
            smi_target_release(pool->target, buffer->allocation.memory, buffer->allocation.bytes);
            smi_free(buffer);
        }
    }
}

static void make_room(smi_pool *pool, size_t bytes) {
    int64_t in_use = counted(pool, SMI_COUNTER_BYTES_IN_USE) + (int64_t)bytes;
    int64_t peak = SMI_MAX(counted(pool, SMI_COUNTER_BYTES_PEAK), in_use);
    trim(pool, 0, SMI_MAX(peak - in_use + peak / 4, IDLE_ALLOWANCE));
}

static sm_status create_buffer(smi_pool *pool, size_t bytes, smi_buffer **buffer) {
    size_class(&bytes);
    make_room(pool, bytes);
    smi_buffer *created = smi_allocate_zeroed(1, sizeof *created);
    if (!created)
        return SM_ERROR_MEMORY;
    sm_status status = smi_target_allocate(pool->target, bytes, &created->allocation.memory);
    if (status == SM_ERROR_MEMORY && counted(pool, SMI_COUNTER_BYTES_POOLED) > 0) {
        trim(pool, 0, 0);
        status = smi_target_allocate(pool->target, bytes, &created->allocation.memory);
    }
    if (status != SM_OK) {
        smi_free(created);
        return status;
    }
    created->allocation.id = ++pool->last_id;
    created->allocation.bytes = bytes;
    count(pool, SMI_COUNTER_BUFFERS_ALLOCATED, 1);
    *buffer = created;
    return SM_OK;
}

static smi_buffer *find_idle(smi_pool *pool, size_t bytes, smi_buffer_writer writer) {
    size_t first = size_class(&bytes);
    size_t last = first + (bytes >= LEAST_COSTLY_BYTES ? 1 << SMI_POOL_CLASS_BITS : 0);
    for (size_t i = first; i <= last && i < SMI_POOL_CLASSES; i++) {
        smi_buffer *newest = pool->idle[i];
        if (newest && (writer == SMI_WRITTEN_BY_RUN || is_at_rest(pool, newest)))
            return newest;
        if (newest && is_at_rest(pool, newest->prev)) /* the oldest */
            return newest->prev;
    }
    return NULL;
}

/* A buffer none of whose bytes count as in use yet. */
static sm_status take(smi_pool *pool, size_t bytes, smi_buffer_writer writer, smi_buffer **buffer) {
    if (bytes > PTRDIFF_MAX / 2)
        return smi_fail(SM_ERROR_MEMORY, "out of memory, asking for %zu bytes", bytes);
    *buffer = find_idle(pool, bytes, writer);
    if (*buffer)
        leave_pool(pool, *buffer);
    else
        SMI_TRY(create_buffer(pool, bytes, buffer));
    (*buffer)->bytes_in_use = 0;
    return SM_OK;
}

static void use_bytes(smi_pool *pool, smi_buffer *buffer, size_t bytes) {
    int64_t in_use = count(pool, SMI_COUNTER_BYTES_IN_USE, (int64_t)(bytes - buffer->bytes_in_use));
    buffer->bytes_in_use = bytes;
    if (in_use > counted(pool, SMI_COUNTER_BYTES_PEAK))
        count(pool, SMI_COUNTER_BYTES_PEAK, in_use - counted(pool, SMI_COUNTER_BYTES_PEAK));
    smi_recording_add_memory(pool->target->name, in_use);
}

sm_status smi_pool_take(smi_pool *pool, size_t bytes, smi_buffer_writer writer,
                        smi_buffer **buffer) {
    SMI_TRY(take(pool, bytes, writer, buffer));
    use_bytes(pool, *buffer, bytes);
    return SM_OK;
}

sm_status smi_pool_take_again(smi_pool *pool, size_t bytes, smi_buffer_use use,
                              smi_buffer **buffer) {
    smi_buffer **list = idle_list(pool, bytes), *idle = *list;
    for (int depth = 0; idle && depth < SEARCH_DEPTH; depth++, idle = idle->next) {
        if (idle->use.program == use.program && idle->use.place == use.place) {
            DL_DELETE(*list, idle);
            DL_PREPEND(*list, idle);
            break;
        }
    }
    SMI_TRY(smi_pool_take(pool, bytes, SMI_WRITTEN_BY_RUN, buffer));
    (*buffer)->use = use;
    return SM_OK;
}

sm_status smi_pool_borrow(smi_pool *pool, const void *memory, size_t bytes, smi_buffer **buffer) {
    *buffer = smi_allocate(1, sizeof **buffer);
    if (!*buffer)
        return SM_ERROR_MEMORY;
    **buffer =
        (smi_buffer){.allocation = {++pool->last_id, (void *)memory, bytes}, .is_borrowed = true};
    return SM_OK;
}

static void return_to_owner(smi_buffer *buffer) {
    if (buffer->give_back)
        smi_metadata_release(buffer->give_back);
    smi_free(buffer);
}

void smi_pool_return_borrowed(smi_pool *pool) {
    for (smi_buffer **link = &pool->idle_borrowed; *link;) {
        smi_buffer *buffer = *link;
        if (is_at_rest(pool, buffer)) {
            *link = buffer->next;
            return_to_owner(buffer);
        } else {
            link = &buffer->next;
        }
    }
}

void smi_pool_give_back(smi_pool *pool, smi_buffer *buffer) {
    if (!buffer->is_borrowed) {
        use_bytes(pool, buffer, 0);
        count(pool, SMI_COUNTER_BYTES_POOLED, (int64_t)buffer->allocation.bytes);
        buffer->idle_since = pool->clock;
        smi_buffer **list = idle_list(pool, buffer->allocation.bytes);
        DL_PREPEND(*list, buffer);
    } else if (is_at_rest(pool, buffer)) {
        return_to_owner(buffer);
    } else {
        LL_PREPEND(pool->idle_borrowed, buffer);
    }
}

/* Where memory costs nothing until it is touched, and then a fault for each page, room to grow into
 * spares a run of ever larger steps from faulting a whole new block in each time. */
static size_t workspace_capacity(const smi_pool *pool, size_t bytes) {
    bool has_headroom = smi_target_can(pool->target, SM_CAN_OVERCOMMIT) &&
                        bytes >= LEAST_COSTLY_BYTES && bytes <= MOST_ROOMY_WORKSPACE;
    return has_headroom ? WORKSPACE_HEADROOM * bytes : bytes;
}

sm_status smi_pool_workspace(smi_pool *pool, size_t bytes, smi_buffer **buffer) {
    if (!pool->workspace || pool->workspace->allocation.bytes < bytes) {
        size_t capacity = bytes;
        if (pool->workspace) {
            smi_pool_give_back(pool, pool->workspace);
            pool->workspace = NULL;
            trim(pool, 0, 0); /* nothing else is likely to want a block of that size */
            capacity = workspace_capacity(pool, bytes);
        }
        sm_status status = take(pool, capacity, SMI_WRITTEN_BY_RUN, &pool->workspace);
        if (status != SM_OK && capacity > bytes)
            status = take(pool, bytes, SMI_WRITTEN_BY_RUN, &pool->workspace);
        SMI_TRY(status);
    }
    use_bytes(pool, pool->workspace, SMI_MAX(bytes, pool->workspace->bytes_in_use));
    pool->workspace_need = SMI_MAX(pool->workspace_need, bytes);
    *buffer = pool->workspace;
    return SM_OK;
}

void smi_pool_tick(smi_pool *pool) {
    if (++pool->clock % IDLE_TICKS != 0)
        return;
    size_t used = smi_pool_workspace_bytes(pool);
    if (used > IDLE_ALLOWANCE && used / OVERSIZED_WORKSPACE > pool->workspace_need) {
        smi_pool_give_back(pool, pool->workspace);
        pool->workspace->idle_since -= IDLE_TICKS; /* as most of it has been */
        pool->workspace = NULL;
    }
    pool->workspace_need = 0;
    trim(pool, IDLE_TICKS, 0);
}

void smi_pool_close(smi_pool *pool) {
    if (pool->workspace)
        smi_pool_give_back(pool, pool->workspace);
    trim(pool, 0, 0);
    smi_pool_return_borrowed(pool);
}
