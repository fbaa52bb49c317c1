/* Keeps the tests from starting compilers and from writing to the user's cache folder. Those that
 * test either set the variables again. */
#include <stdbool.h>
#include <stdlib.h>

__attribute__((constructor)) static void set_defaults(void) {
    setenv("STEPMARK_CC", "off", false);
    setenv("STEPMARK_CACHE_MIB", "0", false);
}
