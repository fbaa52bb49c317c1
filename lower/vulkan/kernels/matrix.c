/* The index arithmetic of matrices. Drivers hoist the part that a loop does not change. */
#include "lower/vulkan/kernels/matrix.h"

static bool slides(const smi_matrix_axes *axes, int axis) {
    return axes->slides[0][axis] || axes->slides[1][axis];
}

void smi_matrix_extend(smi_matrix *matrix, smi_matrix_index index, int64_t length, int64_t stride) {
    smi_matrix_axes *axes = &matrix->axes[index];
    if (length == 1)
        return;
    int last = axes->rank - 1;
    if (last < 0 || slides(axes, last) || axes->strides[last] != length * stride)
        axes->dims[last = axes->rank++] = 1;
    axes->dims[last] *= length;
    axes->strides[last] = stride;
}

void smi_matrix_extend_sliding(smi_matrix *matrix, smi_matrix_index index, int64_t length,
                               int window, int64_t slide) {
    smi_matrix_axes *axes = &matrix->axes[index];
    if (length == 1)
        return;
    axes->dims[axes->rank] = length;
    axes->slides[window][axes->rank++] = slide;
}

smi_matrix smi_lines_of(const smi_strided *view, int64_t axis) {
    smi_matrix matrix = {smi_strided_array(view)};
    for (int i = 0; i < view->rank; i++)
        smi_matrix_extend(&matrix, (smi_matrix_index)((i >= axis) + (i > axis)), view->dims[i],
                          view->strides[i]);
    return matrix;
}

smi_matrix smi_matrix_transposed(smi_matrix matrix) {
    smi_matrix_axes rows = matrix.axes[SMI_MATRIX_ROW];
    matrix.axes[SMI_MATRIX_ROW] = matrix.axes[SMI_MATRIX_COLUMN];
    matrix.axes[SMI_MATRIX_COLUMN] = rows;
    return matrix;
}

int64_t smi_matrix_length(const smi_matrix *matrix, smi_matrix_index index) {
    return smi_product_along(matrix->axes[index].rank, matrix->axes[index].dims, SMI_EVERY_AXIS);
}

bool smi_matrix_is_dense(const smi_matrix *matrix, smi_matrix_index index) {
    const smi_matrix_axes *axes = &matrix->axes[index];
    return axes->rank > 0 && axes->strides[axes->rank - 1] == 1;
}

bool smi_matrix_moves_quads(const smi_matrix *matrix, smi_matrix_index index) {
    if (!smi_matrix_is_dense(matrix, index) || sm_dtype_size(matrix->array.dtype) != 4)
        return false;
    int64_t multiples =
        matrix->array.start.value / 4 | matrix->windows[0].stride | matrix->windows[1].stride;
    for (const smi_matrix_axes *axes = matrix->axes; axes < matrix->axes + 3; axes++)
        for (int axis = 0; axis < axes->rank; axis++)
            multiples |= axes == &matrix->axes[index] && axis == axes->rank - 1
                             ? axes->dims[axis]
                             : axes->strides[axis];
    return multiples % SMI_QUAD == 0;
}

/* Returns the offset that strides give, and how far each window has slid. */
static smi_term follow(const smi_matrix *matrix, const smi_term *at, smi_term *slid) {
    smi_term offset = slid[0] = slid[1] = LIKE(at[0], 0);
    for (int index = 0; index < 3; index++) {
        const smi_matrix_axes *axes = &matrix->axes[index];
        smi_term coordinates[SM_MAX_RANK];
        smi_unravel(at[index], axes->rank, axes->dims, SMI_EVERY_AXIS, coordinates);
        offset =
            ADD(offset, smi_ravel(at->shader, at->dtype, axes->rank, axes->strides, coordinates));
        for (int i = 0; i < 2 && matrix->windows[i].length; i++)
            slid[i] = ADD(slid[i], smi_ravel(at->shader, at->dtype, axes->rank, axes->slides[i],
                                             coordinates));
    }
    return offset;
}

smi_term smi_matrix_locate(const smi_matrix *matrix, const smi_term *at) {
    smi_term slid[2];
    return follow(matrix, at, slid);
}

void smi_matrix_load(const smi_matrix *matrix, const smi_term *at, int width, smi_term *values) {
    smi_term slid[2], offset = follow(matrix, at, slid);
    smi_term is_inside =
        AND(LESS(at[SMI_MATRIX_ROW], smi_matrix_length(matrix, SMI_MATRIX_ROW)),
            LESS(at[SMI_MATRIX_COLUMN], smi_matrix_length(matrix, SMI_MATRIX_COLUMN)));
    for (int i = 0; i < 2 && matrix->windows[i].length; i++) {
        const smi_sliding_window *window = &matrix->windows[i];
        /* A negative place wraps, and so is past the end. */
        smi_term place = ADD(slid[i], window->start);
        is_inside = AND(is_inside, LESS(place, window->length * window->divisor));
        if (window->divisor > 1)
            is_inside = AND(is_inside, EQUAL(MODULO(place, window->divisor), 0));
        offset = ADD(offset, MULTIPLY(DIVIDE(place, window->divisor), window->stride));
    }
    smi_array_load_run(matrix->array, SELECT(is_inside, offset, 0), width, values);
    for (int i = 0; i < width; i++)
        values[i] = SELECT(is_inside,
                           smi_term_convert(values[i], smi_computed_dtype(matrix->array.dtype)), 0);
}
