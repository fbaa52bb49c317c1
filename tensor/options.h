/* Reads a user's option struct inside a call. */
#ifndef SMI_TENSOR_OPTIONS_H
#define SMI_TENSOR_OPTIONS_H

#include "ir/build.h"

/* Copies `options`, which may be NULL, or shorter or longer than this release's struct, to the
 * `size` bytes at `copy`. Fields that it lacks are zeroed. False after a failure. */
bool smi_options_read(smi_builder *builder, void *copy, size_t size, const void *options);

/* A number's value: `fallback` for 0, and 0 for SM_OPTION_ZERO. */
double smi_option_number(double given, double fallback);

/* Checks that a number is finite and lies in [0, most]. False after a failure. */
bool smi_option_check(smi_builder *builder, const char *name, double value, double most);

#endif
