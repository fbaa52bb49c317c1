/* Fuzzes sequences of API calls: the life of tensors, steps, replays and devices. */
#include "base/compiler.h"
#include "tests/fuzz/script.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CALLS_IN_A_STEP = 8, MOST_STEPS = 4 };

typedef struct {
    fuzz_script script;
    const char *device_name;
    sm_replay *replay;
    sm_graph *graph;
    sm_mapping *mapping;
    struct {
        const void *data;
        size_t bytes;
        uint64_t digest;
    } mapped;
} player;

static void trace(player *play) {
    fuzz_trace(&play->script);
}

static void keep(player *play) {
    sm_keep(fuzz_tensor(&play->script));
}

static void watch(player *play) {
    bool watches = fuzz_draw(&play->script, 4) != 3;
    (watches ? sm_watch : sm_unwatch)(fuzz_tensor(&play->script));
}

static void release(player *play) {
    sm_release(fuzz_tensor(&play->script));
}

static void assign(player *play) {
    sm_tensor target = fuzz_tensor(&play->script);
    fuzz_see_status(&play->script, sm_assign(target, fuzz_tensor(&play->script)));
}

static void read_tensor(fuzz_script *script, sm_tensor tensor, bool miscounts) {
    uint64_t data[FUZZ_MOST_ELEMENTS];
    sm_dtype dtype = sm_dtype_of(tensor);
    size_t bytes = (size_t)sm_size(tensor) * sm_dtype_size(dtype);
    if (fuzz_see_status(script, sm_read(tensor, data, bytes - miscounts)))
        fuzz_see(script, fuzz_digest(dtype, data, bytes));
    sm_clear_error();
}

static void read_one(player *play) {
    sm_tensor tensor = fuzz_tensor(&play->script);
    read_tensor(&play->script, tensor, fuzz_draw(&play->script, 32) == 31);
}

static void mark(player *play) {
    fuzz_see_status(&play->script, sm_mark_step(fuzz_device(&play->script)));
}

static void sync_or_wait(player *play) {
    fuzz_script *script = &play->script;
    sm_tensor tensors[FUZZ_MOST_VALUES] = {0};
    unsigned choice = fuzz_draw(script, 3);
    fuzz_see_status(script, choice == 2 ? sm_sync_tensors(fuzz_tensors(script, tensors), tensors)
                                        : (choice ? sm_wait : sm_sync)(fuzz_device(script)));
    sm_clear_error();
}

static void discard(player *play) {
    fuzz_may_differ(&play->script, FUZZ_PLAIN);
    fuzz_see_status(&play->script, sm_discard(fuzz_device(&play->script)));
}

static void copy(player *play) {
    fuzz_script *script = &play->script;
    sm_device *device = fuzz_draw(script, 2) ? script->second : fuzz_device(script);
    sm_tensor copied = sm_to_device(fuzz_tensor(script), device);
    /* Whether a bad index is reported here, and so stops the copy, is up to the back end. */
    if (strstr(sm_check(copied) == SM_OK ? "" : sm_error_message(), "out of range"))
        fuzz_may_differ(script, FUZZ_REF | FUZZ_PLAIN);
    fuzz_store(script, copied);
}

static void unmap(player *play) {
    FUZZ_REQUIRE(!play->mapping ||
                 fuzz_digest(SM_U8, play->mapped.data, play->mapped.bytes) == play->mapped.digest);
    sm_unmap(play->mapping);
    play->mapping = NULL;
}

static void map(player *play) {
    unmap(play);
    sm_tensor tensor = fuzz_tensor(&play->script);
    read_tensor(&play->script, tensor, false);
    sm_status status = sm_map(tensor, &play->mapped.data, &play->mapping);
    if (status == SM_ERROR_INDEX)
        fuzz_may_differ(&play->script, FUZZ_REF | FUZZ_PLAIN);
    if (status != SM_OK)
        return;
    play->mapped.bytes = (size_t)sm_size(tensor) * sm_dtype_size(sm_dtype_of(tensor));
    play->mapped.digest = fuzz_digest(SM_U8, play->mapped.data, play->mapped.bytes);
}

