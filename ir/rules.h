/* The shape and dtype rule of each op. Tracing and the verifier both go through these. */
#ifndef SMI_IR_RULES_H
#define SMI_IR_RULES_H

#include "ir/op.h"
#include "ir/type.h"

/* One use of an op. */
typedef struct {
    smi_op op;
    smi_type result;
    size_t operand_count;
    const smi_type *operands;
    int attribute_count;
    const int64_t *attributes;
    const smi_type *results; /* if `result` is a tuple, the types in it */
} smi_signature;

/* Checks everything but the operands' own types, which must be valid. */
sm_status smi_rules_check(const smi_signature *use);

struct smi_graph;

/* The rest of the rule of an op that takes bodies. They must be sound themselves. */
sm_status smi_rules_check_bodies(const smi_signature *use, const struct smi_graph *const *bodies);

#endif
