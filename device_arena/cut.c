/* Closing pending work into a cut. Everything that can fail comes first; the roots then get their
 * values in place, so metadata and host links stay where they are. */
#include "device_arena/cut.h"

#include "device_arena/cache.h"

static void add_output(smi_flattener *flattener, smi_node *node) {
    node = smi_node_resolve(node);
    if (node->value || node->flags & SMI_NODE_OUTPUT)
        return;
    smi_graph_write_output(&flattener->writer, smi_flatten(flattener, node));
    if (flattener->writer.status == SM_OK)
        node->flags |= SMI_NODE_OUTPUT;
}

static smi_handle *handle_at(sm_device *device, uint32_t place) {
    return &device->handles.entries.items[place];
}

static void *carve(char **unused, size_t count, size_t size) {
    void *start = *unused;
    *unused += count * size;
    return start;
}

static smi_cut *allocate_cut(const smi_graph *graph, size_t host_count) {
    size_t value_count = (size_t)graph->input_count + graph->output_count;
    smi_cut *cut = smi_allocate_zeroed(
        sizeof *cut + value_count * (sizeof(smi_value *) + sizeof(sm_buffer)) +
            graph->scalar_count * sizeof(uint64_t) + host_count * sizeof(smi_cut_host),
        1);
    if (!cut)
        return NULL;
    char *unused = (char *)(cut + 1);
    cut->inputs = carve(&unused, graph->input_count, sizeof(smi_value *));
    cut->outputs = carve(&unused, graph->output_count, sizeof(smi_value *));
    cut->buffers = carve(&unused, value_count, sizeof(sm_buffer));
    cut->scalars = carve(&unused, graph->scalar_count, sizeof(uint64_t));
    cut->hosts = carve(&unused, host_count, sizeof(smi_cut_host));
    cut->index_fault = SMI_NO_NODE;
    return cut;
}

static sm_status fill_cut(sm_device *device, smi_cut *cut) {
    const smi_flattener *flattener = &device->flattener;
    const smi_graph *graph = cut->graph;
    for (uint32_t i = 0; i < graph->input_count; i++)
        cut->inputs[i] = smi_value_retain(flattener->inputs.items[i]->value);
    for (uint32_t i = 0; i < graph->scalar_count; i++)
        cut->scalars[i] =
            (uint64_t)smi_node_attributes(flattener->scalars.items[i])[SMI_SCALAR_BITS];
    for (uint32_t i = 0; i < graph->output_count; i++) {
        const smi_node *node = flattener->nodes.items[graph->outputs[i]];
        cut->outputs[i] = smi_value_create(smi_node_type(node));
        if (!cut->outputs[i])
            return SM_ERROR_MEMORY;
        cut->outputs[i]->cut = cut;
        for (uint32_t place = node->first_host; place;) {
            const smi_handle *host = handle_at(device, place);
            cut->hosts[cut->host_count++] =
                (smi_cut_host){smi_handle_id(device, host), host->version, i};
            place = host->next_host;
        }
    }
    return smi_flatten_origins(flattener, &cut->origins);
}

static void give_values(sm_device *device, const smi_cut *cut) {
    /* Each output is held by a tensor, so none is freed when another drops its history. */
    for (uint32_t i = 0; i < cut->graph->output_count; i++) {
        smi_node *node = device->flattener.nodes.items[cut->graph->outputs[i]];
        node->value = smi_value_retain(cut->outputs[i]);
        if (!(node->flags & SMI_NODE_TRACKED))
            smi_node_drop_history(&device->nodes, node);
    }
}

