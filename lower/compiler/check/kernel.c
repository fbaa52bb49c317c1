/* Checks one kernel: its form, its types, and that it stays inside its buffers. */
#include "lower/compiler/check/check.h"

#include <stdlib.h>

typedef struct {
    const smi_plan *plan;
    const smi_command *command;
    const smi_graph *graph;
} context;

static bool is_node(const context *at, uint32_t number) {
    return number < at->command->kernel->node_count &&
           at->command->nodes[number] < at->graph->node_count;
}

static bool is_scalar(const context *at, uint32_t number) {
    return number < at->command->kernel->scalar_count &&
           at->command->scalars[number] < at->graph->scalar_count;
}

static smi_axes moving_axes(const smi_loop *loop, uint32_t access) {
    smi_axes axes = 0;
    for (int axis = 0; axis < loop->rank; axis++)
        if (loop->accesses[access].strides[axis])
            axes |= 1U << axis;
    return axes;
}

static sm_status check_reach(const context *at, const smi_strided *view, const int64_t *dims,
                             const int64_t *strides, bool writes) {
    SMI_CHECK(view->argument < at->command->argument_count, "it names no argument");
    smi_argument argument = at->command->arguments[view->argument];
    SMI_CHECK(writes ? argument.writes : argument.reads, "an argument hides a read or a write");
    SMI_CHECK(view->displacement == SMI_NO_DISPLACEMENT ||
                  (view->displacement <= at->command->kernel->displacement_count &&
                   at->command->displacements[view->displacement - 1].argument == view->argument),
              "a displacement is not of its buffer");
    int64_t lowest = view->offset + smi_displaced_by(at->command, view->displacement, view->dtype);
    int64_t highest = lowest;
    for (int axis = 0; axis < view->rank; axis++) {
        SMI_CHECK(dims[axis] > 0, "an operand is empty");
        *(strides[axis] < 0 ? &lowest : &highest) += strides[axis] * (dims[axis] - 1);
    }
    size_t elements = at->plan->slots[argument.slot].bytes / sm_dtype_size(view->dtype);
    if (view->window != SMI_NO_WINDOW) {
        SMI_CHECK(view->window <= at->command->kernel->window_count, "it names no window");
        const smi_window *window = &at->command->kernel->windows[view->window - 1];
        SMI_CHECK(window->argument == view->argument && window->dtype == view->dtype,
                  "an access is not of its window's buffer");
        elements = (size_t)smi_window_span(window);
    }
    SMI_CHECK(lowest >= 0 && (size_t)highest < elements, "an access leaves its buffer");
    return SM_OK;
}

static sm_status check_start(const context *at, const smi_window *window,
                             const smi_window_start *start) {
    SMI_CHECK(smi_dtype_in(start->dtype, SMI_INTEGER) && is_node(at, start->node),
              "a start is no integer, or has no node");
    SMI_CHECK(start->length > 0 && start->length <= start->limit, "a window outgrows its axis");
    SMI_CHECK(start->length == 1 ||
                  (start->axis < window->rank && window->dims[start->axis] == start->length &&
                   window->strides[start->axis] == llabs(start->stride)),
              "a start is not along an axis of its window");
    if (start->is_scalar) {
        SMI_CHECK(is_scalar(at, start->number), "a start names no scalar");
        return SM_OK;
    }
    smi_strided view = {start->number, start->dtype, .offset = start->element};
    SMI_TRY(check_reach(at, &view, NULL, NULL, false));
    SMI_CHECK(!at->command->arguments[start->number].writes, "a start is overwritten");
    return SM_OK;
}

