/* Each limit admits what is at it and refuses what is past it. tests/system/test_limits.py checks
 * that every limit is named in a test, here or beside its feature. Where reaching a limit would
 * take gigabytes, the test sets the count that the library compares. */
#include "base/limits.h"

#include "base/disk_cache.h"
#include "base/memory.h"
#include "device_arena/device.h"
#include "lower/cpu/native/builder.h"
#include "tensor/gradient/tape.h"
#include "tests/device_arena/stepping.h"
#include "tests/safety/interposer.h"
#include "tests/support/wrapped.h"
#include "tests/tensor/files/folder.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <stepmark/custom.h>
#include <string.h>
#include <unistd.h>

static sm_device *device;

static void enter(void) {
    test_folder_enter();
    device = test_open("cpu");
}

static void leave(void) {
    test_close(device);
    test_folder_leave();
}

TestSuite(limits, .init = enter, .fini = leave);

/* Valid until the next call. */
static const char *letters(size_t count) {
    static char text[2 * SMI_MAX_MESSAGE_BYTES];
    memset(text, 'a', count);
    text[count] = '\0';
    return text;
}

/* ---- Tensors and graphs ---- */

Test(limits, on_axes_and_elements) {
    const int64_t ones[SM_MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1};
    sm_tensor deep = sm_ones(device, SM_F32, (sm_dims){SM_MAX_RANK, ones});
    EXPECT_VALUES(deep, 1);
    EXPECT_ERROR(sm_expand_dims(deep, SM_DIMS(0)), SM_ERROR_LIMIT, "8");

    sm_tensor most = sm_zeros(device, SM_F64, SM_DIMS(SMI_MAX_ELEMENTS));
    cr_expect_eq(sm_size(most), SMI_MAX_ELEMENTS);
    const sm_tensor more[] = {
        sm_zeros(device, SM_U8, SM_DIMS(SMI_MAX_ELEMENTS + 1)),
        sm_zeros(device, SM_U8, SM_DIMS(SMI_MAX_ELEMENTS, 0, 2)),
        sm_arange(device, SM_I64, 0, 2.0 * SMI_MAX_ELEMENTS, 1),
        sm_concat(2, (sm_tensor[]){most, most}, 0),
        sm_repeat(most, 2, 0),
        sm_tile(most, SM_DIMS(INT64_MAX)),
        sm_add(most, sm_expand_dims(most, SM_DIMS(1))),
    };
    for (size_t i = 0; i < SMI_COUNT(more); i++)
        EXPECT_ERROR(more[i], SM_ERROR_LIMIT, "elements");
}

Test(limits, a_tensor_that_no_memory_could_hold_fails_its_sync_and_can_be_discarded) {
    sm_tensor small = sm_keep(VECTOR(device, 3));
    sm_assign(small, sm_broadcast_to(small, SM_DIMS(SMI_MAX_ELEMENTS)));
    REQUIRE_OK(sm_mark_step(device));
    EXPECT_STATUS(sm_sync(device), SM_ERROR_MEMORY, "asking for 1125899906842624 bytes");
    REQUIRE_OK(sm_discard(device));
    EXPECT_VALUES(sm_square(small), 9);
}

Test(limits, on_handles) {
    sm_tensor x = VECTOR(device, 3);
    EXPECT_ERROR(sm_concat(SMI_MAX_HANDLES + 1, &x, 0), SM_ERROR_LIMIT, "67108864");
    size_t count = device->trace.handles.entries.count;
    device->trace.handles.entries.count = SMI_MAX_HANDLES;
    sm_tensor refused = sm_negative(x);
    device->trace.handles.entries.count = count;
    EXPECT_ERROR(refused, SM_ERROR_LIMIT, "limit of 67108864 tensors; mark steps");

    smi_handle *handle = smi_handle_find(&device->trace.handles, sm_keep(x).id);
    handle->keeps = SMI_MAX_KEEPS;
    sm_keep(x);
    EXPECT_STATUS(sm_mark_step(device), SM_ERROR_LIMIT, "kept 4294967295 times");
    EXPECT_VALUES(sm_negative(x), -3);
}

