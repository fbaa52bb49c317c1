/* Integer division and shifts as ir/op.h defines them, for single numbers and for vectors alike.
 *
 * None has a branch, and none divides by zero, overflows or shifts too far. `MASK` is a prefix that
 * turns a comparison into 0 or all ones, in the operands' type: `(int)-` for an int, and a plain
 * cast for a vector. `width` is the dtype's bits, which may be fewer than the type's.
 *
 * This file includes nothing, so that generated code can embed it.
 */
#ifndef SMI_LOWER_MATH_INTEGER_H
#define SMI_LOWER_MATH_INTEGER_H

#define SMI_PICK(mask, yes, no) (((mask) & (yes)) | (~(mask) & (no)))

/* NOLINTBEGIN(bugprone-macro-parentheses): MASK is a prefix. */
#define SMI_UNSIGNED_DIVISOR(MASK, b) SMI_PICK(MASK((b) == 0), 1, b)
#define SMI_SIGNED_DIVISOR(MASK, b) SMI_PICK(MASK((b) == 0) | MASK((b) == -1), 1, b)

/* `negated` is -a, wrapped. */
#define SMI_UNSIGNED_DIVIDE(MASK, a, b) ((a) / SMI_UNSIGNED_DIVISOR(MASK, b) & MASK((b) != 0))
#define SMI_SIGNED_DIVIDE(MASK, a, negated, b)                                                     \
    (SMI_PICK(MASK((b) == -1), negated, a) / SMI_SIGNED_DIVISOR(MASK, b) & MASK((b) != 0))

#define SMI_UNSIGNED_REMAINDER(MASK, a, b) ((a) % SMI_UNSIGNED_DIVISOR(MASK, b))
#define SMI_SIGNED_REMAINDER(MASK, a, b) ((a) % SMI_SIGNED_DIVISOR(MASK, b))

/* Whether a count is negative, or the width or more. */
#define SMI_SHIFTS_OUT(MASK, width, b) MASK(((b) & ~((width)-1)) != 0)

#define SMI_SHIFT_LEFT(MASK, width, a, b)                                                          \
    ((a) << ((b) & ((width)-1)) & ~SMI_SHIFTS_OUT(MASK, width, b))
#define SMI_UNSIGNED_SHIFT_RIGHT(MASK, width, a, b)                                                \
    ((a) >> ((b) & ((width)-1)) & ~SMI_SHIFTS_OUT(MASK, width, b))
#define SMI_SIGNED_SHIFT_RIGHT(MASK, width, a, b)                                                  \
    ((a) >> (((b) | SMI_SHIFTS_OUT(MASK, width, b)) & ((width)-1)))
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
