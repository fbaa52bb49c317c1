/* Folds across threads: by shuffles within a subgroup, and through shared memory beyond it. */
#include "lower/vulkan/kernels/team.h"

/* Values that a thread folds between two barriers. */
enum { MOST_RADIX = 8 };

smi_team smi_team_form(smi_shader *shader, int lanes, bool adjacent) {
    int count = shader->target->group_size / lanes;
    smi_team team = {.lanes = lanes, .count = count, .spacing = adjacent ? 1 : count};
    if (lanes > 1 && team.spacing < shader->target->subgroup_size)
        smi_shader_use_subgroups(shader);
    team.lane = adjacent ? MODULO(shader->thread, lanes) : DIVIDE(shader->thread, count);
    team.number = adjacent ? DIVIDE(shader->thread, lanes) : MODULO(shader->thread, count);
    return team;
}

/* Shuffles of 64 bits are an optional feature, and so go as two of 32. */
static smi_term shuffle(smi_term x, int mask) {
    if (sm_dtype_size(x.dtype) < 8)
        return smi_shader_shuffle(x, mask);
    smi_term bits = AS(x, SM_U64);
    smi_term low = smi_shader_shuffle(CAST(bits, SM_U32), mask);
    smi_term high = smi_shader_shuffle(CAST(SHIFT_RIGHT(bits, 32), SM_U32), mask);
    return AS(OR(SHIFT_LEFT(CAST(high, SM_U64), 32), CAST(low, SM_U64)), x.dtype);
}

/* Folds the values of `radix` threads that lie `distance` apart. */
static smi_term exchange(smi_team *team, smi_op combiner, smi_term value, int distance, int radix) {
    smi_shader *shader = value.shader;
    int kind = 2 * smi_dtype_in(value.dtype, SMI_FLOAT) + (sm_dtype_size(value.dtype) == 8);
    if (!team->exchanges[kind].name.id)
        team->exchanges[kind] =
            smi_variable_shared(shader, value.dtype, shader->target->group_size);
    smi_variable shared = team->exchanges[kind];
    SET(AT(shared, shader->thread), value);
    smi_shader_barrier(shader);
    smi_term first = AND(shader->thread, ~((radix - 1) * distance)), values[MOST_RADIX] = {0};
    for (int i = 0; i < radix; i++)
        values[i] = AS(GET(AT(shared, ADD(first, i * distance))), value.dtype);
    smi_shader_barrier(shader);
    for (int gap = 1; gap < radix; gap *= 2)
        for (int i = 0; i + gap < radix; i += 2 * gap)
            values[i] = smi_term_combine(combiner, values[i], values[i + gap]);
    return values[0];
}

smi_term smi_team_fold(smi_team *team, smi_op combiner, smi_term value) {
    sm_dtype dtype = value.dtype;
    if (dtype == SM_BOOL)
        value = CAST(value, SM_U32);
    int distance = team->spacing, end = team->spacing * team->lanes;
    for (; distance < SMI_MIN(end, value.shader->target->subgroup_size); distance *= 2)
        value = smi_term_combine(combiner, value, shuffle(value, distance));
    while (distance < end) {
        int radix = SMI_MIN(end / distance, MOST_RADIX);
        value = exchange(team, combiner, value, distance, radix);
        distance *= radix;
    }
    return CAST(value, dtype);
}
