/* A program: a graph that a back end has compiled. It holds no user pointer. */
#ifndef SMI_DEVICE_ARENA_RUNTIME_PROGRAM_H
#define SMI_DEVICE_ARENA_RUNTIME_PROGRAM_H

#include "device_arena/runtime/target.h"

typedef struct smi_program {
    size_t references; /* the cache's, and one for each queued run; needs the device's lock */
    smi_graph *graph;  /* as traced */
    sm_graph *claimed; /* as the back end was given it */
    sm_compilation compilation;
    smi_graph_record *record;
    void *executable;
    int64_t matmul_count;
    uint64_t run_count;       /* that have been queued */
    size_t bytes;             /* of host memory, the back end's included */
    bool is_brief;            /* its last run was; guarded by the queue's lock */
    bool is_new;              /* compiled for a run that is not queued yet */
    struct smi_program *next; /* among the programs of one cache entry */
} smi_program;

/* Needs no lock. `sibling` is the record of a program whose runs are counted with these; or NULL.
 */
sm_status smi_program_compile(smi_target *target, smi_graph *graph, smi_graph_record *sibling,
                              smi_program **result);

void smi_program_release(smi_target *target, smi_program *program); /* ignores NULL */

#endif
