/* The batched matrix product behind matmul, convolution and attention. */
#ifndef SMI_LOWER_VULKAN_KERNELS_PRODUCT_H
#define SMI_LOWER_VULKAN_KERNELS_PRODUCT_H

#include "lower/vulkan/kernels/matrix.h"

typedef struct {
    smi_matrix left, right;
    /* With an epilogue, this has no memory, and locates each element among the epilogue's points.
     */
    smi_matrix result;
    const smi_loop *epilogue;
    bool accumulates; /* adds to what `result` holds */
} smi_product;

/* Adds the product's stages. The order of summation depends on the lengths alone. */
sm_status smi_recipe_product(smi_recipe *recipe, const smi_product *product);

/* What the two ways to multiply share. The depth may be split, and each split then leaves its sums
 * in `partials` for one more stage to add up. */
typedef struct {
    const smi_product *product;
    sm_dtype dtype; /* of the sums */
    int64_t batches, rows, columns, depth;
    int64_t splits, span; /* the depth of a split */
    smi_array partials;
} smi_product_job;

/* Splits the depth, in multiples of `step` and into spans of `least` to `most`, until `groups`
 * workgroups for each split fill the device. */
void smi_product_split(smi_recipe *recipe, smi_product_job *job, int64_t groups, int64_t step,
                       int64_t least, int64_t most);

/* How many neighbouring columns smi_product_deliver can take at once: 1 or SMI_QUAD. */
int smi_product_width(const smi_product_job *job);

/* Hands over one split's sums for a run of columns. */
void smi_product_deliver(const smi_product_job *job, smi_term split, const smi_term *at, int width,
                         smi_term *sums);

sm_status smi_product_tile(smi_recipe *recipe, smi_product_job *job);

#endif
