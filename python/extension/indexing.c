/* NumPy's basic indexing, by integers, slices, `...` and None: reading, and the value after a
 * write.
 *
 * A key picks a box of the tensor, then every so many elements of that box, and then a shape for
 * them. Where the key gives a position, as in x[i] and x[i : i + n], the box's corner is an input
 * of the graph, so that moving it compiles nothing. A slice with an open end, as in x[1:] and
 * x[:n], cannot move without changing its length, and is part of the graph.
 */
#include "binding.h"

#include <stdlib.h>

typedef struct {
    /* For each axis of the tensor. The box runs from `corner` over `extent` elements. */
    int64_t shape[SM_MAX_RANK], corner[SM_MAX_RANK], extent[SM_MAX_RANK], step[SM_MAX_RANK];
    int64_t picked[SM_MAX_RANK]; /* the number of elements */
    size_t rank, used;           /* `used` counts the axes that the key has reached */
    int64_t result[SM_MAX_RANK];
    size_t result_rank;
    bool moves, is_empty;
} selection;

/* ---- Keys ---- */

static bool add_result_axis(selection *part, int64_t length) {
    if (part->result_rank == SM_MAX_RANK)
        return PyErr_Format(PyExc_ValueError, "the key gives more than %d axes", SM_MAX_RANK);
    part->result[part->result_rank++] = length;
    return true;
}

/* Takes `count` elements of the next axis, from `start`. */
static void take(selection *part, int64_t start, int64_t count, int64_t step, bool is_placed) {
    size_t axis = part->used++;
    if (count <= 1)
        step = 1;
    int64_t last = start + (count - 1) * step;
    part->corner[axis] = count == 0 ? 0 : step > 0 ? start : last;
    part->extent[axis] = count == 0 ? 0 : llabs(last - start) + 1;
    part->step[axis] = step;
    part->picked[axis] = count;
    part->moves |= is_placed && part->extent[axis] < part->shape[axis];
    part->is_empty |= count == 0;
}

static bool take_whole_axes(selection *part, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!add_result_axis(part, part->shape[part->used]))
            return false;
        take(part, 0, part->shape[part->used], 1, false);
    }
    return true;
}

static bool take_integer(selection *part, PyObject *item) {
    int64_t length = part->shape[part->used];
    Py_ssize_t index = PyNumber_AsSsize_t(item, NULL); /* which clamps */
    if (index < -length || index >= length)
        return PyErr_Format(PyExc_IndexError,
                            "index %R is out of range on axis %zu, of length %lld", item,
                            part->used, (long long)length);
    take(part, index < 0 ? index + length : index, 1, 1, true);
    return true;
}

static bool take_slice(selection *part, PyObject *item) {
    Py_ssize_t start, stop, step;
    if (PySlice_Unpack(item, &start, &stop, &step) < 0)
        return false;
    /* PySlice_Unpack gives an open stop as an extreme, and an open start as 0 or an extreme. */
    PyObject *given_start = PyObject_GetAttrString(item, "start");
    if (!given_start)
        return false;
    bool is_placed = given_start != Py_None && stop != PY_SSIZE_T_MAX && stop != PY_SSIZE_T_MIN;
    Py_DECREF(given_start);
    Py_ssize_t count = PySlice_AdjustIndices(part->shape[part->used], &start, &stop, step);
    take(part, start, count, step, is_placed);
    return add_result_axis(part, count);
}

static PyObject *item_of(PyObject *key, Py_ssize_t position) {
    return PyTuple_Check(key) ? PyTuple_GetItem(key, position) : key;
}

static Py_ssize_t length_of(PyObject *key) {
    return PyTuple_Check(key) ? PyTuple_Size(key) : 1;
}

/* The number of axes that a key names, or -1 if it holds anything but the four basic kinds. */
static Py_ssize_t count_indices(PyObject *key) {
    Py_ssize_t count = 0;
    for (Py_ssize_t i = 0; i < length_of(key); i++) {
        PyObject *item = item_of(key, i);
        if (PyLong_CheckExact(item) || PySlice_Check(item))
            count++;
        else if (item != Py_None && item != Py_Ellipsis)
            return -1;
    }
    return count;
}

static bool select_part(sm_tensor x, PyObject *key, size_t indices, selection *part) {
    if (!smi_py_succeeded(sm_check(x)))
        return false;
    *part = (selection){0};
    part->rank = sm_shape(x, part->shape, SM_MAX_RANK);
    if (indices > part->rank)
        return PyErr_Format(PyExc_IndexError, "got %zu indices for a tensor of rank %zu", indices,
                            part->rank);
    bool ok = true, has_ellipsis = false;
    for (Py_ssize_t i = 0; ok && i < length_of(key); i++) {
        PyObject *item = item_of(key, i);
        if (item == Py_None)
            ok = add_result_axis(part, 1);
        else if (item != Py_Ellipsis)
            ok = PySlice_Check(item) ? take_slice(part, item) : take_integer(part, item);
        else if (has_ellipsis)
            ok = PyErr_Format(PyExc_IndexError, "an index can hold only one ellipsis");
        else
            ok = has_ellipsis = take_whole_axes(part, part->rank - indices);
    }
    ok = ok && take_whole_axes(part, part->rank - part->used);
    part->moves &= !part->is_empty;
    return ok;
}

