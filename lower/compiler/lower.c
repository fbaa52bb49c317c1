/* Runs the compiler's passes in order. */
#include "lower/compiler/lower.h"

#include "lower/compiler/check/check.h"
#include "lower/compiler/commands/passes.h"
#include "lower/compiler/fusion/fuse.h"
#include "lower/compiler/simplify/pushdown.h"
#include "lower/compiler/simplify/simplify.h"
#include "lower/plan/kernel_table.h"

static sm_status lower_into(const smi_graph *graph, const smi_lower_options *options,
                            sm_compilation *compilation, smi_plan *plan) {
    smi_graph *simplified = NULL;
    SMI_TRY(smi_simplify(graph, &simplified));
    sm_status status = smi_push_down_slices(&simplified);
    if (status == SM_OK)
        status = smi_fuse(simplified, options->max_arguments, options->max_displacements, plan);
    smi_graph_release(simplified);
    SMI_TRY(status);
    SMI_TRY(smi_plan_schedule(plan));
    SMI_TRY(smi_plan_merge_slots(plan));
    smi_plan_close_kernels(plan);
    SMI_TRY(smi_plan_pack(plan, options->alignment ? options->alignment : SMI_ALIGNMENT));
    SMI_TRY(smi_plan_share(plan, compilation));
    SMI_TRY(smi_plan_order(plan, compilation));
    SMI_TRY(smi_plan_check(plan, compilation));
    sm_compilation_set_workspace(compilation, plan->workspace_bytes);
    return smi_plan_describe(plan, graph, compilation);
}

sm_status smi_lower(const smi_graph *graph, const smi_lower_options *options,
                    sm_compilation *compilation, smi_plan **plan) {
    *plan = smi_allocate_zeroed(1, sizeof **plan);
    sm_status status = *plan ? lower_into(graph, options, compilation, *plan) : SM_ERROR_MEMORY;
    if (status != SM_OK) {
        smi_plan_free(*plan);
        *plan = NULL;
    }
    return status;
}
