/* Turns a loop's instructions into steps: finds each one's level and stage, and then what each pass
 * needs. A value that a later pass needs too is kept for the whole band if all such values fit in
 * the cache, and otherwise computed again. */
#include "lower/cpu/tile/program.h"

#define NONE UINT32_MAX

enum {
    KEPT_BYTES = 256 << 10, /* half of a small L2 cache */
    /* Computing into a destination compares its address with each argument, for every tile. */
    MAX_ALIAS_CHECKS = 32,
};

typedef enum { UNIFORM, ROW, POINT } level;

/* What is known of one instruction. */
typedef struct {
    level level;
    uint32_t stage;
    uint32_t last_use;
    uint32_t store;      /* one that takes it directly, or NONE */
    uint32_t first_pass; /* that computes it, or NONE */
    bool used_within;    /* by an instruction of an inner level */
    bool needed, kept;
    size_t kept_at;
    uint32_t value;
    /* Its copies in the current section, as a group and as a tile. */
    uint32_t broadcast[2], broadcast_in[2];
} facts;

typedef struct {
    smi_tile_program *program;
    const smi_loop *loop;
    smi_isa isa;
    facts *facts;
    uint32_t (*walks)[2]; /* of each access, for rows and for points: its walk plus one, or 0 */
    SMI_VECTOR(smi_tile_value) values;
    uint32_t store_count;
    level level;      /* of the current section */
    sm_status status; /* after a failure nothing more is emitted */
} compiler;

static bool varies_over(const smi_access *access, const smi_axis_list *list) {
    for (int at = 0; at < list->count; at++)
        if (access->strides[list->axes[at]] != 0)
            return true;
    return false;
}

static level access_level(const compiler *self, const smi_instruction *instruction) {
    const smi_access *access = &self->loop->accesses[instruction->access];
    if (varies_over(access, &self->program->layout.positions))
        return POINT;
    return varies_over(access, &self->program->layout.rows) ? ROW : UNIFORM;
}

static level find_level(const compiler *self, const smi_instruction *instruction, level operands) {
    switch (instruction->kind) {
    case SMI_LOOP_CONSTANT:
    case SMI_LOOP_SCALAR:
    case SMI_LOOP_COMPUTE: return operands;
    case SMI_LOOP_REDUCE: return ROW;
    case SMI_LOOP_PRODUCT: return POINT;
    case SMI_LOOP_STORE: operands = SMI_MAX(operands, ROW); break;
    case SMI_LOOP_INDEX:
    case SMI_LOOP_LOAD:
    case SMI_LOOP_GATHER: break;
    }
    level own = access_level(self, instruction);
    return SMI_MAX(operands, own);
}

static void analyze(compiler *self) {
    for (uint32_t index = 0; index < self->loop->instruction_count; index++) {
        const smi_instruction *instruction = &self->loop->instructions[index];
        facts own = {.last_use = index, .store = NONE, .first_pass = NONE};
        for (int at = 0; at < instruction->operand_count; at++) {
            const facts *operand = &self->facts[instruction->operands[at]];
            own.level = SMI_MAX(own.level, operand->level);
            own.stage = SMI_MAX(own.stage, operand->stage);
        }
        own.level = find_level(self, instruction, own.level);
        own.stage += instruction->kind == SMI_LOOP_REDUCE;
        for (int at = 0; at < instruction->operand_count; at++) {
            facts *operand = &self->facts[instruction->operands[at]];
            operand->last_use = index;
            operand->used_within |= own.level > operand->level;
            if (instruction->kind == SMI_LOOP_STORE)
                operand->store = index;
        }
        self->store_count += instruction->kind == SMI_LOOP_STORE;
        self->program->last_stage = SMI_MAX(self->program->last_stage, own.stage);
        self->facts[index] = own;
    }
}

