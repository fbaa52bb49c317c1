/* Evaluates the loop IR at a point. Maps, row kernels and epilogues are all built on this. */
#ifndef SMI_LOWER_VULKAN_KERNELS_POINT_H
#define SMI_LOWER_VULKAN_KERNELS_POINT_H

#include "lower/vulkan/kernels/recipe.h"

/* Its memory is freed with the shader. */
typedef struct {
    smi_shader *shader;
    const smi_loop *loop;
    smi_term coordinates[SMI_LOOP_MAX_RANK];
    /* Whether the thread has work at this point; no term if it always has. An inactive thread
     * evaluates some other point to keep pace with its group, and neither stores nor reports
     * faults. */
    smi_term is_active;
    smi_term product; /* in an epilogue */
    uint32_t *values; /* by instruction; 0 until evaluated */
    bool *wanted;
} smi_point;

/* False if memory ran out, which has failed the shader. */
bool smi_point_create(smi_point *point, smi_shader *shader, const smi_loop *loop);

/* Takes the values that `from` has of instructions that vary along none of `axes`. */
void smi_point_inherit(smi_point *point, const smi_point *from, smi_axes axes);

/* Evaluates what the instructions marked in `wanted` need, as far as that is not known and varies
 * along none of `skipped`. Reductions must be known. It clears the marks. */
void smi_point_evaluate(smi_point *point, smi_axes skipped);

smi_term smi_point_value(const smi_point *point, uint32_t instruction);

/* Makes a store whose operand is known. Along `settled`, the caller has chosen one thread. */
void smi_point_store(const smi_point *point, const smi_instruction *store, smi_axes settled);

/* Whether runs of SMI_QUAD points stay within the last axis, and are worth evaluating together. */
bool smi_loop_takes_quads(const smi_loop *loop);

/* Runs a loop without reductions at `width` points, 1 or SMI_QUAD, from a row-major position. */
void smi_loop_run(const smi_loop *loop, smi_term position, int width, const smi_term *products);

#endif
