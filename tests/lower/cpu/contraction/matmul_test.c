/* The matmul routine against plain loops. */
#include "tests/lower/cpu/contraction/harness.h"

#include <math.h>

typedef struct {
    int64_t outer, inner, rows, columns, depth;
    smi_axes a_repeats, b_repeats;
} product_shape;

static test_contraction draw(test_generator *generator, sm_dtype dtype, product_shape shape) {
    sm_dtype sums = smi_dtype_in(dtype, SMI_HALF) ? SM_F32 : dtype;
    double epsilon = sums == SM_F32 ? 0x1p-24 : sums == SM_F64 ? 0x1p-53 : 0;
    test_contraction product = {.op = SMI_OP_MATMUL, .operand_count = 2};
    product.operands[0] = test_random_array(
        generator, dtype, SM_DIMS(shape.outer, shape.inner, shape.rows, shape.depth),
        shape.a_repeats);
    product.operands[1] = test_random_array(
        generator, dtype, SM_DIMS(shape.outer, shape.inner, shape.depth, shape.columns),
        shape.b_repeats);
    product.expected =
        test_zeros(sums, SM_DIMS(shape.outer, shape.inner, shape.rows, shape.columns));
    /* Each of the additions rounds a sum that is near the root of their number. */
    product.tolerance = 4 * epsilon * (double)shape.depth;
    return product;
}

static void check(test_contraction *product, test_generator *generator, int number) {
    const test_array *a = &product->operands[0], *b = &product->operands[1];
    test_array *c = &product->expected;
    int64_t rows = c->dims[2], columns = c->dims[3], depth = a->dims[3];
    for (int64_t row = 0; row < c->size / columns; row++)
        for (int64_t k = 0; k < depth; k++)
            for (int64_t column = 0; column < columns; column++)
                c->values[row * columns + column] +=
                    a->values[row * depth + k] *
                    b->values[(row / rows * depth + k) * columns + column];
    for (int64_t index = 0; smi_dtype_in(c->dtype, SMI_INTEGER) && index < c->size; index++) {
        uint64_t mask = UINT64_MAX >> (64 - 8 * sm_dtype_size(c->dtype));
        c->values[index] = smi_bits_to_double(c->dtype, (uint64_t)c->values[index] & mask);
    }
    product->number = number;
    test_check_contraction(product, generator);
}

static void check_shapes(sm_dtype dtype, const product_shape *shapes, size_t count) {
    test_generator generator = {dtype};
    for (size_t index = 0; index < count; index++) {
        test_contraction product = draw(&generator, dtype, shapes[index]);
        check(&product, &generator, (int)index);
    }
}

static int64_t awkward_length(test_generator *generator) {
    return 1 + test_below(generator, (int64_t[]){2, 8, 40, 80}[test_below(generator, 4)]);
}

Test(cpu_matmul, matches_plain_loops_in_every_dtype) {
    const sm_dtype dtypes[] = {SM_F32, SM_F64, SM_F16, SM_BF16, SM_F32,
                               SM_I8,  SM_U16, SM_I32, SM_I64};
    test_generator generator = {1};
    for (int number = 0; number < 108; number++) {
        product_shape shape = {.outer = 1 + test_below(&generator, 2)};
        shape.inner = 1 + test_below(&generator, 3);
        shape.rows = awkward_length(&generator);
        shape.columns = awkward_length(&generator);
        shape.depth = awkward_length(&generator);
        shape.a_repeats =
            (smi_axes)test_below(&generator, 16) & (smi_axes)test_below(&generator, 4);
        shape.b_repeats = (smi_axes)test_below(&generator, number % 4 ? 4 : 16);
        test_contraction product = draw(&generator, dtypes[number % SMI_COUNT(dtypes)], shape);
        check(&product, &generator, number);
    }
}

Test(cpu_matmul, crosses_every_kind_of_block) {
    const product_shape shapes[] = {{1, 1, 53, 149, 521},
                                    {1, 1, 1051, 19, 23},
                                    {1, 1, 7, 1061, 17},
                                    {1, 1, 101, 43, 1031},
                                    {1, 1, 50, 541, 515}};
    check_shapes(SM_F32, shapes, SMI_COUNT(shapes));
    check_shapes(SM_F64, shapes, 1);
}

Test(cpu_matmul, streams_thin_products) {
    const product_shape shapes[] = {
        {1, 1, 1, 35, 512},      {1, 1, 1, 67, 523},      {1, 1, 67, 1, 523},
        {1, 1, 2, 35, 1027},     {1, 1, 4, 50, 530},      {1, 1, 1, 4211, 9},
        {1, 3, 1, 40, 70, 0, 3}, {2, 2, 19, 1, 70, 0, 2}, {1, 1, 70, 3, 530}};
    check_shapes(SM_F32, shapes, SMI_COUNT(shapes));
    check_shapes(SM_F64, shapes, 4);
    check_shapes(SM_F16, shapes, 3);
    check_shapes(SM_BF16, shapes, 3);
}

Test(cpu_matmul, stripes_thin_products_alike_in_every_layout) {
    const product_shape shapes[] = {{1, 1, 3, 45, 131},  {1, 1, 150, 4, 128}, {1, 1, 77, 2, 2057},
                                    {1, 1, 4, 4, 140},   {1, 1, 4, 5, 129},   {1, 1, 2, 2113, 130},
                                    {1, 1, 2101, 3, 133}};
    check_shapes(SM_F32, shapes, SMI_COUNT(shapes));
    check_shapes(SM_F64, shapes, 3);
    check_shapes(SM_F16, shapes, 2);
}

Test(cpu_matmul, slices_long_sums) {
    const product_shape shapes[] = {{1, 1, 1, 1, 40009},
                                    {1, 1, 3, 2, 4099},
                                    {1, 1, 5, 1, 2500},
                                    {1, 2, 5, 9, 2053, 0, 3},
                                    {1, 1, 17, 1, 2053}};
    check_shapes(SM_F32, shapes, SMI_COUNT(shapes));
    check_shapes(SM_F64, shapes, 2);
    check_shapes(SM_BF16, shapes, 2);
}

Test(cpu_matmul, zero_times_infinity_is_nan) {
    const product_shape shapes[] = {{1, 1, 1, 37, 9}, {1, 1, 13, 37, 9}, {1, 1, 2, 2, 50}};
    const sm_dtype dtypes[] = {SM_F32, SM_F16, SM_BF16, SM_F64};
    test_generator generator = {2};
    for (int number = 0; number < 12; number++) {
        test_contraction product = draw(&generator, dtypes[number % 4], shapes[number / 4]);
        *test_at(&product.operands[0], 0, 0, 0, 3) = 0;
        *test_at(&product.operands[1], 0, 0, 3, 1) = INFINITY;
        *test_at(&product.operands[1], 0, 0, 4, 0) = -INFINITY;
        check(&product, &generator, number);
    }
}
