/* The product kernels that sum in f32. */
#define ELEMENT_BYTES 4
#include "lower/cpu/simd/product/multiply.h"

const smi_product_kernels SMI_ISA_SYMBOL(smi_product_f32) = PRODUCT_KERNELS;
