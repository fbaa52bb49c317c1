/* The flat graph's encoding and its verifier. */
#include "base/error.h"
#include "ir/graph.h"
#include "tests/support/runner.h"
#include "tests/support/support.h"

#include <string.h>
#include <xxhash.h>

static const int64_t pair[] = {2}, zero[] = {0};

/* An f32[2] input, and then one more node as the output. */
static smi_graph *with_second_node(smi_graph_node second) {
    smi_graph_writer writer = {.input_count = 1};
    smi_graph_node input = {SMI_OP_INPUT, {SM_F32, 1, pair}, 0, NULL, 1, zero};
    smi_graph_write(&writer, &input, SMI_NO_NODE);
    smi_graph_write_output(&writer, smi_graph_write(&writer, &second, SMI_NO_NODE));
    smi_graph *graph;
    cr_assert_eq(smi_graph_finish(&writer, &graph), SM_OK);
    smi_graph_writer_free(&writer);
    return graph;
}

Test(graph, the_hash_is_xxh3_of_the_documented_encoding) {
    smi_graph *graph =
        with_second_node((smi_graph_node){SMI_OP_TANH, {SM_F32, 1, pair}, 1, (uint32_t[]){0}});
    /* clang-format off */
    const uint32_t encoding[] = {
        2, 1, 3, 1, 1, 0,                     /* counts */
        64 | 12 << 8 | 1 << 16 | 1 << 24, 0,  /* heads */
        15 | 12 << 8 | 1 << 16, 1,
        2, 0, 0, 0, 2, 0,                     /* 64-bit words */
        0,                                    /* operands */
        1,                                    /* outputs */
    };
    /* clang-format on */
    XXH128_hash_t expected = XXH3_128bits(encoding, sizeof encoding);
    sm_hash hash = smi_graph_hash(graph);
    cr_expect(hash.low == expected.low64 && hash.high == expected.high64);
    cr_expect_eq(test_graph_verify(graph), SM_OK);
    smi_graph_release(graph);
}

Test(graph, the_verifier_names_the_node_and_the_broken_rule) {
    const smi_type f32 = {SM_F32, 1, pair};
    const uint32_t first[] = {0, 0};
    const struct {
        smi_graph_node node;
        const char *message;
    } cases[] = {
        {{SMI_OP_TANH, f32, 1, (uint32_t[]){1}}, "not an earlier node"},
        {{SMI_OP_ADD, f32, 1, first}, "got 1 operands; expected 2"},
        {{SMI_OP_AND, f32, 2, first}, "got dtype f32"},
        {{SMI_OP_LESS, f32, 2, first}, "expected bool[2]"},
        {{SMI_OP_INPUT, f32, 0, NULL, 1, zero}, "twice"},
        {{SMI_OP_SCALAR, {SM_F32, 0, NULL}, 0, NULL, 1, zero}, "of only 0"},
        {{SMI_OP_CONSTANT, f32, 0, NULL, 1, (int64_t[]){-1}}, "more bits"},
        {{SMI_OP_SLICE, f32, 1, first, 2, (int64_t[]){1, 1}}, "do not lie within"},
        {{SMI_OP_SLICE, f32, 1, first, 2, (int64_t[]){0, INT64_MAX}}, "do not lie within"},
        {{SMI_OP_REDUCE_SUM, f32, 1, first, 1, (int64_t[]){1}}, "expected f32[1]"},
        {{SMI_OP_MATMUL, f32, 2, first}, "rank 2"},
        {{SMI_OP_ALIAS, f32, 1, first}, "only while tracing"},
        {{(smi_op)63, f32}, "no op number 63"},
    };
    for (size_t i = 0; i < SMI_COUNT(cases); i++) {
        smi_graph *graph = with_second_node(cases[i].node);
        cr_expect_neq(test_graph_verify(graph), SM_OK, "case %zu", i);
        cr_expect(strstr(smi_error_text(), "node 1") && strstr(smi_error_text(), cases[i].message),
                  "%s", smi_error_text());
        smi_graph_release(graph);
    }
}

Test(dtype, every_half_survives_a_round_trip_and_ties_go_to_even) {
    for (sm_dtype dtype = SM_F16; dtype <= SM_BF16; dtype++) {
        for (uint64_t bits = 0; bits + 1 < smi_bits_highest(dtype); bits++) {
            double value = smi_bits_to_double(dtype, bits),
                   next = smi_bits_to_double(dtype, bits + 1);
            if (smi_bits_from_double(dtype, -value) != (bits | 0x8000) ||
                smi_bits_from_double(dtype, (value + next) / 2) != bits + bits % 2)
                cr_assert_fail("%s 0x%x", sm_dtype_name(dtype), (unsigned)bits);
        }
    }
    cr_expect_eq(smi_bits_from_double(SM_F16, 1), 0x3C00);
    cr_expect_eq(smi_bits_from_double(SM_F16, 0x1p-24), 1);
    cr_expect_eq(smi_bits_from_double(SM_F16, 65520), 0x7C00);
    cr_expect_eq(smi_bits_from_double(SM_BF16, 1), 0x3F80);
    cr_expect_eq(smi_bits_from_integer(SM_BF16, (INT64_C(257) << 52) + 1), 0x5D81);
}

Test(dtype, promotion_follows_the_array_api_and_then_pytorch) {
    const sm_dtype cases[][3] = {
        {SM_BOOL, SM_U8, SM_U8},   {SM_U8, SM_I8, SM_I16},   {SM_U32, SM_I8, SM_I64},
        {SM_U16, SM_I32, SM_I32},  {SM_U64, SM_I8, SM_F64},  {SM_I8, SM_F16, SM_F16},
        {SM_I16, SM_F16, SM_F16},  {SM_I32, SM_F32, SM_F32}, {SM_I64, SM_F16, SM_F16},
        {SM_F16, SM_BF16, SM_F32}, {SM_BF16, SM_F32, SM_F32}};
    for (size_t i = 0; i < SMI_COUNT(cases); i++) {
        cr_expect_eq(smi_dtype_promote(cases[i][0], cases[i][1]), cases[i][2], "case %zu", i);
        cr_expect_eq(smi_dtype_promote(cases[i][1], cases[i][0]), cases[i][2], "case %zu", i);
    }
}
