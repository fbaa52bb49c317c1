/* The cpu back end: lowers a graph, prepares a routine for each kernel, and runs the commands. */
#include "base/float_mode.h"
#include "base/thread_pool.h"
#include "lower/backend/custom.h"
#include "lower/compiler/lower.h"
#include "lower/cpu/native/site.h"
#include "lower/cpu/windows.h"
#include "lower/plan/attention.h"
#include "lower/plan/binder.h"

#include <stdio.h>
#include <string.h>

/* A copy's share for one task: tens of microseconds of work. */
enum { COPY_TASK_BYTES = 256 << 10 };

/* Each is one more pointer for a kernel to hold. A stencil's many offsets are better as constants.
 */
enum { MAX_DISPLACEMENTS = 8 };

typedef struct {
    smi_plan *plan;
    smi_binder *binder;
    smi_cpu_routine *routines; /* for each of the plan's kernels; zeroed for a copy */
    void ***arguments;         /* for each command, its part of `addresses` */
    void **addresses;
    uint64_t *scalars; /* of the command that is running */
    size_t scratch_bytes;
    smi_native_program native;
} cpu_program;

static sm_status open_device(void *user, uint32_t index, void **device) {
    (void)user, (void)index;
    smi_cpu_target *target = smi_allocate(1, sizeof *target);
    sm_status status = target ? smi_isa_choose(&target->isa) : SM_ERROR_MEMORY;
    if (status == SM_OK)
        status = smi_thread_pool_acquire(&target->thread_count);
    if (status == SM_OK && (status = smi_native_acquire()) != SM_OK)
        smi_thread_pool_release();
    if (status == SM_OK)
        *device = target;
    else
        smi_free(target);
    return status;
}

static void close_device(void *device) {
    smi_native_release();
    smi_thread_pool_release();
    smi_free(device);
}

static bool claims(void *device, const sm_graph *graph, size_t position) {
    (void)device;
    smi_graph_node node = smi_graph_at(graph->flat, (uint32_t)position);
    if (smi_ops[node.op].op_class == SMI_CLASS_COMPOSITE && node.op != SMI_OP_TOP_K)
        return smi_graph_type(graph->flat, node.operands[0]).dtype == SM_F32 &&
               !smi_is_empty_attention(graph->flat, (uint32_t)position);
    return smi_custom_is_known(&node);
}

static sm_status prepare(const smi_kernel *kernel, const smi_cpu_target *target,
                         smi_cpu_routine *routine) {
    static smi_cpu_prepare *const by_op[SMI_OP_END] = {
        [SMI_OP_SCATTER] = smi_cpu_prepare_scatter,
        [SMI_OP_SCATTER_ADD] = smi_cpu_prepare_scatter,
        [SMI_OP_SCAN_SUM] = smi_cpu_prepare_scan,
        [SMI_OP_SCAN_PRODUCT] = smi_cpu_prepare_scan,
        [SMI_OP_ARGSORT] = smi_cpu_prepare_sort,
        [SMI_OP_TOP_K] = smi_cpu_prepare_sort,
        [SMI_OP_MATMUL] = smi_cpu_prepare_matmul,
        [SMI_OP_CONVOLUTION] = smi_cpu_prepare_convolution,
        [SMI_OP_CONVOLUTION_INPUT_GRADIENT] = smi_cpu_prepare_convolution,
        [SMI_OP_CONVOLUTION_FILTER_GRADIENT] = smi_cpu_prepare_convolution,
        [SMI_OP_ATTENTION] = smi_cpu_prepare_attention,
        [SMI_OP_ATTENTION_GRADIENT] = smi_cpu_prepare_attention,
        [SMI_OP_ATTENTION_FORWARD] = smi_cpu_prepare_attention,
        [SMI_OP_ATTENTION_BACKWARD] = smi_cpu_prepare_attention,
        [SMI_OP_CUSTOM] = smi_cpu_prepare_custom,
    };
    switch (kernel->kind) {
    case SMI_KERNEL_COPY: return SM_OK;
    case SMI_KERNEL_LOOP: return smi_cpu_prepare_loop(kernel, target, routine);
    case SMI_KERNEL_CONTRACTION:
    case SMI_KERNEL_OPAQUE: break;
    }
    if (!by_op[kernel->op])
        return smi_fail(SM_ERROR_UNSUPPORTED, "the cpu has no kernel for %s",
                        smi_ops[kernel->op].name);
    return by_op[kernel->op](kernel, target, routine);
}

static size_t address_count(const smi_command *command) {
    return (size_t)command->argument_count + command->kernel->window_count +
           command->kernel->displacement_count;
}

