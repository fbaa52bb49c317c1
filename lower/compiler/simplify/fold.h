/* Constant folding of elementwise ops. */
#ifndef SMI_LOWER_COMPILER_SIMPLIFY_FOLD_H
#define SMI_LOWER_COMPILER_SIMPLIFY_FOLD_H

#include "ir/op.h"

/* Applies an elementwise op, other than select, to elements of dtype `from`, giving one of dtype
 * `to`. Declines unless every back end would compute the same bits: approximate ops and anything
 * that involves a NaN are left to run. */
bool smi_fold(smi_op op, sm_dtype from, sm_dtype to, const uint64_t operands[3], uint64_t *result);

#endif
