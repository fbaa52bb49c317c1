/* Chooses a command's kernel, and collects its stages. */
#include "lower/vulkan/kernels/recipe.h"

/* Below this, no sum of two counts or offsets overflows 31 bits. */
#define SMALL_COUNT (INT64_C(1) << 30)

/* Enough for any vector access, and a whole cache line on most GPUs. */
enum { SCRATCH_ALIGNMENT = 128 };

static bool is_large(const smi_plan *plan, const smi_command *command) {
    const smi_kernel *kernel = command->kernel;
    int64_t most = smi_product_along(kernel->loop.rank, kernel->loop.extents, SMI_EVERY_AXIS);
    for (uint32_t i = 0; i < command->argument_count; i++)
        most = SMI_MAX(most, (int64_t)plan->slots[command->arguments[i].slot].bytes);
    for (int i = 0; i < kernel->operand_count; i++) {
        const smi_strided *view = &kernel->operands[i];
        most = SMI_MAX(most, smi_product_along(view->rank, view->dims, SMI_EVERY_AXIS));
    }
    return most >= SMALL_COUNT;
}

sm_status smi_recipe_write(smi_recipe *recipe, const smi_spirv_target *target, const smi_plan *plan,
                           const smi_command *command) {
    static sm_status (*const by_op[SMI_OP_END])(smi_recipe *) = {
        [SMI_OP_SCATTER] = smi_recipe_scatter,
        [SMI_OP_SCATTER_ADD] = smi_recipe_scatter,
        [SMI_OP_SCAN_SUM] = smi_recipe_scan,
        [SMI_OP_SCAN_PRODUCT] = smi_recipe_scan,
        [SMI_OP_ARGSORT] = smi_recipe_argsort,
        [SMI_OP_TOP_K] = smi_recipe_argsort,
        [SMI_OP_MATMUL] = smi_recipe_matmul,
        [SMI_OP_CONVOLUTION] = smi_recipe_convolution,
        [SMI_OP_CONVOLUTION_INPUT_GRADIENT] = smi_recipe_convolution,
        [SMI_OP_CONVOLUTION_FILTER_GRADIENT] = smi_recipe_convolution,
        [SMI_OP_ATTENTION] = smi_recipe_attention,
        [SMI_OP_ATTENTION_GRADIENT] = smi_recipe_attention,
        [SMI_OP_ATTENTION_FORWARD] = smi_recipe_attention,
        [SMI_OP_ATTENTION_BACKWARD] = smi_recipe_attention,
    };
    const smi_kernel *kernel = command->kernel;
    *recipe = (smi_recipe){target, kernel, target->wide_indices || is_large(plan, command)};
    if (kernel->kind == SMI_KERNEL_LOOP)
        return kernel->loop.row_axes ? smi_recipe_rows(recipe) : smi_recipe_map(recipe);
    if (!by_op[kernel->op])
        return smi_fail(SM_ERROR_UNSUPPORTED, "there is no Vulkan kernel for %s",
                        smi_ops[kernel->op].name);
    return by_op[kernel->op](recipe);
}

bool smi_recipe_suits(const smi_recipe *recipe, const smi_plan *plan, const smi_command *command) {
    return recipe->is_large || !is_large(plan, command);
}

void smi_recipe_free(smi_recipe *recipe) {
    for (size_t i = 0; i < recipe->stages.count; i++)
        smi_stage_free(&recipe->stages.items[i]);
    smi_vector_free(&recipe->stages);
}

smi_shader *smi_recipe_begin(smi_recipe *recipe) {
    smi_shader_begin(&recipe->shader, recipe->target, recipe->is_large ? SM_U64 : SM_U32);
    smi_shader_place_windows(&recipe->shader, recipe->kernel->window_count,
                             recipe->kernel->windows);
    return &recipe->shader;
}

sm_status smi_recipe_end(smi_recipe *recipe, int64_t groups) {
    smi_stage stage;
    SMI_TRY(smi_shader_finish(&recipe->shader, groups, &stage));
    if (smi_vector_push(&recipe->stages, stage))
        return SM_OK;
    smi_stage_free(&stage);
    return SM_ERROR_MEMORY;
}

sm_status smi_recipe_end_threads(smi_recipe *recipe, int64_t count) {
    return smi_recipe_end(recipe, smi_divide_up(count, recipe->target->group_size));
}

smi_array smi_recipe_scratch(smi_recipe *recipe, sm_dtype dtype, int64_t count) {
    smi_array array = {{SMI_PARAMETER_SCRATCH, .value = (int64_t)recipe->scratch_used}, dtype};
    recipe->scratch_used += smi_round_up((size_t)count * sm_dtype_size(dtype), SCRATCH_ALIGNMENT);
    recipe->scratch_bytes = SMI_MAX(recipe->scratch_bytes, recipe->scratch_used);
    recipe->is_large |= count >= SMALL_COUNT;
    return array;
}

smi_array smi_argument_array(uint32_t argument, uint32_t window, sm_dtype dtype) {
    return (smi_array){{SMI_PARAMETER_ARGUMENT, argument}, dtype, window};
}

smi_array smi_strided_array(const smi_strided *view) {
    return smi_array_advance(smi_argument_array(view->argument, view->window, view->dtype),
                             view->offset);
}

smi_term smi_shader_setting(smi_shader *shader, int64_t value) {
    return CAST(smi_shader_parameter(shader, (smi_parameter){.value = value}), shader->index);
}

void smi_unravel(smi_term position, int rank, const int64_t *dims, smi_axes axes,
                 smi_term *coordinates) {
    for (int axis = rank; axis-- > 0;) {
        if (!smi_axes_has(axes, axis))
            continue;
        bool is_outermost = !(axes & ((1U << axis) - 1));
        coordinates[axis] = is_outermost ? position : MODULO(position, dims[axis]);
        if (!is_outermost)
            position = DIVIDE(position, dims[axis]);
    }
}

smi_term smi_ravel(smi_shader *shader, sm_dtype dtype, int rank, const int64_t *strides,
                   const smi_term *coordinates) {
    smi_term sum = {0};
    for (int axis = 0; axis < rank; axis++) {
        if (strides[axis] == 0)
            continue;
        smi_term part = MULTIPLY(CAST(coordinates[axis], dtype), strides[axis]);
        sum = sum.id ? ADD(sum, part) : part;
    }
    return sum.id ? sum : smi_term_constant(shader, dtype, 0);
}