Test(limits, on_the_nodes_of_a_graph_and_of_a_history) {
    smi_graph_writer writer = {.heads.count = SMI_MAX_GRAPH_NODES};
    cr_expect_eq(smi_graph_write_head(&writer, (smi_graph_head){0}), SMI_NO_NODE);
    EXPECT_STATUS(smi_report(NULL, writer.status), SM_ERROR_LIMIT, "limit of 67108864 nodes");

    smi_builder builder = {0};
    smi_tape tape = {&builder, .entries.count = SMI_MAX_GRAPH_NODES};
    cr_expect_null(smi_tape_enter(&tape, &(smi_node){0}));
    EXPECT_STATUS(smi_report(NULL, builder.status), SM_ERROR_LIMIT, "more than 67108864 nodes");
}

enum { BATCH_BYTES = 1024, ALLOWED_BATCHES = 2 * SMI_MANY_UNMARKED_TRANSFERS };

static sm_tensor batch(void) {
    static const float zeros[BATCH_BYTES / sizeof(float)];
    return sm_from_host(device, SM_F32, SM_DIMS(SMI_COUNT(zeros)), zeros);
}

static void expect_too_much_data(void) {
    EXPECT_STATUS(sm_mark_step(device), SM_ERROR_LIMIT, "bytes with no mark. Call sm_mark_step");
    REQUIRE_OK(sm_sync(device));
    REQUIRE_OK(sm_wait(device));
    REQUIRE_OK(sm_check(sm_negative(batch())));
    REQUIRE_OK(sm_mark_step(device));
}

Test(limits, on_the_data_of_a_loop_that_never_marks) {
    cr_expect_eq(device->trace.growth.max_nodes, SMI_MAX_UNMARKED_NODES);
    cr_expect_gt(device->trace.growth.max_bytes, 0);
    cr_expect_leq(device->trace.growth.max_bytes,
                  sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / SMI_UNMARKED_MEMORY_DIVISOR);
    device->trace.growth.max_bytes = (int64_t)ALLOWED_BATCHES * BATCH_BYTES;
    sm_tensor x = sm_keep(batch());
    REQUIRE_OK(sm_mark_step(device));
    int turns = 0;
    while (turns < 2 * ALLOWED_BATCHES && sm_assign(x, sm_add(x, batch())) == SM_OK)
        turns++;
    cr_expect_eq(turns, ALLOWED_BATCHES + 1);
    expect_too_much_data();

    turns = 0;
    while (turns < 2 * ALLOWED_BATCHES && sm_sync_tensors(1, (sm_tensor[]){sm_abs(x)}) == SM_OK)
        turns++;
    cr_expect_eq(turns, ALLOWED_BATCHES + 1);
    expect_too_much_data();

    /* One large value makes no loop, until there are many nodes too. */
    REQUIRE_OK(sm_sync_tensors(1, (sm_tensor[]){sm_tile(x, SM_DIMS(2L * ALLOWED_BATCHES))}));
    turns = 0;
    while (turns < 2 * SMI_MANY_UNMARKED_NODES && sm_assign(x, sm_negative(x)) == SM_OK)
        turns++;
    cr_expect_eq(turns, SMI_MANY_UNMARKED_NODES - 2); /* `x` and that value have a node each */
    EXPECT_STATUS(sm_mark_step(device), SM_ERROR_LIMIT, "bytes with no mark. Call sm_mark_step");
    REQUIRE_OK(sm_check(sm_negative(x)));
}

Test(limits, on_unmarked_data_spare_a_checkpoint_and_a_data_set) {
    device->trace.growth.max_bytes = 2L * BATCH_BYTES;
    for (int i = 0; i < 2000; i++)
        sm_keep(i % 2 ? batch() : sm_negative(batch()));
    REQUIRE_OK(sm_mark_step(device));
    for (int i = 0; i < SMI_MANY_UNMARKED_TRANSFERS; i++)
        batch();
    REQUIRE_OK(sm_mark_step(device));
}

Test(limits, on_the_arguments_of_ops) {
    sm_tensor x = sm_ones(device, SM_F32, SM_DIMS(1, 1, 2000));
    cr_expect_eq(sm_size(sm_diff(x, 2, SMI_MAX_DIFFERENCE_ORDER)), 2000 - SMI_MAX_DIFFERENCE_ORDER);
    EXPECT_ERROR(sm_diff(x, 2, SMI_MAX_DIFFERENCE_ORDER + 1), SM_ERROR_LIMIT, "at most 1024");
    sm_conv_options options = {sizeof options, .stride = {SMI_MAX_CONVOLUTION_SETTING}};
    EXPECT_VALUES(sm_conv1d(x, x, SM_NO_TENSOR, &options), 2000);
    options.stride[0]++;
    EXPECT_ERROR(sm_conv1d(x, x, SM_NO_TENSOR, &options), SM_ERROR_ARGUMENT, "to 16384");
}

