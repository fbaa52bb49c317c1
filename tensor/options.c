/* Option structs: their size field, their defaults and their ranges. */
#include "tensor/options.h"

#include <math.h>
#include <string.h>

/* Far above any struct, so that a size that was never set is refused and not read through. */
enum { MAX_OPTION_BYTES = 1024 };

bool smi_options_read(smi_builder *builder, void *copy, size_t size, const void *options) {
    memset(copy, 0, size);
    if (!options)
        return builder->status == SM_OK;
    size_t given;
    memcpy(&given, options, sizeof given);
    if (given < sizeof given || given > MAX_OPTION_BYTES)
        return smi_build_fail(builder, SM_ERROR_ARGUMENT,
                              "options.size is %zu; expected the size of the struct, %zu", given,
                              size);
    for (size_t offset = size; offset < given; offset++)
        if (((const unsigned char *)options)[offset] != 0)
            return smi_build_fail(builder, SM_ERROR_UNSUPPORTED,
                                  "the options set a field that this release does not have");
    memcpy(copy, options, SMI_MIN(given, size));
    return builder->status == SM_OK;
}

double smi_option_number(double given, double fallback) {
    if (given == SM_OPTION_ZERO)
        return 0;
    return given == 0 ? fallback : given;
}

bool smi_option_check(smi_builder *builder, const char *name, double value, double most) {
    if (!isfinite(value) || value < 0)
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "%s must be finite and not negative, got %g",
                       name, value);
    else if (value > most)
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "%s must be at most %g, got %g", name, most,
                       value);
    return builder->status == SM_OK;
}
