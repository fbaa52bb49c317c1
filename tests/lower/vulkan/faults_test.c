/* What no working driver shows: missing features, lost devices, hazards and refusals.
 * These tests open a device of their own, and change its target or its table of functions. */

#include "lower/registry.h"
#include "lower/vulkan/runtime/program.h"
#include "tests/support/runner.h"
#include "tests/support/support.h"

#include <criterion/redirect.h>
#include <math.h>
#include <stdlib.h>

static test_backend backend;
static smi_vulkan_device *device;

static void open_device(void) {
    backend = test_backend_open("vulkan");
    device = backend.device;
}

static void close_device(void) {
    test_backend_close(backend);
}

TestSuite(vulkan_faults, .init = open_device, .fini = close_device);

static void expect_failure(sm_status status, sm_status expected, const char *text) {
    cr_expect(status == expected && strstr(smi_error_text(), text), "status %d: %s", status,
              smi_error_text());
}

/* Compiles the fourth power of a matrix, which is three dependent commands. */
static sm_status compile(sm_dtype dtype, smi_vulkan_program **program) {
    test_trace trace;
    smi_builder *builder = test_trace_begin(&trace);
    smi_node *x = smi_input(builder, (smi_type){dtype, 2, (int64_t[]){4, 4}});
    smi_node *root = smi_matmul(builder, smi_matmul(builder, smi_matmul(builder, x, x), x), x);
    smi_graph *graph = test_trace_graph(&trace, 1, &root);
    sm_compilation compilation = {graph};
    sm_status status = smi_vulkan_compile(device, graph, &compilation, program);
    smi_compilation_free(&compilation);
    smi_graph_release(graph);
    test_trace_end(&trace);
    return status;
}

/* Runs a program of `compile`, on buffers of whatever contents. */
static sm_status run(smi_vulkan_program *program, smi_range *const ranges[3]) {
    sm_buffer buffers[] = {{1, ranges[0]}, {2, ranges[1]}, {3, ranges[2]}};
    sm_bindings bindings = {sizeof bindings, 1, buffers, 1, buffers + 1, .workspace = buffers[2]};
    smi_counters counters = {0};
    return smi_vulkan_execute(program, &bindings, &(sm_execution){.counters = &counters});
}

static void with_program(void (*check)(smi_vulkan_program *program, smi_range *const ranges[3])) {
    smi_vulkan_program *program;
    smi_range *ranges[3];
    cr_assert_eq(compile(SM_I32, &program), SM_OK, "%s", smi_error_text());
    for (int i = 0; i < 3; i++)
        cr_assert_eq(smi_heap_allocate(&device->local, 1024, &ranges[i]), SM_OK);
    cr_assert_eq(run(program, ranges), SM_OK, "%s", smi_error_text());
    check(program, ranges);
    for (int i = 0; i < 3; i++)
        smi_heap_release(&device->local, ranges[i]);
    smi_vulkan_destroy(program);
}

Test(vulkan_faults, a_missing_loader_is_named) {
    smi_driver driver;
    expect_failure(smi_driver_open(&driver, "/dev/null/libvulkan.so.1", false), SM_ERROR_DEVICE,
                   "loader is not installed");
    smi_driver_close(&driver);
}

Test(vulkan_faults, a_dtype_that_the_device_lacks_names_the_feature) {
    smi_spirv_target *target = &device->gpu.adapter.target;
    target->has_f64 = target->has_8_bit_storage = target->has_16_bit_storage = false;
    smi_vulkan_program *program;
    expect_failure(compile(SM_F64, &program), SM_ERROR_UNSUPPORTED, "shaderFloat64");
    expect_failure(compile(SM_I8, &program), SM_ERROR_UNSUPPORTED, "storageBuffer8BitAccess");
    expect_failure(compile(SM_BF16, &program), SM_ERROR_UNSUPPORTED, "storageBuffer16BitAccess");
}

Test(vulkan_faults, a_kernel_past_the_drivers_loop_limit_is_refused) {
    device->gpu.adapter.target.most_trips = 3;
    smi_vulkan_program *program;
    expect_failure(compile(SM_F32, &program), SM_ERROR_LIMIT, "stops after 3");
}

static void drop_barrier(smi_vulkan_program *program, smi_range *const ranges[3]) {
    device->gpu.checks = true;
    cr_assert(program->steps.count == 3 && !program->steps.items[0].waits);
    program->steps.items[1].waits = false;
    expect_failure(run(program, ranges), SM_ERROR_INTERNAL, "steps 0 and 1");
}

Test(vulkan_faults, the_hazard_checker_finds_a_missing_barrier) {
    with_program(drop_barrier);
}

