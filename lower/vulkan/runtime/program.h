/* A compiled graph: a list of dispatches, recorded once into segments, and a table of parameters.
 *
 * Kernels find their buffers and scalars in the table, so a run writes only the entries that have
 * changed, and submits the same command buffers. A segment is recorded again only if it has a copy
 * whose buffers moved, or when timing is switched on or off.
 */
#ifndef SMI_LOWER_VULKAN_RUNTIME_PROGRAM_H
#define SMI_LOWER_VULKAN_RUNTIME_PROGRAM_H

#include "lower/plan/binder.h"
#include "lower/vulkan/runtime/device.h"

/* A dispatch or a copy. The steps of a stage that has too much work for one share their table. */
typedef struct {
    uint32_t command;
    smi_pipeline *pipeline; /* NULL for a copy */
    size_t first_entry;
    int64_t first_group;
    uint32_t groups;
    uint32_t segment;
    bool waits; /* for all steps before it */
} smi_step;

/* Where a command's steps and table entries begin. They end where the next command's do. */
typedef struct {
    size_t step, entry;
    bool uses_scratch;
} smi_command_start;

typedef struct {
    size_t first_step;
    bool is_recorded;
    bool precedes_host; /* a host call follows it, so it takes no further step */
} smi_segment;

/* A custom op's command, which has no steps. */
typedef struct {
    uint32_t command, segments_before;
} smi_host_call;

/* The table's first entry is the fault word; the host's copy has one more, to read it back. */
enum { SMI_FAULT_ENTRY = 0 };

typedef struct {
    smi_vulkan_device *device;
    smi_plan *plan;
    smi_binder *binder;
    smi_command_start *starts; /* one more than there are commands */
    SMI_VECTOR(smi_step) steps;
    SMI_VECTOR(smi_segment) segments;
    SMI_VECTOR(smi_host_call) host_calls;
    size_t host_bytes;     /* the most that one of them stages */
    size_t pipeline_bytes; /* of those that no other program was using */
    smi_parameters entries;
    SMI_VECTOR(size_t) scalar_entries;
    size_t scratch_offset, scratch_bytes; /* in the workspace, after the plan's intermediates */
    uint64_t workspace_id;                /* that the table's scratch addresses are in */
    smi_range *table, *host_table;
    smi_batch batch;        /* a command buffer for each segment */
    VkQueryPool timestamps; /* two for each step; made when a run is first timed */
    bool is_timed;          /* the segments write them */
} smi_vulkan_program;

sm_status smi_vulkan_compile(smi_vulkan_device *device, const smi_graph *graph,
                             sm_compilation *compilation, smi_vulkan_program **program);
void smi_vulkan_destroy(smi_vulkan_program *program);

sm_status smi_vulkan_execute(smi_vulkan_program *program, const sm_bindings *bindings,
                             sm_execution *execution);

/* Places a custom op's command after the steps so far. */
sm_status smi_host_call_add(smi_vulkan_program *program, uint32_t number);

/* Runs the recorded segments, and the host calls between them. */
sm_status smi_vulkan_submit(smi_vulkan_program *program, const smi_binding *slots,
                            sm_execution *execution);

/* Whether a step is a copy from a buffer to itself, which is left out. */
bool smi_step_is_idle(const smi_vulkan_program *program, const smi_step *step,
                      const smi_binding *slots);

/* Fails if two steps with no barrier between them touch the same bytes, and one of them writes. It
 * looks at addresses alone, and so trusts neither the plan's dependencies nor its sharings. */
sm_status smi_vulkan_check_hazards(const smi_vulkan_program *program, const smi_binding *slots);

/* Makes the segments write timestamps from their next recording on, or stop. */
sm_status smi_timing_switch(smi_vulkan_program *program, bool is_timed);

/* Gives the tracer an event for each step of the run that was submitted at `start`. */
sm_status smi_timing_report(const smi_vulkan_program *program, const smi_binding *slots,
                            uint64_t start, sm_execution *execution);

#endif
