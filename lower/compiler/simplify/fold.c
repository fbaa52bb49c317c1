/* Constant folding. It calls the routines that the CPU runs, so no op's meaning is repeated here.
 */
#include "lower/compiler/simplify/fold.h"

#include "lower/math/elementwise.h"

#include <math.h>

/* Runs a routine on one element. A routine takes whole groups, so the rest of each is zeros. */
static uint64_t apply(smi_op op, sm_dtype from, sm_dtype to, const uint64_t operands[3]) {
    uint64_t groups[4][SMI_GROUP] = {{0}, {operands[0]}, {operands[1]}, {operands[2]}};
    char *places[] = {(char *)groups[0], (char *)groups[1], (char *)groups[2], (char *)groups[3]};
    smi_elementwise *routine = smi_elementwise_find(SMI_ISA_baseline, op, from, to);
    routine(&(smi_operands){.result = 0, .sources = {1, 2, 3}}, places, 1);
    return smi_bits_load(to == SMI_STICKY_F32 ? SM_F32 : to, groups[0]);
}

static uint64_t convert(uint64_t bits, sm_dtype from, sm_dtype to) {
    while (from != to) {
        sm_dtype next = smi_conversion_next(SMI_ISA_baseline, from, to);
        bits = apply(SMI_OP_CONVERT, from, next, (uint64_t[3]){bits});
        from = next;
    }
    return bits;
}

static bool is_nan(sm_dtype dtype, uint64_t bits) {
    return isnan(smi_bits_to_double(dtype, bits));
}

bool smi_fold(smi_op op, sm_dtype from, sm_dtype to, const uint64_t operands[3], uint64_t *result) {
    if (op == SMI_OP_BITCAST) {
        *result = operands[0];
        return true;
    }
    if (!smi_ops[op].is_exact)
        return false;
    uint64_t computed[3] = {0};
    for (int i = 0; i < smi_ops[op].arity; i++) {
        if (is_nan(from, operands[i]))
            return false;
        computed[i] = convert(operands[i], from, smi_computed_dtype(from));
    }
    from = smi_computed_dtype(from);
    if (op != SMI_OP_CONVERT) {
        computed[0] = apply(op, from, smi_computed_dtype(to), computed);
        from = smi_computed_dtype(to);
    }
    *result = convert(computed[0], from, to);
    return !is_nan(to, *result);
}
