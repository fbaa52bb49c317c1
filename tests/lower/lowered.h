/* Lowers traced IR and takes stock of the plan, for tests of its structure. */
#ifndef TESTS_LOWER_LOWERED_H
#define TESTS_LOWER_LOWERED_H

#include "lower/compiler/lower.h"
#include "tests/support/runner.h"

#include <criterion/criterion.h>

/* Two arguments: a count, and an array of these nodes. */
#define NODES(...)                                                                                 \
    sizeof((smi_node *[]){__VA_ARGS__}) / sizeof(smi_node *), (smi_node *[]) {                     \
        __VA_ARGS__                                                                                \
    }

#define LENGTHS(...) ((const int64_t[]){__VA_ARGS__})
#define RANK_OF(...) ((int)(sizeof LENGTHS(__VA_ARGS__) / sizeof(int64_t)))
#define TYPE(dtype, ...) ((smi_type){dtype, RANK_OF(__VA_ARGS__), LENGTHS(__VA_ARGS__)})
#define INPUT(...) smi_input(build, TYPE(SM_F32, __VA_ARGS__))
#define RESHAPE(x, ...) smi_reshape(build, x, RANK_OF(__VA_ARGS__), LENGTHS(__VA_ARGS__))
#define TRANSPOSE(x, ...) smi_transpose(build, x, LENGTHS(__VA_ARGS__))

/* What the running test has traced and last lowered. A suite sets these up with its fixture. */
typedef struct {
    test_trace trace;
    smi_lower_options options;
    smi_graph *graph;
    sm_compilation compilation;
    smi_plan *plan;
    size_t kernels, copies;
    size_t intermediates; /* values that kernels write to the workspace */
    char *text;           /* of the plan, if it is small */
} test_lowering;

extern test_lowering lowered;
extern smi_builder *build;

void test_lowering_begin(void);
void test_lowering_end(void);
#define LOWERING_SUITE(name) TestSuite(name, .init = test_lowering_begin, .fini = test_lowering_end)

/* Lowers the graph of some roots into `lowered`, or ends the test. */
void test_lower(size_t count, smi_node *const *roots);

#define EXPECT_KERNELS(count) cr_expect_eq(lowered.kernels, count, "%s", lowered.text)

/* Inputs are numbered in the order in which a walk from the roots meets them. */
bool test_may_share(uint32_t output, uint32_t input);

/* Compositions like the library's own. */
smi_node *test_scalar(void);
smi_node *test_mean(smi_node *x, smi_axes axes);
smi_node *test_softmax(smi_node *x, smi_axes axes);
smi_node *test_normalize(smi_node *x, smi_axes axes);
smi_node *test_relu(smi_node *x);
smi_node *test_gelu(smi_node *x);

/* Replaces a parameter and its two moments by their next values, given the next step count. */
void test_adam(smi_node *state[3], smi_node *gradient, smi_node *step);

#endif