/* Makes a cut of what the flattener holds, and appends it to the waiting list. */
static sm_status close_cut(sm_device *device, smi_cut_cause cause) {
    smi_graph_writer *writer = &device->flattener.writer;
    size_t host_count = 0;
    for (size_t i = 0; i < writer->outputs.count; i++) {
        smi_node *node = device->flattener.nodes.items[writer->outputs.items[i]];
        node->flags &= (uint8_t)~SMI_NODE_OUTPUT;
        for (uint32_t place = node->first_host; place; place = handle_at(device, place)->next_host)
            host_count++;
    }
    if (writer->status != SM_OK || writer->outputs.count == 0)
        return writer->status;

    smi_graph *graph;
    SMI_TRY(smi_graph_finish(writer, &graph));
    smi_cut *cut = allocate_cut(graph, host_count);
    if (!cut) {
        smi_graph_release(graph);
        return SM_ERROR_MEMORY;
    }
    cut->graph = graph;
    cut->cause = cause;
    cut->step = device->step;
    sm_status status = fill_cut(device, cut);
    if (status != SM_OK) {
        smi_cut_free(device, cut);
        return status;
    }

    give_values(device, cut);
    cut->previous = device->last_cut;
    *(device->last_cut ? &device->last_cut->next : &device->first_cut) = cut;
    device->last_cut = cut;
    device->cut_count++;
    return SM_OK;
}

sm_status smi_cut_nodes(sm_device *device, smi_cut_cause cause, size_t count,
                        smi_node *const *nodes) {
    smi_flattener *flattener = &device->flattener;
    smi_flatten_begin(flattener, &device->nodes);
    for (size_t i = 0; i < count; i++)
        add_output(flattener, nodes[i]);
    for (size_t position = 0; position < flattener->nodes.count; position++)
        if (flattener->nodes.items[position]->first_host)
            add_output(flattener, flattener->nodes.items[position]);
    return close_cut(device, cause);
}

/* Makes a live tensor, which has a value by now, a constant to the next step's gradients. */
static void end_history(sm_device *device, smi_handle *handle) {
    smi_node *node = smi_node_resolve(handle->node);
    node->flags &= (uint8_t) ~(SMI_NODE_TRACKED | SMI_NODE_USED);
    smi_node_drop_history(&device->nodes, node);
    handle->used_serial = 0;
    if (handle->node != node && !handle->watched)
        smi_handle_set_node(device, handle, node);
    if (handle->fallback && smi_node_is_computed(node))
        smi_handle_set_fallback(device, handle, NULL, handle->version);
}

sm_status smi_cut_step(sm_device *device) {
    uint32_t first = handle_at(device, SMI_LIVE_LIST)->next;
    smi_flatten_begin(&device->flattener, &device->nodes);
    for (uint32_t place = first; place != SMI_LIVE_LIST; place = handle_at(device, place)->next)
        add_output(&device->flattener, handle_at(device, place)->node);
    SMI_TRY(close_cut(device, SMI_CUT_BY_MARK));

    for (uint32_t place = first; place != SMI_LIVE_LIST; place = handle_at(device, place)->next)
        end_history(device, handle_at(device, place));
    device->mark_serial = device->nodes.last_serial;
    device->step++;
    smi_pool_tick(device);
    return SM_OK;
}

void smi_cut_remove(sm_device *device, smi_cut *cut) {
    *(cut->previous ? &cut->previous->next : &device->first_cut) = cut->next;
    *(cut->next ? &cut->next->previous : &device->last_cut) = cut->previous;
    device->cut_count--;
    for (uint32_t i = 0; i < cut->graph->output_count; i++)
        cut->outputs[i]->cut = NULL;
}

void smi_cut_free(sm_device *device, smi_cut *cut) {
    for (size_t i = 0; i < smi_cut_value_count(cut); i++) {
        smi_value *value = cut->inputs[i];
        if (cut->program)
            smi_value_unpin(value);
        else if (value)
            smi_value_release(device, value);
    }
    if (cut->program)
        smi_program_release(device, cut->program);
    smi_failure_release(cut->failure);
    smi_origins_free(cut->origins, cut->graph->node_count);
    smi_graph_release(cut->graph);
    smi_free(cut);
}