/* That a window stays in its buffer for all starts that are in range. */
static sm_status check_window(const context *at, const smi_window *window) {
    SMI_CHECK(window->argument < at->command->argument_count, "a window names no argument");
    int64_t span = 1;
    for (int axis = window->rank; axis-- > 0;) {
        SMI_CHECK(window->strides[axis] >= span, "a window's axes overlap");
        span += window->strides[axis] * (window->dims[axis] - 1);
    }
    int64_t lowest = window->offset;
    int64_t highest = window->offset + span - 1;
    for (int i = 0; i < window->start_count; i++) {
        const smi_window_start *start = &window->starts[i];
        SMI_TRY(check_start(at, window, start));
        *(start->stride < 0 ? &lowest : &highest) += start->stride * (start->limit - start->length);
    }
    size_t bytes = at->plan->slots[at->command->arguments[window->argument].slot].bytes;
    SMI_CHECK(lowest >= 0 && (size_t)highest < bytes / sm_dtype_size(window->dtype),
              "a window leaves its buffer");
    return SM_OK;
}

static bool has_valid_operands(const smi_loop *loop, const smi_instruction *own) {
    int count = own->operand_count;
    const smi_instruction *first = &loop->instructions[own->operands[0]];
    switch (own->kind) {
    case SMI_LOOP_CONSTANT:
    case SMI_LOOP_SCALAR:
    case SMI_LOOP_LOAD: return count == 0;
    case SMI_LOOP_INDEX: return count == 0 && smi_dtype_in(own->dtype, SMI_INTEGER);
    case SMI_LOOP_PRODUCT: return count == 0 && !smi_dtype_in(own->dtype, SMI_HALF);
    case SMI_LOOP_GATHER:
        return count == 2 && first->dtype == SM_I64 &&
               loop->instructions[own->operands[1]].dtype == SM_BOOL;
    case SMI_LOOP_STORE: return count == 1 && first->dtype == own->dtype;
    case SMI_LOOP_REDUCE:
        return count == 1 && first->dtype == own->dtype && !smi_dtype_in(own->dtype, SMI_HALF);
    case SMI_LOOP_COMPUTE: break;
    }
    if (count == 0 || count != smi_ops[own->op].arity)
        return false;
    sm_dtype dtype = loop->instructions[own->operands[count - 1]].dtype;
    return smi_dtype_in(dtype, smi_ops[own->op].dtypes) &&
           (own->op == SMI_OP_CONVERT || own->op == SMI_OP_BITCAST || own->op == SMI_OP_SELECT ||
            (first->dtype == dtype && !smi_dtype_in(dtype, SMI_HALF)));
}

/* The operands, and what follows from them. */
static sm_status check_dataflow(const smi_loop *loop, uint32_t number) {
    const smi_instruction *own = &loop->instructions[number];
    smi_axes varies = own->kind == SMI_LOOP_PRODUCT ? (1U << loop->rank) - 1 : 0;
    uint32_t stage = 0;
    SMI_CHECK(own->operand_count <= (int)SMI_COUNT(own->operands), "too many operands");
    for (int i = 0; i < own->operand_count; i++) {
        SMI_CHECK(own->operands[i] < number, "an operand is not an earlier instruction");
        varies |= loop->instructions[own->operands[i]].varies;
        stage = SMI_MAX(stage, loop->instructions[own->operands[i]].stage);
    }
    SMI_CHECK(has_valid_operands(loop, own), "an instruction has the wrong operands");
    if (smi_instruction_has_access(own)) {
        SMI_CHECK(own->access < loop->access_count, "an instruction names no access");
        smi_axes moves = moving_axes(loop, own->access);
        SMI_CHECK(own->kind != SMI_LOOP_STORE || !(varies & ~moves),
                  "different values are stored to one element");
        varies |= moves;
    }
    bool reduces = own->kind == SMI_LOOP_REDUCE;
    SMI_CHECK(own->varies == (reduces ? varies & ~loop->row_axes : varies) &&
                  own->stage == stage + reduces,
              "an instruction misstates its axes or its stage");
    return SM_OK;
}

