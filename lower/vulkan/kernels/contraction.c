/* Matmul and the three convolutions, each as one product with its epilogue. A convolution's patches
 * are never built: they are a matrix whose indices slide windows over the image. */
#include "lower/vulkan/kernels/product.h"

static smi_matrix stack_of(const smi_strided *view) {
    smi_matrix matrix = {smi_strided_array(view)};
    for (int axis = 0; axis < view->rank; axis++)
        smi_matrix_extend(&matrix, (smi_matrix_index)SMI_MAX(axis + 3 - view->rank, 0),
                          view->dims[axis], view->strides[axis]);
    return matrix;
}

/* The result as a row-major view of the epilogue's points. */
static smi_strided points_of(const smi_kernel *kernel) {
    smi_strided view = kernel->results[0];
    view.offset = 0;
    view.dtype = smi_computed_dtype(view.dtype);
    smi_type_strides((smi_type){view.dtype, view.rank, view.dims}, view.strides);
    return view;
}

sm_status smi_recipe_matmul(smi_recipe *recipe) {
    const smi_kernel *kernel = recipe->kernel;
    smi_strided result = points_of(kernel);
    return smi_recipe_product(recipe, &(smi_product){stack_of(&kernel->operands[0]),
                                                     stack_of(&kernel->operands[1]),
                                                     stack_of(&result), &kernel->loop});
}

enum { IMAGE, HEIGHT, WIDTH, CHANNEL };

/* Gives the batch the groups that one axis is divided into, and `index` the rest of that axis. */
static void extend_grouped(smi_matrix *matrix, smi_matrix_index index, const smi_strided *view,
                           int axis, int64_t groups) {
    int64_t length = view->dims[axis] / groups;
    smi_matrix_extend(matrix, SMI_MATRIX_BATCH, groups, length * view->strides[axis]);
    smi_matrix_extend(matrix, index, length, view->strides[axis]);
}

static void extend_axes(smi_matrix *matrix, smi_matrix_index index, const smi_strided *view,
                        int first, int last) {
    for (int axis = first; axis <= last; axis++)
        smi_matrix_extend(matrix, index, view->dims[axis], view->strides[axis]);
}

/* [pixel, channel] */
static smi_matrix pixels_of(const smi_strided *images, int64_t groups) {
    smi_matrix matrix = {smi_strided_array(images)};
    extend_axes(&matrix, SMI_MATRIX_ROW, images, IMAGE, WIDTH);
    extend_grouped(&matrix, SMI_MATRIX_COLUMN, images, CHANNEL, groups);
    return matrix;
}

/* [output channel, (tap, input channel)] */
static smi_matrix filters_of(const smi_strided *filter, int64_t groups) {
    smi_matrix matrix = {smi_strided_array(filter)};
    extend_grouped(&matrix, SMI_MATRIX_ROW, filter, IMAGE, groups);
    extend_axes(&matrix, SMI_MATRIX_COLUMN, filter, HEIGHT, CHANNEL);
    return matrix;
}

/* [(tap, output channel), input channel] */
static smi_matrix reversed_filters_of(const smi_strided *filter, int64_t groups) {
    smi_matrix matrix = {smi_strided_array(filter)};
    extend_axes(&matrix, SMI_MATRIX_ROW, filter, HEIGHT, WIDTH);
    extend_grouped(&matrix, SMI_MATRIX_ROW, filter, IMAGE, groups);
    extend_axes(&matrix, SMI_MATRIX_COLUMN, filter, CHANNEL, CHANNEL);
    return matrix;
}

/* [pixel of `other`, (tap, channel)]: what each tap of each pixel meets in `images`. Those are x,
 * or if `backward` they are y, where a tap meets something only at whole strides. */
static smi_matrix patches_of(const smi_strided *images, const smi_strided *other,
                             const smi_strided *filter, const smi_convolution *settings,
                             bool backward) {
    smi_matrix matrix = {smi_strided_array(images)};
    int64_t direction = backward ? -1 : 1;
    extend_axes(&matrix, SMI_MATRIX_ROW, images, IMAGE, IMAGE);
    for (int i = 0; i < 2; i++) {
        matrix.windows[i] = (smi_sliding_window){.start = -direction * settings->pad_before[i],
                                                 .divisor = backward ? settings->stride[i] : 1,
                                                 .length = images->dims[HEIGHT + i],
                                                 .stride = images->strides[HEIGHT + i]};
        smi_matrix_extend_sliding(&matrix, SMI_MATRIX_ROW, other->dims[HEIGHT + i], i,
                                  backward ? 1 : settings->stride[i]);
        smi_matrix_extend_sliding(&matrix, SMI_MATRIX_COLUMN, filter->dims[HEIGHT + i], i,
                                  direction * settings->dilation[i]);
    }
    extend_grouped(&matrix, SMI_MATRIX_COLUMN, images, CHANNEL, settings->groups);
    return matrix;
}

sm_status smi_recipe_convolution(smi_recipe *recipe) {
    const smi_kernel *kernel = recipe->kernel;
    const smi_strided *first = &kernel->operands[0], *second = &kernel->operands[1];
    smi_convolution settings = smi_convolution_from(kernel->attributes);
    smi_strided result = points_of(kernel);
    smi_product product = {.epilogue = &kernel->loop};
    if (kernel->op == SMI_OP_CONVOLUTION_FILTER_GRADIENT) {
        product.left = smi_matrix_transposed(pixels_of(second, settings.groups));
        product.right = patches_of(first, second, &result, &settings, false);
        product.result = filters_of(&result, settings.groups);
    } else {
        bool backward = kernel->op == SMI_OP_CONVOLUTION_INPUT_GRADIENT;
        product.left = patches_of(first, &result, second, &settings, backward);
        product.right = backward ? reversed_filters_of(second, settings.groups)
                                 : smi_matrix_transposed(filters_of(second, settings.groups));
        product.result = pixels_of(&result, settings.groups);
    }
    return smi_recipe_product(recipe, &product);
}
