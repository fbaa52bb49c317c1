/* A window that lies inside its tensor is an address in the tensor's buffer. For any other, the
 * kernel works on a copy with the same strides, which has zeros where the tensor has no element. */
#include "lower/cpu/windows.h"

#include <string.h>

void smi_cpu_number_windows(smi_command *command) {
    smi_kernel *kernel = command->kernel;
    for (uint32_t i = 0; i < kernel->loop.instruction_count; i++) {
        smi_instruction *instruction = &kernel->loop.instructions[i];
        if (instruction->window != SMI_NO_WINDOW)
            instruction->argument = command->argument_count + instruction->window - 1;
    }
    for (int i = 0; i < kernel->operand_count; i++)
        if (kernel->operands[i].window != SMI_NO_WINDOW)
            kernel->operands[i].argument = command->argument_count + kernel->operands[i].window - 1;
}

/* The start's value, counted from the beginning of its axis. One that puts the whole window outside
 * is brought to just outside, so that no product with it overflows. */
static int64_t read_start(const smi_window_start *start, const smi_cpu_frame *frame) {
    uint64_t bits =
        start->is_scalar
            ? frame->scalars[start->number]
            : smi_bits_load(start->dtype, (const char *)frame->arguments[start->number] +
                                              (size_t)start->element * sm_dtype_size(start->dtype));
    if (smi_dtype_in(start->dtype, SMI_UNSIGNED))
        return (int64_t)SMI_MIN(bits, (uint64_t)start->limit);
    int64_t value = smi_bits_to_signed(start->dtype, bits);
    return value < 0 ? SMI_MAX(value + start->limit, -start->length) : SMI_MIN(value, start->limit);
}

/* Where a window lies in one run. */
typedef struct {
    int64_t starts[SM_MAX_RANK];
    int64_t offset; /* of its lowest element in the buffer */
    bool is_inside;
} placement;

static void place(const smi_window *window, const smi_cpu_frame *frame, placement *at) {
    at->offset = window->offset;
    at->is_inside = true;
    for (int i = 0; i < window->start_count; i++) {
        const smi_window_start *start = &window->starts[i];
        at->starts[i] = read_start(start, frame);
        at->offset += at->starts[i] * start->stride;
        if (at->starts[i] < 0 || at->starts[i] > start->limit - start->length) {
            at->is_inside = false;
            smi_cpu_report_index(frame, start->node);
        }
    }
}

static bool has_element(const smi_window *window, const placement *at, const int64_t *point) {
    for (int i = 0; i < window->start_count; i++) {
        const smi_window_start *start = &window->starts[i];
        int64_t step = start->length > 1 ? point[start->axis] : 0;
        int64_t coordinate = at->starts[i] + (start->stride < 0 ? start->length - 1 - step : step);
        if (coordinate < 0 || coordinate >= start->limit)
            return false;
    }
    return true;
}

/* Moves the elements that the tensor has into the window's copy, or back from it. */
static void exchange(const smi_window *window, const placement *at, char *buffer, char *copy,
                     bool back) {
    size_t size = sm_dtype_size(window->dtype);
    int64_t count = smi_type_size((smi_type){window->dtype, window->rank, window->dims});
    for (int64_t number = 0; number < count; number++) {
        int64_t point[SM_MAX_RANK], position = 0, rest = number;
        for (int axis = window->rank; axis-- > 0; rest /= window->dims[axis]) {
            point[axis] = rest % window->dims[axis];
            position += point[axis] * window->strides[axis];
        }
        if (!has_element(window, at, point))
            continue;
        char *original = buffer + (size_t)(at->offset + position) * size;
        char *copied = copy + (size_t)position * size;
        memcpy(back ? original : copied, back ? copied : original, size);
    }
}

/* Sets the address of each window. A window that needs a copy is left with NULL, and the result is
 * then false. */
static bool find_addresses(const smi_kernel *kernel, const smi_cpu_frame *frame, void **addresses) {
    bool all_inside = true;
    for (uint32_t i = 0; i < kernel->window_count; i++) {
        const smi_window *window = &kernel->windows[i];
        placement at;
        place(window, frame, &at);
        char *buffer = frame->arguments[window->argument];
        addresses[i] =
            at.is_inside ? buffer + (size_t)at.offset * sm_dtype_size(window->dtype) : NULL;
        all_inside = all_inside && at.is_inside;
    }
    return all_inside;
}

static size_t copy_bytes(const smi_window *window) {
    size_t bytes = (size_t)smi_window_span(window) * sm_dtype_size(window->dtype);
    return smi_round_up(bytes, SMI_ALIGNMENT);
}

/* Fills the copies, which lie end to end in `copies`, or empties those that the kernel wrote. */
static void exchange_all(const smi_command *command, const smi_cpu_frame *frame, void **addresses,
                         char *copies, bool back) {
    for (uint32_t i = 0; i < command->kernel->window_count; i++) {
        const smi_window *window = &command->kernel->windows[i];
        placement at;
        place(window, frame, &at);
        if (at.is_inside)
            continue;
        if (!back || command->arguments[window->argument].writes)
            exchange(window, &at, frame->arguments[window->argument], copies, back);
        addresses[i] = copies;
        copies += copy_bytes(window);
    }
}

sm_status smi_cpu_run_with_windows(const smi_command *command, const smi_cpu_routine *routine,
                                   const smi_cpu_frame *frame, void **arguments) {
    const smi_kernel *kernel = command->kernel;
    void **addresses = arguments + command->argument_count;
    if (find_addresses(kernel, frame, addresses)) {
        routine->run(routine->state, frame);
        return SM_OK;
    }
    size_t bytes = 0;
    for (uint32_t i = 0; i < kernel->window_count; i++)
        bytes += addresses[i] ? 0 : copy_bytes(&kernel->windows[i]);
    char *copies = smi_allocate_zeroed(bytes, 1);
    if (!copies)
        return SM_ERROR_MEMORY;
    exchange_all(command, frame, addresses, copies, false);
    routine->run(routine->state, frame);
    exchange_all(command, frame, addresses, copies, true);
    smi_free(copies);
    return SM_OK;
}
