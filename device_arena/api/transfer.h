/* Streaming a tensor's bytes in or out, for a public function that reports failures itself. */
#ifndef SMI_DEVICE_ARENA_API_TRANSFER_H
#define SMI_DEVICE_ARENA_API_TRANSFER_H

#include "device_arena/api/call_state.h"
#include "device_arena/runtime/stream.h"

/* Makes a temporary of a valid type from what `source` gives. */
sm_status smi_upload(sm_device *device, smi_type type, smi_chunk_source *source, void *context,
                     sm_tensor *tensor);

/* Syncs and waits as sm_read does, and hands the bytes to `sink`. */
sm_status smi_download(sm_tensor tensor, smi_chunk_sink *sink, void *context);

/* Syncs and waits for a node that the caller has retained, and gives its value, which may have
 * failed. Suspends. NULL after a failure. */
smi_value *smi_call_compute(smi_call *call, smi_node *node);

#endif
