/* A shader's frame: built-in inputs, parameters, execution modes and structured control flow. */
#include "lower/vulkan/spirv/shader.h"

#include <inttypes.h>

static void emit(smi_shader *shader, SpvOp op, size_t count, const uint32_t *operands) {
    smi_module_write(&shader->module, SMI_SECTION_BODY, op, count, operands);
}

static smi_term word(smi_shader *shader, uint32_t value) {
    return smi_term_constant(shader, SM_U32, value);
}

smi_term smi_shader_index(smi_shader *shader, int64_t value) {
    return smi_term_constant(shader, shader->index, (uint64_t)value);
}

/* A built-in input as an index; of a vector, its first component. */
static smi_term built_in(smi_shader *shader, SpvBuiltIn which) {
    smi_module *module = &shader->module;
    bool is_vector = which == SpvBuiltInWorkgroupId;
    uint32_t type = smi_term_type(shader, SM_U32);
    if (is_vector)
        type = smi_module_intern(module, SpvOpTypeVector, 0, SMI_WORDS(type, 3));
    smi_variable input = {
        {shader, smi_module_variable(module, SpvStorageClassInput, type, 0), SM_U32},
        SpvStorageClassInput};
    smi_module_write(module, SMI_SECTION_DECORATIONS, SpvOpDecorate,
                     SMI_WORDS(input.name.id, SpvDecorationBuiltIn, which));
    return CAST(GET(is_vector ? AT(input, word(shader, 0)) : input), shader->index);
}

static smi_variable declare_push_constants(smi_shader *shader) {
    smi_module *module = &shader->module;
    uint32_t member = smi_term_type(shader, SM_U64);
    uint32_t block = smi_module_intern(module, SpvOpTypeStruct, 0, SMI_WORDS(member, member));
    smi_module_write(module, SMI_SECTION_DECORATIONS, SpvOpDecorate,
                     SMI_WORDS(block, SpvDecorationBlock));
    for (uint32_t i = 0; i < 2; i++)
        smi_module_write(module, SMI_SECTION_DECORATIONS, SpvOpMemberDecorate,
                         SMI_WORDS(block, i, SpvDecorationOffset, 8 * i));
    uint32_t id = smi_module_variable(module, SpvStorageClassPushConstant, block, 0);
    return (smi_variable){{shader, id, SM_U64}, SpvStorageClassPushConstant};
}

void smi_shader_begin(smi_shader *shader, const smi_spirv_target *target, sm_dtype index) {
    *shader = (smi_shader){.target = target,
                           .section = SMI_SECTION_PROLOGUE,
                           .index = index,
                           .blocks = {{.repeats = 1}}};
    smi_module_begin(&shader->module);
    smi_variable pushed = declare_push_constants(shader);
    shader->parameter_list = GET(AT(pushed, word(shader, 0)));
    smi_term first_group = CAST(GET(AT(pushed, word(shader, 1))), index);
    shader->group = ADD(built_in(shader, SpvBuiltInWorkgroupId), first_group);
    shader->thread = built_in(shader, SpvBuiltInLocalInvocationIndex);
    shader->section = SMI_SECTION_BODY;
}

static void ask_for(smi_module *module, bool offered, SpvCapability capability,
                    SpvExecutionMode mode, uint32_t width) {
    if (!offered)
        return;
    smi_module_require(module, capability);
    smi_module_write(module, SMI_SECTION_MODES, SpvOpExecutionMode,
                     SMI_WORDS(module->entry, mode, width));
}

static void write_modes(smi_shader *shader) {
    smi_module *module = &shader->module;
    const smi_spirv_target *target = shader->target;
    smi_module_write(
        module, SMI_SECTION_MODES, SpvOpExecutionMode,
        SMI_WORDS(module->entry, SpvExecutionModeLocalSize, (uint32_t)target->group_size, 1, 1));
    for (int i = 0; i <= shader->uses_f64; i++) {
        ask_for(module, target->keeps_specials[i], SpvCapabilitySignedZeroInfNanPreserve,
                SpvExecutionModeSignedZeroInfNanPreserve, 32U << i);
        ask_for(module, target->keeps_subnormals[i], SpvCapabilityDenormPreserve,
                SpvExecutionModeDenormPreserve, 32U << i);
        ask_for(module, target->rounds_to_even[i], SpvCapabilityRoundingModeRTE,
                SpvExecutionModeRoundingModeRTE, 32U << i);
    }
    if (shader->uses_f64)
        smi_module_require(module, SpvCapabilityFloat64);
}

static sm_status check_needs(const smi_shader *shader) {
    const smi_spirv_target *target = shader->target;
    if (shader->uses_f64 && !target->has_f64)
        return smi_fail(SM_ERROR_UNSUPPORTED,
                        "the Vulkan device lacks shaderFloat64, which f64 needs");
    if (shader->missing_feature)
        return smi_fail(SM_ERROR_UNSUPPORTED, "the Vulkan device lacks %s",
                        shader->missing_feature);
    if (target->most_trips && shader->trips > target->most_trips)
        return smi_fail(SM_ERROR_LIMIT,
                        "a kernel may loop %" PRId64
                        " times, and this Vulkan driver stops after %" PRId64,
                        shader->trips, target->most_trips);
    return SM_OK;
}