static void nest(player *play) {
    fuzz_script *script = &play->script;
    sm_tensor survivors[FUZZ_MOST_VALUES] = {0};
    switch (fuzz_draw(script, 6)) {
    case 0: sm_lifetime_begin(); break;
    case 1: sm_no_grad_begin(); break;
    case 2: sm_scope_begin(fuzz_draw(script, 2) ? "layer" : "\"a\"\n<\xff>"); break;
    case 3:
        fuzz_see_status(script, sm_lifetime_end(fuzz_tensors(script, survivors), survivors));
        break;
    case 4: fuzz_see_status(script, sm_no_grad_end()); break;
    default: fuzz_see_status(script, sm_scope_end()); break;
    }
}

/* A destructor that does not run exactly once is a leak or a double free. */
static void annotate(player *play) {
    sm_tensor tensor = fuzz_tensor(&play->script);
    const char *key = fuzz_draw(&play->script, 2) ? "a" : "b";
    void *pointer = malloc(1);
    if (sm_set_metadata(tensor, key, pointer, free) == SM_OK)
        FUZZ_REQUIRE(sm_metadata(tensor, key) == pointer);
    else
        free(pointer);
}

static void make_optimizer(player *play) {
    fuzz_script *script = &play->script;
    sm_optimizer_destroy(script->optimizer);
    script->parameter = fuzz_tensor(script);
    sm_sgd_options sgd = {sizeof sgd, fuzz_real(script)};
    fuzz_see_status(script, fuzz_draw(script, 2)
                                ? sm_sgd_create(1, &script->parameter, &sgd, &script->optimizer)
                                : sm_adamw_create(1, &script->parameter, NULL, &script->optimizer));
}

static void drop_text(sm_status status, char **text) {
    FUZZ_REQUIRE(status != SM_ERROR_INTERNAL);
    FUZZ_REQUIRE(status != SM_OK || fuzz_is_utf8(*text));
    if (status == SM_OK)
        sm_text_free(*text);
    sm_clear_error();
}

/* What these say depends on the cuts, so none of it is compared. */
static void inspect(player *play) {
    fuzz_script *script = &play->script;
    sm_tensor tensors[FUZZ_MOST_VALUES] = {0};
    size_t count = fuzz_tensors(script, tensors);
    char *text;
    sm_hash hash = {0};
    sm_graph_release(play->graph);
    if (fuzz_draw(script, 2)) {
        sm_synced_hashes(script->device, sm_step_count(script->device) - 1, &hash, 1);
        sm_synced_graph(script->device, hash, &play->graph);
    } else if (sm_graph_of(count, tensors, &play->graph) == SM_OK) {
        FUZZ_REQUIRE(sm_compile(script->device, play->graph) != SM_ERROR_INTERNAL);
    }
    switch (fuzz_draw(script, 5)) {
    case 0: drop_text(sm_graph_to_text(play->graph, &text), &text); break;
    case 1: drop_text(sm_live_tensor_report(script->device, &text), &text); break;
    case 2: drop_text(sm_explain_compile(script->device, NULL, &text), &text); break;
    case 3: drop_text(sm_graph_to_stablehlo(play->graph, &text), &text); break;
    default:
        drop_text(sm_graph_to_dot(play->graph, (sm_grouping)fuzz_draw(script, 3), &text), &text);
        break;
    }
}

