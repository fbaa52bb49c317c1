/* A row of the table of cases, which is cases.def. */
#ifndef TESTS_CONFORMANCE_CASES_H
#define TESTS_CONFORMANCE_CASES_H

#include "ir/dtype.h"

enum { CASE_OPERANDS = 4 };

/* Holds every 64-bit integer, signed or not. */
__extension__ typedef __int128 wide_integer;

typedef struct {
    const char *file;
    int line;
    const char *text; /* of the expression */
    sm_tensor (*evaluate)(sm_device *device, const sm_tensor *operands);
    uint64_t ulps;
    bool smooth; /* its gradient is checked against finite differences */

    /* A row with literal operands gives `result`, or fails with `status` and `message`, or both. */
    const char *operands[CASE_OPERANDS];
    const char *result;
    sm_status status;
    const char *message;

    /* A row with an oracle runs on every float, or every integer, dtype. */
    long double (*real)(long double a, long double b);
    wide_integer (*whole)(wide_integer a, wide_integer b);
    int arity;
    double low, high; /* where a float function is smooth and most used */
    bool gives_bool;
} conformance_case;

extern const conformance_case conformance_cases[];
extern const size_t conformance_case_count;

#endif
