/* The table of device contexts: opening, closing and locking them. */
#include "device_arena/context.h"

#include "base/limits.h"
#include "base/process.h"
#include "device_arena/cache.h"
#include "device_arena/effects.h"
#include "device_arena/hash_log.h"
#include "device_arena/profile/observer.h"
#include "device_arena/queue.h"
#include "device_arena/settings.h"
#include "device_arena/sync.h"

#include <stdio.h>
#include <stdlib.h>
#include <stepmark/device.h>
#include <string.h>
#include <time.h>

static sm_device devices[SMI_MAX_DEVICES];
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER; /* taken before a device's */
static atomic_uint ready_count; /* entries whose locks have been made */

sm_device *smi_device_lock_number(unsigned number) {
    if (number == 0 || number > atomic_load_explicit(&ready_count, memory_order_acquire))
        return NULL;
    sm_device *device = &devices[number - 1];
    pthread_mutex_lock(&device->lock);
    if (device->is_open)
        return device;
    pthread_mutex_unlock(&device->lock);
    return NULL;
}

/* 0 for a pointer that is not into the table. */
static unsigned number_of(const sm_device *device) {
    uintptr_t offset = (uintptr_t)device - (uintptr_t)devices;
    bool inside = offset < sizeof devices && offset % sizeof *device == 0;
    return inside ? (unsigned)(offset / sizeof *device) + 1 : 0;
}

sm_status smi_device_lock(sm_device *device) {
    if (!device)
        return smi_fail(SM_ERROR_ARGUMENT, "the device is NULL");
    if (!smi_device_lock_number(number_of(device)))
        return smi_fail(SM_ERROR_DEVICE, "the device is not open");
    return SM_OK;
}

void smi_device_unlock(sm_device *device) {
    pthread_mutex_unlock(&device->lock);
    smi_origin_run_destructors();
}

void smi_device_leave(sm_device *device) {
    device->absent_calls++;
    pthread_mutex_unlock(&device->lock);
}

void smi_device_return(sm_device *device) {
    pthread_mutex_lock(&device->lock);
    if (--device->absent_calls == 0 && !device->is_open)
        pthread_cond_broadcast(&device->calls_returned);
}

static void release_value(smi_node_pool *pool, smi_value *value) {
    smi_value_release((sm_device *)((char *)pool - offsetof(sm_device, nodes)), value);
}

/* Frees whatever set_up has made, and all that came after. No run is in flight. */
static void tear_down(sm_device *device) {
    while (device->first_cut) {
        smi_cut *cut = device->first_cut;
        smi_cut_remove(device, cut);
        smi_cut_free(device, cut);
    }
    smi_free(device->recording);
    device->recording = NULL;
    smi_effects_drop_all(device);
    smi_handles_close(device);
    smi_node_pool_free(&device->nodes);
    smi_flattener_free(&device->flattener);
    smi_hash_log_close(device);
    smi_cache_close(device);
    smi_pool_close(device);
    smi_queue_close(device);
    smi_observer_close(device);
    smi_failure_release(device->run_failure);
    smi_failure_release(device->index_failure);
    device->run_failure = device->index_failure = NULL;
    if (device->backend->close)
        device->backend->close(device->backend_device);
}

static sm_status open_parts(sm_device *device) {
    SMI_TRY(smi_settings_open(device));
    SMI_TRY(smi_observer_open(device));
    SMI_TRY(smi_queue_open(device));
    SMI_TRY(smi_pool_open(device));
    SMI_TRY(smi_cache_open(device));
    SMI_TRY(smi_hash_log_open(device));
    return smi_handles_open(device);
}

static sm_status set_up(sm_device *device, const sm_backend *backend, uint32_t index) {
    device->backend = backend;
    device->backend_device = NULL;
    smi_error_set("no reason was given");
    if (backend->open)
        SMI_TRY(backend->open(backend->user, index, &device->backend_device));
    device->nodes.release_value = release_value;
    device->step = device->mark_serial = device->random_seed = device->random_counter = 0;
    device->bytes_at_mark = 0;
    device->early_reads = (smi_early_reads){0};
    device->counters = (smi_counters){0};
    sm_status status = open_parts(device);
    if (status != SM_OK) {
        tear_down(device);
        return status;
    }
    device->opening++;
    device->is_open = true;
    return SM_OK;
}

/* Goes round the table, so that a stale pointer stays an error for as long as can be. */
static sm_device *find_free_entry(void) {
    static unsigned next;
    for (unsigned tried = 0; tried < SMI_MAX_DEVICES; tried++) {
        unsigned index = next;
        next = (next + 1) % SMI_MAX_DEVICES;
        sm_device *device = &devices[index];
        if (index == ready_count) {
            pthread_mutex_init(&device->lock, NULL);
            pthread_cond_init(&device->calls_returned, NULL);
            device->number = ++ready_count;
        }
        if (!device->is_taken)
            return device;
    }
    return NULL;
}

/* Whether an open device, whose lock was free, can go on in a child. Memory of its own means a
 * driver, whose threads and mappings a child does not have. */
static bool survives_fork(const sm_device *device) {
    return device->open_count > 0 && device->absent_calls == 0 && !device->backend->allocate &&
           smi_queue_survive_fork(device->queue);
}

