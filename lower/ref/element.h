/* The elementwise ops, on one element. Elements are bits, zero-extended to 64. */
#ifndef SMI_LOWER_REF_ELEMENT_H
#define SMI_LOWER_REF_ELEMENT_H

#include "ir/op.h"

/* `dtype` is that of the last operand and `result` the node's. Unused operands are ignored. */
uint64_t smi_ref_element(smi_op op, sm_dtype dtype, sm_dtype result, uint64_t a, uint64_t b,
                         uint64_t c);

/* The float element nearest to a computed value. A half type is reached through f32. */
uint64_t smi_ref_round(sm_dtype dtype, double value);

#endif
