/* A shader's loads and stores: variables, shared arrays, parameters and device memory. */
#include "lower/vulkan/spirv/shader.h"

static uint32_t pointer_type(smi_shader *shader, SpvStorageClass storage, uint32_t type) {
    return smi_module_intern(&shader->module, SpvOpTypePointer, 0, SMI_WORDS(storage, type));
}

static smi_variable declare(smi_shader *shader, SpvStorageClass storage, sm_dtype dtype,
                            uint32_t type, uint32_t initializer) {
    uint32_t id = smi_module_variable(&shader->module, storage, type, initializer);
    return (smi_variable){{shader, id, dtype}, storage};
}

static uint32_t array_type(smi_shader *shader, sm_dtype dtype, size_t length) {
    uint32_t element = smi_term_type(shader, dtype);
    return smi_module_intern(&shader->module, SpvOpTypeArray, 0,
                             SMI_WORDS(element, smi_term_constant(shader, SM_U32, length).id));
}

smi_variable smi_variable_create(smi_term initial) {
    smi_variable variable = declare(initial.shader, SpvStorageClassFunction, initial.dtype,
                                    smi_term_type(initial.shader, initial.dtype), 0);
    SET(variable, initial);
    return variable;
}

smi_variable smi_variable_shared(smi_shader *shader, sm_dtype dtype, int length) {
    return declare(shader, SpvStorageClassWorkgroup, dtype,
                   array_type(shader, dtype, (size_t)length), 0);
}

smi_variable smi_variable_table(smi_shader *shader, size_t length, const uint32_t *words) {
    uint32_t *ids = smi_module_allocate(&shader->module, length * sizeof *ids);
    for (size_t i = 0; ids && i < length; i++)
        ids[i] = smi_term_constant(shader, SM_U32, words[i]).id;
    uint32_t type = array_type(shader, SM_U32, length);
    uint32_t contents = smi_module_define(&shader->module, SMI_SECTION_GLOBALS,
                                          SpvOpConstantComposite, type, ids ? length : 0, ids);
    return declare(shader, SpvStorageClassPrivate, SM_U32, type, contents);
}

smi_term smi_variable_get(smi_variable variable) {
    smi_term name = variable.name;
    return smi_term_define(name.shader, SpvOpLoad, name.dtype, 1, &name.id);
}

void smi_variable_set(smi_variable variable, smi_term value) {
    smi_module_write(&value.shader->module, value.shader->section, SpvOpStore,
                     SMI_WORDS(variable.name.id, value.id));
}

smi_variable smi_variable_at(smi_variable array, smi_term index) {
    smi_shader *shader = index.shader;
    uint32_t type = pointer_type(shader, array.storage, smi_term_type(shader, array.name.dtype));
    uint32_t place = CAST(index, SM_U32).id;
    array.name.id = smi_module_define(&shader->module, shader->section, SpvOpAccessChain, type,
                                      SMI_WORDS(array.name.id, place));
    return array;
}

static uint32_t pointer_to(smi_term address, uint32_t type) {
    smi_shader *shader = address.shader;
    return smi_module_define(&shader->module, shader->section, SpvOpConvertUToPtr,
                             pointer_type(shader, SpvStorageClassPhysicalStorageBuffer, type), 1,
                             &address.id);
}

static uint32_t load(smi_term address, uint32_t type, uint32_t alignment) {
    uint32_t pointer = pointer_to(address, type);
    return smi_module_define(&address.shader->module, address.shader->section, SpvOpLoad, type,
                             SMI_WORDS(pointer, SpvMemoryAccessAlignedMask, alignment));
}

smi_term smi_shader_parameter(smi_shader *shader, smi_parameter parameter) {
    smi_parameters *list = &shader->parameters;
    /* Constants are never merged, or their values would shape the code. */
    for (size_t i = 0; parameter.kind != SMI_PARAMETER_CONSTANT && i < list->count; i++)
        if (list->items[i].kind == parameter.kind && list->items[i].number == parameter.number &&
            list->items[i].value == parameter.value)
            return (smi_term){shader, list->items[i].id, SM_U64};
    shader->section = SMI_SECTION_PROLOGUE;
    smi_term address = ADD(shader->parameter_list, (int64_t)(list->count * sizeof(uint64_t)));
    parameter.id = load(address, smi_term_type(shader, SM_U64), sizeof(uint64_t));
    shader->section = SMI_SECTION_BODY;
    shader->module.failed |= !smi_vector_push(list, parameter);
    return (smi_term){shader, parameter.id, SM_U64};
}

