/* The one convolution op that sums over pixels, and so has a routine of its own. */
#ifndef SMI_LOWER_CPU_CONTRACTION_FILTER_GRADIENT_H
#define SMI_LOWER_CPU_CONTRACTION_FILTER_GRADIENT_H

#include "lower/cpu/routine.h"

smi_cpu_prepare smi_cpu_prepare_filter_gradient;

#endif
