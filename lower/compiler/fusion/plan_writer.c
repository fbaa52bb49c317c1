/* The lists of all commands grow end to end in the plan. */
#include "lower/compiler/fusion/plan_writer.h"

#include "lower/plan/kernel_table.h"

#define NO_SLOT UINT32_MAX

/* The most buffers that one use or operand names: a window has its own, and one for each start. */
enum { MAX_BUFFERS_PER_USE = 1 + SM_MAX_RANK };

typedef struct smi_node_storage {
    uint32_t slot;
    uint32_t argument; /* in the last command to name it */
    /* Of a dynamic slice or update: the last command to have its window, counted from 1, and the
     * window's number there. */
    uint32_t window_command, window;
} node_storage;

sm_status smi_plan_writer_begin(smi_plan_writer *writer, size_t command_count) {
    writer->storage = smi_allocate(writer->graph->node_count, sizeof *writer->storage);
    writer->plan->commands = smi_allocate_zeroed(command_count, sizeof *writer->plan->commands);
    if (!writer->storage || !writer->plan->commands)
        return SM_ERROR_MEMORY;
    for (uint32_t position = 0; position < writer->graph->node_count; position++)
        writer->storage[position] = (node_storage){.slot = NO_SLOT};
    return SM_OK;
}

void smi_plan_writer_free(smi_plan_writer *writer) {
    smi_free(writer->storage);
    smi_vector_free(&writer->slots);
    smi_vector_free(&writer->windows);
}

sm_status smi_plan_writer_reserve(smi_plan_writer *writer) {
    smi_plan *plan = writer->plan;
    bool reserved = smi_vector_reserve(&writer->slots, MAX_BUFFERS_PER_USE) &&
                    smi_vector_reserve(&writer->windows, 1) &&
                    smi_vector_reserve(&plan->arguments, MAX_BUFFERS_PER_USE) &&
                    smi_vector_reserve(&plan->scalars, MAX_BUFFERS_PER_USE) &&
                    smi_vector_reserve(&plan->nodes, MAX_BUFFERS_PER_USE + 1) &&
                    smi_vector_reserve(&plan->displacements, writer->max_displacements + 1);
    return reserved ? SM_OK : SM_ERROR_MEMORY;
}

static uint32_t argument_count(const smi_plan_writer *writer) {
    return (uint32_t)(writer->plan->arguments.count - writer->first_argument);
}

static smi_slot slot_for(const smi_plan_writer *writer, uint32_t position) {
    smi_graph_node node = smi_graph_at(writer->graph, position);
    uint32_t output = writer->traits[position].output;
    size_t bytes = smi_type_bytes(node.type);
    if (node.op == SMI_OP_INPUT)
        return (smi_slot){SMI_SPACE_INPUT, (uint32_t)node.attributes[0], 0, bytes};
    if (output != SMI_NO_NODE)
        return (smi_slot){SMI_SPACE_OUTPUT, output, 0, bytes};
    return (smi_slot){SMI_SPACE_WORKSPACE, 0, 0, bytes, writer->traits[position].is_running_sum};
}

uint32_t smi_name_buffer(smi_plan_writer *writer, uint32_t position, bool writes) {
    node_storage *own = &writer->storage[position];
    if (own->slot == NO_SLOT) {
        own->slot = (uint32_t)writer->slots.count;
        writer->slots.items[writer->slots.count++] = slot_for(writer, position);
    }
    smi_argument *arguments = writer->plan->arguments.items + writer->first_argument;
    uint32_t count = argument_count(writer);
    if (own->argument >= count || arguments[own->argument].slot != own->slot) {
        own->argument = count;
        arguments[count] = (smi_argument){.slot = own->slot};
        writer->plan->arguments.count++;
    }
    smi_argument *argument = &arguments[own->argument];
    *(writes ? &argument->writes : &argument->reads) = true;
    return own->argument;
}

uint32_t smi_name_scalar(smi_plan_writer *writer, uint32_t number) {
    smi_plan *plan = writer->plan;
    plan->scalars.items[plan->scalars.count] = number;
    return (uint32_t)(plan->scalars.count++ - writer->first_scalar);
}

uint32_t smi_name_node(smi_plan_writer *writer, uint32_t source) {
    smi_plan *plan = writer->plan;
    if (plan->nodes.count == writer->first_node ||
        plan->nodes.items[plan->nodes.count - 1] != source)
        plan->nodes.items[plan->nodes.count++] = source;
    return (uint32_t)(plan->nodes.count - 1 - writer->first_node);
}

