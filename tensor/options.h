/* Reads a user's option struct inside a call. */
#ifndef SMI_TENSOR_OPTIONS_H
#define SMI_TENSOR_OPTIONS_H

#include "ir/build.h"

/* Copies `options` to the `size` bytes at `copy`, or zeroes those for NULL. False after a failure.
 */
bool smi_options_read(smi_builder *builder, void *copy, size_t size, const void *options);

/* A setting's value, or `fallback` if it is not set. */
double smi_setting(smi_builder *builder, sm_setting setting, double fallback);

/* Checks that a number is finite and lies in [0, most]. False after a failure. */
bool smi_option_check(smi_builder *builder, const char *name, double value, double most);

#endif
