/* A tensor seen as a batch of matrices, where it lies. Each of the three indices runs over any
 * number of the tensor's axes, which is how attention and convolution become matrix products. */
#ifndef SMI_LOWER_VULKAN_KERNELS_MATRIX_H
#define SMI_LOWER_VULKAN_KERNELS_MATRIX_H

#include "lower/vulkan/kernels/recipe.h"

typedef enum { SMI_MATRIX_BATCH, SMI_MATRIX_ROW, SMI_MATRIX_COLUMN } smi_matrix_index;

/* The axes that one index runs over, the outermost first. */
typedef struct {
    int rank;
    int64_t dims[SM_MAX_RANK], strides[SM_MAX_RANK];
    int64_t slides[2][SM_MAX_RANK]; /* how far a step moves each window */
} smi_matrix_axes;

/* A spatial axis of a convolution's operand. Its coordinate is `start` plus what the indices slide
 * it by, over `divisor`. Where that is not whole, or not below `length`, the element is 0. */
typedef struct {
    int64_t start, divisor, length, stride;
} smi_sliding_window;

typedef struct {
    smi_array array;
    smi_matrix_axes axes[3];
    smi_sliding_window windows[2]; /* unused if their length is 0 */
} smi_matrix;

/* A tensor as lines along one axis, for scans and sorts. The batch runs over the axes before
 * `axis`, the row along it, and the column over those after. */
smi_matrix smi_lines_of(const smi_strided *view, int64_t axis);

/* Each gives an index one more axis, inside those it has. */
void smi_matrix_extend(smi_matrix *matrix, smi_matrix_index index, int64_t length, int64_t stride);
void smi_matrix_extend_sliding(smi_matrix *matrix, smi_matrix_index index, int64_t length,
                               int window, int64_t slide);

smi_matrix smi_matrix_transposed(smi_matrix matrix);
int64_t smi_matrix_length(const smi_matrix *matrix, smi_matrix_index index);

/* Whether neighbours along an index are neighbours in memory, and whether quads of them can move
 * at once. */
bool smi_matrix_is_dense(const smi_matrix *matrix, smi_matrix_index index);
bool smi_matrix_moves_quads(const smi_matrix *matrix, smi_matrix_index index);

/* Where an element is in the array, for a matrix without windows. `at` has the three indices. */
smi_term smi_matrix_locate(const smi_matrix *matrix, const smi_term *at);

/* Loads a run of elements in their computed dtype. Past the last row or column they are 0. */
void smi_matrix_load(const smi_matrix *matrix, const smi_term *at, int width, smi_term *values);

#endif
