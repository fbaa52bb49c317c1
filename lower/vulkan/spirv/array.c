/* Loads and stores of arrays. Each thread works out once where its kernel's windows lie.
 *
 * A window that has length 1 along every axis that it moves along is wholly inside its tensor or
 * wholly outside. Its address is clamped, so a load needs no branch. Any other window branches on
 * whether it is wholly inside, which is the same for all threads, and only otherwise tests each
 * element.
 */
#include "lower/vulkan/spirv/array.h"

#include "lower/vulkan/spirv/elementwise.h"

struct smi_placed_window {
    const smi_window *window;
    smi_term is_inside; /* whether the tensor has all of its elements */
    smi_term bytes;     /* from the beginning of the buffer to its lowest element */
    smi_term starts[SM_MAX_RANK];
};

smi_array smi_array_advance(smi_array array, int64_t count) {
    array.start.value += count * (int64_t)sm_dtype_size(array.dtype);
    return array;
}

static smi_term address_of(smi_array array, smi_term index) {
    smi_term offset = index.dtype == SM_U32 ? CAST(AS(index, SM_I32), SM_U64) : index;
    return ADD(smi_shader_parameter(index.shader, array.start),
               MULTIPLY(offset, (int64_t)sm_dtype_size(array.dtype)));
}

static bool is_all_or_nothing(const smi_window *window) {
    for (int i = 0; i < window->start_count; i++)
        if (window->starts[i].length > 1)
            return false;
    return true;
}

/* The start as a u64 that counts from the beginning of its axis. Arithmetic on it wraps, so a place
 * before the beginning compares as past the end. */
static smi_term read_start(smi_shader *shader, const smi_window_start *start) {
    smi_term value;
    if (start->is_scalar) {
        value = smi_shader_parameter(shader, (smi_parameter){SMI_PARAMETER_SCALAR, start->number});
        value = smi_term_wrap(CAST(value, start->dtype));
    } else {
        smi_array array = {{SMI_PARAMETER_ARGUMENT, start->number}, start->dtype};
        value =
            smi_array_load(smi_array_advance(array, start->element), smi_shader_index(shader, 0));
    }
    if (smi_dtype_in(start->dtype, SMI_UNSIGNED))
        return LESSER_OF(CAST(value, SM_U64), start->limit);
    value = smi_term_convert(value, SM_I64);
    return CAST(SELECT(LESS(value, 0), ADD(value, start->limit), value), SM_U64);
}

static void place(smi_shader *shader, const smi_window *window, smi_placed_window *placed) {
    smi_term offset = smi_term_constant(shader, SM_U64, (uint64_t)window->offset);
    *placed = (smi_placed_window){window, smi_term_constant(shader, SM_BOOL, true)};
    for (int i = 0; i < window->start_count; i++) {
        const smi_window_start *start = &window->starts[i];
        smi_term value = placed->starts[i] = read_start(shader, start);
        smi_term fits = AT_MOST(value, start->limit - start->length);
        IF(NOT(fits)) {
            smi_shader_report_index(shader, start->node);
        }
        placed->is_inside = AND(placed->is_inside, fits);
        offset = ADD(offset,
                     MULTIPLY(start->length == 1 ? SELECT(fits, value, 0) : value, start->stride));
    }
    placed->bytes = MULTIPLY(offset, (int64_t)sm_dtype_size(window->dtype));
}

void smi_shader_place_windows(smi_shader *shader, uint32_t count, const smi_window *windows) {
    if (count == 0)
        return;
    shader->windows = smi_module_allocate(&shader->module, count * sizeof *shader->windows);
    for (uint32_t i = 0; shader->windows && i < count; i++)
        place(shader, &windows[i], &shader->windows[i]);
}

/* Whether the tensor has the element at an array's index. */
static smi_term has_element(const smi_placed_window *placed, smi_array array, smi_term index) {
    const smi_window *window = placed->window;
    smi_term position = ADD(index, array.start.value / (int64_t)sm_dtype_size(array.dtype));
    smi_term point[SM_MAX_RANK];
    for (int axis = 0; axis < window->rank; axis++) {
        point[axis] = DIVIDE(position, window->strides[axis]);
        position = MODULO(position, window->strides[axis]);
    }
    smi_term has = smi_term_constant(index.shader, SM_BOOL, true);
    for (int i = 0; i < window->start_count; i++) {
        const smi_window_start *start = &window->starts[i];
        smi_term coordinate = placed->starts[i];
        if (start->length > 1) {
            smi_term step = CAST(point[start->axis], SM_U64);
            coordinate = start->stride < 0 ? SUBTRACT(ADD(coordinate, start->length - 1), step)
                                           : ADD(coordinate, step);
        }
        has = AND(has, LESS(coordinate, start->limit));
    }
    return has;
}

