/* The limits on one step's unmarked work, and the report that shows where it is. */
#include "device_arena/growth.h"

#include "base/host_memory.h"
#include "base/text.h"
#include "device_arena/value.h"

#include <inttypes.h>

#define CURE                                                                                       \
    "Call sm_mark_step and sm_sync once in each turn of the loop; sm_live_tensor_report shows "    \
    "which tensors hold the work"

void smi_growth_open(sm_device *device) {
    /* Whoever has raised the limit on nodes means to have a huge step. */
    bool is_raised = device->settings.max_unmarked_nodes > SMI_MAX_UNMARKED_NODES;
    device->settings.max_unmarked_bytes =
        is_raised ? INT64_MAX : smi_host_memory_bytes() / SMI_UNMARKED_MEMORY_DIVISOR;
    device->intake = (smi_intake){0};
}

static int64_t unmarked_nodes(const sm_device *device) {
    return (int64_t)SMI_MIN(device->nodes.node_count,
                            device->nodes.last_serial - device->mark_serial);
}

/* The memory that a mark would leave in use. A pending tensor counts with the size that it will
 * have, which makes up for the data that it is converted or updated from. */
static int64_t accounted_bytes(sm_device *device) {
    int64_t bytes = (int64_t)smi_pool_workspace_bytes(device);
    for (const smi_handle *live = NULL; (live = smi_handle_next_live(device, live));)
        if (__builtin_add_overflow(bytes, smi_type_bytes(smi_node_type(live->node)), &bytes))
            return INT64_MAX;
    return bytes;
}

static sm_status check_bytes(sm_device *device) {
    smi_intake *intake = &device->intake;
    int64_t limit = device->settings.max_unmarked_bytes, nodes = unmarked_nodes(device);
    int64_t in_use = smi_counter_get(&device->counters, SMI_COUNTER_BYTES_IN_USE);
    int64_t bytes = in_use - device->bytes_at_mark;
    /* A few reads may keep much, as the forward pass of a large model does. */
    if (nodes <= SMI_MANY_UNMARKED_NODES && intake->reads < SMI_MANY_UNMARKED_TRANSFERS)
        bytes = intake->uploads < SMI_MANY_UNMARKED_TRANSFERS
                    ? 0
                    : SMI_MIN(bytes, intake->uploaded_bytes);
    /* The last sum is tried first, or loading many tensors would take quadratic time. */
    if (bytes <= limit || in_use - intake->accounted_bytes <= limit)
        return SM_OK;
    intake->accounted_bytes = accounted_bytes(device);
    bytes = SMI_MIN(bytes, in_use - intake->accounted_bytes);
    if (bytes <= limit)
        return SM_OK;
    return smi_fail(SM_ERROR_LIMIT,
                    "step %" PRIu64 " on %s has grown to %" PRId64 " nodes and %" PRId64
                    " bytes with no mark. " CURE ", and data given to sm_keep does not count",
                    device->step, device->name, nodes, bytes);
}

sm_status smi_growth_check(sm_device *device) {
    if (unmarked_nodes(device) > device->settings.max_unmarked_nodes)
        return smi_fail(SM_ERROR_LIMIT,
                        "step %" PRIu64 " on %s has grown past %" PRId64
                        " nodes with no mark. " CURE
                        ", and STEPMARK_MAX_UNMARKED_NODES raises the limit",
                        device->step, device->name, device->settings.max_unmarked_nodes);
    return unmarked_nodes(device) > SMI_MANY_UNMARKED_NODES ? check_bytes(device) : SM_OK;
}

sm_status smi_growth_admit_upload(sm_device *device, size_t bytes) {
    SMI_TRY(check_bytes(device));
    smi_intake *intake = &device->intake;
    intake->uploads++;
    if (__builtin_add_overflow(intake->uploaded_bytes, bytes, &intake->uploaded_bytes))
        intake->uploaded_bytes = INT64_MAX;
    return SM_OK;
}

sm_status smi_growth_admit_read(sm_device *device) {
    SMI_TRY(check_bytes(device));
    device->intake.reads++;
    return SM_OK;
}

int64_t smi_growth_add_pending(sm_device *device, smi_node *node) {
    smi_flattener *flattener = &device->flattener;
    size_t before = flattener->nodes.count - flattener->inputs.count;
    smi_flatten(flattener, node);
    return (int64_t)(flattener->nodes.count - flattener->inputs.count - before);
}

static void append_row(smi_text *text, sm_device *device, smi_node *node) {
    smi_type type = smi_node_type(node);
    smi_text_format(text, "%-24s %14zu  ", smi_type_name(type).text, smi_type_bytes(type));
    if (!node->value)
        smi_text_format(text, "%-9s %10" PRId64, "pending", smi_growth_add_pending(device, node));
    else
        smi_text_format(text, "%-9s %10d",
                        node->value->cut       ? "marked"
                        : node->value->failure ? "failed"
                                               : "computed",
                        0);
    if (node->origin && *node->origin->scope) {
        smi_text_append(text, "  ");
        smi_text_append_quoted(text, node->origin->scope);
    }
    smi_text_append(text, "\n");
}

/* Work that several tensors share is counted for the first, so the column adds up. */
static sm_status write_report(sm_device *device, char **result) {
    smi_text text = {0};
    smi_text_format(&text, "%-24s %14s  %-9s %10s  %s\n", "type", "bytes", "state", "ops", "scope");
    smi_flattener *flattener = &device->flattener;
    smi_flatten_begin(flattener, &device->nodes);
    size_t count = 0, bytes = 0;
    for (smi_handle *handle = NULL; (handle = smi_handle_next_live(device, handle)); count++) {
        append_row(&text, device, smi_node_resolve(handle->node));
        bytes += smi_type_bytes(smi_node_type(handle->node));
    }
    smi_text_format(&text, "live tensors: %zu, bytes: %zu, pending ops: %zu\n", count, bytes,
                    flattener->nodes.count - flattener->inputs.count);
    text.failed |= flattener->writer.status != SM_OK;
    return smi_text_finish(&text, result);
}

sm_status sm_live_tensor_report(sm_device *device, char **text) {
    if (!text)
        return smi_report("live_tensor_report",
                          smi_fail(SM_ERROR_ARGUMENT, "the result pointer is NULL"));
    *text = NULL;
    SMI_TRY(smi_report("live_tensor_report", smi_device_lock(device)));
    sm_status status = write_report(device, text);
    smi_device_unlock(device);
    return smi_report("live_tensor_report", status);
}
