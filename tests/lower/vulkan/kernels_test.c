/* The paths that only larger tensors take: tiles, splits, bands, windows and long grids. */
#include "tests/lower/vulkan/pair.h"
#include "tests/support/subnormals.h"

TestSuite(vulkan_kernels, .init = pair_open, .fini = pair_close);

static sm_tensor transposed(sm_tensor x) {
    return sm_permute_dims(x, SM_DIMS(1, 0));
}

/* Whole numbers, whose sums are exact in any order. */
static sm_tensor wholes(sm_device *device, sm_dtype dtype, sm_dims shape) {
    return sm_astype(pair_data(device, SM_I32, shape, -4, 5), dtype);
}

Test(vulkan_kernels, maps_move_quads_beside_strided_and_broadcast_operands) {
    EXPECT_AS_ON_CPU(0, sm_add(sm_multiply(REALS(132, 128), transposed(REALS(128, 132))),
                               sm_subtract(REALS(128), REALS(132, 1))));
}

Test(vulkan_kernels, tiles_handle_ragged_edges_transposes_and_epilogues) {
    EXPECT_AS_ON_CPU(1e-5, sm_relu(sm_linear(REALS(70, 45), REALS(37, 45), REALS(37))));
    EXPECT_AS_ON_CPU(1e-5, sm_matmul(transposed(REALS(20, 36)), REALS(20, 40)));
    EXPECT_AS_ON_CPU(0, sm_matmul(wholes(device, SM_I64, SM_DIMS(3, 17, 19)),
                                  wholes(device, SM_I64, SM_DIMS(19, 33))));
    EXPECT_AS_ON_CPU(0, sm_matmul(wholes(device, SM_F16, SM_DIMS(9, 20)),
                                  wholes(device, SM_F16, SM_DIMS(20, 12))));
}

Test(vulkan_kernels, the_largest_tiles_are_right) {
    EXPECT_AS_ON_CPU(1e-5, sm_add(sm_matmul(REALS(33, 132, 20), REALS(33, 20, 136)), REALS(136)));
}

Test(vulkan_kernels, a_long_depth_is_split) {
    EXPECT_AS_ON_CPU(0, sm_relu(sm_matmul(wholes(device, SM_F32, SM_DIMS(12, 3001)),
                                          wholes(device, SM_F32, SM_DIMS(3001, 20)))));
    EXPECT_AS_ON_CPU(0, sm_matmul(wholes(device, SM_F32, SM_DIMS(1, 100003)),
                                  wholes(device, SM_F32, SM_DIMS(100003, 2))));
}

Test(vulkan_kernels, a_matrix_multiplies_a_vector_from_either_side) {
    EXPECT_AS_ON_CPU(1e-5, sm_matmul(REALS(50, 301), REALS(301)));
    EXPECT_AS_ON_CPU(1e-5, sm_matmul(REALS(301), REALS(301, 50)));
}

static sm_tensor convolve(sm_tensor x, sm_tensor filter, sm_conv_options options) {
    options.size = sizeof options;
    sm_tensor watched[] = {sm_watch(x), sm_watch(filter)};
    return pair_with_gradients(
        sm_conv2d(sm_permute_dims(x, SM_DIMS(0, 3, 1, 2)), filter, SM_NO_TENSOR, &options), 2,
        watched);
}

Test(vulkan_kernels, convolutions_and_their_gradients_are_tiled_products) {
    EXPECT_AS_ON_CPU(
        1e-4, convolve(REALS(2, 13, 11, 16), REALS(24, 8, 3, 2),
                       (sm_conv_options){
                           .stride = {2, 1}, .padding = {1, 2}, .dilation = {1, 2}, .groups = 2}));
}

static sm_tensor attend(sm_device *device, int64_t queries, int64_t keys, bool causal) {
    sm_tensor watched[] = {sm_watch(REALS(1, 2, queries, 8)), sm_watch(REALS(1, 1, keys, 8)),
                           sm_watch(REALS(1, 1, keys, 12))};
    sm_attention_options options = {sizeof options, causal, REALS(queries, keys)};
    return pair_with_gradients(sm_attention(watched[0], watched[1], watched[2], &options), 3,
                               watched);
}

Test(vulkan_kernels, causal_attention_adds_up_its_bands) {
    EXPECT_AS_ON_CPU(1e-4, attend(device, 260, 270, true));
}

static uint64_t planned_bytes(sm_device *device, int64_t length) {
    sm_tensor x = REALS(1, 1, length, 8), y = sm_keep(sm_attention(x, x, x, NULL));
    sm_hash hash;
    sm_graph *graph;
    sm_graph_info info = {sizeof info};
    REQUIRE_OK(sm_mark_step(device));
    REQUIRE_OK(sm_sync(device));
    cr_assert_eq(sm_synced_hashes(device, sm_step_count(device) - 1, &hash, 1), 1);
    REQUIRE_OK(sm_synced_graph(device, hash, &graph));
    REQUIRE_OK(sm_graph_describe(graph, &info));
    sm_graph_release(graph);
    sm_release(y);
    return info.planned_bytes;
}

Test(vulkan_kernels, attention_takes_memory_linear_in_its_length) {
    uint64_t shorter = planned_bytes(pair_devices[0], 256);
    cr_expect_gt(shorter, 0);
    cr_expect_leq(planned_bytes(pair_devices[0], 512), 2 * shorter);
}

