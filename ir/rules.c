/* The rule of each op. A graph read from text comes here too, so no attribute can be trusted. */
#include "ir/rules.h"

#include "base/error.h"
#include "base/limits.h"
#include "base/registry.h"
#include "ir/graph.h"

#include <inttypes.h>
#include <stepmark/custom.h>
#include <string.h>

#define NAME(type) smi_type_name(type).text

static sm_status expect_counts(const smi_signature *use, size_t operands, int attributes) {
    if (use->operand_count != operands)
        return smi_fail(SM_ERROR_ARGUMENT, "got %zu operands; expected %zu", use->operand_count,
                        operands);
    if (use->attribute_count != attributes)
        return smi_fail(SM_ERROR_ARGUMENT, "got %d attributes; expected %d", use->attribute_count,
                        attributes);
    return SM_OK;
}

static sm_status expect_type(const char *what, smi_type got, smi_type expected) {
    if (smi_same_type(got, expected))
        return SM_OK;
    return smi_fail(got.dtype == expected.dtype ? SM_ERROR_SHAPE : SM_ERROR_DTYPE,
                    "%s is %s; expected %s", what, NAME(got), NAME(expected));
}

static sm_status expect_results(const smi_signature *use, int64_t count, const smi_type *expected) {
    const int64_t length = count;
    SMI_TRY(expect_type("the result", use->result, smi_tuple_type(&length)));
    for (int64_t i = 0; i < count; i++)
        SMI_TRY(expect_type("a result", use->results[i], expected[i]));
    return SM_OK;
}

static smi_type with_dtype(smi_type type, sm_dtype dtype) {
    return (smi_type){dtype, type.rank, type.dims};
}

/* Checks that two types differ in nothing but their lengths along `free_axes`. */
static sm_status expect_alike(smi_type a, smi_type b, smi_axes free_axes) {
    if (a.dtype != b.dtype)
        return smi_fail(SM_ERROR_DTYPE, "the dtypes of %s and %s differ", NAME(a), NAME(b));
    if (a.rank != b.rank)
        return smi_fail(SM_ERROR_SHAPE, "the ranks of %s and %s differ", NAME(a), NAME(b));
    for (int axis = 0; axis < a.rank; axis++)
        if (!smi_axes_has(free_axes, axis) && a.dims[axis] != b.dims[axis])
            return smi_fail(SM_ERROR_SHAPE, "%s and %s differ along axis %d", NAME(a), NAME(b),
                            axis);
    return SM_OK;
}

static const smi_axes every_axis = UINT32_MAX;

static sm_status expect_axis(int64_t axis, smi_type type) {
    if (axis < 0 || axis >= type.rank)
        return smi_fail(SM_ERROR_SHAPE, "%s has no axis %" PRId64, NAME(type), axis);
    return SM_OK;
}

static sm_status expect_axes(int64_t axes, smi_type type) {
    if (axes < 1 || axes >= 1 << type.rank)
        return smi_fail(SM_ERROR_SHAPE, "%" PRId64 " is not a set of axes of %s", axes, NAME(type));
    return SM_OK;
}

static sm_status expect_flag(int64_t flag) {
    if (flag != 0 && flag != 1)
        return smi_fail(SM_ERROR_ARGUMENT, "got a flag of %" PRId64 "; expected 0 or 1", flag);
    return SM_OK;
}

static sm_status check_elementwise(const smi_signature *use) {
    const smi_op_info *info = &smi_ops[use->op];
    SMI_TRY(expect_counts(use, (size_t)info->arity, 0));
    smi_type values = use->operands[info->arity - 1];
    SMI_TRY(smi_dtype_require(values.dtype, info->dtypes));
    for (int i = 0; i < info->arity - 1; i++) {
        if (use->op == SMI_OP_SELECT && i == 0)
            SMI_TRY(expect_type("the condition", use->operands[i], with_dtype(values, SM_BOOL)));
        else
            SMI_TRY(expect_alike(use->operands[i], values, 0));
    }

    sm_dtype dtype = use->result.dtype;
    if (use->op == SMI_OP_BITCAST) {
        SMI_TRY(smi_dtype_require(dtype, SMI_NUMBER));
        if (sm_dtype_size(dtype) != sm_dtype_size(values.dtype))
            return smi_fail(SM_ERROR_DTYPE, "%s and %s differ in width",
                            sm_dtype_name(values.dtype), sm_dtype_name(dtype));
    } else if (use->op == SMI_OP_PHILOX) {
        SMI_TRY(smi_dtype_require(dtype, (smi_dtype_set)(1 << SM_U32 | 1 << SM_U64)));
    } else if (use->op != SMI_OP_CONVERT) {
        dtype = smi_op_compares(use->op) ? SM_BOOL : values.dtype;
    }
    return expect_type("the result", use->result, with_dtype(values, dtype));
}

