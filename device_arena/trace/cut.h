/* Cuts. A cut is pending work that has been closed into a run, and waits to be synced. It is the
 * `promiser` of its run's outputs. Everything here needs the device's lock. */
#ifndef SMI_DEVICE_ARENA_TRACE_CUT_H
#define SMI_DEVICE_ARENA_TRACE_CUT_H

#include "device_arena/runtime/runtime.h"
#include "device_arena/trace/handles.h"

/* A live tensor as it was when one of the cut's outputs became its value. */
typedef struct {
    uint64_t id, version;
    uint32_t output;
} smi_cut_holder;

typedef struct smi_cut {
    struct smi_cut *prev, *next; /* utlist's names */
    smi_run *run;
    bool is_needed; /* working state of smi_cut_oldest_needed */
    size_t holder_count;
    smi_cut_holder *holders;
    smi_replacement *replacements; /* room for one for each holder */
} smi_cut;

/* The waiting cuts, oldest first. */
typedef struct {
    smi_cut *first;
    size_t count;
    uint64_t ever_added;
} smi_cut_list;

/* A cut of a new run, as smi_run_create makes it. */
sm_status smi_cut_create(smi_pool *pool, sm_graph *synced, smi_graph *graph, size_t holder_capacity,
                         smi_cut **result);

/* Frees a cut that is in no list, with its run. */
void smi_cut_free(smi_pool *pool, smi_cut *cut);

/* Lists a live tensor whose value is one of the outputs. */
void smi_cut_add_holder(smi_cut *cut, const smi_handles *handles, const smi_handle *holder,
                        uint32_t output);

void smi_cut_append(smi_cut_list *list, smi_cut *cut);

/* Takes a cut off the list. Its outputs are no longer promised. */
void smi_cut_remove(smi_cut_list *list, smi_cut *cut);

/* The oldest cut that one of these nodes, which all have values, waits for; NULL if none does. */
smi_cut *smi_cut_oldest_needed(const smi_cut_list *list, size_t count, smi_node *const *nodes);

/* Binds and queues the run of a waiting cut, none of whose inputs is promised, and frees the cut.
 * After a failure it is still waiting, as it was. */
sm_status smi_cut_queue(smi_cut_list *list, smi_cut *cut, smi_handles *handles,
                        smi_runtime *runtime, smi_program *program, sm_sync_event *event);

#endif
