/* Vulkan lets a driver take subnormal numbers for zero. On a device that does, and on no other, the
 * conformance table and the random graphs leave out the values that this affects. */
#ifndef TESTS_SUPPORT_SUBNORMALS_H
#define TESTS_SUPPORT_SUBNORMALS_H

#include "ir/dtype.h"
#include "tests/support/support.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static inline bool test_flushes_subnormals(const char *name) {
    if (strncmp(name, "vulkan", strlen("vulkan")) != 0)
        return false;
    sm_device *device = test_open(name);
    sm_tensor least = TENSOR(device, SM_F32, SM_DIMS(1), FLT_TRUE_MIN);
    bool flushes = test_item(sm_add(least, least)) == 0;
    test_close(device);
    if (flushes)
        (void)fprintf(stderr, "%s flushes subnormal numbers, so they are left out\n", name);
    return flushes;
}

/* In the dtype that it is computed in. */
static inline bool test_is_subnormal(sm_dtype dtype, uint64_t bits) {
    double size = smi_dtype_in(dtype, SMI_FLOAT) ? fabs(smi_bits_to_double(dtype, bits)) : 0;
    return size > 0 && size < (dtype == SM_F64 ? DBL_MIN : FLT_MIN);
}

#endif
