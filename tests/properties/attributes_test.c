/* For every op with attributes, graphs that differ in one of them and in nothing else, not even a
 * shape, get hashes and programs of their own. */
#include "device_arena/api/call.h"
#include "ir/attention.h"
#include "tests/support/support.h"

typedef struct {
    sm_dtype dtype;
    int rank;
    int64_t dims[4];
} array;

static const array square = {SM_F32, 2, {3, 3}}, corner = {SM_F32, 2, {2, 2}};
static const array indices = {SM_I64, 2, {3, 3}}, cube = {SM_F32, 3, {3, 3, 3}};
static const array three = {SM_F32, 1, {3}}, joined = {SM_F32, 1, {18}};
static const array image = {SM_F32, 4, {1, 10, 10, 2}}, two_by_two = {SM_F32, 4, {1, 2, 2, 2}};
static const array filter = {SM_F32, 4, {2, 2, 2, 2}}, heads = {SM_F32, 4, {1, 3, 2, 2}};
static const array scale = {SM_F32}, packed = {SM_F32, 1, {36}};

enum { MOST_VARIANTS = 7 };

/* Lists of attributes, each of which is compared with each other. */
typedef struct {
    int attribute_count, count;
    int64_t lists[MOST_VARIANTS][SMI_MAX_ATTRIBUTES];
} variants;

static const variants zeros_and_one = {1, 3, {{0}, {0x80000000}, {0x3f800000}}};
static const variants zero_or_one = {1, 2, {{0}, {1}}}, axis_sets = {1, 2, {{1}, {2}}};
static const variants orders = {2, 3, {{0, 0}, {1, 0}, {0, 1}}};
static const variants choices = {3, 3, {{0, 0, 3}, {1, 0, 3}, {0, 1, 3}}};
static const variants permutations = {3, 4, {{0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}}};
static const variants regions = {
    4, 5, {{0, 0, 1, 1}, {1, 0, 1, 1}, {0, 1, 1, 1}, {0, 0, 2, 1}, {0, 0, 1, 2}}};
/* With strides this long, one more of stride, padding or dilation leaves the shape of y as it is.
 * Neither groups nor padding after the image can change a value without changing a shape. */
static const variants windows = {SMI_CONVOLUTION_ATTRIBUTES,
                                 7,
                                 {{6, 6, 0, 0, 0, 0, 1, 1, 1},
                                  {7, 6, 0, 0, 0, 0, 1, 1, 1},
                                  {6, 7, 0, 0, 0, 0, 1, 1, 1},
                                  {6, 6, 1, 0, 0, 0, 1, 1, 1},
                                  {6, 6, 0, 1, 0, 0, 1, 1, 1},
                                  {6, 6, 0, 0, 0, 0, 2, 1, 1},
                                  {6, 6, 0, 0, 0, 0, 1, 2, 1}}};

typedef struct {
    smi_op op;
    const variants *variants;
    const array *result, *operands[5];
} attribute_case;

static const attribute_case cases[] = {
    {SMI_OP_CONSTANT, &zeros_and_one, &square},
    {SMI_OP_TRANSPOSE, &permutations, &cube, {&cube}},
    {SMI_OP_SLICE, &regions, &corner, {&square}},
    {SMI_OP_UPDATE_SLICE, &regions, &square, {&square, &corner}},
    {SMI_OP_CONCATENATE, &zero_or_one, &joined, {&square, &square}},
    {SMI_OP_GATHER, &axis_sets, &square, {&square, &indices}},
    {SMI_OP_SCATTER, &axis_sets, &square, {&square, &square, &indices}},
    {SMI_OP_SCATTER_ADD, &axis_sets, &square, {&square, &square, &indices}},
    {SMI_OP_REDUCE_SUM, &axis_sets, &three, {&square}},
    {SMI_OP_REDUCE_PRODUCT, &axis_sets, &three, {&square}},
    {SMI_OP_REDUCE_MAX, &axis_sets, &three, {&square}},
    {SMI_OP_REDUCE_MIN, &axis_sets, &three, {&square}},
    {SMI_OP_SCAN_SUM, &zero_or_one, &square, {&square}},
    {SMI_OP_SCAN_PRODUCT, &zero_or_one, &square, {&square}},
    {SMI_OP_ARGSORT, &orders, &indices, {&square}},
    {SMI_OP_TOP_K, &choices, &square, {&square}},
    {SMI_OP_CONVOLUTION, &windows, &two_by_two, {&image, &filter}},
    {SMI_OP_CONVOLUTION_INPUT_GRADIENT, &windows, &image, {&two_by_two, &filter}},
    {SMI_OP_CONVOLUTION_FILTER_GRADIENT, &windows, &filter, {&image, &two_by_two}},
    {SMI_OP_ATTENTION, &zero_or_one, &heads, {&heads, &heads, &heads, &scale}},
    {SMI_OP_ATTENTION_GRADIENT, &zero_or_one, &packed, {&heads, &heads, &heads, &scale, &heads}},
    {SMI_OP_ATTENTION_FORWARD, &zero_or_one, &heads, {&heads, &heads, &heads, &scale}},
    {SMI_OP_ATTENTION_BACKWARD, &zero_or_one, &heads, {&heads, &heads, &heads, &scale, &heads}},
};

/* The gradient of the queries, with the log-sum-exp of the same operands. */
static smi_node *attention_backward(smi_builder *builder, smi_node *const *operands, bool causal) {
    smi_node *forward = smi_node_operands(smi_attention_forward(builder, 4, operands, causal))[0],
             *gradients[3];
    smi_attention_backward(builder, forward, operands[SMI_ATTENTION_INCOMING],
                           smi_result(builder, forward, 1), gradients);
    return gradients[SMI_ATTENTION_Q];
}

