/* Origins, and the deferred destruction of the user metadata in them. */
#include "ir/origin.h"

#include "base/error.h"
#include "base/limits.h"
#include "base/memory.h"

#include <string.h>

/* Metadata that this thread let go of, perhaps under a lock. */
static _Thread_local smi_metadata *dead;

/* An origin with room for `capacity` slots, none of them filled; its strings lie after them. */
static smi_origin *allocate_origin(const char *scope, const char *file, int line, size_t capacity) {
    size_t scope_bytes = strlen(scope) + 1, file_bytes = strlen(file) + 1;
    size_t head_bytes = sizeof(smi_origin) + capacity * sizeof(smi_metadata *);
    smi_origin *origin = smi_allocate(head_bytes + scope_bytes + file_bytes, 1);
    if (!origin)
        return NULL;
    atomic_init(&origin->references, 1);
    origin->scope = memcpy((char *)origin + head_bytes, scope, scope_bytes);
    origin->file = memcpy((char *)origin + head_bytes + scope_bytes, file, file_bytes);
    origin->line = line;
    origin->call = NULL;
    origin->slot_count = 0;
    return origin;
}

sm_status smi_origin_create(const char *scope, const char *file, int line, smi_origin **origin) {
    *origin = allocate_origin(scope ? scope : "", file ? file : "", line, 0);
    return *origin ? SM_OK : SM_ERROR_MEMORY;
}

void smi_metadata_release(smi_metadata *metadata) {
    if (atomic_fetch_sub(&metadata->references, 1) == 1) {
        metadata->next_dead = dead;
        dead = metadata;
    }
}

void smi_origin_release(smi_origin *origin) {
    if (!origin || atomic_fetch_sub(&origin->references, 1) != 1)
        return;
    for (size_t i = 0; i < origin->slot_count; i++)
        smi_metadata_release(origin->slots[i]);
    smi_free(origin);
}

sm_status smi_origins_copy(smi_origin *const *origins, size_t count, smi_origin ***copy) {
    *copy = smi_allocate(count, sizeof(smi_origin *));
    for (size_t i = 0; *copy && i < count; i++)
        (*copy)[i] = smi_origin_retain(origins[i]);
    return *copy ? SM_OK : SM_ERROR_MEMORY;
}

void smi_origins_free(smi_origin **origins, size_t count) {
    for (size_t i = 0; origins && i < count; i++)
        smi_origin_release(origins[i]);
    smi_free(origins);
}

void smi_origin_run_destructors(void) {
    /* A destructor may call the library and so come back here. The outer call then does the work,
     * so that a chain of objects, each releasing the next, does not recurse. */
    static _Thread_local bool running;
    if (!dead || running)
        return;
    running = true;
    char message[SMI_MAX_MESSAGE_BYTES]; /* the caller may have a failure on its way out */
    memcpy(message, smi_error_text(), sizeof message);
    while (dead) {
        smi_metadata *metadata = dead;
        dead = metadata->next_dead;
        if (metadata->destructor)
            metadata->destructor(metadata->pointer);
        smi_free(metadata);
    }
    smi_error_set("%s", message);
    running = false;
}

smi_metadata *smi_metadata_create(const char *key, void *pointer, sm_destructor destructor) {
    size_t key_bytes = strlen(key) + 1;
    smi_metadata *metadata = smi_allocate(sizeof *metadata + key_bytes, 1);
    if (!metadata)
        return NULL;
    atomic_init(&metadata->references, 1);
    metadata->pointer = pointer;
    metadata->destructor = destructor;
    memcpy(metadata->key, key, key_bytes);
    return metadata;
}

/* A copy that lacks the slot `key`, if that is given, and has room for one more. */
static smi_origin *copy_without(const smi_origin *origin, const char *key) {
    static const smi_origin empty = {.scope = "", .file = ""};
    const smi_origin *old = origin ? origin : &empty;
    smi_origin *copy = allocate_origin(old->scope, old->file, old->line, old->slot_count + 1);
    if (!copy)
        return NULL;
    copy->call = old->call;
    for (size_t i = 0; i < old->slot_count; i++) {
        if (!key || strcmp(old->slots[i]->key, key) != 0) {
            atomic_fetch_add(&old->slots[i]->references, 1);
            copy->slots[copy->slot_count++] = old->slots[i];
        }
    }
    return copy;
}

sm_status smi_origin_set_metadata(smi_origin **origin, const char *key, void *pointer,
                                  sm_destructor destructor) {
    smi_origin *changed = copy_without(*origin, key);
    smi_metadata *added = changed && pointer ? smi_metadata_create(key, pointer, destructor) : NULL;
    if (!changed || (pointer && !added)) {
        smi_origin_release(changed);
        return SM_ERROR_MEMORY;
    }
    if (added)
        changed->slots[changed->slot_count++] = added;
    smi_origin_release(*origin);
    *origin = changed;
    return SM_OK;
}

void smi_origin_name_call(smi_origin **origin, const char *call) {
    smi_origin *changed = *origin && (*origin)->call ? NULL : copy_without(*origin, NULL);
    if (!changed)
        return;
    changed->call = call;
    smi_origin_release(*origin);
    *origin = changed;
}

static const smi_metadata *find(const smi_origin *origin, const char *key) {
    for (size_t i = 0; origin && i < origin->slot_count; i++)
        if (strcmp(origin->slots[i]->key, key) == 0)
            return origin->slots[i];
    return NULL;
}

void *smi_origin_metadata(const smi_origin *origin, const char *key) {
    const smi_metadata *metadata = find(origin, key);
    return metadata ? metadata->pointer : NULL;
}

bool smi_origin_owns_metadata(const smi_origin *origin, const char *key) {
    const smi_metadata *metadata = find(origin, key);
    return metadata && atomic_load(&origin->references) == 1 &&
           atomic_load(&metadata->references) == 1;
}

void smi_origin_extend_error(const smi_origin *origin) {
    if (origin && *origin->scope)
        smi_error_set("%s, in scope %s", smi_error_text(), origin->scope);
    if (origin && *origin->file)
        smi_error_set("%s, at %s:%d", smi_error_text(), origin->file, origin->line);
}
