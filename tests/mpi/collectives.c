/* The collectives' values, gradients and order, and what ranks that disagree are told. */
#include "job.h"

#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* 0 + 1 + ... over the ranks. */
static double rank_sum(const job *own) {
    return own->size * (own->size - 1) / 2.0;
}

static void values_of_every_dtype(job *own) {
    for (sm_dtype dtype = SM_U8; dtype <= SM_F64; dtype++) {
        sm_tensor x = pair(own, dtype, own->rank, 3);
        sm_tensor sum = sm_mpi_all_reduce(own->group, x), all = sm_mpi_all_gather(own->group, x);
        sm_tensor copy = sm_mpi_broadcast(own->group, x, own->size - 1);
        REQUIRE(sm_dtype_of(sum) == dtype && sm_length(all, 0) == own->size);
        sm_tensor last = sm_slice(all, SM_DIMS(0), SM_DIMS(-1), SM_DIMS(INT64_MAX), SM_NO_DIMS);
        sm_tensor results[] = {sum, copy, sm_reshape(last, SM_DIMS(2))};
        REQUIRE(HOLDS(sm_concat(3, results, 0), rank_sum(own), 3 * own->size, own->size - 1, 3,
                      own->size - 1, 3));
    }
    REQUIRE(HOLDS(sm_mpi_broadcast(own->group, pair(own, SM_BOOL, own->rank, 1), 0), 0, 1));
    sm_tensor none = sm_mpi_all_gather(own->group, sm_zeros(own->device, SM_F16, SM_DIMS(0, 3)));
    REQUIRE(sm_size(none) == 0 && sm_length(none, 0) == own->size && sm_length(none, 2) == 3);
    REQUIRE_OK(finish_step(own));
}

/* Long enough for an MPI library to use its vector routines. */
static void narrow_sums_wrap(job *own) {
    const sm_dtype dtypes[] = {SM_I8, SM_U8, SM_I16, SM_U16};
    for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++) {
        sm_tensor ramp = sm_arange(own->device, SM_I32, -500, 500, 1);
        sm_tensor total = sm_multiply(ramp, sm_scalar(own->device, SM_I32, own->size));
        sm_tensor sum = sm_mpi_all_reduce(own->group, sm_astype(ramp, dtypes[i]));
        REQUIRE(HOLDS(sm_all(sm_equal(sum, sm_astype(total, dtypes[i])), SM_ALL_AXES, false), 1));
    }
}

static void a_large_strided_tensor(job *own) {
    enum { SIDE = 600 };
    sm_tensor ramp = sm_arange(own->device, SM_F32, 0, SIDE * SIDE, 1);
    sm_tensor x = sm_matrix_transpose(sm_reshape(sm_keep(ramp), SM_DIMS(SIDE, SIDE)));
    REQUIRE_OK(sm_sync_tensors(1, &ramp));
    sm_tensor expected = sm_multiply(x, sm_scalar(own->device, SM_F32, own->size));
    REQUIRE(
        HOLDS(sm_all(sm_equal(sm_mpi_all_reduce(own->group, x), expected), SM_ALL_AXES, false), 1));
}

/* The gradient of the sum over the ranks of (rank + 1) * sum(y). */
static sm_tensor gradient_of(const job *own, sm_tensor y, sm_tensor x) {
    sm_tensor scaled = sm_multiply(y, sm_scalar(own->device, SM_F32, own->rank + 1)), gradient;
    REQUIRE_OK(sm_grad(sm_sum(scaled, SM_ALL_AXES, false), 1, &x, &gradient));
    return gradient;
}

static void gradients(job *own) {
    double total = rank_sum(own) + own->size, at_root = own->rank == 0 ? total : 0;
    sm_tensor x = sm_watch(pair(own, SM_F32, own->rank, 2));
    REQUIRE(HOLDS(gradient_of(own, sm_mpi_all_reduce(own->group, x), x), total, total));
    REQUIRE(HOLDS(gradient_of(own, sm_mpi_broadcast(own->group, x, 0), x), at_root, at_root));
    REQUIRE(HOLDS(gradient_of(own, sm_square(sm_mpi_all_gather(own->group, x)), x),
                  2 * total * own->rank, 4 * total));
    sm_tensor read_early = sm_mpi_all_reduce(own->group, x);
    REQUIRE(own->rank > 0 || HOLDS(read_early, rank_sum(own), 2 * own->size));
    REQUIRE(HOLDS(gradient_of(own, read_early, x), total, total));
    sm_tensor slope = gradient_of(own, sm_square(sm_mpi_all_reduce(own->group, x)), x);
    REQUIRE(HOLDS(gradient_of(own, slope, x), 2 * total * total, 2 * total * total));
}

