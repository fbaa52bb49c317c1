/* A tensor seen as lines along one axis, for scans and sorts. */
#ifndef SMI_LOWER_VULKAN_KERNELS_LINES_H
#define SMI_LOWER_VULKAN_KERNELS_LINES_H

#include "lower/vulkan/kernels/matrix.h"

/* The batch runs over the axes before `axis`, the row along it, and the column over those after. */
static inline smi_matrix smi_lines_of(const smi_strided *view, int64_t axis) {
    smi_matrix matrix = {smi_strided_array(view)};
    for (int i = 0; i < view->rank; i++)
        smi_matrix_extend(&matrix, (smi_matrix_index)((i >= axis) + (i > axis)), view->dims[i],
                          view->strides[i]);
    return matrix;
}

#endif
