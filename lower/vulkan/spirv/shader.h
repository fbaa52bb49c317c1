/* A compute shader under construction: its parameters, control flow and memory.
 *
 * A shader has no descriptors. Its push constants point to a list of 64-bit parameters, among which
 * are the device addresses of its buffers, so that no limit on bindings applies, and moving a
 * buffer changes no recorded command. Shaders that differ only in their parameters are equal.
 */
#ifndef SMI_LOWER_VULKAN_SPIRV_SHADER_H
#define SMI_LOWER_VULKAN_SPIRV_SHADER_H

#include "lower/vulkan/spirv/term.h"

typedef struct {
    uint64_t parameters;  /* the address of the list */
    uint64_t first_group; /* a grid may take several dispatches */
} smi_push_constants;

/* Elements that one vector access moves. */
enum { SMI_QUAD = 4 };

/* A finished shader, and how to run it. It owns both lists. */
typedef struct {
    smi_spirv code;
    smi_parameters parameters;
    bool uses_subgroups;
    int64_t groups;
} smi_stage;

void smi_shader_begin(smi_shader *shader, const smi_spirv_target *target, sm_dtype index);

/* Frees the shader either way. Fails if it needs more than the target has. */
sm_status smi_shader_finish(smi_shader *shader, int64_t groups, smi_stage *stage);
void smi_stage_free(smi_stage *stage);

smi_term smi_shader_index(smi_shader *shader, int64_t value);
smi_term smi_shader_parameter(smi_shader *shader, smi_parameter parameter); /* a u64 */

/* The thread's number in the whole grid. */
smi_term smi_shader_invocation(smi_shader *shader);

/* Numbers the group's threads subgroup by subgroup, so that neighbours can shuffle. It comes before
 * any use of `thread`, and only on a target that has a subgroup size. */
void smi_shader_use_subgroups(smi_shader *shader);

/* The `x` of the thread whose number differs from this one's in the bits of `mask`. */
smi_term smi_shader_shuffle(smi_term x, int mask);

/* Waits for the group, and orders its accesses to shared arrays. */
void smi_shader_barrier(smi_shader *shader);

/* Control flow. A term from inside a block must not be used after it: use a variable. */
smi_term smi_shader_begin_if(smi_term condition);
smi_term smi_shader_end_if(smi_term condition);
smi_term smi_shader_begin_loop(smi_shader *shader, smi_operand count, int64_t most, bool unrolled);
smi_term smi_shader_end_loop(smi_term counter);

#define SMI_JOIN(a, b) a##b
#define SMI_NUMBERED(name, line) SMI_JOIN(name, line)

/* NOLINTBEGIN(bugprone-macro-parentheses): the first argument is a declarator. */
#define SMI_BLOCK(name, begin, end) for (smi_term name = begin; name.id; name = end(name))
/* NOLINTEND(bugprone-macro-parentheses) */

#define IF(condition)                                                                              \
    SMI_BLOCK(SMI_NUMBERED(taken, __LINE__), smi_shader_begin_if(condition), smi_shader_end_if)

/* Counts an index from 0 to below `count`: a number, or a term that is at most `most`. */
#define FOR_AT_MOST(shader, counter, count, most)                                                  \
    SMI_BLOCK(counter, smi_shader_begin_loop(shader, SMI_OPERAND(count), most, false),             \
              smi_shader_end_loop)
#define FOR(shader, counter, count) FOR_AT_MOST(shader, counter, count, count)
#define FOR_UNROLLED(shader, counter, count)                                                       \
    SMI_BLOCK(counter, smi_shader_begin_loop(shader, SMI_OPERAND(count), count, true),             \
              smi_shader_end_loop)

/* A variable, or an array of them. */
typedef struct {
    smi_term name; /* has the dtype of the contents */
    SpvStorageClass storage;
} smi_variable;

smi_variable smi_variable_create(smi_term initial);
smi_variable smi_variable_shared(smi_shader *shader, sm_dtype dtype, int length);
smi_variable smi_variable_table(smi_shader *shader, size_t length, const uint32_t *words);
smi_term smi_variable_get(smi_variable variable);
void smi_variable_set(smi_variable variable, smi_term value);
smi_variable smi_variable_at(smi_variable array, smi_term index);

#define GET(variable) smi_variable_get(variable)
#define SET(variable, value) smi_variable_set(variable, value)
#define AT(array, index) smi_variable_at(array, index)

/* Moves 1 or SMI_QUAD elements of device memory, at an address that is aligned to all of them. */
void smi_address_load(smi_term address, sm_dtype dtype, int width, smi_term *values);
void smi_address_store(smi_term address, sm_dtype dtype, int width, const smi_term *values);

/* Reports an index out of range at this node of the graph. */
void smi_shader_report_index(smi_shader *shader, uint32_t node);

#endif