static sm_status check_constant(const smi_signature *use) {
    SMI_TRY(expect_counts(use, 0, 1));
    sm_dtype dtype = use->result.dtype;
    uint64_t bits = (uint64_t)use->attributes[0];
    if (dtype == SM_BOOL ? bits > 1 : smi_bits_load(dtype, &bits) != bits)
        return smi_fail(SM_ERROR_ARGUMENT, "0x%" PRIx64 " has more bits than %s", bits,
                        sm_dtype_name(dtype));
    return SM_OK;
}

static sm_status check_reshape(const smi_signature *use) {
    SMI_TRY(expect_counts(use, 1, 0));
    smi_type x = use->operands[0];
    if (smi_type_size(x) != smi_type_size(use->result))
        return smi_fail(SM_ERROR_SHAPE, "%s has %" PRId64 " elements, but %s has %" PRId64, NAME(x),
                        smi_type_size(x), NAME(use->result), smi_type_size(use->result));
    return expect_type("the result", use->result, with_dtype(use->result, x.dtype));
}

static sm_status check_broadcast(const smi_signature *use) {
    SMI_TRY(expect_counts(use, 1, 0));
    smi_type x = use->operands[0];
    smi_axes ones = 0;
    for (int axis = 0; axis < x.rank; axis++)
        ones |= (smi_axes)(x.dims[axis] == 1) << axis;
    return expect_alike(x, use->result, ones);
}

static sm_status check_transpose(const smi_signature *use) {
    SMI_TRY(expect_counts(use, 1, use->result.rank));
    smi_type x = use->operands[0];
    SMI_TRY(expect_alike(x, use->result, every_axis));
    smi_axes named;
    SMI_TRY(smi_axes_resolve((sm_dims){(size_t)x.rank, use->attributes}, x.rank, &named));
    int64_t dims[SM_MAX_RANK];
    for (int axis = 0; axis < x.rank; axis++) {
        SMI_TRY(expect_axis(use->attributes[axis], x));
        dims[axis] = x.dims[use->attributes[axis]];
    }
    return expect_type("the result", use->result, (smi_type){x.dtype, x.rank, dims});
}

static sm_status check_region(smi_type whole, smi_type part, const int64_t *attributes) {
    SMI_TRY(expect_alike(whole, part, every_axis));
    for (int axis = 0; axis < whole.rank; axis++) {
        int64_t start = attributes[axis], step = attributes[whole.rank + axis];
        int64_t count = part.dims[axis], length = whole.dims[axis], reach;
        /* Even a step that is never taken is bounded, since lowering multiplies it by a stride. */
        bool inside = step != 0 && step >= -SMI_MAX(length, 1) && step <= SMI_MAX(length, 1) &&
                      start >= 0 && start <= length;
        if (inside && count > 0)
            inside = start < length && !__builtin_mul_overflow(count - 1, step, &reach) &&
                     reach >= -start && reach < length - start;
        if (!inside)
            return smi_fail(SM_ERROR_SHAPE,
                            "%" PRId64 " elements from %" PRId64 " in steps of %" PRId64
                            " do not lie within axis %d of %s",
                            count, start, step, axis, NAME(whole));
    }
    return SM_OK;
}

static sm_status check_concatenate(const smi_signature *use) {
    SMI_TRY(expect_counts(use, SMI_MAX(use->operand_count, 1), 1));
    SMI_TRY(expect_axis(use->attributes[0], use->result));
    int axis = (int)use->attributes[0];
    int64_t left = use->result.dims[axis];
    SMI_TRY(expect_alike(use->operands[0], use->result, 1U << axis));
    for (size_t i = 0; i < use->operand_count && left >= 0; i++) {
        SMI_TRY(expect_alike(use->operands[0], use->operands[i], 1U << axis));
        left -= use->operands[i].dims[axis];
    }
    if (left != 0)
        return smi_fail(SM_ERROR_SHAPE, "the parts do not add up to axis %d of %s", axis,
                        NAME(use->result));
    return SM_OK;
}

