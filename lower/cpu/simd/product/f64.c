/* The product kernels that sum in f64. */
#define ELEMENT_BYTES 8
#include "lower/cpu/simd/product/multiply.h"

const smi_product_kernels SMI_ISA_SYMBOL(smi_product_f64) = PRODUCT_KERNELS;
