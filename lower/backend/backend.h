/* The library's side of <stepmark/backend.h>. */
#ifndef SMI_LOWER_BACKEND_BACKEND_H
#define SMI_LOWER_BACKEND_BACKEND_H

#include "base/counters.h"
#include "base/scratch.h"
#include "base/tracer.h"
#include "lower/graph/handle.h"

#include <stepmark/backend.h>

/* An output that may be bound to an input's buffer. */
typedef struct {
    uint32_t output, input;
} smi_sharing;

struct sm_compilation {
    const smi_graph *graph; /* as given to `compile` */
    size_t workspace_bytes, scratch_bytes, program_bytes;
    size_t working_bytes; /* the most that compiling took beside the program; 0 if unknown */
    SMI_VECTOR(smi_sharing) sharings;
    SMI_VECTOR(sm_kernel_info) kernels; /* own their names and nodes */
};

/* What a run's executor knows of index faults. Both are about the effect that is running. */
typedef struct {
    bool (*has_faulty_input)(sm_execution *execution);
    sm_status (*report_faulty_result)(sm_execution *execution, const char *message);
} smi_fault_hooks;

/* The library counts executions, kernels and matmuls itself, from what `compile` described. */
struct sm_execution {
    smi_scratch *scratch;
    smi_counters *counters;
    _Atomic uint32_t index_fault; /* the earliest node to report one, or SMI_NO_NODE */
    sm_tracer *tracer;            /* or NULL */
    const char *step_name;        /* or NULL */
    uint64_t step, discards;
    sm_hash hash;
    /* An inspection interprets a graph before its run, and so meets the effects first. It leaves
     * their results with that run, which takes them in order and calls no kernel for them. */
    sm_execution *inspected;
    struct smi_effect_result *first_result, *last_result;
    bool inspection_met_fault;
    const smi_fault_hooks *fault_hooks; /* or NULL */
    uint32_t effects_begun;
    bool is_in_effect;
    sm_status status; /* of the last custom kernel, whose failure ends the run */
};

/* Takes the kernels out of a compilation. `first` may be NULL. NULL if memory runs out. */
smi_graph_record *smi_graph_record_create(sm_compilation *compilation, smi_graph_record *first);

/* Ends the meter under which a built-in back end has compiled, and sets the program's size: what
 * the meter found, and `more`. */
void smi_compilation_end_meter(sm_compilation *compilation, smi_meter *meter, size_t more);

/* Frees what a compilation has collected. */
void smi_compilation_free(sm_compilation *compilation);

#endif
