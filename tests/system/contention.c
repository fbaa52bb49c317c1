/* Threads that get in each other's way, as a program of its own because Criterion's runner cannot
 * start under ThreadSanitizer. A call may fail, but none may give a wrong value. Prints TAP.
 *
 * In every scene eight players trace and read, and release each other's tensors. Native kernels are
 * swapped in halfway, and a ninth thread begins and ends profiles and asks for reports meanwhile.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <stepmark/stepmark.h>
#include <unistd.h>

enum { THREADS = 8, ROUNDS = 48, SHORT = 64 };

typedef struct {
    const char *name;
    int64_t long_length; /* enough to wake the thread pool, if it has one */
    bool has_native_tier;
} backend;

static const backend backends[] = {{"cpu", 40000, true}, {"ref", SHORT, false}};

typedef enum {
    SHARE,
    STEP_TOGETHER,
    COMPILE,
    DISCARD,
    CLOSE,
    STEP_APART,
    REOPEN,
    SCENE_COUNT
} scene;

static const char *const scene_names[SCENE_COUNT] = {
    "trace, read and free on one device",
    "all step on one device",
    "all step and compile, with room in the cache for two graphs",
    "step and discard",
    "the device closes under them",
    "each steps and replays on its own",
    "two devices are opened and closed in every round",
};

typedef struct {
    scene scene;
    const backend *backend;
    sm_device *_Atomic device;  /* the shared one, or else the last that was opened */
    _Atomic uint64_t handed_on; /* a live tensor, for the next player to release */
    atomic_int threads, right, wrong;
    atomic_bool is_over;
} stage;

/* ---- The players ---- */

static void call_back_in(void *device) {
    (void)sm_step_count(device);
}

