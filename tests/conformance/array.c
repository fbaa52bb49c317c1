/* Parsing, moving and comparing host arrays. */
#include "tests/conformance/array.h"

#include "tests/support/support.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static sm_dtype parse_dtype(const char *text, size_t length) {
    for (sm_dtype dtype = SM_BOOL; dtype <= SM_F64; dtype++)
        if (strlen(sm_dtype_name(dtype)) == length && !strncmp(text, sm_dtype_name(dtype), length))
            return dtype;
    return SM_NO_DTYPE;
}

static uint64_t parse_element(sm_dtype dtype, const char *text, char **end) {
    if (smi_dtype_in(dtype, SMI_FLOAT))
        return smi_bits_from_double(dtype, strtod(text, end));
    return smi_bits_from_integer(dtype, (int64_t)strtoull(text, end, 10));
}

void array_parse(const char *text, host_array *array) {
    char *cursor = strchr(text, '[');
    array->dtype = parse_dtype(text, (size_t)(cursor - text));
    array->rank = 0;
    cursor += cursor[1] == ']';
    while (*cursor != ']')
        array->dims[array->rank++] = strtoll(cursor + 1, &cursor, 10);
    cursor++;

    bool sound = array->dtype != SM_NO_DTYPE && array_size(array) <= ARRAY_CAPACITY;
    bool counts = *cursor == '\0';
    for (size_t i = 0; sound && i < array_size(array); i++) {
        const char *start = cursor;
        array->bits[i] = counts ? smi_bits_from_integer(array->dtype, (int64_t)i)
                                : parse_element(array->dtype, start, &cursor);
        sound = counts || cursor != start;
    }
    if (!sound || *cursor != '\0')
        cr_assert_fail("\"%s\" is malformed", text);
}

sm_tensor array_upload(sm_device *device, const host_array *array) {
    char data[sizeof array->bits];
    for (size_t i = 0; i < array_size(array); i++)
        smi_bits_store(array->dtype, data + i * sm_dtype_size(array->dtype), array->bits[i]);
    return sm_from_host(device, array->dtype, (sm_dims){(size_t)array->rank, array->dims}, data);
}

sm_status array_download(sm_tensor tensor, host_array *array) {
    array->dtype = sm_dtype_of(tensor);
    array->rank = (int)sm_shape(tensor, array->dims, SM_MAX_RANK);
    if (array->dtype == SM_NO_DTYPE)
        return sm_check(tensor);
    if (array_size(array) > ARRAY_CAPACITY)
        cr_assert_fail("%s is too large for a case", smi_type_name(array_type(array)).text);
    char data[sizeof array->bits] = {0};
    sm_status status = sm_read(tensor, data, smi_type_bytes(array_type(array)));
    for (size_t i = 0; i < array_size(array); i++)
        array->bits[i] = smi_bits_load(array->dtype, data + i * sm_dtype_size(array->dtype));
    return status;
}

static bool matches(sm_dtype dtype, uint64_t actual, uint64_t expected, uint64_t ulps) {
    if (!smi_dtype_in(dtype, SMI_FLOAT))
        return actual == expected;
    double got = smi_bits_to_double(dtype, actual), wanted = smi_bits_to_double(dtype, expected);
    if (isnan(got) || isnan(wanted))
        return isnan(got) && isnan(wanted);
    uint64_t distance = actual > expected ? actual - expected : expected - actual;
    return distance <= (isinf(got) || isinf(wanted) ? 0 : ulps);
}

size_t array_mismatch(const host_array *actual, const host_array *expected, uint64_t ulps) {
    size_t i = 0;
    while (i < array_size(expected) &&
           matches(expected->dtype, actual->bits[i], expected->bits[i], ulps))
        i++;
    return i;
}
