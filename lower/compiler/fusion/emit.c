/* Turns each group's uses into loop instructions, and gives each stored node a slot. */
#include "lower/compiler/fusion/emit.h"

#include "lower/plan/kernel_table.h"

#include <string.h>

/* The most instructions that one use becomes: a gather has eight for each of its axes. */
enum { MAX_INSTRUCTIONS_PER_USE = 8 * SM_MAX_RANK + 2 };

/* The most buffers that one use or operand names: a window has its own, and one for each start. */
enum { MAX_BUFFERS_PER_USE = 1 + SM_MAX_RANK };

typedef struct {
    uint32_t slot;
    uint32_t argument; /* in the last command to name it */
    /* Of a dynamic slice or update: the last command to have its window, counted from 1, and the
     * window's number there. */
    uint32_t window_command, window;
} buffer;

typedef struct {
    smi_plan *plan;
    const smi_grouping *grouping;
    const smi_graph *graph;
    const smi_traits *traits;
    uint32_t max_displacements;
    buffer *buffers;   /* by node */
    uint32_t *results; /* the instruction that yields each use */
    SMI_VECTOR(smi_slot) slots;
    /* The command being written. Room is reserved ahead, so that appending cannot fail. */
    const smi_group *group;
    uint32_t source; /* given to each new instruction */
    smi_box box;     /* the group's, with only the accesses that instructions name */
    SMI_VECTOR(smi_instruction) instructions;
    SMI_VECTOR(smi_argument) arguments;
    SMI_VECTOR(smi_window) windows;
    SMI_VECTOR(smi_strided) operands;                    /* and then the results */
    size_t first_scalar, first_node, first_displacement; /* in the plan's lists */
} emitter;

static sm_status reserve(emitter *out) {
    bool reserved = smi_vector_reserve(&out->instructions, MAX_INSTRUCTIONS_PER_USE) &&
                    smi_vector_reserve(&out->arguments, MAX_BUFFERS_PER_USE) &&
                    smi_vector_reserve(&out->slots, MAX_BUFFERS_PER_USE) &&
                    smi_vector_reserve(&out->windows, 1) && smi_vector_reserve(&out->operands, 1) &&
                    smi_vector_reserve(&out->plan->scalars, MAX_BUFFERS_PER_USE) &&
                    smi_vector_reserve(&out->plan->nodes, MAX_BUFFERS_PER_USE + 1);
    return reserved ? SM_OK : SM_ERROR_MEMORY;
}

static smi_slot slot_for(const emitter *out, uint32_t position) {
    smi_graph_node node = smi_graph_at(out->graph, position);
    uint32_t output = out->traits[position].output;
    size_t bytes = smi_type_bytes(node.type);
    if (node.op == SMI_OP_INPUT)
        return (smi_slot){SMI_SPACE_INPUT, (uint32_t)node.attributes[0], 0, bytes};
    if (output != SMI_NO_NODE)
        return (smi_slot){SMI_SPACE_OUTPUT, output, 0, bytes};
    return (smi_slot){SMI_SPACE_WORKSPACE, 0, 0, bytes, out->traits[position].is_running_sum};
}

static uint32_t argument_for(emitter *out, uint32_t position, bool writes) {
    buffer *own = &out->buffers[position];
    if (own->slot == SMI_NONE) {
        own->slot = (uint32_t)out->slots.count;
        out->slots.items[out->slots.count++] = slot_for(out, position);
    }
    if (own->argument >= out->arguments.count ||
        out->arguments.items[own->argument].slot != own->slot) {
        own->argument = (uint32_t)out->arguments.count++;
        out->arguments.items[own->argument] = (smi_argument){.slot = own->slot};
    }
    smi_argument *argument = &out->arguments.items[own->argument];
    *(writes ? &argument->writes : &argument->reads) = true;
    return own->argument;
}

/* These two add to the lists of the command being written, and return the place there. */
static uint32_t scalar_for(emitter *out, uint32_t number) {
    smi_plan *plan = out->plan;
    plan->scalars.items[plan->scalars.count] = number;
    return (uint32_t)(plan->scalars.count++ - out->first_scalar);
}

