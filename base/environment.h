/* Settings from environment variables. A bad value is an error, and an empty one is no value.
 * A process with more privileges than its user has none, since some of them name files. */
#ifndef SMI_BASE_ENVIRONMENT_H
#define SMI_BASE_ENVIRONMENT_H

#include <stepmark/core.h>

/* The variable's value, or NULL. */
const char *smi_environment_string(const char *name);

/* Leaves `*value` alone if the variable has no value. A switch is an integer from 0 to 1. */
sm_status smi_environment_integer(const char *name, int64_t least, int64_t most, int64_t *value);

#endif
