/* Refuses each request for memory that a scenario makes, in turn.
 *
 * A scenario is a list of stages on one device, from its opening to its close. A stage that fails
 * must say that memory ran out, and is then tried again with memory to spare. At the end the
 * scenario must have noted the same results as an undisturbed one, and must hold nothing.
 */
#ifndef TESTS_SAFETY_SWEEP_H
#define TESTS_SAFETY_SWEEP_H

#include "tests/support/support.h"

/* What stages hand on. The sweep frees whatever is left here. */
typedef struct {
    sm_device *device;
    sm_tensor tensors[4];
    sm_optimizer *optimizer;
    sm_replay *replay;
    sm_graph *graph;
    sm_profile *profile;
    char *text;
    bool is_retry;   /* the stage has failed once */
    uint64_t step;   /* the device's count when the stage first began */
    uint64_t digest; /* of what has been noted */
} test_scene;

typedef sm_status test_stage(test_scene *scene);

/* Each adds to the results that are compared. */
void test_note(test_scene *scene, const void *data, size_t bytes);
sm_status test_note_tensor(test_scene *scene, sm_tensor tensor);

/* Notes `scene->text`, if the call that was to write it gave SM_OK, and frees it. */
sm_status test_note_text(test_scene *scene, sm_status status);

/* Sweeps twice: with one request refused, and with all refused until the stage has failed. The
 * stages end with NULL. */
void test_sweep(const char *device_name, test_stage *const *stages);

#endif
