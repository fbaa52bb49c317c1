/* Closing pending work into a cut. Everything that can fail comes first; the roots then get their
 * values in place, so metadata and host links stay where they are. */
#include "device_arena/cut.h"

#include "device_arena/effects.h"
#include "device_arena/growth.h"
#include "device_arena/profile/observer.h"
#include "device_arena/program.h"
#include "device_arena/speculation.h"
#include "lower/backend/custom.h"

static void add_output(smi_flattener *flattener, smi_node *root) {
    smi_node *node = smi_node_resolve(root);
    if (node->value || node->flags & SMI_NODE_OUTPUT) {
        /* An effect is an output before any tensor asks for it. */
        for (uint32_t i = 0; !node->value && node->op == SMI_OP_CUSTOM && root != node &&
                             i < flattener->writer.outputs.count;
             i++)
            if (flattener->writer.outputs.items[i] == node->position)
                smi_flatten_output_alias(flattener, i, root);
        return;
    }
    smi_graph_write_output(&flattener->writer, smi_flatten(flattener, node));
    if (flattener->writer.status != SM_OK)
        return;
    node->flags |= SMI_NODE_OUTPUT;
    if (root != node)
        smi_flatten_output_alias(flattener, (uint32_t)flattener->writer.outputs.count - 1, root);
}

static smi_handle *handle_at(sm_device *device, uint32_t place) {
    return &device->handles.entries.items[place];
}

static void finish_outputs(smi_flattener *flattener) {
    for (size_t i = 0; i < flattener->writer.outputs.count; i++)
        flattener->nodes.items[flattener->writer.outputs.items[i]]->flags &=
            (uint8_t)~SMI_NODE_OUTPUT;
}

static void begin_with_effects(sm_device *device, size_t effect_count) {
    smi_flatten_begin(&device->flattener, &device->nodes);
    for (size_t i = 0; i < effect_count; i++)
        add_output(&device->flattener, device->effects.items[i]);
}

static void flatten_nodes(sm_device *device, size_t effect_count, size_t count,
                          smi_node *const *nodes) {
    smi_flattener *flattener = &device->flattener;
    begin_with_effects(device, effect_count);
    for (size_t i = 0; i < count; i++)
        add_output(flattener, nodes[i]);
    for (size_t position = 0; position < flattener->nodes.count; position++) {
        uint32_t host = flattener->nodes.items[position]->first_host;
        if (host)
            add_output(flattener, handle_at(device, host)->node);
    }
    finish_outputs(flattener);
}

void smi_cut_flatten_nodes(sm_device *device, size_t count, smi_node *const *nodes) {
    flatten_nodes(device, 0, count, nodes);
    /* Only the walk shows which effects the nodes need, and those must be numbered first. */
    size_t effect_count = smi_effects_reached(device);
    if (effect_count > 0)
        flatten_nodes(device, effect_count, count, nodes);
}

void smi_cut_flatten_step(sm_device *device) {
    begin_with_effects(device, device->effects.count);
    for (const smi_handle *handle = NULL; (handle = smi_handle_next_live(device, handle));)
        add_output(&device->flattener, handle->node);
    finish_outputs(&device->flattener);
}

sm_status smi_cut_trace(sm_device *device, sm_graph **trace) {
    return smi_graph_handle_flattened(&device->flattener, trace);
}

static void *carve(char **unused, size_t count, size_t size) {
    void *start = *unused;
    *unused += count * size;
    return start;
}

sm_status smi_cut_create(sm_device *device, sm_cause cause, sm_graph *trace, smi_graph *graph,
                         size_t host_capacity, smi_cut **result) {
    size_t value_count = (size_t)graph->input_count + graph->output_count;
    smi_cut *cut = smi_allocate_zeroed(
        sizeof *cut + value_count * (sizeof(smi_value *) + sizeof(sm_buffer)) +
            graph->scalar_count * sizeof(uint64_t) + host_capacity * sizeof(smi_cut_host),
        1);
    if (!cut)
        return SM_ERROR_MEMORY;
    char *unused = (char *)(cut + 1);
    cut->inputs = carve(&unused, graph->input_count, sizeof(smi_value *));
    cut->outputs = carve(&unused, graph->output_count, sizeof(smi_value *));
    cut->buffers = carve(&unused, value_count, sizeof(sm_buffer));
    cut->scalars = carve(&unused, graph->scalar_count, sizeof(uint64_t));
    cut->hosts = carve(&unused, host_capacity, sizeof(smi_cut_host));
    cut->cause = cause;
    cut->step = device->step;
    cut->settings = device->step_settings;
    cut->trace = sm_graph_retain(trace);
    cut->graph = smi_graph_retain(graph);
    cut->origins = trace->origins;
    cut->index_fault = SMI_NO_NODE;
    for (uint32_t i = 0; i < graph->output_count; i++) {
        cut->outputs[i] = smi_value_create(smi_graph_type(graph, graph->outputs[i]));
        if (!cut->outputs[i]) {
            smi_cut_free(device, cut);
            return SM_ERROR_MEMORY;
        }
        cut->outputs[i]->cut = cut;
        cut->has_effects |= smi_graph_has_effect_at(graph, graph->outputs[i]);
    }
    *result = cut;
    return SM_OK;
}

void smi_cut_add_host(sm_device *device, smi_cut *cut, const smi_handle *host, uint32_t output) {
    cut->hosts[cut->host_count++] =
        (smi_cut_host){smi_handle_id(device, host), host->version, output};
}

void smi_cut_append(sm_device *device, smi_cut *cut) {
    cut->previous = device->last_cut;
    *(device->last_cut ? &device->last_cut->next : &device->first_cut) = cut;
    device->last_cut = cut;
    device->cut_count++;
    device->cuts_made++;
}

