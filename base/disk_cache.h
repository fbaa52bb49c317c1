/* A cache of build results under the user's cache folder, which any number of processes may share.
 *
 * An entry is one file, named for its key. It appears whole or not at all, and carries a checksum
 * of its key and its contents. Entries may hold code, so a folder or file that another user owns or
 * could write to is not used. Whatever goes wrong with the disk is a miss, never an error.
 */
#ifndef SMI_BASE_DISK_CACHE_H
#define SMI_BASE_DISK_CACHE_H

#include <stepmark/core.h>

enum { SMI_DISK_CACHE_PATH_BYTES = 4096 };

/* Holds no resource, and may be used from any thread. */
typedef struct {
    char folder[SMI_DISK_CACHE_PATH_BYTES]; /* empty if the cache is off */
    int64_t most_bytes;
} smi_disk_cache;

/* Reads STEPMARK_CACHE_DIR and STEPMARK_CACHE_MIB, and fails if either is bad. Touches no file. */
sm_status smi_disk_cache_locate(smi_disk_cache *cache);

/* The checked contents of an entry, to be freed by smi_free, or NULL. */
void *smi_disk_cache_load(const smi_disk_cache *cache, sm_hash key, size_t *bytes);

/* Adds or replaces an entry, making the folder if need be. Says whether it could. */
bool smi_disk_cache_store(const smi_disk_cache *cache, sm_hash key, const void *data, size_t bytes);

/* Removes the entries that were used longest ago until the rest fit. Follows a round of stores. */
void smi_disk_cache_trim(const smi_disk_cache *cache);

#endif
