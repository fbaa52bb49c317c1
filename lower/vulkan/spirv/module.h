/* A SPIR-V module with one compute entry point: its sections, and interned types and constants.
 * Writing never fails on the spot; smi_module_finish reports a failure once. */
#ifndef SMI_LOWER_VULKAN_SPIRV_MODULE_H
#define SMI_LOWER_VULKAN_SPIRV_MODULE_H

#include "base/error.h"
#include "base/scratch.h"
#include "base/vector.h"

#include <spirv/unified1/GLSL.std.450.h>
#include <spirv/unified1/spirv.h>

/* In the order that the format prescribes. The last three make up the entry point's function. */
typedef enum {
    SMI_SECTION_CAPABILITIES,
    SMI_SECTION_HEADING,
    SMI_SECTION_MODES,
    SMI_SECTION_DECORATIONS,
    SMI_SECTION_GLOBALS,
    SMI_SECTION_LOCALS,
    SMI_SECTION_PROLOGUE, /* values that every block may use */
    SMI_SECTION_BODY,
} smi_section;

typedef SMI_VECTOR(uint32_t) smi_spirv;

typedef struct {
    smi_spirv sections[SMI_SECTION_BODY + 1];
    smi_spirv interface; /* the global variables */
    struct smi_interned *interned;
    smi_scratch memory; /* lasts as long as the module */
    uint32_t last_id, entry, library;
    bool failed;
} smi_module;

/* Two arguments: a count, and these words. */
#define SMI_WORDS(...)                                                                             \
    sizeof((uint32_t[]){__VA_ARGS__}) / sizeof(uint32_t), (const uint32_t[]) {                     \
        __VA_ARGS__                                                                                \
    }

void smi_module_begin(smi_module *module);

/* Hands over the binary, and frees the module either way. */
sm_status smi_module_finish(smi_module *module, smi_spirv *binary);

static inline uint32_t smi_module_id(smi_module *module) {
    return ++module->last_id;
}

/* Zeroed memory that ends with the module, or NULL, which fails the module. */
void *smi_module_allocate(smi_module *module, size_t bytes);

void smi_module_write(smi_module *module, smi_section section, SpvOp op, size_t count,
                      const uint32_t *operands);

/* Writes an instruction that has a result, and returns its id. `type` is 0 if it has none. */
uint32_t smi_module_define(smi_module *module, smi_section section, SpvOp op, uint32_t type,
                           size_t count, const uint32_t *operands);

/* The same for a type or a constant of at most three operands, which is written only once. */
uint32_t smi_module_intern(smi_module *module, SpvOp op, uint32_t type, size_t count,
                           const uint32_t *operands);

void smi_module_require(smi_module *module, SpvCapability capability);

/* `initializer` is 0 if there is none. */
uint32_t smi_module_variable(smi_module *module, SpvStorageClass storage, uint32_t type,
                             uint32_t initializer);

#endif
