/* Fuzzes the .npy reader: a file is refused with a clear error, or loads as the bytes that
 * follow its header. */
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

/* After 8 bytes of signature and version comes the header's length, in 2 bytes or in 4. */
static size_t find_elements(const uint8_t *data) {
    size_t width = data[6] == 1 ? 2 : 4;
    uint32_t length = 0;
    memcpy(&length, data + 8, width);
    return 8 + width + length;
}

/* The byte order and the order of the axes only move bytes about. */
static void require_same_bytes(sm_tensor tensor, const uint8_t *data, size_t size) {
    size_t bytes;
    uint8_t *loaded = fuzz_read(tensor, &bytes);
    size_t start = find_elements(data);
    FUZZ_REQUIRE(start + bytes <= size);
    bool is_bool = sm_dtype_of(tensor) == SM_BOOL;
    int surplus[UINT8_MAX + 1] = {0};
    for (size_t at = 0; at < bytes; at++) {
        uint8_t stored = data[start + at];
        surplus[is_bool ? stored != 0 : stored]++;
    }
    for (size_t at = 0; at < bytes; at++)
        FUZZ_REQUIRE(surplus[loaded[at]]-- > 0);
    free(loaded);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static sm_device *device;
    device = device ? device : fuzz_open("cpu");
    const char *path = fuzz_file(data, size);
    sm_tensor tensor = sm_npy_load(device, path);
    sm_status status = sm_check(tensor);
    if (status == SM_OK)
        require_same_bytes(tensor, data, size);
    else
        fuzz_require_refusal(status, path);
    FUZZ_REQUIRE(sm_mark_step(device) == SM_OK && sm_live_tensors(device, NULL, 0) == 0);
    return 0;
}