/* ---- Devices and steps ---- */

Test(limits, on_open_contexts) {
    sm_device *others[SMI_MAX_DEVICES];
    for (int i = 0; i < SMI_MAX_DEVICES; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "ref:%d", i);
        if (i < SMI_MAX_DEVICES - 1)
            others[i] = test_open(name);
        else
            EXPECT_STATUS(sm_device_open(name, &others[i]), SM_ERROR_LIMIT, "128 devices are open");
    }
    EXPECT_VALUES(sm_square(VECTOR(others[SMI_MAX_DEVICES - 2], 3)), 9);
    for (int i = 0; i < SMI_MAX_DEVICES; i++)
        sm_device_close(others[i]);
    test_close(test_open("ref:999"));
}

Test(limits, on_waiting_cuts_and_cached_programs) {
    sm_tensor x = sm_keep(VECTOR(device, 0));
    for (int64_t steps = 1; steps <= SMI_MAX_CACHED_PROGRAMS + 1; steps++) {
        sm_assign(x, sm_arange(device, SM_F32, 0, (double)steps, 1));
        REQUIRE_OK(sm_mark_step(device));
        EXPECT_COUNTER(device, "compiles", SMI_MAX(0, steps - SMI_MAX_WAITING_CUTS));
    }
    REQUIRE_OK(sm_sync(device));
    EXPECT_COUNTER(device, "cache_evictions", 1);
}

Test(limits, on_threads) {
    test_close(device);
    char most[16];
    (void)snprintf(most, sizeof most, "%d", SMI_MAX_THREADS);
    setenv("STEPMARK_THREADS", most, true);
    device = test_open("cpu");
    cr_expect_geq(test_process_usage().threads, SMI_MAX_THREADS);
    EXPECT_VALUES(sm_sum(sm_ones(device, SM_I32, SM_DIMS(1 << 20)), SM_ALL_AXES, false), 1 << 20);
}

/* ---- Errors ---- */

Test(limits, on_a_message_and_on_those_that_are_held) {
    sm_tensor first = sm_fail(SM_ERROR_STATE, letters(SMI_MAX_MESSAGE_BYTES - 1));
    cr_expect_str_eq(sm_error_message(), letters(SMI_MAX_MESSAGE_BYTES - 1));
    for (int i = 1; i < SMI_REMEMBERED_ERRORS; i++)
        sm_fail(SM_ERROR_STATE, "another");
    EXPECT_ERROR(first, SM_ERROR_STATE, "aaa");

    char *wide = (char *)letters(SMI_MAX_MESSAGE_BYTES);
    const char accent[] = {'\xc3', '\xa9'}; /* which the cut would split */
    memcpy(wide + SMI_MAX_MESSAGE_BYTES - 5, accent, sizeof accent);
    sm_fail(SM_ERROR_STATE, wide);
    cr_expect_str_eq(sm_error_message() + SMI_MAX_MESSAGE_BYTES - 6, "a...");
    EXPECT_ERROR(first, SM_ERROR_STATE, "many errors ago");
}

/* ---- Extensions and profiles ---- */

static sm_status count_arguments(const sm_custom_call *call, sm_array *result) {
    *result = (sm_array){SM_F32, 2, {(int64_t)call->input_count, (int64_t)call->parameter_count}};
    return SM_OK;
}

static sm_status never_run(const sm_custom_call *call, const sm_array *result,
                           sm_execution *execution) {
    (void)call, (void)result, (void)execution;
    return SM_ERROR_INTERNAL;
}

static sm_status register_op(const char *name) {
    return sm_custom_register(
        &(sm_custom_op){sizeof(sm_custom_op), name, NULL, count_arguments, never_run});
}

