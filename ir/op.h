/* The op table. The enum, the names, the verifier and the tests derive from it.
 *
 * An op's number is part of every stored graph's hash, so it never changes. Primitives neither
 * broadcast nor promote: front ends insert the broadcasts and conversions. Every node rounds to its
 * dtype, and arithmetic on a half type is done in f32. Integers wrap. A node with an empty result
 * is never run, and so reports no index.
 *
 * A node with several results is a tuple. It has no value of its own, and only `result` nodes use
 * it. In a flat graph it is followed by one of those for each result, in order, used or not.
 */
#ifndef SMI_IR_OP_H
#define SMI_IR_OP_H

#include "ir/dtype.h"

/* Operands and result have one shape and one dtype, except where a row says otherwise.
 *
 * The cost is about how many vector instructions the op takes. Fusion computes a cheap op again
 * instead of storing its result, and the native tier unrolls by cost. An EXACT op gives the same
 * bits on every back end, so the compiler folds it on constants. The last bits of an APPROXIMATE
 * op's floats are each back end's own.
 *   id, number, name, operands, dtypes, cost, accuracy */
#define SMI_ELEMENTWISE_OPS(X)                                                                     \
    /* To any dtype, rounding once, to nearest even. A float goes to an integer toward zero,       \
     * saturating, and NaN to 0. Anything goes to bool as x != 0. */                               \
    X(CONVERT, 1, "convert", 1, SMI_ANY_DTYPE, 1, EXACT)                                           \
    /* To another number of the same width. */                                                     \
    X(BITCAST, 2, "bitcast", 1, SMI_NUMBER, 1, EXACT)                                              \
    X(NEGATE, 3, "negate", 1, SMI_NUMBER, 1, EXACT)                                                \
    X(ABS, 4, "abs", 1, SMI_NUMBER, 1, EXACT)                                                      \
    X(NOT, 5, "not", 1, SMI_BITWISE, 1, EXACT)                                                     \
    X(FLOOR, 6, "floor", 1, SMI_FLOAT, 12, EXACT)                                                  \
    /* To the nearest whole number, and halves to even. */                                         \
    X(ROUND, 7, "round", 1, SMI_FLOAT, 8, EXACT)                                                   \
    X(SQRT, 8, "sqrt", 1, SMI_FLOAT, 5, EXACT)                                                     \
    X(EXP, 9, "exp", 1, SMI_FLOAT, 22, APPROXIMATE)                                                \
    X(EXPM1, 10, "expm1", 1, SMI_FLOAT, 22, APPROXIMATE)                                           \
    X(LOG, 11, "log", 1, SMI_FLOAT, 32, APPROXIMATE)                                               \
    X(LOG1P, 12, "log1p", 1, SMI_FLOAT, 40, APPROXIMATE)                                           \
    X(SIN, 13, "sin", 1, SMI_FLOAT, 48, APPROXIMATE)                                               \
    X(COS, 14, "cos", 1, SMI_FLOAT, 48, APPROXIMATE)                                               \
    X(TANH, 15, "tanh", 1, SMI_FLOAT, 24, APPROXIMATE)                                             \
    X(ERF, 16, "erf", 1, SMI_FLOAT, 36, APPROXIMATE)                                               \
    X(ADD, 17, "add", 2, SMI_NUMBER, 1, EXACT)                                                     \
    X(SUBTRACT, 18, "subtract", 2, SMI_NUMBER, 1, EXACT)                                           \
    X(MULTIPLY, 19, "multiply", 2, SMI_NUMBER, 1, EXACT)                                           \
    /* Integers divide toward zero, x / 0 is 0, and the least value over -1 is itself. */          \
    X(DIVIDE, 20, "divide", 2, SMI_NUMBER, 5, EXACT)                                               \
    /* With the dividend's sign, as fmod. For integers, x % 0 and x % -1 are 0. */                 \
    X(REMAINDER, 21, "remainder", 2, SMI_NUMBER, 5, EXACT)                                         \
    /* NaN if either is NaN, and -0 is less than +0. */                                            \
    X(MAXIMUM, 22, "maximum", 2, SMI_ANY_DTYPE, 4, EXACT)                                          \
    X(MINIMUM, 23, "minimum", 2, SMI_ANY_DTYPE, 3, EXACT)                                          \
    /* As C's pow. An integer to a negative power is 0, unless it is 1 or -1. */                   \
    X(POW, 24, "pow", 2, SMI_NUMBER, 48, APPROXIMATE)                                              \
    X(ATAN2, 25, "atan2", 2, SMI_FLOAT, 48, APPROXIMATE)                                           \
    X(AND, 26, "and", 2, SMI_BITWISE, 1, EXACT)                                                    \
    X(OR, 27, "or", 2, SMI_BITWISE, 1, EXACT)                                                      \
    X(XOR, 28, "xor", 2, SMI_BITWISE, 1, EXACT)                                                    \
    /* A count that is negative, or the width or more, shifts every bit out. Signed integers       \
     * shift right arithmetically. */                                                              \
    X(SHIFT_LEFT, 29, "shift_left", 2, SMI_INTEGER, 1, EXACT)                                      \
    X(SHIFT_RIGHT, 30, "shift_right", 2, SMI_INTEGER, 1, EXACT)                                    \
    /* These three give bool. */                                                                   \
    X(EQUAL, 31, "equal", 2, SMI_ANY_DTYPE, 1, EXACT)                                              \
    X(LESS, 32, "less", 2, SMI_ANY_DTYPE, 1, EXACT)                                                \
    X(LESS_EQUAL, 33, "less_equal", 2, SMI_ANY_DTYPE, 1, EXACT)                                    \
    /* (bool condition, if true, if false) */                                                      \
    X(SELECT, 34, "select", 3, SMI_ANY_DTYPE, 3, EXACT)                                            \
    /* a * b + c, rounded once. */                                                                 \
    X(FMA, 35, "fma", 3, SMI_FLOAT, 1, EXACT)                                                      \
    /* Philox4x32-10 of the u64s (index, counter, seed). Its counter words are the halves of       \
     * `index` and then of `counter`, its key those of `seed`, low half first. The result is word  \
     * 0 as u32, or words 0 and 1, low half first, as u64. */                                      \
    X(PHILOX, 36, "philox", 3, 1 << SM_U64, 160, EXACT)

