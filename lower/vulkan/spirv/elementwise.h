/* The op table's elementwise ops, on terms. */
#ifndef SMI_LOWER_VULKAN_SPIRV_ELEMENTWISE_H
#define SMI_LOWER_VULKAN_SPIRV_ELEMENTWISE_H

#include "ir/op.h"
#include "lower/vulkan/spirv/shader.h"

/* `operands` has room for three. Half types are only converted, bit-cast and selected, as in the
 * loop IR. */
smi_term smi_term_compute(smi_op op, sm_dtype result, const smi_term *operands);

smi_term smi_term_convert(smi_term x, sm_dtype dtype);

/* The steps of a fold with add, multiply, maximum or minimum. */
smi_term smi_term_identity(smi_shader *shader, smi_op combiner, sm_dtype dtype);
smi_term smi_term_combine(smi_op combiner, smi_term a, smi_term b);

/* The absolute value of an integer, as an unsigned one of its register's width. */
smi_term smi_term_magnitude(smi_term x);

#endif
