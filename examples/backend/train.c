/* Fits a small network to a sine wave on the toy back end, and prints where the time went.
 *
 *     cc toy.c train.c $(pkg-config --cflags --libs stepmark) -lm -o toy-train
 *     ./toy-train [device [trace file]]
 */
#include "toy.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <stepmark/stepmark.h>

enum { POINTS = 32, HIDDEN = 16, STEPS = 600, PARAMETERS = 3 };

static void check(sm_status status) {
    if (status == SM_OK)
        return;
    (void)fprintf(stderr, "%s\n", sm_error_message());
    exit(EXIT_FAILURE);
}

/* Made on the host, since the toy back end has none of the integer ops behind random draws. */
static sm_tensor parameter(sm_device *device, sm_dims shape, float scale, float frequency) {
    float values[HIDDEN];
    for (int i = 0; i < HIDDEN; i++)
        values[i] = scale * cosf(frequency * (float)i);
    return sm_watch(sm_keep(sm_from_host(device, SM_F32, shape, values)));
}

static sm_tensor loss_of(const sm_tensor parameters[PARAMETERS], sm_tensor x, sm_tensor y) {
    sm_scope_begin("hidden");
    sm_tensor hidden = sm_tanh(sm_add(sm_matmul(x, parameters[0]), parameters[1])); /* [32, 16] */
    sm_scope_end();
    sm_scope_begin("output");
    sm_tensor error = sm_subtract(sm_matmul(hidden, parameters[2]), y); /* [32, 1] */
    sm_tensor loss = sm_mean(sm_square(error), SM_ALL_AXES, false);
    sm_scope_end();
    return loss;
}

static void train(sm_device *device) {
    float inputs[POINTS], targets[POINTS];
    for (int i = 0; i < POINTS; i++) {
        inputs[i] = 6 * (float)i / (POINTS - 1) - 3;
        targets[i] = sinf(inputs[i]);
    }
    sm_tensor x = sm_keep(sm_from_host(device, SM_F32, SM_DIMS(POINTS, 1), inputs));
    sm_tensor y = sm_keep(sm_from_host(device, SM_F32, SM_DIMS(POINTS, 1), targets));
    sm_tensor parameters[PARAMETERS] = {parameter(device, SM_DIMS(1, HIDDEN), 1, 1),
                                        parameter(device, SM_DIMS(HIDDEN), 2, 2.3F),
                                        parameter(device, SM_DIMS(HIDDEN, 1), 0.1F, 3.7F)};
    check(sm_set_step_name(device, "train"));
    for (int step = 0; step <= STEPS; step++) {
        sm_tensor loss = sm_keep(loss_of(parameters, x, y)), gradients[PARAMETERS];
        sm_grad(loss, PARAMETERS, parameters, gradients);
        sm_tensor rate = sm_scalar(device, SM_F32, 0.1);
        for (int i = 0; i < PARAMETERS; i++)
            sm_assign(parameters[i], sm_subtract(parameters[i], sm_multiply(gradients[i], rate)));
        check(sm_mark_step(device));
        check(sm_sync(device));
        if (step % 100 == 0) {
            float value;
            check(sm_read(loss, &value, sizeof value));
            printf("step %3d  loss %.6f\n", step, (double)value);
        }
        sm_release(loss);
    }
    check(sm_wait(device));
}

int main(int argc, char **argv) {
    sm_device *device;
    check(stepmark_register_backend());
    check(sm_profile_begin(NULL));
    check(sm_device_open(argc > 1 ? argv[1] : "toy", &device));
    train(device);
    sm_device_close(device);

    sm_profile *profile;
    char *summary;
    check(sm_profile_end(&profile));
    check(sm_profile_summary(profile, &summary));
    printf("\n%s", summary);
    sm_text_free(summary);
    if (argc > 2)
        check(sm_profile_save(profile, argv[2]));
    sm_profile_destroy(profile);
    return EXIT_SUCCESS;
}