/* Attributes are in brackets; what they leave open, the node's own type says.
 *   id, number, name, class, dtypes */
#define SMI_STRUCTURAL_OPS(X)                                                                      \
    /* [which input] */                                                                            \
    X(INPUT, 64, "input", LEAF, SMI_ANY_DTYPE)                                                     \
    /* [which scalar]: a number of rank 0 that comes with each run. */                             \
    X(SCALAR, 65, "scalar", LEAF, SMI_ANY_DTYPE)                                                   \
    /* [bits]: one value, in any shape. */                                                         \
    X(CONSTANT, 66, "constant", LEAF, SMI_ANY_DTYPE)                                               \
    /* Each element's row-major position. */                                                       \
    X(IOTA, 67, "iota", LEAF, SMI_INTEGER)                                                         \
    X(RESHAPE, 68, "reshape", VIEW, SMI_ANY_DTYPE)                                                 \
    /* Repeats axes of length 1; the rank stays. */                                                \
    X(BROADCAST, 69, "broadcast", VIEW, SMI_ANY_DTYPE)                                             \
    /* [the operand's axis, for each axis of the result] */                                        \
    X(TRANSPOSE, 70, "transpose", VIEW, SMI_ANY_DTYPE)                                             \
    /* [a start for each axis, then a step for each]: a step may be negative. */                   \
    X(SLICE, 71, "slice", VIEW, SMI_ANY_DTYPE)                                                     \
    /* (base, update) [as slice]: `base` with that slice replaced. */                              \
    X(UPDATE_SLICE, 72, "update_slice", MOVE, SMI_ANY_DTYPE)                                       \
    /* (one or more) [axis] */                                                                     \
    X(CONCATENATE, 73, "concatenate", MOVE, SMI_ANY_DTYPE)                                         \
    /* (source, an i64 index for each of the axes) [axes]. Indices have the result's shape. An     \
     * element's coordinates in `source` are its indices on those axes, and its own on the others, \
     * where the lengths are equal. Out of range, negative included, reads 0 and is reported. */   \
    X(GATHER, 74, "gather", MOVE, SMI_ANY_DTYPE)                                                   \
    /* (base, updates, indices...) [axes]: gather's inverse, with indices of the shape of          \
     * `updates`, applied in row-major order. Out of range is skipped and reported. A half type    \
     * adds up in f32 and rounds once. */                                                          \
    X(SCATTER, 75, "scatter", MOVE, SMI_ANY_DTYPE)                                                 \
    X(SCATTER_ADD, 76, "scatter_add", MOVE, SMI_NUMBER)                                            \
    /* [axes], which stay with length 1. Over no elements the result is the op's identity. */      \
    X(REDUCE_SUM, 77, "reduce_sum", REDUCE, SMI_NUMBER)                                            \
    X(REDUCE_PRODUCT, 78, "reduce_product", REDUCE, SMI_NUMBER)                                    \
    X(REDUCE_MAX, 79, "reduce_max", REDUCE, SMI_ANY_DTYPE)                                         \
    X(REDUCE_MIN, 80, "reduce_min", REDUCE, SMI_ANY_DTYPE)                                         \
    /* [axis]: inclusive. */                                                                       \
    X(SCAN_SUM, 81, "scan_sum", ALONG_AXIS, SMI_NUMBER)                                            \
    X(SCAN_PRODUCT, 82, "scan_product", ALONG_AXIS, SMI_NUMBER)                                    \
    /* [axis, descending]: the i64 positions of a stable sort. NaN is greatest; -0 equals +0. */   \
    X(ARGSORT, 83, "argsort", ALONG_AXIS, SMI_ANY_DTYPE)                                           \
    /* [..., M, K] by [..., K, N], with equal leading axes. */                                     \
    X(MATMUL, 84, "matmul", CONTRACTION, SMI_NUMBER)                                               \
    /* (x [N, H, W, C], filter [O, KH, KW, C / groups]) [smi_convolution] to y [N, OH, OW, O].     \
     * Padding is zeros that are multiplied like any others, so an infinity over it gives NaN. */  \
    X(CONVOLUTION, 85, "convolution", COMPOSITE, SMI_WIDE_FLOAT)                                   \
    /* (y's gradient, filter) to x's, and (x, y's gradient) to the filter's. In x's, a weight      \
     * that is not finite may also give NaN where its tap meets no element of y. */                \
    X(CONVOLUTION_INPUT_GRADIENT, 86, "convolution_input_gradient", COMPOSITE, SMI_WIDE_FLOAT)     \
    X(CONVOLUTION_FILTER_GRADIENT, 87, "convolution_filter_gradient", COMPOSITE, SMI_WIDE_FLOAT)   \
    /* (q [B, L, H, D], k [B, S, G, D], v [B, S, G, E], scale [], perhaps bias [B, H, L, S])       \
     * [causal] to softmax(scale * q k' + bias) v as [B, L, H, E]. Head h uses group h / (H / G).  \
     * Key j is hidden from query i where the bias is -inf, and if causal where j > i. Such a pair \
     * takes no part in any result or gradient, whatever the operands hold. A query whose scores   \
     * are all -inf gives zeros. */                                                                \
    X(ATTENTION, 88, "attention", COMPOSITE, SMI_WIDE_FLOAT)                                       \
    /* (q, k, v, scale, the result's gradient, perhaps bias) [causal] to the gradients of q, k and \
     * v, end to end along one axis. */                                                            \
    X(ATTENTION_GRADIENT, 89, "attention_gradient", COMPOSITE, SMI_WIDE_FLOAT)                     \
    /* (1 to 8 operands, empty only if the result is) [a name in 8 words, then up to 8 integers]:  \
     * an op that the user has registered under that name. */                                      \
    X(CUSTOM, 90, "custom", CUSTOM, SMI_ANY_DTYPE)                                                 \
    /* (a tuple) [which result] */                                                                 \
    X(RESULT, 91, "result", RESULT, SMI_ANY_DTYPE)                                                 \
    /* [axis, descending, k] to a tuple: the first k elements in argsort's order, and their i64    \
     * positions. */                                                                               \
    X(TOP_K, 92, "top_k", COMPOSITE, SMI_ANY_DTYPE)                                                \
    /* (the body's inputs and then its scalars) [the body] to a tuple of the body's outputs. */    \
    X(CALL, 95, "call", NESTED, SMI_ANY_DTYPE)                                                     \
    /* (source, a start for each of the axes) [axes]: the window of `source` that has the result's \
     * shape. A start is an integer of rank 0, and a negative one counts from the end. A window is \
     * no longer than its axis. Elements that lie outside `source` read 0 and are reported. */     \
    X(DYNAMIC_SLICE, 100, "dynamic_slice", MOVE, SMI_ANY_DTYPE)                                    \
    /* (base, update, starts...) [axes]: `base` with the window of the update's shape replaced.    \
     * Elements that lie outside `base` are skipped and reported. */                               \
    X(DYNAMIC_UPDATE_SLICE, 101, "dynamic_update_slice", MOVE, SMI_ANY_DTYPE)                      \
    /* As attention, to a tuple: its result, and the log-sum-exp [B, H, L] of each query's scores. \
     */                                                                                            \
    X(ATTENTION_FORWARD, 93, "attention_forward", COMPOSITE, SMI_WIDE_FLOAT)                       \
    /* (q, k, v, scale, the result's gradient, the log-sum-exp, perhaps bias) [causal] to a tuple: \
     * the gradients of q, k and v. The log-sum-exp must be attention_forward's. It only saves     \
     * finding each query's greatest score again, so a back end need not read it. */               \
    X(ATTENTION_BACKWARD, 94, "attention_backward", COMPOSITE, SMI_WIDE_FLOAT)                     \
    /* Its first operand, under an identity of its own for gradients. Never in a flat graph. */    \
    X(ALIAS, 127, "alias", TRACE_ONLY, SMI_ANY_DTYPE)

