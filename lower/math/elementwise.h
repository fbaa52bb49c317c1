/* The routines that apply one elementwise op to an array in host memory. The CPU back end runs
 * them on tiles, and the compiler folds constants with them.
 *
 * A routine works on groups of SMI_GROUP elements, and may read and write the rest of its last
 * group. An operand advances from group to group, or stays on one group that repeats a single
 * value, so one routine serves every mix of tiles and scalars. The result may lie on an operand of
 * its own width.
 */
#ifndef SMI_LOWER_MATH_ELEMENTWISE_H
#define SMI_LOWER_MATH_ELEMENTWISE_H

#include "base/compiler.h"
#include "ir/op.h"
#include "lower/math/isa.h"

#include <string.h>

/* The widest vector's lanes of f32. */
enum { SMI_GROUP = 16 };

/* Positions in a table of addresses. */
typedef struct {
    uint32_t result, sources[3];
    uint8_t advances[3]; /* in bytes for each group */
} smi_operands;

typedef void smi_elementwise(const smi_operands *operands, char *const *places, int64_t count);

/* The routine for an op whose last operand has the dtype `from`. NULL for a conversion that goes by
 * way of another dtype, and for what loop.h rules out. */
smi_elementwise *smi_elementwise_find(smi_isa isa, smi_op op, sm_dtype from, sm_dtype to);

/* On the way from a wide dtype to a half: an f32 that was rounded to odd. */
#define SMI_STICKY_F32 SM_NO_DTYPE

/* The next dtype on the way from `from` to `to`. Only the last conversion on the way rounds. */
sm_dtype smi_conversion_next(smi_isa isa, sm_dtype from, sm_dtype to);

/* What follows is for the files that define routines. */

typedef struct {
    uint8_t op, from, to;
    smi_elementwise *routine;
} smi_elementwise_entry;

/* Each instruction set's own routines, which end with a zeroed entry. Like the portable ones, they
 * are listed under the unsigned dtype of their width if only the width matters. */
#define X(isa) extern const smi_elementwise_entry smi_elementwise_##isa[];
SMI_ISAS(X)
#undef X

/* Two ops of f32 in one routine: (a `first` b) `second` c, or c `second` (a `first` b) if swapped.
 */
typedef struct {
    uint8_t first, second;
    bool swapped;
    smi_elementwise *routine;
} smi_pair_entry;

#define X(isa) extern const smi_pair_entry smi_pairs_##isa[];
SMI_ISAS(X)
#undef X

/* Runs `statement` for each group, with `result`, `first`, `second` and `third` pointing at it. */
#define SMI_DEFINE_BY_GROUP(name, result_type, statement)                                          \
    static void name(const smi_operands *operands, char *const *places, int64_t count) {           \
        char *result = places[operands->result];                                                   \
        const char *first = places[operands->sources[0]];                                          \
        const char *second = places[operands->sources[1]];                                         \
        const char *third = places[operands->sources[2]];                                          \
        size_t advances[] = {operands->advances[0], operands->advances[1], operands->advances[2]}; \
        do {                                                                                       \
            statement;                                                                             \
            result += SMI_GROUP * sizeof(result_type);                                             \
            first += advances[0], second += advances[1], third += advances[2];                     \
        } while ((count -= SMI_GROUP) > 0);                                                        \
        (void)first, (void)second, (void)third;                                                    \
    }

#define SMI_COMPUTE_LANES(results, lanes, result_type, first_type, type, expression)               \
    for (int lane = 0; lane < (lanes); lane++) {                                                   \
        first_type a = ((const first_type *)first)[lane];                                          \
        type b = ((const type *)second)[lane];                                                     \
        type c = ((const type *)third)[lane];                                                      \
        (void)b, (void)c;                                                                          \
        (results)[lane] = (result_type)(expression);                                               \
    }

/* Results wait in a local array, so that the compiler has no overlap to fear and can vectorize. */
#define SMI_DEFINE_MIXED(name, result_type, first_type, type, expression)                          \
    SMI_DEFINE_BY_GROUP(name, result_type, {                                                       \
        result_type results[SMI_GROUP];                                                            \
        SMI_COMPUTE_LANES(results, SMI_GROUP, result_type, first_type, type, expression)           \
        memcpy(result, results, sizeof results);                                                   \
    })

/* A routine for an expression of the elements a, b and c. */
#define SMI_DEFINE_BY_LANE(name, result_type, type, expression)                                    \
    SMI_DEFINE_MIXED(name, result_type, type, type, expression)

#endif
