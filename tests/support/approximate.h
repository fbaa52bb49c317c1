/* The primitives whose last bits are each back end's own. */
#ifndef TESTS_SUPPORT_APPROXIMATE_H
#define TESTS_SUPPORT_APPROXIMATE_H

#include "ir/op.h"

static inline bool test_is_approximate(smi_op op) {
    return (op >= SMI_OP_EXP && op <= SMI_OP_ERF) || op == SMI_OP_POW || op == SMI_OP_ATAN2;
}

#endif
