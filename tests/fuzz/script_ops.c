/* The calls of a script that trace: ops, gradients and optimizer steps. */
#include "base/compiler.h"
#include "ir/dtype.h"
#include "tests/fuzz/script.h"

#define TENSOR fuzz_tensor(script)
#define OPTIONAL (FLAG ? TENSOR : SM_NO_TENSOR)
#define DEVICE fuzz_device(script)
#define DTYPE fuzz_dtype(script)
#define INTEGER fuzz_integer(script)
#define INTEGERS FUZZ_INTEGERS(script)
#define PAIR                                                                                       \
    { INTEGER, INTEGER }
#define AXIS fuzz_axis(script)
#define AXES FUZZ_AXES(script)
#define REAL fuzz_real(script)
#define FLAG (fuzz_draw(script, 2) != 0)
#define PICK(array) (array)[fuzz_draw(script, SMI_COUNT(array))]
#define OPTIONS(type, ...) (FLAG ? &(type){sizeof(type), __VA_ARGS__} : NULL)

static sm_tensor draw_elementwise(fuzz_script *script) {
    static sm_tensor (*const unary[])(sm_tensor) = {
        sm_negative,     sm_positive,   sm_abs,       sm_sign,           sm_square,
        sm_floor,        sm_ceil,       sm_trunc,     sm_round,          sm_sqrt,
        sm_reciprocal,   sm_isnan,      sm_isinf,     sm_isfinite,       sm_logical_not,
        sm_relu,         sm_zeros_like, sm_ones_like, sm_bitwise_invert, sm_matrix_transpose,
        sm_stop_gradient};
    static sm_tensor (*const binary[])(sm_tensor, sm_tensor) = {sm_add,
                                                                sm_subtract,
                                                                sm_multiply,
                                                                sm_divide,
                                                                sm_floor_divide,
                                                                sm_remainder,
                                                                sm_maximum,
                                                                sm_minimum,
                                                                sm_equal,
                                                                sm_less,
                                                                sm_greater_equal,
                                                                sm_logical_xor,
                                                                sm_bitwise_and,
                                                                sm_bitwise_left_shift,
                                                                sm_bitwise_right_shift,
                                                                sm_embedding};
    unsigned choice = fuzz_draw(script, 8);
    if (choice == 7)
        return (FLAG ? sm_where : FLAG ? sm_clip : sm_fma)(TENSOR, TENSOR, TENSOR);
    return choice < 5 ? PICK(binary)(TENSOR, TENSOR) : PICK(unary)(TENSOR);
}

static sm_tensor draw_creation(fuzz_script *script) {
    switch (fuzz_draw(script, 16)) {
    case 1: return sm_scalar(DEVICE, DTYPE, REAL);
    case 2: return sm_scalar_int(DEVICE, DTYPE, INTEGER);
    case 3: return sm_zeros(DEVICE, DTYPE, INTEGERS);
    case 4: return sm_full(DEVICE, DTYPE, INTEGERS, REAL);
    case 5: return sm_arange(DEVICE, DTYPE, REAL, REAL, REAL);
    case 6: return sm_linspace(DEVICE, DTYPE, REAL, REAL, INTEGER, FLAG);
    case 7: return sm_eye(DEVICE, DTYPE, INTEGER, INTEGER, INTEGER);
    case 8: return sm_random_uniform(DEVICE, DTYPE, INTEGERS, REAL, REAL);
    case 9: return sm_random_integers(DEVICE, DTYPE, INTEGERS, INTEGER, INTEGER);
    case 10: return sm_random_bernoulli(TENSOR, INTEGERS);
    case 11: return sm_dropout(TENSOR, REAL, FLAG);
    case 12: return sm_astype(TENSOR, DTYPE);
    default: return fuzz_data(script, 0);
    }
}

