/* Custom ops, through the public API. */
#include "tests/device_arena/stepping.h"
#include "tests/ir/graph_text.h"

#include <stdio.h>
#include <stepmark/custom.h>
#include <string.h>

static sm_status same_shape(const sm_custom_call *call, sm_array *result) {
    if (call->input_count != 2 || call->parameter_count != 1 || call->inputs[0].dtype != SM_F32)
        return sm_backend_error(SM_ERROR_DTYPE, "expected two f32 inputs and a factor");
    *result = call->inputs[0];
    return SM_OK;
}

/* factor * a * b, which fails for a negative factor. */
static sm_status scaled_product(const sm_custom_call *call, const sm_array *result,
                                sm_execution *execution) {
    if (call->parameters[0] < 0)
        return sm_backend_error(SM_ERROR_BACKEND, "the factor is negative");
    size_t size = 1;
    for (size_t axis = 0; axis < result->rank; axis++)
        size *= (size_t)result->dims[axis];
    const float *a = call->inputs[0].data, *b = call->inputs[1].data;
    float *staged = sm_execution_allocate(execution, size * sizeof *staged, 256);
    if (!staged || (uintptr_t)staged % 256 != 0)
        return sm_backend_error(SM_ERROR_MEMORY, "no aligned scratch");
    for (size_t i = 0; i < size; i++)
        staged[i] = (float)call->parameters[0] * a[i] * b[i];
    memcpy(result->data, staged, size * sizeof *staged);
    return SM_OK;
}

static sm_tensor apply(const char *name, sm_tensor a, sm_tensor b, int64_t factor) {
    return sm_custom(name, 2, (sm_tensor[]){a, b}, SM_DIMS(factor));
}

static sm_status product_gradient(const sm_custom_call *call, sm_tensor output,
                                  sm_tensor output_gradient, const sm_tensor *inputs,
                                  sm_tensor *gradients) {
    (void)output;
    for (int i = 0; i < 2; i++)
        gradients[i] = apply("product", output_gradient, inputs[1 - i], call->parameters[0]);
    return SM_OK;
}

static const sm_custom_op product = {.size = sizeof product,
                                     .name = "product",
                                     .shape = same_shape,
                                     .kernel = scaled_product,
                                     .gradient = product_gradient};

static void register_ops(void) {
    sm_custom_op opaque = product;
    opaque.name = "opaque";
    opaque.gradient = NULL;
    REQUIRE_OK(sm_custom_register(&product));
    REQUIRE_OK(sm_custom_register(&opaque));
}

TestSuite(custom_op, .init = register_ops);

Test(custom_op, runs_between_other_ops) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = VECTOR(device, 1, 2, 3);
        EXPECT_VALUES(sm_negative(apply("product", sm_add(x, x), x, 10)), -20, -80, -180);
    }
}

Test(custom_op, is_given_every_view_in_row_major_order) {
    FOR_EACH_DEVICE(device) {
        test_generator generator = {1};
        sm_tensor cube = test_random_tensor(device, SM_F32, SM_DIMS(3, 3, 3), &generator, -1, 1);
        sm_tensor row = test_random_tensor(device, SM_F32, SM_DIMS(3), &generator, -1, 1);
        sm_tensor views[] = {sm_permute_dims(cube, SM_DIMS(2, 0, 1)),
                             sm_permute_dims(cube, SM_DIMS(1, 0, 2)), sm_flip(cube, SM_ALL_AXES),
                             sm_broadcast_to(row, SM_DIMS(3, 3, 3)),
                             sm_ones(device, SM_F32, SM_DIMS(3, 3, 3))};
        for (size_t i = 0; i < 5; i++)
            EXPECT_SAME(apply("product", views[i], views[(i + 1) % 5], 1),
                        sm_multiply(views[i], views[(i + 1) % 5]), 0);
        sm_tensor empty = sm_zeros(device, SM_F32, SM_DIMS(0));
        REQUIRE_OK(sm_read(apply("product", empty, empty, -1), NULL, 0));
    }
}

