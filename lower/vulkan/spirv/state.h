/* The state of a shader under construction. term.h writes arithmetic into it, and shader.h
 * parameters, control flow and memory accesses. */
#ifndef SMI_LOWER_VULKAN_SPIRV_STATE_H
#define SMI_LOWER_VULKAN_SPIRV_STATE_H

#include "ir/dtype.h"
#include "lower/vulkan/spirv/module.h"
#include "lower/vulkan/spirv/target.h"

typedef struct smi_shader smi_shader;

/* A typed value in a shader. */
typedef struct {
    smi_shader *shader;
    uint32_t id; /* 0 for no term */
    sm_dtype dtype;
} smi_term;

typedef enum {
    SMI_PARAMETER_CONSTANT, /* `value` */
    SMI_PARAMETER_SCALAR,   /* the command's scalar `number` */
    SMI_PARAMETER_NODE,     /* the position of the command's node `number` */
    SMI_PARAMETER_ARGUMENT, /* the address of the command's argument `number`, plus `value` */
    SMI_PARAMETER_SCRATCH,  /* the address of the program's scratch memory, plus `value` */
    SMI_PARAMETER_FAULT,    /* the address of the earliest node to meet an index out of range */
} smi_parameter_kind;

typedef struct {
    smi_parameter_kind kind;
    uint32_t number;
    int64_t value;
    uint32_t id; /* of the term that holds it */
} smi_parameter;

typedef SMI_VECTOR(smi_parameter) smi_parameters;

/* Blocks nest as the code that writes them does, never by the size of a graph. */
enum { SMI_SHADER_MAX_DEPTH = 10 };

typedef struct smi_placed_window smi_placed_window;

struct smi_shader {
    smi_module module;
    const smi_spirv_target *target;
    smi_section section; /* where terms go */
    sm_dtype index;      /* u32 or u64; an offset in it is signed */
    smi_term parameter_list, group, thread;
    smi_parameters parameters;
    smi_placed_window *windows;
    struct {
        uint32_t header, merge, counter;
        int64_t repeats; /* the most times that one thread runs the block */
    } blocks[SMI_SHADER_MAX_DEPTH];
    int depth;
    int64_t trips;
    bool uses_f64, uses_subgroups;
    const char *missing_feature;
};

#endif
