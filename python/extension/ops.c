/* The ops, draws and layers to which the package adds Python code. The others are listed in
 * _ops.pyi and _nn_ops.pyi. */
#include "binding.h"

/* A row for an op with one result. */
#define OP(X, name, signature, ...) X(name, signature, TENSOR(sm_##name(__VA_ARGS__)))

/* The library reads one of these tensors for each axis. */
static const sm_tensor *per_axis(sm_dims axes, size_t count, const sm_tensor *tensors) {
    return axes.count == count ? tensors : NULL;
}
#define PER_AXIS(axes, tensors) D(axes), per_axis(D(axes), COUNT(tensors), TS(tensors))

#define CREATION(X)                                                                                \
    OP(X, arange, "vyrrr", P(0), Y(1), R(2), R(3), R(4))                                           \
    OP(X, eye, "vyiii", P(0), Y(1), I(2), I(3), I(4))                                              \
    X(meshgrid, "Tb", RESULTS(sm_meshgrid(COUNT(0), TS(0), B(1), ROOM(COUNT(0)))))

#define ELEMENTWISE(X)                                                                             \
    OP(X, astype, "ty", T(0), Y(1))                                                                \
    OP(X, clip, "ttt", T(0), T(1), T(2))                                                           \
    OP(X, where, "ttt", T(0), T(1), T(2))

#define INDEXING(X)                                                                                \
    OP(X, dynamic_slice, "tdTd", T(0), PER_AXIS(1, 2), D(3))                                       \
    OP(X, dynamic_update_slice, "ttdT", T(0), T(1), PER_AXIS(2, 3))                                \
    OP(X, take, "tti", T(0), T(1), I(2))                                                           \
    OP(X, gather, "tdT", T(0), PER_AXIS(1, 2))                                                     \
    OP(X, scatter, "ttdT", T(0), T(1), PER_AXIS(2, 3))                                             \
    OP(X, scatter_add, "ttdT", T(0), T(1), PER_AXIS(2, 3))                                         \
    OP(X, searchsorted, "ttb", T(0), T(1), B(2))

#define MANIPULATION(X)                                                                            \
    OP(X, expand_dims, "td", T(0), D(1))                                                           \
    OP(X, concat, "Ti", COUNT(0), TS(0), I(1))                                                     \
    OP(X, roll, "tdd", T(0), D(1), D(2))                                                           \
    OP(X, repeat, "tii", T(0), I(1), I(2))                                                         \
    OP(X, pad, "tdddr", T(0), D(1), D(2), D(3), R(4))                                              \
    X(broadcast_arrays, "T", RESULTS(sm_broadcast_arrays(COUNT(0), TS(0), ROOM(COUNT(0)))))        \
    X(split, "tdi", RESULTS(sm_split(T(0), D(1), I(2), ROOM(COUNT(1)))))                           \
    X(unstack, "tiu", RESULTS(sm_unstack(T(0), I(1), U(2), ROOM(U(2)))))

#define REDUCTIONS(X)                                                                              \
    OP(X, sum, "tab", T(0), D(1), B(2))                                                            \
    OP(X, prod, "tab", T(0), D(1), B(2))                                                           \
    OP(X, cumulative_sum, "tib", T(0), I(1), B(2))                                                 \
    OP(X, cumulative_prod, "tib", T(0), I(1), B(2))                                                \
    OP(X, diff, "tii", T(0), I(1), I(2))                                                           \
    OP(X, tensordot, "ttdd", T(0), T(1), D(2), D(3))

#define DRAWS(X)                                                                                   \
    OP(X, random_uniform, "vydrr", P(0), Y(1), D(2), R(3), R(4))                                   \
    OP(X, random_normal, "vydrr", P(0), Y(1), D(2), R(3), R(4))                                    \
    OP(X, random_integers, "vydii", P(0), Y(1), D(2), I(3), I(4))                                  \
    OP(X, random_bernoulli, "td", T(0), D(1))                                                      \
    OP(X, random_categorical, "t", T(0))                                                           \
    X(random_get_state, "v", random_state(P(0)))                                                   \
    X(random_set_state, "vuu", STATUS(sm_random_set_state(P(0), (sm_random_state){U(1), U(2)})))

static PyObject *random_state(sm_device *device) {
    sm_random_state state;
    if (!smi_py_succeeded(sm_random_get_state(device, &state)))
        return NULL;
    return Py_BuildValue("KK", (unsigned long long)state.seed, (unsigned long long)state.counter);
}

/* A 1-D layer's pair has one value. */
static int64_t part(sm_dims pair, size_t index) {
    return pair.values && index < pair.count ? pair.values[index] : 0;
}
#define PAIR(n) part(D(n), 0), part(D(n), 1)

#define CONVOLUTION(X, name)                                                                       \
    OP(X, name, "ttodddi", T(0), T(1), T(2),                                                       \
       OPTIONS(sm_conv_options, {PAIR(3)}, {PAIR(4)}, {PAIR(5)}, I(6)))
#define POOLING(X, name, ...)                                                                      \
    OP(X, name, "tddd", T(0), __VA_ARGS__, OPTIONS(sm_pool_options, {PAIR(2)}, {PAIR(3)}))

#define LAYERS(X)                                                                                  \
    OP(X, gelu, "t", T(0))                                                                         \
    OP(X, gelu_tanh, "t", T(0))                                                                    \
    OP(X, cross_entropy, "ttibir", T(0), T(1),                                                     \
       B(3) ? OPTIONS(sm_cross_entropy_options, (sm_reduction)I(2), .label_smoothing = R(5),       \
                      .SM_SET(ignore_index, I(4)))                                                 \
            : OPTIONS(sm_cross_entropy_options, (sm_reduction)I(2), .label_smoothing = R(5)))      \
    OP(X, layer_norm, "toor", T(0), T(1), T(2), OPTIONS(sm_norm_options, .SM_SET(epsilon, R(3))))  \
    OP(X, rms_norm, "tor", T(0), T(1), OPTIONS(sm_norm_options, .SM_SET(epsilon, R(2))))           \
    OP(X, batch_norm, "toooobrr", T(0), T(1), T(2), T(3), T(4), B(5),                              \
       OPTIONS(sm_batch_norm_options, .SM_SET(epsilon, R(6)), .SM_SET(momentum, R(7))))            \
    OP(X, attention, "tttbor", T(0), T(1), T(2),                                                   \
       OPTIONS(sm_attention_options, B(3), T(4), .SM_SET(scale, R(5))))                            \
    CONVOLUTION(X, conv1d)                                                                         \
    CONVOLUTION(X, conv2d)                                                                         \
    POOLING(X, max_pool1d, part(D(1), 0))                                                          \
    POOLING(X, avg_pool1d, part(D(1), 0))                                                          \
    POOLING(X, max_pool2d, PAIR(1))                                                                \
    POOLING(X, avg_pool2d, PAIR(1))

#define FUNCTIONS(X)                                                                               \
    CREATION(X) ELEMENTWISE(X) INDEXING(X) MANIPULATION(X) REDUCTIONS(X) DRAWS(X) LAYERS(X)

SMI_PY_TABLE(smi_py_op_functions, FUNCTIONS);
