/* Profiles: the per-kernel records, the table and the trace. */
#include "tests/device_arena/stepping.h"
#include "tests/support/wrapped.h"
#include "tests/tensor/files/folder.h"

#include <jansson.h>
#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

TestSuite(profile, .init = test_folder_enter, .fini = test_folder_leave);

/* Each step has a product of 2 * 8 * 16 * 16 FLOPs, in the given scope. */
static sm_tensor run_steps(sm_device *device, const char *scope, int count) {
    test_generator generator = {1};
    sm_tensor w = sm_keep(test_random_tensor(device, SM_F32, SM_DIMS(16, 16), &generator, -1, 1));
    sm_tensor x = sm_keep(test_random_tensor(device, SM_F32, SM_DIMS(8, 16), &generator, -1, 1));
    for (int step = 0; step < count; step++) {
        sm_scope_begin(scope);
        sm_assign(x, sm_tanh(sm_matmul(x, w)));
        sm_scope_end();
        STEP(device);
    }
    return x;
}

static sm_profile *stop(void) {
    sm_profile *profile;
    REQUIRE_OK(sm_profile_end(&profile));
    return profile;
}

/* Frees the profile, and gives its trace as an independent parser reads it. */
static json_t *trace_of(sm_profile *profile) {
    REQUIRE_OK(sm_profile_save(profile, "trace.json"));
    sm_profile_destroy(profile);
    json_error_t error;
    json_t *trace = json_load_file("trace.json", JSON_REJECT_DUPLICATES, &error);
    cr_assert(trace, "line %d: %s", error.line, error.text);
    return trace;
}

/* The events whose names start so; `*last` is the last of them. */
static size_t count_events(json_t *trace, const char *prefix, json_t **last) {
    size_t count = 0;
    json_t *events = json_object_get(trace, "traceEvents");
    for (size_t i = 0; i < json_array_size(events); i++) {
        json_t *event = json_array_get(events, i);
        if (strncmp(json_string_value(json_object_get(event, "name")), prefix, strlen(prefix)) != 0)
            continue;
        count++;
        *last = event;
    }
    return count;
}

static json_t *argument(json_t *event, const char *key) {
    return json_object_get(json_object_get(event, "args"), key);
}

static json_int_t thread_of(json_t *event) {
    return json_integer_value(json_object_get(event, "tid"));
}

static sm_graph *graph_of_step(sm_device *device, uint64_t step) {
    sm_graph *graph;
    REQUIRE_OK(sm_synced_graph(device, test_step_hash(device, step), &graph));
    return graph;
}

Test(profile, a_graph_handle_has_a_record_of_each_kernel) {
    FOR_EACH_DEVICE(device) {
        sm_tensor plain = run_steps(device, "layer", 3);
        sm_graph *graph = graph_of_step(device, 0);
        sm_kernel_record record = {.size = sizeof record};
        EXPECT_STATUS(sm_graph_kernel_record(graph, 0, &record), SM_ERROR_STATE, "has not run");
        cr_expect_eq(sm_graph_dispatches(graph, NULL, 0), 0);

        uint64_t before = sm_tracer_now();
        REQUIRE_OK(sm_profile_begin(NULL));
        sm_tensor profiled = run_steps(device, "layer", 3);
        sm_profile_destroy(stop());
        EXPECT_COUNTER(device, "compiles", 1);
        EXPECT_SAME(profiled, plain, 0);

        REQUIRE_OK(sm_graph_kernel_record(graph, 0, &record));
        cr_expect(strstr(record.name, "matmul") && strstr(record.ops, "matmul"));
        cr_expect_str_eq(record.scopes, "layer");
        cr_expect(record.flops >= 4096 && record.bytes == 2048 && record.run_count == 3);
        cr_expect(before < record.start && record.start <= record.end);
        cr_expect_geq(record.total_time, record.end - record.start);
        EXPECT_STATUS(sm_graph_kernel_record(graph, 9, &record), SM_ERROR_ARGUMENT, "kernel 9");
        sm_graph_release(graph);
    }
}

Test(profile, its_end_waits_for_the_queued_runs) {
    FOR_EACH_DEVICE(device) {
        REQUIRE_OK(sm_profile_begin(NULL));
        sm_tensor x = sm_keep(sm_ones(device, SM_F32, SM_DIMS(128, 128)));
        for (int step = 0; step < 3; step++) {
            sm_assign(x, sm_tanh(sm_matmul(x, x)));
            REQUIRE_OK(sm_mark_step(device));
        }
        REQUIRE_OK(sm_sync(device));
        sm_profile *profile;
        REQUIRE_OK(sm_profile_end(&profile));
        json_t *trace = trace_of(profile), *step;
        cr_expect_eq(count_events(trace, "step", &step), 3);
        json_decref(trace);
    }
}

