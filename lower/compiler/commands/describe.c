/* Describes each kernel for reports and profiles: a name, its nodes, its arithmetic and traffic. */
#include "lower/compiler/commands/passes.h"

#include <inttypes.h>

/* The ops that a name lists before it trails off. */
enum { MAX_NAMED_OPS = 6 };

/* What the last command to run a kernel was given. */
typedef struct {
    uint64_t ops;    /* those in its name, a byte each */
    uint32_t number; /* of its description, plus one; or 0 */
} precedent;

typedef struct {
    const smi_graph *graph;
    uint32_t *listed_by;   /* for each node, the last kernel to list it, plus one */
    precedent *precedents; /* for each of the plan's kernels */
    uint32_t kernel_count;
    SMI_VECTOR(uint32_t) nodes;
} describer;

static uint64_t points_along(const smi_loop *loop, smi_axes axes) {
    uint64_t points = 1;
    for (int axis = 0; axis < loop->rank; axis++)
        if (smi_axes_has(axes, axis))
            points *= (uint64_t)loop->extents[axis];
    return points;
}

/* The elements that lie in memory, so that a broadcast axis counts once. */
static uint64_t elements_of(const smi_strided *view, bool in_memory) {
    uint64_t count = 1;
    for (int axis = 0; axis < view->rank; axis++)
        if (!in_memory || view->strides[axis] != 0)
            count *= (uint64_t)view->dims[axis];
    return count;
}

static uint64_t operation_flops(const smi_kernel *kernel) {
    const smi_strided *operands = kernel->operands;
    const smi_strided *result = kernel->results;
    if (kernel->op == SMI_OP_CUSTOM)
        return 0; /* unknown */
    if (kernel->op == SMI_OP_MATMUL)
        return 2 * elements_of(result, false) * (uint64_t)operands[0].dims[operands[0].rank - 1];
    if (kernel->kind == SMI_KERNEL_CONTRACTION) {
        bool to_filter = kernel->op == SMI_OP_CONVOLUTION_FILTER_GRADIENT;
        const smi_strided *filter = to_filter ? result : &operands[1];
        const smi_strided *y = kernel->op == SMI_OP_CONVOLUTION ? result : &operands[to_filter];
        return 2 * elements_of(y, false) * (elements_of(filter, false) / (uint64_t)filter->dims[0]);
    }
    if (!smi_op_is_attention(kernel->op))
        return elements_of(&operands[0], false);
    /* Attention is a product for the scores and one for the values. Its gradient repeats the first,
     * and adds two for each. */
    uint64_t features = (uint64_t)operands[0].dims[3];
    uint64_t values = (uint64_t)operands[2].dims[3];
    uint64_t scores = elements_of(&operands[0], false) / features * (uint64_t)operands[1].dims[1];
    return 2 * scores *
           (smi_op_is_attention_gradient(kernel->op) ? 3 * features + 2 * values
                                                     : features + values);
}

static void measure(const smi_kernel *kernel, sm_kernel_info *info) {
    if (kernel->kind != SMI_KERNEL_LOOP)
        info->flops = operation_flops(kernel);
    for (int i = 0; i < kernel->operand_count; i++)
        info->bytes +=
            elements_of(&kernel->operands[i], true) * sm_dtype_size(kernel->operands[i].dtype);
    /* A scatter writes only as many elements as it has updates. */
    bool scatters = kernel->op == SMI_OP_SCATTER || kernel->op == SMI_OP_SCATTER_ADD;
    for (int i = 0; kernel->kind == SMI_KERNEL_OPAQUE && i < kernel->result_count; i++)
        info->bytes += elements_of(scatters ? &kernel->operands[0] : &kernel->results[i], false) *
                       sm_dtype_size(kernel->results[i].dtype);
    const smi_loop *loop = &kernel->loop;
    for (uint32_t i = 0; i < loop->instruction_count; i++) {
        const smi_instruction *own = &loop->instructions[i];
        if (own->kind == SMI_LOOP_COMPUTE)
            info->flops += points_along(loop, own->varies) * (own->op == SMI_OP_FMA ? 2 : 1);
        else if (own->kind == SMI_LOOP_REDUCE)
            info->flops += points_along(loop, own->varies | loop->row_axes);
        else if (smi_instruction_has_access(own) && own->kind != SMI_LOOP_INDEX)
            info->bytes += points_along(loop, own->varies) * sm_dtype_size(own->dtype);
    }
}

