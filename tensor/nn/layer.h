/* What the layers share: taking and checking their operands, and the channels-last layout. */
#ifndef SMI_TENSOR_NN_LAYER_H
#define SMI_TENSOR_NN_LAYER_H

#include "device_arena/api/call.h"
#include "tensor/gradient/backward.h"
#include "tensor/ops/compose.h"
#include "tensor/options.h"

#include <stepmark/nn.h>

/* A float operand; NULL after a failure. */
smi_node *smi_layer_input(smi_call *call, sm_tensor x);

/* An operand that must have the dtype of the input `x`; NULL after a failure. */
smi_node *smi_layer_operand(smi_call *call, const char *name, sm_tensor tensor, const smi_node *x);

/* The same with a shape to match. Also NULL, with no failure, for SM_NO_TENSOR. */
smi_node *smi_layer_optional(smi_call *call, const char *name, sm_tensor tensor, const smi_node *x,
                             int rank, const int64_t *dims);

/* `x` widened, times `weight` and plus `bias`, either of which may be NULL. */
smi_node *smi_layer_affine(smi_builder *builder, smi_node *x, smi_node *weight, smi_node *bias);

/* Between [N, C, ...] and [N, ..., C]. Layers over channels work in the second, which is the layout
 * of the convolution op; between two such layers the compiler cancels the transposes. */
smi_node *smi_channels_last(smi_builder *builder, smi_node *x);
smi_node *smi_channels_first(smi_builder *builder, smi_node *x);

/* x [N, C, L] or [N, C, H, W] as an image [N, H, W, C], where L is W and H is 1; and back. */
smi_node *smi_to_image(smi_builder *builder, smi_node *x);
smi_node *smi_from_image(smi_builder *builder, smi_node *image, int spatial_rank);

/* Reads a user's values for one or two spatial axes into the pair of an image. Zeros, and the
 * height of a 1-D layer, leave `pair` as it is. False after a failure. */
bool smi_layer_pair(smi_builder *builder, const char *name, const int64_t *given, int spatial_rank,
                    int64_t pair[2]);

/* `x` less its maximum over `axes`, through which no gradient flows: what a softmax exponentiates.
 */
smi_node *smi_less_maximum(smi_builder *builder, smi_node *x, smi_axes axes);

#endif
