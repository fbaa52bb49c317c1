/* The checker, on plans that have been corrupted in one place. */
#include "lower/compiler/check/check.h"
#include "tests/lower/lowered.h"

#include <string.h>

static smi_command *commands;

/* Three products in a row, and then a softmax of the last one plus a transposed input. */
static void lower_example(void) {
    test_lowering_begin();
    smi_node *x = INPUT(8, 8);
    for (int i = 0; i < 3; i++)
        x = smi_matmul(build, x, INPUT(8, 8));
    test_lower(NODES(test_softmax(smi_add(build, x, TRANSPOSE(INPUT(8, 8), 1, 0)), 2)));
    cr_assert_eq(lowered.plan->command_count, 4, "%s", lowered.text);
    commands = lowered.plan->commands;
}

TestSuite(check, .init = lower_example, .fini = test_lowering_end);

static void expect_fault(const char *text) {
    cr_assert_eq(smi_plan_check(lowered.plan, &lowered.compilation), SM_ERROR_INTERNAL);
    cr_expect(strstr(smi_error_text(), text), "%s", smi_error_text());
}

static smi_slot *result_of(const smi_command *command) {
    return &lowered.plan->slots[command->arguments[command->argument_count - 1].slot];
}

static smi_instruction *find(const smi_command *command, smi_instruction_kind kind) {
    smi_instruction *instruction = command->kernel->loop.instructions;
    while (instruction->kind != kind)
        instruction++;
    return instruction;
}

static void allow(size_t input) {
    cr_assert_eq(sm_compilation_allow_sharing(&lowered.compilation, 0, input), SM_OK);
}

Test(check, catches_live_slots_that_overlap) {
    result_of(&commands[1])->offset = result_of(&commands[0])->offset;
    expect_fault("overlap");
}

Test(check, catches_a_read_of_reused_memory) {
    result_of(&commands[0])->offset = result_of(&commands[2])->offset;
    commands[3].arguments[1].slot = commands[1].arguments[0].slot;
    expect_fault("has been reused");
}

Test(check, catches_a_slot_outside_the_workspace) {
    lowered.plan->workspace_bytes--;
    expect_fault("outside the workspace");
}

Test(check, catches_a_missing_dependency) {
    commands[1].dependency_count = 0;
    expect_fault("does not wait for a slot's writer");
}

Test(check, catches_a_sharing_that_no_dependency_covers) {
    lowered.compilation.sharings.count = 0;
    commands[3].dependencies[0] = 2;
    commands[3].dependency_count = 1;
    cr_assert_eq(smi_plan_check(lowered.plan, &lowered.compilation), SM_OK);
    allow(0);
    expect_fault("does not wait for an earlier user");
}

Test(check, catches_a_sharing_that_another_point_reads) {
    allow(4);
    expect_fault("by another point");
}

Test(check, catches_commands_out_of_order) {
    smi_command first = commands[0];
    commands[0] = commands[1];
    commands[1] = first;
    commands[0].dependency_count = 0;
    expect_fault("not yet written");
}

Test(check, catches_a_write_to_an_input) {
    commands[0].arguments[0].writes = true;
    expect_fault("writes an input");
}

Test(check, catches_an_access_past_a_buffer) {
    commands[3].kernel->loop.accesses[find(&commands[3], SMI_LOOP_STORE)->access].offset = 1;
    expect_fault("leaves its buffer");
}

Test(check, catches_an_operand_that_comes_later) {
    find(&commands[3], SMI_LOOP_REDUCE)->operands[0] =
        commands[3].kernel->loop.instruction_count - 1;
    expect_fault("not an earlier instruction");
}

Test(check, catches_a_wrong_stage) {
    find(&commands[3], SMI_LOOP_REDUCE)->stage = 0;
    expect_fault("misstates");
}

Test(check, catches_an_epilogue_of_the_wrong_shape) {
    commands[0].kernel->loop.row_axes = 1;
    commands[0].kernel->loop.extents[0] = 4;
    expect_fault("does not span");
}

/* Lowers relu(x[i : i + 2]) in place of the suite's example, with `i` in a buffer. */
static smi_window *lower_window(void) {
    smi_node *start = smi_input(build, (smi_type){SM_I32});
    test_lower(NODES(test_relu(smi_dynamic_slice(build, INPUT(8, 4), 1, &start, LENGTHS(2, 4)))));
    commands = lowered.plan->commands;
    return commands->kernel->windows;
}

Test(check, catches_a_window_that_can_leave_its_buffer) {
    lower_window()->starts->limit++;
    expect_fault("a window leaves its buffer");
}

Test(check, catches_an_access_past_its_window) {
    lower_window();
    commands->kernel->loop.accesses[find(commands, SMI_LOOP_LOAD)->access].offset++;
    expect_fault("an access leaves its buffer");
}

Test(check, catches_a_start_past_its_buffer) {
    lower_window()->starts->element++;
    expect_fault("an access leaves its buffer");
}
