/* The sweep. Each run has a thread of its own, so that a thread's state is made and freed too. */
#include "tests/safety/sweep.h"

#include "base/error.h"
#include "base/limits.h"
#include "tests/safety/interposer.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

void test_note(test_scene *scene, const void *data, size_t bytes) {
    scene->digest = XXH3_64bits_withSeed(data, bytes, scene->digest);
}

sm_status test_note_tensor(test_scene *scene, sm_tensor tensor) {
    char data[4096];
    SMI_TRY(sm_check(tensor));
    size_t bytes = (size_t)sm_size(tensor) * sm_dtype_size(sm_dtype_of(tensor));
    SMI_TRY(sm_read(tensor, data, SMI_MIN(bytes, sizeof data)));
    test_note(scene, data, bytes);
    return SM_OK;
}

sm_status test_note_text(test_scene *scene, sm_status status) {
    if (status == SM_OK)
        test_note(scene, scene->text, strlen(scene->text));
    sm_text_free(scene->text);
    scene->text = NULL;
    return status;
}

typedef struct {
    const char *device_name;
    test_stage *const *stages;
    int64_t granted;
    bool lasting;

    bool was_refused, has_failed;
    uint64_t digest;
    char complaint[2 * SMI_MAX_MESSAGE_BYTES];
} run;

/* With no stage, opens the device. */
static sm_status attempt(const run *own, test_stage *stage, test_scene *scene) {
    return stage ? stage(scene) : sm_device_open(own->device_name, &scene->device);
}

static bool pass(run *own, size_t number, test_stage *stage, test_scene *scene) {
    uint64_t digest = scene->digest;
    scene->is_retry = false;
    scene->step = stage ? sm_step_count(scene->device) : 0;
    sm_status status = attempt(own, stage, scene);
    if (status == SM_ERROR_MEMORY && strstr(sm_error_message(), "memory") && test_stop_refusing()) {
        own->was_refused = own->has_failed = scene->is_retry = true;
        scene->digest = digest;
        sm_clear_error();
        status = attempt(own, stage, scene);
    }
    if (status != SM_OK)
        (void)snprintf(own->complaint, sizeof own->complaint, "stage %zu%s gave status %d: %s",
                       number, scene->is_retry ? ", tried again," : "", status, sm_error_message());
    return status == SM_OK;
}

static void *play(void *argument) {
    run *own = argument;
    test_scene scene = {0};
    test_refuse_after(own->granted, own->lasting);
    bool goes_on = pass(own, 0, NULL, &scene);
    for (size_t i = 0; goes_on && own->stages[i]; i++)
        goes_on = pass(own, i + 1, own->stages[i], &scene);
    sm_text_free(scene.text);
    sm_profile_destroy(scene.profile);
    sm_graph_release(scene.graph);
    sm_replay_destroy(scene.replay);
    sm_optimizer_destroy(scene.optimizer);
    sm_device_close(scene.device);
    own->was_refused |= test_stop_refusing();
    own->digest = scene.digest;
    return NULL;
}

static run play_once(const char *device_name, test_stage *const *stages, int64_t granted,
                     bool lasting) {
    run own = {device_name, stages, granted, lasting};
    test_usage before = test_heap_usage();
    pthread_t thread;
    cr_assert(pthread_create(&thread, NULL, play, &own) == 0 && pthread_join(thread, NULL) == 0);
    int64_t leaked = test_heap_usage().blocks - before.blocks;
    cr_assert(!*own.complaint && leaked == 0,
              "on %s, after %" PRId64 " requests%s: %" PRId64 " blocks leaked; %s", device_name,
              granted, lasting ? ", lasting" : "", leaked, own.complaint);
    return own;
}

void test_sweep(const char *device_name, test_stage *const *stages) {
    uint64_t expected = play_once(device_name, stages, INT64_MAX, false).digest;
    int64_t descriptors = test_process_usage().descriptors, granted = 0, failures = 0;
    for (bool was_refused = true; was_refused; granted++) {
        for (int lasting = 0; lasting < 2; lasting++) {
            run disturbed = play_once(device_name, stages, granted, lasting);
            cr_assert_eq(disturbed.digest, expected, "on %s, after %" PRId64 " requests%s",
                         device_name, granted, lasting ? ", lasting" : "");
            was_refused = disturbed.was_refused;
            failures += disturbed.has_failed;
        }
    }
    cr_log_info("%s: %" PRId64 " requests, %" PRId64 " failed stages", device_name, granted - 1,
                failures);
    cr_expect_gt(failures, 0);
    cr_expect_neq(expected, 0, "the scenario noted nothing");
    cr_expect_eq(test_process_usage().descriptors, descriptors);
}
