/* A table of named entries that only grows, so that it is read without a lock. */
#ifndef SMI_BASE_REGISTRY_H
#define SMI_BASE_REGISTRY_H

#include "base/limits.h"

#include <stdatomic.h>
#include <stepmark/core.h>

/* Each entry is a copy of a user's table that starts so. */
typedef struct {
    size_t size;
    const char *name;
} smi_registry_head;

typedef struct {
    const char *noun; /* what an entry is, for messages */
    void *entries;
    char (*names)[SMI_MAX_NAME_BYTES];
    size_t entry_bytes, capacity;
    atomic_size_t count;
} smi_registry;

/* The initializer of a static registry. Its storage is static too, so it is never freed. */
#define SMI_REGISTRY(type, noun, capacity)                                                         \
    {                                                                                              \
        noun, (type[capacity]){{0}}, (char[capacity][SMI_MAX_NAME_BYTES]){{0}}, sizeof(type),      \
            capacity                                                                               \
    }

/* Checks that a name is made of letters, digits, '_', '-' and '.', and is short enough. */
sm_status smi_registry_check_name(const char *name);

/* Copies an entry and its name. Fails if the name is bad or taken, or the table full. */
sm_status smi_registry_add(smi_registry *registry, const void *entry);

/* The entries in the order they were added; NULL past the last. */
const void *smi_registry_at(smi_registry *registry, size_t index);

/* The entry whose name is the `length` bytes at `name`, or NULL. */
const void *smi_registry_find(smi_registry *registry, const char *name, size_t length);

#endif
