/* Option structs: their size field, their defaults and their ranges. */
#include "tensor/options.h"

#include "base/sized.h"

#include <math.h>
#include <string.h>

bool smi_options_read(smi_builder *builder, void *copy, size_t size, const void *options) {
    memset(copy, 0, size);
    size_t given = options ? *(const size_t *)options : size;
    /* A shorter struct has its fields in other places, so none of them can be trusted. */
    if (given < size)
        smi_build_fail(builder, SM_ERROR_ARGUMENT,
                       "options.size is %zu; expected %zu: set it to the size of the struct, and "
                       "build against this release's headers",
                       given, size);
    return builder->status == SM_OK &&
           smi_build_try(builder, smi_sized_read(copy, size, options, "options"));
}

double smi_setting(smi_builder *builder, sm_setting setting, double fallback) {
    if (!setting.name && setting.value != 0)
        smi_build_fail(builder, SM_ERROR_ARGUMENT,
                       "a setting among the options holds %g, but was not written with SM_SET",
                       setting.value);
    return setting.name ? setting.value : fallback;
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
