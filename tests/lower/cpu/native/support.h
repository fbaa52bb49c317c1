/* What the tests of native kernels share. */
#ifndef TESTS_LOWER_CPU_NATIVE_SUPPORT_H
#define TESTS_LOWER_CPU_NATIVE_SUPPORT_H

#include <criterion/criterion.h>
#include <stdlib.h>
#include <stepmark/native.h>
#include <string.h>
#include <unistd.h>

/* The system's compiler, unless the tests were started with STEPMARK_CC naming another. */
static inline void test_native_switch_on(void) {
    const char *name = getenv("STEPMARK_CC");
    if (name && strcmp(name, "off") == 0)
        unsetenv("STEPMARK_CC");
}

/* The same, with the working folder for a disk cache. */
static inline void test_native_use_cache_here(void) {
    char folder[4096];
    cr_assert(getcwd(folder, sizeof folder));
    setenv("STEPMARK_CACHE_DIR", folder, true);
    unsetenv("STEPMARK_CACHE_MIB");
    test_native_switch_on();
}

static inline sm_native_info test_native_info(void) {
    sm_native_info info = {sizeof info};
    cr_assert_eq(sm_native_describe(&info), SM_OK);
    return info;
}

/* Waits for the kernels of all that has run, none of which may fail to build. */
static inline void test_native_build(void) {
    sm_native_wait();
    sm_native_info info = test_native_info();
    cr_assert_str_empty(info.reason, "%s", info.reason);
}

#endif
