/* Terms: the typed values of a shader, and the notation that kernels are written in.
 *
 * A term knows its shader, so an expression reads as it would in C: ADD(MULTIPLY(x, x), 1). The
 * last operand may be a number, which takes the dtype of the one before it. Each operator is one
 * instruction with the device's own semantics; elementwise.h has the op table's. Integers narrower
 * than 32 bits are held extended to 32, and half types as their bits.
 */
#ifndef SMI_LOWER_VULKAN_SPIRV_TERM_H
#define SMI_LOWER_VULKAN_SPIRV_TERM_H

#include "lower/vulkan/spirv/state.h"

/* A term, or else a number. */
typedef struct {
    smi_term term;
    double real;
    int64_t whole;
} smi_operand;

smi_operand smi_operand_of_term(smi_term term);
smi_operand smi_operand_of_real(double real);
smi_operand smi_operand_of_whole(int64_t whole);

#define SMI_OPERAND(x)                                                                             \
    _Generic((x), smi_term                                                                         \
             : smi_operand_of_term, double                                                         \
             : smi_operand_of_real, default                                                        \
             : smi_operand_of_whole)(x)

typedef enum {
    SMI_TERM_ADD,
    SMI_TERM_SUBTRACT,
    SMI_TERM_MULTIPLY,
    SMI_TERM_DIVIDE,
    SMI_TERM_MODULO,
    SMI_TERM_AND,
    SMI_TERM_OR,
    SMI_TERM_XOR,
    SMI_TERM_SHIFT_LEFT,
    SMI_TERM_SHIFT_RIGHT,
    SMI_TERM_EQUAL, /* this and the rest give bool */
    SMI_TERM_UNEQUAL,
    SMI_TERM_LESS,
    SMI_TERM_AT_MOST,
    SMI_TERM_GREATER,
    SMI_TERM_AT_LEAST,
} smi_term_operator;

/* The SPIR-V type that holds a dtype in registers. */
uint32_t smi_term_type(smi_shader *shader, sm_dtype dtype);

smi_term smi_term_define(smi_shader *shader, SpvOp op, sm_dtype dtype, size_t count,
                         const uint32_t *operands);
smi_term smi_term_constant(smi_shader *shader, sm_dtype dtype, uint64_t bits);
smi_term smi_term_like(smi_term like, smi_operand operand);
smi_term smi_term_apply(smi_term_operator which, smi_term a, smi_operand b);
smi_term smi_term_select(smi_term condition, smi_term yes, smi_operand no);

/* `a` if it compares so with `b`, and otherwise `b`. */
smi_term smi_term_prefer(smi_term_operator comparison, smi_term a, smi_operand b);

/* A function of the GLSL library, of one to three terms of one dtype. */
smi_term smi_term_call(enum GLSLstd450 function, int count, const smi_term *operands);

/* a * b + c, as fast as the device can: it may round once or twice. */
smi_term smi_term_multiply_add(smi_term a, smi_term b, smi_operand c);

/* As a cast in C, but to no fewer than 32 bits. Not for half types. */
smi_term smi_term_cast(smi_term x, sm_dtype dtype);

/* The same register under another dtype of its width. */
smi_term smi_term_as(smi_term x, sm_dtype dtype);

/* Cuts a register to the width of its integer dtype, and extends it again. */
smi_term smi_term_wrap(smi_term x);

#define ADD(a, b) smi_term_apply(SMI_TERM_ADD, a, SMI_OPERAND(b))
#define SUBTRACT(a, b) smi_term_apply(SMI_TERM_SUBTRACT, a, SMI_OPERAND(b))
#define MULTIPLY(a, b) smi_term_apply(SMI_TERM_MULTIPLY, a, SMI_OPERAND(b))
#define DIVIDE(a, b) smi_term_apply(SMI_TERM_DIVIDE, a, SMI_OPERAND(b))
#define MODULO(a, b) smi_term_apply(SMI_TERM_MODULO, a, SMI_OPERAND(b))
#define AND(a, b) smi_term_apply(SMI_TERM_AND, a, SMI_OPERAND(b))
#define OR(a, b) smi_term_apply(SMI_TERM_OR, a, SMI_OPERAND(b))
#define XOR(a, b) smi_term_apply(SMI_TERM_XOR, a, SMI_OPERAND(b))
#define SHIFT_LEFT(a, b) smi_term_apply(SMI_TERM_SHIFT_LEFT, a, SMI_OPERAND(b))
#define SHIFT_RIGHT(a, b) smi_term_apply(SMI_TERM_SHIFT_RIGHT, a, SMI_OPERAND(b))
#define EQUAL(a, b) smi_term_apply(SMI_TERM_EQUAL, a, SMI_OPERAND(b))
#define UNEQUAL(a, b) smi_term_apply(SMI_TERM_UNEQUAL, a, SMI_OPERAND(b))
#define LESS(a, b) smi_term_apply(SMI_TERM_LESS, a, SMI_OPERAND(b))
#define AT_MOST(a, b) smi_term_apply(SMI_TERM_AT_MOST, a, SMI_OPERAND(b))
#define GREATER(a, b) smi_term_apply(SMI_TERM_GREATER, a, SMI_OPERAND(b))
#define AT_LEAST(a, b) smi_term_apply(SMI_TERM_AT_LEAST, a, SMI_OPERAND(b))
#define NOT(a) XOR(a, -1)
#define LESSER_OF(a, b) smi_term_prefer(SMI_TERM_LESS, a, SMI_OPERAND(b))
#define GREATER_OF(a, b) smi_term_prefer(SMI_TERM_GREATER, a, SMI_OPERAND(b))
#define SELECT(condition, yes, no) smi_term_select(condition, yes, SMI_OPERAND(no))
#define MULTIPLY_ADD(a, b, c) smi_term_multiply_add(a, b, SMI_OPERAND(c))
#define LIKE(like, number) smi_term_like(like, SMI_OPERAND(number))
#define CAST(x, dtype) smi_term_cast(x, dtype)
#define AS(x, dtype) smi_term_as(x, dtype)

#endif