static sm_tensor draw_manipulation(fuzz_script *script) {
    sm_tensor list[FUZZ_MOST_VALUES] = {0};
    switch (fuzz_draw(script, 16)) {
    case 0: return sm_reshape(TENSOR, INTEGERS);
    case 1: return sm_broadcast_to(TENSOR, INTEGERS);
    case 2: return sm_tile(TENSOR, INTEGERS);
    case 3: return (FLAG ? sm_expand_dims : sm_squeeze)(TENSOR, AXES);
    case 4: return (FLAG ? sm_permute_dims : sm_flip)(TENSOR, AXES);
    case 5: return sm_moveaxis(TENSOR, AXES, AXES);
    case 6: return sm_roll(TENSOR, AXES, AXES);
    case 7: return sm_repeat(TENSOR, INTEGER, AXIS);
    case 8: return sm_pad(TENSOR, AXES, AXES, AXES, REAL);
    case 9: return (FLAG ? sm_tril : sm_triu)(TENSOR, INTEGER);
    case 10: return (FLAG ? sm_concat : sm_stack)(fuzz_tensors(script, list), list, AXIS);
    case 11: fuzz_see_status(script, sm_split(TENSOR, INTEGERS, AXIS, list)); break;
    case 12: fuzz_see_status(script, sm_unstack(TENSOR, AXIS, fuzz_draw(script, 5), list)); break;
    case 13:
        fuzz_see_status(script, sm_broadcast_arrays(fuzz_tensors(script, list), list, list));
        break;
    case 14:
        fuzz_see_status(script, sm_meshgrid(fuzz_tensors(script, list), list, FLAG, list));
        break;
    default: fuzz_see_status(script, sm_top_k(TENSOR, INTEGER, AXIS, FLAG, list, list + 1)); break;
    }
    return list[fuzz_draw(script, 2)];
}

static sm_tensor draw_indexing(fuzz_script *script) {
    static sm_tensor (*const reductions[])(sm_tensor, sm_dims, bool) = {
        sm_max, sm_min, sm_argmax, sm_argmin, sm_all, sm_any, sm_count_nonzero};
    sm_tensor indices[FUZZ_MOST_VALUES] = {0};
    unsigned choice = fuzz_draw(script, 12);
    if (choice < 4)
        fuzz_tensors(script, indices);
    switch (choice) {
    case 0: return sm_dynamic_slice(TENSOR, AXES, indices, AXES);
    case 1: return sm_dynamic_update_slice(TENSOR, TENSOR, AXES, indices);
    case 2: return sm_gather(TENSOR, AXES, indices);
    case 3: return sm_scatter(TENSOR, TENSOR, AXES, indices);
    case 4: return sm_slice(TENSOR, AXES, AXES, AXES, AXES);
    case 5: return sm_update_slice(TENSOR, TENSOR, AXES, AXES, AXES, AXES);
    case 6: return (FLAG ? sm_take : sm_take_along_axis)(TENSOR, TENSOR, AXIS);
    case 7: return (FLAG ? sm_sort : sm_argsort)(TENSOR, AXIS, FLAG);
    case 8: return sm_searchsorted(TENSOR, TENSOR, FLAG);
    case 9: return sm_diff(TENSOR, AXIS, INTEGER);
    default: return PICK(reductions)(TENSOR, AXES, FLAG);
    }
}

/* Ops whose floats depend on the order of a sum, or on a library's last place. */
static sm_tensor draw_rounding(fuzz_script *script) {
    static sm_tensor (*const unary[])(sm_tensor) = {sm_exp,  sm_log,   sm_tanh, sm_sin, sm_acos,
                                                    sm_sinh, sm_rsqrt, sm_gelu, sm_silu};
    static sm_tensor (*const binary[])(sm_tensor, sm_tensor) = {sm_pow, sm_hypot, sm_logaddexp};
    sm_tensor indices[FUZZ_MOST_VALUES] = {0};
    switch (fuzz_draw(script, 12)) {
    case 0: return PICK(unary)(TENSOR);
    case 1: return PICK(binary)(TENSOR, TENSOR);
    case 2: return (FLAG ? sm_prod : sm_mean)(TENSOR, AXES, FLAG);
    case 3: return sm_std(TENSOR, AXES, REAL, FLAG);
    case 4: return (FLAG ? sm_cumulative_sum : sm_cumulative_prod)(TENSOR, AXIS, FLAG);
    case 5: return sm_tensordot(TENSOR, TENSOR, AXES, AXES);
    case 6: return sm_vecdot(TENSOR, TENSOR, AXIS);
    case 7: fuzz_tensors(script, indices); return sm_scatter_add(TENSOR, TENSOR, AXES, indices);
    case 8: return sm_random_normal(DEVICE, DTYPE, INTEGERS, REAL, REAL);
    case 9: return sm_sum(TENSOR, AXES, FLAG);
    default: return sm_matmul(TENSOR, TENSOR);
    }
}

