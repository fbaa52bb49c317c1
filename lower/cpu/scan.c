/* Running sums and products. Each line is folded in order, and floats accumulate in f64, since an
 * f32 total stops growing after a few million elements. Where the axis is not the last,
 * neighbouring lines advance together, so that memory is read in order. */
#include "base/thread_pool.h"
#include "lower/cpu/lines.h"
#include "lower/math/scalar.h"

enum {
    BUNDLE = 64,             /* lines that advance together: four cache lines of f32 */
    TASK_ELEMENTS = 1 << 14, /* some microseconds of work */
};

typedef struct {
    const smi_kernel *kernel;
    smi_strided result;
    int axis;
    int64_t width;                 /* the lines that lie side by side along the last axis */
    int64_t bundles, task_bundles; /* in all, and in a task */
} scan_routine;

typedef struct {
    const scan_routine *routine;
    const smi_cpu_frame *frame;
} scan_run;

/* Strides are in elements. */
typedef struct {
    const char *from;
    char *to;
    int64_t lines, length, from_line, from_stride, to_stride;
    sm_dtype dtype;
    bool product;
} bundle;

#define DEFINE_SCAN(name, type, total_type, widen, narrow)                                         \
    SMI_INLINE void name##_lines(bundle work, int64_t lines) {                                     \
        total_type totals[BUNDLE];                                                                 \
        for (int64_t line = 0; line < lines; line++)                                               \
            totals[line] = work.product ? 1 : 0;                                                   \
        for (int64_t at = 0; at < work.length; at++) {                                             \
            for (int64_t line = 0; line < lines; line++) {                                         \
                type x = ((const type *)work.from)[at * work.from_stride + line * work.from_line]; \
                total_type total = work.product ? totals[line] * (widen) : totals[line] + (widen); \
                totals[line] = total;                                                              \
                ((type *)work.to)[at * work.to_stride + line] = (type)(narrow);                    \
            }                                                                                      \
        }                                                                                          \
    }                                                                                              \
    static void name(bundle work) {                                                                \
        if (work.lines == 1)                                                                       \
            name##_lines(work, 1); /* keeps the total in a register */                             \
        else                                                                                       \
            name##_lines(work, work.lines);                                                        \
    }

#define X(T, type, ...) DEFINE_SCAN(scan_##T, type, uint64_t, x, total)
SMI_UNSIGNED_TYPES(X)
#undef X
DEFINE_SCAN(scan_half, uint16_t, double, smi_bits_to_double(work.dtype, x),
            smi_bits_from_double(work.dtype, (float)total))
DEFINE_SCAN(scan_F32, float, double, x, total)
DEFINE_SCAN(scan_F64, double, double, x, total)

static void scan_bundles(void *context, int64_t task, int thread) {
    static void (*const scans[SMI_DTYPE_END])(bundle) = {
        [SM_U8] = scan_U8,    [SM_U16] = scan_U16,   [SM_U32] = scan_U32, [SM_U64] = scan_U64,
        [SM_I8] = scan_U8,    [SM_I16] = scan_U16,   [SM_I32] = scan_U32, [SM_I64] = scan_U64,
        [SM_F16] = scan_half, [SM_BF16] = scan_half, [SM_F32] = scan_F32, [SM_F64] = scan_F64};
    (void)thread;
    const scan_run *run = context;
    const scan_routine *self = run->routine;
    const smi_strided *source = &self->kernel->operands[0];
    int64_t abreast = smi_divide_up(self->width, BUNDLE);
    int64_t end = SMI_MIN(self->bundles, (task + 1) * self->task_bundles);
    for (int64_t number = task * self->task_bundles; number < end; number++) {
        int64_t column = number % abreast * BUNDLE, line = number / abreast * self->width + column;
        scans[source->dtype](
            (bundle){.from = smi_line_address(run->frame, source, self->axis, line),
                     .to = smi_line_address(run->frame, &self->result, self->axis, line),
                     .lines = SMI_MIN(BUNDLE, self->width - column),
                     .length = source->dims[self->axis],
                     .from_line = source->strides[source->rank - 1],
                     .from_stride = source->strides[self->axis],
                     .to_stride = self->result.strides[self->axis],
                     .dtype = source->dtype,
                     .product = self->kernel->op == SMI_OP_SCAN_PRODUCT});
    }
}

static void run_scan(const void *state, const smi_cpu_frame *frame) {
    const scan_routine *self = state;
    smi_parallel_for(smi_divide_up(self->bundles, self->task_bundles), scan_bundles,
                     &(scan_run){self, frame});
}

sm_status smi_cpu_prepare_scan(const smi_kernel *kernel, const smi_cpu_target *target,
                               smi_cpu_routine *routine) {
    (void)target;
    scan_routine *self = smi_allocate(1, sizeof *self);
    if (!self)
        return SM_ERROR_MEMORY;
    smi_strided result = smi_kernel_result(kernel);
    int axis = (int)kernel->attributes[0], last = result.rank - 1;
    int64_t length = result.dims[axis], width = axis == last ? 1 : result.dims[last];
    *self = (scan_routine){
        .kernel = kernel,
        .result = result,
        .axis = axis,
        .width = width,
        .bundles = smi_strided_size(&result) / length / width * smi_divide_up(width, BUNDLE),
        .task_bundles = smi_divide_up(TASK_ELEMENTS, length * SMI_MIN(width, BUNDLE))};
    *routine = (smi_cpu_routine){run_scan, smi_free, self, 0};
    return SM_OK;
}