Test(profile, the_trace_has_tracks_and_memory) {
    FOR_EACH_DEVICE(device) {
        REQUIRE_OK(sm_profile_begin(NULL));
        REQUIRE_OK(sm_set_step_name(device, "fit"));
        run_steps(device, "layer", 3);
        json_t *trace = trace_of(stop()), *traced, *compiled, *step, *kernel, *memory;
        cr_assert_eq(count_events(trace, "trace", &traced), 3);
        cr_assert_eq(count_events(trace, "compile ", &compiled), 1);
        cr_assert_eq(count_events(trace, "fit", &step), 3);
        cr_assert_eq(count_events(trace, "matmul", &kernel), 3);
        cr_assert_gt(count_events(trace, "memory", &memory), 1);
        cr_expect(thread_of(traced) < thread_of(compiled) && thread_of(compiled) < thread_of(step));
        cr_expect_eq(json_integer_value(argument(kernel, "step")), 2);
        cr_expect_eq(json_integer_value(argument(memory, "bytes")),
                     sm_counter(device, "bytes_in_use"));
        json_decref(trace);
    }
}

Test(profile, any_name_stays_text_in_any_locale) {
    (void)setlocale(LC_ALL, "de_DE.UTF-8"); /* a decimal comma, where it is installed */
    sm_device *device = test_open("cpu");
    const char *name = "a\"b\\\n\x1b%s\xc3\xa9\xff",
               *expected = "a\"b\\\n\x1b%s\xc3\xa9\xef\xbf\xbd";
    REQUIRE_OK(sm_profile_begin(&(sm_profile_options){sizeof(sm_profile_options), .values = ""}));
    REQUIRE_OK(sm_set_step_name(device, name));
    run_steps(device, name, 1);
    EXPECT_VALUES(sm_negative(VECTOR(device, 0.5, NAN, INFINITY)), -0.5, NAN, -INFINITY);
    sm_profile *profile = stop();
    char *summary;
    REQUIRE_OK(sm_profile_summary(profile, &summary));
    cr_expect(strstr(summary, "\"a\\\"b\\\\\\n\\u001b%s") && !strchr(summary, '\x1b'));
    sm_text_free(summary);
    json_t *trace = trace_of(profile), *event;
    cr_expect_eq(count_events(trace, expected, &event), 4); /* two runs and two values */
    cr_assert_eq(count_events(trace, "matmul", &event), 1);
    cr_expect_str_eq(json_string_value(argument(event, "scopes")), expected);
    cr_assert_eq(count_events(trace, "negate", &event), 2);
    cr_assert_gt(count_events(trace, "input", &event), 0);
    cr_expect_str_eq(json_string_value(argument(event, "elements")), "0.5 nan inf");
    json_decref(trace);
    test_close(device);
}

static uint64_t device_clock;

/* Reports kernel 0 as two dispatches that overlap, of 3 ms in all, and then fails the run so that
 * no measured time joins them. */
static sm_status report_dispatches(sm_execution *execution) {
    sm_tracer *tracer = sm_execution_tracer(execution);
    device_clock = sm_tracer_now();
    sm_event_info info = {sizeof info, NULL, 0, 7, {64, 2, 1}, {32, 1, 1}, "\x00\xfe", 2};
    sm_tracer_record(tracer, &info, device_clock, device_clock + 1000000);
    info.dispatch_id = 8;
    sm_tracer_record(tracer, &info, device_clock + 500000, device_clock + 2500000);
    sm_tracer_begin(tracer, &(sm_event_info){.size = sizeof info, .name = "left open"});
    sm_tracer_log_value(tracer, "chosen", &(sm_array){SM_I32, 0, {0}, &(int32_t){5}});
    sm_tracer_log_value(tracer, "other", &(sm_array){SM_I32, 0, {0}, &(int32_t){6}});

    sm_tracer_end(tracer, (sm_event){999});
    sm_tracer_record(tracer, &info, 2, 1);
    sm_tracer_begin(tracer, NULL);
    sm_tracer_begin(tracer, &(sm_event_info){.size = sizeof info, .kernel = 99});
    sm_tracer_log_value(tracer, "chosen", &(sm_array){SM_F32, 1, {-1}});
    return sm_backend_error(SM_ERROR_BACKEND, "reported");
}

