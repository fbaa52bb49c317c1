/* A graph compiled by a device's back end. Everything here needs the device's lock. */
#ifndef SMI_DEVICE_ARENA_PROGRAM_H
#define SMI_DEVICE_ARENA_PROGRAM_H

#include "device_arena/context.h"

/* Holds no user pointer. Counted: the cache has one reference, and each queued run another. */
typedef struct smi_program {
    size_t references;
    bool is_brief;     /* its last run was; guarded by the queue's lock */
    smi_graph *graph;  /* as traced */
    sm_graph *claimed; /* as the back end was given it */
    sm_compilation compilation;
    smi_graph_record *record;
    void *executable;
    int64_t matmul_count;
    struct smi_failure **failures; /* a place for each node, for the run in progress */
} smi_program;

/* `sibling` is a program of the same synced hash, whose runs are counted with these; or NULL. */
sm_status smi_program_compile(sm_device *device, smi_graph *graph, const smi_program *sibling,
                              smi_program **result);

void smi_program_release(sm_device *device, smi_program *program); /* ignores NULL */

#endif
