/* How much of the host's memory this process may use. */
#ifndef SMI_BASE_HOST_MEMORY_H
#define SMI_BASE_HOST_MEMORY_H

#include <stdint.h>

/* Physical memory, or the least limit of the process's control groups if that is less; INT64_MAX if
 * neither is known. It is looked up once. */
int64_t smi_host_memory_bytes(void);

#endif
