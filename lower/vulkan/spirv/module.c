/* Writes the words of a SPIR-V module. */
#include "lower/vulkan/spirv/module.h"

#include "base/hash_table.h"

/* What Vulkan 1.2 takes. Device addresses and narrow storage need no extension in it. */
enum { SPIRV_1_5 = 0x00010500 };

struct smi_interned {
    uint32_t key[5]; /* the op, the type and the operands */
    uint32_t id;
    UT_hash_handle hh;
};

static void append(smi_module *module, smi_spirv *words, size_t count, const uint32_t *more) {
    if (!smi_vector_reserve(words, count))
        module->failed = true;
    for (size_t i = 0; !module->failed && i < count; i++)
        words->items[words->count++] = more[i];
}

/* Writes an instruction whose operands come in two lists. */
static void write_lists(smi_module *module, smi_section section, SpvOp op, size_t first_count,
                        const uint32_t *first, size_t count, const uint32_t *rest) {
    smi_spirv *words = &module->sections[section];
    append(module, words, SMI_WORDS((uint32_t)(1 + first_count + count) << SpvWordCountShift | op));
    append(module, words, first_count, first);
    append(module, words, count, rest);
}

void smi_module_write(smi_module *module, smi_section section, SpvOp op, size_t count,
                      const uint32_t *operands) {
    write_lists(module, section, op, count, operands, 0, NULL);
}

uint32_t smi_module_define(smi_module *module, smi_section section, SpvOp op, uint32_t type,
                           size_t count, const uint32_t *operands) {
    uint32_t head[] = {type, smi_module_id(module)};
    write_lists(module, section, op, type ? 2 : 1, type ? head : head + 1, count, operands);
    return head[1];
}

void *smi_module_allocate(smi_module *module, size_t bytes) {
    void *memory = smi_scratch_allocate(&module->memory, bytes, _Alignof(max_align_t));
    module->failed |= !memory;
    return memory ? memset(memory, 0, bytes) : NULL;
}

uint32_t smi_module_intern(smi_module *module, SpvOp op, uint32_t type, size_t count,
                           const uint32_t *operands) {
    struct smi_interned wanted = {.key = {op, type}}, *found;
    for (size_t i = 0; i < count; i++)
        wanted.key[2 + i] = operands[i];
    HASH_FIND(hh, module->interned, wanted.key, sizeof wanted.key, found);
    if (found)
        return found->id;
    wanted.id = smi_module_define(module, SMI_SECTION_GLOBALS, op, type, count, operands);
    found = smi_module_allocate(module, sizeof *found);
    if (found) {
        *found = wanted;
        HASH_ADD(hh, module->interned, key, sizeof found->key, found);
        module->failed |= !found->hh.tbl;
    }
    return wanted.id;
}

void smi_module_require(smi_module *module, SpvCapability capability) {
    const smi_spirv *declared = &module->sections[SMI_SECTION_CAPABILITIES];
    for (size_t at = 1; at < declared->count; at += 2)
        if (declared->items[at] == capability)
            return;
    smi_module_write(module, SMI_SECTION_CAPABILITIES, SpvOpCapability, SMI_WORDS(capability));
}

uint32_t smi_module_variable(smi_module *module, SpvStorageClass storage, uint32_t type,
                             uint32_t initializer) {
    bool is_local = storage == SpvStorageClassFunction;
    uint32_t pointer = smi_module_intern(module, SpvOpTypePointer, 0, SMI_WORDS(storage, type));
    uint32_t id = smi_module_define(module, is_local ? SMI_SECTION_LOCALS : SMI_SECTION_GLOBALS,
                                    SpvOpVariable, pointer, initializer ? 2 : 1,
                                    (uint32_t[]){storage, initializer});
    if (!is_local)
        append(module, &module->interface, 1, &id);
    return id;
}

void smi_module_begin(smi_module *module) {
    *module = (smi_module){0};
    uint32_t name[4] = {0};
    memcpy(name, "GLSL.std.450", sizeof "GLSL.std.450");
    smi_module_require(module, SpvCapabilityShader);
    smi_module_require(module, SpvCapabilityInt64);
    smi_module_require(module, SpvCapabilityPhysicalStorageBufferAddresses);
    module->library = smi_module_define(module, SMI_SECTION_HEADING, SpvOpExtInstImport, 0,
                                        SMI_COUNT(name), name);
    smi_module_write(module, SMI_SECTION_HEADING, SpvOpMemoryModel,
                     SMI_WORDS(SpvAddressingModelPhysicalStorageBuffer64, SpvMemoryModelGLSL450));

    uint32_t nothing = smi_module_intern(module, SpvOpTypeVoid, 0, 0, NULL);
    uint32_t signature = smi_module_intern(module, SpvOpTypeFunction, 0, SMI_WORDS(nothing));
    module->entry = smi_module_define(module, SMI_SECTION_LOCALS, SpvOpFunction, nothing,
                                      SMI_WORDS(SpvFunctionControlMaskNone, signature));
    smi_module_define(module, SMI_SECTION_LOCALS, SpvOpLabel, 0, 0, NULL);
}

sm_status smi_module_finish(smi_module *module, smi_spirv *binary) {
    uint32_t entry[4] = {SpvExecutionModelGLCompute, module->entry};
    memcpy(entry + 2, "main", sizeof "main");
    write_lists(module, SMI_SECTION_HEADING, SpvOpEntryPoint, SMI_COUNT(entry), entry,
                module->interface.count, module->interface.items);
    smi_module_write(module, SMI_SECTION_BODY, SpvOpReturn, 0, NULL);
    smi_module_write(module, SMI_SECTION_BODY, SpvOpFunctionEnd, 0, NULL);

    *binary = (smi_spirv){0};
    append(module, binary, SMI_WORDS(SpvMagicNumber, SPIRV_1_5, 0, module->last_id + 1, 0));
    for (smi_spirv *section = module->sections;
         section < module->sections + SMI_COUNT(module->sections); section++) {
        append(module, binary, section->count, section->items);
        smi_vector_free(section);
    }
    smi_vector_free(&module->interface);
    HASH_CLEAR(hh, module->interned);
    smi_scratch_free(&module->memory);
    if (!module->failed)
        return SM_OK;
    smi_vector_free(binary);
    return smi_fail_memory();
}