static sm_status check_instruction(const context *at, uint32_t number) {
    const smi_kernel *kernel = at->command->kernel;
    const smi_loop *loop = &kernel->loop;
    const smi_instruction *own = &loop->instructions[number];
    SMI_CHECK(smi_dtype_in(own->dtype, SMI_ANY_DTYPE) && is_node(at, own->node),
              "an instruction has no dtype or no node");
    SMI_TRY(check_dataflow(loop, number));
    SMI_CHECK(own->kind == SMI_LOOP_STORE || (number + 1 < loop->instruction_count &&
                                              (number == 0 || own[-1].kind != SMI_LOOP_STORE)),
              "stores do not come last");
    SMI_CHECK(own->kind != SMI_LOOP_REDUCE || (kernel->kind == SMI_KERNEL_LOOP && loop->row_axes),
              "a reduction has no rows");
    SMI_CHECK(own->kind != SMI_LOOP_PRODUCT || kernel->kind == SMI_KERNEL_CONTRACTION,
              "a product has no contraction");
    SMI_CHECK(own->kind != SMI_LOOP_SCALAR || is_scalar(at, own->argument),
              "an instruction names no scalar");
    if (!smi_instruction_has_access(own) || own->kind == SMI_LOOP_INDEX)
        return SM_OK;
    const smi_access *access = &loop->accesses[own->access];
    smi_strided view = {own->argument,
                        own->dtype,
                        loop->rank,
                        (uint16_t)own->window,
                        (uint16_t)own->displacement,
                        .offset = access->offset};
    return check_reach(at, &view, loop->extents, access->strides, own->kind == SMI_LOOP_STORE);
}

static sm_status check_box(const smi_kernel *kernel) {
    const smi_loop *loop = &kernel->loop;
    SMI_CHECK(loop->rank >= 0 && loop->rank <= SMI_LOOP_MAX_RANK && !(loop->row_axes >> loop->rank),
              "a loop has a bad rank");
    int64_t points = 1;
    int64_t row_length = 1;
    for (int axis = 0; axis < loop->rank; axis++) {
        SMI_CHECK(loop->extents[axis] > 1, "a loop has an axis shorter than 2");
        points *= loop->extents[axis];
        row_length *= smi_axes_has(loop->row_axes, axis) ? loop->extents[axis] : 1;
        bool apart = axis == 0 || smi_axes_part_after(loop->row_axes, axis - 1);
        for (const smi_access *access = loop->accesses;
             !apart && access < loop->accesses + loop->access_count; access++)
            apart = access->strides[axis - 1] != access->strides[axis] * loop->extents[axis];
        SMI_CHECK(apart, "a loop has axes that could be merged");
    }
    const smi_strided *result = kernel->results;
    SMI_CHECK(kernel->kind != SMI_KERNEL_CONTRACTION ||
                  (points == smi_type_size((smi_type){result->dtype, result->rank, result->dims}) &&
                   row_length == result->dims[result->rank - 1]),
              "an epilogue does not span its contraction");
    return SM_OK;
}

static sm_status check_loop(const context *at) {
    const smi_kernel *kernel = at->command->kernel;
    SMI_CHECK(kernel->loop.instruction_count > 0, "a loop is empty");
    SMI_TRY(check_box(kernel));
    for (uint32_t number = 0; number < kernel->loop.instruction_count; number++)
        SMI_TRY(check_instruction(at, number));
    return SM_OK;
}

static sm_status check_operands(const context *at) {
    const smi_kernel *kernel = at->command->kernel;
    SMI_CHECK(is_node(at, kernel->node) &&
                  at->graph->heads[at->command->nodes[kernel->node]].op == kernel->op,
              "a kernel is not of its node's op");
    for (const smi_strided *view = kernel->operands;
         view < kernel->operands + kernel->operand_count; view++) {
        SMI_TRY(check_reach(at, view, view->dims, view->strides, false));
        SMI_CHECK(!at->command->arguments[view->argument].writes, "an operand is overwritten");
    }
    return SM_OK;
}

