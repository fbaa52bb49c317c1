/* Arrays on the host, as the table of cases writes them and as results are compared. */
#ifndef TESTS_CONFORMANCE_ARRAY_H
#define TESTS_CONFORMANCE_ARRAY_H

#include "ir/type.h"

enum { ARRAY_CAPACITY = 1024 };

typedef struct {
    sm_dtype dtype;
    int rank;
    int64_t dims[SM_MAX_RANK];
    uint64_t bits[ARRAY_CAPACITY];
} host_array;

static inline smi_type array_type(const host_array *array) {
    return (smi_type){array->dtype, array->rank, array->dims};
}

static inline size_t array_size(const host_array *array) {
    return (size_t)smi_type_size(array_type(array));
}

static inline double array_get(const host_array *array, size_t index) {
    return smi_bits_to_double(array->dtype, array->bits[index]);
}

static inline void array_set(host_array *array, size_t index, double value) {
    array->bits[index] = smi_bits_from_double(array->dtype, value);
}

/* From a text such as "f32[2,2] 1 -0 inf nan". With no values, the elements count up from 0. */
void array_parse(const char *text, host_array *array);

sm_tensor array_upload(sm_device *device, const host_array *array);
sm_status array_download(sm_tensor tensor, host_array *array);

/* The first element that differs, or the size if none does. Floats may be `ulps` apart, but zeros
 * must agree in sign, and NaN and the infinities match only themselves. */
size_t array_mismatch(const host_array *actual, const host_array *expected, uint64_t ulps);

#endif
