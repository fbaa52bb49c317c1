/* Writes StableHLO ops, a line each, and hands back their results.
 *
 * C leaves the order of arguments open. So that the text is the same from every compiler, no call
 * may have more than one argument that emits.
 */
#ifndef SMI_IR_STABLEHLO_EMITTER_H
#define SMI_IR_STABLEHLO_EMITTER_H

#include "base/text.h"
#include "ir/graph.h"

/* A type that owns its lengths, and the number of the SSA value that has it, if there is one. */
typedef struct {
    size_t id;
    sm_dtype dtype;
    int rank;
    int64_t dims[SM_MAX_RANK];
} smi_hlo_value;

typedef struct {
    smi_text *text;
    size_t next_id;
    uint32_t location; /* the alias that ops cite, or SMI_NO_NODE */
    int depth;         /* of regions */
} smi_hlo;

smi_hlo_value smi_hlo_type(smi_type type);

static inline smi_type smi_hlo_type_of(const smi_hlo_value *value) {
    return (smi_type){value->dtype, value->rank, value->dims};
}

static inline smi_hlo_value smi_hlo_as(smi_hlo_value type, sm_dtype dtype) {
    type.dtype = dtype;
    return type;
}

static inline smi_hlo_value smi_hlo_scalar_type(sm_dtype dtype) {
    return (smi_hlo_value){.dtype = dtype};
}

/* The type of the same elements along one axis. */
static inline smi_hlo_value smi_hlo_flat_type(smi_hlo_value type) {
    return (smi_hlo_value){
        .dtype = type.dtype, .rank = 1, .dims = {smi_type_size(smi_hlo_type_of(&type))}};
}

void smi_hlo_write_names(smi_hlo *out, size_t count, const smi_hlo_value *values);
void smi_hlo_write_types(smi_hlo *out, size_t count, const smi_hlo_value *values);

/* Declares arguments of these types, and numbers them. */
void smi_hlo_write_arguments(smi_hlo *out, size_t count, smi_hlo_value *arguments);

/* An op in MLIR's generic form. It is begun, given its attributes and perhaps a region, and ended.
 * Its operands must last until then. */
typedef struct {
    size_t operand_count, result_count;
    const smi_hlo_value *operands;
    smi_hlo_value results[2];
    bool has_attributes;
} smi_hlo_op;

smi_hlo_op smi_hlo_begin(smi_hlo *out, const char *name, size_t operand_count,
                         const smi_hlo_value *operands, size_t result_count,
                         const smi_hlo_value *result_types);
void smi_hlo_begin_region(smi_hlo *out, size_t count, smi_hlo_value *arguments);
void smi_hlo_end_region(smi_hlo *out, smi_hlo_value result);

/* Attributes follow the region. The first call writes the name, and the caller the value. */
void smi_hlo_attribute(smi_hlo *out, smi_hlo_op *op, const char *name);
void smi_hlo_integer(smi_hlo *out, smi_hlo_op *op, const char *name, int64_t value);
void smi_hlo_array(smi_hlo *out, smi_hlo_op *op, const char *name, int count,
                   const int64_t *values);
void smi_hlo_padding(smi_hlo *out, smi_hlo_op *op, int count, const int64_t *before,
                     const int64_t *after);

/* Returns the last result. */
smi_hlo_value smi_hlo_end(smi_hlo *out, const smi_hlo_op *op);

/* Ops without attributes. The last two give the type of `x`. */
smi_hlo_value smi_hlo_plain(smi_hlo *out, const char *name, size_t count,
                            const smi_hlo_value *operands, smi_hlo_value type);
smi_hlo_value smi_hlo_unary(smi_hlo *out, const char *name, smi_hlo_value x);
smi_hlo_value smi_hlo_binary(smi_hlo *out, const char *name, smi_hlo_value x, smi_hlo_value y);

/* One element in every place of a type: by its bits, or by its value. */
smi_hlo_value smi_hlo_constant(smi_hlo *out, smi_hlo_value type, uint64_t bits);
smi_hlo_value smi_hlo_number(smi_hlo *out, smi_hlo_value type, double value);

/* `x name value`, and `x direction value`, where a direction is such as "LT". */
smi_hlo_value smi_hlo_with(smi_hlo *out, const char *name, smi_hlo_value x, double value);
smi_hlo_value smi_hlo_test(smi_hlo *out, smi_hlo_value x, const char *direction, double value);

smi_hlo_value smi_hlo_compare(smi_hlo *out, smi_hlo_value x, const char *direction,
                              smi_hlo_value y);
smi_hlo_value smi_hlo_select(smi_hlo *out, smi_hlo_value condition, smi_hlo_value if_true,
                             smi_hlo_value if_false);

/* `x`, but for the element with these bits wherever `condition` holds. */
smi_hlo_value smi_hlo_replace(smi_hlo *out, smi_hlo_value x, smi_hlo_value condition,
                              uint64_t bits);

/* StableHLO's own conversion, and its reshape. Both emit nothing if there is nothing to do. */
smi_hlo_value smi_hlo_convert(smi_hlo *out, smi_hlo_value x, sm_dtype dtype);
smi_hlo_value smi_hlo_reshape(smi_hlo *out, smi_hlo_value x, smi_hlo_value type);

/* `x` in the dtype that arithmetic on it is done in. */
static inline smi_hlo_value smi_hlo_widen(smi_hlo *out, smi_hlo_value x) {
    return smi_hlo_convert(out, x, smi_computed_dtype(x.dtype));
}

/* The two halves of the op table. `operands` are the node's, and its result is not empty. */
smi_hlo_value smi_hlo_elementwise(smi_hlo *out, smi_op op, const smi_hlo_value *operands,
                                  sm_dtype dtype);
smi_hlo_value smi_hlo_structural(smi_hlo *out, const smi_graph_node *node,
                                 const smi_hlo_value *operands);

#endif
