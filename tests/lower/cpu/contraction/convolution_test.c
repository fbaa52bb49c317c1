/* The routines of convolution and its gradients against plain loops. */
#include "tests/lower/cpu/contraction/harness.h"

#include <string.h>

typedef struct {
    int64_t images, size[2], taps[2], channels, filters; /* the last two for each group */
    smi_convolution window;
} layer;

/* The three tensors of a layer. Whichever is `result` gets the products of the other two. */
typedef enum { Y, X, FILTER } role;

static void add_tap(const layer *shape, test_array tensors[3], role result, const int64_t pixel[3],
                    const int64_t tap[2]) {
    int64_t at[2];
    for (int axis = 0; axis < 2; axis++) {
        at[axis] = pixel[axis + 1] * shape->window.stride[axis] - shape->window.pad_before[axis] +
                   tap[axis] * shape->window.dilation[axis];
        if (at[axis] < 0 || at[axis] >= shape->size[axis])
            return;
    }
    for (int64_t filter = 0; filter < tensors[FILTER].dims[0]; filter++) {
        int64_t first = filter / shape->filters * shape->channels;
        for (int64_t channel = 0; channel < shape->channels; channel++) {
            double *values[] = {test_at(&tensors[Y], pixel[0], pixel[1], pixel[2], filter),
                                test_at(&tensors[X], pixel[0], at[0], at[1], first + channel),
                                test_at(&tensors[FILTER], filter, tap[0], tap[1], channel)};
            *values[result] += *values[(result + 1) % 3] * *values[(result + 2) % 3];
        }
    }
}

static void check_op(const layer *shape, role result, test_generator *generator, int number) {
    int64_t groups = shape->window.groups, filters = groups * shape->filters;
    int64_t height = smi_convolution_length(&shape->window, 0, shape->size[0], shape->taps[0]);
    int64_t width = smi_convolution_length(&shape->window, 1, shape->size[1], shape->taps[1]);
    if (height <= 0 || width <= 0)
        return;
    const sm_dims dims[] = {
        SM_DIMS(shape->images, height, width, filters),
        SM_DIMS(shape->images, shape->size[0], shape->size[1], groups * shape->channels),
        SM_DIMS(filters, shape->taps[0], shape->taps[1], shape->channels)};
    test_array tensors[3];
    for (role index = Y; index <= FILTER; index++)
        tensors[index] = index == result ? test_zeros(SM_F32, dims[index])
                                         : test_random_array(generator, SM_F32, dims[index], 0);
    int64_t pixels = shape->images * height * width, taps = shape->taps[0] * shape->taps[1];
    for (int64_t pixel = 0; pixel < pixels; pixel++)
        for (int64_t tap = 0; tap < taps; tap++)
            add_tap(shape, tensors, result,
                    (int64_t[]){pixel / width / height, pixel / width % height, pixel % width},
                    (int64_t[]){tap / shape->taps[1], tap % shape->taps[1]});

    const int64_t terms[] = {taps * shape->channels, taps * shape->filters, pixels};
    test_contraction convolution = {
        .op = (smi_op[]){SMI_OP_CONVOLUTION, SMI_OP_CONVOLUTION_INPUT_GRADIENT,
                         SMI_OP_CONVOLUTION_FILTER_GRADIENT}[result],
        .operand_count = 2,
        .operands = {tensors[result == X ? Y : X], tensors[result == FILTER ? Y : FILTER]},
        .expected = tensors[result],
        .tolerance = 0x1p-22 * (double)terms[result],
        .number = 3 * number + (int)result,
    };
    memcpy(convolution.attributes, &shape->window, sizeof shape->window);
    test_check_contraction(&convolution, generator);
}

static void check_layers(const layer *layers, size_t count) {
    test_generator generator = {count};
    for (size_t index = 0; index < count; index++)
        for (role result = Y; result <= FILTER; result++)
            check_op(&layers[index], result, &generator, (int)index);
}

#define PLAIN(stride, pad, groups)                                                                 \
    { {stride, stride}, {pad, pad}, {pad, pad}, {1, 1}, groups }

Test(cpu_convolution, matches_plain_loops_for_any_window) {
    test_generator generator = {3};
    layer layers[50];
    for (size_t index = 0; index < SMI_COUNT(layers); index++) {
        layer *shape = &layers[index];
        shape->images = 1 + test_below(&generator, 2);
        shape->window.groups = (int64_t[]){1, 1, 2, 9}[test_below(&generator, 4)];
        shape->channels = 1 + test_below(&generator, shape->window.groups > 2 ? 3 : 12);
        shape->filters = 1 + test_below(&generator, shape->window.groups > 2 ? 3 : 20);
        for (int axis = 0; axis < 2; axis++) {
            shape->size[axis] = 1 + test_below(&generator, 13);
            shape->taps[axis] = 1 + test_below(&generator, 4);
            shape->window.stride[axis] = 1 + test_below(&generator, index % 2 ? 4 : 1);
            shape->window.dilation[axis] = 1 + test_below(&generator, index % 3 ? 1 : 3);
            shape->window.pad_before[axis] = test_below(&generator, 4);
            shape->window.pad_after[axis] = test_below(&generator, 4);
        }
    }
    check_layers(layers, SMI_COUNT(layers));
}

Test(cpu_convolution, crosses_every_kind_of_block) {
    const layer layers[] = {
        {1, {5, 4}, {3, 3}, 61, 141, PLAIN(1, 1, 1)},
        {1, {6, 5}, {3, 3}, 61, 2, PLAIN(1, 1, 1)},
        {3, {19, 17}, {3, 3}, 1, 32, PLAIN(1, 1, 1)},
        {2, {23, 29}, {5, 5}, 3, 9, PLAIN(2, 2, 1)},
        {1, {1, 700}, {1, 3}, 8, 8, {{1, 1}, {0, 2}, {0, 0}, {1, 1}, 1}},
    };
    check_layers(layers, SMI_COUNT(layers));
}

Test(cpu_convolution, bundles_narrow_groups) {
    const layer layers[] = {
        {2, {13, 12}, {3, 3}, 1, 1, PLAIN(1, 1, 32)},
        {1, {9, 8}, {5, 5}, 1, 1, PLAIN(2, 2, 43)},
        {1, {7, 6}, {3, 3}, 1, 2, PLAIN(1, 1, 37)},
        {1, {7, 6}, {3, 3}, 3, 3, PLAIN(1, 0, 35)},
    };
    check_layers(layers, SMI_COUNT(layers));
}
