/* Graph handles, compile reports, strict mode and growth. */
#include "tests/device_arena/stepping.h"
#include "tests/support/wrapped.h"

#include <criterion/redirect.h>
#include <stdlib.h>
#include <string.h>

static void expect_explanation(sm_device *device, const char *part) {
    char *text;
    REQUIRE_OK(sm_explain_compile(device, NULL, &text));
    cr_expect(strstr(text, part), "\"%s\" lacks \"%s\"", text, part);
    sm_text_free(text);
}

static sm_tensor tokens(sm_device *device, int64_t length) {
    static const int32_t data[8 * 128];
    sm_scope_begin("batch/tokens");
    sm_tensor tensor = sm_from_host(device, SM_I32, SM_DIMS(8, length), data);
    sm_scope_end();
    return tensor;
}

Test(explain, names_each_kind_of_cause) {
    sm_device *device = test_open("cpu");
    EXPECT_STATUS(sm_explain_compile(device, NULL, &(char *){0}), SM_ERROR_STATE, "nothing");
    sm_tensor out = sm_keep(sm_sum(sm_negative(tokens(device, 128)), SM_DIMS(1), true));
    STEP(device);
    expect_explanation(device, "for its mark: there is no earlier graph");
    sm_assign(out, sm_sum(sm_negative(tokens(device, 96)), SM_DIMS(1), true));
    STEP(device);
    expect_explanation(device, "input 0 (batch/tokens) was i32[8,128], now i32[8,96]");
    sm_assign(out, sm_sum(sm_abs(tokens(device, 96)), SM_DIMS(1), true));
    STEP(device);
    expect_explanation(device, "abs");
    expect_explanation(device, "of step 1");
    sm_assign(out, sm_sum(sm_keep(sm_abs(tokens(device, 96))), SM_DIMS(1), true));
    STEP(device);
    expect_explanation(device, "one more tensor is kept alive");
    test_item(sm_sum(out, SM_ALL_AXES, false));
    expect_explanation(device, "step 4 on cpu:0 compiled graph");
    expect_explanation(device, "for an early read");

    char *text;
    sm_hash second = test_step_hash(device, 1);
    REQUIRE_OK(sm_explain_compile(device, &second, &text));
    cr_expect(strstr(text, "now i32[8,96]"), "%s", text);
    sm_text_free(text);
    test_close(device);
}

Test(explain, names_an_eviction_and_a_handle_outlives_it) {
    setenv("STEPMARK_PROGRAM_CACHE", "1", 1);
    sm_device *device = test_open("cpu");
    sm_tensor x = sm_keep(VECTOR(device, 2));
    test_item(sm_negative(x));
    sm_hash hash = test_step_hash(device, 0);
    sm_graph *graph, *none;
    REQUIRE_OK(sm_synced_graph(device, hash, &graph));
    test_item(sm_square(x));
    EXPECT_STATUS(sm_synced_graph(device, hash, &none), SM_ERROR_ARGUMENT, "evicted");
    test_item(sm_negative(x));
    expect_explanation(device, "had been evicted");
    test_close(device);

    sm_graph_info info = {sizeof info};
    sm_kernel_info kernel = {sizeof kernel};
    REQUIRE_OK(sm_graph_describe(graph, &info));
    REQUIRE_OK(sm_graph_kernel(graph, 0, &kernel));
    cr_expect(info.run_count == 1 && info.cause == SM_CAUSE_READ && kernel.nodes[0] == 1);
    cr_expect(test_same_hash(sm_graph_hash(graph), hash));
    sm_graph_release(graph);
}

Test(explain, prints_only_when_asked, .init = cr_redirect_stderr) {
    for (int asked = 0; asked < 2; asked++) {
        setenv("STEPMARK_EXPLAIN", asked ? "1" : "0", 1);
        sm_device *device = test_open("ref");
        test_item(sm_negative(VECTOR(device, 1)));
        test_item(sm_negative(VECTOR(device, 2)));
        test_close(device);
    }
    (void)fclose(stderr);
    char printed[512] = "";
    size_t length = fread(printed, 1, sizeof printed - 1, cr_get_redirected_stderr());
    cr_expect(strstr(printed, "stepmark: step 0 on ref:0 compiled") == printed, "%s", printed);
    cr_expect_eq(strchr(printed, '\n'), printed + length - 1);
}

