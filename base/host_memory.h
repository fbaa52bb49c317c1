/* How much of the host's memory this process may use. */
#ifndef SMI_BASE_HOST_MEMORY_H
#define SMI_BASE_HOST_MEMORY_H

#include "base/os.h"

#define smi_host_memory_bytes smi_os_memory_bytes

#endif
