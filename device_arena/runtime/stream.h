/* The two ends of a stream of a tensor's bytes. Each is called with no lock held. */
#ifndef SMI_DEVICE_ARENA_RUNTIME_STREAM_H
#define SMI_DEVICE_ARENA_RUNTIME_STREAM_H

#include <stepmark/core.h>
#include <string.h>

typedef sm_status smi_chunk_source(void *context, size_t offset, void *chunk, size_t bytes);
typedef sm_status smi_chunk_sink(void *context, size_t offset, const void *chunk, size_t bytes);

/* The sink for an array in host memory. */
static inline sm_status smi_copy_chunk_out(void *data, size_t offset, const void *chunk,
                                           size_t bytes) {
    memcpy((char *)data + offset, chunk, bytes);
    return SM_OK;
}

#endif
