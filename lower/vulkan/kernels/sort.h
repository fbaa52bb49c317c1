/* The stable sort behind argsort and scatter. */
#ifndef SMI_LOWER_VULKAN_KERNELS_SORT_H
#define SMI_LOWER_VULKAN_KERNELS_SORT_H

#include "lower/vulkan/kernels/recipe.h"

typedef struct {
    int64_t lines, length;
    sm_dtype dtype; /* of the keys: u32 or u64 */
    smi_term (*key)(const void *context, smi_term line, smi_term position);
    const void *context;
    /* The result, line after line in scratch memory: the keys in order, and where each was. */
    smi_array keys, positions;
} smi_sort;

sm_status smi_recipe_sort(smi_recipe *recipe, smi_sort *sort);

#endif
