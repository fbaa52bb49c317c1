/* Loops that never mark, with each turn in a lifetime scope. */
#include "base/limits.h"
#include "device_arena/device.h"
#include "tests/device_arena/stepping.h"

#include <math.h>

enum { SETTLED = 5, TURNS = 30, MATMULS = 5, BATCH_FLOATS = 1 << 18 };

typedef struct {
    sm_device *device;
    sm_tensor w[2];
    sm_optimizer *optimizer; /* NULL for an update by hand */
    test_generator generator;
} model;

static model open_model(const char *name, bool has_optimizer) {
    model m = {test_open(name), .generator = {7}};
    sm_lifetime_begin();
    for (int i = 0; i < 2; i++)
        m.w[i] = sm_watch(
            sm_keep(test_random_tensor(m.device, SM_F32, SM_DIMS(4, 4), &m.generator, -1, 1)));
    if (has_optimizer)
        REQUIRE_OK(sm_adamw_create(2, m.w, NULL, &m.optimizer));
    sm_lifetime_end(0, NULL);
    return m;
}

static void close_model(const model *m) {
    sm_optimizer_destroy(m->optimizer);
    test_close(m->device);
}

static sm_tensor loss_of(const model *m, sm_tensor x) {
    return sm_mean(sm_square(sm_matmul(sm_tanh(sm_matmul(x, m->w[0])), m->w[1])), SM_ALL_AXES,
                   false);
}

typedef enum { READS_NOTHING, READS_FIRST, READS_LAST } reading;

static double turn(model *m, reading reads) {
    sm_lifetime_begin();
    sm_tensor x = test_random_tensor(m->device, SM_F32, SM_DIMS(3, 4), &m->generator, -1, 1);
    sm_tensor loss = loss_of(m, x), rate = test_number(m->device, 0.1), gradients[2];
    double value = reads == READS_FIRST ? test_item(loss) : 0;
    REQUIRE_OK(m->optimizer ? sm_optimizer_minimize(m->optimizer, loss, rate, INFINITY)
                            : sm_grad(loss, 2, m->w, gradients));
    for (int i = 0; !m->optimizer && i < 2; i++)
        REQUIRE_OK(sm_assign(m->w[i], sm_subtract(m->w[i], sm_multiply(rate, gradients[i]))));
    if (reads == READS_LAST)
        value = test_item(loss);
    sm_lifetime_end(0, NULL);
    return value;
}

static void expect_settling(const char *name, bool has_optimizer, reading reads, int period) {
    model m = open_model(name, has_optimizer), marked = open_model("ref:1", has_optimizer);
    int64_t compiles = 0, recomputed = 0, node_bytes = 0;
    for (int number = 1; number <= TURNS; number++) {
        reading now = number % period == 0 ? reads : READS_NOTHING;
        cr_expect(test_close_to(turn(&m, now), turn(&marked, now), 1e-3));
        STEP(marked.device);
        if (number == SETTLED) {
            compiles = sm_counter(m.device, "compiles");
            recomputed = sm_counter(m.device, "nodes_recomputed");
            node_bytes = sm_counter(m.device, "bytes_in_nodes");
        }
    }
    EXPECT_COUNTER(m.device, "compiles", compiles);
    EXPECT_COUNTER(m.device, "nodes_recomputed", recomputed);
    EXPECT_COUNTER(m.device, "bytes_in_nodes", node_bytes);
    cr_expect_geq(sm_counter(m.device, "automatic_cuts"), TURNS - 3);
    cr_expect_eq(sm_step_count(m.device), 0);
    EXPECT_COUNTER(marked.device, "automatic_cuts", 0);
    close_model(&marked);
    close_model(&m);
}