/* The SPIR-V type of `width` elements in memory. */
static uint32_t stored_type(smi_shader *shader, sm_dtype dtype, int width) {
    smi_module *module = &shader->module;
    uint32_t size = (uint32_t)sm_dtype_size(dtype);
    if (size == 1 && !shader->target->has_8_bit_storage)
        shader->missing_feature = "storageBuffer8BitAccess, which bool, u8 and i8 need";
    if (size == 2 && !shader->target->has_16_bit_storage)
        shader->missing_feature = "storageBuffer16BitAccess, which u16, i16, f16 and bf16 need";
    if (size < 4) {
        smi_module_require(module, size == 1 ? SpvCapabilityStorageBuffer8BitAccess
                                             : SpvCapabilityStorageBuffer16BitAccess);
        return smi_module_intern(module, SpvOpTypeInt, 0, SMI_WORDS(8 * size, 0));
    }
    uint32_t type = smi_term_type(shader, dtype);
    return width == 1
               ? type
               : smi_module_intern(module, SpvOpTypeVector, 0, SMI_WORDS(type, (uint32_t)width));
}

void smi_address_load(smi_term address, sm_dtype dtype, int width, smi_term *values) {
    smi_shader *shader = address.shader;
    uint32_t size = (uint32_t)sm_dtype_size(dtype);
    uint32_t id = load(address, stored_type(shader, dtype, width), size * (uint32_t)width);
    values[0] = (smi_term){shader, id, dtype};
    if (size < 4) {
        values[0] = CAST(smi_term_define(shader, SpvOpUConvert, SM_U32, 1, &id), dtype);
        if (smi_dtype_in(dtype, SMI_SIGNED))
            values[0] = smi_term_wrap(values[0]);
    }
    for (int i = 0; width > 1 && i < width; i++)
        values[i] =
            smi_term_define(shader, SpvOpCompositeExtract, dtype, SMI_WORDS(id, (uint32_t)i));
}

void smi_address_store(smi_term address, sm_dtype dtype, int width, const smi_term *values) {
    smi_shader *shader = address.shader;
    smi_module *module = &shader->module;
    uint32_t size = (uint32_t)sm_dtype_size(dtype);
    uint32_t type = stored_type(shader, dtype, width);
    uint32_t id = size < 4 ? CAST(values[0], SM_U32).id : values[0].id;
    if (size < 4)
        id = smi_module_define(module, SMI_SECTION_BODY, SpvOpUConvert, type, 1, &id);
    else if (width == SMI_QUAD)
        id = smi_module_define(module, SMI_SECTION_BODY, SpvOpCompositeConstruct, type,
                               SMI_WORDS(id, values[1].id, values[2].id, values[3].id));
    uint32_t pointer = pointer_to(address, type);
    smi_module_write(module, SMI_SECTION_BODY, SpvOpStore,
                     SMI_WORDS(pointer, id, SpvMemoryAccessAlignedMask, size * (uint32_t)width));
}

void smi_shader_report_index(smi_shader *shader, uint32_t node) {
    smi_term address = smi_shader_parameter(shader, (smi_parameter){SMI_PARAMETER_FAULT});
    smi_term number =
        CAST(smi_shader_parameter(shader, (smi_parameter){SMI_PARAMETER_NODE, node}), SM_U32);
    uint32_t pointer = pointer_to(address, smi_term_type(shader, SM_U32));
    uint32_t scope = LIKE(number, SpvScopeDevice).id;
    uint32_t order = LIKE(number, SpvMemorySemanticsMaskNone).id;
    smi_term_define(shader, SpvOpAtomicUMin, SM_U32, SMI_WORDS(pointer, scope, order, number.id));
}
