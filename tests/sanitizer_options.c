/* Makes a sanitizer's finding fail the run. Criterion ignores the exit status of a test that has
 * already passed, which is how a leak is reported, but it does not ignore a signal. */
#include <stepmark/core.h>

SM_API const char *__asan_default_options(void);
SM_API const char *__lsan_default_suppressions(void);
SM_API const char *__ubsan_default_options(void);

const char *__asan_default_options(void) {
    /* Tests ask for absurd sizes, and expect the library to report that malloc refused. */
    return "abort_on_error=1:allocator_may_return_null=1";
}

/* Vulkan's validation layer leaks, and is unloaded before that is found, so it cannot be named.
 * Stepmark has no C++, and the layer itself reports any Vulkan object that Stepmark leaks. */
const char *__lsan_default_suppressions(void) {
    return "leak:libstdc++.so";
}

const char *__ubsan_default_options(void) {
    return "halt_on_error=1:abort_on_error=1:print_stacktrace=1";
}
