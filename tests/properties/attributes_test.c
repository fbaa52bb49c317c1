/* For every op with attributes, graphs that differ in one of them and in nothing else, not even a
 * shape, get hashes and programs of their own. */
#include "tensor/call.h"
#include "tests/support/support.h"

typedef struct {
    sm_dtype dtype;
    int rank;
    int64_t dims[4];
} array;

/* Each variant is compared with each other. Integer operands are indices, from 0 to 2. */
typedef struct {
    smi_op op;
    array result, operands[5];
    int attribute_count, variant_count;
    int64_t variants[6][SMI_MAX_ATTRIBUTES];
} attribute_case;

#define SQUARE                                                                                     \
    {                                                                                              \
        SM_F32, 2, {                                                                               \
            3, 3                                                                                   \
        }                                                                                          \
    }
#define INDICES                                                                                    \
    {                                                                                              \
        SM_I64, 2, {                                                                               \
            3, 3                                                                                   \
        }                                                                                          \
    }
#define CUBE                                                                                       \
    {                                                                                              \
        SM_F32, 3, {                                                                               \
            3, 3, 3                                                                                \
        }                                                                                          \
    }
#define CORNER                                                                                     \
    {                                                                                              \
        SM_F32, 2, {                                                                               \
            2, 2                                                                                   \
        }                                                                                          \
    }
#define REGIONS                                                                                    \
    4, 5, {                                                                                        \
        {0, 0, 1, 1}, {1, 0, 1, 1}, {0, 1, 1, 1}, {0, 0, 2, 1}, {                                  \
            0, 0, 1, 2                                                                             \
        }                                                                                          \
    }
#define HEADS                                                                                      \
    {                                                                                              \
        SM_F32, 4, {                                                                               \
            1, 3, 2, 2                                                                             \
        }                                                                                          \
    }
#define SCALE                                                                                      \
    {                                                                                              \
        SM_F32, 0, {                                                                               \
            0                                                                                      \
        }                                                                                          \
    }
/* With strides this long, a little more stride, padding or dilation leaves y as it is. Padding
 * after the image changes no value without changing a shape, and nor do groups. */
#define IMAGE                                                                                      \
    {                                                                                              \
        SM_F32, 4, {                                                                               \
            1, 10, 10, 2                                                                           \
        }                                                                                          \
    }
#define FILTER                                                                                     \
    {                                                                                              \
        SM_F32, 4, {                                                                               \
            2, 2, 2, 2                                                                             \
        }                                                                                          \
    }
#define OUTPUT                                                                                     \
    {                                                                                              \
        SM_F32, 4, {                                                                               \
            1, 2, 2, 2                                                                             \
        }                                                                                          \
    }
#define WINDOWS(first, second)                                                                     \
    {6 + (first), 6 + (second), 0, 0, 0, 0, 1, 1, 1}, {6, 6, first, second, 0, 0, 1, 1, 1}, {      \
        6, 6, 0, 0, 0, 0, 1 + (first), 1 + (second), 1                                             \
    }
#define CONVOLUTIONS                                                                               \
    SMI_CONVOLUTION_ATTRIBUTES, 6, {                                                               \
        WINDOWS(1, 0), WINDOWS(0, 1)                                                               \
    }