Test(custom_op, has_gradients_of_any_order) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_watch(VECTOR(device, 1, 2)), first, second;
        sm_tensor cube = apply("product", apply("product", x, x, 1), x, 2);
        REQUIRE_OK(sm_grad(sm_sum(cube, SM_ALL_AXES, false), 1, &x, &first));
        REQUIRE_OK(sm_grad(sm_sum(first, SM_ALL_AXES, false), 1, &x, &second));
        EXPECT_VALUES(first, 6, 24);
        EXPECT_VALUES(second, 12, 24);
        EXPECT_STATUS(sm_grad(sm_sum(apply("opaque", x, x, 1), SM_ALL_AXES, false), 1, &x, &first),
                      SM_ERROR_GRADIENT, "\"opaque\" has no gradient");
    }
}

static sm_hash hash_of(sm_tensor tensor) {
    sm_graph *graph;
    REQUIRE_OK(sm_graph_of(1, &tensor, &graph));
    sm_hash hash = sm_graph_hash(graph);
    sm_graph_release(graph);
    return hash;
}

Test(custom_op, is_hashed_by_its_name_and_parameters) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = VECTOR(device, 3);
        sm_hash hash = hash_of(apply("product", x, x, 1));
        cr_expect(test_same_hash(hash, hash_of(apply("product", x, x, 1))));
        cr_expect_not(test_same_hash(hash, hash_of(apply("product", x, x, 2))));
        cr_expect_not(test_same_hash(hash, hash_of(apply("opaque", x, x, 1))));
        EXPECT_VALUES(sm_add(apply("product", x, x, 1), apply("product", x, x, 2)), 27);
    }
}

static sm_tensor apply_text(sm_device *device, const char *text, sm_tensor argument) {
    sm_graph *graph;
    sm_tensor result;
    REQUIRE_OK(sm_graph_from_text(text, strlen(text), &graph));
    REQUIRE_OK(sm_graph_apply(graph, device, 1, &argument, 1, &result));
    sm_graph_release(graph);
    return result;
}

Test(custom_op, survives_the_text_form) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = VECTOR(device, 2, 3), y = apply("product", x, x, 5);
        char *text = test_text_of(1, &y);
        sm_tensor parsed = apply_text(device, text, x);
        sm_text_free(text);
        cr_expect(test_same_hash(hash_of(parsed), hash_of(y)));
        EXPECT_VALUES(parsed, 20, 45);
    }
}

/* Reads the result of graph text that applies the op of this name to f32[2] and gives `type`. */
static sm_status read_written(sm_device *device, const char *name, const char *type) {
    char text[256];
    (void)snprintf(text, sizeof text,
                   "stepmark graph 1\n%%0 = input {0} : f32[2]\n"
                   "%%1 = custom \"%s\" %%0 %%0 {1} : %s\noutputs %%1\n",
                   name, type);
    sm_tensor result = apply_text(device, text, VECTOR(device, 2, 3));
    double values[64];
    return test_try_read(result, (size_t)sm_size(result), values);
}

Test(custom_op, text_cannot_bypass_the_shape_rule_or_the_registry) {
    FOR_EACH_DEVICE(device) {
        EXPECT_STATUS(read_written(device, "product", "f32[64]"), SM_ERROR_SHAPE, "says f32[2]");
        EXPECT_STATUS(read_written(device, "missing", "f32[2]"), SM_ERROR_UNSUPPORTED,
                      "missing for f32[2]: no op of that name");
    }
}

Test(custom_op, a_failing_kernel_fails_its_run_alone) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_keep(VECTOR(device, 2));
        sm_tensor y = sm_keep(apply("opaque", apply("product", x, x, -1), x, 1));
        REQUIRE_OK(sm_mark_step(device));
        sm_status status = sm_sync(device);
        EXPECT_STATUS(status == SM_OK ? sm_wait(device) : status, SM_ERROR_BACKEND,
                      "the custom op \"product\": the factor is negative");
        EXPECT_ERROR(y, SM_ERROR_BACKEND, "the factor is negative");
        EXPECT_VALUES(apply("product", x, x, 1), 4);
    }
}

