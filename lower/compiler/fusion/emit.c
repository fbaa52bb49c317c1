/* Turns each group's uses into a kernel: loop instructions, and the operands of its op. */
#include "lower/compiler/fusion/emit.h"

#include "lower/compiler/fusion/plan_writer.h"

#include <string.h>

/* The most instructions that one use becomes: a gather has eight for each of its axes. */
enum { MAX_INSTRUCTIONS_PER_USE = 8 * SM_MAX_RANK + 2 };

typedef struct {
    const smi_grouping *grouping;
    const smi_graph *graph;
    const smi_traits *traits;
    smi_plan_writer writer;
    smi_use *uses;
    /* The kernel being written. Room is reserved ahead, so that appending cannot fail. */
    const smi_group *group;
    uint32_t source; /* given to each new instruction */
    smi_box box;     /* the group's, with only the accesses that instructions name */
    SMI_VECTOR(smi_access) accesses;
    SMI_VECTOR(smi_instruction) instructions;
    SMI_VECTOR(smi_strided) operands; /* and then the results */
} emitter;

static sm_status reserve(emitter *out) {
    bool reserved = smi_vector_reserve(&out->instructions, MAX_INSTRUCTIONS_PER_USE) &&
                    smi_vector_reserve(&out->operands, 1);
    return reserved ? smi_plan_writer_reserve(&out->writer) : SM_ERROR_MEMORY;
}

static uint32_t append(emitter *out, smi_instruction instruction) {
    if (instruction.operand_count > 0)
        instruction.node = smi_name_node(&out->writer, out->source);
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
        uint32_t index = out->uses[*indices++].instruction;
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
                                         .argument = smi_name_buffer(&out->writer, source, false),
                                         .access = links[0]});
}

/* Points a load or a store at the window of a dynamic slice or update. */
static void address_window(emitter *out, uint32_t position, smi_instruction *instruction) {
    smi_location location;
    smi_locate_window(out->graph, out->traits, position, &location);
    instruction->argument =
        smi_name_buffer(&out->writer, location.stored, instruction->kind == SMI_LOOP_STORE);
    instruction->window = smi_name_window(&out->writer, &location, instruction->argument);
}

static uint32_t leaf(emitter *out, const smi_graph_node *node, uint32_t access) {
    sm_dtype dtype = node->type.dtype;
    if (node->op == SMI_OP_CONSTANT)
        return constant(out, dtype, (uint64_t)node->attributes[0]);
    if (node->op == SMI_OP_SCALAR)
        return append(out, (smi_instruction){.kind = SMI_LOOP_SCALAR,
                                             .dtype = dtype,
                                             .argument = smi_name_scalar(
                                                 &out->writer, (uint32_t)node->attributes[0])});
    return append(out, (smi_instruction){.kind = SMI_LOOP_INDEX, .dtype = dtype, .access = access});
}

