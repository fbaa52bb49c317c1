/* Registering a back end, and the context that it runs in. */
#include "base/limits.h"
#include "lower/backend/backend.h"
#include "lower/registry.h"
#include "tests/device_arena/stepping.h"
#include "tests/support/wrapped.h"

#include <stdio.h>
#include <string.h>

static sm_backend named(const char *name) {
    sm_backend backend = smi_ref_backend;
    backend.name = name;
    return backend;
}

static void expect_usable(const char *name) {
    sm_device *device = test_open(name);
    EXPECT_VALUES(sm_square(VECTOR(device, 3)), 9);
    test_close(device);
}

Test(backend, its_table_and_name_are_copied) {
    char name[] = "mine";
    sm_backend backend = named(name);
    REQUIRE_OK(sm_backend_register(&backend));
    memset(&backend, 0, sizeof backend);
    memset(name, 0, sizeof name);
    expect_usable("mine:3");
}

Test(backend, older_and_newer_tables_work) {
    sm_backend older = named("older");
    older.size = offsetof(sm_backend, describe);
    memset(&older.describe, 0xff, sizeof older.describe);
    REQUIRE_OK(sm_backend_register(&older));
    cr_expect(smi_backend_find("older", strlen("older"))->describe == NULL);
    expect_usable("older");

    struct {
        sm_backend known;
        uintptr_t unknown;
    } newer = {named("newer"), 1};
    newer.known.size = sizeof newer;
    EXPECT_STATUS(sm_backend_register(&newer.known), SM_ERROR_UNSUPPORTED, "this release");
    newer.unknown = 0;
    REQUIRE_OK(sm_backend_register(&newer.known));
    expect_usable("newer");
}

Test(backend, bad_tables_are_refused) {
    char long_name[SMI_MAX_NAME_BYTES + 1] = {0};
    memset(long_name, 'x', SMI_MAX_NAME_BYTES);
    const char *names[] = {NULL, "", "a:1", "a b", long_name};
    sm_backend backend;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        backend = named(names[i]);
        EXPECT_STATUS(sm_backend_register(&backend), SM_ERROR_ARGUMENT, "name");
    }
    backend = named("cpu");
    EXPECT_STATUS(sm_backend_register(&backend), SM_ERROR_STATE, "registered already");
    backend = named(long_name + 1);
    backend.release = backend.destroy;
    EXPECT_STATUS(sm_backend_register(&backend), SM_ERROR_ARGUMENT, "or none");
    backend.size = 0;
    EXPECT_STATUS(sm_backend_register(&backend), SM_ERROR_ARGUMENT, "size is 0");
    EXPECT_STATUS(sm_backend_register(NULL), SM_ERROR_ARGUMENT, "`compile`");
    backend = named(long_name + 1);
    REQUIRE_OK(sm_backend_register(&backend));
    expect_usable(long_name + 1);
}

static void *register_many(void *successes) {
    for (int i = 0; i < SMI_MAX_BACKENDS; i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "racer%d", i);
        sm_backend backend = named(name);
        atomic_fetch_add((atomic_size_t *)successes, sm_backend_register(&backend) == SM_OK);
    }
    return NULL;
}

Test(backend, threads_register_each_name_once_up_to_the_limit) {
    size_t built_in = 0;
    while (smi_backend_at(built_in))
        built_in++;
    atomic_size_t successes = 0;
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, register_many, &successes), 0);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    cr_expect_eq(successes, SMI_MAX_BACKENDS - built_in);
    sm_backend backend = named("late");
    EXPECT_STATUS(sm_backend_register(&backend), SM_ERROR_LIMIT, "64 back ends");
    expect_usable("racer7");
}

static bool claim_and_count(void *device, const sm_graph *graph, size_t node) {
    sm_graph_release(sm_graph_retain((sm_graph *)graph));
    return smi_ref_backend.claims(device, graph, node);
}

Test(backend, counting_a_lent_graph_does_no_harm) {
    sm_backend backend = named("counting");
    backend.claims = claim_and_count;
    REQUIRE_OK(sm_backend_register(&backend));
    expect_usable("counting");
}

static bool failing;

static sm_status compile_fault(void) {
    return failing ? sm_backend_error(SM_ERROR_BACKEND, "100% broken") : SM_OK;
}