Test(pacer, training_settles_in_five_turns_however_the_loss_is_read) {
    for (size_t i = 0; test_device_name(i); i++) {
        for (int has_optimizer = 0; has_optimizer < 2; has_optimizer++) {
            expect_settling(test_device_name(i), has_optimizer, READS_FIRST, 1);
            expect_settling(test_device_name(i), has_optimizer, READS_LAST, 1);
            expect_settling(test_device_name(i), has_optimizer, READS_LAST, 10);
            expect_settling(test_device_name(i), has_optimizer, READS_NOTHING, 1);
        }
    }
}

Test(pacer, a_settled_loop_updates_in_place_and_runs_each_product_once) {
    model m = open_model("cpu", true);
    int64_t matmuls = 0, donated = 0;
    for (int number = 1; number <= TURNS; number++) {
        turn(&m, READS_NOTHING);
        REQUIRE_OK(sm_wait(m.device));
        if (number > SETTLED) {
            EXPECT_COUNTER(m.device, "matmuls_run", matmuls + MATMULS);
            cr_expect_geq(sm_counter(m.device, "buffers_donated"), donated + 6);
        }
        matmuls = sm_counter(m.device, "matmuls_run");
        donated = sm_counter(m.device, "buffers_donated");
    }
    close_model(&m);
}

static size_t count_unsettled(sm_device *device) {
    size_t count = 0;
    for (const smi_handle *live = NULL;
         (live = smi_handle_next_unsettled(&device->trace.handles, live));)
        count++;
    return count;
}

Test(pacer, a_cut_passes_over_the_results_that_a_loop_keeps_until_one_is_assigned) {
    enum { KEPT = 400 };
    model m = open_model("ref", true);
    sm_tensor kept[KEPT];
    test_generator choices = {11};
    for (int i = 0; i < KEPT; i++) {
        sm_lifetime_begin();
        kept[i] = sm_keep(loss_of(&m, sm_ones(m.device, SM_F32, SM_DIMS(1, 4))));
        REQUIRE_OK(sm_optimizer_minimize(m.optimizer, kept[i], test_number(m.device, 0), INFINITY));
        sm_tensor *other = &kept[test_below(&choices, 2) ? test_below(&choices, i + 1) : i];
        bool assigns = other->id && i % 100 == 50;
        if (assigns) {
            sm_assign(*other, sm_negative(*other));
        } else if (other->id && test_below(&choices, 2)) {
            sm_release(*other);
            *other = (sm_tensor){0};
        }
        sm_lifetime_end(0, NULL);
        if (assigns) {
            turn(&m, READS_NOTHING);
            cr_expect(smi_node_resolve(smi_handle_find(&m.device->trace.handles, other->id)->node)
                          ->value);
        }
        cr_assert_leq(count_unsettled(m.device), 16);
    }
    cr_expect_gt(sm_live_tensors(m.device, NULL, 0), KEPT / 2);
    close_model(&m);
}

Test(pacer, nothing_is_cut_while_strict_mode_forbids_early_reads) {
    model m = open_model("ref", true);
    REQUIRE_OK(sm_set_strict(m.device, &(sm_strict_options){sizeof(sm_strict_options), true}));
    for (int number = 0; number < TURNS; number++)
        turn(&m, READS_NOTHING);
    EXPECT_COUNTER(m.device, "graphs_hashed", 0);
    close_model(&m);
}

static int blocking_calls;

static void count_blocking(void (*work)(void *context), void *context) {
    blocking_calls++;
    work(context);
}

Test(pacer, every_automatic_sync_is_made_inside_the_blocking_callback) {
    model m = open_model("ref", true);
    sm_set_blocking_callback(count_blocking);
    for (int number = 0; number < TURNS; number++)
        turn(&m, READS_NOTHING);
    sm_set_blocking_callback(NULL);
    cr_expect_eq(blocking_calls, TURNS - 3);
    EXPECT_COUNTER(m.device, "graphs_hashed", blocking_calls);
    close_model(&m);
}