/* How many of `width` elements move at once: all, if the window keeps their alignment wherever it
 * lies. */
static int run_length(const smi_window *window, int width) {
    int64_t multiples = window->offset;
    for (int i = 0; i < window->start_count; i++)
        multiples |= window->starts[i].stride;
    return multiples % width == 0 ? width : 1;
}

static smi_term address_in(const smi_placed_window *placed, smi_array array, smi_term index) {
    return ADD(address_of(array, index), placed->bytes);
}

static void load_unchecked(const smi_placed_window *placed, smi_array array, smi_term index,
                           int width, smi_term *values) {
    for (int lane = 0, run = run_length(placed->window, width); lane < width; lane += run)
        smi_address_load(address_in(placed, array, ADD(index, lane)), array.dtype, run,
                         &values[lane]);
}

static void load_window(const smi_placed_window *placed, smi_array array, smi_term index, int width,
                        smi_term *values) {
    if (is_all_or_nothing(placed->window)) {
        load_unchecked(placed, array, index, width, values);
        for (int lane = 0; lane < width; lane++)
            values[lane] = SELECT(placed->is_inside, values[lane], 0);
        return;
    }
    smi_variable loaded[SMI_QUAD];
    for (int lane = 0; lane < width; lane++)
        loaded[lane] = smi_variable_create(smi_term_constant(index.shader, array.dtype, 0));
    IF(placed->is_inside) {
        load_unchecked(placed, array, index, width, values);
        for (int lane = 0; lane < width; lane++)
            SET(loaded[lane], values[lane]);
    }
    IF(NOT(placed->is_inside)) {
        for (int lane = 0; lane < width; lane++) {
            IF(has_element(placed, array, ADD(index, lane))) {
                load_unchecked(placed, array, ADD(index, lane), 1, values);
                SET(loaded[lane], values[0]);
            }
        }
    }
    for (int lane = 0; lane < width; lane++)
        values[lane] = GET(loaded[lane]);
}

static void store_unchecked(const smi_placed_window *placed, smi_array array, smi_term index,
                            int width, const smi_term *values) {
    for (int lane = 0, run = run_length(placed->window, width); lane < width; lane += run)
        smi_address_store(address_in(placed, array, ADD(index, lane)), array.dtype, run,
                          &values[lane]);
}

static void store_window(const smi_placed_window *placed, smi_array array, smi_term index,
                         int width, const smi_term *values) {
    IF(placed->is_inside) {
        store_unchecked(placed, array, index, width, values);
    }
    if (is_all_or_nothing(placed->window))
        return;
    IF(NOT(placed->is_inside)) {
        for (int lane = 0; lane < width; lane++) {
            IF(has_element(placed, array, ADD(index, lane))) {
                store_unchecked(placed, array, ADD(index, lane), 1, &values[lane]);
            }
        }
    }
}

/* NULL for an array in no window, and in a shader that has run out of memory. */
static const smi_placed_window *window_of(smi_array array, const smi_shader *shader) {
    return array.window == SMI_NO_WINDOW || !shader->windows ? NULL
                                                             : &shader->windows[array.window - 1];
}

void smi_array_load_run(smi_array array, smi_term index, int width, smi_term *values) {
    const smi_placed_window *placed = window_of(array, index.shader);
    if (placed)
        load_window(placed, array, index, width, values);
    else
        smi_address_load(address_of(array, index), array.dtype, width, values);
}

void smi_array_store_run(smi_array array, smi_term index, int width, const smi_term *values) {
    const smi_placed_window *placed = window_of(array, index.shader);
    if (placed)
        store_window(placed, array, index, width, values);
    else
        smi_address_store(address_of(array, index), array.dtype, width, values);
}

smi_term smi_array_load(smi_array array, smi_term index) {
    smi_term value;
    smi_array_load_run(array, index, 1, &value);
    return value;
}

void smi_array_store(smi_array array, smi_term index, smi_term value) {
    smi_array_store_run(array, index, 1, &value);
}