static const attribute_case cases[] = {
    {SMI_OP_CONSTANT, SQUARE, {{0}}, 1, 3, {{0}, {0x80000000}, {0x3f800000}}},
    {SMI_OP_TRANSPOSE, CUBE, {CUBE}, 3, 4, {{0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}}},
    {SMI_OP_SLICE, CORNER, {SQUARE}, REGIONS},
    {SMI_OP_UPDATE_SLICE, SQUARE, {SQUARE, CORNER}, REGIONS},
    {SMI_OP_CONCATENATE, {SM_F32, 1, {18}}, {SQUARE, SQUARE}, 1, 2, {{0}, {1}}},
    {SMI_OP_GATHER, SQUARE, {SQUARE, INDICES}, 1, 2, {{1}, {2}}},
    {SMI_OP_SCATTER, SQUARE, {SQUARE, SQUARE, INDICES}, 1, 2, {{1}, {2}}},
    {SMI_OP_SCATTER_ADD, SQUARE, {SQUARE, SQUARE, INDICES}, 1, 2, {{1}, {2}}},
    {SMI_OP_REDUCE_SUM, {SM_F32, 1, {3}}, {SQUARE}, 1, 2, {{1}, {2}}},
    {SMI_OP_REDUCE_PRODUCT, {SM_F32, 1, {3}}, {SQUARE}, 1, 2, {{1}, {2}}},
    {SMI_OP_REDUCE_MAX, {SM_F32, 1, {3}}, {SQUARE}, 1, 2, {{1}, {2}}},
    {SMI_OP_REDUCE_MIN, {SM_F32, 1, {3}}, {SQUARE}, 1, 2, {{1}, {2}}},
    {SMI_OP_SCAN_SUM, SQUARE, {SQUARE}, 1, 2, {{0}, {1}}},
    {SMI_OP_SCAN_PRODUCT, SQUARE, {SQUARE}, 1, 2, {{0}, {1}}},
    {SMI_OP_ARGSORT, INDICES, {SQUARE}, 2, 3, {{0, 0}, {1, 0}, {0, 1}}},
    {SMI_OP_CONVOLUTION, OUTPUT, {IMAGE, FILTER}, CONVOLUTIONS},
    {SMI_OP_CONVOLUTION_INPUT_GRADIENT, IMAGE, {OUTPUT, FILTER}, CONVOLUTIONS},
    {SMI_OP_CONVOLUTION_FILTER_GRADIENT, FILTER, {IMAGE, OUTPUT}, CONVOLUTIONS},
    {SMI_OP_ATTENTION, HEADS, {HEADS, HEADS, HEADS, SCALE}, 1, 2, {{0}, {1}}},
    {SMI_OP_ATTENTION_GRADIENT,
     {SM_F32, 1, {36}},
     {HEADS, HEADS, HEADS, SCALE, HEADS},
     1,
     2,
     {{0}, {1}}},
};

/* A reduction or a concatenation shows its axis in its shape, which a reshape then hides. */
static smi_node *build(smi_builder *builder, const attribute_case *row, const int64_t *attributes,
                       size_t count, smi_node *const *operands) {
    smi_type type = {row->result.dtype, row->result.rank, row->result.dims};
    smi_node *node;
    if (row->op == SMI_OP_CONCATENATE)
        node = smi_concatenate(builder, count, operands, (int)attributes[0]);
    else if (smi_ops[row->op].op_class == SMI_CLASS_REDUCE)
        node = smi_reduce(builder, row->op, operands[0], (smi_axes)attributes[0]);
    else
        node = smi_build(builder, row->op, type, count, operands, row->attribute_count, attributes);
    return smi_reshape(builder, node, type.rank, type.dims);
}

static sm_tensor trace(sm_device *device, const attribute_case *row, int variant) {
    test_generator generator = {7};
    sm_tensor operands[SMI_COUNT(row->operands)] = {0};
    size_t count = 0;
    for (; count < SMI_COUNT(operands) && row->operands[count].dtype; count++) {
        const array *operand = &row->operands[count];
        operands[count] = test_random_tensor(device, operand->dtype,
                                             (sm_dims){(size_t)operand->rank, operand->dims},
                                             &generator, 0, operand->dtype == SM_I64 ? 3 : 1);
    }
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, smi_ops[row->op].name);
    smi_node *nodes[SMI_COUNT(operands)] = {0};
    if (!smi_call_device(&call, device) || !smi_call_operands(&call, count, operands, nodes))
        return smi_call_return(&call, NULL);
    return smi_call_return(&call, build(builder, row, row->variants[variant], count, nodes));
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
            sm_hash hashes[SMI_COUNT(row->variants)];
            double values[SMI_COUNT(row->variants)][MOST_ELEMENTS] = {0};
            for (int variant = 0; variant < row->variant_count; variant++) {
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
        [SMI_OP_ALIAS] = true};
    for (size_t index = 0; index < SMI_COUNT(cases); index++)
        covered[cases[index].op] = true;
    for (int op = 0; op < SMI_OP_END; op++)
        cr_expect(covered[op] || !smi_ops[op].name || smi_ops[op].op_class == SMI_CLASS_ELEMENTWISE,
                  "%s has no case", smi_ops[op].name);
}