static sm_status find_last_reads(compiler *self) {
    smi_tile_program *program = self->program;
    for (uint32_t index = 0; index < self->loop->instruction_count; index++) {
        const smi_instruction *instruction = &self->loop->instructions[index];
        if (instruction->kind != SMI_LOOP_LOAD && instruction->kind != SMI_LOOP_GATHER)
            continue;
        while (program->last_reads.count <= instruction->argument)
            if (!smi_vector_push(&program->last_reads, 0))
                return SM_ERROR_MEMORY;
        uint32_t *last = &program->last_reads.items[instruction->argument];
        *last = SMI_MAX(*last, self->facts[index].last_use);
    }
    return SM_OK;
}

static bool is_kept_from_before(const facts *known, uint32_t pass) {
    return known->kept && known->first_pass < pass;
}

/* Marks what one pass runs. With `keep`, what an earlier pass computed becomes kept. */
static void mark_pass(compiler *self, uint32_t pass, bool keep) {
    uint32_t count = self->loop->instruction_count;
    for (uint32_t index = 0; index < count; index++) {
        smi_instruction_kind kind = self->loop->instructions[index].kind;
        facts *known = &self->facts[index];
        known->needed =
            (kind == SMI_LOOP_REDUCE && known->stage == pass + 1) ||
            (kind == SMI_LOOP_STORE && known->level == POINT && pass == self->program->last_stage);
    }
    for (uint32_t index = count; index-- > 0;) {
        const smi_instruction *instruction = &self->loop->instructions[index];
        facts *known = &self->facts[index];
        if (!known->needed)
            continue;
        known->first_pass = SMI_MIN(known->first_pass, pass);
        if (keep && known->first_pass < pass && instruction->operand_count > 0)
            known->kept = true;
        if (is_kept_from_before(known, pass))
            continue;
        for (int at = 0; at < instruction->operand_count; at++) {
            facts *operand = &self->facts[instruction->operands[at]];
            operand->needed |= operand->level == POINT;
        }
    }
}

static void choose_kept(compiler *self) {
    smi_tile_program *program = self->program;
    const smi_layout *layout = &program->layout;
    if (program->last_stage == 0 || layout->chunks > 1)
        return;
    for (uint32_t pass = 0; pass <= program->last_stage; pass++)
        mark_pass(self, pass, true);
    int64_t length = layout->positions.size;
    int64_t tiles = length / layout->block * smi_divide_up(layout->block, layout->span) +
                    smi_divide_up(length % layout->block, layout->span);
    size_t elements = (size_t)(tiles * smi_tile_capacity(program)), sizes = 0;
    for (uint32_t index = 0; index < self->loop->instruction_count; index++)
        if (self->facts[index].kept)
            sizes += sm_dtype_size(self->loop->instructions[index].dtype);
    for (uint32_t index = 0; index < self->loop->instruction_count; index++) {
        facts *known = &self->facts[index];
        known->kept = known->kept && sizes <= KEPT_BYTES / elements;
        size_t size = sm_dtype_size(self->loop->instructions[index].dtype);
        if (known->kept)
            known->kept_at = smi_tile_reserve(program, elements * size);
    }
}

/* An operand, as a step reads it. */
typedef struct {
    uint32_t value;
    uint8_t advance;
} source;

static uint32_t new_value(compiler *self, smi_tile_value value) {
    value.uniform |= self->level == UNIFORM;
    if (self->status == SM_OK && !smi_vector_push(&self->values, value))
        self->status = SM_ERROR_MEMORY;
    return (uint32_t)self->values.count - 1;
}

static void emit(compiler *self, smi_step step, uint32_t result, int count, const source *sources) {
    step.operands.result = result;
    for (int at = 0; at < 3; at++) {
        step.operands.sources[at] = at < count ? sources[at].value
                                    : count    ? sources->value
                                               : result;
        step.operands.advances[at] = at < count ? sources[at].advance : 0;
    }
    if (self->status == SM_OK && !smi_vector_push(&self->program->steps, step))
        self->status = SM_ERROR_MEMORY;
}

