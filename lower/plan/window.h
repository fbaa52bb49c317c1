/* A window: a region of a buffer whose position is known only when a kernel runs.
 *
 * A dynamic slice is not copied. The kernel that reads it addresses a window of the slice's source,
 * with the same fixed strides that a constant slice would have, and a dynamic update writes through
 * a window of its result. A back end finds the window's address once before the kernel runs:
 *
 *     the address of the buffer + (offset + the sum of start * stride) * the size of an element
 *
 * The offsets of the loads, stores and operands that name the window count from that address.
 *
 * A start may put part of the window, or all of it, outside the axis that it moves along. Those
 * elements then read as 0, stores to them are skipped, and the run reports the start's node.
 */
#ifndef SMI_LOWER_PLAN_WINDOW_H
#define SMI_LOWER_PLAN_WINDOW_H

#include "base/compiler.h"
#include "ir/type.h"

/* Loads, stores and operands number their kernel's windows from 1. */
enum { SMI_NO_WINDOW = 0 };

SMI_BEGIN_UNPADDED

/* Where a window begins along one axis of a tensor. A negative start counts from the end. */
typedef struct {
    sm_dtype dtype;  /* any integer */
    uint32_t number; /* of the command's scalar, or of its argument */
    int64_t element; /* its position in that argument */
    int64_t length;  /* of the window along the axis */
    int64_t limit;   /* the length of the whole axis */
    int64_t stride;  /* of the axis in the buffer; negative if a view has reversed it */
    uint32_t node;   /* among the command's nodes */
    int16_t axis;    /* which of the window's own axes this is; unused if `length` is 1 */
    bool is_scalar;  /* whether it is a scalar, or lies in a buffer */
    uint8_t padding;
} smi_window_start;

/* The window's own axes are those along which it covers more than one element of the buffer. Their
 * strides are positive, and each is greater than the span of all later axes. So dividing a position
 * in the window by the strides in turn gives its coordinates. */
typedef struct {
    uint32_t argument;
    sm_dtype dtype;
    int rank, start_count;
    int64_t dims[SM_MAX_RANK];
    int64_t strides[SM_MAX_RANK];
    int64_t offset; /* of its lowest element, when every start is 0 */
    smi_window_start starts[SM_MAX_RANK];
} smi_window;

SMI_END_UNPADDED

/* The number of elements from a window's lowest to its highest, both included. */
static inline int64_t smi_window_span(const smi_window *window) {
    int64_t span = 1;
    for (int axis = 0; axis < window->rank; axis++)
        span += (window->dims[axis] - 1) * window->strides[axis];
    return span;
}

#endif
