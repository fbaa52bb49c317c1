/* Safetensors files. */
#include "base/compiler.h"
#include "base/limits.h"
#include "tests/tensor/files/folder.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

TestSuite(safetensors, .init = test_folder_enter, .fini = test_folder_leave);

#define PATH "a.safetensors"
#define NAMES(...) ((const char *[]){__VA_ARGS__})
#define ENTRY(name, dtype, shape, offsets)                                                         \
    "'" name "':{'dtype':'" dtype "','shape':" shape ",'data_offsets':" offsets "}"

/* Single quotes in `header` stand for double ones. */
static void write_file(const char *header, const void *data, size_t bytes) {
    uint64_t length = strlen(header);
    char *text = strdup(header);
    for (char *quote = strchr(text, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    test_file_write(PATH, &length, sizeof length);
    test_file_append(PATH, text, length);
    test_file_append(PATH, data, bytes);
    free(text);
}

static void expect_refused(sm_device *device, sm_status status, const char *cause) {
    sm_safetensors *file;
    EXPECT_STATUS(sm_safetensors_load(device, PATH, &file), status, cause);
    cr_expect_not_null(strstr(sm_error_message(), "safetensors_load: \"" PATH "\": "));
    cr_expect_null(file);
    cr_expect_eq(sm_live_tensors(device, NULL, 0), 0);
}

Test(safetensors, loads_metadata_padding_odd_offsets_and_any_name) {
    write_file("{" ENTRY("größe", "F32", "[]", "[1,5]") "," ENTRY(
                   "\\u6743", "U8", "[1]",
                   "[0,1]") "," ENTRY("", "I16", "[1,1]",
                                      "[5,7]") "," ENTRY("none", "BF16", "[0,2]",
                                                         "[1,1]") ","
                                                                  "'__metadata__':{'step':'7','"
                                                                  "note':'[[[\\'{,'}}   ",
               BYTES("\7\0\0\xc0\x3f\xfe\xff"));
    FOR_EACH_DEVICE(device) {
        sm_safetensors *file;
        REQUIRE_OK(sm_safetensors_load(device, PATH, &file));
        REQUIRE_OK(sm_mark_step(device));
        const char *names[] = {"", "größe", "none", "权"};
        cr_assert_eq(sm_safetensors_count(file), 4);
        for (size_t index = 0; index < 4; index++)
            cr_expect_str_eq(sm_safetensors_name(file, index), names[index]);
        cr_expect_null(sm_safetensors_name(file, 4));
        EXPECT_VALUES(sm_safetensors_tensor(file, "größe"), 1.5);
        EXPECT_VALUES(sm_safetensors_tensor(file, "权"), 7);
        EXPECT_VALUES(sm_safetensors_tensor(file, ""), -2);
        EXPECT_TYPE(sm_safetensors_tensor(file, "none"), SM_BF16, SM_DIMS(0, 2));
        EXPECT_ERROR(sm_safetensors_tensor(file, "w"), SM_ERROR_ARGUMENT, "no tensor \"w\"");
        cr_expect_str_eq(sm_safetensors_key(file, 0), "note");
        cr_expect_null(sm_safetensors_key(file, 2));
        cr_expect_str_eq(sm_safetensors_metadata(file, "note"), "[[[\"{,");
        cr_expect_null(sm_safetensors_metadata(file, "absent"));
        sm_safetensors_destroy(file);
    }
}

Test(safetensors, loads_metadata_that_holds_a_zero_character) {
    write_file("{'__metadata__':{'\\u0000\\u0001':'1\\u0000\\\\u0000'}}", BYTES(""));
    sm_device *device = test_open("ref");
    sm_safetensors *file;
    REQUIRE_OK(sm_safetensors_load(device, PATH, &file));
    cr_expect_str_eq(sm_safetensors_metadata(file, "\xc0\x80\1"), "1\xc0\x80\\u0000");
    sm_safetensors_destroy(file);
    test_close(device);
}

Test(safetensors, saves_aligned_data_after_a_padded_header) {
    FOR_EACH_DEVICE(device) {
        sm_tensor tensors[] = {TENSOR(device, SM_U8, SM_DIMS(1), 9),
                               sm_ones(device, SM_F32, SM_NO_DIMS)};
        REQUIRE_OK(
            sm_safetensors_save("saved", 2, NAMES("a", "b\n"), tensors, 1, NAMES("k"), NAMES("é")));
        write_file("{'__metadata__':{'k':'é'}," ENTRY("b\\n", "F32", "[]", "[0,4]") "," ENTRY(
                       "a", "U8", "[1]", "[4,5]") "}   ",
                   BYTES("\0\0\x80\x3f\11"));
        char expected[256], actual[256];
        size_t size = test_file_read(PATH, expected, sizeof expected);
        cr_assert_eq(test_file_read("saved", actual, sizeof actual), size);
        cr_expect_arr_eq(actual, expected, size);
        cr_expect_eq(size % 8, 5);
    }
}

Test(safetensors, carries_every_dtype_and_saves_over_the_file_just_loaded) {
    test_generator generator = {1};
    FOR_EACH_DEVICE(device) {
        const char *names[SM_F64];
        sm_tensor tensors[SM_F64], loaded[SM_F64];
        for (sm_dtype dtype = SM_BOOL; dtype <= SM_F64; dtype++) {
            names[dtype - 1] = sm_dtype_name(dtype);
            loaded[dtype - 1] = tensors[dtype - 1] =
                test_random_tensor(device, dtype, SM_DIMS(3, dtype), &generator, 0, 100);
        }
        for (int round = 0; round < 2; round++) {
            sm_safetensors *file;
            REQUIRE_OK(sm_safetensors_save(PATH, SM_F64, names, loaded, 0, NULL, NULL));
            REQUIRE_OK(sm_safetensors_load(device, PATH, &file));
            for (size_t index = 0; index < SM_F64; index++)
                loaded[index] = sm_safetensors_tensor(file, names[index]);
            sm_safetensors_destroy(file);
        }
        for (size_t index = 0; index < SM_F64; index++)
            EXPECT_SAME(loaded[index], tensors[index], 0);
    }
}

Test(safetensors, computes_pending_tensors_in_one_graph_for_each_device) {
    sm_device *first = test_open("ref"), *second = test_open("ref:1");
    sm_tensor tensors[4];
    for (int index = 0; index < 4; index++)
        tensors[index] = sm_full(index % 2 ? second : first, SM_I32, SM_DIMS(2), index);
    REQUIRE_OK(sm_safetensors_save(PATH, 4, NAMES("a", "b", "c", "d"), tensors, 0, NULL, NULL));
    cr_expect_eq(sm_counter(first, "executions"), 1);
    cr_expect_eq(sm_counter(second, "executions"), 1);

    sm_safetensors *file;
    REQUIRE_OK(sm_safetensors_load(first, PATH, &file));
    REQUIRE_OK(sm_assign(sm_safetensors_tensor(file, "d"), tensors[0]));
    EXPECT_VALUES(sm_safetensors_tensor(file, "d"), 3, 3);
    test_close(first);
    sm_safetensors_destroy(file);
    cr_expect_null(sm_device_name(first));
    test_close(second);
}

Test(safetensors, refuses_a_bad_header_and_says_why) {
    static const struct {
        const char *header;
        sm_status status;
        const char *cause;
    } cases[] = {
        {"{" ENTRY("a", "F8_E4M3", "[4]", "[0,4]") "}", SM_ERROR_UNSUPPORTED,
         "\"a\": the dtype \"F8_E4M3\""},
        {"{" ENTRY("a", "U8", "[3]", "[0,4]") "}", SM_ERROR_FORMAT, "takes 3 bytes"},
        {"{" ENTRY("a", "U8", "[3]", "[0,3]") "}", SM_ERROR_FORMAT, "1 bytes follow"},
        {"{" ENTRY("a", "U8", "[3]", "[1,4]") "}", SM_ERROR_FORMAT, "gap"},
        {"{" ENTRY("a", "U8", "[4]", "[0,4]") "," ENTRY("b", "U8", "[4]", "[0,4]") "}",
         SM_ERROR_FORMAT, "overlapping"},
        {"{" ENTRY("a", "U8", "[2]", "[0,2]") "," ENTRY("a", "U8", "[2]", "[2,4]") "}",
         SM_ERROR_FORMAT, "duplicate"},
        {"{" ENTRY("a", "U8", "[1000000000000]", "[0,1000000000000]") "}", SM_ERROR_FORMAT,
         "cut short"},
        {"{" ENTRY("a", "U8", "[4294967296,4294967296]", "[0,0]") "}", SM_ERROR_LIMIT,
         "tensor \"a\""},
        {"{" ENTRY("a", "U8", "[4,1,1,1,1,1,1,1,1]", "[0,4]") "}", SM_ERROR_LIMIT,
         "more than 8 axes"},
        {"{" ENTRY("a", "U8", "[-2,-2]", "[0,4]") "}", SM_ERROR_FORMAT, "shape"},
        {"{" ENTRY("a", "U8", "[4.0]", "[0,4]") "}", SM_ERROR_FORMAT, "shape"},
        {"{" ENTRY("a", "U8", "4", "[0,4]") "}", SM_ERROR_FORMAT, "shape"},
        {"{" ENTRY("a", "U8", "[4]", "[4,0]") "}", SM_ERROR_FORMAT, "data_offsets"},
        {"{" ENTRY("a", "U8", "[4]", "[0,4,4]") "}", SM_ERROR_FORMAT, "data_offsets"},
        {"{" ENTRY("\xff", "U8", "[4]", "[0,4]") "}", SM_ERROR_FORMAT, "malformed"},
        {"{" ENTRY("a", "U8\\u0000", "[4]", "[0,4]") "}", SM_ERROR_UNSUPPORTED, "dtype"},
        {"{'a':1}", SM_ERROR_FORMAT, "dtype"},
        {"{'__metadata__':{'k':1}}", SM_ERROR_FORMAT, "metadata \"k\""},
        {"{'__metadata__':[]}", SM_ERROR_FORMAT, "metadata"},
        {"{'a':[[[[[[[[[[[[[[[[[[[[", SM_ERROR_FORMAT, "nests"},
        {"[]", SM_ERROR_FORMAT, "not a JSON object"},
        {"", SM_ERROR_FORMAT, "malformed"},
    };
    sm_device *device = test_open("ref");
    for (size_t index = 0; index < SMI_COUNT(cases); index++) {
        write_file(cases[index].header, BYTES("\0\0\0\0"));
        expect_refused(device, cases[index].status, cases[index].cause);
    }
    test_file_write(PATH, BYTES("version https://git-lfs"));
    expect_refused(device, SM_ERROR_FORMAT, "not a safetensors file, but a Git LFS pointer");
    test_close(device);
}

Test(safetensors, refuses_a_header_past_the_limits) {
    sm_device *device = test_open("ref");
    test_file_write(PATH, BYTES("\xff\xff\xff\xff\xff\xff\xff\xff{"));
    expect_refused(device, SM_ERROR_LIMIT, "the limit is 100000000");
    char *commas = calloc(SMI_MAX_SAFETENSORS_HEADER_VALUES + 2, 1);
    write_file(memset(commas, ',', SMI_MAX_SAFETENSORS_HEADER_VALUES + 1), BYTES(""));
    expect_refused(device, SM_ERROR_LIMIT, "JSON values");
    free(commas);
    test_close(device);
}

Test(safetensors, refuses_a_file_cut_anywhere) {
    sm_device *device = test_open("ref");
    char bytes[256];
    write_file("{" ENTRY("a", "U8", "[2]", "[0,2]") "," ENTRY("b", "U8", "[2]", "[2,4]") "}",
               BYTES("abcd"));
    for (size_t size = test_file_read(PATH, bytes, sizeof bytes); size-- > 0;) {
        test_file_write(PATH, bytes, size);
        expect_refused(device, SM_ERROR_FORMAT, "cut short");
    }
    test_close(device);
}

Test(safetensors, refuses_bad_arguments_and_writes_nothing) {
    sm_device *device = test_open("ref");
    sm_tensor x = TENSOR(device, SM_F32, SM_DIMS(1), 1), two[] = {x, x};
    EXPECT_STATUS(sm_safetensors_save(PATH, 2, NAMES("a", "a"), two, 0, NULL, NULL),
                  SM_ERROR_ARGUMENT, "tensor \"a\": given twice");
    EXPECT_STATUS(sm_safetensors_save(PATH, 1, NAMES("__metadata__"), two, 0, NULL, NULL),
                  SM_ERROR_ARGUMENT, "reserves");
    EXPECT_STATUS(sm_safetensors_save(PATH, 1, NAMES("\xff"), two, 0, NULL, NULL),
                  SM_ERROR_ARGUMENT, "UTF-8");
    EXPECT_STATUS(sm_safetensors_save(PATH, 1, NAMES(NULL), two, 0, NULL, NULL), SM_ERROR_ARGUMENT,
                  "name 0 is NULL");
    EXPECT_STATUS(sm_safetensors_save(PATH, 1, NULL, two, 0, NULL, NULL), SM_ERROR_ARGUMENT,
                  "NULL");
    EXPECT_STATUS(sm_safetensors_save(PATH, 0, NULL, NULL, 1, NAMES("k"), NAMES("\xc3")),
                  SM_ERROR_ARGUMENT, "metadata \"k\": not valid UTF-8");
    EXPECT_STATUS(sm_safetensors_save(PATH, 1, NAMES("a"), &(sm_tensor){0}, 0, NULL, NULL),
                  SM_ERROR_HANDLE, "tensor \"a\"");
    two[1] = sm_reshape(x, SM_DIMS(2));
    EXPECT_STATUS(sm_safetensors_save(PATH, 2, NAMES("a", "b"), two, 0, NULL, NULL), SM_ERROR_SHAPE,
                  "reshape");
    cr_expect_eq(test_folder_count(), 0);

    sm_safetensors *file;
    REQUIRE_OK(sm_safetensors_save(PATH, 0, NULL, NULL, 0, NULL, NULL));
    EXPECT_STATUS(sm_safetensors_load(NULL, PATH, &file), SM_ERROR_ARGUMENT, "device");
    EXPECT_STATUS(sm_safetensors_load(device, PATH, NULL), SM_ERROR_ARGUMENT, "NULL");
    EXPECT_ERROR(sm_safetensors_tensor(NULL, "a"), SM_ERROR_ARGUMENT, "NULL");
    test_close(device);
}

static _Atomic int allocations_left;

static bool allow_until_none_left(size_t bytes) {
    (void)bytes;
    return allocations_left-- != 0;
}

Test(safetensors, loads_all_or_nothing_when_any_allocation_fails) {
    write_file("{" ENTRY("a", "U8", "[1]", "[0,1]") "," ENTRY("b", "U8", "[1]", "[1,2]") "}",
               BYTES("\1\2"));
    sm_safetensors *file = NULL;
    for (int failures = 0; !file; failures++) {
        sm_device *device = test_open("ref");
        allocations_left = failures;
        test_set_gate(allow_until_none_left);
        sm_status status = sm_safetensors_load(device, PATH, &file);
        test_set_gate(NULL);
        cr_assert_eq(status, file ? SM_OK : SM_ERROR_MEMORY);
        cr_assert_eq(sm_live_tensors(device, NULL, 0), file ? 2 : 0);
        cr_assert(file ? failures > 0 : sm_counter(device, "bytes_in_use") == 0);
        test_close(device);
    }
    EXPECT_VALUES(sm_safetensors_tensor(file, "b"), 2);
    sm_safetensors_destroy(file);
}

static _Atomic size_t allocated;

static bool count_bytes(size_t bytes) {
    allocated += bytes;
    return true;
}

Test(safetensors, takes_little_memory_beyond_the_tensors) {
    enum { BYTE_COUNT = 32 << 20 };
    write_file("{" ENTRY("a", "F32", "[8388608]", "[0,33554432]") "}", BYTES(""));
    char header[256];
    cr_assert_eq(truncate(PATH, (off_t)test_file_read(PATH, header, sizeof header) + BYTE_COUNT),
                 0);
    FOR_EACH_DEVICE(device) {
        sm_safetensors *file;
        allocated = 0;
        test_set_gate(count_bytes);
        REQUIRE_OK(sm_safetensors_load(device, PATH, &file));
        sm_tensor loaded = sm_safetensors_tensor(file, "a");
        REQUIRE_OK(sm_safetensors_save("copy", 1, NAMES("a"), &loaded, 0, NULL, NULL));
        test_set_gate(NULL);
        cr_expect_lt(allocated, BYTE_COUNT + BYTE_COUNT / 3);
        sm_safetensors_destroy(file);
    }
}