/* Emits a step whose result is in a register of its own. */
static uint32_t emit_new(compiler *self, smi_step step, int count, const source *sources) {
    uint32_t result = new_value(self, (smi_tile_value){.size = step.size});
    emit(self, step, result, count, sources);
    return result;
}

static uint8_t size_of(sm_dtype dtype) {
    return (uint8_t)sm_dtype_size(dtype == SMI_STICKY_F32 ? SM_F32 : dtype);
}

static source whole(uint32_t value, sm_dtype dtype) {
    return (source){value, (uint8_t)(SMI_GROUP * size_of(dtype))};
}

/* An instruction's value at its own level. */
static source at_own_level(const compiler *self, uint32_t index) {
    const facts *known = &self->facts[index];
    if (known->level == UNIFORM)
        return (source){known->value, 0};
    return whole(known->value, self->loop->instructions[index].dtype);
}

/* An instruction's value at the current level: as one group if that will do, or else as a tile. */
static source at_current_level(compiler *self, uint32_t index, bool as_tile) {
    facts *known = &self->facts[index];
    source narrow = at_own_level(self, index);
    if (known->level == self->level || (known->level == UNIFORM && !as_tile))
        return narrow;
    as_tile |= self->program->layout.band > 1;
    sm_dtype dtype = self->loop->instructions[index].dtype;
    if (known->broadcast_in[as_tile] != self->program->sections.count) {
        smi_step step = {.kind = as_tile ? SMI_STEP_BROADCAST : SMI_STEP_SPLAT,
                         .size = size_of(dtype)};
        known->broadcast_in[as_tile] = (uint32_t)self->program->sections.count;
        known->broadcast[as_tile] =
            new_value(self, (smi_tile_value){.size = step.size, .uniform = !as_tile});
        emit(self, step, known->broadcast[as_tile], 1, &narrow);
    }
    return as_tile ? whole(known->broadcast[true], dtype) : (source){known->broadcast[false], 0};
}

/* The steps of one level that have the same access share a walk. */
static uint32_t find_walk(compiler *self, uint32_t access) {
    smi_tile_program *program = self->program;
    const smi_axis_list *rows = &program->layout.rows, *positions = &program->layout.positions;
    uint32_t *known = &self->walks[access][self->level == POINT];
    if (*known > 0)
        return *known - 1;
    if (self->status != SM_OK || !smi_vector_reserve(&program->walks, 1)) {
        self->status = SM_ERROR_MEMORY;
        return 0;
    }
    bool by_row = self->level == POINT && !program->layout.across;
    const smi_axis_list *major = by_row ? rows : self->level == POINT ? positions : NULL;
    smi_walk_make(&program->walks.items[program->walks.count++], self->loop,
                  &self->loop->accesses[access], major, by_row ? positions : rows);
    *known = (uint32_t)program->walks.count;
    return *known - 1;
}

static smi_step walking_step(compiler *self, smi_step_kind kind,
                             const smi_instruction *instruction) {
    return (smi_step){.kind = (uint8_t)kind,
                      .size = size_of(kind == SMI_STEP_OFFSETS ? SM_I64 : instruction->dtype),
                      .argument = instruction->argument,
                      .walk = find_walk(self, instruction->access)};
}

static uint32_t place_kept(compiler *self, uint32_t index) {
    uint8_t size = size_of(self->loop->instructions[index].dtype);
    uint32_t value =
        new_value(self, (smi_tile_value){.size = size, .is_indirect = true, .is_in_memory = true});
    smi_step step = {.kind = SMI_STEP_KEEP, .size = size, .immediate = self->facts[index].kept_at};
    emit(self, step, value, 0, NULL);
    return value;
}

