/* Analyzes a loop before it is written: which axis its vectors run along, how each value is
 * held, and which values each pass over a row computes or loads from scratch. */
#include "lower/cpu/native/writer.h"

enum {
    /* With vectors across rows, the most positions that are streams of memory at one time. */
    SHORT_ROW = 16,
    /* A value that costs less than this to compute again is not worth a store and a load. */
    KEPT_COST = 4,
};

static smi_axes axes_of(const smi_axis_list *list) {
    smi_axes axes = 0;
    for (int at = 0; at < list->count; at++)
        axes |= 1U << list->axes[at];
    return axes;
}

static int64_t last_extent(const smi_loop *loop, const smi_axis_list *list) {
    return list->count ? loop->extents[list->axes[list->count - 1]] : 0;
}

static bool choose_form(smi_native_writer *writer) {
    const smi_layout *layout = &writer->program->layout;
    if (layout->transposed) /* the tile executor moves blocks, where a kernel would move lanes */
        return false;
    int64_t along = last_extent(writer->loop, &layout->positions);
    int64_t across = last_extent(writer->loop, &layout->rows);
    if (writer->program->reductions.count == 0) {
        writer->across = along < SMI_MIN(writer->lanes / 2, across);
    } else {
        writer->across = layout->stripes == 1;
        writer->staged = layout->positions.size > (writer->across ? SHORT_ROW : layout->block);
        /* A lane must stay with one stripe. */
        if (!writer->across &&
            (layout->across || (layout->positions.count > 1 && along % writer->lanes != 0)))
            return false;
    }
    const smi_axis_list *list = writer->across ? &layout->rows : &layout->positions;
    if (last_extent(writer->loop, list) < writer->lanes / 2)
        return false;
    writer->axis = list->axes[list->count - 1];
    return true;
}

static void bound(smi_native_facts *own, double least, double most) {
    own->bounded = least >= 0 && most <= INT32_MAX;
    own->least = own->bounded ? (int64_t)least : 0;
    own->most = own->bounded ? (int64_t)most : 0;
}

static void bound_access(const smi_loop *loop, const smi_access *access, smi_native_facts *own) {
    double least = (double)access->offset, most = least;
    for (int axis = 0; axis < loop->rank; axis++) {
        double reach = (double)access->strides[axis] * (double)(loop->extents[axis] - 1);
        *(reach < 0 ? &least : &most) += reach;
    }
    bound(own, least, most);
}

/* Coordinates are compared and added in 32 bits where they can be, which is twice as wide. */
static void find_bounds(const smi_native_writer *writer, const smi_instruction *instruction,
                        smi_native_facts *own) {
    if (instruction->kind == SMI_LOOP_CONSTANT)
        bound(own, (double)instruction->bits, (double)instruction->bits);
    if (instruction->kind == SMI_LOOP_INDEX)
        bound_access(writer->loop, &writer->loop->accesses[instruction->access], own);
    if (instruction->kind != SMI_LOOP_COMPUTE)
        return;
    const smi_native_facts *a = &writer->facts[instruction->operands[0]];
    const smi_native_facts *b =
        &writer->facts[instruction->operands[instruction->operand_count - 1]];
    if (!a->bounded || !b->bounded)
        return;
    if (instruction->op == SMI_OP_ADD)
        bound(own, (double)(a->least + b->least), (double)(a->most + b->most));
    else if (instruction->op == SMI_OP_MULTIPLY)
        bound(own, (double)(a->least * b->least), (double)(a->most * b->most));
    else if (instruction->op == SMI_OP_CONVERT || instruction->op == SMI_OP_DIVIDE ||
             instruction->op == SMI_OP_REMAINDER)
        bound(own, 0, (double)a->most);
}

static smi_lane choose_lane(sm_dtype dtype, bool bounded) {
    bool is_signed = smi_dtype_in(dtype, SMI_SIGNED | SMI_BOOLEAN);
    if (dtype == SM_F32)
        return SMI_LANE_FLOAT;
    if (sm_dtype_size(dtype) == sizeof(int64_t))
        return bounded ? SMI_LANE_INT : is_signed ? SMI_LANE_LONG : SMI_LANE_ULONG;
    return is_signed ? SMI_LANE_INT : SMI_LANE_UNSIGNED;
}