/* A displacement becomes one more argument, after the windows, so no routine needs to know of it.
 */
static void number_displacements(const smi_command *command) {
    smi_kernel *kernel = command->kernel;
    uint32_t before = command->argument_count + kernel->window_count - 1;
    for (uint32_t i = 0; i < kernel->loop.instruction_count; i++)
        if (kernel->loop.instructions[i].displacement != SMI_NO_DISPLACEMENT)
            kernel->loop.instructions[i].argument =
                before + kernel->loop.instructions[i].displacement;
    for (int i = 0; i < kernel->operand_count; i++)
        if (kernel->operands[i].displacement != SMI_NO_DISPLACEMENT)
            kernel->operands[i].argument = before + kernel->operands[i].displacement;
}

static sm_status prepare_routines(cpu_program *self, const smi_cpu_target *target) {
    const smi_plan *plan = self->plan;
    self->routines = smi_allocate_zeroed(plan->kernels.count, sizeof *self->routines);
    if (!self->routines)
        return SM_ERROR_MEMORY;
    for (uint32_t index = 0; index < plan->command_count; index++) {
        const smi_kernel *kernel = plan->commands[index].kernel;
        if (self->routines[kernel->number].run)
            continue;
        smi_cpu_routine routine = {0};
        smi_cpu_number_windows(&plan->commands[index]);
        number_displacements(&plan->commands[index]);
        SMI_TRY(prepare(kernel, target, &routine));
        self->routines[kernel->number] = routine;
        self->scratch_bytes = SMI_MAX(self->scratch_bytes, routine.scratch_bytes);
        if (routine.site &&
            !smi_native_add_site(&self->native, routine.site, kernel->command_count))
            return SM_ERROR_MEMORY;
    }
    smi_native_register(&self->native);
    return SM_OK;
}

static sm_status make_frames(cpu_program *self) {
    const smi_plan *plan = self->plan;
    size_t addresses = 0, scalars = 0;
    for (uint32_t index = 0; index < plan->command_count; index++) {
        addresses += address_count(&plan->commands[index]);
        scalars = SMI_MAX(scalars, plan->commands[index].kernel->scalar_count);
    }
    self->arguments = smi_allocate(plan->command_count, sizeof *self->arguments);
    self->addresses = smi_allocate_zeroed(addresses, sizeof *self->addresses);
    self->scalars = smi_allocate(scalars, sizeof *self->scalars);
    if (!self->arguments || !self->addresses || !self->scalars)
        return SM_ERROR_MEMORY;
    void **next = self->addresses;
    for (uint32_t index = 0; index < plan->command_count; index++) {
        self->arguments[index] = next;
        next += address_count(&plan->commands[index]);
    }
    return SM_OK;
}

static void destroy(void *device, void *program) {
    (void)device;
    cpu_program *self = program;
    smi_native_unregister(&self->native);
    for (size_t index = 0; self->routines && index < self->plan->kernels.count; index++)
        if (self->routines[index].destroy)
            self->routines[index].destroy(self->routines[index].state);
    smi_free(self->routines);
    smi_free(self->arguments);
    smi_free(self->addresses);
    smi_free(self->scalars);
    smi_binder_free(self->binder);
    smi_plan_free(self->plan);
    smi_free(self);
}

static sm_status build(cpu_program *self, const smi_cpu_target *target, const smi_graph *graph,
                       sm_compilation *compilation) {
    smi_lower_options options = {.alignment = SMI_ALIGNMENT,
                                 .max_displacements = MAX_DISPLACEMENTS};
    SMI_TRY(smi_lower(graph, &options, compilation, &self->plan));
    SMI_TRY(smi_binder_create(self->plan, &self->binder));
    SMI_TRY(make_frames(self));
    SMI_TRY(prepare_routines(self, target));
    sm_compilation_set_scratch(compilation, self->scratch_bytes);
    return SM_OK;
}

static sm_status compile(void *device, const sm_graph *graph, sm_compilation *compilation,
                         void **program) {
    cpu_program *self = smi_allocate_zeroed(1, sizeof *self);
    if (!self)
        return SM_ERROR_MEMORY;
    smi_float_mode callers = smi_float_mode_reset(); /* constants are folded here */
    smi_meter meter;
    smi_meter_begin(&meter);
    sm_status status = build(self, device, graph->flat, compilation);
    smi_compilation_end_meter(compilation, &meter, sizeof *self);
    smi_float_mode_restore(&callers);
    if (status == SM_OK)
        *program = self;
    else
        destroy(device, self);
    return status;
}

