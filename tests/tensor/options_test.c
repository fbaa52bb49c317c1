/* Option structs: what is written holds, and what is left out has its default. */
#include "tests/support/support.h"

static sm_tensor running_mean_after(sm_device *device, const sm_batch_norm_options *options) {
    sm_tensor mean = sm_zeros(device, SM_F64, SM_DIMS(1));
    sm_tensor variance = sm_ones(device, SM_F64, SM_DIMS(1));
    sm_tensor x = TENSOR(device, SM_F64, SM_DIMS(2, 1), 9, 11);
    REQUIRE_OK(
        sm_check(sm_batch_norm(x, mean, variance, SM_NO_TENSOR, SM_NO_TENSOR, true, options)));
    return mean;
}

Test(options, a_setting_of_zero_holds_and_one_left_out_has_its_default) {
    FOR_EACH_DEVICE(device) {
        sm_batch_norm_options batch = {sizeof batch, .SM_SET(epsilon, 0)};
        EXPECT_VALUES(running_mean_after(device, &batch), 1);
        batch.SM_SET(momentum, 0);
        EXPECT_VALUES(running_mean_after(device, &batch), 0);

        sm_tensor logits = sm_zeros(device, SM_F64, SM_DIMS(2, 2));
        sm_tensor labels = TENSOR(device, SM_I32, SM_DIMS(2), 0, 1);
        sm_cross_entropy_options loss = {sizeof loss, SM_REDUCTION_NONE};
        EXPECT_NEAR(sm_cross_entropy(logits, labels, &loss), 1e-6, 0.693147, 0.693147);
        loss.SM_SET(ignore_index, 0);
        EXPECT_NEAR(sm_cross_entropy(logits, labels, &loss), 1e-6, 0, 0.693147);
        loss.SM_SET(ignore_index, INT64_MAX);
        EXPECT_ERROR(sm_cross_entropy(logits, labels, &loss), SM_ERROR_ARGUMENT, "2^53");

        sm_tensor x = TENSOR(device, SM_F32, SM_DIMS(1, 1, 2, 1), 1, 3);
        sm_attention_options attention = {sizeof attention, .SM_SET(scale, 0)};
        EXPECT_VALUES(sm_attention(x, x, x, &attention), 2, 2);
    }
}

Test(options, a_struct_of_another_layout_is_refused) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_ones(device, SM_F32, SM_DIMS(2));
        const struct {
            size_t size;
            double epsilon;
            size_t axis_count;
        } shorter = {sizeof shorter, 0.5};
        EXPECT_ERROR(sm_rms_norm(x, SM_NO_TENSOR, (const void *)&shorter), SM_ERROR_ARGUMENT,
                     "this release's headers");
        sm_norm_options by_position = {sizeof by_position, {{0, 2}}};
        EXPECT_ERROR(sm_rms_norm(x, SM_NO_TENSOR, &by_position), SM_ERROR_ARGUMENT, "SM_SET");
    }
}