static uint32_t node_for(emitter *out, uint32_t source) {
    smi_plan *plan = out->plan;
    if (plan->nodes.count == out->first_node || plan->nodes.items[plan->nodes.count - 1] != source)
        plan->nodes.items[plan->nodes.count++] = source;
    return (uint32_t)(plan->nodes.count - 1 - out->first_node);
}

/* Moves an offset into the command's displacements, if there is room, and returns its number. */
static uint32_t displace(emitter *out, uint32_t argument, sm_dtype dtype, int64_t *offset) {
    if (*offset == 0)
        return SMI_NO_DISPLACEMENT;
    smi_displacement wanted = {argument, (size_t)*offset * sm_dtype_size(dtype)};
    smi_displacement *own = out->plan->displacements.items + out->first_displacement;
    uint32_t count = (uint32_t)(out->plan->displacements.count - out->first_displacement), at = 0;
    while (at < count && (own[at].argument != argument || own[at].bytes != wanted.bytes))
        at++;
    if (at == out->max_displacements)
        return SMI_NO_DISPLACEMENT;
    own[at] = wanted;
    out->plan->displacements.count += at == count;
    *offset = 0;
    return at + 1;
}

/* The number of a location's window in the command being written. */
static uint32_t window_for(emitter *out, const smi_location *location, uint32_t argument) {
    if (location->window_node == SMI_NO_NODE)
        return SMI_NO_WINDOW;
    buffer *own = &out->buffers[location->window_node];
    if (own->window_command == out->plan->command_count)
        return own->window;
    smi_window *window = &out->windows.items[out->windows.count++];
    *window = location->window;
    window->argument = argument;
    for (int i = 0; i < window->start_count; i++) {
        smi_window_start *start = &window->starts[i];
        start->number = start->is_scalar ? scalar_for(out, start->number)
                                         : argument_for(out, start->number, false);
        start->node = node_for(out, start->node);
    }
    own->window_command = out->plan->command_count;
    return own->window = (uint32_t)out->windows.count;
}

static uint32_t append(emitter *out, smi_instruction instruction) {
    if (instruction.operand_count > 0)
        instruction.node = node_for(out, out->source);
    out->instructions.items[out->instructions.count] = instruction;
    return (uint32_t)out->instructions.count++;
}

static uint32_t constant(emitter *out, sm_dtype dtype, uint64_t bits) {
    return append(out, (smi_instruction){.kind = SMI_LOOP_CONSTANT, .dtype = dtype, .bits = bits});
}

static uint32_t binary(emitter *out, smi_op op, sm_dtype dtype, uint32_t a, uint32_t b) {
    return append(out, (smi_instruction){SMI_LOOP_COMPUTE, op, dtype, 2, {a, b}});
}

static uint32_t convert(emitter *out, uint32_t value, sm_dtype dtype) {
    if (out->instructions.items[value].dtype == dtype)
        return value;
    return append(out, (smi_instruction){SMI_LOOP_COMPUTE, SMI_OP_CONVERT, dtype, 1, {value}});
}

/* Appends an instruction that works in f32 where it has half types. */
static uint32_t append_widened(emitter *out, smi_instruction instruction) {
    sm_dtype dtype = instruction.dtype;
    instruction.dtype = smi_computed_dtype(dtype);
    for (int i = 0; i < instruction.operand_count; i++) {
        uint32_t *operand = &instruction.operands[i];
        *operand =
            convert(out, *operand, smi_computed_dtype(out->instructions.items[*operand].dtype));
    }
    return convert(out, append(out, instruction), dtype);
}