static void ranks_may_read_and_mark_as_they_like(job *own) {
    for (int step = 0; step < 3; step++) {
        sm_tensor sums[3];
        for (int i = 0; i < 3; i++)
            sums[i] = sm_keep(sm_mpi_all_reduce(own->group, pair(own, SM_F32, i, own->rank)));
        sm_mpi_all_reduce(own->group, sums[0]); /* nobody uses it */
        for (int i = 2; i >= 0 && own->rank == step % own->size; i--)
            REQUIRE(HOLDS(sums[i], i * own->size, rank_sum(own)));
        REQUIRE_OK(finish_step(own));
        if (own->rank == 0)
            REQUIRE_OK(finish_step(own));
        for (int i = 0; i < 3; i++)
            REQUIRE(HOLDS(sums[i], i * own->size, rank_sum(own)));
    }
}

static void a_communicator_of_the_callers(job *own) {
    MPI_Comm alike;
    MPI_Comm_split(MPI_COMM_WORLD, own->rank % 2, own->rank, &alike);
    sm_mpi_group *half;
    REQUIRE_OK(sm_mpi_open(&(sm_mpi_options){sizeof(sm_mpi_options), &alike}, &half));
    MPI_Comm_free(&alike);
    REQUIRE(sm_mpi_rank(half) == own->rank / 2);
    int count = (own->size + 1 - own->rank % 2) / 2;
    sm_tensor sum = sm_mpi_all_reduce(half, pair(own, SM_F32, 1, own->rank % 2));
    REQUIRE(HOLDS(sum, count, own->rank % 2 * count));

    sm_tensor late = sm_mpi_all_reduce(half, sum);
    REQUIRE_OK(sm_mpi_close(half));
    REQUIRE(failed_with(sm_read(late, (float[2]){0}, sizeof(float[2])), SM_ERROR_STATE, "closed"));
    sm_wait(own->device);
    sm_clear_error();
}

/* Rank 0 is opening a group while the others still wait for its part of a step. */
static void opening_and_closing_let_marked_steps_finish(job *own) {
    sm_tensor slow = sm_ones(own->device, SM_F32, SM_DIMS(100, 100));
    slow = sm_max(sm_matmul(slow, slow), SM_ALL_AXES, false);
    sm_tensor sum = sm_keep(sm_mpi_all_reduce(own->group, slow));
    REQUIRE_OK(sm_mark_step(own->device));
    REQUIRE_OK(sm_sync(own->device));
    REQUIRE(own->rank == 0 || HOLDS(sum, 100 * own->size));
    sm_mpi_group *next;
    REQUIRE_OK(sm_mpi_open(NULL, &next));

    sm_assign(sum, sm_mpi_all_reduce(next, sum));
    REQUIRE_OK(sm_mark_step(own->device));
    REQUIRE_OK(sm_mpi_close(next));
    REQUIRE(HOLDS(sum, 100 * own->size * own->size));
}

