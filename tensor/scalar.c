/* Numbers from the user, as tensors of rank 0. */
#include "device_arena/api/call.h"
#include "tensor/ops/compose.h"

#include <inttypes.h>
#include <math.h>
#include <stepmark/tensor.h>

static bool holds(sm_dtype dtype, double value) {
    /* The greatest 64-bit integers round up as doubles, so the bound is the first value too large.
     */
    int bits = 8 * (int)sm_dtype_size(dtype) - smi_dtype_in(dtype, SMI_SIGNED);
    return value == floor(value) && value >= smi_bits_to_double(dtype, smi_bits_lowest(dtype)) &&
           value < ldexp(1, bits);
}

smi_node *smi_number(smi_builder *builder, sm_dtype dtype, double value) {
    if (builder->status != SM_OK ||
        !smi_build_try(builder, smi_dtype_require(dtype, SMI_ANY_DTYPE)))
        return NULL;
    if (smi_dtype_in(dtype, SMI_INTEGER) && !holds(dtype, value))
        return smi_build_fail(builder, SM_ERROR_ARGUMENT,
                              "got %.17g; expected a whole number in the range of %s", value,
                              sm_dtype_name(dtype));
    return smi_scalar(builder, dtype, smi_bits_from_double(dtype, value), SMI_ROLE_USER);
}

sm_tensor sm_scalar(sm_device *device, sm_dtype dtype, double value) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "scalar");
    smi_call_device(&call, device);
    return smi_call_return(&call, smi_number(builder, dtype, value));
}

sm_tensor sm_scalar_int(sm_device *device, sm_dtype dtype, int64_t value) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "scalar_int");
    if (!smi_call_device(&call, device) ||
        !smi_build_try(builder, smi_dtype_require(dtype, SMI_ANY_DTYPE)))
        return smi_call_return(&call, NULL);
    if (smi_dtype_in(dtype, SMI_INTEGER) && sm_dtype_size(dtype) < sizeof value &&
        !holds(dtype, (double)value))
        smi_build_fail(builder, SM_ERROR_ARGUMENT,
                       "got %" PRId64 "; expected a number in the range of %s", value,
                       sm_dtype_name(dtype));
    uint64_t bits = smi_bits_from_integer(dtype, value);
    return smi_call_return(&call, smi_scalar(builder, dtype, bits, SMI_ROLE_USER));
}