static void configure(player *play) {
    fuzz_script *script = &play->script;
    sm_strict_options strict = {sizeof strict, fuzz_draw(script, 2), fuzz_draw(script, 3)};
    sm_profile *profile;
    char *text;
    switch (fuzz_draw(script, 5)) {
    case 0:
        fuzz_may_differ(script, FUZZ_PLAIN);
        sm_set_strict(script->device, &strict);
        break;
    case 1:
        fuzz_may_differ(script, FUZZ_REF | FUZZ_PLAIN);
        sm_set_nan_check(script->device, (sm_nan_check)fuzz_draw(script, 4));
        break;
    case 2: sm_random_seed(script->device, fuzz_draw(script, 4)); break;
    case 3:
        sm_profile_begin(&(sm_profile_options){sizeof(sm_profile_options),
                                               (size_t)fuzz_draw(script, 256) * 64,
                                               fuzz_draw(script, 2) ? "" : NULL});
        break;
    default:
        if (sm_profile_end(&profile) == SM_OK) {
            drop_text(sm_profile_summary(profile, &text), &text);
            sm_profile_destroy(profile);
        }
    }
}

/* The calls of a capture, one by one and in any order. */
static void capture(player *play) {
    fuzz_script *script = &play->script;
    fuzz_may_differ(script, FUZZ_PLAIN);
    sm_tensor inputs[FUZZ_MOST_VALUES] = {0};
    size_t count = fuzz_tensors(script, inputs);
    unsigned choice = fuzz_draw(script, 3);
    if (choice == 1)
        sm_replay_destroy(play->replay);
    fuzz_see_status(script, choice == 0 ? sm_capture_begin(script->device)
                            : choice == 1
                                ? sm_capture_end(script->device, count, inputs, &play->replay)
                                : sm_replay_run(play->replay, count, inputs));
}

static uint64_t types_of_slots(const fuzz_script *script) {
    uint64_t digest = 0;
    for (size_t slot = 0; slot < FUZZ_SLOTS; slot++)
        digest = digest * 3 + fuzz_type_of(script->place.slots[slot]);
    sm_clear_error();
    return digest;
}

/* Traces the body of a loop and ends its step. What it sees is not noted, as a replay sees none of
 * it. With `replay`, the step is captured if it can be. */
static void trace_step(player *play, const sm_tensor inputs[2], bool reads, sm_replay **replay) {
    fuzz_script *script = &play->script;
    size_t seen = script->seen.count;
    bool captures = replay && sm_capture_begin(script->device) == SM_OK;
    for (unsigned left = 1 + fuzz_draw(script, MOST_CALLS_IN_A_STEP); left > 0; left--) {
        unsigned choice = fuzz_draw(script, 4);
        (choice < 2 ? trace : choice == 3 && reads ? read_one : assign)(play);
    }
    sm_clear_error();
    if (captures)
        sm_capture_end(script->device, 2, inputs, replay);
    else
        sm_mark_step(script->device);
    sm_sync(script->device);
    script->seen.count = reads ? script->seen.count : seen;
}

/* Takes one step several times on new inputs, which brings cache hits and donation into play, and
 * either speculation or replay. The plain twin traces every time. */
static void loop(player *play) {
    fuzz_script *script = &play->script;
    bool reads = fuzz_draw(script, 2);
    bool replays = !reads && !(script->is_twin && script->twin == FUZZ_PLAIN);
    sm_mark_step(script->device);
    fuzz_place start = script->place;
    const uint8_t *end = start.at;
    sm_replay *replay = NULL;
    uint64_t captured_types = 0;
    for (unsigned step = 0; step < MOST_STEPS; step++, script->place = start) {
        uint64_t types = types_of_slots(script), marks = sm_step_count(script->device);
        sm_tensor inputs[] = {fuzz_data(script, step), sm_scalar(script->device, SM_F32, step)};
        sm_clear_error();
        if (replay && types == captured_types)
            sm_replay_run(replay, 2, inputs);
        if (sm_step_count(script->device) != marks)
            continue;
        sm_replay_destroy(replay);
        replay = NULL;
        captured_types = types;
        for (size_t i = 0; i < 2; i++)
            script->place.slots[++script->place.newest % FUZZ_SLOTS] = inputs[i];
        trace_step(play, inputs, reads, replays ? &replay : NULL);
        end = SMI_MAX(end, script->place.at);
    }
    script->place.at = end;
    sm_replay_destroy(replay);
    sm_clear_error();
}

