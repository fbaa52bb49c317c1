/* How one command of a plan runs: a few stages, each a shader that waits for the one before it. */
#ifndef SMI_LOWER_VULKAN_KERNELS_RECIPE_H
#define SMI_LOWER_VULKAN_KERNELS_RECIPE_H

#include "lower/plan/plan.h"
#include "lower/vulkan/spirv/array.h"
#include "lower/vulkan/spirv/elementwise.h"

/* Workgroups that keep a large GPU busy. Work that comes to fewer is worth splitting further. */
enum { SMI_BUSY_GROUPS = 256 };

typedef struct {
    const smi_spirv_target *target;
    const smi_kernel *kernel;
    bool is_large; /* some count or offset may not fit in 31 bits */
    smi_shader shader;
    SMI_VECTOR(smi_stage) stages;
    size_t scratch_used, scratch_bytes;
} smi_recipe;

/* For any command but a copy. The recipe must be freed even if this fails. */
sm_status smi_recipe_write(smi_recipe *recipe, const smi_spirv_target *target, const smi_plan *plan,
                           const smi_command *command);
void smi_recipe_free(smi_recipe *recipe);

/* Whether a recipe also serves another command with the same kernel, whose buffers may be larger.
 */
bool smi_recipe_suits(const smi_recipe *recipe, const smi_plan *plan, const smi_command *command);

/* Every stage that is begun must be ended. */
smi_shader *smi_recipe_begin(smi_recipe *recipe);
sm_status smi_recipe_end(smi_recipe *recipe, int64_t groups);

/* Ends a stage that has a thread for each of `count` items. */
sm_status smi_recipe_end_threads(smi_recipe *recipe, int64_t count);

/* Memory that lasts for the command, or until `scratch_used` is set back. */
smi_array smi_recipe_scratch(smi_recipe *recipe, sm_dtype dtype, int64_t count);

smi_array smi_argument_array(uint32_t argument, uint32_t window, sm_dtype dtype);

/* The array that starts at a view's first element. */
smi_array smi_strided_array(const smi_strided *view);

/* An index that can differ between uses of one shader. */
smi_term smi_shader_setting(smi_shader *shader, int64_t value);

/* Splits a row-major position among the axes in `axes`, and leaves other coordinates alone. */
void smi_unravel(smi_term position, int rank, const int64_t *dims, smi_axes axes,
                 smi_term *coordinates);

/* The sum of coordinate * stride, in `dtype`. An axis with a stride of 0 needs no coordinate. */
smi_term smi_ravel(smi_shader *shader, sm_dtype dtype, int rank, const int64_t *strides,
                   const smi_term *coordinates);

static inline int64_t smi_product_along(int rank, const int64_t *dims, smi_axes axes) {
    int64_t product = 1;
    for (int axis = 0; axis < rank; axis++)
        product *= smi_axes_has(axes, axis) ? dims[axis] : 1;
    return product;
}

/* The least power of two that is at least `value`, or else `most`, which is one. */
static inline int smi_power_covering(int64_t value, int most) {
    int power = 1;
    while (power < value && power < most)
        power *= 2;
    return power;
}

#define SMI_EVERY_AXIS (~(smi_axes)0)

sm_status smi_recipe_map(smi_recipe *recipe);
sm_status smi_recipe_rows(smi_recipe *recipe);
sm_status smi_recipe_matmul(smi_recipe *recipe);
sm_status smi_recipe_convolution(smi_recipe *recipe); /* all three ops */
sm_status smi_recipe_attention(smi_recipe *recipe);   /* all four ops */
sm_status smi_recipe_scan(smi_recipe *recipe);
sm_status smi_recipe_argsort(smi_recipe *recipe); /* and top_k */
sm_status smi_recipe_scatter(smi_recipe *recipe);

#endif