static smi_native_facts find_facts(const smi_native_writer *writer,
                                   const smi_instruction *instruction) {
    const smi_loop *loop = writer->loop;
    smi_axes positions = axes_of(&writer->program->layout.positions);
    smi_axes all = (1U << loop->rank) - 1;
    smi_native_facts own = {.scalar = instruction->dtype != SM_F32, .first_pass = UINT32_MAX};
    for (int at = 0; at < instruction->operand_count; at++) {
        const smi_native_facts *operand = &writer->facts[instruction->operands[at]];
        own.level = SMI_MAX(own.level, operand->level);
        own.stage = SMI_MAX(own.stage, operand->stage);
        own.varies |= operand->varies;
        own.scalar &= operand->scalar;
    }
    for (int axis = 0; smi_instruction_has_access(instruction) && axis < loop->rank; axis++)
        if (loop->accesses[instruction->access].strides[axis] != 0)
            own.varies |= 1U << axis;
    if (instruction->kind == SMI_LOOP_PRODUCT)
        own.varies = all;
    if (instruction->kind == SMI_LOOP_PRODUCT || own.varies & positions)
        own.level = SMI_NATIVE_POINT;
    else if (own.varies || instruction->kind == SMI_LOOP_STORE)
        own.level = SMI_MAX(own.level, SMI_NATIVE_ROW);
    if (instruction->kind == SMI_LOOP_REDUCE) {
        own.level = SMI_NATIVE_ROW;
        own.varies = all & ~positions;
        own.stage++;
    }
    own.scalar &= !smi_axes_has(own.varies, writer->axis) && instruction->kind != SMI_LOOP_REDUCE &&
                  !(instruction->kind == SMI_LOOP_COMPUTE && instruction->op == SMI_OP_PHILOX);
    if (smi_dtype_in(instruction->dtype, 1 << SM_I64 | 1 << SM_U64))
        find_bounds(writer, instruction, &own);
    own.lane = choose_lane(instruction->dtype, own.bounded);
    return own;
}

int64_t smi_native_mark_pass(smi_native_writer *writer, uint32_t pass) {
    const smi_loop *loop = writer->loop;
    for (uint32_t index = 0; index < loop->instruction_count; index++) {
        smi_instruction_kind kind = loop->instructions[index].kind;
        smi_native_facts *known = &writer->facts[index];
        known->in_pass = (kind == SMI_LOOP_REDUCE && known->stage == pass + 1) ||
                         (kind == SMI_LOOP_STORE && known->level == SMI_NATIVE_POINT &&
                          pass == writer->program->last_stage);
    }
    int64_t cost = 0;
    for (uint32_t index = loop->instruction_count; index-- > 0;) {
        const smi_instruction *instruction = &loop->instructions[index];
        smi_native_facts *known = &writer->facts[index];
        if (!known->in_pass || smi_native_is_kept_before(known, pass))
            continue;
        known->first_pass = SMI_MIN(known->first_pass, pass);
        cost += smi_instruction_cost(instruction);
        for (int at = 0; at < instruction->operand_count; at++) {
            smi_native_facts *operand = &writer->facts[instruction->operands[at]];
            operand->in_pass |= operand->level == SMI_NATIVE_POINT;
        }
    }
    return cost;
}

/* The cost of computing a value again. Counting stops at KEPT_COST. */
/* NOLINTNEXTLINE(misc-no-recursion): no deeper than KEPT_COST. */
static int cost_again(const smi_native_writer *writer, uint32_t index, int cost) {
    const smi_instruction *instruction = &writer->loop->instructions[index];
    const smi_native_facts *known = &writer->facts[index];
    if (known->level != SMI_NATIVE_POINT || known->kept || instruction->operand_count == 0)
        return cost;
    cost += smi_instruction_cost(instruction);
    for (int at = 0; at < instruction->operand_count && cost < KEPT_COST; at++)
        cost = cost_again(writer, instruction->operands[at], cost);
    return cost;
}

/* Keeps the costly values that a pass takes from an earlier one, while scratch has room. */
static void choose_kept(smi_native_writer *writer) {
    const smi_loop *loop = writer->loop;
    size_t line = smi_round_up((size_t)writer->program->layout.positions.size, SMI_GROUP);
    int room = (int)(writer->program->scratch_bytes / (line * sizeof(float))), count = 0;
    smi_native_mark_pass(writer, 0);
    for (uint32_t pass = 1; pass <= writer->program->last_stage; pass++) {
        smi_native_mark_pass(writer, pass);
        for (uint32_t index = 0; index < loop->instruction_count; index++) {
            const smi_instruction *user = &loop->instructions[index];
            if (!writer->facts[index].in_pass || writer->facts[index].first_pass < pass)
                continue;
            for (int at = 0; at < user->operand_count && count < room; at++) {
                smi_native_facts *known = &writer->facts[user->operands[at]];
                if (known->first_pass < pass && known->lane <= SMI_LANE_UNSIGNED &&
                    smi_native_has_copies(writer, user->operands[at]) &&
                    cost_again(writer, user->operands[at], 0) >= KEPT_COST)
                    known->kept = ++count;
            }
        }
    }
}

static void number_reductions(smi_native_writer *writer) {
    uint32_t count = 0;
    for (uint32_t stage = 1; stage <= writer->program->last_stage; stage++)
        for (uint32_t index = 0; index < writer->loop->instruction_count; index++)
            if (writer->loop->instructions[index].kind == SMI_LOOP_REDUCE &&
                writer->facts[index].stage == stage)
                writer->facts[index].reduction = count++;
}

bool smi_native_analyze(smi_native_writer *writer) {
    if (!choose_form(writer))
        return false;
    for (uint32_t index = 0; index < writer->loop->instruction_count; index++) {
        writer->facts[index] = find_facts(writer, &writer->loop->instructions[index]);
        if (!smi_native_can_compute(writer, index))
            return false;
    }
    number_reductions(writer);
    if (!writer->across && !writer->staged && writer->program->last_stage > 0)
        choose_kept(writer);
    return true;
}