/* Whether this pass makes the store, and to an element of its own for every point. */
static bool can_compute_into(const compiler *self, uint32_t store) {
    if (store == NONE || self->level != POINT || !self->facts[store].needed ||
        self->program->last_reads.count > MAX_ALIAS_CHECKS)
        return false;
    const smi_access *access = &self->loop->accesses[self->loop->instructions[store].access];
    for (int axis = 0; axis < self->loop->rank; axis++)
        if (access->strides[axis] == 0)
            return false;
    return true;
}

/* Where an instruction's result goes: among the kept, to its destination, or to a register. */
static uint32_t place_result(compiler *self, uint32_t index) {
    const smi_instruction *instruction = &self->loop->instructions[index];
    const facts *known = &self->facts[index];
    if (known->kept)
        return place_kept(self, index);
    bool in_place = instruction->kind == SMI_LOOP_COMPUTE && can_compute_into(self, known->store);
    uint32_t value = new_value(
        self, (smi_tile_value){.size = size_of(instruction->dtype), .is_indirect = in_place});
    if (in_place) {
        smi_step step =
            walking_step(self, SMI_STEP_DESTINATION, &self->loop->instructions[known->store]);
        step.immediate = index;
        emit(self, step, value, 0, NULL);
    }
    return value;
}

static smi_step computing_step(compiler *self, smi_op op, sm_dtype from, sm_dtype to) {
    smi_step step = {.kind = SMI_STEP_COMPUTE,
                     .size = size_of(to),
                     .argument = from == SM_F32 ? op : 0,
                     .compute = smi_elementwise_find(self->isa, op, from, to)};
    if (!step.compute && self->status == SM_OK)
        self->status = smi_fail(SM_ERROR_INTERNAL, "the cpu has no routine for %s of %s",
                                smi_ops[op].name, sm_dtype_name(from));
    return step;
}

static uint32_t emit_conversion(compiler *self, uint32_t index, source operand, sm_dtype from) {
    sm_dtype to = self->loop->instructions[index].dtype;
    for (sm_dtype next; (next = smi_conversion_next(self->isa, from, to)) != to; from = next) {
        smi_step step = computing_step(self, SMI_OP_CONVERT, from, next);
        operand = whole(emit_new(self, step, 1, &operand), next);
    }
    uint32_t result = place_result(self, index);
    emit(self, computing_step(self, SMI_OP_CONVERT, from, to), result, 1, &operand);
    return result;
}

static uint32_t emit_compute(compiler *self, uint32_t index) {
    const smi_instruction *instruction = &self->loop->instructions[index];
    source sources[3] = {{0}};
    sm_dtype from = instruction->dtype;
    for (int at = 0; at < instruction->operand_count; at++) {
        sources[at] = at_current_level(self, instruction->operands[at], false);
        from = self->loop->instructions[instruction->operands[at]].dtype;
    }
    if (instruction->op == SMI_OP_CONVERT)
        return emit_conversion(self, index, sources[0], from);
    uint32_t result = place_result(self, index);
    emit(self, computing_step(self, instruction->op, from, instruction->dtype), result,
         instruction->operand_count, sources);
    return result;
}

static uint32_t emit_index(compiler *self, uint32_t index) {
    const smi_instruction *instruction = &self->loop->instructions[index];
    uint32_t offsets = emit_new(self, walking_step(self, SMI_STEP_OFFSETS, instruction), 0, NULL);
    if (size_of(instruction->dtype) == sizeof(int64_t))
        return offsets;
    return emit_conversion(self, index, whole(offsets, SM_I64), SM_I64);
}

/* A tile that is left in its buffer could be overwritten by one store before another reads it. */
static uint32_t emit_load(compiler *self, uint32_t index) {
    const smi_instruction *instruction = &self->loop->instructions[index];
    bool copies =
        self->level == UNIFORM || (self->facts[index].store != NONE && self->store_count > 1);
    smi_step step = {.kind = SMI_STEP_PRODUCT, .size = size_of(instruction->dtype)};
    if (instruction->kind == SMI_LOOP_LOAD)
        step = walking_step(self, copies ? SMI_STEP_LOAD_COPY : SMI_STEP_LOAD, instruction);
    uint32_t result = new_value(self, (smi_tile_value){.size = step.size, .is_indirect = true});
    emit(self, step, result, 0, NULL);
    return result;
}