static sm_device *run_reporting_back_end(void) {
    sm_device *device = test_open_wrapped((test_hooks){.before_execute = report_dispatches});
    sm_tensor square = sm_ones(device, SM_F32, SM_DIMS(100, 100));
    sm_tensor product = sm_matmul(square, square);
    sm_status status = sm_sync_tensors(1, &product);
    EXPECT_STATUS(status == SM_OK ? sm_wait(device) : status, SM_ERROR_BACKEND, "reported");
    return device;
}

Test(profile, tracer_calls_are_safe_without_a_tracer) {
    test_close(run_reporting_back_end());
}

Test(profile, device_times_reach_the_record_the_table_and_the_trace) {
    REQUIRE_OK(sm_profile_begin(&(sm_profile_options){sizeof(sm_profile_options), 0, "chosen"}));
    sm_device *device = run_reporting_back_end();
    sm_graph *graph = graph_of_step(device, 0);
    test_close(device);
    sm_profile *profile = stop();
    cr_expect_eq(sm_profile_dropped(profile), 4);
    cr_expect_eq(sm_profile_values(profile, NULL, 0), 1);

    sm_kernel_record record = {.size = sizeof record};
    REQUIRE_OK(sm_graph_kernel_record(graph, 0, &record));
    cr_expect(record.start == device_clock && record.end == device_clock + 2500000);
    cr_expect(record.run_count == 1 && record.total_time == 3000000 && record.dispatch_id == 7);
    cr_expect(record.global_size[1] == 2 && record.local_size[0] == 32);
    sm_dispatch both[2] = {0};
    cr_expect(sm_graph_dispatches(graph, both, 1) == 2 && both[0].id == 7 && both[1].id == 0);
    cr_assert_eq(sm_graph_dispatches(graph, both, 2), 2);
    cr_expect(both[1].name == record.name && both[1].id == 8 && both[1].global_size[0] == 64);
    cr_expect(both[1].start == device_clock + 500000 && both[1].end == record.end);
    cr_expect(!sm_graph_dispatches(NULL, both, 2) && !sm_graph_dispatches(graph, NULL, 2));
    sm_clear_error();
    sm_graph_release(graph);

    char *summary;
    REQUIRE_OK(sm_profile_summary(profile, &summary));
    cr_expect_str_eq(
        summary, "  share   total ms     runs    mean us   GFLOP/s     GB/s  device     kernel "
                 "and scopes\n"
                 "100.00%       3.00        1    3000.00      0.67     0.04  wrapped:0  matmul\n"
                 "    all       3.00\n"
                 "4 events were dropped\n");
    sm_text_free(summary);

    json_t *trace = trace_of(profile), *kernel, *open;
    cr_assert_eq(count_events(trace, "matmul", &kernel), 2);
    cr_assert_eq(count_events(trace, "left open", &open), 1);
    cr_expect_eq(json_real_value(json_object_get(kernel, "dur")), 2000);
    cr_expect_str_eq(json_string_value(argument(kernel, "metadata")), "00fe");
    cr_expect_eq(json_integer_value(json_array_get(argument(kernel, "global_size"), 0)), 64);
    cr_expect_geq(count_events(trace, "thread_name", &open), 4, "the overlap has no lane");
    json_decref(trace);
}

Test(profile, a_full_recording_counts_what_it_drops_and_keeps_adding_up) {
    sm_device *device = test_open("cpu");
    REQUIRE_OK(sm_profile_begin(&(sm_profile_options){sizeof(sm_profile_options), 4096}));
    run_steps(device, "layer", 200);
    sm_profile *profile = stop();
    json_int_t dropped = (json_int_t)sm_profile_dropped(profile);
    char *summary;
    REQUIRE_OK(sm_profile_summary(profile, &summary));
    cr_expect(strstr(summary, "      200 "), "%s", summary);
    sm_text_free(summary);
    json_t *trace = trace_of(profile), *event;
    cr_expect_lt(count_events(trace, "", &event), 50);
    cr_expect_gt(dropped, 900);
    cr_expect_eq(
        json_integer_value(json_object_get(json_object_get(trace, "otherData"), "dropped_events")),
        dropped);
    json_decref(trace);
    test_close(device);
}

static atomic_int steppers;

static void *step_without_waiting(void *device) {
    sm_tensor x = sm_keep(sm_zeros(device, SM_F32, SM_NO_DIMS));
    for (int step = 0; step < 300; step++) {
        sm_assign(x, sm_add(x, test_number(device, 1)));
        sm_mark_step(device);
        sm_sync(device);
    }
    float sum = 0;
    sm_read(x, &sum, sizeof sum);
    steppers--;
    return sum == 300 ? device : NULL;
}

