/* Draws the functions of tangles.h, and compares derivatives. */
#include "tests/tensor/gradient/tangles.h"

#include "base/compiler.h"

enum { OPS = 10, ELEMENTS = 8 };

sm_status test_scaling_rule(void *user, sm_tensor output, sm_tensor output_gradient, size_t count,
                            const sm_tensor *inputs, sm_tensor *gradients) {
    (void)user, (void)count, (void)inputs;
    gradients[0] = sm_multiply(output_gradient, sm_square(output));
    return SM_OK;
}

static sm_tensor pool(sm_tensor x) {
    sm_tensor maxima = sm_max_pool1d(sm_reshape(x, SM_DIMS(1, 2, 4)), 2, NULL);
    return sm_reshape(sm_concat(2, (sm_tensor[]){maxima, maxima}, 2), SM_DIMS(2, 4));
}

static sm_tensor unrecorded_product(sm_tensor a, sm_tensor b) {
    sm_no_grad_begin();
    sm_tensor product = sm_multiply(a, b);
    REQUIRE_OK(sm_no_grad_end());
    return product;
}

static sm_tensor draw_op(test_generator *generator, sm_tensor a, sm_tensor b, bool custom) {
    static sm_tensor (*const unary[])(sm_tensor) = {sm_stop_gradient, sm_relu, sm_sigmoid, sm_silu,
                                                    sm_gelu_tanh,     sm_gelu, sm_sin,     pool};
    switch (test_below(generator, custom ? 12 : 10)) {
    case 0: return sm_add(a, b);
    case 1:
    case 2: return sm_multiply(a, b);
    case 3: return unrecorded_product(a, b);
    case 4: return test_below(generator, 2) ? sm_softmax(a, 1) : sm_log_softmax(a, 0);
    case 5:
        return test_below(generator, 2) ? sm_layer_norm(a, SM_NO_TENSOR, SM_NO_TENSOR, NULL)
                                        : sm_rms_norm(a, SM_NO_TENSOR, NULL);
    case 10: return sm_custom_gradient(a, 1, &b, test_scaling_rule, NULL, NULL);
    case 11:
        return sm_custom_gradient(a, 1, (sm_tensor[]){sm_sigmoid(b)}, test_scaling_rule, NULL,
                                  NULL);
    default: return unary[test_below(generator, SMI_COUNT(unary))](a);
    }
}

sm_tensor test_tangle(uint64_t seed, sm_tensor x, bool with_custom_rules) {
    test_generator generator = {seed};
    sm_tensor values[OPS + 1] = {x};
    for (int64_t count = 1; count <= OPS; count++) {
        sm_tensor a = values[count - 1 - test_below(&generator, SMI_MIN(count, 2))];
        sm_tensor b = values[test_below(&generator, count)];
        values[count] = draw_op(&generator, a, b, with_custom_rules);
    }
    return sm_multiply(sm_add(values[OPS], values[OPS / 2]), x);
}

sm_tensor test_tangle_argument(sm_device *device) {
    return TENSOR(device, SM_F64, SM_DIMS(2, 4), 0, 0, -1, 0.5, 1, 1, 0.25, -0.75);
}

bool test_differentiate_alike(sm_tensor a, sm_tensor b, sm_tensor x) {
    sm_tensor sides[] = {a, b};
    bool alike = true;
    for (int order = 0; order <= 2; order++) {
        double values[2][ELEMENTS];
        for (int side = 0; side < 2; side++) {
            if (order > 0)
                REQUIRE_OK(
                    sm_grad(sm_sum(sm_sin(sides[side]), SM_ALL_AXES, false), 1, &x, &sides[side]));
            test_read(sides[side], ELEMENTS, values[side]);
        }
        for (int at = 0; at < ELEMENTS; at++)
            alike &= test_close_to(values[0][at], values[1][at], 1e-9);
    }
    return alike;
}