static void ranks_share_the_cores(job *own) {
    cpu_set_t mine, all;
    REQUIRE(sched_getaffinity(0, sizeof mine, &mine) == 0);
    MPI_Allreduce(&mine, &all, sizeof all, MPI_BYTE, MPI_BOR, MPI_COMM_WORLD);
    int threads = (int)sm_limit_threads(0), total;
    MPI_Allreduce(&threads, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    int cores = CPU_COUNT(&all);
    REQUIRE(threads >= 1 && total > cores - own->size);
    REQUIRE(total <= (cores > own->size ? cores : own->size));
}

static void bad_calls_trace_nothing(job *own) {
    sm_mpi_group *group = own->group, *other;
    sm_tensor x = pair(own, SM_F32, 1, 2), flags = pair(own, SM_BOOL, 1, 0);
    REQUIRE(failed_with(sm_check(sm_mpi_all_reduce(NULL, x)), SM_ERROR_ARGUMENT, "group is NULL"));
    REQUIRE(failed_with(sm_check(sm_mpi_all_reduce(group, flags)), SM_ERROR_DTYPE, "got bool"));
    REQUIRE(
        failed_with(sm_check(sm_mpi_broadcast(group, x, own->size)), SM_ERROR_ARGUMENT, "root"));
    REQUIRE(failed_with(sm_check(sm_mpi_all_gather(group, SM_NO_TENSOR)), SM_ERROR_HANDLE, "zero"));
    sm_tensor deep = sm_reshape(x, SM_DIMS(1, 1, 1, 1, 1, 1, 1, 2));
    REQUIRE(failed_with(sm_check(sm_mpi_all_gather(group, deep)), SM_ERROR_LIMIT, "8 axes"));
    sm_tensor huge = sm_zeros(own->device, SM_U8, SM_DIMS(INT64_C(1) << 31));
    REQUIRE(failed_with(sm_check(sm_mpi_broadcast(group, huge, 0)), SM_ERROR_LIMIT, "at most"));
    REQUIRE(failed_with(sm_mpi_set_tag(group, x), SM_ERROR_DTYPE, "expected an integer"));
    REQUIRE(failed_with(sm_mpi_set_tag(group, sm_astype(x, SM_U8)), SM_ERROR_SHAPE, "1 axes"));
    sm_tensor list[] = {flags, x};
    REQUIRE(failed_with(sm_mpi_average_gradients(group, 1, &(sm_tensor){x.id}, x), SM_ERROR_SHAPE,
                        "weight"));
    REQUIRE(failed_with(sm_mpi_average_gradients(group, 2, list, SM_NO_TENSOR), SM_ERROR_DTYPE,
                        "gradient 0 is bool"));
    REQUIRE(failed_with(sm_check(list[1]), SM_ERROR_DTYPE, "mpi_average_gradients"));
    REQUIRE(failed_with(sm_mpi_open(&(sm_mpi_options){0}, &other), SM_ERROR_ARGUMENT, "size"));

    sm_device *second;
    REQUIRE_OK(sm_device_open("ref:7", &second));
    REQUIRE(failed_with(sm_check(sm_mpi_all_reduce(group, sm_ones(second, SM_F32, SM_NO_DIMS))),
                        SM_ERROR_DEVICE, "ref:7"));
    sm_device_close(second);
    REQUIRE_OK(finish_step(own));
    REQUIRE(sm_counter(own->device, "executions") == 0);
}

typedef enum {
    KIND,
    SHAPE,
    ROOT,
    LEFT_OUT,
    STEP_LEFT_OUT,
    BACKWARD_ORDER,
    DIFFERENCE_COUNT
} difference;

/* Each step is alike, and the odd rank drops its first. */
static void trace_tagged_steps(const job *own, sm_mpi_group *group, bool is_odd) {
    for (int step = 0; step <= is_odd; step++) {
        REQUIRE_OK(sm_discard(own->device));
        REQUIRE_OK(sm_mpi_set_tag(group, sm_scalar(own->device, SM_I32, 7 + step)));
        sm_mpi_all_reduce(group, pair(own, SM_F32, 1, 2));
    }
}

/* The forward collectives agree, and their gradients have the same types. */
static void trace_crossed_gradients(const job *own, sm_mpi_group *group, bool is_odd) {
    sm_tensor x = sm_watch(pair(own, SM_F32, 1, 2));
    sm_tensor first = sm_mpi_all_reduce(group, x);
    sm_tensor second = sm_square(sm_mpi_all_reduce(group, sm_exp(x)));
    gradient_of(own, is_odd ? sm_add(second, first) : sm_add(first, second), x);
}

static void trace_differently(const job *own, sm_mpi_group *group, difference how) {
    bool is_odd = own->rank == own->size - 1;
    if (how == STEP_LEFT_OUT || how == BACKWARD_ORDER) {
        (how == STEP_LEFT_OUT ? trace_tagged_steps : trace_crossed_gradients)(own, group, is_odd);
        return;
    }
    sm_mpi_all_reduce(group, pair(own, SM_F32, 1, 2));
    if (how == LEFT_OUT && is_odd)
        REQUIRE_OK(finish_step(own)); /* its next one is alike, but belongs to another step */
    sm_tensor x =
        sm_ones(own->device, SM_F32, is_odd && how == SHAPE ? SM_DIMS(3, 2) : SM_DIMS(2, 3));
    if (how == ROOT || (how == KIND && is_odd))
        sm_mpi_broadcast(group, x, is_odd);
    else
        sm_mpi_all_reduce(group, x);
}

/* Whether the last error has the hash of a rank's last graph. */
static bool names_graph_of(const job *own, int rank) {
    sm_hash hash;
    REQUIRE(sm_synced_hashes(own->device, sm_step_count(own->device) - 1, &hash, 1) == 1);
    MPI_Bcast(&hash, sizeof hash, MPI_BYTE, rank, MPI_COMM_WORLD);
    char text[64], name[32];
    snprintf(text, sizeof text, "%016" PRIx64 "%016" PRIx64, hash.high, hash.low);
    snprintf(name, sizeof name, "rank %d has", rank);
    const char *place = strstr(sm_error_message(), name);
    return place && strstr(place, text);
}

static void ranks_that_differ_are_named(job *own) {
    for (difference how = 0; how < DIFFERENCE_COUNT && own->size > 1; how++) {
        sm_mpi_group *group;
        REQUIRE_OK(sm_mpi_open(NULL, &group));
        trace_differently(own, group, how);
        REQUIRE(failed_with(finish_step(own), SM_ERROR_STATE, "traced different collectives"));
        REQUIRE(names_graph_of(own, 0) && names_graph_of(own, own->size - 1));
        REQUIRE(how != STEP_LEFT_OUT || strstr(sm_error_message(), "with tag 8"));
        REQUIRE(how != BACKWARD_ORDER || strstr(sm_error_message(), "for the gradient of"));
        sm_mpi_all_reduce(group, pair(own, SM_F32, 1, 2));
        REQUIRE(failed_with(finish_step(own), SM_ERROR_STATE, "traced different collectives"));
        REQUIRE(failed_with(sm_mpi_close(group), SM_ERROR_STATE, "traced different collectives"));
    }
}

typedef struct {
    bool averages, discards;
    int step;
} skip;

/* Five steps, of which the last rank marks one without its sum, or discards it. Gives the step that
 * failed. */
static int run_with_a_skip(const job *own, sm_mpi_group *group, skip how) {
    for (int step = 0; step < 5; step++) {
        sm_tensor x = pair(own, SM_F32, step, 1);
        bool skips = step == how.step && own->rank == own->size - 1;
        if (!skips && how.averages)
            sm_mpi_average_gradients(group, 1, &x, SM_NO_TENSOR);
        else if (!skips)
            sm_mpi_all_reduce(group, x);
        if ((skips && how.discards ? sm_discard(own->device) : finish_step(own)) != SM_OK)
            return step;
    }
    return -1;
}

static void a_rank_that_skips_a_step_is_never_summed_late(job *own) {
    const skip cases[] = {{true, false, 0}, {true, false, 2}, {true, true, 1}, {false, false, 2}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases && own->size > 1; i++) {
        sm_mpi_group *group;
        REQUIRE_OK(sm_mpi_open(NULL, &group));
        sm_mpi_broadcast(group, pair(own, SM_F32, 1, 2), 0);
        REQUIRE_OK(finish_step(own));
        int failed = run_with_a_skip(own, group, cases[i]);
        REQUIRE(failed == cases[i].step + (own->rank == own->size - 1));
        REQUIRE(failed_with(sm_mpi_close(group), SM_ERROR_STATE, "may have skipped a step"));
    }
}

static void a_rank_may_mark_alone_before_the_broadcast_or_under_a_tag(job *own) {
    for (int step = 0; step < 3; step++) {
        for (int alone = 0; alone <= step && own->rank == 0; alone++)
            REQUIRE_OK(finish_step(own));
        sm_tensor x = pair(own, SM_F32, step, 1);
        if (step == 0)
            x = sm_mpi_broadcast(own->group, x, 0);
        else
            REQUIRE_OK(sm_mpi_set_tag(own->group, sm_scalar(own->device, SM_I32, step)));
        REQUIRE_OK(sm_mpi_average_gradients(own->group, 1, &x, SM_NO_TENSOR));
        REQUIRE(HOLDS(x, step, 1));
        REQUIRE_OK(finish_step(own));
    }
}

static void a_rank_that_closes_early_is_named(job *own) {
    if (own->size == 1)
        return;
    if (own->rank > 0) {
        sm_mpi_all_reduce(own->group, pair(own, SM_F32, 1, 2));
        REQUIRE(failed_with(finish_step(own), SM_ERROR_STATE, "rank 0 is closing"));
    }
    REQUIRE(failed_with(sm_mpi_close(own->group), SM_ERROR_STATE, "rank 1 has all_reduce"));
    own->group = NULL;
}

const scenario collective_scenarios[] = {
    {"ranks_share_the_cores", ranks_share_the_cores},
    {"values_of_every_dtype", values_of_every_dtype},
    {"narrow_sums_wrap", narrow_sums_wrap},
    {"a_large_strided_tensor", a_large_strided_tensor},
    {"gradients", gradients},
    {"ranks_may_read_and_mark_as_they_like", ranks_may_read_and_mark_as_they_like},
    {"a_communicator_of_the_callers", a_communicator_of_the_callers},
    {"opening_and_closing_let_marked_steps_finish", opening_and_closing_let_marked_steps_finish},
    {"bad_calls_trace_nothing", bad_calls_trace_nothing},
    {"ranks_that_differ_are_named", ranks_that_differ_are_named},
    {"a_rank_that_skips_a_step_is_never_summed_late",
     a_rank_that_skips_a_step_is_never_summed_late},
    {"a_rank_may_mark_alone_before_the_broadcast_or_under_a_tag",
     a_rank_may_mark_alone_before_the_broadcast_or_under_a_tag},
    {"a_rank_that_closes_early_is_named", a_rank_that_closes_early_is_named},
    {0},
};