static uint32_t gather(emitter *out, const smi_graph_node *node, const uint32_t *links) {
    smi_map map;
    uint32_t source = smi_look_through_views(out->graph, out->traits, node->operands[0], &map);
    uint32_t offset = constant(out, SM_I64, 0);
    uint32_t zero = offset;
    uint32_t valid = SMI_NONE;
    const uint32_t *indices = links + 1;
    for (int axis = 0; axis < map.rank; axis++) {
        if (!smi_axes_has((smi_axes)node->attributes[0], axis))
            continue;
        uint32_t index = out->results[*indices++];
        uint32_t length = constant(out, SM_I64, (uint64_t)map.dims[axis]);
        uint32_t above = binary(out, SMI_OP_LESS_EQUAL, SM_BOOL, zero, index);
        uint32_t below = binary(out, SMI_OP_LESS, SM_BOOL, index, length);
        uint32_t inside = binary(out, SMI_OP_AND, SM_BOOL, above, below);
        valid = valid == SMI_NONE ? inside : binary(out, SMI_OP_AND, SM_BOOL, valid, inside);
        if (map.strides[axis] != 1)
            index = binary(out, SMI_OP_MULTIPLY, SM_I64, index,
                           constant(out, SM_I64, (uint64_t)map.strides[axis]));
        offset = offset == zero ? index : binary(out, SMI_OP_ADD, SM_I64, offset, index);
    }
    if (valid == SMI_NONE)
        valid = constant(out, SM_BOOL, 1);
    return append(out, (smi_instruction){.kind = SMI_LOOP_GATHER,
                                         .dtype = node->type.dtype,
                                         .operand_count = 2,
                                         .operands = {offset, valid},
                                         .argument = argument_for(out, source, false),
                                         .access = links[0]});
}

/* Points a load or a store at the window of a dynamic slice or update. */
static void address_window(emitter *out, uint32_t position, smi_instruction *instruction) {
    smi_location location;
    smi_locate_window(out->graph, out->traits, position, &location);
    instruction->argument = argument_for(out, location.stored, instruction->kind == SMI_LOOP_STORE);
    instruction->window = window_for(out, &location, instruction->argument);
}

static uint32_t leaf(emitter *out, const smi_graph_node *node, uint32_t access) {
    sm_dtype dtype = node->type.dtype;
    if (node->op == SMI_OP_CONSTANT)
        return constant(out, dtype, (uint64_t)node->attributes[0]);
    if (node->op == SMI_OP_SCALAR)
        return append(
            out, (smi_instruction){.kind = SMI_LOOP_SCALAR,
                                   .dtype = dtype,
                                   .argument = scalar_for(out, (uint32_t)node->attributes[0])});
    return append(out, (smi_instruction){.kind = SMI_LOOP_INDEX, .dtype = dtype, .access = access});
}

static uint32_t load_old_region(emitter *out, sm_dtype dtype) {
    const smi_group *group = out->group;
    smi_instruction load = {.kind = SMI_LOOP_LOAD,
                            .dtype = dtype,
                            .argument = argument_for(out, group->part.node, false),
                            .access = group->part.access};
    if (group->part.in_window)
        address_window(out, group->part.node, &load);
    return append(out, load);
}

static uint32_t evaluate(emitter *out, const smi_use *use) {
    smi_graph_node node = smi_graph_at(out->graph, use->node);
    smi_op_class op_class = smi_ops[node.op].op_class;
    smi_instruction instruction = {.dtype = node.type.dtype};
    if (use->is_old_region)
        return load_old_region(out, node.type.dtype);
    if (!use->computed) {
        instruction.kind = SMI_LOOP_LOAD;
        instruction.argument = argument_for(out, use->node, false);
        instruction.access = use->access;
        return append(out, instruction);
    }
    if (op_class == SMI_CLASS_LEAF)
        return leaf(out, &node, use->access);
    if (smi_is_contraction(node.op)) {
        instruction.kind = SMI_LOOP_PRODUCT;
        return append_widened(out, instruction);
    }
    const uint32_t *links = out->grouping->links.items + use->links;
    if (op_class == SMI_CLASS_VIEW)
        return out->results[links[0]];
    if (node.op == SMI_OP_GATHER)
        return gather(out, &node, links);
    if (node.op == SMI_OP_DYNAMIC_SLICE) {
        instruction.kind = SMI_LOOP_LOAD;
        instruction.access = links[0];
        address_window(out, use->node, &instruction);
        return append(out, instruction);
    }
    instruction.kind = op_class == SMI_CLASS_REDUCE ? SMI_LOOP_REDUCE : SMI_LOOP_COMPUTE;
    instruction.op = op_class == SMI_CLASS_REDUCE ? smi_op_combiner(node.op) : node.op;
    instruction.operand_count = (int)node.operand_count;
    for (uint32_t i = 0; i < node.operand_count; i++)
        instruction.operands[i] = out->results[links[i]];
    bool takes_halves =
        node.op == SMI_OP_CONVERT || node.op == SMI_OP_BITCAST || node.op == SMI_OP_SELECT;
    return takes_halves ? append(out, instruction) : append_widened(out, instruction);
}

