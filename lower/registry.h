/* The registered back ends. */
#ifndef SMI_LOWER_REGISTRY_H
#define SMI_LOWER_REGISTRY_H

#include <stepmark/backend.h>

/* The back end of this name, or NULL. */
const sm_backend *smi_backend_find(const char *name, size_t length);

/* The registered back ends, in order; NULL past the last. */
const sm_backend *smi_backend_at(size_t index);

extern const sm_backend smi_ref_backend;
extern const sm_backend smi_cpu_backend;
extern const sm_backend smi_vulkan_backend;

#endif
