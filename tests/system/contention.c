/* Threads that get in each other's way, as a program of its own because Criterion's runner cannot
 * start under ThreadSanitizer. A call may fail, but none may give a wrong value. Prints TAP. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stepmark/stepmark.h>

enum { THREADS = 8, ROUNDS = 48, SHORT = 8, LONG = 40000 /* enough to wake the thread pool */ };

typedef enum { SHARE, STEP_TOGETHER, DISCARD, CLOSE, STEP_APART, SCENE_COUNT } scene;

static const char *const scene_names[SCENE_COUNT] = {
    "trace, read and free on one device", "all step on one device", "step and discard",
    "the device closes under them",       "each steps on its own",
};

typedef struct {
    scene scene;
    const char *backend;
    sm_device *device;
    atomic_int threads, right, wrong;
} stage;

static void call_back_in(void *device) {
    (void)sm_step_count(device);
}

static void interfere(const stage *shared, sm_device *device, int number, int round) {
    if (shared->scene == SHARE)
        return;
    if (round % 4 == 0)
        sm_mark_step(device);
    if (round % 6 == 0)
        sm_sync(device);
    if (round % 7 == 0 && shared->scene == DISCARD)
        sm_discard(device);
    if (round == ROUNDS / 2 && number == 0 && shared->scene == CLOSE)
        sm_device_close(device);
}

/* Replaces a tensor by the gradient of its square, and checks it unless a call fails. */
static void play_round(stage *shared, sm_device *device, int number, int round) {
    float value = (float)(number * ROUNDS + round + 1);
    sm_tensor x = sm_watch(sm_keep(sm_from_host(device, SM_F32, SM_NO_DIMS, &value))), gradient;
    int64_t length = number < 2 && round == 1 ? LONG : SHORT;
    sm_tensor squares = sm_square(sm_broadcast_to(x, SM_DIMS(length)));
    sm_set_metadata(squares, "device", device, call_back_in);
    sm_tensor loss = sm_max(squares, SM_ALL_AXES, false);
    double read;
    bool right = round % 3 != 0 || sm_item(loss, &read) != SM_OK || read == value * value;
    sm_grad(loss, 1, &x, &gradient);
    bool assigned = sm_assign(x, gradient) == SM_OK;
    interfere(shared, device, number, round);
    if (assigned && sm_item(x, &read) == SM_OK) {
        bool discarded = shared->scene == DISCARD && read == value;
        /* The tie's shares are rounded before they are added up. */
        right &= discarded || (read > 1.999 * value && read < 2.001 * value);
        shared->right += right;
    }
    shared->wrong += !right;
    sm_release(x);
}

static void *play(void *argument) {
    stage *shared = argument;
    int number = shared->threads++;
    sm_device *device = shared->device;
    if (shared->scene == STEP_APART) {
        char name[32];
        (void)snprintf(name, sizeof name, "%s:%d", shared->backend, number + 1);
        sm_device_open(name, &device);
    }
    for (int round = 0; round < ROUNDS; round++) {
        sm_lifetime_begin();
        play_round(shared, device, number, round);
        sm_lifetime_end(0, NULL);
        sm_clear_error();
    }
    if (shared->scene == STEP_APART)
        sm_device_close(device);
    return NULL;
}

static bool passes(const char *backend, scene which) {
    stage shared = {.scene = which, .backend = backend};
    if (sm_device_open(backend, &shared.device) != SM_OK)
        return false;
    pthread_t threads[THREADS];
    int started = 0;
    while (started < THREADS && pthread_create(&threads[started], NULL, play, &shared) == 0)
        started++;
    for (int i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    if (which != CLOSE)
        sm_device_close(shared.device);
    bool undisturbed = which == SHARE || which == STEP_APART;
    return started == THREADS && shared.wrong == 0 &&
           shared.right >= (undisturbed ? THREADS * ROUNDS : 1);
}

int main(void) {
    const char *const backends[] = {"cpu", "ref"};
    int count = 0, failures = 0;
    for (size_t i = 0; i < sizeof backends / sizeof *backends; i++) {
        for (scene which = 0; which < SCENE_COUNT; which++) {
            bool passed = passes(backends[i], which);
            failures += !passed;
            printf("%s %d - %s: %s\n", passed ? "ok" : "not ok", ++count, backends[i],
                   scene_names[which]);
        }
    }
    printf("1..%d\n", count);
    return failures > 0;
}