typedef enum {
#define X(id, number, ...) SMI_OP_##id = (number),
    SMI_ELEMENTWISE_OPS(X) SMI_STRUCTURAL_OPS(X)
#undef X
} smi_op;

enum { SMI_OP_END = 128 };

/* Case labels for half of the table, so that a switch over the other half needs no default. */
#define SMI_OP_CASE(id, ...) case SMI_OP_##id:
#define SMI_ELEMENTWISE_CASES SMI_ELEMENTWISE_OPS(SMI_OP_CASE)
#define SMI_STRUCTURAL_CASES SMI_STRUCTURAL_OPS(SMI_OP_CASE)

typedef enum {
    SMI_CLASS_LEAF,
    SMI_CLASS_ELEMENTWISE,
    SMI_CLASS_VIEW, /* only changes how its operand is indexed */
    SMI_CLASS_MOVE,
    SMI_CLASS_REDUCE,
    SMI_CLASS_ALONG_AXIS,
    SMI_CLASS_CONTRACTION,
    SMI_CLASS_COMPOSITE, /* has a decomposition, for back ends that do not claim it */
    SMI_CLASS_CUSTOM,
    SMI_CLASS_RESULT, /* names a value that its tuple has computed */
    SMI_CLASS_NESTED, /* takes graphs as bodies, and gives a tuple */
    SMI_CLASS_TRACE_ONLY,
} smi_op_class;

