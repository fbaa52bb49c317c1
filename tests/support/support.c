/* The test devices, and the making and checking of tensors. */
#include "tests/support/support.h"

#include "ir/type.h"

#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char built_in_devices[] = "ref,cpu";

const char *test_device_name(size_t index) {
    static _Thread_local char name[64];
    const char *list = getenv("STEPMARK_TEST_DEVICES");
    if (!list || !*list)
        list = built_in_devices;
    for (; index > 0; index--) {
        list = strchr(list, ',');
        if (!list)
            return NULL;
        list++;
    }
    (void)snprintf(name, sizeof name, "%.*s", (int)strcspn(list, ","), list);
    return name;
}

static void load_backend(void) {
    const char *path = getenv("STEPMARK_TEST_BACKEND");
    if (!path || !*path)
        return;
    void *library = dlopen(path, RTLD_NOW);
    void *symbol = library ? dlsym(library, "stepmark_register_backend") : NULL;
    if (!symbol) {
        cr_assert_fail("STEPMARK_TEST_BACKEND: %s", dlerror());
        return;
    }
    sm_status (*register_backend)(void);
    memcpy(&register_backend, &symbol, sizeof symbol);
    REQUIRE_OK(register_backend());
}

sm_device *test_open(const char *name) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_backend);
    sm_device *device = NULL;
    REQUIRE_OK(sm_device_open(name, &device));
    return device;
}

void test_close(sm_device *device) {
    sm_device_close(device);
    sm_clear_error();
}

/* Room for `count` elements of any dtype. */
static void *allocate_elements(size_t count) {
    void *elements = calloc(count + 1, sizeof(double));
    if (!elements)
        abort();
    return elements;
}

static size_t shape_size(sm_dims shape) {
    return (size_t)smi_type_size((smi_type){SM_NO_DTYPE, (int)shape.count, shape.values});
}

sm_tensor test_tensor(sm_device *device, sm_dtype dtype, sm_dims shape, size_t count,
                      const double *values) {
    cr_assert_eq(count, shape_size(shape), "%zu values for a tensor of %zu", count,
                 shape_size(shape));
    char *data = allocate_elements(count);
    for (size_t i = 0; i < count; i++)
        smi_bits_store(dtype, data + i * sm_dtype_size(dtype),
                       smi_bits_from_double(dtype, values[i]));
    sm_tensor tensor = sm_from_host(device, dtype, shape, data);
    free(data);
    return tensor;
}

sm_tensor test_random_tensor(sm_device *device, sm_dtype dtype, sm_dims shape,
                             test_generator *generator, double low, double high) {
    size_t count = shape_size(shape);
    double *values = allocate_elements(count);
    for (size_t i = 0; i < count; i++)
        values[i] = test_uniform(generator, low, high);
    sm_tensor tensor = test_tensor(device, dtype, shape, count, values);
    free(values);
    return tensor;
}

sm_status test_try_read(sm_tensor tensor, size_t count, double *values) {
    sm_dtype dtype = sm_dtype_of(tensor);
    size_t width = sm_dtype_size(dtype);
    char *data = calloc(count + 1, sizeof(double));
    if (!data) /* as under a gate */
        return SM_ERROR_MEMORY;
    sm_status status = sm_read(tensor, data, count * width);
    for (size_t i = 0; i < count; i++)
        values[i] = width ? smi_bits_to_double(dtype, smi_bits_load(dtype, data + i * width)) : NAN;
    free(data);
    return status;
}

void test_read(sm_tensor tensor, size_t count, double *values) {
    REQUIRE_OK(test_try_read(tensor, count, values));
}

double test_item(sm_tensor tensor) {
    double value;
    test_read(tensor, 1, &value);
    return value;
}

bool test_close_to(double actual, double expected, double tolerance) {
    if (!isfinite(expected))
        return isnan(expected) ? isnan(actual) : actual == expected;
    return fabs(actual - expected) <= tolerance * fmax(1, fabs(expected));
}

static const char *device_name_of(sm_tensor tensor) {
    sm_device *device = sm_device_of(tensor);
    return device ? sm_device_name(device) : "no device";
}

void test_expect_values(test_place place, sm_tensor tensor, double tolerance, size_t count,
                        const double *expected) {
    double *actual = allocate_elements(count);
    if (test_try_read(tensor, count, actual) == SM_OK) {
        size_t i = 0;
        while (i < count && test_close_to(actual[i], expected[i], tolerance))
            i++;
        if (i < count)
            cr_expect_fail("%s:%d: on %s, element %zu is %.17g, expected %.17g", place.file,
                           place.line, device_name_of(tensor), i, actual[i], expected[i]);
    } else {
        cr_expect_fail("%s:%d: %s", place.file, place.line, sm_error_message());
    }
    free(actual);
}

void test_expect_same(test_place place, sm_tensor actual, sm_tensor expected, double tolerance) {
    if (sm_size(expected) < 0)
        test_require_ok(place, sm_check(expected));
    int64_t dims[SM_MAX_RANK];
    sm_dims shape = {sm_shape(expected, dims, SM_MAX_RANK), dims};
    test_expect_type(place, actual, sm_dtype_of(expected), shape);
    size_t count = shape_size(shape);
    double *values = allocate_elements(count);
    test_require_ok(place, test_try_read(expected, count, values));
    test_expect_values(place, actual, tolerance, count, values);
    free(values);
}

void test_expect_type(test_place place, sm_tensor tensor, sm_dtype dtype, sm_dims shape) {
    if (sm_size(tensor) < 0)
        test_require_ok(place, sm_check(tensor));
    int64_t dims[SM_MAX_RANK];
    smi_type actual = {sm_dtype_of(tensor), (int)sm_shape(tensor, dims, SM_MAX_RANK), dims};
    smi_type expected = {dtype, (int)shape.count, shape.values};
    cr_expect(smi_same_type(actual, expected), "%s:%d: the type is %s, expected %s", place.file,
              place.line, smi_type_name(actual).text, smi_type_name(expected).text);
}

void test_expect_status(test_place place, sm_status actual, sm_status expected, const char *text) {
    const char *message = actual == SM_OK ? "" : sm_error_message();
    cr_expect(actual == expected && strstr(message, text),
              "%s:%d: status %d \"%s\", expected status %d with \"%s\"", place.file, place.line,
              actual, message, expected, text);
    sm_clear_error();
}

void test_require_ok(test_place place, sm_status status) {
    if (status != SM_OK)
        cr_assert_fail("%s:%d: status %d: %s", place.file, place.line, status, sm_error_message());
}
