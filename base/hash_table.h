/* uthash and utlist, set to use the host allocator and never to end the process. An item that could
 * not be added to a table for want of memory has a NULL `hh.tbl`. */
#ifndef SMI_BASE_HASH_TABLE_H
#define SMI_BASE_HASH_TABLE_H

#include "base/memory.h"

#define HASH_NONFATAL_OOM 1
#define uthash_malloc(bytes) smi_allocate(bytes, 1)
#define uthash_free(memory, bytes) smi_free(memory)
#ifndef NDEBUG
#define NDEBUG /* or utlist would assert */
#endif

#include <uthash.h>
#include <utlist.h>

#endif