static uint32_t emit_gather(compiler *self, uint32_t index) {
    const smi_instruction *instruction = &self->loop->instructions[index];
    bool by_row = self->level == POINT && !self->program->layout.across &&
                  self->facts[instruction->operands[0]].level != POINT &&
                  self->facts[instruction->operands[1]].level != POINT;
    source sources[3];
    for (int at = 0; at < 2; at++)
        sources[at] = by_row ? at_own_level(self, instruction->operands[at])
                             : at_current_level(self, instruction->operands[at], false);
    smi_step step =
        walking_step(self, by_row ? SMI_STEP_GATHER_ROWS : SMI_STEP_OFFSETS, instruction);
    if (!by_row) {
        sources[2] = whole(emit_new(self, step, 0, NULL), SM_I64);
        step.kind = SMI_STEP_GATHER;
        step.size = size_of(instruction->dtype);
    }
    step.immediate = instruction->node;
    uint32_t result = place_result(self, index);
    emit(self, step, result, by_row ? 2 : 3, sources);
    return result;
}

static uint32_t emit_fold(compiler *self, uint32_t index) {
    const smi_instruction *instruction = &self->loop->instructions[index];
    smi_tile_program *program = self->program;
    const smi_layout *layout = &program->layout;
    smi_reduction reduction = {.fold =
                                   smi_fold_find(self->isa, instruction->op, instruction->dtype),
                               .identity = smi_op_identity(instruction->op, instruction->dtype),
                               .size = size_of(instruction->dtype),
                               .stage = self->facts[index].stage - 1};
    if (!smi_layout_has_whole_rows(layout)) {
        uint64_t blocks = (uint64_t)smi_divide_up(layout->positions.size, layout->block);
        size_t line = (size_t)(layout->band * reduction.size);
        reduction.totals = smi_tile_reserve(program, line * (size_t)layout->stripes);
        reduction.stack = smi_tile_reserve(program, line * (size_t)(64 - __builtin_clzll(blocks)));
    }
    smi_step step = {.kind = SMI_STEP_FOLD,
                     .size = size_of(instruction->dtype),
                     .argument = (uint32_t)program->reductions.count};
    if (self->status == SM_OK && !smi_vector_push(&program->reductions, reduction))
        self->status = SM_ERROR_MEMORY;
    source operand = at_current_level(self, instruction->operands[0], true);
    return emit_new(self, step, 1, &operand);
}

static uint32_t emit_store(compiler *self, const smi_instruction *instruction) {
    source operand = at_current_level(self, instruction->operands[0], true);
    emit(self, walking_step(self, SMI_STEP_STORE, instruction), operand.value, 1, &operand);
    return operand.value;
}

static uint32_t emit_instruction(compiler *self, uint32_t index) {
    const smi_instruction *instruction = &self->loop->instructions[index];
    smi_step leaf = {.size = size_of(instruction->dtype),
                     .argument = instruction->argument,
                     .immediate = instruction->bits};
    switch (instruction->kind) {
    case SMI_LOOP_CONSTANT: leaf.kind = SMI_STEP_CONSTANT; break;
    case SMI_LOOP_SCALAR: leaf.kind = SMI_STEP_SCALAR; break;
    case SMI_LOOP_INDEX: return emit_index(self, index);
    case SMI_LOOP_LOAD:
    case SMI_LOOP_PRODUCT: return emit_load(self, index);
    case SMI_LOOP_GATHER: return emit_gather(self, index);
    case SMI_LOOP_COMPUTE: return emit_compute(self, index);
    case SMI_LOOP_REDUCE: return emit_fold(self, index);
    case SMI_LOOP_STORE: return emit_store(self, instruction);
    }
    return emit_new(self, leaf, 0, NULL);
}

