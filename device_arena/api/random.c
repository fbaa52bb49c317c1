/* A device's random state, and the public calls that read and set it.
 *
 * The ranks of a data-parallel job that gives no seed must draw the same first weights and shuffle
 * their data alike, yet drop different activations. So the rank enters the seed of dropout alone.
 */
#include "device_arena/api/random.h"

#include "base/mix.h"
#include "device_arena/api/device_call.h"

static _Atomic uint64_t process_rank;

void sm_random_set_rank(uint64_t rank) {
    process_rank = rank;
}

uint64_t smi_call_dropout_seed(const smi_call *call) {
    uint64_t seed = call->device->trace.random.seed, rank = process_rank;
    return rank == 0 || call->device->is_seeded ? seed : smi_mix(seed, rank);
}

static sm_status set_random_state(const char *name, sm_device *device, sm_random_state state) {
    smi_call call;
    if (smi_call_begin_on(&call, name, device)) {
        /* A job that gave no seed resumes from one rank's checkpoint, and must go on as before. */
        bool resumes = state.seed == device->trace.random.seed && state.counter > 0;
        device->is_seeded |= !resumes;
        device->trace.random = state;
        device->trace.random_resets++;
    }
    return smi_call_end(&call);
}

sm_status sm_random_seed(sm_device *device, uint64_t seed) {
    return set_random_state("random_seed", device, (sm_random_state){.seed = seed});
}

sm_status sm_random_set_state(sm_device *device, sm_random_state state) {
    return set_random_state("random_set_state", device, state);
}

sm_status sm_random_get_state(sm_device *device, sm_random_state *state) {
    smi_call call;
    if (smi_call_begin_on(&call, "random_get_state", device) && state)
        *state = device->trace.random;
    else
        smi_build_fail(&call.builder, SM_ERROR_ARGUMENT, "state is NULL");
    return smi_call_end(&call);
}