sm_status smi_plan_writer_allow_displacements(smi_plan_writer *writer, uint32_t count) {
    writer->extra_displacements = writer->max_displacements > 0 ? count : 0;
    size_t most = (size_t)writer->max_displacements + writer->extra_displacements;
    return smi_vector_reserve(&writer->plan->displacements, most + 1) ? SM_OK : SM_ERROR_MEMORY;
}

uint32_t smi_name_displacement(smi_plan_writer *writer, uint32_t argument, sm_dtype dtype,
                               int64_t *offset) {
    if (*offset == 0)
        return SMI_NO_DISPLACEMENT;
    smi_displacement wanted = {argument, (size_t)*offset * sm_dtype_size(dtype)};
    smi_displacement *own = writer->plan->displacements.items + writer->first_displacement;
    uint32_t count = (uint32_t)(writer->plan->displacements.count - writer->first_displacement),
             at = 0;
    while (at < count && (own[at].argument != argument || own[at].bytes != wanted.bytes))
        at++;
    if (at == writer->max_displacements + writer->extra_displacements) {
        while (at > 0 && own[at - 1].argument != argument)
            at--;
        if (at > 0)
            *offset -= (int64_t)(own[at - 1].bytes / sm_dtype_size(dtype));
        return at;
    }
    own[at] = wanted;
    writer->plan->displacements.count += at == count;
    *offset = 0;
    return at + 1;
}

uint32_t smi_name_window(smi_plan_writer *writer, const smi_location *location, uint32_t argument) {
    if (location->window_node == SMI_NO_NODE)
        return SMI_NO_WINDOW;
    node_storage *own = &writer->storage[location->window_node];
    if (own->window_command == writer->plan->command_count + 1)
        return own->window;
    smi_window *window = &writer->windows.items[writer->windows.count++];
    *window = location->window;
    window->argument = argument;
    for (int i = 0; i < window->start_count; i++) {
        smi_window_start *start = &window->starts[i];
        start->number = start->is_scalar ? smi_name_scalar(writer, start->number)
                                         : smi_name_buffer(writer, start->number, false);
        start->node = smi_name_node(writer, start->node);
    }
    own->window_command = writer->plan->command_count + 1;
    return own->window = (uint32_t)writer->windows.count;
}

bool smi_plan_writer_has_pair(const smi_plan_writer *writer, size_t bytes) {
    const smi_argument *arguments = writer->plan->arguments.items + writer->first_argument;
    return argument_count(writer) == 2 && writer->windows.count == 0 &&
           writer->plan->displacements.count == writer->first_displacement &&
           writer->slots.items[arguments[0].slot].bytes == bytes &&
           writer->slots.items[arguments[1].slot].bytes == bytes;
}

sm_status smi_plan_writer_add_command(smi_plan_writer *writer, smi_kernel *kernel) {
    smi_plan *plan = writer->plan;
    smi_command *command = &plan->commands[plan->command_count++];
    command->argument_count = argument_count(writer);
    kernel->windows = writer->windows.items;
    kernel->window_count = (uint32_t)writer->windows.count;
    kernel->scalar_count = (uint32_t)(plan->scalars.count - writer->first_scalar);
    kernel->node_count = (uint32_t)(plan->nodes.count - writer->first_node);
    kernel->displacement_count = (uint32_t)(plan->displacements.count - writer->first_displacement);
    writer->windows.count = 0;
    writer->extra_displacements = 0;
    writer->first_argument = plan->arguments.count;
    writer->first_scalar = plan->scalars.count;
    writer->first_node = plan->nodes.count;
    writer->first_displacement = plan->displacements.count;
    return smi_plan_set_kernel(plan, command, kernel);
}

/* Points each command at its part of the plan's lists, now that those no longer move. */
sm_status smi_plan_writer_finish(smi_plan_writer *writer) {
    smi_plan *plan = writer->plan;
    plan->slots = writer->slots.items;
    plan->slot_count = (uint32_t)writer->slots.count;
    writer->slots.items = NULL;
    if (!smi_vector_trim(&plan->arguments) || !smi_vector_trim(&plan->scalars) ||
        !smi_vector_trim(&plan->nodes) || !smi_vector_trim(&plan->displacements))
        return SM_ERROR_MEMORY;
    smi_argument *arguments = plan->arguments.items;
    smi_displacement *displacements = plan->displacements.items;
    const uint32_t *scalars = plan->scalars.items, *nodes = plan->nodes.items;
    for (uint32_t number = 0; number < plan->command_count; number++) {
        smi_command *command = &plan->commands[number];
        command->arguments = arguments;
        command->scalars = scalars;
        command->nodes = nodes;
        command->displacements = displacements;
        displacements += command->kernel->displacement_count;
        arguments += command->argument_count;
        scalars += command->kernel->scalar_count;
        nodes += command->kernel->node_count;
    }
    return SM_OK;
}