static sm_status must_not_compile(void *device, const sm_graph *graph, sm_compilation *compilation,
                                  void **program) {
    (void)device, (void)graph, (void)compilation, (void)program;
    return SM_ERROR_INTERNAL;
}

static sm_status must_not_execute(void *device, void *program, const sm_bindings *bindings,
                                  sm_execution *execution) {
    (void)device, (void)program, (void)bindings, (void)execution;
    return SM_ERROR_INTERNAL;
}

Test(custom_op, a_back_end_that_declines_it_is_named) {
    REQUIRE_OK(sm_backend_register(&(sm_backend){.size = sizeof(sm_backend),
                                                 .name = "plain",
                                                 .compile = must_not_compile,
                                                 .execute = must_not_execute}));
    sm_device *device = test_open("plain");
    sm_tensor x = VECTOR(device, 2), y = apply("product", x, x, 1);
    EXPECT_STATUS(sm_sync_tensors(1, &y), SM_ERROR_UNSUPPORTED,
                  "\"plain\" cannot run the custom op product");
    test_close(device);
}

/* It would deadlock under the device's lock. */
static sm_status curious_shape(const sm_custom_call *call, sm_array *result) {
    *result = (sm_array){SM_F32, 1, {(int64_t)sm_step_count(call->user) - call->parameters[0]}};
    return SM_OK;
}

Test(custom_op, the_shape_rule_runs_unlocked_and_its_answer_is_checked) {
    sm_device *device = test_open("ref");
    sm_custom_op op = {sizeof op, "curious", device, curious_shape, scaled_product};
    REQUIRE_OK(sm_custom_register(&op));
    sm_tensor x = VECTOR(device, 1);
    EXPECT_TYPE(apply("curious", x, x, -3), SM_F32, SM_DIMS(3));
    EXPECT_ERROR(apply("curious", x, x, 3), SM_ERROR_SHAPE, "curious: its shape rule gave a bad");
    sm_tensor empty = sm_zeros(device, SM_F32, SM_DIMS(0));
    EXPECT_ERROR(apply("curious", x, empty, -3), SM_ERROR_SHAPE, "input 1 is f32[0]");
    test_close(device);
}

Test(custom_op, bad_uses_are_refused) {
    EXPECT_STATUS(sm_custom_register(&product), SM_ERROR_STATE, "registered already");
    EXPECT_STATUS(sm_custom_register(NULL), SM_ERROR_ARGUMENT, "a shape rule and a kernel");
    sm_device *device = test_open("ref");
    sm_tensor x = VECTOR(device, 1), many[9] = {x};
    EXPECT_ERROR(apply("absent", x, x, 1), SM_ERROR_ARGUMENT, "no op named \"absent\"");
    EXPECT_ERROR(apply(NULL, x, x, 1), SM_ERROR_ARGUMENT, "NULL");
    EXPECT_ERROR(apply("product", sm_astype(x, SM_I32), x, 1), SM_ERROR_DTYPE,
                 "product: expected two f32 inputs");
    EXPECT_ERROR(apply("product", x, SM_NO_TENSOR, 1), SM_ERROR_HANDLE, "product");
    EXPECT_ERROR(sm_custom("product", 9, many, SM_NO_DIMS), SM_ERROR_ARGUMENT, "9 inputs");
    EXPECT_ERROR(sm_custom("product", 1, many, SM_ALL_AXES), SM_ERROR_ARGUMENT, "at most 8");
    EXPECT_ERROR(sm_custom("product", 1, NULL, SM_NO_DIMS), SM_ERROR_ARGUMENT, "NULL");
    test_close(device);
}
