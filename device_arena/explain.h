/* Saying why a graph was compiled. Everything here needs the device's lock. */
#ifndef SMI_DEVICE_ARENA_EXPLAIN_H
#define SMI_DEVICE_ARENA_EXPLAIN_H

#include "base/text.h"
#include "device_arena/context.h"

/* Appends how a graph differs from the nearest one that came into the cache before it. */
void smi_explain_difference(const sm_device *device, smi_text *text, sm_hash hash,
                            const sm_graph *trace);

void smi_explain_on_stderr(const sm_device *device, sm_hash hash);

#endif
