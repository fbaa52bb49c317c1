/* Neural-network layers, as functions of their parameters, with PyTorch's semantics and layouts.
 *
 * The float operands of a layer share one dtype, which is also the result's; half types are
 * computed in f32. An optional tensor may be SM_NO_TENSOR, and `options` may be NULL. A fraction,
 * such as an epsilon, is an input of the graph, so changing it compiles nothing, except
 * that a `label_smoothing` of 0 has a graph of its own.
 */
#ifndef STEPMARK_NN_H
#define STEPMARK_NN_H

#include <stepmark/core.h>

typedef enum { SM_REDUCTION_MEAN = 0, SM_REDUCTION_SUM = 1, SM_REDUCTION_NONE = 2 } sm_reduction;

typedef struct {
    size_t size;
    sm_reduction reduction;
    struct {
        sm_setting ignore_index; /* none; rows with this label are left out of the loss */
    } settings;
    double label_smoothing; /* the share of each target that is spread over all classes */
} sm_cross_entropy_options;

typedef struct {
    size_t size;
    struct {
        sm_setting epsilon; /* 1e-5 */
    } settings;
    size_t axis_count; /* last axes to normalize over: the weight's rank, or with no weight 1 */
} sm_norm_options;

typedef struct {
    size_t size;
    struct {
        sm_setting epsilon;  /* 1e-5 */
        sm_setting momentum; /* 0.1: the batch's share in the new running statistics */
    } settings;
} sm_batch_norm_options;

/* In these two, a pair is (height, width), and a 1-D layer reads only the first of each. */
typedef struct {
    size_t size;
    int64_t stride[2];   /* 1 */
    int64_t padding[2];  /* zeros on both sides */
    int64_t dilation[2]; /* 1 */
    int64_t groups;      /* 1 */
} sm_conv_options;

typedef struct {
    size_t size;
    int64_t stride[2];  /* the window */
    int64_t padding[2]; /* on both sides, at most half the window; an average counts it as zeros */
} sm_pool_options;

typedef struct {
    size_t size;
    bool causal; /* query i sees keys 0 to i, and the mask applies as well */
    /* Broadcast to [B, H, L, S]. SM_BOOL: true where a key is seen. A float: added to the scores.
     */
    sm_tensor mask;
    struct {
        sm_setting scale; /* 1 / sqrt(D) */
    } settings;
} sm_attention_options;

SM_BEGIN_DECLARATIONS

/* x [..., in] times the transpose of weight [out, in], plus the optional bias [out]. */
SM_API sm_tensor sm_linear(sm_tensor x, sm_tensor weight, sm_tensor bias);

/* The rows of table [count, width] at integer `indices` [...], as [..., width]. An index out of
 * range gives SM_ERROR_INDEX, as ops/indexing.h describes. */
SM_API sm_tensor sm_embedding(sm_tensor indices, sm_tensor table);

/* Activations. ReLU keeps NaN, and its gradient at 0 is 0. sm_gelu uses erf. */
SM_API sm_tensor sm_relu(sm_tensor x);
SM_API sm_tensor sm_sigmoid(sm_tensor x);
SM_API sm_tensor sm_silu(sm_tensor x);
SM_API sm_tensor sm_gelu(sm_tensor x);
SM_API sm_tensor sm_gelu_tanh(sm_tensor x);

SM_API sm_tensor sm_softmax(sm_tensor x, int64_t axis);
SM_API sm_tensor sm_log_softmax(sm_tensor x, int64_t axis);

/* The loss of logits [N, classes, ...] against integer labels [N, ...], or of logits [classes]
 * against one label; by default its mean. A label out of range gives SM_ERROR_INDEX at the next
 * read or wait. */
SM_API sm_tensor sm_cross_entropy(sm_tensor logits, sm_tensor labels,
                                  const sm_cross_entropy_options *options);

/* Normalize over the last axes. The weight and the bias are optional, and have those axes' shape.
 */
SM_API sm_tensor sm_layer_norm(sm_tensor x, sm_tensor weight, sm_tensor bias,
                               const sm_norm_options *options);
SM_API sm_tensor sm_rms_norm(sm_tensor x, sm_tensor weight, const sm_norm_options *options);

/* Normalizes each channel of x [N, C, ...]; the other tensors are [C], and the weight and the bias
 * are optional. In training it uses the batch's statistics and assigns to the running ones, which
 * are then optional, as a pair. Otherwise it uses the running ones. */
SM_API sm_tensor sm_batch_norm(sm_tensor x, sm_tensor running_mean, sm_tensor running_variance,
                               sm_tensor weight, sm_tensor bias, bool training,
                               const sm_batch_norm_options *options);

/* In training, one draw that zeroes each element with `probability` and scales the others by
 * 1 / (1 - probability). Otherwise the value of `x`, and no draw. */
SM_API sm_tensor sm_dropout(sm_tensor x, double probability, bool training);

/* Cross-correlation of x [N, C, L] with weight [out, C / groups, K], or of x [N, C, H, W] with
 * weight [out, C / groups, KH, KW], plus the optional bias [out]. */
SM_API sm_tensor sm_conv1d(sm_tensor x, sm_tensor weight, sm_tensor bias,
                           const sm_conv_options *options);
SM_API sm_tensor sm_conv2d(sm_tensor x, sm_tensor weight, sm_tensor bias,
                           const sm_conv_options *options);

/* Pooling of x [N, C, L] or [N, C, H, W] over whole windows of the given size. A maximum's gradient
 * goes to the first element that attains it. */
SM_API sm_tensor sm_max_pool1d(sm_tensor x, int64_t length, const sm_pool_options *options);
SM_API sm_tensor sm_avg_pool1d(sm_tensor x, int64_t length, const sm_pool_options *options);
SM_API sm_tensor sm_max_pool2d(sm_tensor x, int64_t height, int64_t width,
                               const sm_pool_options *options);
SM_API sm_tensor sm_avg_pool2d(sm_tensor x, int64_t height, int64_t width,
                               const sm_pool_options *options);

/* softmax(scale * query key' + mask) value, for query [B, H, L, D], key [B, G, S, D] and value
 * [B, G, S, E], as [B, H, L, E]. G divides H, and head h uses group h / (H / G). A query that sees
 * no key gives zeros. What is hidden from a query stays out of its result and its gradients, even
 * if it is NaN or infinite. */
SM_API sm_tensor sm_attention(sm_tensor query, sm_tensor key, sm_tensor value,
                              const sm_attention_options *options);

SM_END_DECLARATIONS

#endif
