/* A registered back end that does what a test says, and then what "ref" does. */
#ifndef TESTS_SUPPORT_WRAPPED_H
#define TESTS_SUPPORT_WRAPPED_H

#include <stepmark/backend.h>

/* Each may be NULL. A status other than SM_OK fails the call. */
typedef struct {
    sm_status (*before_compile)(void);
    sm_status (*before_execute)(sm_execution *execution);
} test_hooks;

/* Registers it as "wrapped" and opens it; once in a test. Its memory is not the host's: only its
 * own callbacks can make an address of a buffer. */
sm_device *test_open_wrapped(test_hooks given);

#endif