static void begin_section(compiler *self, level inside) {
    self->level = inside;
    smi_tile_program *program = self->program;
    if (self->status == SM_OK &&
        !smi_vector_push(&program->sections, (uint32_t)program->steps.count))
        self->status = SM_ERROR_MEMORY;
}

/* Steps on uniform values compute only the first element, so any that an inner level uses is
 * then splat. */
static void emit_uniform_section(compiler *self) {
    begin_section(self, UNIFORM);
    for (uint32_t index = 0; index < self->loop->instruction_count; index++) {
        const smi_instruction *instruction = &self->loop->instructions[index];
        facts *known = &self->facts[index];
        if (known->level != UNIFORM)
            continue;
        known->value = emit_instruction(self, index);
        if (known->used_within && instruction->kind != SMI_LOOP_CONSTANT &&
            instruction->kind != SMI_LOOP_SCALAR)
            emit(self, (smi_step){.kind = SMI_STEP_SPLAT, .size = size_of(instruction->dtype)},
                 known->value, 0, NULL);
    }
}

/* The stores are the stage after the last. */
static void emit_row_section(compiler *self, uint32_t stage) {
    begin_section(self, ROW);
    for (uint32_t index = 0; index < self->loop->instruction_count; index++) {
        smi_instruction_kind kind = self->loop->instructions[index].kind;
        facts *known = &self->facts[index];
        uint32_t due = kind == SMI_LOOP_STORE ? self->program->last_stage + 1 : known->stage;
        if (known->level == ROW && kind != SMI_LOOP_REDUCE && due == stage)
            known->value = emit_instruction(self, index);
    }
}

static void emit_pass(compiler *self, uint32_t pass) {
    begin_section(self, POINT);
    mark_pass(self, pass, false);
    for (uint32_t index = 0; index < self->loop->instruction_count; index++) {
        facts *known = &self->facts[index];
        if (known->needed)
            known->value = is_kept_from_before(known, pass) ? place_kept(self, index)
                                                            : emit_instruction(self, index);
    }
}

static sm_status compile(compiler *self) {
    smi_tile_program *program = self->program;
    analyze(self);
    SMI_TRY(find_last_reads(self));
    choose_kept(self);
    emit_uniform_section(self);
    for (uint32_t stage = 0; stage <= program->last_stage; stage++) {
        emit_row_section(self, stage);
        emit_pass(self, stage);
    }
    emit_row_section(self, program->last_stage + 1);
    begin_section(self, ROW);
    SMI_TRY(self->status);
    SMI_TRY(smi_tile_pair_steps(program, self->isa, self->values.count));
    SMI_TRY(smi_tile_assign_places(program, self->values.items, self->values.count));
    bool trimmed = smi_vector_trim(&program->steps) && smi_vector_trim(&program->walks);
    return trimmed ? SM_OK : SM_ERROR_MEMORY;
}

sm_status smi_tile_compile(smi_tile_program *program, const smi_loop *loop, smi_isa isa) {
    for (size_t size = 1; size <= sizeof(uint64_t); size *= 2)
        program->copies[size] = smi_copy_find(isa, size);
    compiler self = {.program = program,
                     .loop = loop,
                     .isa = isa,
                     .facts = smi_allocate(loop->instruction_count, sizeof(facts)),
                     .walks = smi_allocate_zeroed(loop->access_count, sizeof *self.walks)};
    sm_status status = self.facts && self.walks ? compile(&self) : SM_ERROR_MEMORY;
    smi_free(self.facts);
    smi_free(self.walks);
    smi_vector_free(&self.values);
    return status;
}

void smi_tile_program_free(smi_tile_program *program) {
    smi_vector_free(&program->steps);
    smi_vector_free(&program->sections);
    smi_vector_free(&program->walks);
    smi_vector_free(&program->reductions);
    smi_vector_free(&program->last_reads);
    smi_vector_free(&program->registers);
}