Test(limits, on_custom_ops) {
    EXPECT_STATUS(register_op(letters(SMI_MAX_NAME_BYTES)), SM_ERROR_ARGUMENT, "1 to 63 letters");
    const char *longest = letters(SMI_MAX_NAME_BYTES - 1);
    REQUIRE_OK(register_op(longest));
    for (int i = 1; i < SMI_MAX_CUSTOM_OPS; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "op%d", i);
        REQUIRE_OK(register_op(name));
    }
    EXPECT_STATUS(register_op("last"), SM_ERROR_LIMIT, "1024 custom ops are registered");

    sm_tensor inputs[SM_MAX_CUSTOM_INPUTS + 1];
    for (size_t i = 0; i < SMI_COUNT(inputs); i++)
        inputs[i] = VECTOR(device, 1);
    sm_dims parameters = {SM_MAX_CUSTOM_PARAMETERS, (int64_t[SM_MAX_CUSTOM_PARAMETERS + 1]){0}};
    EXPECT_TYPE(sm_custom(longest, SM_MAX_CUSTOM_INPUTS, inputs, parameters), SM_F32,
                SM_DIMS(8, 8));
    EXPECT_ERROR(sm_custom(longest, SMI_COUNT(inputs), inputs, parameters), SM_ERROR_ARGUMENT, "8");
    parameters.count++;
    EXPECT_ERROR(sm_custom(longest, 1, inputs, parameters), SM_ERROR_ARGUMENT, "at most 8");
}

static sm_status log_bytes(sm_execution *execution) {
    static const char bytes[1 << 20];
    sm_array array = {SM_U8, 1, {sizeof bytes}, (void *)bytes};
    for (int i = 0; i < SMI_PROFILE_MEBIBYTES; i++)
        sm_tracer_log_value(sm_execution_tracer(execution), letters(SMI_MAX_VALUE_PREFIX_BYTES),
                            &array);
    return SM_OK;
}

Test(limits, on_a_profile) {
    sm_profile_options options = {sizeof options, .values = letters(SMI_MAX_VALUE_PREFIX_BYTES)};
    EXPECT_STATUS(sm_profile_begin(&options), SM_ERROR_LIMIT, "limit of 255 bytes");
    options.values++;
    REQUIRE_OK(sm_profile_begin(&options));
    sm_device *logging = test_open_wrapped((test_hooks){.before_execute = log_bytes});
    EXPECT_VALUES(sm_square(VECTOR(logging, 3)), 9);
    test_close(logging);
    sm_profile *profile;
    REQUIRE_OK(sm_profile_end(&profile));
    cr_expect_eq(sm_profile_values(profile, NULL, 0), SMI_PROFILE_MEBIBYTES - 1);
    cr_expect_eq(sm_profile_dropped(profile), 1);
    sm_profile_destroy(profile);
}

/* ---- Native kernels ---- */

static smi_native_kernel *find_kernel(smi_native_store *store, uint64_t number) {
    smi_native_source source = {.body = smi_duplicate_string("")};
    return smi_native_store_find(store, number, SMI_ISA_baseline, &source);
}

Test(limits, on_native_kernels) {
    unsetenv("STEPMARK_CACHE_MIB");
    unsetenv("STEPMARK_CC_SECONDS");
    smi_disk_cache cache;
    smi_compiler compiler = {0};
    cr_assert(smi_disk_cache_locate(&cache) == SM_OK && smi_compiler_configure(&compiler) == SM_OK);
    cr_expect_eq(cache.most_bytes, SMI_DISK_CACHE_MEBIBYTES << 20);
    cr_expect_eq(compiler.limit_seconds, SMI_COMPILER_SECONDS);
    smi_compiler_free(&compiler);

    smi_native_builder builder = {.displaced = SMI_NO_PROCESS};
    builder.store.library_bytes = (SMI_MAX_NATIVE_MEBIBYTES << 20) - 1;
    smi_native_builder_advance(&builder);
    cr_expect_str_empty(builder.info.reason);
    builder.store.library_bytes++;
    smi_native_builder_advance(&builder);
    cr_expect(strstr(builder.info.reason, "limit of 32 MiB"));
    smi_native_builder_free(&builder);
}

