/* Registries. An entry is complete before the count that admits it is published. */
#include "base/registry.h"

#include "base/error.h"
#include "base/process.h"

#include <string.h>

sm_status smi_registry_check_name(const char *name) {
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
    if (!name)
        return smi_fail(SM_ERROR_ARGUMENT, "the name is NULL");
    size_t length = strnlen(name, SMI_MAX_NAME_BYTES);
    if (length == 0 || length == SMI_MAX_NAME_BYTES || strspn(name, allowed) < length)
        return smi_fail(SM_ERROR_ARGUMENT,
                        "got the name \"%.*s\"; expected 1 to %d letters, digits, '_', '-' or '.'",
                        (int)length, name, SMI_MAX_NAME_BYTES - 1);
    return SM_OK;
}

const void *smi_registry_at(smi_registry *registry, size_t index) {
    if (index >= atomic_load_explicit(&registry->count, memory_order_acquire))
        return NULL;
    return (const char *)registry->entries + index * registry->entry_bytes;
}

const void *smi_registry_find(smi_registry *registry, const char *name, size_t length) {
    const void *entry;
    for (size_t i = 0; (entry = smi_registry_at(registry, i)); i++)
        if (strlen(registry->names[i]) == length && memcmp(registry->names[i], name, length) == 0)
            break;
    return entry;
}

static sm_status append(smi_registry *registry, const void *entry, smi_registry_head head) {
    size_t count = registry->count, length = strlen(head.name);
    if (smi_registry_find(registry, head.name, length))
        return smi_fail(SM_ERROR_STATE, "a %s named \"%s\" is registered already", registry->noun,
                        head.name);
    if (count == registry->capacity)
        return smi_fail(SM_ERROR_LIMIT, "%zu %ss are registered, which is the limit", count,
                        registry->noun);
    head.size = registry->entry_bytes;
    head.name = memcpy(registry->names[count], head.name, length + 1);
    char *copy = (char *)registry->entries + count * registry->entry_bytes;
    memcpy(copy, entry, registry->entry_bytes);
    memcpy(copy, &head, sizeof head);
    atomic_store_explicit(&registry->count, count + 1, memory_order_release);
    return SM_OK;
}

sm_status smi_registry_add(smi_registry *registry, const void *entry) {
    smi_registry_head head;
    memcpy(&head, entry, sizeof head);
    SMI_TRY(smi_registry_check_name(head.name));
    smi_process_lock();
    sm_status status = append(registry, entry, head);
    smi_process_unlock();
    return status;
}
