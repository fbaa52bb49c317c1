/* Dtypes: their kinds, how they promote, and elements as bit patterns. */
#ifndef SMI_IR_DTYPE_H
#define SMI_IR_DTYPE_H

#include <stepmark/core.h>

/* Sets of dtypes, a bit each. */
typedef enum {
    SMI_BOOLEAN = 1 << SM_BOOL,
    SMI_UNSIGNED = 1 << SM_U8 | 1 << SM_U16 | 1 << SM_U32 | 1 << SM_U64,
    SMI_SIGNED = 1 << SM_I8 | 1 << SM_I16 | 1 << SM_I32 | 1 << SM_I64,
    SMI_HALF = 1 << SM_F16 | 1 << SM_BF16,
    SMI_WIDE_FLOAT = 1 << SM_F32 | 1 << SM_F64,
    SMI_FLOAT = SMI_HALF | SMI_WIDE_FLOAT,
    SMI_INTEGER = SMI_UNSIGNED | SMI_SIGNED,
    SMI_BITWISE = SMI_BOOLEAN | SMI_INTEGER,
    SMI_NUMBER = SMI_INTEGER | SMI_FLOAT,
    SMI_ANY_DTYPE = SMI_BOOLEAN | SMI_NUMBER,
} smi_dtype_set;

enum { SMI_DTYPE_END = SM_F64 + 1 };

/* Safe for any value of `dtype`. */
static inline bool smi_dtype_in(sm_dtype dtype, smi_dtype_set set) {
    return (unsigned)dtype < SMI_DTYPE_END && ((unsigned)set >> (unsigned)dtype & 1U);
}

/* The dtype that arithmetic on this one is done in. */
static inline sm_dtype smi_computed_dtype(sm_dtype dtype) {
    return smi_dtype_in(dtype, SMI_HALF) ? SM_F32 : dtype;
}

/* Fails with a message that says what was expected. */
sm_status smi_dtype_require(sm_dtype dtype, smi_dtype_set set);

/* The array API's promotion, and PyTorch's where that is silent: an integer with a float gives the
 * float, and f16 with bf16 gives f32. u64 with a signed integer gives f64, as in NumPy. */
sm_dtype smi_dtype_promote(sm_dtype a, sm_dtype b);

/* An element travels as its bits, zero-extended to 64. The conversions follow the convert op,
 * whatever the thread's floating-point mode. */
uint64_t smi_bits_from_double(sm_dtype dtype, double value);
uint64_t smi_bits_from_integer(sm_dtype dtype, int64_t value);
double smi_bits_to_double(sm_dtype dtype, uint64_t bits);
int64_t smi_bits_to_signed(sm_dtype dtype, uint64_t bits); /* for a signed integer dtype */
uint64_t smi_bits_load(sm_dtype dtype, const void *element);
void smi_bits_store(sm_dtype dtype, void *element, uint64_t bits);

/* The least and greatest elements; the infinities, for a float. */
uint64_t smi_bits_lowest(sm_dtype dtype);
uint64_t smi_bits_highest(sm_dtype dtype);

#endif
