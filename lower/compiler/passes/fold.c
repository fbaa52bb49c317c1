/* Constant folding. Floats go through double, which has over twice the digits of f32, so rounding
 * its sum, product, quotient or root to f32 gives what f32 arithmetic does. */
#include "lower/compiler/passes/fold.h"

#include <math.h>

static bool float_arithmetic(smi_op op, double a, double b, double *value) {
    if (op == SMI_OP_NEGATE)
        *value = -a;
    else if (op == SMI_OP_ABS)
        *value = fabs(a);
    else if (op == SMI_OP_FLOOR)
        *value = floor(a);
    else if (op == SMI_OP_SQRT)
        *value = sqrt(a);
    else if (op == SMI_OP_ADD)
        *value = a + b;
    else if (op == SMI_OP_SUBTRACT)
        *value = a - b;
    else if (op == SMI_OP_MULTIPLY)
        *value = a * b;
    else if (op == SMI_OP_DIVIDE)
        *value = a / b;
    else
        return false;
    return !isnan(*value);
}

/* `order` is negative, zero or positive as the first operand is less, equal or greater. */
static bool comparison(smi_op op, int order, uint64_t *result) {
    *result = (order < 0 && op != SMI_OP_EQUAL) || (order == 0 && op != SMI_OP_LESS);
    return op == SMI_OP_EQUAL || op == SMI_OP_LESS || op == SMI_OP_LESS_EQUAL;
}

static bool fold_floats(smi_op op, sm_dtype from, sm_dtype to, const uint64_t operands[2],
                        uint64_t *result) {
    double a = smi_bits_to_double(from, operands[0]);
    double b = smi_bits_to_double(from, operands[1]);
    if (isnan(a) || isnan(b))
        return false;
    double value = a;
    if (op != SMI_OP_CONVERT) {
        if (!float_arithmetic(op, a, b, &value))
            return comparison(op, (a > b) - (a < b), result);
        if (from != SM_F64)
            value = smi_bits_to_double(SM_F32, smi_bits_from_double(SM_F32, value));
    }
    *result = smi_bits_from_double(to, value);
    return true;
}

static bool fold_integers(smi_op op, sm_dtype from, sm_dtype to, const uint64_t operands[2],
                          uint64_t *result) {
    uint64_t top = UINT64_C(1) << (8 * sm_dtype_size(from) - 1);
    uint64_t sign = smi_dtype_in(from, SMI_SIGNED) ? top : 0;
    uint64_t a = operands[0];
    uint64_t b = operands[1];
    if (op == SMI_OP_CONVERT) {
        *result = smi_bits_from_integer(to, (int64_t)((a ^ sign) - sign));
        return from != SM_U64 || a < top;
    }
    if (op == SMI_OP_NEGATE)
        *result = 0 - a;
    else if (op == SMI_OP_NOT)
        *result = from == SM_BOOL ? a ^ 1 : ~a;
    else if (op == SMI_OP_ADD)
        *result = a + b;
    else if (op == SMI_OP_SUBTRACT)
        *result = a - b;
    else if (op == SMI_OP_MULTIPLY)
        *result = a * b;
    else if (op == SMI_OP_AND)
        *result = a & b;
    else if (op == SMI_OP_OR)
        *result = a | b;
    else if (op == SMI_OP_XOR)
        *result = a ^ b;
    else
        return comparison(op, ((a ^ sign) > (b ^ sign)) - ((a ^ sign) < (b ^ sign)), result);
    *result &= top | (top - 1);
    return true;
}

bool smi_fold(smi_op op, sm_dtype from, sm_dtype to, const uint64_t operands[2], uint64_t *result) {
    if (op == SMI_OP_BITCAST) {
        *result = operands[0];
        return true;
    }
    return smi_dtype_in(from, SMI_FLOAT) ? fold_floats(op, from, to, operands, result)
                                         : fold_integers(op, from, to, operands, result);
}
