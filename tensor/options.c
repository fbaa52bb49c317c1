/* Option structs: their size field, their defaults and their ranges. */
#include "tensor/options.h"

#include "base/sized.h"

#include <math.h>
#include <string.h>

bool smi_options_read(smi_builder *builder, void *copy, size_t size, const void *options) {
    memset(copy, 0, size);
    return builder->status == SM_OK &&
           smi_build_try(builder, smi_sized_read(copy, size, options, "options"));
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