/* Gives a kernel a library of one mebibyte, for which the process's own stands in. */
static smi_native_kernel *load_kernel(smi_native_store *store, uint64_t number) {
    smi_native_kernel *kernel = find_kernel(store, number);
    kernel->library = smi_allocate(1, sizeof *kernel->library);
    *kernel->library = (smi_native_library){.handle = dlopen(NULL, RTLD_NOW), .bytes = 1 << 20};
    DL_APPEND(store->libraries, kernel->library);
    store->library_bytes += kernel->library->bytes;
    return kernel;
}

Test(limits, native_code_is_unloaded_unless_it_is_in_use_or_was_lately) {
    smi_native_store store = {0};
    smi_native_kernel *held = load_kernel(&store, 0);
    load_kernel(&store, 1)->sites--;
    for (uint64_t number = 2; number < 4 * (uint64_t)SMI_MAX_NATIVE_MEBIBYTES; number++) {
        load_kernel(&store, number)->sites--;
        smi_native_kernel *favourite = find_kernel(&store, 1);
        cr_assert(favourite->library);
        favourite->sites--;
        smi_native_store_sweep(&store);
        cr_assert(smi_native_store_has_room(&store));
    }
    cr_expect(find_kernel(&store, 0) == held && held->library);
    cr_expect_null(find_kernel(&store, 2)->library);
    smi_native_store_free(&store);
}

Test(limits, kernels_that_never_got_hot_use_up_no_room_and_go_with_their_sites) {
    smi_native_store store = {0};
    smi_native_kernel *held = find_kernel(&store, 0);
    for (uint64_t number = 1; number <= 4096; number++) {
        smi_native_site site = {.kernel = find_kernel(&store, number)};
        cr_assert(site.kernel);
        smi_native_site_free(&site);
        smi_native_store_sweep(&store);
        cr_assert_lt(HASH_COUNT(store.kernels), 1024);
    }
    cr_expect(find_kernel(&store, 0) == held && held->sites == 2);
    smi_native_store_free(&store);
}

/* ---- Files ---- */

/* A file that holds `start`, the length, `text` padded with spaces to that length, and `end`. */
static void write_padded(const char *start, size_t start_bytes, size_t length_bytes,
                         const char *text, uint64_t length, const char *end) {
    char *header = smi_allocate(length + 1, 1);
    (void)snprintf(header, length + 1, "%-*s", (int)length, text);
    test_file_write("file", start, start_bytes);
    test_file_append("file", &length, length_bytes);
    test_file_append("file", header, length);
    test_file_append("file", end, strlen(end));
    smi_free(header);
}

Test(limits, on_an_npy_header) {
    const char *text = "{'descr': '|u1', 'fortran_order': False, 'shape': ()}";
    write_padded(BYTES("\x93NUMPY\2\0"), 4, text, SMI_MAX_NPY_HEADER_BYTES, "\7");
    EXPECT_VALUES(sm_npy_load(device, "file"), 7);
    write_padded(BYTES("\x93NUMPY\2\0"), 4, text, SMI_MAX_NPY_HEADER_BYTES + 1, "\7");
    EXPECT_ERROR(sm_npy_load(device, "file"), SM_ERROR_LIMIT, "the limit is 65536");
}

static sm_status load_nested(size_t depth) {
    char text[128];
    (void)snprintf(text, sizeof text,
                   "{\"a\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[0,1],\"x\":%.*s%.*s}}",
                   (int)depth - 2, "[[[[[[[[[[[[[[[[", (int)depth - 2, "]]]]]]]]]]]]]]]]");
    write_padded(BYTES(""), 8, text, sizeof text, "\7");
    sm_safetensors *file;
    sm_status status = sm_safetensors_load(device, "file", &file);
    sm_safetensors_destroy(file);
    return status;
}

Test(limits, on_a_safetensors_header) {
    REQUIRE_OK(load_nested(SMI_MAX_SAFETENSORS_HEADER_DEPTH));
    EXPECT_STATUS(load_nested(SMI_MAX_SAFETENSORS_HEADER_DEPTH + 1), SM_ERROR_FORMAT, "16 deep");

    uint64_t length = SMI_MAX_SAFETENSORS_HEADER_BYTES + 1;
    test_file_write("file", &length, sizeof length);
    cr_assert_eq(truncate("file", (off_t)(sizeof length + length)), 0);
    sm_safetensors *file;
    EXPECT_STATUS(sm_safetensors_load(device, "file", &file), SM_ERROR_LIMIT, "limit is 100000000");
}
