/* The gradient rule of attention's two forward ops. */
#ifndef SMI_TENSOR_GRADIENT_ATTENTION_H
#define SMI_TENSOR_GRADIENT_ATTENTION_H

#include "tensor/gradient/backward.h"

void smi_backward_attention(const smi_backward *backward);

#endif