static sm_hash hash_trace(sm_device *device, const sm_graph *trace) {
    smi_counter_add(&device->counters, SMI_COUNTER_GRAPHS_HASHED, 1);
    return smi_graph_hash(trace->flat);
}

sm_hash smi_cut_hash(sm_device *device, smi_cut *cut) {
    if (!cut->has_hash)
        cut->hash = hash_trace(device, cut->trace);
    cut->has_hash = true;
    return cut->hash;
}

static size_t count_hosts(sm_device *device, const smi_graph *graph) {
    size_t count = 0;
    for (uint32_t i = 0; i < graph->output_count; i++)
        for (uint32_t place = device->flattener.nodes.items[graph->outputs[i]]->first_host; place;
             place = handle_at(device, place)->next_host)
            count++;
    return count;
}

/* What becomes of a node once its value has been asked for, by a read or by a live tensor. */
static void drop_untracked_history(sm_device *device, smi_node *node) {
    if (!(node->flags & SMI_NODE_TRACKED))
        smi_node_drop_history(&device->nodes, node);
}

/* Connects a cut to the nodes that it was flattened from, most of which this frees.
 *
 * A gradient searches history for uses from before a watch, and must find the same with and without
 * speculation. So an output that is only a guess keeps its history until it is asked for. */
static void attach_to_nodes(sm_device *device, smi_cut *cut) {
    const smi_flattener *flattener = &device->flattener;
    const smi_graph *graph = cut->graph;
    for (uint32_t i = 0; i < graph->input_count; i++) {
        smi_node *node = flattener->inputs.items[i];
        cut->inputs[i] = smi_value_retain(node->value);
        if (node->operand_count > 0 && node->first_host)
            drop_untracked_history(device, node);
    }
    for (uint32_t i = 0; i < graph->scalar_count; i++)
        cut->scalars[i] =
            (uint64_t)smi_node_attributes(flattener->scalars.items[i])[SMI_SCALAR_BITS];
    for (uint32_t i = 0; i < graph->output_count; i++) {
        smi_node *node = smi_node_retain(flattener->nodes.items[graph->outputs[i]]);
        node->value = smi_value_retain(cut->outputs[i]);
        for (uint32_t place = node->first_host; place; place = handle_at(device, place)->next_host)
            smi_cut_add_host(device, cut, handle_at(device, place), i);
    }
    smi_flatten_drop_idle_rules(flattener, &device->nodes);
    for (uint32_t i = 0; i < graph->output_count; i++) {
        smi_node *node = flattener->nodes.items[graph->outputs[i]];
        if (i < cut->trace->flat->output_count || node->flags & SMI_NODE_BARRIER)
            drop_untracked_history(device, node);
        smi_node_release(&device->nodes, node);
    }
}

static sm_status cut_trace(sm_device *device, sm_cause cause, sm_graph *trace) {
    /* An early cut is synced at once, so it can as well be hashed here, for speculation. */
    bool early = cause == SM_CAUSE_READ || cause == SM_CAUSE_SYNC;
    if (early)
        SMI_TRY(smi_growth_admit_read(device));
    sm_hash hash = early ? hash_trace(device, trace) : (sm_hash){0, 0};
    smi_graph *widened = NULL;
    if (early && smi_speculation_add_outputs(device, hash, trace->flat))
        SMI_TRY(smi_graph_snapshot(&device->flattener.writer, &widened));
    smi_cut *cut;
    sm_status status = smi_cut_create(device, cause, trace, widened ? widened : trace->flat,
                                      count_hosts(device, trace->flat), &cut);
    smi_graph_release(widened);
    SMI_TRY(status);
    cut->hash = hash;
    cut->has_hash = early;
    smi_speculation_learn(device, cut->graph);
    if (early)
        smi_speculation_remember(device, hash, cut->graph, trace->flat->output_count);
    attach_to_nodes(device, cut);
    smi_effects_drop_cut(device);
    smi_cut_append(device, cut);
    return SM_OK;
}

/* Makes a waiting cut of what the flattener holds. */
static sm_status close_cut(sm_device *device, sm_cause cause) {
    SMI_TRY(device->flattener.writer.status);
    if (device->flattener.writer.outputs.count == 0)
        return SM_OK;
    sm_graph *trace;
    SMI_TRY(smi_cut_trace(device, &trace));
    sm_status status = cut_trace(device, cause, trace);
    smi_graph_handle_release(trace);
    return status;
}

sm_status smi_cut_nodes(sm_device *device, sm_cause cause, size_t count, smi_node *const *nodes) {
    uint64_t start = smi_observe_start();
    smi_cut_flatten_nodes(device, count, nodes);
    SMI_TRY(close_cut(device, cause));
    for (size_t i = 0; i < count; i++)
        drop_untracked_history(device, smi_node_resolve(nodes[i]));
    smi_observe_span(device, "cut", device->step, start);
    return SM_OK;
}

sm_status smi_cut_effects(sm_device *device, sm_cause cause) {
    flatten_nodes(device, device->effects.count, 0, NULL);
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
    uint64_t start = smi_observe_start();
    smi_cut_flatten_step(device);
    SMI_TRY(close_cut(device, SM_CAUSE_MARK));
    for (smi_handle *handle = NULL; (handle = smi_handle_next_live(device, handle));)
        end_history(device, handle);
    device->early_reads.count = 0;
    device->bytes_at_mark = smi_counter_get(&device->counters, SMI_COUNTER_BYTES_IN_USE);
    device->intake = (smi_intake){0};
    device->mark_serial = device->nodes.last_serial;
    smi_observe_span(device, "mark", device->step, start);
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
    smi_graph_handle_release(cut->trace);
    smi_graph_release(cut->graph);
    smi_free(cut);
}