/* Each turn makes two nodes. */
static sm_tensor count_up(sm_device *device, int turns, bool has_scopes) {
    sm_tensor x = sm_keep(sm_zeros(device, SM_I32, SM_NO_DIMS));
    for (int i = 0; i < turns; i++) {
        if (has_scopes)
            sm_lifetime_begin();
        sm_assign(x, sm_add(x, sm_scalar_int(device, SM_I32, 1)));
        if (has_scopes)
            sm_lifetime_end(0, NULL);
    }
    return x;
}

Test(pacer, a_long_chain_is_cut_into_equal_graphs) {
    sm_device *device = test_open("ref");
    sm_tensor x = count_up(device, 2 * SMI_AUTOMATIC_CUT_NODES, true);
    cr_expect_gt(sm_counter(device, "automatic_cuts"), 10);
    EXPECT_COUNTER(device, "compiles", 2);
    EXPECT_VALUES(x, 2 * SMI_AUTOMATIC_CUT_NODES);
    test_close(device);
}

Test(pacer, the_nodes_of_one_long_step_are_given_back_after_short_ones) {
    sm_device *device = test_open("ref");
    sm_tensor first = count_up(device, 3, true);
    sm_tensor long_chain = count_up(device, SMI_AUTOMATIC_CUT_NODES / 2 - 100, true);
    sm_tensor last = count_up(device, 5, true);
    EXPECT_COUNTER(device, "automatic_cuts", 0);
    int64_t large = sm_counter(device, "bytes_in_nodes");
    sm_release(long_chain);
    for (int step = 0; step < 10; step++)
        STEP(device);
    cr_expect_lt(sm_counter(device, "bytes_in_nodes"), large / 10);
    EXPECT_VALUES(sm_add(sm_add(first, last), count_up(device, 1000, true)), 1008);
    test_close(device);
}

Test(pacer, a_long_step_of_temporaries_is_left_whole) {
    sm_device *device = test_open("ref");
    count_up(device, SMI_AUTOMATIC_CUT_NODES, false);
    EXPECT_COUNTER(device, "automatic_cuts", 0);
    test_close(device);
}

Test(pacer, evaluation_outside_a_no_gradient_scope_holds_a_bounded_amount_of_data) {
    static const float batch[BATCH_FLOATS];
    model m = open_model("cpu", false);
    sm_tensor total = sm_keep(test_number(m.device, 0));
    for (int i = 0; i < 8 * SMI_AUTOMATIC_CUT_MEBIBYTES; i++) {
        sm_lifetime_begin();
        sm_tensor x = sm_from_host(m.device, SM_F32, SM_DIMS(BATCH_FLOATS / 4, 4), batch);
        sm_tensor loss =
            sm_add(loss_of(&m, sm_slice(x, SM_DIMS(0), SM_DIMS(0), SM_DIMS(2), SM_DIMS(1))),
                   test_number(m.device, 1));
        sm_assign(total, sm_add(total, sm_stop_gradient(loss)));
        sm_lifetime_end(0, NULL);
    }
    cr_expect_lt(sm_counter(m.device, "bytes_in_use") + sm_counter(m.device, "bytes_pooled"),
                 (SMI_AUTOMATIC_CUT_MEBIBYTES + 10) << 20);
    cr_expect_leq(sm_counter(m.device, "compiles"), 2);
    EXPECT_VALUES(total, 8 * SMI_AUTOMATIC_CUT_MEBIBYTES);
    close_model(&m);
}

Test(pacer, a_step_that_never_ends_remembers_only_its_latest_hashes) {
    sm_device *device = test_open("ref");
    sm_hash oldest[2];
    for (int length = 1; length <= SMI_REMEMBERED_HASHES + 1; length++) {
        sm_synced_hashes(device, 0, oldest, 2);
        test_item(sm_sum(sm_ones(device, SM_F32, SM_DIMS(length)), SM_ALL_AXES, false));
    }
    cr_expect_eq(sm_synced_hashes(device, 0, oldest, 1), SMI_REMEMBERED_HASHES);
    cr_expect(test_same_hash(oldest[0], oldest[1]));
    test_close(device);
}