typedef struct {
    const char *name; /* NULL for a number that no op has */
    smi_op_class op_class;
    smi_dtype_set dtypes; /* of the values that it works on */
    /* Of an elementwise op alone: */
    int arity, cost;
    bool is_exact;
} smi_op_info;

extern const smi_op_info smi_ops[SMI_OP_END];

/* Ops come in numbered sets, so that a back end is never shown one that is newer than itself. An op
 * of any set but the first has a decomposition into earlier ones. */
enum { SMI_LATEST_OPSET = 1 };

static inline uint32_t smi_op_opset(smi_op op) {
    return op > (op < SMI_OP_INPUT ? SMI_OP_PHILOX : SMI_OP_CUSTOM);
}

/* The attributes of the three convolution ops, in order. Each pair is (height, width). */
typedef struct {
    int64_t stride[2], pad_before[2], pad_after[2], dilation[2], groups;
} smi_convolution;

enum {
    SMI_CONVOLUTION_ATTRIBUTES = sizeof(smi_convolution) / sizeof(int64_t),
    SMI_MAX_ATTRIBUTES = 2 * SM_MAX_RANK,
};

smi_convolution smi_convolution_from(const int64_t *attributes);

/* The length of y along spatial axis 0 or 1; negative if the filter does not fit. */
int64_t smi_convolution_length(const smi_convolution *convolution, int axis, int64_t input,
                               int64_t filter);