sm_status smi_shader_finish(smi_shader *shader, int64_t groups, smi_stage *stage) {
    *stage = (smi_stage){.parameters = shader->parameters,
                         .uses_subgroups = shader->uses_subgroups,
                         .groups = groups};
    write_modes(shader);
    sm_status status = smi_module_finish(&shader->module, &stage->code);
    if (status == SM_OK)
        status = check_needs(shader);
    if (status != SM_OK)
        smi_stage_free(stage);
    return status;
}

void smi_stage_free(smi_stage *stage) {
    smi_vector_free(&stage->code);
    smi_vector_free(&stage->parameters);
}

smi_term smi_shader_invocation(smi_shader *shader) {
    return ADD(MULTIPLY(shader->group, shader->target->group_size), shader->thread);
}

void smi_shader_use_subgroups(smi_shader *shader) {
    shader->uses_subgroups = true;
    smi_module_require(&shader->module, SpvCapabilityGroupNonUniformShuffle);
    smi_term first =
        MULTIPLY(built_in(shader, SpvBuiltInSubgroupId), shader->target->subgroup_size);
    shader->thread = ADD(first, built_in(shader, SpvBuiltInSubgroupLocalInvocationId));
}

smi_term smi_shader_shuffle(smi_term x, int mask) {
    smi_shader *shader = x.shader;
    uint32_t scope = word(shader, SpvScopeSubgroup).id;
    return smi_term_define(shader, SpvOpGroupNonUniformShuffleXor, x.dtype,
                           SMI_WORDS(scope, x.id, word(shader, (uint32_t)mask).id));
}

void smi_shader_barrier(smi_shader *shader) {
    uint32_t scope = word(shader, SpvScopeWorkgroup).id;
    uint32_t order = SpvMemorySemanticsAcquireReleaseMask | SpvMemorySemanticsWorkgroupMemoryMask;
    emit(shader, SpvOpControlBarrier, SMI_WORDS(scope, scope, word(shader, order).id));
}

/* Ends the current block with a branch to `target`, and starts block `next`. */
static void branch(smi_shader *shader, uint32_t target, uint32_t next) {
    emit(shader, SpvOpBranch, 1, &target);
    emit(shader, SpvOpLabel, 1, &next);
}

static void enter_if(smi_term condition, uint32_t otherwise) {
    uint32_t inside = smi_module_id(&condition.shader->module);
    emit(condition.shader, SpvOpBranchConditional, SMI_WORDS(condition.id, inside, otherwise));
    emit(condition.shader, SpvOpLabel, 1, &inside);
}

/* Returns the label that follows the new block. */
static uint32_t push_block(smi_shader *shader, int64_t repeats) {
    int depth = ++shader->depth;
    shader->blocks[depth].repeats = shader->blocks[depth - 1].repeats * repeats;
    return shader->blocks[depth].merge = smi_module_id(&shader->module);
}

smi_term smi_shader_begin_if(smi_term condition) {
    uint32_t merge = push_block(condition.shader, 1);
    emit(condition.shader, SpvOpSelectionMerge, SMI_WORDS(merge, SpvSelectionControlMaskNone));
    enter_if(condition, merge);
    return condition;
}

smi_term smi_shader_end_if(smi_term condition) {
    uint32_t merge = condition.shader->blocks[condition.shader->depth--].merge;
    branch(condition.shader, merge, merge);
    return (smi_term){0};
}

smi_term smi_shader_begin_loop(smi_shader *shader, smi_operand count, int64_t most, bool unrolled) {
    smi_variable counter = smi_variable_create(smi_shader_index(shader, 0));
    shader->trips += shader->blocks[shader->depth].repeats * (most + 2);
    uint32_t merge = push_block(shader, most);
    /* The loop's continue target has the id after its header's. */
    uint32_t header = smi_module_id(&shader->module), again = smi_module_id(&shader->module);
    shader->blocks[shader->depth].header = header;
    shader->blocks[shader->depth].counter = counter.name.id;
    uint32_t control = !shader->target->unrolls ? SpvLoopControlDontUnrollMask
                       : unrolled               ? SpvLoopControlUnrollMask
                                                : SpvLoopControlMaskNone;
    branch(shader, header, header);
    smi_term current = GET(counter);
    smi_term continues = smi_term_apply(SMI_TERM_LESS, current, count);
    emit(shader, SpvOpLoopMerge, SMI_WORDS(merge, again, control));
    enter_if(continues, merge);
    return current;
}

smi_term smi_shader_end_loop(smi_term counter) {
    smi_shader *shader = counter.shader;
    int depth = shader->depth--;
    uint32_t header = shader->blocks[depth].header;
    branch(shader, header + 1, header + 1);
    uint32_t next = ADD(counter, 1).id;
    emit(shader, SpvOpStore, SMI_WORDS(shader->blocks[depth].counter, next));
    branch(shader, header, shader->blocks[depth].merge);
    return (smi_term){0};
}
