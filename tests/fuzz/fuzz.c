/* What the fuzz targets share. */
#include "tests/fuzz/fuzz.h"

#include "base/text.h"
#include "ir/dtype.h"
#include "tests/support/heap.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* No input of a few kilobytes has a use for more. It is refused as if memory had run out. */
enum { MOST_BYTES_AT_ONCE = 64 << 20 };

static bool is_modest(size_t bytes) {
    return bytes <= MOST_BYTES_AT_ONCE;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the signature is libFuzzer's. */
int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    setenv("STEPMARK_THREADS", "1", false);
    setenv("STEPMARK_PROGRAM_CACHE", "4", false); /* so that a short input meets eviction */
    test_set_gate(is_modest);
    return 0;
}

void fuzz_fail(const char *file, int line, const char *claim) {
    fprintf(stderr, "%s:%d: expected %s\nthe last error: %s\n", file, line, claim,
            sm_error_message());
    abort();
}

sm_device *fuzz_open(const char *name) {
    sm_device *device;
    FUZZ_REQUIRE(sm_device_open(name, &device) == SM_OK);
    return device;
}

const char *fuzz_file(const uint8_t *data, size_t size) {
    static int descriptor = -1;
    static char path[32];
    if (descriptor < 0) {
        descriptor = memfd_create("input", MFD_CLOEXEC);
        snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    }
    FUZZ_REQUIRE(pwrite(descriptor, data, size, 0) == (ssize_t)size);
    FUZZ_REQUIRE(ftruncate(descriptor, (off_t)size) == 0);
    return path;
}

bool fuzz_is_utf8(const char *text) {
    for (size_t length; *text; text += length)
        if ((length = smi_utf8_length(text)) == 0)
            return false;
    return true;
}

void fuzz_require_refusal(sm_status status, const char *place) {
    const char *message = sm_error_message();
    FUZZ_REQUIRE(status == SM_ERROR_FORMAT || status == SM_ERROR_LIMIT ||
                 status == SM_ERROR_UNSUPPORTED);
    FUZZ_REQUIRE(strstr(message, place));
    FUZZ_REQUIRE(fuzz_is_utf8(message) && !strpbrk(message, "\n\r\033"));
    sm_clear_error();
}

uint8_t *fuzz_read(sm_tensor tensor, size_t *bytes) {
    *bytes = (size_t)sm_size(tensor) * sm_dtype_size(sm_dtype_of(tensor));
    uint8_t *data = malloc(SMI_MAX(*bytes, 1));
    FUZZ_REQUIRE(data);
    sm_status status = sm_read(tensor, data, *bytes);
    FUZZ_REQUIRE(status == SM_OK || status == SM_ERROR_INDEX);
    sm_clear_error();
    return data;
}

uint64_t fuzz_digest(sm_dtype dtype, const void *data, size_t bytes) {
    uint64_t digest = bytes;
    for (size_t at = 0; at < bytes; at += sm_dtype_size(dtype)) {
        uint64_t bits = smi_bits_load(dtype, (const char *)data + at);
        FUZZ_REQUIRE(dtype != SM_BOOL || bits <= 1);
        if (isnan(smi_bits_to_double(dtype, bits)))
            bits = UINT64_MAX;
        digest = (digest ^ bits) * UINT64_C(0x9e3779b97f4a7c15);
        digest ^= digest >> 32;
    }
    return digest;
}
