/* A function's result is folded to one number by a fixed smooth map, and so is its gradient, which
 * makes the second derivatives the gradient of a function too. */
#include "tests/tensor/gradient/differences.h"

#include <math.h>

enum { MAX_ELEMENTS = 256 };

/* With this step, a central difference in f64 is good to about 1e-9 of the function's size. */
static const double STEP = 1e-6, TOLERANCE = 1e-6;

typedef struct {
    const char *name;
    sm_tensor (*function)(sm_device *, const sm_tensor *);
    sm_device *device;
    size_t count;
    const sm_dims *shapes;
    size_t sizes[DIFFERENCES_MAX_INPUTS];
    double values[DIFFERENCES_MAX_INPUTS][MAX_ELEMENTS];
} problem;

/* Weighs each element differently, and bends it so that even a linear op has second derivatives. */
static sm_tensor fold(sm_tensor y, uint64_t seed) {
    int64_t lengths[SM_MAX_RANK];
    sm_dims shape = {sm_shape(y, lengths, SM_MAX_RANK), lengths};
    sm_tensor weights =
        test_random_tensor(sm_device_of(y), SM_F64, shape, &(test_generator){seed}, 0.5, 1.5);
    sm_tensor bent = sm_add(y, sm_sqrt(sm_add(sm_square(y), weights)));
    return sm_sum(sm_multiply(bent, weights), SM_ALL_AXES, false);
}

static sm_tensor objective(const problem *task, int order, sm_tensor *inputs) {
    for (size_t index = 0; index < task->count; index++)
        inputs[index] = sm_watch(test_tensor(task->device, SM_F64, task->shapes[index],
                                             task->sizes[index], task->values[index]));
    sm_tensor y = task->function(task->device, inputs);
    REQUIRE_OK(sm_check(y));
    sm_tensor total = fold(y, 1);
    if (order == 1)
        return total;
    sm_tensor gradients[DIFFERENCES_MAX_INPUTS];
    REQUIRE_OK(sm_grad(total, task->count, inputs, gradients));
    for (size_t index = 0; index < task->count; index++)
        total = sm_add(total, fold(gradients[index], 2 + index));
    return total;
}

static double value_at(problem *task, int order, double *element, double offset) {
    sm_tensor inputs[DIFFERENCES_MAX_INPUTS];
    double middle = *element;
    *element += offset;
    sm_lifetime_begin();
    double value = test_item(objective(task, order, inputs));
    REQUIRE_OK(sm_lifetime_end(0, NULL));
    *element = middle;
    return value;
}

static void check_order(problem *task, int order) {
    sm_tensor inputs[DIFFERENCES_MAX_INPUTS], gradients[DIFFERENCES_MAX_INPUTS];
    sm_tensor total = objective(task, order, inputs);
    REQUIRE_OK(sm_grad(total, task->count, inputs, gradients));
    for (size_t input = 0; input < task->count; input++) {
        double derived[MAX_ELEMENTS];
        EXPECT_TYPE(gradients[input], SM_F64, task->shapes[input]);
        test_read(gradients[input], task->sizes[input], derived);
        for (size_t index = 0; index < task->sizes[input]; index++) {
            double *element = &task->values[input][index];
            double rise =
                value_at(task, order, element, STEP) - value_at(task, order, element, -STEP);
            cr_assert(isfinite(rise) && test_close_to(derived[index], rise / (2 * STEP), TOLERANCE),
                      "%s on %s, order %d, input %zu, element %zu: %.10g, but %.10g by differences",
                      task->name, sm_device_name(task->device), order, input, index, derived[index],
                      rise / (2 * STEP));
        }
    }
}

void test_derivatives(const char *name, sm_tensor (*function)(sm_device *, const sm_tensor *),
                      double low, size_t count, const sm_dims *shapes) {
    problem task = {.name = name, .function = function, .count = count, .shapes = shapes};
    test_generator generator = {7};
    cr_assert_leq(count, DIFFERENCES_MAX_INPUTS);
    for (size_t input = 0; input < count; input++) {
        task.sizes[input] = 1;
        for (size_t axis = 0; axis < shapes[input].count; axis++)
            task.sizes[input] *= (size_t)shapes[input].values[axis];
        cr_assert_leq(task.sizes[input], MAX_ELEMENTS);
        for (size_t index = 0; index < task.sizes[input]; index++)
            task.values[input][index] = test_uniform(&generator, low, 2);
    }
    FOR_EACH_DEVICE(device) {
        task.device = device;
        check_order(&task, 1);
        check_order(&task, 2);
    }
}
