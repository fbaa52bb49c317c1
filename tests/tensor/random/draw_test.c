/* Random draws: their bits, their distributions and the state behind them. */
#include "device_arena/api/call.h"
#include "tests/support/support.h"

#include <math.h>
#include <string.h>

enum { DRAWS = 20000 };

/* Statistics must lie within this many standard errors. The draws are seeded, so none is flaky. */
static const double SIGMAS = 4.5;

static double mean_of(sm_tensor x) {
    return test_item(sm_mean(sm_astype(x, SM_F64), SM_ALL_AXES, false));
}

static void expect_mean(sm_tensor x, double mean, double variance) {
    double actual = mean_of(x);
    cr_expect_leq(fabs(actual - mean), SIGMAS * sqrt(variance / DRAWS), "mean %g, expected %g",
                  actual, mean);
}

static void expect_share(sm_tensor flags, double share) {
    expect_mean(flags, share, share * (1 - share));
}

static sm_tensor less_than(sm_tensor x, double bound) {
    return sm_less(sm_astype(x, SM_F64), sm_scalar(sm_device_of(x), SM_F64, bound));
}

static uint64_t philox(sm_device *device, uint64_t index, uint64_t counter, uint64_t seed) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "philox");
    cr_assert(smi_call_device(&call, device));
    smi_node *node = smi_philox(builder, SM_U64, smi_scalar(builder, SM_U64, index, SMI_ROLE_USER),
                                smi_scalar(builder, SM_U64, counter, SMI_ROLE_USER),
                                smi_scalar(builder, SM_U64, seed, SMI_ROLE_USER));
    uint64_t bits;
    REQUIRE_OK(sm_read(smi_call_return(&call, node), &bits, sizeof bits));
    return bits;
}

/* The first two words of the three known answers that Random123 publishes for philox4x32-10. */
Test(random, philox_gives_its_known_answers) {
    FOR_EACH_DEVICE(device) {
        cr_expect_eq(philox(device, 0, 0, 0), 0xe169c58d6627e8d5);
        cr_expect_eq(philox(device, UINT64_MAX, UINT64_MAX, UINT64_MAX), 0x41c83b0e408f276d);
        cr_expect_eq(philox(device, 0x85a308d3243f6a88, 0x0370734413198a2e, 0x299f31d0a4093822),
                     0x94fdccebd16cfe09);
    }
}

Test(random, an_element_is_philox_of_its_position_and_the_state) {
    FOR_EACH_DEVICE(device) {
        REQUIRE_OK(sm_random_set_state(device, (sm_random_state){.seed = 5, .counter = 9}));
        double expected[6];
        for (uint64_t index = 0; index < 6; index++)
            expected[index] = ((uint32_t)philox(device, index, 9, 5) >> 8) * 0x1p-24;
        EXPECT_ARRAY(sm_random_uniform(device, SM_F32, SM_DIMS(2, 3), 0, 1), 0, 6, expected);
    }
}

Test(random, only_a_successful_draw_advances_the_counter) {
    FOR_EACH_DEVICE(device) {
        REQUIRE_OK(sm_random_seed(device, 42));
        sm_tensor x = sm_random_normal(device, SM_F32, SM_DIMS(4), 0, 1);
        EXPECT_ERROR(sm_random_uniform(device, SM_I32, SM_DIMS(2), 0, 1), SM_ERROR_DTYPE, "i32");
        EXPECT_ERROR(sm_random_uniform(device, SM_F32, SM_DIMS(-1), 0, 1), SM_ERROR_SHAPE, "-1");
        EXPECT_ERROR(sm_random_uniform(device, SM_F32, SM_DIMS(2), 1, 0), SM_ERROR_ARGUMENT, "low");
        EXPECT_ERROR(sm_random_uniform(device, SM_F16, SM_DIMS(2), 0, 1e6), SM_ERROR_ARGUMENT,
                     "f16");
        EXPECT_ERROR(sm_random_normal(device, SM_F32, SM_DIMS(2), 0, -1), SM_ERROR_ARGUMENT, "-1");
        EXPECT_ERROR(sm_random_integers(device, SM_U8, SM_DIMS(2), 0, 257), SM_ERROR_ARGUMENT,
                     "257");
        EXPECT_ERROR(sm_random_integers(device, SM_I64, SM_DIMS(2), 3, 3), SM_ERROR_ARGUMENT,
                     "empty");
        EXPECT_ERROR(sm_random_bernoulli(x, SM_DIMS(3)), SM_ERROR_SHAPE, "broadcast");
        EXPECT_ERROR(sm_random_categorical(sm_scalar(device, SM_F32, 0)), SM_ERROR_SHAPE,
                     "classes");
        EXPECT_ERROR(sm_dropout(x, 1.5, true), SM_ERROR_ARGUMENT, "probability");
        EXPECT_SAME(sm_dropout(x, 0.5, false), x, 0);
        REQUIRE_OK(sm_check(sm_dropout(x, 0.5, true)));
        sm_random_state state;
        REQUIRE_OK(sm_random_get_state(device, &state));
        cr_expect(state.seed == 42 && state.counter == 2);
        EXPECT_STATUS(sm_random_get_state(device, NULL), SM_ERROR_ARGUMENT, "NULL");
    }
    cr_expect_neq(sm_random_seed(NULL, 1), SM_OK);
}