static void open_device(player *play) {
    play->script.device = fuzz_open(play->device_name);
    if (play->script.is_twin && play->script.twin == FUZZ_PLAIN)
        sm_set_speculation(play->script.device, false);
}

/* Handles, the replay, the graph and the optimizer all outlive the device. */
static void reopen(player *play) {
    sm_device *closed = play->script.device;
    sm_device_close(closed);
    fuzz_see_status(&play->script, sm_mark_step(closed));
    open_device(play);
}

static void finish(player *play) {
    fuzz_script *script = &play->script;
    for (size_t slot = 0; slot < FUZZ_SLOTS; slot++)
        read_tensor(script, script->place.slots[slot], false);
    while (sm_lifetime_end(0, NULL) == SM_OK || sm_no_grad_end() == SM_OK ||
           sm_scope_end() == SM_OK)
        continue;
    sm_profile *profile;
    if (sm_profile_end(&profile) == SM_OK)
        sm_profile_destroy(profile);
    sm_device_close(script->device);
    sm_device_close(script->second);
    unmap(play);
    sm_optimizer_destroy(script->optimizer);
    sm_replay_destroy(play->replay);
    sm_graph_release(play->graph);
    sm_clear_error();
}

#define CALL(function, weight)                                                                     \
    { #function, function, weight }
static const struct {
    const char *name;
    void (*make)(player *play);
    unsigned weight; /* of 64 in all */
} calls[] = {
    CALL(trace, 24),       CALL(keep, 7),    CALL(assign, 5),         CALL(read_one, 4),
    CALL(watch, 4),        CALL(mark, 2),    CALL(loop, 3),           CALL(release, 2),
    CALL(sync_or_wait, 2), CALL(capture, 2), CALL(discard, 1),        CALL(copy, 1),
    CALL(map, 1),          CALL(nest, 1),    CALL(annotate, 1),       CALL(inspect, 1),
    CALL(configure, 1),    CALL(reopen, 1),  CALL(make_optimizer, 1),
};

static void play_script(player *play, const uint8_t *data, size_t size, bool is_twin) {
    *play = (player){
        .script = {.place = {data, data + size}, .is_twin = is_twin, .is_comparable = true}};
    fuzz_script *script = &play->script;
    script->twin = fuzz_draw(script, 2) ? FUZZ_REF : FUZZ_PLAIN;
    play->device_name = is_twin && script->twin == FUZZ_REF ? "ref" : "cpu";
    open_device(play);
    script->second = fuzz_open("ref:1");
    for (unsigned slot = 0; slot < FUZZ_SLOTS / 2; slot++)
        fuzz_store(script, sm_keep(fuzz_data(script, slot)));
    bool narrates = getenv("STEPMARK_TEST_NARRATE") != NULL;
    while (script->place.at < script->place.end) {
        size_t call = 0;
        for (unsigned ticket = fuzz_draw(script, 64); ticket >= calls[call].weight; call++)
            ticket -= calls[call].weight;
        calls[call].make(play);
        if (narrates)
            fprintf(stderr, "%s: %s, with %zu facts seen; last error: %s\n", play->device_name,
                    calls[call].name, script->seen.count, sm_error_message());
    }
    finish(play);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    player first, twin;
    play_script(&first, data, size, false);
    play_script(&twin, data, size, true);
    size_t count = SMI_MIN(first.script.seen.count, twin.script.seen.count);
    for (size_t fact = 0; fact < count; fact++) {
        if (first.script.seen.items[fact] != twin.script.seen.items[fact]) {
            fprintf(stderr, "fact %zu differs\n", fact);
            fuzz_fail(__FILE__, __LINE__, "the twin to see the same");
        }
    }
    smi_vector_free(&first.script.seen);
    smi_vector_free(&twin.script.seen);
    return 0;
}
