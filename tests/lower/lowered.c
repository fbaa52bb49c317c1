/* The fixture and the compositions that the tests of lowering share. */
#include "tests/lower/lowered.h"

enum { MAX_PRINTED_NODES = 500 };

test_lowering lowered;
smi_builder *build;

void test_lowering_begin(void) {
    lowered = (test_lowering){.options.alignment = SMI_ALIGNMENT};
    build = test_trace_begin(&lowered.trace);
}

static void forget_plan(void) {
    smi_plan_free(lowered.plan);
    smi_compilation_free(&lowered.compilation);
    smi_graph_release(lowered.graph);
    smi_free(lowered.text);
    lowered.kernels = lowered.copies = lowered.intermediates = 0;
}

void test_lowering_end(void) {
    forget_plan();
    test_trace_end(&lowered.trace);
}

void test_lower(size_t count, smi_node *const *roots) {
    cr_assert_eq(build->status, SM_OK, "%s", smi_error_text());
    forget_plan();
    lowered.graph = test_trace_graph(&lowered.trace, count, roots);
    lowered.compilation = (sm_compilation){.graph = lowered.graph};
    sm_status status =
        smi_lower(lowered.graph, &lowered.options, &lowered.compilation, &lowered.plan);
    cr_assert_eq(status, SM_OK, "%s", smi_error_text());
    const smi_plan *plan = lowered.plan;
    for (const smi_command *command = plan->commands;
         command < plan->commands + plan->command_count; command++) {
        ++*(command->kernel->kind == SMI_KERNEL_COPY ? &lowered.copies : &lowered.kernels);
        for (uint32_t i = 0; i < command->argument_count; i++)
            lowered.intermediates +=
                command->arguments[i].writes &&
                plan->slots[command->arguments[i].slot].space == SMI_SPACE_WORKSPACE;
    }
    smi_text text = {0};
    if (lowered.graph->node_count <= MAX_PRINTED_NODES)
        smi_plan_print(&text, plan);
    smi_text_format(&text, "%zu kernels\n", lowered.kernels);
    cr_assert_eq(smi_text_finish(&text, &lowered.text), SM_OK);
}

bool test_may_share(uint32_t output, uint32_t input) {
    for (size_t i = 0; i < lowered.compilation.sharings.count; i++) {
        smi_sharing sharing = lowered.compilation.sharings.items[i];
        if (sharing.output == output && sharing.input == input)
            return true;
    }
    return false;
}

smi_node *test_scalar(void) {
    return smi_scalar(build, SM_F32, 0, SMI_ROLE_USER);
}

smi_node *test_mean(smi_node *x, smi_axes axes) {
    return smi_binary_constant(build, SMI_OP_DIVIDE, smi_reduce(build, SMI_OP_REDUCE_SUM, x, axes),
                               7);
}

smi_node *test_softmax(smi_node *x, smi_axes axes) {
    smi_node *shifted = smi_subtract(build, x, smi_reduce(build, SMI_OP_REDUCE_MAX, x, axes));
    smi_node *weights = smi_unary(build, SMI_OP_EXP, shifted);
    return smi_divide(build, weights, smi_reduce(build, SMI_OP_REDUCE_SUM, weights, axes));
}

smi_node *test_normalize(smi_node *x, smi_axes axes) {
    smi_node *centred = smi_subtract(build, x, test_mean(x, axes));
    smi_node *variance = test_mean(smi_multiply(build, centred, centred), axes);
    smi_node *deviation = smi_unary(build, SMI_OP_SQRT, smi_add(build, variance, test_scalar()));
    smi_node *scale = smi_divide(build, smi_constant_like(build, deviation, 1), deviation);
    return smi_multiply(build, centred, scale);
}

smi_node *test_relu(smi_node *x) {
    return smi_binary_constant(build, SMI_OP_MAXIMUM, x, 0);
}

smi_node *test_gelu(smi_node *x) {
    smi_node *cube = smi_multiply(build, x, smi_multiply(build, x, x));
    smi_node *inner = smi_add(build, x, smi_binary_constant(build, SMI_OP_MULTIPLY, cube, 0.04));
    smi_node *gate =
        smi_binary_constant(build, SMI_OP_ADD, smi_unary(build, SMI_OP_TANH, inner), 1);
    return smi_multiply(build, smi_binary_constant(build, SMI_OP_MULTIPLY, x, 0.5), gate);
}

void test_adam(smi_node *state[3], smi_node *gradient, smi_node *step) {
    smi_node *terms[] = {gradient, smi_multiply(build, gradient, gradient)};
    smi_node *corrected[2];
    for (int i = 0; i < 2; i++) {
        smi_node *beta = smi_constant_like(build, step, i ? 0.999 : 0.9);
        smi_node *power = smi_binary(build, SMI_OP_POW, beta, step);
        state[i + 1] = smi_add(build, smi_multiply(build, state[i + 1], beta), terms[i]);
        corrected[i] =
            smi_divide(build, state[i + 1], smi_binary_constant(build, SMI_OP_SUBTRACT, power, 1));
    }
    smi_node *move = smi_divide(build, corrected[0], smi_unary(build, SMI_OP_SQRT, corrected[1]));
    state[0] = smi_subtract(build, state[0], smi_multiply(build, move, test_scalar()));
}
