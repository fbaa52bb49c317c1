/* Adds commands to a plan, one at a time. It gives each stored node a slot, and numbers the
 * buffers, scalars, nodes, windows and displacements that the command's kernel names. */
#ifndef SMI_LOWER_COMPILER_FUSION_PLAN_WRITER_H
#define SMI_LOWER_COMPILER_FUSION_PLAN_WRITER_H

#include "lower/compiler/fusion/views.h"
#include "lower/plan/plan.h"

typedef struct {
    smi_plan *plan;
    const smi_graph *graph;
    const smi_traits *traits;
    uint32_t max_displacements;
    struct smi_node_storage *storage; /* by node */
    SMI_VECTOR(smi_slot) slots;
    /* Of the command being written: its windows, and where its parts of the plan's lists begin. */
    SMI_VECTOR(smi_window) windows;
    uint32_t extra_displacements;
    size_t first_argument, first_scalar, first_node, first_displacement;
} smi_plan_writer;

/* For a writer whose first four fields are set. It is to be freed either way. */
sm_status smi_plan_writer_begin(smi_plan_writer *writer, size_t command_count);
sm_status smi_plan_writer_finish(smi_plan_writer *writer);
void smi_plan_writer_free(smi_plan_writer *writer);

/* Makes room for all that one use or operand can name, so that the calls below cannot fail. Each of
 * them returns the number by which the kernel names the thing. */
sm_status smi_plan_writer_reserve(smi_plan_writer *writer);

uint32_t smi_name_buffer(smi_plan_writer *writer, uint32_t position, bool writes);
uint32_t smi_name_scalar(smi_plan_writer *writer, uint32_t number);
uint32_t smi_name_node(smi_plan_writer *writer, uint32_t source);
uint32_t smi_name_window(smi_plan_writer *writer, const smi_location *location, uint32_t argument);

/* Lets the command have this many more displacements, if the back end takes any. */
sm_status smi_plan_writer_allow_displacements(smi_plan_writer *writer, uint32_t count);

/* Moves an offset into the command and leaves 0 in its place. If the command has no room, it leaves
 * the distance from another offset into that argument, or else the offset itself. */
uint32_t smi_name_displacement(smi_plan_writer *writer, uint32_t argument, sm_dtype dtype,
                               int64_t *offset);

/* Whether the command names just two buffers of this size, and no window or displacement. */
bool smi_plan_writer_has_pair(const smi_plan_writer *writer, size_t bytes);

/* Ends the command. It runs `kernel`, whose windows and counts are filled in here. */
sm_status smi_plan_writer_add_command(smi_plan_writer *writer, smi_kernel *kernel);

#endif
