/* Drawing a script's arguments, and noting what it sees. */
#include "tests/fuzz/script.h"

#include "base/compiler.h"
#include "device_arena/api/error_tensor.h"
#include "ir/dtype.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Bytes from here on stand for the unusual. */
enum { RARE = 240 };

unsigned fuzz_draw(fuzz_script *script, unsigned bound) {
    return script->place.at < script->place.end ? *script->place.at++ % bound : 0;
}

static int64_t draw_extreme(unsigned byte) {
    static const int64_t extremes[256 - RARE] = {
        0,         -1,        -9,        8,         17,        64,        255,       16385,
        INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN, 1LL << 24, 1LL << 32, 1LL << 47, 1LL << 62};
    return extremes[byte - RARE];
}

int64_t fuzz_integer(fuzz_script *script) {
    static const int64_t usual[] = {3, 1, 2, 3, 3, 4, 0, -1};
    unsigned byte = fuzz_draw(script, 256);
    return byte < RARE ? usual[byte % SMI_COUNT(usual)] : draw_extreme(byte);
}

int64_t fuzz_axis(fuzz_script *script) {
    static const int64_t usual[] = {0, -1, 0, 1, -1, -2, 2, 3};
    unsigned byte = fuzz_draw(script, 256);
    return byte < RARE ? usual[byte % SMI_COUNT(usual)] : draw_extreme(byte);
}

double fuzz_real(fuzz_script *script) {
    static const double extremes[] = {NAN, INFINITY, -INFINITY, -0.0, 1e300, -1e30, 1e-310, 0x1p63};
    unsigned byte = fuzz_draw(script, 256);
    return byte < RARE ? (double)(byte % 8) * (byte & 8    ? -0.25
                                               : byte & 16 ? 0.125
                                                           : 1)
                       : extremes[byte % SMI_COUNT(extremes)];
}

sm_dtype fuzz_dtype(fuzz_script *script) {
    unsigned choice = fuzz_draw(script, 48);
    return choice < 32 ? SM_F32 : (sm_dtype)(choice - 32);
}

sm_device *fuzz_device(fuzz_script *script) {
    unsigned byte = fuzz_draw(script, 256);
    return byte < RARE ? script->device : byte % 2 ? script->second : NULL;
}

sm_tensor fuzz_tensor(fuzz_script *script) {
    unsigned byte = fuzz_draw(script, 256);
    sm_tensor tensor = script->place.slots[(script->place.newest - byte) % FUZZ_SLOTS];
    if (byte >= RARE + FUZZ_SLOTS)
        tensor.id = byte % 2 ? 0 : UINT64_MAX / byte;
    return tensor;
}

static sm_dims draw_list(fuzz_script *script, int64_t (*draw)(fuzz_script *), size_t usual,
                         int64_t *values) {
    unsigned byte = fuzz_draw(script, 256);
    if (byte >= RARE + FUZZ_MOST_VALUES)
        return byte % 2 ? SM_ALL_AXES : (sm_dims){1, NULL};
    size_t count = byte >= RARE ? byte - RARE : byte % 2 ? byte / 2 % 5 : usual;
    for (size_t i = 0; i < count; i++)
        values[i] = draw(script);
    return (sm_dims){count, values};
}

sm_dims fuzz_integers(fuzz_script *script, int64_t *values) {
    return draw_list(script, fuzz_integer, 2, values);
}

sm_dims fuzz_axes(fuzz_script *script, int64_t *values) {
    return draw_list(script, fuzz_axis, 1, values);
}

size_t fuzz_tensors(fuzz_script *script, sm_tensor *values) {
    size_t count = (1 + fuzz_draw(script, 256)) % 4;
    for (size_t i = 0; i < FUZZ_MOST_VALUES; i++)
        values[i] = i < count ? fuzz_tensor(script) : values[0];
    return count;
}

/* A tensor over a copy of exactly its size, so that the sanitizers see a read past its end, a use
 * after it is given back, and a copy that never is. */
static sm_tensor lend(sm_device *device, sm_dtype dtype, sm_dims shape, const void *data,
                      size_t bytes) {
    void *copy = malloc(bytes);
    FUZZ_REQUIRE(copy);
    memcpy(copy, data, bytes);
    sm_tensor tensor = sm_from_memory(device, dtype, shape, copy, free, copy);
    if (smi_is_error_tensor(tensor))
        free(copy);
    return tensor;
}

sm_tensor fuzz_data(fuzz_script *script, unsigned variation) {
    sm_dtype dtype = fuzz_dtype(script);
    sm_dims shape = FUZZ_INTEGERS(script);
    double size = 1;
    for (size_t axis = 0; shape.values && axis < shape.count; axis++)
        size *= (double)shape.values[axis];
    uint64_t data[FUZZ_MOST_ELEMENTS];
    bool fits = size <= FUZZ_MOST_ELEMENTS && sm_dtype_size(dtype) > 0;
    variation += fuzz_draw(script, 256);
    for (unsigned at = 0; fits && at < size; at++)
        smi_bits_store(dtype, (char *)data + at * sm_dtype_size(dtype),
                       smi_bits_from_integer(dtype, (int64_t)((at * at + variation) % 5) - 2));
    if (fits && size >= 1 && variation % 4 == 3)
        return lend(fuzz_device(script), dtype, shape, data, (size_t)size * sm_dtype_size(dtype));
    return sm_from_host(fuzz_device(script), dtype, shape, fits ? data : NULL);
}

uint64_t fuzz_type_of(sm_tensor tensor) {
    int64_t lengths[SM_MAX_RANK];
    size_t rank = sm_shape(tensor, lengths, SM_MAX_RANK);
    return fuzz_digest(SM_I64, lengths, rank * sizeof *lengths) + sm_dtype_of(tensor);
}

void fuzz_store(fuzz_script *script, sm_tensor result) {
    fuzz_see(script, fuzz_type_of(result));
    if (sm_size(result) > FUZZ_MOST_ELEMENTS)
        sm_release(result);
    /* Most failures leave the slots alone, or these would soon hold nothing else. */
    if (!fuzz_see_status(script, sm_check(result)) && fuzz_draw(script, 256) < RARE)
        return;
    script->place.slots[++script->place.newest % FUZZ_SLOTS] = result;
}

void fuzz_see(fuzz_script *script, uint64_t fact) {
    FUZZ_REQUIRE(!script->is_comparable || smi_vector_push(&script->seen, fact));
}

bool fuzz_see_status(fuzz_script *script, sm_status status) {
    FUZZ_REQUIRE(status != SM_ERROR_INTERNAL && status != SM_ERROR_BACKEND);
    FUZZ_REQUIRE(status == SM_OK || *sm_error_message());
    /* A back end need not meet a bad index whose element nothing uses. */
    if (status == SM_ERROR_INDEX)
        status = SM_OK;
    fuzz_see(script, status);
    return status == SM_OK;
}

void fuzz_may_differ(fuzz_script *script, unsigned twins) {
    script->is_comparable &= !(script->twin & twins);
}