/* The name in the attributes of a custom node. */
static inline const char *smi_custom_name(const int64_t *attributes) {
    return (const char *)attributes;
}

/* What reports call a node: its op's name, or for a custom op the user's. */
static inline const char *smi_op_label(smi_op op, const int64_t *attributes) {
    return op == SMI_OP_CUSTOM ? smi_custom_name(attributes) : smi_ops[op].name;
}

/* How many bodies an op takes. They are its last attributes: in a flat graph their numbers among
 * its children, and in a traced node attachments. */
enum { SMI_MAX_OP_BODIES = 2 };

static inline int smi_op_body_count(smi_op op) {
    return op == SMI_OP_CALL;
}

/* Whether a run binds the op's value. */
static inline bool smi_op_is_argument(smi_op op) {
    return op == SMI_OP_INPUT || op == SMI_OP_SCALAR;
}

static inline bool smi_op_is_attention(smi_op op) {
    return op == SMI_OP_ATTENTION || op == SMI_OP_ATTENTION_GRADIENT ||
           op == SMI_OP_ATTENTION_FORWARD || op == SMI_OP_ATTENTION_BACKWARD;
}

static inline bool smi_op_is_attention_gradient(smi_op op) {
    return op == SMI_OP_ATTENTION_GRADIENT || op == SMI_OP_ATTENTION_BACKWARD;
}

/* The places of an attention op's operands. It has those before its bias's place. */
enum {
    SMI_ATTENTION_Q,
    SMI_ATTENTION_K,
    SMI_ATTENTION_V,
    SMI_ATTENTION_SCALE,
    SMI_ATTENTION_INCOMING, /* the result's gradient */
    SMI_ATTENTION_LOGSUMEXP,
    SMI_ATTENTION_MAX_OPERANDS = SMI_ATTENTION_LOGSUMEXP + 2,
};

/* Where the bias is, if there is one: after all other operands. */
static inline uint32_t smi_attention_bias_place(smi_op op) {
    return SMI_ATTENTION_INCOMING + (uint32_t)smi_op_is_attention_gradient(op) +
           (op == SMI_OP_ATTENTION_BACKWARD);
}

/* Whether a run of the op can meet an index out of range. */
static inline bool smi_op_takes_indices(smi_op op) {
    return op == SMI_OP_GATHER || op == SMI_OP_SCATTER || op == SMI_OP_SCATTER_ADD ||
           op == SMI_OP_DYNAMIC_SLICE || op == SMI_OP_DYNAMIC_UPDATE_SLICE;
}

static inline bool smi_op_compares(smi_op op) {
    return op == SMI_OP_EQUAL || op == SMI_OP_LESS || op == SMI_OP_LESS_EQUAL;
}

/* The elementwise op that a reduction or a scan folds with, and the bits of that op's identity. */
smi_op smi_op_combiner(smi_op op);
uint64_t smi_op_identity(smi_op combiner, sm_dtype dtype);

#endif