Test(backend, a_failed_compile_reaches_the_caller_and_can_be_retried) {
    sm_device *device = test_open_wrapped((test_hooks){.before_compile = compile_fault});
    sm_tensor y = sm_keep(sm_square(VECTOR(device, 3)));
    REQUIRE_OK(sm_mark_step(device));
    failing = true;
    EXPECT_STATUS(sm_sync(device), SM_ERROR_BACKEND, "wrapped:0 could not compile the graph: 100%");
    expect_usable("cpu");
    failing = false;
    EXPECT_VALUES(y, 9);
    test_close(device);
}

static void *first_block;

static sm_status use_scratch(sm_execution *execution) {
    first_block = sm_execution_allocate(execution, 100000, 4096);
    if (!first_block || (uintptr_t)first_block % 4096 != 0 ||
        sm_execution_allocate(execution, 1, 3))
        return SM_ERROR_INTERNAL;
    return compile_fault();
}

static size_t large_allocations;

static bool count_large(size_t bytes) {
    large_allocations += bytes >= 100000;
    return true;
}

Test(backend, a_failed_run_reaches_the_caller_and_its_scratch_is_reused) {
    sm_device *device = test_open_wrapped((test_hooks){.before_execute = use_scratch});
    sm_tensor x = VECTOR(device, 3);
    EXPECT_VALUES(sm_square(x), 9);
    test_set_gate(count_large);
    failing = true;
    double value;
    EXPECT_STATUS(test_try_read(sm_square(x), 1, &value), SM_ERROR_BACKEND,
                  "failed on wrapped:0: 100% broken");
    void *failed_block = first_block;
    failing = false;
    EXPECT_VALUES(sm_square(x), 9);
    test_set_gate(NULL);
    cr_expect_eq(first_block, failed_block);
    cr_expect_eq(large_allocations, 0);
    test_close(device);
}

static char names_seen[256];

static sm_status note_name(sm_execution *execution) {
    size_t used = strlen(names_seen);
    (void)snprintf(names_seen + used, sizeof names_seen - used, "<%s>",
                   sm_execution_step_name(execution));
    return sm_execution_tracer(execution) ? SM_ERROR_INTERNAL : SM_OK;
}

Test(backend, a_step_keeps_the_name_that_it_was_cut_under) {
    sm_device *device = test_open_wrapped((test_hooks){.before_execute = note_name});
    sm_tensor x = sm_keep(VECTOR(device, 3));
    const char *names[] = {"train", "evaluate", NULL};
    for (int i = 0; i < 3; i++) {
        REQUIRE_OK(sm_set_step_name(device, names[i]));
        sm_assign(x, sm_negative(x));
        REQUIRE_OK(sm_mark_step(device));
    }
    REQUIRE_OK(sm_set_step_name(device, "later"));
    STEP(device);
    cr_expect_str_eq(names_seen, "<train><evaluate><>");
    EXPECT_COUNTER(device, "compiles", 1);
    memset(names_seen, 'x', SMI_MAX_NAME_BYTES);
    EXPECT_STATUS(sm_set_step_name(device, names_seen), SM_ERROR_LIMIT, "63 bytes");
    test_close(device);
}

static sm_graph *asked_about, *compiled;

static bool claim_and_retain(void *device, const sm_graph *graph, size_t node) {
    sm_graph_release(asked_about);
    asked_about = sm_graph_retain((sm_graph *)graph);
    return smi_ref_backend.claims(device, graph, node);
}

static sm_status compile_and_retain(void *device, const sm_graph *graph,
                                    sm_compilation *compilation, void **program) {
    compiled = sm_graph_retain((sm_graph *)graph);
    return smi_ref_backend.compile(device, graph, compilation, program);
}

Test(backend, the_graphs_that_it_is_given_can_be_retained_past_the_device) {
    sm_backend backend = named("retaining");
    backend.claims = claim_and_retain;
    backend.compile = compile_and_retain;
    REQUIRE_OK(sm_backend_register(&backend));
    expect_usable("retaining");
    sm_graph_info info = {.size = sizeof info};
    REQUIRE_OK(sm_graph_describe(compiled, &info));
    cr_expect_eq(info.input_count, 1);
    cr_expect(test_same_hash(sm_graph_hash(asked_about), sm_graph_hash(compiled)));
    sm_graph_release(asked_about);
    sm_graph_release(compiled);
}