#define SETTING(number) ((sm_setting){FLAG ? "set" : NULL, (double)(number)})

static sm_tensor draw_layer(fuzz_script *script) {
    switch (fuzz_draw(script, 10)) {
    case 0: return sm_linear(TENSOR, TENSOR, OPTIONAL);
    case 1: return (FLAG ? sm_softmax : sm_log_softmax)(TENSOR, AXIS);
    case 2:
        return sm_cross_entropy(TENSOR, TENSOR,
                                OPTIONS(sm_cross_entropy_options,
                                        (sm_reduction)fuzz_draw(script, 4), {SETTING(INTEGER)},
                                        REAL));
    case 3:
        return sm_layer_norm(TENSOR, OPTIONAL, OPTIONAL,
                             OPTIONS(sm_norm_options, {SETTING(REAL)}, (size_t)INTEGER));
    case 4:
        return sm_rms_norm(TENSOR, OPTIONAL,
                           OPTIONS(sm_norm_options, {SETTING(REAL)}, (size_t)INTEGER));
    case 5:
        return sm_batch_norm(TENSOR, OPTIONAL, OPTIONAL, OPTIONAL, OPTIONAL, FLAG,
                             OPTIONS(sm_batch_norm_options, {SETTING(REAL), SETTING(REAL)}));
    case 6:
        return (FLAG ? sm_conv1d : sm_conv2d)(TENSOR, TENSOR, OPTIONAL,
                                              OPTIONS(sm_conv_options, PAIR, PAIR, PAIR, INTEGER));
    case 7:
        return (FLAG ? sm_max_pool1d : sm_avg_pool1d)(TENSOR, INTEGER,
                                                      OPTIONS(sm_pool_options, PAIR, PAIR));
    case 8:
        return (FLAG ? sm_max_pool2d : sm_avg_pool2d)(TENSOR, INTEGER, INTEGER,
                                                      OPTIONS(sm_pool_options, PAIR, PAIR));
    default:
        return sm_attention(TENSOR, TENSOR, TENSOR,
                            OPTIONS(sm_attention_options, FLAG, OPTIONAL, {SETTING(REAL)}));
    }
}

static sm_tensor draw_gradient(fuzz_script *script) {
    sm_tensor output = TENSOR, inputs[FUZZ_MOST_VALUES] = {0}, gradients[FUZZ_MOST_VALUES] = {0};
    size_t count = fuzz_tensors(script, inputs);
    unsigned choice = fuzz_draw(script, 4);
    if (choice == 0)
        output = sm_sum(output, SM_ALL_AXES, false);
    fuzz_see_status(script, choice < 2 ? sm_grad(output, count, inputs, gradients)
                                       : sm_vjp(1, &output, &output, count, inputs, gradients));
    if (choice == 3)
        sm_clip_grad_norm(count, gradients, REAL);
    return gradients[0];
}

static void step_optimizer(fuzz_script *script) {
    sm_tensor gradient = TENSOR;
    if (FLAG)
        sm_grad(sm_sum(gradient, SM_ALL_AXES, false), 1, &script->parameter, &gradient);
    fuzz_see_status(script, sm_optimizer_step(script->optimizer, 1, &gradient,
                                              sm_scalar(DEVICE, SM_F32, REAL)));
}

void fuzz_trace(fuzz_script *script) {
    static sm_tensor (*const exact[])(fuzz_script *) = {
        draw_creation, draw_elementwise, draw_elementwise, draw_manipulation, draw_indexing};
    static sm_tensor (*const inexact[])(fuzz_script *) = {draw_rounding, draw_layer, draw_gradient};
    unsigned choice = fuzz_draw(script, 16);
    if (choice < 10) {
        fuzz_store(script, exact[choice % SMI_COUNT(exact)](script));
    } else if (choice < 15) {
        sm_tensor result = inexact[(choice - 10) % SMI_COUNT(inexact)](script);
        if (smi_dtype_in(sm_dtype_of(result), SMI_FLOAT))
            fuzz_may_differ(script, FUZZ_REF);
        fuzz_store(script, result);
    } else {
        fuzz_may_differ(script, FUZZ_REF);
        step_optimizer(script);
    }
}
