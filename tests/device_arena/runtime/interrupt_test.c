/* A wait can be given up, and loses nothing. */
#include "base/limits.h"
#include "device_arena/device.h"
#include "tests/device_arena/stepping.h"

#include <semaphore.h>

/* The device's own back end, but each run first takes a permit. */
static sm_backend gated;
static const sm_backend *ungated;
static sem_t permits;

static sm_status execute(void *device, void *program, const sm_bindings *bindings,
                         sm_execution *execution) {
    sem_wait(&permits);
    return ungated->execute(device, program, bindings, execution);
}

static sm_device *open_gated(void) {
    sm_device *device = test_open("ref");
    sem_init(&permits, 0, 0);
    ungated = device->runtime.target.backend;
    gated = *ungated;
    gated.execute = execute;
    device->runtime.target.backend = &gated;
    return device;
}

static bool always(void *context) {
    (void)context;
    return true;
}

static bool permit_a_run(void *device) {
    cr_expect_geq(sm_counter(device, "compiles"), 1, "the library may be called meanwhile");
    sem_post(&permits);
    return false;
}

Test(interrupt, ends_every_kind_of_wait_and_the_runs_go_on) {
    sm_device *device = open_gated();
    sm_set_interrupt_callback(always, NULL);
    sm_tensor w = sm_keep(VECTOR(device, 0));
    for (int step = 0; step <= SMI_MAX_QUEUED_RUNS; step++) {
        sm_assign(w, sm_add(w, test_number(device, 1)));
        sm_mark_step(device);
    }
    double value;
    EXPECT_STATUS(sm_sync(device), SM_ERROR_INTERRUPTED, "sync: the wait was interrupted");
    EXPECT_STATUS(sm_wait(device), SM_ERROR_INTERRUPTED, "wait");
    EXPECT_STATUS(sm_item(w, &value), SM_ERROR_INTERRUPTED, "item");
    EXPECT_ERROR(sm_to_device(w, NULL), SM_ERROR_INTERRUPTED, "to_device");

    sm_set_interrupt_callback(NULL, NULL);
    for (int step = 0; step <= SMI_MAX_QUEUED_RUNS; step++)
        sem_post(&permits);
    EXPECT_VALUES(w, SMI_MAX_QUEUED_RUNS + 1);
    test_close(device);
}

Test(interrupt, a_wait_goes_on_while_the_answer_is_no) {
    sm_device *device = open_gated();
    sm_set_interrupt_callback(permit_a_run, device);
    EXPECT_VALUES(sm_square(VECTOR(device, 3)), 9);
    test_close(device);
}
