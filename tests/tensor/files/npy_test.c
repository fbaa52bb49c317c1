/* NumPy's .npy files. */
#include "base/compiler.h"
#include "tests/tensor/files/folder.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

TestSuite(npy, .init = test_folder_enter, .fini = test_folder_leave);

#define HEADER(descr, order, shape)                                                                \
    "{'descr': " descr ", 'fortran_order': " order ", 'shape': " shape ", }\n"

static void write_npy(char version, const char *header, const void *data, size_t bytes) {
    uint32_t length = (uint32_t)strlen(header);
    test_file_write("a.npy", BYTES("\x93NUMPY"));
    test_file_append("a.npy", (char[]){version, 0}, 2);
    test_file_append("a.npy", &length, version == 1 ? 2 : 4);
    test_file_append("a.npy", header, length);
    test_file_append("a.npy", data, bytes);
}

Test(npy, loads_every_version_and_byte_order) {
    FOR_EACH_DEVICE(device) {
        for (char version = 1; version <= 3; version++) {
            write_npy(version, HEADER("'<i2'", "False", "(2,)"), BYTES("\1\2\xff\xff"));
            EXPECT_VALUES(sm_npy_load(device, "a.npy"), 0x201, -1);
            write_npy(version, HEADER("'>f4'", "False", "(2,)"), BYTES("\x3f\xc0\0\0\xc0\0\0\0"));
            EXPECT_VALUES(sm_npy_load(device, "a.npy"), 1.5, -2);
        }
    }
}

Test(npy, loads_fortran_order) {
    write_npy(1, HEADER("'|u1'", "True", "(2, 3, 2)"), BYTES("\0\1\2\3\4\5\6\7\10\11\12\13"));
    FOR_EACH_DEVICE(device) {
        sm_tensor loaded = sm_npy_load(device, "a.npy");
        EXPECT_TYPE(loaded, SM_U8, SM_DIMS(2, 3, 2));
        EXPECT_VALUES(loaded, 0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11);
    }
}

Test(npy, loads_rank_zero_empty_arrays_and_other_writers_headers) {
    FOR_EACH_DEVICE(device) {
        write_npy(1, HEADER("'|i1'", "True", "()"), BYTES("\xfe"));
        EXPECT_TYPE(sm_npy_load(device, "a.npy"), SM_I8, SM_NO_DIMS);
        EXPECT_VALUES(sm_npy_load(device, "a.npy"), -2);
        write_npy(1, HEADER("'<f8'", "True", "(3, 0)"), BYTES(""));
        EXPECT_TYPE(sm_npy_load(device, "a.npy"), SM_F64, SM_DIMS(3, 0));
        write_npy(1, "{\"shape\":(1L,3L),\"descr\":\"b1\",\"fortran_order\":False}",
                  BYTES("\0\1\xf0"));
        uint8_t flags[3];
        REQUIRE_OK(sm_read(sm_npy_load(device, "a.npy"), flags, sizeof flags));
        cr_expect_arr_eq(flags, "\0\1\1", 3);
    }
}

Test(npy, loads_the_first_array_of_a_file_that_has_more_after_it) {
    write_npy(1, HEADER("'|u1'", "False", "(2,)"), BYTES("\1\2\x93NUMPY"));
    FOR_EACH_DEVICE(device) {
        EXPECT_VALUES(sm_npy_load(device, "a.npy"), 1, 2);
    }
}

Test(npy, saves_the_bytes_that_the_format_prescribes) {
    FOR_EACH_DEVICE(device) {
        REQUIRE_OK(sm_npy_save("a.npy", sm_negative(TENSOR(device, SM_I16, SM_DIMS(2), 1, -2))));
        char expected[133], actual[256];
        memcpy(expected, BYTES("\x93NUMPY\1\0\x76\0"));
        snprintf(expected + 10, 119, "%-117s\n",
                 "{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }");
        memcpy(expected + 128, BYTES("\xff\xff\2\0"));
        cr_assert_eq(test_file_read("a.npy", actual, sizeof actual), 132);
        cr_expect_arr_eq(actual, expected, 132);
    }
}

Test(npy, carries_every_dtype_but_bf16) {
    test_generator generator = {1};
    FOR_EACH_DEVICE(device) {
        for (sm_dtype dtype = SM_BOOL; dtype <= SM_F64; dtype++) {
            sm_tensor x = test_random_tensor(device, dtype, SM_DIMS(2, 1, 3), &generator, 0, 100);
            if (dtype == SM_BF16) {
                EXPECT_STATUS(sm_npy_save("a.npy", x), SM_ERROR_UNSUPPORTED, "NumPy has no bf16");
                continue;
            }
            REQUIRE_OK(sm_npy_save("a.npy", x));
            EXPECT_SAME(sm_npy_load(device, "a.npy"), x, 0);
        }
    }
}