/* The child of a fork has only the forking thread. A device that was at rest goes on; one that was
 * in use may be half changed, so it is closed and its memory left alone. No device is locked ahead
 * of the fork, since a back end may itself fork, with its device locked, to start a compiler. */
static void recover_from_fork(void) {
    table_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    for (unsigned i = 0; i < ready_count; i++) {
        sm_device *device = &devices[i];
        bool was_unlocked = pthread_mutex_trylock(&device->lock) == 0;
        device->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
        if (was_unlocked && (!device->is_open || survives_fork(device)))
            continue;
        device->is_open = false;
        device->is_taken = true;
        device->open_count = 0;
    }
}

SMI_ON_LOAD static void handle_forks(void) {
    pthread_atfork(NULL, NULL, recover_from_fork);
}

static void finish_runs(sm_device *device) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += SMI_MAX_EXIT_WAIT_SECONDS;
    if (pthread_mutex_timedlock(&device->lock, &deadline) != 0) /* a back end has called exit */
        return;
    if (device->is_open && device->backend->allocate) {
        smi_device_leave(device);
        smi_queue_drain(device->queue, SMI_MAX_EXIT_WAIT_SECONDS);
        smi_device_return(device);
    }
    pthread_mutex_unlock(&device->lock);
}

static void finish_all_runs(void *unused) {
    (void)unused;
    for (unsigned i = 0; i < ready_count; i++)
        finish_runs(&devices[i]);
}

/* A driver tears itself down at exit, which crashes a run that is still in it. Tried again at each
 * open, since another thread than the main one may have loaded the library. */
SMI_ON_LOAD static void handle_exit(void) {
    static _Thread_local bool is_handled;
    is_handled = is_handled || smi_process_before_exit_handlers(finish_all_runs);
}

static sm_status open_entry(const sm_backend *backend, uint32_t index, sm_device **result) {
    char name[SMI_DEVICE_NAME_BYTES];
    (void)snprintf(name, sizeof name, "%s:%u", backend->name, index);
    for (unsigned i = 0; i < ready_count; i++) {
        if (devices[i].open_count > 0 && strcmp(devices[i].name, name) == 0) {
            devices[i].open_count++;
            *result = &devices[i];
            return SM_OK;
        }
    }
    sm_device *device = find_free_entry();
    if (!device)
        return smi_fail(SM_ERROR_LIMIT, "%d devices are open, which is the limit", SMI_MAX_DEVICES);
    pthread_mutex_lock(&device->lock);
    memcpy(device->name, name, sizeof name);
    sm_status status = set_up(device, backend, index);
    pthread_mutex_unlock(&device->lock);
    if (status != SM_OK)
        return smi_fail(status, "%s: %s", name, smi_error_text());
    device->is_taken = true;
    device->open_count = 1;
    *result = device;
    return SM_OK;
}

static sm_status fail_unknown(const char *name) {
    smi_error_set("unknown device \"%s\"; expected one of", name);
    for (size_t i = 0; smi_backend_at(i); i++)
        smi_error_set("%s \"%s\",", smi_error_text(), smi_backend_at(i)->name);
    return smi_fail(SM_ERROR_DEVICE, "%s with an optional index as in \"cpu:1\"", smi_error_text());
}

static sm_status open_device(const char *name, sm_device **device) {
    if (device)
        *device = NULL;
    if (!name || !device)
        return smi_fail(SM_ERROR_ARGUMENT, "the %s is NULL", name ? "result pointer" : "name");
    size_t length = strcspn(name, ":");
    const char *index = name[length] ? name + length + 1 : "0";
    size_t digits = strspn(index, "0123456789");
    const sm_backend *backend = smi_backend_find(name, length);
    if (!backend || digits == 0 || digits > 9 || index[digits] != '\0')
        return fail_unknown(name);
    handle_exit();
    pthread_mutex_lock(&table_lock);
    sm_status status = open_entry(backend, (uint32_t)strtoul(index, NULL, 10), device);
    pthread_mutex_unlock(&table_lock);
    return status;
}

sm_status sm_device_open(const char *name, sm_device **device) {
    return smi_report("device_open", open_device(name, device));
}

sm_device *smi_device_retain(sm_device *device) {
    pthread_mutex_lock(&table_lock);
    bool is_open = device->open_count > 0;
    device->open_count += is_open;
    pthread_mutex_unlock(&table_lock);
    return is_open ? device : NULL;
}

void sm_device_close(sm_device *device) {
    if (!device)
        return;
    pthread_mutex_lock(&table_lock);
    bool was_open = number_of(device) && device->open_count > 0;
    bool is_last = was_open && --device->open_count == 0;
    pthread_mutex_unlock(&table_lock);
    if (!was_open)
        smi_report("device_close", smi_fail(SM_ERROR_DEVICE, "the device is not open"));
    if (!is_last)
        return;

    pthread_mutex_lock(&device->lock);
    device->is_open = false;
    while (device->absent_calls > 0)
        pthread_cond_wait(&device->calls_returned, &device->lock);
    smi_sync_wait(device, smi_queue_pushed(device->queue));
    tear_down(device);
    pthread_mutex_unlock(&device->lock);

    pthread_mutex_lock(&table_lock);
    device->is_taken = false;
    pthread_mutex_unlock(&table_lock);
    smi_origin_run_destructors();
}