/* ---- Tracing ---- */

/* The arguments of sm_dynamic_slice, on the axes where the box is not the whole tensor. */
typedef struct {
    size_t count;
    int64_t axes[SM_MAX_RANK], lengths[SM_MAX_RANK];
    sm_tensor starts[SM_MAX_RANK];
} window;

static window window_of(const selection *part, sm_device *device) {
    window box = {0};
    for (size_t axis = 0; part->moves && axis < part->rank; axis++) {
        if (part->extent[axis] == part->shape[axis])
            continue;
        box.axes[box.count] = (int64_t)axis;
        box.lengths[box.count] = part->extent[axis];
        box.starts[box.count++] = sm_scalar_int(device, SM_I64, part->corner[axis]);
    }
    return box;
}

/* The arguments of sm_slice, for what a window leaves to do. */
typedef struct {
    size_t count;
    int64_t axes[SM_MAX_RANK], starts[SM_MAX_RANK], stops[SM_MAX_RANK], steps[SM_MAX_RANK];
} slices;

static slices slices_of(const selection *part) {
    slices rest = {0};
    for (size_t axis = 0; axis < part->rank; axis++) {
        int64_t step = part->step[axis];
        if (step == 1 && (part->moves || part->extent[axis] == part->shape[axis]))
            continue;
        int64_t low = part->moves ? 0 : part->corner[axis], high = low + part->extent[axis];
        rest.axes[rest.count] = (int64_t)axis;
        rest.starts[rest.count] = step > 0 ? low : high - 1;
        rest.stops[rest.count] = step > 0 ? high : low > 0 ? low - 1 : INT64_MIN;
        rest.steps[rest.count++] = step;
    }
    return rest;
}

#define DIMS(owner, field) ((sm_dims){(owner).count, (owner).field})
#define SLICES(rest) DIMS(rest, axes), DIMS(rest, starts), DIMS(rest, stops), DIMS(rest, steps)

static sm_tensor read_window(sm_tensor x, const window *box) {
    return box->count ? sm_dynamic_slice(x, DIMS(*box, axes), box->starts, DIMS(*box, lengths)) : x;
}

static sm_tensor read_part(sm_tensor x, const selection *part) {
    window box = window_of(part, sm_device_of(x));
    slices rest = slices_of(part);
    x = read_window(x, &box);
    if (rest.count)
        x = sm_slice(x, SLICES(rest));
    return sm_reshape(x, (sm_dims){part->result_rank, part->result});
}

/* As in NumPy, the value may have extra leading axes of length 1. */
static sm_tensor fit(sm_tensor value, const selection *part) {
    int64_t shape[SM_MAX_RANK];
    size_t rank = sm_shape(value, shape, SM_MAX_RANK), extra = 0;
    while (rank - extra > part->result_rank && shape[extra] == 1)
        extra++;
    if (extra)
        value = sm_reshape(value, (sm_dims){rank - extra, shape + extra});
    value = sm_broadcast_to(value, (sm_dims){part->result_rank, part->result});
    return sm_reshape(value, (sm_dims){part->rank, part->picked});
}

static sm_tensor write_part(sm_tensor x, sm_tensor value, const selection *part) {
    window box = window_of(part, sm_device_of(x));
    slices rest = slices_of(part);
    value = fit(sm_astype(value, sm_dtype_of(x)), part);
    if (rest.count)
        value = sm_update_slice(read_window(x, &box), value, SLICES(rest));
    return box.count ? sm_dynamic_update_slice(x, value, DIMS(box, axes), box.starts) : value;
}

/* x[key], or if there is a value, what x is after x[key] = value. NotImplemented unless the key is
 * basic. */
static PyObject *index_tensor(sm_tensor x, PyObject *key, const sm_tensor *value) {
    Py_ssize_t indices = count_indices(key);
    selection part;
    if (indices < 0)
        return Py_NewRef(Py_NotImplemented);
    if (!select_part(x, key, (size_t)indices, &part))
        return NULL;
    sm_lifetime_begin();
    sm_tensor result = value ? write_part(x, *value, &part) : read_part(x, &part);
    sm_status status = sm_lifetime_end(1, &result);
    return smi_py_succeeded(status) ? smi_py_wrap(result) : NULL;
}

#define FUNCTIONS(X)                                                                               \
    X(basic_index, "tO", index_tensor(T(0), OBJECT(1), NULL))                                      \
    X(basic_update, "tOt", index_tensor(T(0), OBJECT(1), &T(2)))

SMI_PY_TABLE(smi_py_indexing_functions, FUNCTIONS);