/* An op that picks part of its first operand along some axes. It has `data_count` operands, 1 to
 * read and 2 to write, and then one for each of those axes. Gives the type of the part. */
static sm_status check_part(const smi_signature *use, size_t data_count, smi_type *part) {
    int64_t axes = use->attribute_count == 1 ? use->attributes[0] : 0;
    SMI_TRY(expect_counts(use, data_count + (size_t)__builtin_popcountll((uint64_t)axes), 1));
    smi_type whole = use->operands[0];
    *part = data_count == 1 ? use->result : use->operands[1];
    SMI_TRY(expect_axes(axes, whole));
    SMI_TRY(expect_alike(whole, *part, (smi_axes)axes));
    return data_count == 1 ? SM_OK : expect_type("the result", use->result, whole);
}

/* Gather and scatter. */
static sm_status check_indexing(const smi_signature *use, size_t data_count) {
    smi_type part;
    SMI_TRY(check_part(use, data_count, &part));
    for (size_t i = data_count; i < use->operand_count; i++)
        SMI_TRY(expect_type("an index", use->operands[i], with_dtype(part, SM_I64)));
    return SM_OK;
}

/* A dynamic slice or its update. */
static sm_status check_window(const smi_signature *use, size_t data_count) {
    smi_type part;
    SMI_TRY(check_part(use, data_count, &part));
    for (int axis = 0; axis < part.rank; axis++)
        if (part.dims[axis] > use->operands[0].dims[axis])
            return smi_fail(SM_ERROR_SHAPE,
                            "a window of length %" PRId64 " does not fit axis %d of %s",
                            part.dims[axis], axis, NAME(use->operands[0]));
    for (size_t i = data_count; i < use->operand_count; i++) {
        smi_type start = use->operands[i];
        SMI_TRY(smi_dtype_require(start.dtype, SMI_INTEGER));
        SMI_TRY(expect_type("a start", start, (smi_type){start.dtype, 0, NULL}));
    }
    return SM_OK;
}

static sm_status check_reduce(const smi_signature *use) {
    SMI_TRY(expect_counts(use, 1, 1));
    smi_type x = use->operands[0];
    SMI_TRY(expect_axes(use->attributes[0], x));
    int64_t dims[SM_MAX_RANK];
    for (int axis = 0; axis < x.rank; axis++)
        dims[axis] = smi_axes_has((smi_axes)use->attributes[0], axis) ? 1 : x.dims[axis];
    return expect_type("the result", use->result, (smi_type){x.dtype, x.rank, dims});
}

static sm_status check_along_axis(const smi_signature *use) {
    bool sorts = use->op == SMI_OP_ARGSORT;
    SMI_TRY(expect_counts(use, 1, sorts ? 2 : 1));
    smi_type x = use->operands[0];
    SMI_TRY(expect_axis(use->attributes[0], x));
    if (sorts)
        SMI_TRY(expect_flag(use->attributes[1]));
    return expect_type("the result", use->result, sorts ? with_dtype(x, SM_I64) : x);
}

static sm_status check_matmul(const smi_signature *use) {
    SMI_TRY(expect_counts(use, 2, 0));
    smi_type a = use->operands[0], b = use->operands[1];
    if (a.rank < 2)
        return smi_fail(SM_ERROR_SHAPE, "got %s; expected rank 2 or more", NAME(a));
    int row = a.rank - 2, column = a.rank - 1;
    SMI_TRY(expect_alike(a, b, 3U << row));
    if (a.dims[column] != b.dims[row])
        return smi_fail(SM_ERROR_SHAPE,
                        "%s has %" PRId64 " columns, but %s has %" PRId64 " rows; expected as many",
                        NAME(a), a.dims[column], NAME(b), b.dims[row]);
    int64_t dims[SM_MAX_RANK];
    memcpy(dims, a.dims, (size_t)a.rank * sizeof *dims);
    dims[column] = b.dims[column];
    return expect_type("the result", use->result, (smi_type){a.dtype, a.rank, dims});
}

static sm_status check_convolution_settings(const smi_convolution *convolution) {
    /* Small enough that a coordinate times any of these cannot overflow. */
    const int64_t most = SMI_MAX_CONVOLUTION_SETTING;
    for (int axis = 0; axis < 2; axis++) {
        int64_t steps[] = {convolution->stride[axis], convolution->dilation[axis]};
        int64_t pads[] = {convolution->pad_before[axis], convolution->pad_after[axis]};
        for (int i = 0; i < 2; i++)
            if (steps[i] < 1 || steps[i] > most || pads[i] < 0 || pads[i] > most)
                return smi_fail(SM_ERROR_ARGUMENT,
                                "expected stride and dilation from 1, and padding from 0, to "
                                "%" PRId64,
                                most);
    }
    return SM_OK;
}

