/* Fuzzes the safetensors reader: a file is refused with a clear error, or loads as tensors that
 * account for exactly the bytes after its header. Either way nothing stays on the device. */
#include "base/utf8.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

/* UTF-8, in which U+0000 is the bytes C0 80. */
static bool is_text(const char *text) {
    for (size_t length; *text; text += length)
        if ((length = strncmp(text, "\xc0\x80", 2) == 0 ? 2 : smi_utf8_length(text)) == 0)
            return false;
    return true;
}

static void require_tensors(const sm_safetensors *file, const uint8_t *data, size_t size) {
    uint64_t header_bytes;
    memcpy(&header_bytes, data, sizeof header_bytes);
    size_t data_bytes = size - sizeof header_bytes - header_bytes, total = 0;
    for (size_t index = 0; index < sm_safetensors_count(file); index++) {
        const char *name = sm_safetensors_name(file, index);
        FUZZ_REQUIRE(is_text(name));
        FUZZ_REQUIRE(index == 0 || strcmp(sm_safetensors_name(file, index - 1), name) < 0);
        sm_tensor tensor = sm_safetensors_tensor(file, name);
        size_t bytes;
        uint8_t *loaded = fuzz_read(tensor, &bytes);
        FUZZ_REQUIRE(sm_dtype_of(tensor) == SM_BOOL ||
                     memmem(data + size - data_bytes, data_bytes, loaded, bytes));
        total += bytes;
        free(loaded);
        sm_release(tensor);
    }
    FUZZ_REQUIRE(total == data_bytes);
}

static void require_metadata(const sm_safetensors *file) {
    const char *key;
    for (size_t index = 0; (key = sm_safetensors_key(file, index)); index++)
        FUZZ_REQUIRE(is_text(key) && is_text(sm_safetensors_metadata(file, key)));
}

static void load(const uint8_t *data, size_t size) {
    static sm_device *device;
    device = device ? device : fuzz_open("cpu");
    const char *path = fuzz_file(data, size);
    sm_safetensors *file;
    sm_status status = sm_safetensors_load(device, path, &file);
    if (status == SM_OK) {
        require_tensors(file, data, size);
        require_metadata(file);
    } else {
        fuzz_require_refusal(status, path);
        FUZZ_REQUIRE(!file);
    }
    sm_safetensors_destroy(file);
    FUZZ_REQUIRE(sm_counter(device, "bytes_in_use") == 0);
}

/* Most edits of a header change its length, so each input is also tried with that put right. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    load(data, size);
    const size_t start = sizeof(uint64_t);
    const uint8_t *brace = size > start ? memrchr(data + start, '}', size - start) : NULL;
    if (!brace)
        return 0;
    size_t end = (size_t)(brace - data) + 1;
    while (end < size && data[end] == ' ')
        end++;
    uint8_t *mended = malloc(size);
    FUZZ_REQUIRE(mended);
    memcpy(mended, data, size);
    memcpy(mended, &(uint64_t){end - start}, start);
    load(mended, size);
    free(mended);
    return 0;
}