Test(profile, may_start_and_stop_while_other_threads_step) {
    sm_device *devices[] = {test_open("cpu"), test_open_wrapped((test_hooks){0})};
    REQUIRE_OK(sm_set_nan_check(devices[1], SM_NAN_CHECK_ALL));
    pthread_t threads[2];
    steppers = 2;
    for (int i = 0; i < 2; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, step_without_waiting, devices[i]), 0);
    while (steppers > 0) {
        REQUIRE_OK(sm_profile_begin(&(sm_profile_options){sizeof(sm_profile_options), 0, "add"}));
        sched_yield();
        sm_profile *profile = stop();
        char *summary;
        REQUIRE_OK(sm_profile_summary(profile, &summary));
        sm_text_free(summary);
        sm_profile_destroy(profile);
    }
    for (int i = 0; i < 2; i++) {
        void *right;
        pthread_join(threads[i], &right);
        cr_expect_not_null(right);
        test_close(devices[i]);
    }
}

static atomic_int countdown;

static bool refuse_one(size_t bytes) {
    (void)bytes;
    return countdown-- != 0;
}

Test(profile, any_allocation_may_fail) {
    int refused = 0;
    do {
        sm_device *device = test_open("ref");
        REQUIRE_OK(sm_set_nan_check(device, SM_NAN_CHECK_ALL));
        sm_tensor y = sm_square(VECTOR(device, 3));
        sm_profile *profile = NULL;
        char *summary = NULL;
        double value = 9;
        countdown = refused++;
        test_set_gate(refuse_one);
        sm_status statuses[] = {SM_OK, SM_OK, SM_OK, SM_OK};
        statuses[0] = sm_profile_begin(&(sm_profile_options){sizeof(sm_profile_options), 0, ""});
        statuses[1] = test_try_read(y, 1, &value);
        if (statuses[0] == SM_OK) {
            profile = stop();
            statuses[2] = sm_profile_summary(profile, &summary);
            statuses[3] = sm_profile_save(profile, "trace.json");
        }
        test_set_gate(NULL);
        for (int i = 0; i < 4; i++)
            cr_expect(statuses[i] == SM_OK || statuses[i] == SM_ERROR_MEMORY);
        EXPECT_VALUES(y, 9);
        sm_text_free(summary);
        sm_profile_destroy(profile);
        test_close(device);
    } while (countdown < 0);
}

Test(profile, calls_out_of_order_are_refused) {
    sm_profile *profile;
    EXPECT_STATUS(sm_profile_end(&profile), SM_ERROR_STATE, "no profile");
    REQUIRE_OK(sm_profile_begin(NULL));
    EXPECT_STATUS(sm_profile_begin(NULL), SM_ERROR_STATE, "already");
    EXPECT_STATUS(sm_profile_end(NULL), SM_ERROR_ARGUMENT, "NULL");
    profile = stop();
    EXPECT_STATUS(sm_profile_save(profile, "absent/trace.json"), SM_ERROR_IO, "absent/trace.json");
    EXPECT_STATUS(sm_profile_save(NULL, "trace.json"), SM_ERROR_ARGUMENT, "NULL");
    EXPECT_STATUS(sm_profile_summary(profile, NULL), SM_ERROR_ARGUMENT, "NULL");
    cr_expect_eq(test_folder_count(), 0);
    json_decref(trace_of(profile));

    sm_device *device;
    setenv("STEPMARK_PROFILE", "absent/trace.json", 1);
    EXPECT_STATUS(sm_device_open("cpu", &device), SM_ERROR_IO, "STEPMARK_PROFILE");
}

Test(profile, the_environments_recording_cannot_be_taken_from_its_file) {
    setenv("STEPMARK_PROFILE", "trace.json", 1);
    test_close(test_open("ref"));
    sm_profile *profile;
    EXPECT_STATUS(sm_profile_end(&profile), SM_ERROR_STATE, "STEPMARK_PROFILE");
    cr_expect_null(profile);
    EXPECT_STATUS(sm_profile_begin(NULL), SM_ERROR_STATE, "recording already");
}

Test(profile, the_environments_file_can_be_named_for_its_process_and_is_written_whole) {
    char path[32], longer[1 << 14];
    memset(longer, 'x', sizeof longer);
    pid_t child = fork();
    snprintf(path, sizeof path, "%d.json", (int)(child ? child : getpid()));
    if (child == 0) {
        setenv("STEPMARK_PROFILE", "%p.json", 1);
        test_close(test_open("ref"));
        test_file_write(path, longer, sizeof longer); /* as another process with that name might */
        exit(0);
    }
    int status;
    cr_assert(waitpid(child, &status, 0) == child && status == 0);
    json_t *trace = json_load_file(path, 0, NULL);
    cr_expect(json_is_array(json_object_get(trace, "traceEvents")));
    json_decref(trace);
}