static void list_node(describer *state, uint32_t node) {
    if (state->listed_by[node] > state->kernel_count)
        return;
    state->listed_by[node] = state->kernel_count + 1;
    state->nodes.items[state->nodes.count++] = node;
}

static sm_status list_nodes(describer *state, const smi_command *command) {
    const smi_kernel *kernel = command->kernel;
    state->nodes.count = 0;
    if (!smi_vector_reserve(&state->nodes, (size_t)kernel->loop.instruction_count + 1))
        return SM_ERROR_MEMORY;
    if (kernel->kind != SMI_KERNEL_LOOP)
        list_node(state, command->nodes[kernel->node]);
    for (uint32_t i = 0; i < kernel->loop.instruction_count; i++) {
        const smi_instruction *instruction = &kernel->loop.instructions[i];
        uint32_t node = command->nodes[instruction->node];
        /* Only the kernel that runs a contraction lists it, though others may copy its value. */
        if (instruction->operand_count > 0 &&
            smi_ops[state->graph->heads[node].op].op_class != SMI_CLASS_CONTRACTION)
            list_node(state, node);
    }
    return SM_OK;
}

/* The distinct ops of the listed nodes, from the lowest byte up, and one more than a name has. */
static uint64_t list_ops(const describer *state) {
    bool listed[SMI_OP_END] = {0};
    uint64_t ops = 0;
    for (size_t i = 0, count = 0; i < state->nodes.count && count <= MAX_NAMED_OPS; i++) {
        uint8_t op = state->graph->heads[state->nodes.items[i]].op;
        if (!listed[op])
            ops |= (uint64_t)op << 8 * count++;
        listed[op] = true;
    }
    return ops;
}

/* Such as "matmul+add+maximum [128,256]": the ops, and the shape that the kernel runs over. */
static sm_status name_kernel(const smi_kernel *kernel, uint64_t ops, char **name) {
    smi_text text = {0};
    int count = 0;
    for (; ops; ops >>= 8) {
        smi_op op = (smi_op)(ops & UINT8_MAX);
        const char *label =
            op == kernel->op ? smi_op_label(op, kernel->attributes) : smi_ops[op].name;
        smi_text_append(&text, count ? "+" : "");
        smi_text_append(&text, count++ < MAX_NAMED_OPS ? label : "...");
    }
    bool is_loop = kernel->kind == SMI_KERNEL_LOOP;
    int rank = is_loop ? kernel->loop.rank : kernel->results->rank;
    const int64_t *dims = is_loop ? kernel->loop.extents : kernel->results->dims;
    smi_text_append(&text, count ? " [" : "store [");
    for (int axis = 0; axis < rank; axis++)
        smi_text_format(&text, "%s%" PRId64, axis ? "," : "", dims[axis]);
    smi_text_append(&text, "]");
    return smi_text_finish(&text, name);
}

static sm_status describe(describer *state, smi_command *command, sm_compilation *compilation) {
    SMI_TRY(list_nodes(state, command));
    precedent *last = &state->precedents[command->kernel->number];
    uint64_t ops = list_ops(state);
    char *name = NULL;
    sm_kernel_info info = {sizeof info};
    if (last->number > 0 && last->ops == ops) {
        info = compilation->kernels.items[last->number - 1];
    } else {
        SMI_TRY(name_kernel(command->kernel, ops, &name));
        info.name = name;
        measure(command->kernel, &info);
    }
    *last = (precedent){ops, state->kernel_count + 1};
    info.node_count = state->nodes.count;
    info.nodes = state->nodes.items;
    command->kernel_number = state->kernel_count++;
    sm_status status = sm_compilation_add_kernel(compilation, &info);
    smi_free(name);
    return status;
}

sm_status smi_plan_describe(smi_plan *plan, const smi_graph *graph, sm_compilation *compilation) {
    describer state = {graph, smi_allocate_zeroed(graph->node_count, sizeof *state.listed_by)};
    state.precedents = smi_allocate_zeroed(plan->kernels.count, sizeof *state.precedents);
    sm_status status = state.listed_by && state.precedents ? SM_OK : SM_ERROR_MEMORY;
    for (uint32_t number = 0; status == SM_OK && number < plan->command_count; number++)
        if (plan->commands[number].kernel->kind != SMI_KERNEL_COPY)
            status = describe(&state, &plan->commands[number], compilation);
    smi_free(state.listed_by);
    smi_free(state.precedents);
    smi_vector_free(&state.nodes);
    return status;
}
