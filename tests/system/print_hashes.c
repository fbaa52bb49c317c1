/* Trains a tiny model and prints each step's graph hash: print-hashes [DEVICE]
 *
 * The calls nest on both sides, so the order in which nodes are made is up to the compiler. The
 * file is C and C++ at once, and also serves as the consumer of an installed Stepmark. */
#include <inttypes.h>
#include <stdio.h>
#include <stepmark/stepmark.h>

static bool end_step(sm_device *device) {
    sm_hash hash;
    if (sm_mark_step(device) != SM_OK || sm_sync(device) != SM_OK ||
        sm_synced_hashes(device, sm_step_count(device) - 1, &hash, 1) != 1)
        return false;
    printf("%016" PRIx64 "%016" PRIx64 "\n", hash.high, hash.low);
    return true;
}

static bool train(sm_device *device) {
    const float inputs[] = {1, 2, 3, 4, 5, 6};
    sm_tensor weight = sm_watch(sm_keep(sm_random_normal(device, SM_F32, SM_DIMS(3, 2), 0, 1)));
    if (!end_step(device))
        return false;

    for (int step = 1; step <= 3; step++) {
        sm_tensor x = sm_from_host(device, SM_F32, SM_DIMS(2, 3), inputs);
        sm_tensor error = sm_subtract(
            sm_tanh(sm_matmul(x, weight)),
            sm_multiply(sm_scalar(device, SM_F32, 0.5), sm_matmul(sm_tanh(x), sm_square(weight))));
        sm_tensor gradient;
        sm_grad(sm_mean(sm_square(error), SM_ALL_AXES, false), 1, &weight, &gradient);
        sm_assign(weight,
                  sm_subtract(sm_multiply(weight, sm_scalar(device, SM_F32, 0.99)),
                              sm_multiply(gradient, sm_scalar(device, SM_F32, 0.1 / step))));
        if (!end_step(device))
            return false;
    }
    return sm_wait(device) == SM_OK;
}

int main(int argc, char **argv) {
    sm_device *device = NULL;
    bool trained = sm_device_open(argc > 1 ? argv[1] : "cpu", &device) == SM_OK && train(device);
    if (!trained)
        fprintf(stderr, "print-hashes: %s\n", sm_error_message());
    sm_device_close(device);
    return trained ? 0 : 1;
}
