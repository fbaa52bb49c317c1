/* The table of devices: opening, closing and locking them, and seeing them through a fork or an
 * exit. */
#include "device_arena/device.h"

#include "base/os.h"
#include "base/process.h"
#include "device_arena/trace/discard.h"
#include "lower/registry.h"

#include <stdlib.h>
#include <stepmark/device.h>
#include <string.h>

static sm_device devices[SMI_MAX_DEVICES];
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER; /* taken before a device's */
static atomic_uint ready_count; /* entries whose locks have been made */

sm_device *smi_device_lock_number(unsigned number) {
    if (number == 0 || number > atomic_load_explicit(&ready_count, memory_order_acquire))
        return NULL;
    sm_device *device = &devices[number - 1];
    pthread_mutex_lock(&device->lock.mutex);
    if (device->is_open)
        return device;
    pthread_mutex_unlock(&device->lock.mutex);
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
    pthread_mutex_unlock(&device->lock.mutex);
    smi_origin_run_destructors();
}

/* ---- Forks ----
 *
 * The child has only the forking thread, so a device goes on there only if no other thread was in
 * the middle of changing it. The parent holds each one still across the fork. One that it cannot
 * hold, or whose back end does not survive, is closed in the child, and its memory left alone. */

static uint64_t fork_count; /* of this process's children */
static uint64_t first_seed; /* 0, but in a forked child */

static bool hold_for_fork(sm_device *device, int64_t deadline) {
    smi_target *target = &device->runtime.target;
    if (!smi_os_lock_until(&device->lock.mutex, deadline))
        return false;
    if (device->is_open && smi_target_can(target, SM_CAN_SURVIVE_FORK)) {
        /* The queue comes first, since a run under the NaN check calls the back end's `read`. */
        smi_queue_before_fork(&device->runtime.queue, deadline);
        if (smi_os_lock_until(&target->calls, deadline))
            return true;
        smi_queue_after_fork_in_parent(&device->runtime.queue);
    }
    pthread_mutex_unlock(&device->lock.mutex);
    return false;
}

static void before_fork(void) {
    /* A back end forks to start a compiler, and would then be waiting for itself. */
    if (smi_target_is_calling())
        return;
    pthread_mutex_lock(&table_lock);
    fork_count++;
    int64_t deadline = smi_os_now() + SMI_MAX_FORK_WAIT_SECONDS * SMI_NANOSECONDS_PER_SECOND;
    for (unsigned i = 0; i < ready_count; i++)
        devices[i].is_held_for_fork =
            devices[i].open_count > 0 && hold_for_fork(&devices[i], deadline);
}

static void after_fork_in_parent(void) {
    if (smi_target_is_calling())
        return;
    for (sm_device *device = devices; device < devices + ready_count; device++) {
        if (device->is_held_for_fork) {
            smi_queue_after_fork_in_parent(&device->runtime.queue);
            pthread_mutex_unlock(&device->runtime.target.calls);
            pthread_mutex_unlock(&device->lock.mutex);
        }
        device->is_held_for_fork = false;
    }
    pthread_mutex_unlock(&table_lock);
}

/* Children must not draw the same numbers as their parent or each other. A child's seed follows
 * from its parent's and from which child it is, so a seeded program can still be repeated. */
static uint64_t seed_of_child(uint64_t seed) {
    return smi_mix(smi_mix(seed, fork_count), fork_count);
}

static bool goes_on_in_child(sm_device *device) {
    if (!device->is_held_for_fork || smi_target_is_calling())
        return false;
    device->runtime.target.calls = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    smi_queue_after_fork_in_child(&device->runtime.queue);
    device->trace.random.seed = seed_of_child(device->trace.random.seed);
    return smi_discard_effects(&device->trace) == SM_OK;
}

static void after_fork_in_child(void) {
    table_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    for (sm_device *device = devices; device < devices + ready_count; device++) {
        device->lock = SMI_LOCK_INITIALIZER;
        if (!goes_on_in_child(device)) {
            device->is_taken |= device->is_open;
            device->is_open = false;
            device->open_count = 0;
        }
        device->is_held_for_fork = false;
    }
    first_seed = seed_of_child(first_seed);
    fork_count = 0;
}

/* Handlers that are set later come earlier before a fork. These wait for runs, which may need the
 * locks that the library's other handlers take, so they are set after those. */
SMI_ON_LOAD_LAST static void handle_forks(void) {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

/* ---- Exit ---- */

static void finish_runs(sm_device *device) {
    int64_t deadline = smi_os_now() + SMI_MAX_EXIT_WAIT_SECONDS * SMI_NANOSECONDS_PER_SECOND;
    if (!smi_os_lock_until(&device->lock.mutex, deadline)) /* a back end has called exit */
        return;
    if (device->is_open && !smi_target_can(&device->runtime.target, SM_CAN_EXIT_WHILE_RUNNING)) {
        smi_lock_suspend(&device->lock);
        smi_queue_drain(&device->runtime.queue, deadline);
        smi_lock_resume(&device->lock);
    }
    pthread_mutex_unlock(&device->lock.mutex);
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
    is_handled = is_handled || smi_os_before_exit_handlers(finish_all_runs);
}

/* ---- Opening and closing ---- */

static sm_status set_up(sm_device *device, const sm_backend *backend, uint32_t index) {
    SMI_TRY(smi_runtime_open(&device->runtime, &device->lock, backend, index));
    sm_status status = smi_trace_open(&device->trace, &device->runtime, device, device->number);
    if (status != SM_OK) {
        smi_runtime_close(&device->runtime);
        return status;
    }
    device->trace.random.seed = first_seed;
    device->is_seeded = false;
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
            device->lock = SMI_LOCK_INITIALIZER;
            device->number = ++ready_count;
        }
        if (!device->is_taken)
            return device;
    }
    return NULL;
}

static sm_status open_entry(const sm_backend *backend, uint32_t index, sm_device **result) {
    char name[SMI_DEVICE_NAME_BYTES];
    smi_target_name(name, backend, index);
    for (unsigned i = 0; i < ready_count; i++) {
        if (devices[i].open_count > 0 && strcmp(smi_device_name(&devices[i]), name) == 0) {
            devices[i].open_count++;
            *result = &devices[i];
            return SM_OK;
        }
    }
    sm_device *device = find_free_entry();
    if (!device)
        return smi_fail(SM_ERROR_LIMIT, "%d devices are open, which is the limit", SMI_MAX_DEVICES);
    pthread_mutex_lock(&device->lock.mutex);
    sm_status status = set_up(device, backend, index);
    pthread_mutex_unlock(&device->lock.mutex);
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

    pthread_mutex_lock(&device->lock.mutex);
    device->is_open = false;
    smi_lock_await_suspended(&device->lock);
    smi_runtime_wait(&device->runtime, device->runtime.queue.timeline.queued);
    smi_trace_close(&device->trace);
    smi_runtime_close(&device->runtime);
    pthread_mutex_unlock(&device->lock.mutex);

    pthread_mutex_lock(&table_lock);
    device->is_taken = false;
    pthread_mutex_unlock(&table_lock);
    smi_origin_run_destructors();
}