Test(vulkan_kernels, rows_of_every_layout_are_folded) {
    EXPECT_AS_ON_CPU(1e-5, sm_layer_norm(REALS(5, 500), REALS(500), REALS(500), NULL));
    EXPECT_AS_ON_CPU(1e-5, sm_log_softmax(REALS(3, 1500), -1));
    EXPECT_AS_ON_CPU(1e-5, sm_log_softmax(REALS(2, 9001), -1));
    EXPECT_AS_ON_CPU(1e-5, sm_log_softmax(REALS(700, 45), 0));
    EXPECT_AS_ON_CPU(0, sm_max(REALS(30, 7, 41), SM_DIMS(0, 2), false));
}

/* With the device's addresses, a load from a tensor that has no memory would lose the device. */
Test(vulkan_kernels, nothing_is_read_from_an_empty_tensor) {
    sm_conv_options padded = {sizeof padded, .padding = {1, 1}};
    EXPECT_AS_ON_CPU(0, sm_conv2d(REALS(1, 2, 0, 3), REALS(2, 2, 1, 1), SM_NO_TENSOR, &padded));
    EXPECT_AS_ON_CPU(0, sm_matmul(REALS(9, 0), REALS(0, 9)));
    sm_device *device = pair_devices[0];
    float taken[2];
    EXPECT_STATUS(sm_read(sm_take(REALS(0, 2), TENSOR(device, SM_I32, SM_DIMS(1), 0), 0), taken,
                          sizeof taken),
                  SM_ERROR_INDEX, "");
}

Test(vulkan_kernels, a_subnormal_number_is_kept_if_the_driver_offers_that_and_truncates_to_zero) {
    sm_device *device = pair_devices[0];
    if (pair_inside(device)->gpu.adapter.target.keeps_subnormals[0])
        cr_expect_not(test_flushes_subnormals("vulkan"));
    EXPECT_VALUES(sm_trunc(TENSOR(device, SM_F32, SM_DIMS(2), -FLT_TRUE_MIN, FLT_TRUE_MIN)), 0, 0);
}

Test(vulkan_kernels, scans_span_three_levels) {
    EXPECT_AS_ON_CPU(0, sm_cumulative_sum(wholes(device, SM_F32, SM_DIMS(2, 4200, 3)), 1, false));
}

Test(vulkan_kernels, sorts_are_stable_across_merges) {
    EXPECT_AS_ON_CPU(0, sm_argsort(wholes(device, SM_F32, SM_DIMS(2, 777, 3)), 1, true));
}

static sm_tensor scatter_rows(sm_device *device, sm_dtype dtype, int64_t count, bool adds) {
    sm_tensor rows = pair_data(device, SM_I64, SM_DIMS(count), -3, 3);
    sm_tensor base = pair_data(device, dtype, SM_DIMS(5, 3), -1, 1);
    sm_tensor updates = pair_data(device, dtype, SM_DIMS(count, 3), -1, 1);
    return (adds ? sm_scatter_add : sm_scatter)(base, updates, SM_DIMS(0), &rows);
}

Test(vulkan_kernels, scatters_keep_their_order_across_windows) {
    EXPECT_AS_ON_CPU(0, scatter_rows(device, SM_F32, 300, false));
    EXPECT_AS_ON_CPU(0, scatter_rows(device, SM_F16, 17000, true));
}

/* Past the range of a storage buffer, and past 65,535 groups both to write and to gather from. */
Test(vulkan_kernels, a_tensor_of_34_million_elements_is_written_gathered_and_summed) {
    enum { COUNT = (1 << 25) + 1 };
    sm_device *device = pair_devices[0];
    sm_tensor x = sm_keep(sm_arange(device, SM_I32, 0, COUNT, 1));
    REQUIRE_OK(sm_mark_step(device));
    EXPECT_VALUES(sm_take(x, TENSOR(device, SM_I32, SM_DIMS(2), COUNT - 1, 1 << 24), 0), COUNT - 1,
                  1 << 24);
    sm_tensor part = sm_slice(x, SM_DIMS(0), SM_DIMS(0), SM_DIMS(COUNT), SM_DIMS(8));
    EXPECT_VALUES(sm_sum(sm_astype(part, SM_I64), SM_ALL_AXES, false), 4 * 0x1p22 * (0x1p22 + 1));
}

/* x[start : start + length] on one axis. */
static sm_tensor window_of(sm_tensor x, int64_t axis, int64_t start, int64_t length) {
    sm_tensor place = sm_scalar_int(sm_device_of(x), SM_I32, start);
    return sm_dynamic_slice(x, SM_DIMS(axis), &place, SM_DIMS(length));
}

/* A window that moves along the last axis is not aligned to quads. */
Test(vulkan_kernels, tiles_and_quads_read_and_write_windows) {
    for (int64_t axis = 0; axis < 2; axis++) {
        EXPECT_AS_ON_CPU(1e-5, sm_matmul(window_of(REALS(64, 64), axis, 3, 32),
                                         window_of(REALS(64, 64), 1 - axis, -33, 32)));
        EXPECT_AS_ON_CPU(0, sm_negative(window_of(REALS(160, 160), axis, 3, 128)));
        EXPECT_AS_ON_CPU(0, sm_dynamic_update_slice(
                                REALS(160, 160), REALS(axis ? 160 : 128, axis ? 128 : 160),
                                SM_DIMS(axis), (sm_tensor[]){sm_scalar_int(device, SM_I64, 3)}));
    }
    EXPECT_AS_ON_CPU(1e-5, sm_matmul(window_of(REALS(3, 32, 32), 0, -1, 1), REALS(32, 32)));
}
