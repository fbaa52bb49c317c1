/* The limits on one step's unmarked work. */
#include "device_arena/trace/growth.h"

#include "base/environment.h"
#include "base/os.h"

#include <inttypes.h>

#define CURE                                                                                       \
    "Call sm_mark_step and sm_sync once in each turn of the loop; sm_live_tensor_report shows "    \
    "which tensors hold the work"

static int64_t bytes_in_use(const smi_growth *growth) {
    return smi_counter_get(&growth->handles->buffers->target->counters, SMI_COUNTER_BYTES_IN_USE);
}

static const char *device_name(const smi_growth *growth) {
    return growth->handles->buffers->target->name;
}

sm_status smi_growth_open(smi_growth *growth, smi_handles *handles) {
    *growth = (smi_growth){.handles = handles, .max_nodes = SMI_MAX_UNMARKED_NODES};
    SMI_TRY(smi_environment_integer("STEPMARK_MAX_UNMARKED_NODES", 1, SMI_MAX_GRAPH_NODES,
                                    &growth->max_nodes));
    /* Whoever has raised the limit on nodes means to have a huge step. */
    bool is_raised = growth->max_nodes > SMI_MAX_UNMARKED_NODES;
    growth->max_bytes = is_raised ? INT64_MAX : smi_os_memory_bytes() / SMI_UNMARKED_MEMORY_DIVISOR;
    return SM_OK;
}

void smi_growth_begin_step(smi_growth *growth, uint64_t step) {
    *growth = (smi_growth){.handles = growth->handles,
                           .max_nodes = growth->max_nodes,
                           .max_bytes = growth->max_bytes,
                           .step = step,
                           .serial_at_mark = growth->handles->nodes->last_serial,
                           .bytes_at_mark = bytes_in_use(growth)};
}

static int64_t unmarked_nodes(const smi_growth *growth) {
    return (int64_t)SMI_MIN(growth->handles->nodes->node_count,
                            growth->handles->nodes->last_serial - growth->serial_at_mark);
}

/* The memory that a mark would leave in use. A pending tensor counts with the size that it will
 * have, which makes up for the data that it is converted or updated from. */
static int64_t accounted_bytes(smi_growth *growth) {
    int64_t bytes = (int64_t)smi_pool_workspace_bytes(growth->handles->buffers);
    for (const smi_handle *live = NULL; (live = smi_handle_next_live(growth->handles, live));)
        if (__builtin_add_overflow(bytes, smi_type_bytes(smi_node_type(live->node)), &bytes))
            return INT64_MAX;
    return bytes;
}

void smi_growth_note_cut(smi_growth *growth) {
    int64_t in_use = bytes_in_use(growth);
    if (in_use - growth->bytes_at_mark <= growth->max_bytes ||
        in_use - accounted_bytes(growth) <= growth->max_bytes)
        growth->reads = growth->uploads = growth->uploaded_bytes = 0;
}

static sm_status check_bytes(smi_growth *growth) {
    int64_t limit = growth->max_bytes, nodes = unmarked_nodes(growth);
    int64_t in_use = bytes_in_use(growth);
    int64_t bytes = in_use - growth->bytes_at_mark;
    /* A few reads may keep much, as the forward pass of a large model does. */
    if (nodes <= SMI_MANY_UNMARKED_NODES && growth->reads < SMI_MANY_UNMARKED_TRANSFERS)
        bytes = growth->uploads < SMI_MANY_UNMARKED_TRANSFERS
                    ? 0
                    : SMI_MIN(bytes, growth->uploaded_bytes);
    /* The last sum is tried first, or loading many tensors would take quadratic time. */
    if (bytes <= limit || in_use - growth->accounted_bytes <= limit)
        return SM_OK;
    growth->accounted_bytes = accounted_bytes(growth);
    bytes = SMI_MIN(bytes, in_use - growth->accounted_bytes);
    if (bytes <= limit)
        return SM_OK;
    return smi_fail(SM_ERROR_LIMIT,
                    "step %" PRIu64 " on %s has grown to %" PRId64 " nodes and %" PRId64
                    " bytes with no mark. " CURE ", and data given to sm_keep does not count",
                    growth->step, device_name(growth), nodes, bytes);
}

sm_status smi_growth_check(smi_growth *growth) {
    if (unmarked_nodes(growth) > growth->max_nodes)
        return smi_fail(SM_ERROR_LIMIT,
                        "step %" PRIu64 " on %s has grown past %" PRId64
                        " nodes with no mark. " CURE
                        ", and STEPMARK_MAX_UNMARKED_NODES raises the limit",
                        growth->step, device_name(growth), growth->max_nodes);
    return unmarked_nodes(growth) > SMI_MANY_UNMARKED_NODES ? check_bytes(growth) : SM_OK;
}

sm_status smi_growth_admit_upload(smi_growth *growth, size_t bytes) {
    SMI_TRY(check_bytes(growth));
    growth->uploads++;
    if (__builtin_add_overflow(growth->uploaded_bytes, bytes, &growth->uploaded_bytes))
        growth->uploaded_bytes = INT64_MAX;
    return SM_OK;
}

sm_status smi_growth_admit_read(smi_growth *growth) {
    SMI_TRY(check_bytes(growth));
    growth->reads++;
    return SM_OK;
}