static sm_status store(emitter *out, uint32_t use, uint32_t node, uint32_t access) {
    SMI_TRY(reserve(out));
    out->source = smi_graph_source(out->graph, node);
    append(out, (smi_instruction){.kind = SMI_LOOP_STORE,
                                  .dtype = smi_graph_type(out->graph, node).dtype,
                                  .operand_count = 1,
                                  .operands = {out->results[use]},
                                  .argument = argument_for(out, node, true),
                                  .access = access});
    return SM_OK;
}

static sm_status write_instructions(emitter *out) {
    const smi_group *group = out->group;
    const smi_use *uses = out->grouping->uses.items;
    for (uint32_t use = group->first_use; use != SMI_NONE; use = uses[use].next_of_group) {
        SMI_TRY(reserve(out));
        out->source = smi_graph_source(out->graph, uses[use].node);
        out->results[use] = evaluate(out, &uses[use]);
    }
    for (uint32_t use = group->first_use; use != SMI_NONE; use = uses[use].next_of_group)
        if (uses[use].stored)
            SMI_TRY(store(out, use, uses[use].node, uses[use].access));
    if (group->part.node != SMI_NO_NODE)
        SMI_TRY(store(out, group->part.use, group->part.node, group->part.access));
    if (group->part.in_window)
        address_window(out, group->part.node,
                       &out->instructions.items[out->instructions.count - 1]);
    return SM_OK;
}

/* The trailing axes that make up the last axis of a contraction. */
static smi_axes column_axes(const smi_domain *domain, smi_type product) {
    smi_axes axes = 0;
    int64_t columns = product.dims[product.rank - 1];
    for (int axis = domain->rank; columns > 1 && axis-- > 0; columns /= domain->extents[axis])
        axes |= 1U << axis;
    return axes;
}

/* Keeps the accesses that are named, and as few axes as those need. */
static sm_status shrink_box(emitter *out) {
    const smi_group *group = out->group;
    smi_domain *domain = &out->box.domain;
    *domain = group->box.domain;
    out->box.accesses.count = 0;
    bool reduces = false;
    for (size_t i = 0; i < out->instructions.count; i++) {
        smi_instruction *instruction = &out->instructions.items[i];
        reduces = reduces || instruction->kind == SMI_LOOP_REDUCE;
        if (!smi_instruction_has_access(instruction))
            continue;
        smi_access access = group->box.accesses.items[instruction->access];
        if ((instruction->kind == SMI_LOOP_LOAD || instruction->kind == SMI_LOOP_STORE) &&
            instruction->window == SMI_NO_WINDOW)
            instruction->displacement =
                displace(out, instruction->argument, instruction->dtype, &access.offset);
        SMI_TRY(smi_box_intern(&out->box, &access, &instruction->access));
    }
    if (group->operation != SMI_NO_NODE)
        domain->row_axes = column_axes(domain, smi_graph_type(out->graph, group->operation));
    else if (!reduces)
        domain->row_axes = 0;
    smi_box_coalesce(&out->box);
    return SM_OK;
}

