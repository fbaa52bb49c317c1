/* Who held each value that a captured step needs: its listed inputs, and the tensors that had the
 * value when the capture began and whose value the step used. Several can share one value, and the
 * graph cannot tell them apart. Everything here needs the device's lock. */
#ifndef SMI_DEVICE_ARENA_API_HOLDERS_H
#define SMI_DEVICE_ARENA_API_HOLDERS_H

#include "device_arena/api/replay.h"

typedef enum {
    SMI_HOLDER_UNCHANGED,
    SMI_HOLDER_CHANGED, /* a live tensor that holds something else by now */
    /* A run could not read the value from any of the rest. */
    SMI_HOLDER_RELEASED, /* which can no longer say whether the step used it */
    SMI_HOLDER_UNLISTED, /* a temporary, which the mark ends */
    SMI_HOLDER_IMPORTED, /* a tensor on another device */
} smi_holder_state;

typedef struct {
    smi_source_kind kind;
    uint64_t which; /* as in smi_source */
    uint64_t id;
    smi_holder_state state;
    uint32_t next; /* the value's next holder, or 0 */
} smi_holder;

typedef struct {
    size_t argument_count;
    const sm_tensor *arguments;
    uint64_t visit; /* marks the values that have holders, with the place of the first */
    SMI_VECTOR(smi_holder) all;
} smi_holders;

/* For the capture in progress. `holders` is zeroed, and must be freed even after a failure. */
sm_status smi_holders_find(smi_holders *holders, smi_trace *trace, size_t argument_count,
                           const sm_tensor *arguments);
void smi_holders_free(smi_holders *holders);

/* NULL if there is none, or no more. An input comes before any other holder. */
const smi_holder *smi_holders_first(const smi_holders *holders, const smi_value *value);
const smi_holder *smi_holders_next(const smi_holders *holders, const smi_holder *holder);

bool smi_holders_is_argument(const smi_holders *holders, uint64_t id);

#endif