/* A reduction or a concatenation shows its axis in its shape, which a reshape then hides. */
static smi_node *build(smi_builder *builder, const attribute_case *row, const int64_t *attributes,
                       size_t count, smi_node *const *operands) {
    smi_type type = {row->result->dtype, row->result->rank, row->result->dims};
    smi_node *node;
    if (row->op == SMI_OP_CONCATENATE)
        node = smi_concatenate(builder, count, operands, (int)attributes[0]);
    else if (smi_ops[row->op].op_class == SMI_CLASS_REDUCE)
        node = smi_reduce(builder, row->op, operands[0], (smi_axes)attributes[0]);
    else if (row->op == SMI_OP_TOP_K)
        node = smi_result(builder,
                          smi_build_tuple(builder, row->op, 2,
                                          (smi_type[]){type, {SM_I64, type.rank, type.dims}}, count,
                                          operands, 3, attributes),
                          0);
    else if (row->op == SMI_OP_ATTENTION_FORWARD)
        node = smi_attention_forward(builder, count, operands, attributes[0]);
    else if (row->op == SMI_OP_ATTENTION_BACKWARD)
        node = attention_backward(builder, operands, attributes[0]);
    else
        node = smi_build(builder, row->op, type, count, operands, row->variants->attribute_count,
                         attributes);
    return smi_reshape(builder, node, type.rank, type.dims);
}

static sm_tensor trace(sm_device *device, const attribute_case *row, int variant) {
    test_generator generator = {7};
    sm_tensor operands[SMI_COUNT(row->operands)] = {0};
    size_t count = 0;
    for (; count < SMI_COUNT(operands) && row->operands[count]; count++) {
        const array *operand = row->operands[count];
        operands[count] = test_random_tensor(device, operand->dtype,
                                             (sm_dims){(size_t)operand->rank, operand->dims},
                                             &generator, 0, operand->dtype == SM_I64 ? 3 : 1);
    }
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, smi_ops[row->op].name);
    smi_node *nodes[SMI_COUNT(operands)] = {0};
    if (!smi_call_device(&call, device) || !smi_call_operands(&call, count, operands, nodes))
        return smi_call_return(&call, NULL);
    return smi_call_return(&call, build(builder, row, row->variants->lists[variant], count, nodes));
}

/* In a context of its own, whose cache holds nothing to confuse it with. */
static void expect_as_on_fresh_ref(sm_tensor result, const attribute_case *row, int variant) {
    sm_device *fresh = test_open("ref:1");
    EXPECT_SAME(result, trace(fresh, row, variant), 1e-5);
    test_close(fresh);
}

Test(cache_key, tells_apart_every_attribute_of_every_op) {
    enum { MOST_ELEMENTS = 200 };
    FOR_EACH_DEVICE(device) {
        for (const attribute_case *row = cases; row < cases + SMI_COUNT(cases); row++) {
            sm_hash hashes[MOST_VARIANTS];
            double values[MOST_VARIANTS][MOST_ELEMENTS] = {0};
            for (int variant = 0; variant < row->variants->count; variant++) {
                sm_tensor result = sm_keep(trace(device, row, variant));
                uint64_t step = sm_step_count(device);
                REQUIRE_OK(sm_mark_step(device));
                REQUIRE_OK(sm_sync(device));
                cr_assert_eq(sm_synced_hashes(device, step, &hashes[variant], 1), 1);
                size_t size = (size_t)sm_size(result);
                test_read(result, size, values[variant]);
                expect_as_on_fresh_ref(result, row, variant);
                sm_release(result);
                for (int other = 0; other < variant; other++) {
                    cr_expect_arr_neq(&hashes[variant], &hashes[other], sizeof(sm_hash),
                                      "%s: one hash for %d and %d", smi_ops[row->op].name, other,
                                      variant);
                    cr_expect_arr_neq(values[variant], values[other], size * sizeof(double),
                                      "%s: one result for %d and %d", smi_ops[row->op].name, other,
                                      variant);
                }
            }
        }
    }
}

Test(cache_key, cases_cover_every_op_with_attributes) {
    bool covered[SMI_OP_END] = {
        /* Numbered by the flattening; no attributes; never in a graph. */
        [SMI_OP_INPUT] = true,   [SMI_OP_SCALAR] = true,    [SMI_OP_IOTA] = true,
        [SMI_OP_RESHAPE] = true, [SMI_OP_BROADCAST] = true, [SMI_OP_MATMUL] = true,
        [SMI_OP_CALL] = true,    [SMI_OP_ALIAS] = true};
    covered[SMI_OP_CUSTOM] = true; /* by the tests of custom ops */
    covered[SMI_OP_RESULT] = true; /* numbered by its place after its tuple */
    /* Their axes change a value only out of range, unless they change a shape too. */
    covered[SMI_OP_DYNAMIC_SLICE] = covered[SMI_OP_DYNAMIC_UPDATE_SLICE] = true;
    for (size_t index = 0; index < SMI_COUNT(cases); index++)
        covered[cases[index].op] = true;
    for (int op = 0; op < SMI_OP_END; op++)
        cr_expect(covered[op] || !smi_ops[op].name || smi_ops[op].op_class == SMI_CLASS_ELEMENTWISE,
                  "%s has no case", smi_ops[op].name);
}