static void interfere(const stage *shared, sm_device *device, int number, int round) {
    if (round == ROUNDS / 2 && number == 1)
        sm_native_wait();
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

/* Swaps `x` for another player's tensor, whose device may be another, or closed by now. */
static bool hand_on(stage *shared, sm_device *device, sm_tensor x) {
    sm_tensor taken = {atomic_exchange(&shared->handed_on, x.id)};
    double read;
    bool right = sm_item(sm_to_device(taken, device), &read) != SM_OK ||
                 (read >= 1 && read <= 2.001 * THREADS * ROUNDS);
    sm_release(taken);
    return right;
}

/* Replaces a tensor by the gradient of its square, and checks it unless a call fails. */
static void play_round(stage *shared, sm_device *device, int number, int round) {
    float value = (float)(number * ROUNDS + round + 1);
    sm_tensor x = sm_watch(sm_keep(sm_from_host(device, SM_F32, SM_NO_DIMS, &value))), gradient;
    int64_t length = number < 2 && round == 1 ? shared->backend->long_length : SHORT;
    if (shared->scene == COMPILE)
        length += round; /* so that each graph is new, and wanted by several threads at once */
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
    shared->wrong += !(hand_on(shared, device, x) && right);
}

/* Counts up by replaying a step. It ends with a run in flight, for the close to find. */
static bool replays(sm_device *device, int64_t length) {
    sm_tensor count = sm_keep(sm_zeros(device, SM_F32, SM_DIMS(length)));
    sm_mark_step(device);
    sm_capture_begin(device);
    sm_assign(count, sm_add(count, sm_scalar(device, SM_F32, 1)));
    sm_replay *replay;
    sm_capture_end(device, 0, NULL, &replay);
    sm_replay_run(replay, 0, NULL);
    double read;
    bool right = sm_item(sm_min(count, SM_ALL_AXES, false), &read) == SM_OK && read == 2 &&
                 sm_replay_run(replay, 0, NULL) == SM_OK;
    sm_replay_destroy(replay);
    return right;
}

static sm_device *open_device(stage *shared, int index) {
    char name[32];
    (void)snprintf(name, sizeof name, "%s:%d", shared->backend->name, index);
    sm_device *device;
    shared->wrong += sm_device_open(name, &device) != SM_OK;
    shared->device = device;
    return device;
}

static void *play(void *argument) {
    stage *shared = argument;
    int number = shared->threads++;
    sm_device *device = shared->scene == STEP_APART ? open_device(shared, number) : shared->device;
    for (int round = 0; round < ROUNDS; round++) {
        if (shared->scene == REOPEN)
            device = open_device(shared, round % 2);
        sm_lifetime_begin();
        play_round(shared, device, number, round);
        sm_lifetime_end(0, NULL);
        if (shared->scene == REOPEN)
            sm_device_close(device);
        sm_clear_error();
    }
    if (shared->scene == STEP_APART) {
        shared->wrong += !replays(device, shared->backend->long_length);
        sm_device_close(device);
    }
    return NULL;
}

/* ---- The onlooker ---- */

static void ask_for_reports(sm_device *device) {
    char *texts[3] = {0};
    sm_live_tensor_report(device, &texts[0]);
    sm_explain_compile(device, NULL, &texts[1]);
    sm_hash hash;
    sm_graph *graph;
    if (sm_synced_hashes(device, sm_step_count(device), &hash, 1) > 0 &&
        sm_synced_graph(device, hash, &graph) == SM_OK) {
        sm_graph_describe(graph, &(sm_graph_info){sizeof(sm_graph_info)});
        sm_graph_kernel_record(graph, 0, &(sm_kernel_record){sizeof(sm_kernel_record)});
        sm_graph_to_dot(graph, SM_GROUP_BY_KERNEL, &texts[2]);
        sm_graph_release(graph);
    }
    sm_native_describe(&(sm_native_info){sizeof(sm_native_info)});
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        sm_text_free(texts[i]);
}

static void *look_on(void *argument) {
    stage *shared = argument;
    do {
        sm_profile *profile;
        char *summary;
        sm_profile_begin(NULL);
        usleep(2000);
        ask_for_reports(shared->device);
        sm_profile_end(&profile);
        shared->wrong += sm_profile_summary(profile, &summary) != SM_OK;
        sm_text_free(summary);
        sm_profile_destroy(profile);
    } while (!shared->is_over);
    return NULL;
}

/* ---- The scenes ---- */

static bool run_threads(stage *shared) {
    pthread_t onlooker, players[THREADS];
    if (pthread_create(&onlooker, NULL, look_on, shared) != 0)
        return false;
    int started = 0;
    while (started < THREADS && pthread_create(&players[started], NULL, play, shared) == 0)
        started++;
    for (int i = 0; i < started; i++)
        pthread_join(players[i], NULL);
    shared->is_over = true;
    pthread_join(onlooker, NULL);
    return started == THREADS;
}

static bool passes(const backend *chosen, scene which) {
    stage shared = {.scene = which, .backend = chosen};
    bool is_shared = which != STEP_APART && which != REOPEN;
    if (which == COMPILE)
        setenv("STEPMARK_PROGRAM_CACHE", "2", true);
    sm_device *device = is_shared ? open_device(&shared, 0) : NULL;
    unsetenv("STEPMARK_PROGRAM_CACHE");
    bool passed = run_threads(&shared);
    if (which == SHARE && chosen->has_native_tier)
        passed &= sm_counter(device, "native_kernels_run") > 0;
    if (which == COMPILE)
        passed &= sm_counter(device, "cache_evictions") >= ROUNDS / 4;
    if (which != CLOSE)
        sm_device_close(device);
    bool undisturbed = which == SHARE || which == STEP_APART;
    return passed && shared.wrong == 0 && shared.right >= (undisturbed ? THREADS * ROUNDS : 1);
}

int main(void) {
    unsetenv("STEPMARK_CC");
    setenv("STEPMARK_CACHE_MIB", "0", true);
    setenv("STEPMARK_THREADS", "3", false);
    int count = 0, failures = 0;
    for (size_t i = 0; i < sizeof backends / sizeof *backends; i++) {
        for (scene which = 0; which < SCENE_COUNT; which++) {
            bool passed = passes(&backends[i], which);
            failures += !passed;
            printf("%s %d - %s: %s\n", passed ? "ok" : "not ok", ++count, backends[i].name,
                   scene_names[which]);
        }
    }
    printf("1..%d\n", count);
    return failures > 0;
}
