/* The synced hashes of a device's recent steps. */
#ifndef SMI_DEVICE_ARENA_TRACE_HASH_LOG_H
#define SMI_DEVICE_ARENA_TRACE_HASH_LOG_H

#include <stepmark/core.h>

typedef struct smi_hash_log smi_hash_log;

smi_hash_log *smi_hash_log_create(void);   /* NULL if memory runs out */
void smi_hash_log_free(smi_hash_log *log); /* ignores NULL */

/* Adds a hash to a step's, unless it is there already. */
sm_status smi_hash_log_record(smi_hash_log *log, uint64_t step, sm_hash hash);

/* Returns the full count and writes at most `capacity` entries. */
size_t smi_hash_log_list(const smi_hash_log *log, uint64_t step, sm_hash *hashes, size_t capacity);

#endif