Test(random, masks_differ_compile_once_and_repeat_after_reseeding) {
    FOR_EACH_DEVICE(device) {
        bool masks[10][64];
        sm_tensor mask = sm_keep(sm_from_host(device, SM_BOOL, SM_DIMS(1), &(bool){false}));
        for (int step = 0; step < 10; step++) {
            if (step % 5 == 0)
                REQUIRE_OK(sm_random_seed(device, 7));
            sm_assign(mask, sm_random_bernoulli(sm_scalar(device, SM_F32, 0.5), SM_DIMS(64)));
            REQUIRE_OK(sm_mark_step(device));
            REQUIRE_OK(sm_read(mask, masks[step], sizeof masks[step]));
            for (int earlier = 0; earlier < step; earlier++)
                cr_expect_eq(memcmp(masks[earlier], masks[step], 64) == 0, step == earlier + 5);
        }
        cr_expect_eq(sm_counter(device, "compiles"), 1);
    }
}

Test(random, reads_with_no_mark_compile_once) {
    FOR_EACH_DEVICE(device) {
        double previous = 0;
        for (int draw = 0; draw < 50; draw++) {
            double mean = mean_of(sm_random_uniform(device, SM_F32, SM_DIMS(16), 0, draw + 1));
            cr_expect_neq(mean, previous);
            previous = mean;
        }
        cr_expect_eq(sm_counter(device, "compiles"), 1);
    }
}

Test(random, uniform_draws_fill_their_interval_and_never_reach_its_end) {
    static const sm_dtype dtypes[] = {SM_F16, SM_BF16, SM_F32, SM_F64};
    FOR_EACH_DEVICE(device) {
        for (size_t index = 0; index < sizeof dtypes / sizeof *dtypes; index++) {
            sm_tensor x = sm_random_uniform(device, dtypes[index], SM_DIMS(DRAWS), -1, 3);
            EXPECT_TYPE(x, dtypes[index], SM_DIMS(DRAWS));
            expect_mean(x, 1, 16.0 / 12);
            expect_share(less_than(x, -1), 0);
            expect_share(less_than(x, 0), 0.25);
            expect_share(less_than(x, 3), 1);
        }
        expect_share(less_than(sm_random_uniform(device, SM_BF16, SM_DIMS(DRAWS), -2, -1), -1), 1);
        EXPECT_VALUES(sm_random_uniform(device, SM_F32, SM_DIMS(2), 4, 4), 4, 4);
    }
}

Test(random, normal_draws_have_their_moments_and_tails) {
    FOR_EACH_DEVICE(device) {
        for (sm_dtype dtype = SM_F32; dtype <= SM_F64; dtype++) {
            sm_tensor x = sm_random_normal(device, dtype, SM_DIMS(DRAWS), 3, 2);
            expect_mean(x, 3, 4);
            expect_mean(sm_square(sm_subtract(x, sm_scalar(device, dtype, 3))), 4, 32);
            expect_share(less_than(x, -1), erfc(2 * M_SQRT1_2) / 2);
        }
    }
}

