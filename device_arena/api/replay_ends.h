/* Recording the tensors at which a gradient would leave a captured step. See trace/flow.h. */
#ifndef SMI_DEVICE_ARENA_API_REPLAY_ENDS_H
#define SMI_DEVICE_ARENA_API_REPLAY_ENDS_H

#include "device_arena/api/holders.h"

/* Gives the replay, which has its updates, the ends of each of them and of its losses. Refuses a
 * step whose own gradient went on into earlier work. */
sm_status smi_replay_find_ends(sm_replay *replay, smi_trace *trace, const smi_holders *holders);

#endif
