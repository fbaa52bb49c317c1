/* What the fuzz targets share. Each target is one LLVMFuzzerTestOneInput, and a finding is a crash,
 * a sanitizer's report, a leak, a hang, or a failed FUZZ_REQUIRE. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include <stepmark/stepmark.h>

/* What libFuzzer calls. */
int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

_Noreturn void fuzz_fail(const char *file, int line, const char *claim);
#define FUZZ_REQUIRE(claim) ((claim) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #claim))

sm_device *fuzz_open(const char *name);

/* The path of a file that holds these bytes until the next call. */
const char *fuzz_file(const uint8_t *data, size_t size);

bool fuzz_is_utf8(const char *text);

/* Requires that a reader turned its input down as bad input, in one line of text that contains
 * `place`. Clears the pending error. */
void fuzz_require_refusal(sm_status status, const char *place);

/* Reads a tensor, for the caller to free. `*bytes` is its size. */
uint8_t *fuzz_read(sm_tensor tensor, size_t *bytes);

/* A digest of an array's elements, in which all NaNs are alike. */
uint64_t fuzz_digest(sm_dtype dtype, const void *data, size_t bytes);

#endif