Test(random, integers_are_even_over_small_and_huge_ranges) {
    FOR_EACH_DEVICE(device) {
        sm_tensor small = sm_random_integers(device, SM_I8, SM_DIMS(DRAWS), -2, 3);
        for (int bound = -2; bound <= 3; bound++)
            expect_share(less_than(small, bound), (bound + 2) / 5.0);
        /* Reducing 64 bits to this range would make its first third, or every third value, twice as
         * likely as the rest. */
        sm_tensor huge =
            sm_random_integers(device, SM_I64, SM_DIMS(DRAWS), INT64_MIN, INT64_C(1) << 62);
        expect_share(less_than(huge, -0x1p62), 1.0 / 3);
        expect_share(less_than(huge, 0x1p62), 1);
        expect_mean(sm_remainder(huge, sm_scalar(device, SM_I64, 3)), 1, 2.0 / 3);
    }
}

Test(random, bernoulli_and_dropout_follow_their_probability) {
    FOR_EACH_DEVICE(device) {
        for (int tenths = 0; tenths <= 10; tenths += 5) {
            double chance = tenths * tenths / 100.0;
            expect_share(sm_random_bernoulli(sm_scalar(device, SM_F32, chance), SM_DIMS(DRAWS)),
                         chance);
            sm_tensor kept = sm_dropout(sm_ones(device, SM_F32, SM_DIMS(DRAWS)), chance, true);
            expect_share(less_than(kept, 0.5), chance);
            EXPECT_NEAR(sm_max(kept, SM_ALL_AXES, false), 1e-6, chance < 1 ? 1 / (1 - chance) : 0);
        }
    }
}

Test(random, categorical_draws_follow_the_softmax) {
    FOR_EACH_DEVICE(device) {
        sm_tensor logits = TENSOR(device, SM_F32, SM_DIMS(4), -INFINITY, 5, 5 + log(6), 5 + log(3));
        sm_tensor drawn = sm_random_categorical(sm_broadcast_to(logits, SM_DIMS(DRAWS, 4)));
        EXPECT_TYPE(drawn, SM_I64, SM_DIMS(DRAWS));
        static const double cumulative[] = {0, 0, 0.1, 0.7, 1};
        for (int bound = 0; bound <= 4; bound++)
            expect_share(less_than(drawn, bound), cumulative[bound]);
    }
}

static sm_tensor draw_mask(sm_device *device) {
    return sm_dropout(sm_ones(device, SM_F32, SM_DIMS(DRAWS)), 0.5, true);
}

/* The mask that a rank draws next, leaving the state as it was. */
static sm_tensor peek_mask(sm_device *device, uint64_t rank) {
    sm_random_state state;
    sm_random_set_rank(rank);
    REQUIRE_OK(sm_random_get_state(device, &state));
    sm_tensor mask = draw_mask(device);
    REQUIRE_OK(sm_random_set_state(device, state));
    return mask;
}

Test(random, ranks_draw_independent_dropout_masks_until_they_are_seeded) {
    FOR_EACH_DEVICE(device) {
        sm_random_set_rank(1);
        sm_tensor weights = sm_random_normal(device, SM_F32, SM_DIMS(4), 0, 1);
        sm_tensor masks[] = {peek_mask(device, 0), peek_mask(device, 1), peek_mask(device, 2)};
        expect_share(sm_equal(masks[0], masks[1]), 0.5);
        expect_share(sm_equal(masks[1], masks[2]), 0.5);
        EXPECT_SAME(peek_mask(device, 1), masks[1], 0);

        REQUIRE_OK(sm_random_seed(device, 0));
        sm_random_set_rank(0);
        EXPECT_SAME(sm_random_normal(device, SM_F32, SM_DIMS(4), 0, 1), weights, 0);
        EXPECT_SAME(peek_mask(device, 2), masks[0], 0);
    }
}

Test(random, a_replay_draws_the_mask_that_its_rank_would_trace) {
    FOR_EACH_DEVICE(device) {
        sm_replay *replay;
        sm_random_set_rank(1);
        REQUIRE_OK(sm_capture_begin(device));
        sm_tensor mask = sm_keep(draw_mask(device));
        REQUIRE_OK(sm_capture_end(device, 0, NULL, &replay));
        for (int round = 0; round < 2; round++) {
            sm_tensor traced = sm_keep(peek_mask(device, 1));
            REQUIRE_OK(sm_mark_step(device));
            REQUIRE_OK(sm_replay_run(replay, 0, NULL));
            EXPECT_SAME(mask, traced, 0);
            REQUIRE_OK(sm_random_seed(device, 5));
        }
        sm_replay_destroy(replay);
    }
}