Test(vulkan_faults, validation_finds_a_missing_barrier_between_copies, .init = cr_redirect_stderr) {
    setenv("STEPMARK_VULKAN_CHECK", "1", true);
    smi_vulkan_device *checked;
    smi_range *range;
    cr_assert_eq(smi_vulkan_open(0, &checked), SM_OK, "%s", smi_error_text());
    cr_assert_eq(smi_heap_allocate(&checked->local, 24, &range), SM_OK);
    VkCommandBuffer commands = checked->transfer.buffers[0];
    cr_assert_eq(smi_commands_begin(&checked->gpu, commands), SM_OK);
    smi_commands_copy(&checked->gpu, commands, range, 8, range, 0, 8);
    smi_commands_copy(&checked->gpu, commands, range, 16, range, 8, 8);
    expect_failure(smi_commands_end(&checked->gpu, commands), SM_ERROR_INTERNAL, "validation");
    smi_heap_release(&checked->local, range);
    smi_vulkan_close(checked);
}

Test(vulkan_faults, independent_commands_have_no_barrier_between_them) {
    test_trace trace;
    smi_builder *builder = test_trace_begin(&trace);
    smi_node *x = smi_input(builder, (smi_type){SM_I32, 2, (int64_t[]){4, 4}});
    smi_node *y = smi_input(builder, smi_node_type(x));
    smi_node *root = smi_matmul(builder, smi_matmul(builder, x, x), smi_matmul(builder, y, y));
    smi_graph *graph = test_trace_graph(&trace, 1, &root);
    sm_compilation compilation = {graph};
    smi_vulkan_program *program;
    cr_assert_eq(smi_vulkan_compile(device, graph, &compilation, &program), SM_OK);
    const smi_step *steps = program->steps.items;
    cr_expect(program->steps.count == 3 && !steps[0].waits && !steps[1].waits && steps[2].waits);
    smi_vulkan_destroy(program);
    smi_compilation_free(&compilation);
    smi_graph_release(graph);
    test_trace_end(&trace);
}

static int allocations_left;

static bool refuse_one(size_t bytes) {
    (void)bytes;
    return allocations_left-- != 0;
}

/* Between them, the sums and the product take scratch memory, several stages and unrolled loops. */
Test(vulkan_faults, any_one_allocation_of_a_compile_may_fail) {
    device->gpu.adapter.target.unrolls = true;
    test_trace trace;
    smi_builder *builder = test_trace_begin(&trace);
    smi_node *x = smi_input(builder, (smi_type){SM_F32, 2, (int64_t[]){96, 96}});
    smi_node *root = smi_reduce(builder, SMI_OP_REDUCE_SUM, smi_matmul(builder, x, x), 3);
    smi_graph *graph = test_trace_graph(&trace, 1, &root);
    int tries = 0;
    do {
        sm_compilation compilation = {graph};
        smi_vulkan_program *program;
        allocations_left = tries++;
        test_set_gate(refuse_one);
        sm_status status = smi_vulkan_compile(device, graph, &compilation, &program);
        test_set_gate(NULL);
        if (status == SM_OK)
            smi_vulkan_destroy(program);
        else if (status != SM_ERROR_MEMORY || allocations_left >= 0)
            cr_assert_fail("try %d: %s", tries, smi_error_text());
        smi_compilation_free(&compilation);
    } while (allocations_left < 0);
    cr_expect_gt(tries, 100);
    for (const smi_pipeline *each = device->pipelines.table; each; each = each->hh.next)
        cr_expect_eq(each->users, 0);
    smi_graph_release(graph);
    test_trace_end(&trace);
}

Test(vulkan_faults, any_one_allocation_of_an_opening_may_fail) {
    int tries = 0;
    do {
        smi_vulkan_device *second;
        allocations_left = tries++;
        test_set_gate(refuse_one);
        sm_status status = smi_vulkan_open(0, &second);
        test_set_gate(NULL);
        if (status == SM_OK)
            smi_vulkan_close(second);
        else if (status != SM_ERROR_MEMORY || allocations_left >= 0)
            cr_assert_fail("try %d: %s", tries, smi_error_text());
    } while (allocations_left < 0);
    cr_expect_gt(tries, 3);
}

static PFN_vkWaitForFences real_wait;
static VkResult wait_result;

static VKAPI_ATTR VkResult VKAPI_CALL failing_wait(VkDevice handle, uint32_t count,
                                                   const VkFence *fences, VkBool32 all,
                                                   uint64_t timeout) {
    cr_expect_leq(timeout, SMI_MAX_VULKAN_WAIT_SECONDS * UINT64_C(1000000000));
    real_wait(handle, count, fences, all, timeout);
    return wait_result;
}

