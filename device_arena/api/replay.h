/* A replay: a step's graph, where each run finds its inputs, what must hold for the graph to be the
 * one that tracing would give, and which tensors a run then assigns.
 *
 * It refers to its device only through handles, so it is harmless once the device is closed.
 */
#ifndef SMI_DEVICE_ARENA_API_REPLAY_H
#define SMI_DEVICE_ARENA_API_REPLAY_H

#include "device_arena/device.h"

typedef enum {
    SMI_FROM_ARGUMENT, /* `which` of the run's inputs */
    SMI_FROM_TENSOR,   /* what the live tensor with id `which` holds when the run begins */
    SMI_FROM_CAPTURE,  /* as traced: a scalar's bits, or the id of a node that the replay owns */
    SMI_FROM_OUTPUT,   /* `which` of the graph's outputs */
    SMI_FROM_SEED,
    SMI_FROM_DROPOUT_SEED,
    SMI_FROM_COUNTER, /* the device's, plus `which` */
} smi_source_kind;

typedef struct {
    smi_source_kind kind;
    uint64_t which;
    /* The type that the step expects of an argument or a tensor. */
    sm_dtype dtype;
    int rank;
    int64_t dims[SM_MAX_RANK];
    bool is_unreached; /* the gradient of something unused, which an optimizer skips */
    bool is_zeros;     /* as smi_node_is_zeros says */
} smi_source;

typedef struct {
    smi_source source;
    bool is_scalar;
    smi_origin *origin; /* to name it by */
} smi_replay_argument;

/* A tensor at which a gradient would leave the step. */
typedef struct {
    smi_source_kind kind; /* an argument or a tensor */
    bool is_assigned;     /* by the step */
    bool is_after;        /* the step used it as it leaves it, and not as it found it */
    uint64_t which;
} smi_replay_end;

/* A part of the replay's `ends`. */
typedef struct {
    size_t first, count;
} smi_end_range;

typedef struct {
    sm_tensor target;
    smi_source source;
    smi_end_range ends;
    bool is_new; /* the step made the target */
} smi_replay_update;

typedef enum {
    SMI_GUARD_SHAPE,     /* the step asked for the subject's shape */
    SMI_GUARD_UNREACHED, /* as its source says, though the graph may have no input for it */
    SMI_GUARD_SHARED,    /* it had the value of `other`, so the graph has one input for both */
    SMI_GUARD_READ,      /* the host read its value, which `other` holds */
    SMI_GUARD_WATCHED,   /* it was watched, or the step left it so */
    SMI_GUARD_UNWATCHED, /* the opposite */
    SMI_GUARD_REQUESTED, /* its gradient was asked for, and none flowed to it from outside */
} smi_guard_kind;

typedef struct {
    smi_guard_kind kind;
    smi_source subject, other;
} smi_guard;

struct sm_replay {
    sm_device *device;
    uint64_t opening;
    sm_graph *trace;
    sm_hash hash;
    uint64_t draw_count;
    bool differentiates, in_no_gradient_scope;
    bool tests_zeros; /* what the step leaves unreached depends on which sources are zeros */
    SMI_VECTOR(smi_replay_argument) arguments;
    SMI_VECTOR(smi_source) inputs, scalars;
    SMI_VECTOR(smi_guard) guards;
    SMI_VECTOR(smi_replay_update) updates;
    SMI_VECTOR(smi_replay_end) ends;
    smi_end_range ends_of_losses;
    SMI_VECTOR(uint64_t) owned_nodes;
    size_t owned_bytes;
};

#endif