static void annotate(smi_loop *loop) {
    for (uint32_t i = 0; i < loop->instruction_count; i++) {
        smi_instruction *instruction = &loop->instructions[i];
        for (int k = 0; k < instruction->operand_count; k++) {
            const smi_instruction *operand = &loop->instructions[instruction->operands[k]];
            instruction->varies |= operand->varies;
            instruction->stage = SMI_MAX(instruction->stage, operand->stage);
        }
        if (smi_instruction_has_access(instruction))
            instruction->varies |= smi_access_axes(&loop->accesses[instruction->access]);
        if (instruction->kind == SMI_LOOP_PRODUCT)
            instruction->varies = (1U << loop->rank) - 1;
        if (instruction->kind == SMI_LOOP_REDUCE) {
            instruction->varies &= ~loop->row_axes;
            instruction->stage++;
        }
    }
}

/* Whether the loop does nothing but move one whole buffer into another. */
static bool is_copy(const emitter *out) {
    const smi_instruction *load = out->instructions.items;
    if (out->instructions.count != 2 || load->kind != SMI_LOOP_LOAD ||
        out->box.accesses.count != 1 || out->windows.count > 0 ||
        out->plan->displacements.count > out->first_displacement)
        return false;
    const smi_argument *arguments = out->arguments.items;
    size_t bytes = (size_t)smi_domain_size(&out->box.domain) * sm_dtype_size(load->dtype);
    return out->slots.items[arguments[0].slot].bytes == bytes &&
           out->slots.items[arguments[1].slot].bytes == bytes;
}

static sm_status write_loop(emitter *out, smi_kernel *kernel) {
    SMI_TRY(write_instructions(out));
    SMI_TRY(shrink_box(out));
    if (is_copy(out)) {
        kernel->kind = SMI_KERNEL_COPY;
        return SM_OK;
    }
    smi_loop *loop = &kernel->loop;
    loop->rank = out->box.domain.rank;
    memcpy(loop->extents, out->box.domain.extents, sizeof loop->extents);
    loop->row_axes = out->box.domain.row_axes;
    loop->instruction_count = (uint32_t)out->instructions.count;
    loop->access_count = (uint32_t)out->box.accesses.count;
    loop->instructions = out->instructions.items;
    loop->accesses = out->box.accesses.items;
    annotate(loop);
    return SM_OK;
}

static smi_strided strided(uint32_t argument, sm_dtype dtype, const smi_map *map) {
    smi_strided view = {argument, dtype, map->rank, .offset = map->offset};
    memcpy(view.dims, map->dims, sizeof view.dims);
    memcpy(view.strides, map->strides, sizeof view.strides);
    return view;
}

/* An op writes all of its results, used or not, but for attention's log-sum-exp, which only a
 * gradient needs. */
static smi_graph_range written_values(const emitter *out, uint32_t position) {
    smi_graph_range values = smi_graph_values(out->graph, position);
    const smi_traits *last = &out->grouping->traits[values.end - 1];
    if (out->graph->heads[position].op == SMI_OP_ATTENTION_FORWARD && last->consumers == 0 &&
        last->output == SMI_NO_NODE)
        values.end--;
    return values;
}

static sm_status write_operation(emitter *out, smi_kernel *kernel) {
    uint32_t position = out->group->operation;
    smi_graph_node node = smi_graph_at(out->graph, position);
    bool scatters = smi_ops[node.op].op_class == SMI_CLASS_MOVE;
    kernel->kind = smi_is_contraction(node.op) ? SMI_KERNEL_CONTRACTION : SMI_KERNEL_OPAQUE;
    kernel->op = node.op;
    SMI_TRY(reserve(out));
    kernel->node = node_for(out, smi_graph_source(out->graph, position));
    kernel->attribute_count = node.attribute_count;
    for (int i = 0; i < node.attribute_count; i++)
        kernel->attributes[i] = node.attributes[i];
    smi_graph_range values = written_values(out, position);
    for (uint32_t i = scatters; i < node.operand_count; i++) {
        SMI_TRY(reserve(out));
        smi_location location;
        smi_locate_operand(out->graph, out->traits, &node, i, &location);
        smi_strided *operand = &out->operands.items[out->operands.count++];
        *operand = strided(argument_for(out, location.stored, false),
                           smi_graph_type(out->graph, location.stored).dtype, &location.map);
        operand->window = (uint16_t)window_for(out, &location, operand->argument);
        if (operand->window == SMI_NO_WINDOW)
            operand->displacement =
                (uint16_t)displace(out, operand->argument, operand->dtype, &operand->offset);
    }
    SMI_TRY(reserve(out));
    if (scatters)
        argument_for(out, position, false);
    kernel->operand_count = (int)out->operands.count;
    kernel->result_count = (int)(values.end - values.first);
    for (uint32_t value = values.first; value < values.end; value++) {
        SMI_TRY(reserve(out));
        smi_map map;
        smi_look_through_views(out->graph, out->traits, value, &map);
        uint32_t result = kernel->kind == SMI_KERNEL_OPAQUE ? argument_for(out, value, true) : 0;
        out->operands.items[out->operands.count++] =
            strided(result, smi_graph_type(out->graph, value).dtype, &map);
    }
    return SM_OK;
}