Test(npy, refuses_a_bad_header_and_says_why) {
    static const struct {
        const char *header;
        sm_status status;
        const char *cause;
    } cases[] = {
        {HEADER("'|O'", "False", "(1,)"), SM_ERROR_UNSUPPORTED, "pickled"},
        {HEADER("[('a', '<i4')]", "False", "(1,)"), SM_ERROR_UNSUPPORTED, "structured"},
        {HEADER("'<c8'", "False", "(1,)"), SM_ERROR_UNSUPPORTED, "\"<c8\""},
        {HEADER("'\033[2J'", "False", "(1,)"), SM_ERROR_UNSUPPORTED, "\"?[2J\""},
        {HEADER("'<i4'", "0", "(1,)"), SM_ERROR_FORMAT, "True or False"},
        {HEADER("'<i4'", "False", "(1)"), SM_ERROR_FORMAT, "a comma"},
        {HEADER("'<i4'", "False", "(-1,)"), SM_ERROR_FORMAT, "a length"},
        {HEADER("'<i4'", "False", "(1,1,1,1,1,1,1,1,1)"), SM_ERROR_LIMIT, "more than 8 axes"},
        {HEADER("'<i4'", "False", "(18446744073709551617,)"), SM_ERROR_LIMIT, "overflows"},
        {HEADER("'<i4'", "False", "(4294967296, 4294967296)"), SM_ERROR_LIMIT, "a.npy"},
        {HEADER("'<i4'", "False", "(1000000000000,)"), SM_ERROR_FORMAT, "cut short"},
        {HEADER("'<i4'", "False", "(1,), 'shape': (1,)"), SM_ERROR_FORMAT, "repeated key"},
        {HEADER("'<i4'", "False", "(1,)") "x", SM_ERROR_FORMAT, "padding"},
        {"{'descr': '<i4', 'shape': (1,)}", SM_ERROR_FORMAT, "lacks the key \"fortran_order\""},
        {"{'descr", SM_ERROR_FORMAT, "a string"},
        {"", SM_ERROR_FORMAT, "a dictionary"},
    };
    sm_device *device = test_open("ref");
    for (size_t index = 0; index < SMI_COUNT(cases); index++) {
        write_npy(1, cases[index].header, BYTES("\0\0\0\0"));
        EXPECT_ERROR(sm_npy_load(device, "a.npy"), cases[index].status, cases[index].cause);
    }
    write_npy(4, HEADER("'<i4'", "False", "(0,)"), BYTES(""));
    EXPECT_ERROR(sm_npy_load(device, "a.npy"), SM_ERROR_FORMAT, "version 4.0");
    test_file_write("a.npy", BYTES("\x93NUMPY\2\0\xff\xff\xff\xff"));
    EXPECT_ERROR(sm_npy_load(device, "a.npy"), SM_ERROR_LIMIT, "4294967295 bytes");
    test_file_write("a.npy", BYTES("PK\3\4"));
    EXPECT_ERROR(sm_npy_load(device, "a.npy"), SM_ERROR_FORMAT, ".npz");
    test_close(device);
}

Test(npy, refuses_a_file_cut_anywhere) {
    sm_device *device = test_open("ref");
    REQUIRE_OK(sm_npy_save("a.npy", TENSOR(device, SM_I16, SM_DIMS(2), 1, 2)));
    for (off_t size = 131; size >= 0; size--) {
        cr_assert_eq(truncate("a.npy", size), 0);
        EXPECT_ERROR(sm_npy_load(device, "a.npy"), SM_ERROR_FORMAT,
                     "npy_load: \"a.npy\": the file is cut short");
    }
    test_close(device);
}

Test(npy, refuses_what_is_no_file) {
    sm_device *device = test_open("ref");
    cr_assert_eq(mkfifo("pipe", 0600), 0);
    EXPECT_ERROR(sm_npy_load(device, "pipe"), SM_ERROR_IO, "not a regular file");
    EXPECT_ERROR(sm_npy_load(device, "."), SM_ERROR_IO, "not a regular file");
    EXPECT_ERROR(sm_npy_load(device, "missing"), SM_ERROR_IO,
                 "\"missing\": cannot open the file: No such");
    EXPECT_ERROR(sm_npy_load(device, NULL), SM_ERROR_ARGUMENT, "the path is NULL");
    char long_name[2000] = "";
    memset(long_name, 'x', sizeof long_name - 1);
    EXPECT_ERROR(sm_npy_load(device, long_name), SM_ERROR_IO,
                 "x\": cannot open the file: File name too long");
    test_close(device);
}
