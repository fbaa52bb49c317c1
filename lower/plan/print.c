/* A plan as text. docs/compiler.md explains the notation. */
#include "lower/plan/plan.h"

#include <inttypes.h>

static void print_list(smi_text *text, int count, const int64_t *values, smi_axes starred) {
    smi_text_append(text, "[");
    for (int i = 0; i < count; i++)
        smi_text_format(text, "%s%" PRId64 "%s", i ? "," : "", values[i],
                        smi_axes_has(starred, i) ? "*" : "");
    smi_text_append(text, "]");
}

static void print_slot(smi_text *text, const smi_plan *plan, uint32_t number) {
    const smi_slot *slot = &plan->slots[number];
    switch (slot->space) {
    case SMI_SPACE_INPUT: smi_text_format(text, " in%u", slot->index); break;
    case SMI_SPACE_OUTPUT: smi_text_format(text, " out%u", slot->index); break;
    case SMI_SPACE_WORKSPACE: smi_text_format(text, " work%u@%zu", number, slot->offset); break;
    }
}

static void print_strides(smi_text *text, int rank, const int64_t *strides, int64_t offset) {
    smi_text_append(text, " ");
    print_list(text, rank, strides, 0);
    if (offset)
        smi_text_format(text, "+%" PRId64, offset);
}

/* The buffer that an access counts in, or else the window. */
static void print_base(smi_text *text, const smi_plan *plan, const smi_command *command,
                       uint32_t argument, uint32_t window) {
    if (window == SMI_NO_WINDOW)
        print_slot(text, plan, command->arguments[argument].slot);
    else
        smi_text_format(text, " window%u", window);
}

/* Such as "window1 = in0+4 + scalar0*16". */
static void print_window(smi_text *text, const smi_plan *plan, const smi_command *command,
                         uint32_t number) {
    const smi_window *window = &command->kernel->windows[number - 1];
    smi_text_format(text, "  window%u =", number);
    print_slot(text, plan, command->arguments[window->argument].slot);
    if (window->offset)
        smi_text_format(text, "+%" PRId64, window->offset);
    for (int i = 0; i < window->start_count; i++) {
        const smi_window_start *start = &window->starts[i];
        smi_text_append(text, " +");
        if (start->is_scalar) {
            smi_text_format(text, " scalar%u", command->scalars[start->number]);
        } else {
            print_slot(text, plan, command->arguments[start->number].slot);
            print_list(text, 1, &start->element, 0);
        }
        smi_text_format(text, "*%" PRId64, start->stride);
    }
    smi_text_append(text, "\n");
}

static void print_strided(smi_text *text, const smi_plan *plan, const smi_command *command,
                          const char *role, const smi_strided *view) {
    smi_text_format(text, "  %s %s", role,
                    smi_type_name((smi_type){view->dtype, view->rank, view->dims}).text);
    print_base(text, plan, command, view->argument, view->window);
    print_strides(text, view->rank, view->strides,
                  view->offset + smi_displaced_by(command, view->displacement, view->dtype));
    smi_text_append(text, "\n");
}

static void print_opcode(smi_text *text, const smi_command *command, const smi_instruction *own) {
    switch (own->kind) {
    case SMI_LOOP_CONSTANT: smi_text_format(text, "constant 0x%" PRIx64, own->bits); break;
    case SMI_LOOP_SCALAR:
        smi_text_format(text, "scalar %u", command->scalars[own->argument]);
        break;
    case SMI_LOOP_INDEX: smi_text_append(text, "index"); break;
    case SMI_LOOP_LOAD: smi_text_append(text, "load"); break;
    case SMI_LOOP_GATHER: smi_text_append(text, "gather"); break;
    case SMI_LOOP_COMPUTE: smi_text_append(text, smi_ops[own->op].name); break;
    case SMI_LOOP_REDUCE: smi_text_format(text, "reduce %s", smi_ops[own->op].name); break;
    case SMI_LOOP_PRODUCT: smi_text_append(text, "product"); break;
    case SMI_LOOP_STORE: smi_text_append(text, "store"); break;
    }
}

static void print_instruction(smi_text *text, const smi_plan *plan, const smi_command *command,
                              uint32_t number) {
    const smi_loop *loop = &command->kernel->loop;
    const smi_instruction *own = &loop->instructions[number];
    smi_text_append(text, "  ");
    if (own->kind != SMI_LOOP_STORE)
        smi_text_format(text, "%%%u %s = ", number, sm_dtype_name(own->dtype));
    print_opcode(text, command, own);
    for (int i = 0; i < own->operand_count; i++)
        smi_text_format(text, " %%%u", own->operands[i]);
    if (smi_instruction_has_access(own)) {
        if (own->kind != SMI_LOOP_INDEX)
            print_base(text, plan, command, own->argument, own->window);
        const smi_access *access = &loop->accesses[own->access];
        print_strides(text, loop->rank, access->strides,
                      access->offset + smi_displaced_by(command, own->displacement, own->dtype));
    }
    smi_text_append(text, "\n");
}

static void print_heading(smi_text *text, const smi_plan *plan, const smi_command *command) {
    const smi_kernel *kernel = command->kernel;
    switch (kernel->kind) {
    case SMI_KERNEL_COPY:
        smi_text_append(text, "copy");
        print_slot(text, plan, command->arguments[0].slot);
        smi_text_append(text, " to");
        print_slot(text, plan, command->arguments[1].slot);
        break;
    case SMI_KERNEL_LOOP: smi_text_append(text, kernel->loop.row_axes ? "rows" : "map"); break;
    case SMI_KERNEL_CONTRACTION:
    case SMI_KERNEL_OPAQUE: smi_text_append(text, smi_ops[kernel->op].name); break;
    }
    if (kernel->loop.instruction_count > 0) {
        smi_text_append(text, " ");
        print_list(text, kernel->loop.rank, kernel->loop.extents, kernel->loop.row_axes);
    }
    for (uint32_t i = 0; i < command->dependency_count; i++)
        smi_text_format(text, "%s #%u", i ? "" : " after", command->dependencies[i]);
    smi_text_append(text, "\n");
}

void smi_plan_print(smi_text *text, const smi_plan *plan) {
    smi_text_format(text, "workspace %zu\n", plan->workspace_bytes);
    for (uint32_t number = 0; number < plan->command_count; number++) {
        const smi_command *command = &plan->commands[number];
        const smi_kernel *kernel = command->kernel;
        smi_text_format(text, "#%u ", number);
        print_heading(text, plan, command);
        for (uint32_t window = 1; window <= kernel->window_count; window++)
            print_window(text, plan, command, window);
        for (int i = 0; i < kernel->operand_count; i++)
            print_strided(text, plan, command, "operand", &kernel->operands[i]);
        for (int i = 0; kernel->kind == SMI_KERNEL_OPAQUE && i < kernel->result_count; i++)
            print_strided(text, plan, command, "result", &kernel->results[i]);
        for (uint32_t i = 0; i < kernel->loop.instruction_count; i++)
            print_instruction(text, plan, command, i);
    }
}
