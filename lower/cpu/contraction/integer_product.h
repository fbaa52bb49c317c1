/* Matrix products of integers, which wrap, so that no order of summation matters. */
#ifndef SMI_LOWER_CPU_CONTRACTION_INTEGER_PRODUCT_H
#define SMI_LOWER_CPU_CONTRACTION_INTEGER_PRODUCT_H

#include "lower/cpu/contraction/gemm.h"

enum { SMI_INTEGER_PRODUCT_SCRATCH_BYTES = 4096 };

/* As smi_gemm_run, but without `kernels`; the result has the operands' dtype. */
void smi_integer_product_run(const smi_gemm *gemm, char *scratch);

#endif