Test(graph_handle, tells_nodes_kernels_and_runs_with_the_latest_annotations) {
    sm_device *device = test_open("cpu");
    sm_tensor a = sm_keep(TENSOR(device, SM_F32, SM_DIMS(2, 2), 1, 2, 3, 4));
    int lines[3];
    for (int step = 0; step < 3; step++) {
        sm_scope_begin("layer");
        sm_set_source("model.x", 10 + step);
        sm_tensor product = sm_matmul(a, a);
        sm_set_metadata(product, "line", &lines[step], NULL);
        sm_assign(a, sm_multiply(sm_matmul(sm_tanh(product), a), test_number(device, 0.5)));
        sm_scope_end();
        STEP(device);
    }
    sm_graph *graph;
    REQUIRE_OK(sm_synced_graph(device, test_step_hash(device, 0), &graph));
    sm_graph_info info = {sizeof info};
    REQUIRE_OK(sm_graph_describe(graph, &info));
    cr_expect(info.input_count == 1 && info.scalar_count == 1 && info.output_count == 1);
    cr_expect(info.kernel_count == 2 && info.run_count == 3 && info.cause == SM_CAUSE_MARK);
    cr_expect(info.flops >= 32 && info.planned_bytes >= 16);
    cr_expect(sm_graph_input(graph, 0) == 0 && sm_graph_input(graph, 1) == SIZE_MAX);
    cr_expect(sm_graph_scalar(graph, 0) == 4 && sm_graph_output(graph, 0) == info.node_count - 1);

    sm_node_info node = {sizeof node};
    REQUIRE_OK(sm_graph_node(graph, 1, &node));
    cr_expect_str_eq(node.op, "matmul");
    cr_expect_str_eq(node.scope, "layer");
    cr_expect(node.line == 12 && node.shape.count == 2 && node.operand_count == 2);
    cr_expect_eq(sm_graph_metadata(graph, 1, "line"), &lines[2]);
    EXPECT_STATUS(sm_graph_node(graph, 99, &node), SM_ERROR_ARGUMENT, "node 99");
    EXPECT_STATUS(sm_graph_node(graph, 0, &(sm_node_info){0}), SM_ERROR_ARGUMENT, "size");
    sm_graph_release(graph);
    test_close(device);
}

Test(graph_handle, a_step_can_be_hashed_and_compiled_ahead_without_running) {
    FOR_EACH_DEVICE(device) {
        sm_tensor live[] = {sm_keep(VECTOR(device, 3)), sm_keep(sm_square(VECTOR(device, 2)))};
        sm_assign(live[0], sm_add(live[0], live[1]));
        sm_graph *graph;
        REQUIRE_OK(sm_graph_of(2, live, &graph));
        REQUIRE_OK(sm_compile(device, graph));
        EXPECT_COUNTER(device, "compiles", 1);
        EXPECT_COUNTER(device, "executions", 0);
        cr_expect(sm_is_pending(live[0]) && sm_synced_hashes(device, 0, NULL, 0) == 0);
        STEP(device);
        cr_expect(test_same_hash(sm_graph_hash(graph), test_step_hash(device, 0)));
        EXPECT_COUNTER(device, "compiles", 1);
        EXPECT_VALUES(live[0], 7);
        sm_graph_release(graph);
    }
}

typedef struct {
    size_t count;
    sm_sync_event events[4];
} event_log;

static void log_event(void *context, sm_device *device, const sm_sync_event *event) {
    event_log *log = context;
    log->events[log->count++] = *event;
    sm_graph *graph; /* which would deadlock under a lock */
    REQUIRE_OK(sm_synced_graph(device, event->hash, &graph));
    sm_graph_release(graph);
}

Test(sync_callback, reports_each_sync_with_its_cause) {
    sm_device *device = test_open("ref");
    event_log log = {0};
    REQUIRE_OK(sm_set_sync_callback(device, log_event, &log));
    sm_tensor x = sm_keep(sm_negative(VECTOR(device, 1)));
    STEP(device);
    test_item(sm_negative(x));
    sm_sync_tensors(1, (sm_tensor[]){sm_abs(x)});
    sm_set_sync_callback(device, NULL, NULL);
    test_item(sm_square(x));
    const sm_sync_event *seen = log.events;
    cr_assert_eq(log.count, 3);
    cr_expect(seen[0].cause == SM_CAUSE_MARK && seen[0].step == 0 && seen[0].compiled);
    cr_expect(seen[1].cause == SM_CAUSE_READ && seen[1].step == 1 && !seen[1].compiled);
    cr_expect(seen[2].cause == SM_CAUSE_SYNC && test_same_hash(seen[0].hash, seen[1].hash));
    test_close(device);
}

Test(strict, an_early_read_is_an_error_that_loses_nothing) {
    sm_device *device = test_open("ref");
    REQUIRE_OK(sm_set_strict(device, &(sm_strict_options){sizeof(sm_strict_options), true}));
    sm_tensor y = sm_keep(sm_square(VECTOR(device, 3)));
    EXPECT_STATUS(sm_item(y, &(double){0}), SM_ERROR_STATE, "early read of f32[1]");
    REQUIRE_OK(sm_mark_step(device));
    EXPECT_VALUES(y, 9);
    test_close(device);
}

Test(strict, one_graph_too_many_is_an_error_that_says_how_it_differs) {
    sm_device *device = test_open("ref");
    sm_tensor out = sm_keep(sm_negative(tokens(device, 128)));
    STEP(device);
    sm_set_strict(device, &(sm_strict_options){sizeof(sm_strict_options), .max_graphs = 1});
    for (int step = 0; step < 2; step++) {
        sm_assign(out, sm_negative(tokens(device, 128)));
        STEP(device);
    }
    sm_assign(out, sm_negative(tokens(device, 96)));
    sm_mark_step(device);
    EXPECT_STATUS(sm_sync(device), SM_ERROR_LIMIT, "was i32[8,128], now i32[8,96]");
    EXPECT_COUNTER(device, "compiles", 1);
    sm_set_strict(device, NULL);
    REQUIRE_OK(sm_sync(device));
    cr_expect_not(sm_is_pending(out));
    test_close(device);
}