static void lose_device(smi_vulkan_program *program, smi_range *const ranges[3]) {
    real_wait = device->gpu.vk->WaitForFences;
    device->gpu.driver.vk.WaitForFences = failing_wait;
    expect_failure(run(program, ranges), SM_ERROR_DEVICE, "lost");
    device->gpu.driver.vk.WaitForFences = real_wait;
    char byte;
    smi_range *range;
    expect_failure(run(program, ranges), SM_ERROR_DEVICE, "lost");
    expect_failure(smi_vulkan_read(device, ranges[1], 0, &byte, 1), SM_ERROR_DEVICE, "lost");
    expect_failure(smi_heap_allocate(&device->local, 1, &range), SM_ERROR_DEVICE, "lost");
    cr_expect_eq(device->gpu.is_hung, wait_result == VK_TIMEOUT);
    device->gpu.is_hung = false; /* the work did end, so all can be freed */
}

Test(vulkan_faults, a_lost_device_fails_every_later_call) {
    wait_result = VK_ERROR_DEVICE_LOST;
    with_program(lose_device);
}

Test(vulkan_faults, a_run_that_never_ends_loses_the_device) {
    wait_result = VK_TIMEOUT;
    with_program(lose_device);
}

Test(vulkan_faults, freed_ranges_merge_and_share_one_block) {
    enum { COUNT = 5000 };
    static smi_range *ranges[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        cr_assert_eq(smi_heap_allocate(&device->local, 1 + i % 700, &ranges[i]), SM_OK);
        if (i > 0 && ranges[i]->offset != ranges[i - 1]->offset + ranges[i - 1]->bytes)
            cr_assert_fail("range %zu does not follow the one before", i);
    }
    cr_expect_eq(device->local.block_count, 1);
    for (size_t i = 0; i < COUNT; i++)
        smi_heap_release(&device->local, ranges[i * 7 % COUNT]);
    cr_expect_eq(device->local.free_ranges->bytes, device->local.reserved_bytes);
}

static void expect_one_pipeline(smi_vulkan_program *program, smi_range *const ranges[3]) {
    (void)ranges;
    cr_expect_eq(program->steps.items[2].pipeline, program->steps.items[1].pipeline);
}

Test(vulkan_faults, equal_kernels_share_a_pipeline) {
    with_program(expect_one_pipeline);
}

Test(vulkan_faults, fma_rounds_once_on_a_gpu_whose_driver_splits_the_instruction) {
    device->gpu.adapter.target.fuses = true;
    cr_assert_eq(smi_vulkan_probe(device), SM_OK, "%s", smi_error_text());
    test_trace trace;
    smi_builder *builder = test_trace_begin(&trace);
    smi_node *x = test_trace_input(&trace, (smi_type){SM_F32}, &(float){0x1.000002p0F});
    smi_node *y = test_trace_input(&trace, (smi_type){SM_F32}, &(float){-0x1.000004p0F});
    smi_node *root = smi_fma(builder, x, x, y);
    test_run found = test_backend_run(backend, &trace, 1, &root, NULL);
    cr_assert_eq(found.status, SM_OK, "%s", smi_error_text());
    cr_expect_eq(*(float *)found.outputs[0], 0x1p-46F);
    test_run_free(&found);
    test_trace_end(&trace);
}

/* A GPU's quotients and roots take a step of Newton's method, which must spoil no exact one. */
Test(vulkan_faults, refined_quotients_and_roots_are_correctly_rounded) {
    enum { COUNT = 4096 };
    static float a[COUNT] = {0, -0.0F, INFINITY, NAN, 1, 1, -1},
                 b[COUNT] = {1, 1, 2, 1, 0, INFINITY};
    test_generator generator = {1};
    for (int i = 7; i < COUNT; i++) {
        a[i] = ldexpf((float)test_uniform(&generator, 1, 2), (int)test_below(&generator, 120) - 60);
        b[i] = ldexpf((float)test_uniform(&generator, -2, 2), (int)test_below(&generator, 80) - 40);
    }
    device->gpu.adapter.target.divides_exactly = false;
    test_trace trace;
    smi_builder *builder = test_trace_begin(&trace);
    smi_type type = {SM_F32, 1, (int64_t[]){COUNT}};
    smi_node *x = test_trace_input(&trace, type, a);
    smi_node *roots[] = {smi_divide(builder, x, test_trace_input(&trace, type, b)),
                         smi_unary(builder, SMI_OP_SQRT, x)};
    test_run found = test_backend_run(backend, &trace, 2, roots, NULL);
    test_run expected = test_backend_run((test_backend){&smi_ref_backend}, &trace, 2, roots, NULL);
    cr_assert_eq(found.status, SM_OK, "%s", smi_error_text());
    for (int i = 0; i < 2; i++)
        cr_expect_eq(test_first_difference(type, found.outputs[i], expected.outputs[i]), -1);
    test_run_free(&found);
    test_run_free(&expected);
    test_trace_end(&trace);
}
