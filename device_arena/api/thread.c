/* A thread's name scopes, source location and no-gradient scopes, and its clean-up at exit. */
#include "device_arena/api/thread.h"

#include "base/error.h"

#include <stepmark/gradient.h>
#include <stepmark/node.h>
#include <string.h>

static _Thread_local smi_thread current;
static pthread_key_t exit_key;
static bool has_exit_key;

smi_thread *smi_thread_current(void) {
    return &current;
}

static void end_thread(void *argument) {
    smi_thread *thread = argument;
    for (unsigned i = 0; i < SMI_MAX_DEVICES; i++) {
        sm_device *device = thread->temporaries[i].opening ? smi_device_lock_number(i + 1) : NULL;
        if (!device)
            continue;
        uint32_t list = smi_thread_list(thread, device);
        if (list) {
            smi_handle_free_list(&device->trace.handles, list);
            smi_handle_free(&device->trace.handles, &device->trace.handles.entries.items[list]);
        }
        pthread_mutex_unlock(&device->lock.mutex);
    }
    smi_origin_release(thread->origin);
    smi_vector_free(&thread->scope);
    smi_vector_free(&thread->scope_starts);
    smi_vector_free(&thread->file);
    *thread = (smi_thread){0};
    /* Last, since a destructor may trace, and so register this thread again. */
    smi_origin_run_destructors();
}

static void create_exit_key(void) {
    has_exit_key = pthread_key_create(&exit_key, end_thread) == 0;
}

/* To be called before the thread comes to own anything. */
static sm_status clean_up_at_exit(smi_thread *thread) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (thread->ends_at_exit)
        return SM_OK;
    pthread_once(&once, create_exit_key);
    if (!has_exit_key || pthread_setspecific(exit_key, thread) != 0)
        return smi_fail(SM_ERROR_MEMORY, "out of thread-local storage");
    thread->ends_at_exit = true;
    return SM_OK;
}

sm_status smi_thread_create_list(smi_thread *thread, sm_device *device) {
    SMI_TRY(clean_up_at_exit(thread));
    SMI_TRY(smi_handles_reserve(&device->trace.handles, 1));
    thread->temporaries[device->number - 1].opening = device->opening;
    thread->temporaries[device->number - 1].list = smi_handle_new_list(&device->trace.handles);
    return SM_OK;
}

sm_status smi_thread_refresh_origin(smi_thread *thread) {
    smi_origin *origin = NULL;
    if (thread->scope.count > 0 || thread->file.count > 0)
        SMI_TRY(smi_origin_create(thread->scope.items, thread->file.items, thread->line, &origin));
    smi_origin_release(thread->origin);
    thread->origin = origin;
    thread->origin_is_stale = false;
    return SM_OK;
}

static sm_status begin_scope(smi_thread *thread, const char *name) {
    if (!name)
        return smi_fail(SM_ERROR_ARGUMENT, "the name is NULL");
    SMI_TRY(clean_up_at_exit(thread));
    size_t length = strlen(name);
    if (!smi_vector_reserve(&thread->scope, length + 2) ||
        !smi_vector_push(&thread->scope_starts, thread->scope.count)) {
        if (thread->scope.items)
            thread->scope.items[thread->scope.count] = '\0';
        return SM_ERROR_MEMORY;
    }
    if (thread->scope.count > 0)
        thread->scope.items[thread->scope.count++] = '/';
    memcpy(thread->scope.items + thread->scope.count, name, length + 1);
    thread->scope.count += length;
    thread->origin_is_stale = true;
    return SM_OK;
}

sm_status sm_scope_begin(const char *name) {
    return smi_report("scope_begin", begin_scope(&current, name));
}

sm_status sm_scope_end(void) {
    if (current.scope_starts.count == 0)
        return smi_report("scope_end", smi_fail(SM_ERROR_STATE, "no name scope is open"));
    current.scope.count = current.scope_starts.items[--current.scope_starts.count];
    current.scope.items[current.scope.count] = '\0';
    current.origin_is_stale = true;
    return SM_OK;
}

static sm_status set_source(smi_thread *thread, const char *file, int line) {
    size_t length = strlen(file);
    if (line == thread->line && length == thread->file.count &&
        (length == 0 || memcmp(file, thread->file.items, length) == 0))
        return SM_OK;
    SMI_TRY(clean_up_at_exit(thread));
    if (!smi_vector_reserve(&thread->file, length + 1))
        return SM_ERROR_MEMORY;
    memcpy(thread->file.items, file, length + 1);
    thread->file.count = length;
    thread->line = line;
    thread->origin_is_stale = true;
    return SM_OK;
}

sm_status sm_set_source(const char *file, int line) {
    return smi_report("set_source", set_source(&current, file ? file : "", file ? line : 0));
}

void sm_no_grad_begin(void) {
    current.no_gradient_depth++;
}

sm_status sm_no_grad_end(void) {
    if (current.no_gradient_depth == 0)
        return smi_report("no_grad_end", smi_fail(SM_ERROR_STATE, "no such scope is open"));
    current.no_gradient_depth--;
    return SM_OK;
}
