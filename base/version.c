/* The version, which the build supplies. */
#include <stepmark/core.h>

const char *sm_version(void) {
    return SMI_VERSION;
}