static uint32_t load_old_region(emitter *out, sm_dtype dtype) {
    const smi_group *group = out->group;
    smi_instruction load = {.kind = SMI_LOOP_LOAD,
                            .dtype = dtype,
                            .argument = smi_name_buffer(&out->writer, group->part.node, false),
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
        instruction.argument = smi_name_buffer(&out->writer, use->node, false);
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
    if (op_class == SMI_CLASS_VIEW || node.op == SMI_OP_CONCATENATE)
        return out->uses[links[0]].instruction;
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
        instruction.operands[i] = out->uses[links[i]].instruction;
    bool takes_halves =
        node.op == SMI_OP_CONVERT || node.op == SMI_OP_BITCAST || node.op == SMI_OP_SELECT;
    return takes_halves ? append(out, instruction) : append_widened(out, instruction);
}

static sm_status store(emitter *out, uint32_t use, uint32_t node, uint32_t access, bool in_window) {
    SMI_TRY(reserve(out));
    out->source = smi_graph_source(out->graph, node);
    smi_instruction instruction = {.kind = SMI_LOOP_STORE,
                                   .dtype = smi_graph_type(out->graph, node).dtype,
                                   .operand_count = 1,
                                   .operands = {out->uses[use].instruction},
                                   .argument = smi_name_buffer(&out->writer, node, true),
                                   .access = access};
    if (in_window)
        address_window(out, node, &instruction);
    append(out, instruction);
    return SM_OK;
}

static sm_status write_instructions(emitter *out) {
    const smi_group *group = out->group;
    const smi_use *uses = out->uses;
    for (uint32_t use = group->first_use; use != SMI_NONE; use = uses[use].next_of_group) {
        SMI_TRY(reserve(out));
        out->source = smi_graph_source(out->graph, uses[use].node);
        out->uses[use].instruction = evaluate(out, &uses[use]);
    }
    for (uint32_t use = group->first_use; use != SMI_NONE; use = uses[use].next_of_group)
        if (uses[use].stored)
            SMI_TRY(store(out, use, uses[use].node, uses[use].access, false));
    if (group->part.node != SMI_NO_NODE)
        SMI_TRY(store(out, group->part.use, group->part.node, group->part.access,
                      group->part.in_window));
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

/* Whether the loads from each buffer are evenly spaced. Bundles that are share a kernel as it is.
 * Others do only if each load's offset is in the command. */
static bool loads_evenly(const emitter *out) {
    int64_t offset = 0, step = 0;
    uint32_t argument = SMI_NONE, run = 0;
    for (size_t i = 0; i < out->instructions.count; i++) {
        const smi_instruction *load = &out->instructions.items[i];
        if (load->kind != SMI_LOOP_LOAD)
            continue;
        int64_t next = smi_box_access(&out->group->box, load->access).offset;
        run = load->argument == argument ? run + 1 : 0;
        if (run > 1 && next - offset != step)
            return false;
        argument = load->argument;
        step = next - offset;
        offset = next;
    }
    return true;
}

/* Keeps the accesses that are named, and as few axes as those need. */
static sm_status shrink_box(emitter *out) {
    const smi_group *group = out->group;
    smi_domain domain = smi_box_domain(&group->box);
    SMI_TRY(smi_box_reset(&out->box, &domain));
    if (group->is_bundle && !loads_evenly(out))
        SMI_TRY(
            smi_plan_writer_allow_displacements(&out->writer, (uint32_t)out->instructions.count));
    bool reduces = false;
    for (size_t i = 0; i < out->instructions.count; i++) {
        smi_instruction *instruction = &out->instructions.items[i];
        reduces = reduces || instruction->kind == SMI_LOOP_REDUCE;
        if (!smi_instruction_has_access(instruction))
            continue;
        smi_access access = smi_box_access(&group->box, instruction->access);
        if ((instruction->kind == SMI_LOOP_LOAD || instruction->kind == SMI_LOOP_STORE) &&
            instruction->window == SMI_NO_WINDOW)
            instruction->displacement = smi_name_displacement(&out->writer, instruction->argument,
                                                              instruction->dtype, &access.offset);
        SMI_TRY(smi_box_intern(&out->box, &access, &instruction->access));
    }
    if (group->operation != SMI_NO_NODE)
        out->box.row_axes = column_axes(&domain, smi_graph_type(out->graph, group->operation));
    else if (!reduces)
        out->box.row_axes = 0;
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
    if (out->instructions.count != 2 || load->kind != SMI_LOOP_LOAD || out->box.access_count != 1)
        return false;
    smi_domain domain = smi_box_domain(&out->box);
    size_t points = (size_t)smi_domain_size(&domain);
    return smi_plan_writer_has_pair(&out->writer, points * sm_dtype_size(load->dtype));
}

static sm_status write_loop(emitter *out, smi_kernel *kernel) {
    SMI_TRY(write_instructions(out));
    SMI_TRY(shrink_box(out));
    if (is_copy(out)) {
        kernel->kind = SMI_KERNEL_COPY;
        return SM_OK;
    }
    out->accesses.count = 0;
    for (uint32_t i = 0; i < out->box.access_count; i++)
        if (!smi_vector_push(&out->accesses, smi_box_access(&out->box, i)))
            return SM_ERROR_MEMORY;
    smi_domain domain = smi_box_domain(&out->box);
    smi_loop *loop = &kernel->loop;
    loop->rank = domain.rank;
    memcpy(loop->extents, domain.extents, sizeof loop->extents);
    loop->row_axes = domain.row_axes;
    loop->instruction_count = (uint32_t)out->instructions.count;
    loop->access_count = out->box.access_count;
    loop->instructions = out->instructions.items;
    loop->accesses = out->accesses.items;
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
    kernel->node = smi_name_node(&out->writer, smi_graph_source(out->graph, position));
    kernel->attribute_count = node.attribute_count;
    for (int i = 0; i < node.attribute_count; i++)
        kernel->attributes[i] = node.attributes[i];
    smi_graph_range values = written_values(out, position);
    for (uint32_t i = scatters; i < node.operand_count; i++) {
        SMI_TRY(reserve(out));
        smi_location location;
        smi_locate_operand(out->graph, out->traits, &node, i, &location);
        smi_strided *operand = &out->operands.items[out->operands.count++];
        *operand = strided(smi_name_buffer(&out->writer, location.stored, false),
                           smi_graph_type(out->graph, location.stored).dtype, &location.map);
        operand->window = (uint16_t)smi_name_window(&out->writer, &location, operand->argument);
        if (operand->window == SMI_NO_WINDOW)
            operand->displacement = (uint16_t)smi_name_displacement(
                &out->writer, operand->argument, operand->dtype, &operand->offset);
    }
    SMI_TRY(reserve(out));
    if (scatters)
        smi_name_buffer(&out->writer, position, false);
    kernel->operand_count = (int)out->operands.count;
    kernel->result_count = (int)(values.end - values.first);
    for (uint32_t value = values.first; value < values.end; value++) {
        SMI_TRY(reserve(out));
        smi_map map;
        smi_look_through_views(out->graph, out->traits, value, &map);
        uint32_t result =
            kernel->kind == SMI_KERNEL_OPAQUE ? smi_name_buffer(&out->writer, value, true) : 0;
        out->operands.items[out->operands.count++] =
            strided(result, smi_graph_type(out->graph, value).dtype, &map);
    }
    return SM_OK;
}

static sm_status write_copy(emitter *out, smi_kernel *kernel) {
    uint32_t update = out->group->part.node;
    kernel->kind = SMI_KERNEL_COPY;
    SMI_TRY(reserve(out));
    smi_name_buffer(&out->writer, smi_graph_at(out->graph, update).operands[0], false);
    smi_name_buffer(&out->writer, update, true);
    return SM_OK;
}

static sm_status write_command(emitter *out, const smi_group *group) {
    out->group = group;
    out->instructions.count = out->operands.count = 0;
    smi_kernel kernel = {.kind = SMI_KERNEL_LOOP};
    if (group->operation != SMI_NO_NODE)
        SMI_TRY(write_operation(out, &kernel));
    if (kernel.kind != SMI_KERNEL_OPAQUE)
        SMI_TRY(group->box.access_count > 0 ? write_loop(out, &kernel) : write_copy(out, &kernel));
    kernel.operands = out->operands.items;
    kernel.results = kernel.operands + kernel.operand_count;
    return smi_plan_writer_add_command(&out->writer, &kernel);
}

static sm_status write_commands(emitter *out, smi_grouping *grouping) {
    SMI_TRY(smi_plan_writer_begin(&out->writer, grouping->groups.count));
    while (grouping->groups.count > 0) {
        SMI_TRY(write_command(out, &grouping->groups.items[grouping->groups.count - 1]));
        SMI_TRY(smi_group_drop_last(grouping));
    }
    return smi_plan_writer_finish(&out->writer);
}

sm_status smi_emit(smi_grouping *grouping, uint32_t max_displacements, smi_plan *plan) {
    emitter out = {grouping, grouping->graph, grouping->traits,
                   .writer = {plan, grouping->graph, grouping->traits, max_displacements},
                   .uses = grouping->uses.items};
    sm_status status = write_commands(&out, grouping);
    smi_plan_writer_free(&out.writer);
    smi_box_free(&out.box);
    smi_vector_free(&out.accesses);
    smi_vector_free(&out.instructions);
    smi_vector_free(&out.operands);
    return status;
}