static sm_status check_convolution(const smi_signature *use) {
    SMI_TRY(expect_counts(use, 2, SMI_CONVOLUTION_ATTRIBUTES));
    smi_type x = use->operands[0], filter = use->operands[1], y = use->result;
    if (use->op == SMI_OP_CONVOLUTION_INPUT_GRADIENT) {
        x = use->result;
        y = use->operands[0];
    } else if (use->op == SMI_OP_CONVOLUTION_FILTER_GRADIENT) {
        filter = use->result;
        y = use->operands[1];
    }
    if (x.rank != 4)
        return smi_fail(SM_ERROR_SHAPE, "the input is %s; expected rank 4", NAME(x));
    SMI_TRY(expect_alike(x, filter, every_axis));
    smi_convolution convolution = smi_convolution_from(use->attributes);
    SMI_TRY(check_convolution_settings(&convolution));
    int64_t groups = convolution.groups;
    if (groups < 1 || x.dims[3] % groups != 0 || filter.dims[0] % groups != 0 ||
        x.dims[3] / groups != filter.dims[3])
        return smi_fail(SM_ERROR_SHAPE,
                        "the channels of input %s and filter %s do not make %" PRId64 " groups",
                        NAME(x), NAME(filter), groups);
    int64_t dims[] = {x.dims[0], smi_convolution_length(&convolution, 0, x.dims[1], filter.dims[1]),
                      smi_convolution_length(&convolution, 1, x.dims[2], filter.dims[2]),
                      filter.dims[0]};
    if (dims[1] < 0 || dims[2] < 0)
        return smi_fail(SM_ERROR_SHAPE, "filter %s does not fit input %s", NAME(filter), NAME(x));
    return expect_type("the output", y, (smi_type){x.dtype, 4, dims});
}

static sm_status check_attention(const smi_signature *use) {
    size_t required = smi_attention_bias_place(use->op);
    bool biased = use->operand_count == required + 1;
    SMI_TRY(expect_counts(use, required + biased, 1));
    SMI_TRY(expect_flag(use->attributes[0]));
    smi_type q = use->operands[0], k = use->operands[1], v = use->operands[2];
    if (q.rank != 4)
        return smi_fail(SM_ERROR_SHAPE, "the query is %s; expected rank 4", NAME(q));
    SMI_TRY(expect_alike(q, k, 1U << 1 | 1U << 2));
    SMI_TRY(expect_alike(k, v, 1U << 3));
    if (k.dims[2] == 0 ? q.dims[2] != 0 : q.dims[2] % k.dims[2] != 0)
        return smi_fail(SM_ERROR_SHAPE, "%" PRId64 " heads do not make %" PRId64 " groups",
                        q.dims[2], k.dims[2]);
    SMI_TRY(expect_type("the scale", use->operands[3], (smi_type){q.dtype, 0, NULL}));
    int64_t scores[] = {q.dims[0], q.dims[2], q.dims[1], k.dims[1]};
    if (biased)
        SMI_TRY(expect_type("the bias", use->operands[required], (smi_type){q.dtype, 4, scores}));
    smi_type output = {q.dtype, 4, (int64_t[]){q.dims[0], q.dims[1], q.dims[2], v.dims[3]}};
    smi_type logsumexp = {q.dtype, 3, scores};
    if (use->op == SMI_OP_ATTENTION)
        return expect_type("the output", use->result, output);
    if (use->op == SMI_OP_ATTENTION_FORWARD)
        return expect_results(use, 2, (smi_type[]){output, logsumexp});
    SMI_TRY(expect_type("the output", use->operands[SMI_ATTENTION_INCOMING], output));
    if (use->op == SMI_OP_ATTENTION_BACKWARD) {
        SMI_TRY(expect_type("the log-sum-exp", use->operands[SMI_ATTENTION_LOGSUMEXP], logsumexp));
        return expect_results(use, 3, use->operands);
    }
    int64_t packed = smi_type_size(q) + smi_type_size(k) + smi_type_size(v);
    return expect_type("the result", use->result, (smi_type){q.dtype, 1, &packed});
}