static sm_status write_command(emitter *out, const smi_group *group, smi_command *command) {
    smi_plan *plan = out->plan;
    out->group = group;
    out->instructions.count = out->arguments.count = out->windows.count = out->operands.count = 0;
    out->first_scalar = plan->scalars.count;
    out->first_node = plan->nodes.count;
    out->first_displacement = plan->displacements.count;
    if (!smi_vector_reserve(&plan->displacements, out->max_displacements + 1))
        return SM_ERROR_MEMORY;
    smi_kernel draft = {.kind = SMI_KERNEL_LOOP};
    if (group->operation != SMI_NO_NODE)
        SMI_TRY(write_operation(out, &draft));
    if (draft.kind != SMI_KERNEL_OPAQUE)
        SMI_TRY(write_loop(out, &draft));
    draft.operands = out->operands.items;
    draft.results = draft.operands + draft.operand_count;
    draft.windows = out->windows.items;
    draft.window_count = (uint32_t)out->windows.count;
    draft.scalar_count = (uint32_t)(plan->scalars.count - out->first_scalar);
    draft.node_count = (uint32_t)(plan->nodes.count - out->first_node);
    draft.displacement_count = (uint32_t)(plan->displacements.count - out->first_displacement);
    command->argument_count = (uint32_t)out->arguments.count;
    for (size_t i = 0; i < out->arguments.count; i++)
        if (!smi_vector_push(&plan->arguments, out->arguments.items[i]))
            return SM_ERROR_MEMORY;
    return smi_plan_set_kernel(plan, command, &draft);
}

/* Points each command at its part of the plan's lists, now that those no longer move. */
static sm_status share_out_lists(smi_plan *plan) {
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

static sm_status write_commands(emitter *out, smi_plan *plan) {
    const smi_grouping *grouping = out->grouping;
    out->buffers = smi_allocate(out->graph->node_count, sizeof *out->buffers);
    out->results = smi_allocate(grouping->uses.count, sizeof *out->results);
    plan->commands = smi_allocate_zeroed(grouping->groups.count, sizeof *plan->commands);
    if (!out->buffers || !out->results || !plan->commands)
        return SM_ERROR_MEMORY;
    for (uint32_t position = 0; position < out->graph->node_count; position++)
        out->buffers[position] = (buffer){SMI_NONE, SMI_NONE};
    for (size_t group = grouping->groups.count; group-- > 0;) {
        smi_command *command = &plan->commands[plan->command_count++];
        SMI_TRY(write_command(out, &grouping->groups.items[group], command));
    }
    return share_out_lists(plan);
}

sm_status smi_emit(const smi_grouping *grouping, uint32_t max_displacements, smi_plan *plan) {
    emitter out = {.plan = plan,
                   .grouping = grouping,
                   .graph = grouping->graph,
                   .traits = grouping->traits,
                   .max_displacements = max_displacements};
    sm_status status = write_commands(&out, plan);
    plan->slots = out.slots.items;
    plan->slot_count = (uint32_t)out.slots.count;
    smi_free(out.buffers);
    smi_free(out.results);
    smi_vector_free(&out.box.accesses);
    smi_vector_free(&out.instructions);
    smi_vector_free(&out.arguments);
    smi_vector_free(&out.windows);
    smi_vector_free(&out.operands);
    return status;
}