static void bind(cpu_program *self, const sm_bindings *bindings, sm_execution *execution) {
    smi_rebinding moved = smi_binder_prepare(self->binder, bindings);
    for (uint32_t at = 0; at < moved.command_count; at++) {
        const smi_command *command = &self->plan->commands[moved.commands[at]];
        void **arguments = self->arguments[moved.commands[at]];
        for (uint32_t argument = 0; argument < command->argument_count; argument++) {
            const smi_binding *slot = &moved.slots[command->arguments[argument].slot];
            arguments[argument] = slot->memory ? (char *)slot->memory + slot->offset : NULL;
        }
        void **displaced = arguments + command->argument_count + command->kernel->window_count;
        for (uint32_t i = 0; i < command->kernel->displacement_count; i++)
            displaced[i] = (char *)arguments[command->displacements[i].argument] +
                           command->displacements[i].bytes;
    }
    smi_binder_commit(self->binder, execution);
}

typedef struct {
    char *to;
    const char *from;
    int64_t bytes;
} copy_run;

static void copy_share(void *context, int64_t task, int thread) {
    (void)thread;
    const copy_run *run = context;
    int64_t start = task * COPY_TASK_BYTES;
    memcpy(run->to + start, run->from + start,
           (size_t)SMI_MIN(run->bytes - start, COPY_TASK_BYTES));
}

static void run_copy(const cpu_program *self, uint32_t index, sm_execution *execution) {
    void *const *arguments = self->arguments[index];
    uint32_t slot = self->plan->commands[index].arguments[1].slot;
    copy_run run = {arguments[1], arguments[0], (int64_t)self->plan->slots[slot].bytes};
    if (run.to == run.from)
        return;
    sm_event_info info = {.size = sizeof info, .name = "copy", .dispatch_id = index};
    sm_event event = sm_tracer_begin(execution->tracer, &info);
    smi_parallel_for(smi_divide_up(run.bytes, COPY_TASK_BYTES), copy_share, &run);
    sm_tracer_end(execution->tracer, event);
    smi_counter_add(execution->counters, SMI_COUNTER_BYTES_COPIED, run.bytes);
}

static void run_kernel(const cpu_program *self, uint32_t index, const uint64_t *scalars,
                       smi_cpu_frame *frame) {
    const smi_command *command = &self->plan->commands[index];
    const smi_cpu_routine *routine = &self->routines[command->kernel->number];
    sm_execution *execution = frame->execution;
    for (uint32_t i = 0; i < command->kernel->scalar_count; i++)
        self->scalars[i] = scalars[command->scalars[i]];
    frame->arguments = self->arguments[index];
    frame->nodes = command->nodes;
    sm_event event = smi_tracer_begin_kernel(execution->tracer, command->kernel_number, index);
    if (command->kernel->window_count == 0)
        routine->run(routine->state, frame);
    else
        execution->status =
            smi_cpu_run_with_windows(command, routine, frame, self->arguments[index]);
    sm_tracer_end(execution->tracer, event);
}

static sm_status execute(void *device, void *program, const sm_bindings *bindings,
                         sm_execution *execution) {
    (void)device;
    cpu_program *self = program;
    smi_cpu_frame frame = {.scalars = self->scalars, .execution = execution};
    if (self->scratch_bytes) {
        frame.scratch = sm_execution_allocate(execution, self->scratch_bytes, SMI_ALIGNMENT);
        if (!frame.scratch)
            return smi_fail_memory();
    }
    bind(self, bindings, execution);
    smi_counter_add(execution->counters, SMI_COUNTER_NATIVE_KERNELS_RUN,
                    smi_native_count_run(&self->native));
    smi_float_mode callers = smi_float_mode_reset();
    for (uint32_t index = 0; index < self->plan->command_count && execution->status == SM_OK;
         index++) {
        if (self->plan->commands[index].kernel->kind == SMI_KERNEL_COPY)
            run_copy(self, index, execution);
        else
            run_kernel(self, index, bindings->scalars, &frame);
    }
    smi_float_mode_restore(&callers);
    return execution->status;
}

static bool describe(void *user, uint32_t index, char *description, size_t capacity) {
    (void)user;
    smi_isa isa;
    if (smi_isa_choose(&isa) == SM_OK)
        snprintf(description, capacity, "the host's processor, with %s kernels", smi_isa_name(isa));
    else
        snprintf(description, capacity, "%s", smi_error_text());
    return index == 0;
}

const sm_backend smi_cpu_backend = {
    .size = sizeof(sm_backend),
    .name = "cpu",
    .open = open_device,
    .close = close_device,
    .claims = claims,
    .compile = compile,
    .execute = execute,
    .destroy = destroy,
    .describe = describe,
    .opset = SMI_LATEST_OPSET,
    .capabilities = SM_CAN_READ_UNALIGNED,
};