sm_status smi_kernel_check(const smi_plan *plan, const smi_command *command,
                           const smi_graph *graph) {
    context at = {plan, command, graph};
    const smi_argument *arguments = command->arguments;
    const smi_strided *results = command->kernel->results;
    for (uint32_t i = 0; i < command->kernel->window_count; i++)
        SMI_TRY(check_window(&at, &command->kernel->windows[i]));
    switch (command->kernel->kind) {
    case SMI_KERNEL_COPY:
        SMI_CHECK(command->argument_count == 2 && arguments[0].reads && arguments[1].writes &&
                      plan->slots[arguments[0].slot].bytes == plan->slots[arguments[1].slot].bytes,
                  "a copy is not between two slots of one size");
        return SM_OK;
    case SMI_KERNEL_OPAQUE:
        for (int i = 0; i < command->kernel->result_count; i++)
            SMI_TRY(check_reach(&at, &results[i], results[i].dims, results[i].strides, true));
        return check_operands(&at);
    case SMI_KERNEL_CONTRACTION: SMI_TRY(check_operands(&at)); break;
    case SMI_KERNEL_LOOP: break;
    }
    return check_loop(&at);
}

/* Whether what an instruction yields is used only by work that is done once for each row. */
static sm_status check_stays_in_row(const smi_loop *loop, uint32_t first) {
    bool *derived = smi_allocate_zeroed(loop->instruction_count, sizeof *derived);
    if (!derived)
        return SM_ERROR_MEMORY;
    derived[first] = true;
    bool stays = true;
    for (uint32_t number = first + 1; number < loop->instruction_count; number++) {
        const smi_instruction *own = &loop->instructions[number];
        for (int i = 0; i < own->operand_count; i++)
            derived[number] = derived[number] || derived[own->operands[i]];
        if (derived[number] && (own->kind == SMI_LOOP_REDUCE || (own->varies & loop->row_axes)))
            stays = false;
    }
    smi_free(derived);
    SMI_CHECK(stays, "an element is overwritten while its row still needs it");
    return SM_OK;
}

static sm_status check_read_in_place(const smi_command *command, uint32_t number,
                                     const smi_instruction *store) {
    const smi_kernel *kernel = command->kernel;
    const smi_loop *loop = &kernel->loop;
    const smi_instruction *read = &loop->instructions[number];
    SMI_CHECK(read->kind == SMI_LOOP_LOAD && read->access == store->access &&
                  read->window == store->window &&
                  smi_displaced_by(command, read->displacement, read->dtype) ==
                      smi_displaced_by(command, store->displacement, store->dtype) &&
                  sm_dtype_size(read->dtype) == sm_dtype_size(store->dtype),
              "an element is overwritten by another point than reads it");
    smi_axes invariant = ((1U << loop->rank) - 1) & ~moving_axes(loop, store->access);
    SMI_CHECK(!invariant || (kernel->kind == SMI_KERNEL_LOOP && invariant == loop->row_axes),
              "an element is overwritten while other points read it");
    return invariant ? check_stays_in_row(loop, number) : SM_OK;
}

sm_status smi_kernel_check_in_place(const smi_command *command, uint32_t read, uint32_t written) {
    const smi_kernel *kernel = command->kernel;
    const smi_loop *loop = &kernel->loop;
    for (int i = 0; i < kernel->operand_count; i++)
        SMI_CHECK(kernel->operands[i].argument != read, "an operand is overwritten");
    for (uint32_t i = 0; i < kernel->window_count; i++)
        for (int k = 0; k < kernel->windows[i].start_count; k++) {
            const smi_window_start *start = &kernel->windows[i].starts[k];
            SMI_CHECK(start->is_scalar || start->number != read, "a start is overwritten");
        }
    for (uint32_t last = loop->instruction_count;
         last-- > 0 && loop->instructions[last].kind == SMI_LOOP_STORE;) {
        const smi_instruction *store = &loop->instructions[last];
        for (uint32_t number = 0; store->argument == written && number < last; number++) {
            const smi_instruction *own = &loop->instructions[number];
            if ((own->kind == SMI_LOOP_LOAD || own->kind == SMI_LOOP_GATHER) &&
                own->argument == read)
                SMI_TRY(check_read_in_place(command, number, store));
        }
    }
    return SM_OK;
}