static sm_status refuse_once(void) {
    static int calls;
    return calls++ == 0 ? SM_ERROR_BACKEND : SM_OK;
}

Test(strict, a_graph_that_could_not_be_compiled_does_not_count) {
    sm_device *device = test_open_wrapped((test_hooks){.before_compile = refuse_once});
    sm_set_strict(device, &(sm_strict_options){sizeof(sm_strict_options), .max_graphs = 1});
    sm_tensor refused = sm_square(VECTOR(device, 3));
    EXPECT_STATUS(sm_sync_tensors(1, &refused), SM_ERROR_BACKEND, "could not compile");
    REQUIRE_OK(sm_discard(device));
    EXPECT_VALUES(sm_negative(VECTOR(device, 3)), -3);
    test_close(device);
}

Test(strict, a_graph_that_was_evicted_counts_once) {
    setenv("STEPMARK_PROGRAM_CACHE", "2", 1);
    sm_device *device = test_open("ref");
    sm_set_strict(device, &(sm_strict_options){sizeof(sm_strict_options), .max_graphs = 3});
    const int lengths[] = {1, 2, 3, 1, 2, 3, 3};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++)
        EXPECT_VALUES(sm_sum(sm_ones(device, SM_F32, SM_DIMS(lengths[i] + 1)), SM_ALL_AXES, false),
                      lengths[i] + 1);
    EXPECT_COUNTER(device, "compiles", 6);
    EXPECT_STATUS(sm_item(sm_negative(VECTOR(device, 1)), &(double){0}), SM_ERROR_LIMIT,
                  "graphs is 3");
    test_close(device);
}

Test(growth, a_loop_that_never_marks_is_stopped_with_the_cure) {
    setenv("STEPMARK_MAX_UNMARKED_NODES", "1000", 1);
    sm_device *device = test_open("ref");
    sm_tensor x = sm_keep(VECTOR(device, 1));
    int turns = 0;
    while (turns < 2000 && sm_assign(x, sm_negative(x)) == SM_OK)
        turns++;
    cr_expect_eq(turns, 999);
    EXPECT_STATUS(sm_mark_step(device), SM_ERROR_LIMIT,
                  "past 1000 nodes with no mark. Call sm_mark");
    EXPECT_VALUES(sm_negative(x), 1);
    test_close(device);
}

Test(growth, the_report_lists_bytes_scopes_and_pending_work) {
    sm_device *device = test_open("ref");
    sm_tensor x = sm_keep(tokens(device, 2));
    sm_keep(sm_abs(x));
    sm_mark_step(device);
    sm_scope_begin("total\n");
    sm_tensor y = sm_keep(sm_negative(sm_abs(x)));
    sm_scope_end();
    char *text;
    REQUIRE_OK(sm_live_tensor_report(device, &text));
    cr_expect_str_eq(
        text, "type                              bytes  state            ops  scope\n"
              "i32[8,2]                             64  computed           0  \"batch/tokens\"\n"
              "i32[8,2]                             64  marked             0\n"
              "i32[8,2]                             64  pending            2  \"total\\n\"\n"
              "live tensors: 3, bytes: 192, pending ops: 2\n");
    sm_text_free(text);
    cr_expect(sm_pending_ops(y) == 2 && sm_pending_ops(x) == 0);
    REQUIRE_OK(sm_scope_of(x, &text));
    cr_expect_str_eq(text, "batch/tokens");
    sm_text_free(text);
    test_close(device);
}

/* Does, in the middle of a read, all that could pull the tensor from under it. */
static void meddle(void *context, sm_device *device, const sm_sync_event *event) {
    REQUIRE_OK(sm_set_sync_callback(device, NULL, NULL));
    sm_graph *graph;
    REQUIRE_OK(sm_synced_graph(device, event->hash, &graph));
    sm_graph_release(graph);
    sm_tensor *being_read = context;
    EXPECT_VALUES(sm_negative(*being_read), -81);
    sm_release(*being_read);
    STEP(device);
    REQUIRE_OK(sm_discard(device));
}

Test(sync_callback, may_read_release_mark_and_discard_in_the_middle_of_a_read) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_keep(sm_square(VECTOR(device, 3)));
        REQUIRE_OK(sm_mark_step(device));
        sm_assign(x, sm_square(x));
        REQUIRE_OK(sm_set_sync_callback(device, meddle, &x));
        float value;
        REQUIRE_OK(sm_read(x, &value, sizeof value));
        cr_expect_eq(value, 81);
        cr_expect_eq(sm_live_tensors(device, NULL, 0), 0);
    }
}