static sm_status check_top_k(const smi_signature *use) {
    SMI_TRY(expect_counts(use, 1, 3));
    smi_type x = use->operands[0];
    int64_t axis = use->attributes[0], k = use->attributes[2], dims[SM_MAX_RANK];
    SMI_TRY(expect_axis(axis, x));
    SMI_TRY(expect_flag(use->attributes[1]));
    if (k < 0 || k > x.dims[axis])
        return smi_fail(SM_ERROR_SHAPE,
                        "k is %" PRId64 "; expected 0 to the length of axis %" PRId64 " of %s", k,
                        axis, NAME(x));
    smi_copy_words(dims, x.dims, x.rank);
    dims[axis] = k;
    return expect_results(use, 2, (smi_type[]){{x.dtype, x.rank, dims}, {SM_I64, x.rank, dims}});
}

/* A result's type is checked by the rule of its tuple. */
static sm_status check_result(const smi_signature *use) {
    SMI_TRY(expect_counts(use, 1, 1));
    if (use->attributes[0] < 0 || use->attributes[0] >= smi_tuple_length(use->operands[0]))
        return smi_fail(SM_ERROR_ARGUMENT, "%s has no result %" PRId64, NAME(use->operands[0]),
                        use->attributes[0]);
    return SM_OK;
}

/* The op's own rule is the user's, and is run when the op is traced and when it is run. */
static sm_status check_custom(const smi_signature *use) {
    size_t operands = SMI_MIN(SMI_MAX(use->operand_count, 1), SM_MAX_CUSTOM_INPUTS);
    int attributes = SMI_MAX(use->attribute_count, SM_CUSTOM_NAME_WORDS);
    SMI_TRY(expect_counts(use, operands, SMI_MIN(attributes, SMI_MAX_ATTRIBUTES)));
    const char *name = smi_custom_name(use->attributes);
    SMI_TRY(smi_registry_check_name(name));
    for (size_t at = strlen(name); at < SMI_MAX_NAME_BYTES; at++)
        if (name[at] != '\0')
            return smi_fail(SM_ERROR_ARGUMENT, "the name \"%s\" is not padded with zeros", name);
    for (size_t i = 0; i < operands; i++)
        if (smi_type_size(use->operands[i]) == 0 && smi_type_size(use->result) > 0)
            return smi_fail(SM_ERROR_SHAPE, "input %zu is %s; expected it empty only if %s is", i,
                            NAME(use->operands[i]), NAME(use->result));
    return SM_OK;
}

static bool gives_tuple(smi_op op) {
    return smi_ops[op].op_class == SMI_CLASS_NESTED || op == SMI_OP_TOP_K ||
           op == SMI_OP_ATTENTION_FORWARD || op == SMI_OP_ATTENTION_BACKWARD;
}

/* What holds of the types of every op's results and operands. */
static sm_status check_types(const smi_signature *use) {
    bool is_tuple = use->result.dtype == SMI_TUPLE;
    if (is_tuple != gives_tuple(use->op))
        return smi_fail(SM_ERROR_DTYPE, "the result is %s; expected %s", NAME(use->result),
                        is_tuple ? "a tensor" : "a tuple");
    for (size_t i = 0; i < use->operand_count && use->op != SMI_OP_RESULT; i++)
        if (use->operands[i].dtype == SMI_TUPLE)
            return smi_fail(SM_ERROR_DTYPE, "operand %zu is a tuple; expected one of its results",
                            i);
    const smi_op_info *info = &smi_ops[use->op];
    const smi_type *results = is_tuple ? use->results : &use->result;
    for (uint32_t i = 0; i < (is_tuple ? smi_tuple_length(use->result) : 1); i++) {
        SMI_TRY(smi_type_check(results[i]));
        if (info->op_class != SMI_CLASS_ELEMENTWISE)
            SMI_TRY(smi_dtype_require(results[i].dtype, info->dtypes));
    }
    return SM_OK;
}

