/* The registry of back ends. */
#include "lower/backend.h"

#include "base/compiler.h"

#include <string.h>

static const sm_backend *const built_in[] = {&smi_cpu_backend, &smi_ref_backend};

const sm_backend *smi_backend_at(size_t index) {
    return index < SMI_COUNT(built_in) ? built_in[index] : NULL;
}

const sm_backend *smi_backend_find(const char *name, size_t length) {
    const sm_backend *backend;
    for (size_t i = 0; (backend = smi_backend_at(i)); i++)
        if (strlen(backend->name) == length && memcmp(backend->name, name, length) == 0)
            break;
    return backend;
}
