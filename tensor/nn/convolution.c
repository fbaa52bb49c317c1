/* Convolution layers: the convolution op between transposes, with a 1-D one as an image one row
 * high. */
#include "tensor/nn/layer.h"

#include <string.h>

static bool read_geometry(smi_builder *builder, const sm_conv_options *options, int spatial_rank,
                          smi_convolution *geometry) {
    sm_conv_options settings;
    *geometry = (smi_convolution){.stride = {1, 1}, .dilation = {1, 1}, .groups = 1};
    if (!smi_options_read(builder, &settings, sizeof settings, options) ||
        !smi_layer_pair(builder, "stride", settings.stride, spatial_rank, geometry->stride) ||
        !smi_layer_pair(builder, "padding", settings.padding, spatial_rank, geometry->pad_before) ||
        !smi_layer_pair(builder, "dilation", settings.dilation, spatial_rank, geometry->dilation))
        return false;
    if (settings.groups < 0)
        return smi_build_fail(builder, SM_ERROR_ARGUMENT, "groups must not be negative, got %lld",
                              (long long)settings.groups);
    memcpy(geometry->pad_after, geometry->pad_before, sizeof geometry->pad_after);
    geometry->groups = SMI_MAX(settings.groups, 1);
    return true;
}

/* Checks the user's shapes, and gives that of the result as an image. False after a failure. */
static bool result_dims(smi_builder *builder, smi_type x, smi_type weight, int spatial_rank,
                        const smi_convolution *geometry, int64_t dims[4]) {
    int64_t groups = geometry->groups;
    if (x.rank != spatial_rank + 2 || weight.rank != x.rank || x.dims[1] % groups != 0 ||
        x.dims[1] / groups != weight.dims[1] || weight.dims[0] % groups != 0)
        return smi_build_fail(builder, SM_ERROR_SHAPE,
                              "expected x [N, C, %s] and weight [out, C / groups, %s] with C and "
                              "out divisible by %lld groups, got %s and %s",
                              spatial_rank == 1 ? "L" : "H, W", spatial_rank == 1 ? "K" : "KH, KW",
                              (long long)groups, smi_type_name(x).text, smi_type_name(weight).text);
    dims[0] = x.dims[0];
    dims[1] = 1;
    dims[3] = weight.dims[0];
    for (int axis = 2; axis < x.rank; axis++) {
        int side = axis - spatial_rank;
        dims[1 + side] = smi_convolution_length(geometry, side, x.dims[axis], weight.dims[axis]);
        if (weight.dims[axis] == 0 || dims[1 + side] <= 0)
            return smi_build_fail(builder, SM_ERROR_SHAPE,
                                  "the filter of weight %s is empty, or once dilated does not fit "
                                  "in x %s with its padding",
                                  smi_type_name(weight).text, smi_type_name(x).text);
    }
    return true;
}

static sm_tensor convolve(const char *name, int spatial_rank, sm_tensor x, sm_tensor weight,
                          sm_tensor bias, const sm_conv_options *options) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, name);
    smi_node *input = smi_layer_input(&call, x);
    smi_node *filter = smi_layer_operand(&call, "weight", weight, input);
    smi_convolution geometry;
    int64_t dims[4], attributes[SMI_CONVOLUTION_ATTRIBUTES];
    if (!read_geometry(builder, options, spatial_rank, &geometry) ||
        !result_dims(builder, smi_node_type(input), smi_node_type(filter), spatial_rank, &geometry,
                     dims))
        return smi_call_return(&call, NULL);
    smi_node *terms = smi_layer_optional(&call, "bias", bias, input, 1, smi_node_dims(filter));

    memcpy(attributes, &geometry, sizeof attributes);
    smi_node *operands[] = {smi_widen(builder, smi_to_image(builder, input)),
                            smi_widen(builder, smi_to_image(builder, filter))};
    smi_type type = {smi_computed_dtype((sm_dtype)input->dtype), 4, dims};
    smi_node *y = smi_build(builder, SMI_OP_CONVOLUTION, type, 2, operands,
                            SMI_CONVOLUTION_ATTRIBUTES, attributes);
    y = smi_convert_like(builder, smi_layer_affine(builder, y, NULL, terms), input);
    return smi_call_return(&call, smi_from_image(builder, y, spatial_rank));
}

sm_tensor sm_conv1d(sm_tensor x, sm_tensor weight, sm_tensor bias, const sm_conv_options *options) {
    return convolve("conv1d", 1, x, weight, bias, options);
}

sm_tensor sm_conv2d(sm_tensor x, sm_tensor weight, sm_tensor bias, const sm_conv_options *options) {
    return convolve("conv2d", 2, x, weight, bias, options);
}