sm_status smi_rules_check(const smi_signature *use) {
    if ((unsigned)use->op >= SMI_OP_END || !smi_ops[use->op].name)
        return smi_fail(SM_ERROR_ARGUMENT, "there is no op number %d", (int)use->op);
    SMI_TRY(check_types(use));

    switch (use->op) {
        SMI_ELEMENTWISE_CASES return check_elementwise(use);
    case SMI_OP_INPUT: return expect_counts(use, 0, 1);
    case SMI_OP_SCALAR:
        SMI_TRY(expect_counts(use, 0, 1));
        return expect_type("a scalar", use->result, (smi_type){use->result.dtype, 0, NULL});
    case SMI_OP_CONSTANT: return check_constant(use);
    case SMI_OP_IOTA: return expect_counts(use, 0, 0);
    case SMI_OP_RESHAPE: return check_reshape(use);
    case SMI_OP_BROADCAST: return check_broadcast(use);
    case SMI_OP_TRANSPOSE: return check_transpose(use);
    case SMI_OP_SLICE:
        SMI_TRY(expect_counts(use, 1, 2 * use->result.rank));
        return check_region(use->operands[0], use->result, use->attributes);
    case SMI_OP_UPDATE_SLICE:
        SMI_TRY(expect_counts(use, 2, 2 * use->result.rank));
        SMI_TRY(expect_type("the result", use->result, use->operands[0]));
        return check_region(use->operands[0], use->operands[1], use->attributes);
    case SMI_OP_DYNAMIC_SLICE: return check_window(use, 1);
    case SMI_OP_DYNAMIC_UPDATE_SLICE: return check_window(use, 2);
    case SMI_OP_CONCATENATE: return check_concatenate(use);
    case SMI_OP_GATHER: return check_indexing(use, 1);
    case SMI_OP_SCATTER:
    case SMI_OP_SCATTER_ADD: return check_indexing(use, 2);
    case SMI_OP_REDUCE_SUM:
    case SMI_OP_REDUCE_PRODUCT:
    case SMI_OP_REDUCE_MAX:
    case SMI_OP_REDUCE_MIN: return check_reduce(use);
    case SMI_OP_SCAN_SUM:
    case SMI_OP_SCAN_PRODUCT:
    case SMI_OP_ARGSORT: return check_along_axis(use);
    case SMI_OP_MATMUL: return check_matmul(use);
    case SMI_OP_CONVOLUTION:
    case SMI_OP_CONVOLUTION_INPUT_GRADIENT:
    case SMI_OP_CONVOLUTION_FILTER_GRADIENT: return check_convolution(use);
    case SMI_OP_ATTENTION:
    case SMI_OP_ATTENTION_FORWARD:
    case SMI_OP_ATTENTION_BACKWARD:
    case SMI_OP_ATTENTION_GRADIENT: return check_attention(use);
    case SMI_OP_CUSTOM: return check_custom(use);
    case SMI_OP_RESULT: return check_result(use);
    case SMI_OP_TOP_K: return check_top_k(use);
    case SMI_OP_CALL: return expect_counts(use, use->operand_count, 1);
    case SMI_OP_ALIAS:
        SMI_TRY(expect_counts(use, SMI_MAX(use->operand_count, 1), use->attribute_count));
        return expect_type("the result", use->result, use->operands[0]);
    }
    return SM_OK;
}

/* Checks that a body takes arguments of these types, and gives results of those. */
static sm_status check_body(const smi_graph *body, size_t argument_count, const smi_type *arguments,
                            size_t result_count, const smi_type *results) {
    size_t takes = (size_t)body->input_count + body->scalar_count;
    if (argument_count != takes || result_count != body->output_count)
        return smi_fail(SM_ERROR_ARGUMENT,
                        "got %zu arguments and %zu results; the body has %zu and %u",
                        argument_count, result_count, takes, body->output_count);
    /* An outlined body has its inputs first, and the search ends with the last argument. */
    for (uint32_t position = 0, found = 0; found < takes && position < body->node_count;
         position++) {
        smi_graph_node node = smi_graph_at(body, position);
        if (!smi_op_is_argument(node.op))
            continue;
        found++;
        size_t number = smi_graph_argument_number(body, &node);
        smi_type expected = node.type;
        if (!smi_same_type(arguments[number], expected))
            return smi_fail(
                arguments[number].dtype == expected.dtype ? SM_ERROR_SHAPE : SM_ERROR_DTYPE,
                "argument %zu is %s; expected %s", number, NAME(arguments[number]), NAME(expected));
    }
    for (size_t i = 0; i < result_count; i++)
        SMI_TRY(expect_type("a result", results[i], smi_graph_type(body, body->outputs[i])));
    return SM_OK;
}

sm_status smi_rules_check_bodies(const smi_signature *use, const smi_graph *const *bodies) {
    return check_body(bodies[0], use->operand_count, use->operands, smi_tuple_length(use->result),
                      use->results);
}
