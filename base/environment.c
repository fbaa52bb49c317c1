/* Reading environment variables. */
#include "base/environment.h"

#include "base/error.h"
#include "base/os.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

const char *smi_environment_string(const char *name) {
    const char *value = smi_os_is_privileged() ? NULL : getenv(name);
    return value && *value ? value : NULL;
}

sm_status smi_environment_integer(const char *name, int64_t least, int64_t most, int64_t *value) {
    const char *text = smi_environment_string(name);
    if (!text)
        return SM_OK;
    char *end;
    errno = 0;
    long long parsed = strtoll(text, &end, 10);
    if (errno != 0 || *end != '\0' || parsed < least || parsed > most)
        return smi_fail(SM_ERROR_ARGUMENT,
                        "%s is \"%s\"; expected a whole number from %" PRId64 " to %" PRId64, name,
                        text, least, most);
    *value = parsed;
    return SM_OK;
}
