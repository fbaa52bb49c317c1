/* As samples.c, for the fragments that need MPI. It runs as a group of one. */
#include "checks.h"

#include <stepmark/mpi.h>

int main(void) {
    sm_device *device;
    CHECK(sm_device_open("cpu", &device) == SM_OK);
    sm_tensor first_weights = sm_ones(device, SM_F32, SM_NO_DIMS);
    sm_tensor parameters[] = {sm_watch(sm_keep(sm_ones(device, SM_F32, SM_NO_DIMS)))}, gradients[1];
    sm_tensor loss = sm_square(parameters[0]), rate = sm_scalar(device, SM_F32, 0.25);
    size_t count = 1;
    int64_t step = 0;
    double local_batch_size = 8;
    sm_optimizer *optimizer;
    sm_sgd_create(count, parameters, NULL, &optimizer);
#include "distributed.the-loop.sample"
    CHECK(sums_to(w, 1) && sums_to(parameters[0], 0.5));
    sm_optimizer_destroy(optimizer);
    sm_device_close(device);
}
