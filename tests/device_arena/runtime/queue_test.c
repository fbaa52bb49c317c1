/* A synced step runs, whether or not anybody waits for it. */
#include "device_arena/device.h"
#include "tests/device_arena/stepping.h"

#include <sched.h>

Test(queue, runs_a_step_that_breaks_a_habit_of_waiting, .timeout = 600) {
    sm_device *device = test_open("cpu");
    sm_tensor count = sm_keep(VECTOR(device, 0));
    enum { STEPS = 1000, HABIT = 50 };
    for (int step = 1; step <= STEPS; step++) {
        sm_assign(count, sm_add(count, test_number(device, 1)));
        REQUIRE_OK(sm_mark_step(device));
        REQUIRE_OK(sm_sync(device));
        if (step % HABIT != 0)
            REQUIRE_OK(sm_wait(device));
        while (device->runtime.queue.timeline.finished < device->runtime.queue.timeline.queued)
            sched_yield();
    }
    EXPECT_VALUES(count, STEPS);
    test_close(device);
}
