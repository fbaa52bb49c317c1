/* Scatters, in the op table's order and without atomics.
 *
 * Two updates can meet only if they agree on every axis that is not indexed. The updates along the
 * indexed axes are sorted, stably, by where they go; lines that share their indices, as the columns
 * of an embedding do, share the sort. One thread then applies each run of equal targets.
 */
#include "lower/vulkan/kernels/sort.h"

/* The sorted updates that one dispatch adds up, which bounds a thread's loop. */
enum { WINDOW = 1 << 14 };

typedef struct {
    const smi_kernel *kernel;
    const smi_strided *updates;
    smi_axes indexed, distinct; /* the latter: other axes, along which an index changes */
    int64_t lines;              /* of updates that cannot meet */
    int64_t outside;            /* the key of an index out of range */
    smi_sort sort;
    smi_array carries; /* for each line, the unrounded sum at the end of the last two windows */
} scatter;

static smi_term load_at(const smi_strided *view, smi_shader *shader, const smi_term *coordinates) {
    int64_t strides[SM_MAX_RANK];
    for (int axis = 0; axis < view->rank; axis++)
        strides[axis] = view->dims[axis] > 1 ? view->strides[axis] : 0;
    return smi_array_load(smi_strided_array(view),
                          smi_ravel(shader, shader->index, view->rank, strides, coordinates));
}

/* The offset in the result that an update's indices give. */
static smi_term target_key(const void *context, smi_term line, smi_term position) {
    const scatter *work = context;
    const smi_strided *updates = work->updates, *result = work->kernel->results, *index = updates;
    smi_term coordinates[SM_MAX_RANK], offset = smi_term_constant(line.shader, work->sort.dtype, 0);
    smi_term is_inside = smi_term_constant(line.shader, SM_BOOL, true);
    smi_unravel(line, updates->rank, updates->dims, work->distinct, coordinates);
    smi_unravel(position, updates->rank, updates->dims, work->indexed, coordinates);
    for (int axis = 0; axis < result->rank; axis++) {
        if (!smi_axes_has(work->indexed, axis))
            continue;
        smi_term chosen = AS(load_at(++index, line.shader, coordinates), SM_U64);
        is_inside = AND(is_inside, LESS(chosen, result->dims[axis]));
        offset = ADD(offset, MULTIPLY(CAST(chosen, offset.dtype), result->strides[axis]));
    }
    return SELECT(is_inside, offset, work->outside);
}

/* A thread's place: a line, and a rank among that line's sorted updates. */
typedef struct {
    const scatter *work;
    smi_term line, sorted_line, rank, key, target;
    smi_term coordinates[SM_MAX_RANK];
} place;

static smi_term key_at(const place *own, smi_term rank) {
    const smi_sort *sort = &own->work->sort;
    if (sort->length == 1)
        return target_key(own->work, own->sorted_line, LIKE(rank, 0));
    rank = LESSER_OF(rank, sort->length - 1);
    return smi_array_load(sort->keys, ADD(MULTIPLY(own->sorted_line, sort->length), rank));
}

/* Whether there is an update at `rank`, which may have wrapped, with the thread's own target. */
static smi_term is_in_run(const place *own, smi_term rank) {
    return AND(LESS(rank, own->work->sort.length), EQUAL(key_at(own, rank), own->key));
}

static smi_term update_at(place *own, smi_term rank) {
    const scatter *work = own->work;
    smi_term position = LIKE(rank, 0);
    if (work->sort.length > 1)
        position = smi_array_load(work->sort.positions,
                                  ADD(MULTIPLY(own->sorted_line, work->sort.length), rank));
    smi_unravel(CAST(position, rank.dtype), work->updates->rank, work->updates->dims, work->indexed,
                own->coordinates);
    return load_at(work->updates, rank.shader, own->coordinates);
}

static place find_place(const scatter *work, smi_term line, smi_term rank) {
    const smi_strided *updates = work->updates;
    place own = {.work = work, .line = line, .rank = rank};
    int64_t sorted_strides[SM_MAX_RANK] = {0}, result_strides[SM_MAX_RANK] = {0}, stride = 1;
    for (int axis = updates->rank; axis-- > 0;) {
        if (!smi_axes_has(work->indexed, axis))
            result_strides[axis] = work->kernel->results->strides[axis];
        if (smi_axes_has(work->distinct, axis)) {
            sorted_strides[axis] = stride;
            stride *= updates->dims[axis];
        }
    }
    smi_unravel(line, updates->rank, updates->dims, ~work->indexed, own.coordinates);
    own.sorted_line =
        smi_ravel(line.shader, line.dtype, updates->rank, sorted_strides, own.coordinates);
    own.key = key_at(&own, rank);
    own.target =
        ADD(smi_ravel(line.shader, line.dtype, updates->rank, result_strides, own.coordinates),
            CAST(own.key, line.dtype));
    return own;
}

/* The end of the thread's run within the window, by binary search. */
static smi_term run_length(const place *own, smi_term room, int64_t window) {
    smi_variable more = smi_variable_create(LIKE(room, 0));
    int most = smi_power_covering(window, WINDOW);
    FOR(room.shader, step, __builtin_ctz((unsigned)most)) {
        smi_term tried = ADD(GET(more), SHIFT_RIGHT(LIKE(room, most / 2), step));
        SET(more, SELECT(AND(LESS(tried, room), is_in_run(own, ADD(own->rank, tried))), tried,
                         GET(more)));
    }
    return ADD(GET(more), 1);
}

static void add_run(place *own, smi_term offset, int64_t window, int64_t number) {
    const scatter *work = own->work;
    smi_shader *shader = offset.shader;
    smi_array result = smi_strided_array(work->kernel->results);
    sm_dtype dtype = smi_computed_dtype(result.dtype);
    smi_term continues = is_in_run(own, SUBTRACT(own->rank, 1));
    IF(OR(NOT(continues), EQUAL(offset, 0))) {
        smi_term room = SUBTRACT(LIKE(offset, window), offset);
        smi_term length = run_length(own, room, window);
        smi_term start = smi_term_convert(smi_array_load(result, own->target), dtype);
        smi_array carried = smi_array_advance(work->carries, (number + 1) % 2 * work->lines);
        if (number > 0)
            start = SELECT(continues, smi_array_load(carried, own->line), start);
        smi_variable sum = smi_variable_create(start);
        FOR_AT_MOST(shader, step, length, window) {
            smi_term update = smi_term_convert(update_at(own, ADD(own->rank, step)), dtype);
            SET(sum, ADD(GET(sum), update));
        }
        smi_array_store(result, own->target, smi_term_convert(GET(sum), result.dtype));
        if (work->sort.length <= WINDOW)
            continue;
        IF(EQUAL(length, room)) {
            smi_array_store(smi_array_advance(work->carries, number % 2 * work->lines), own->line,
                            GET(sum));
        }
    }
}

static sm_status apply(smi_recipe *recipe, const scatter *work, int64_t window, int64_t number) {
    smi_shader *shader = smi_recipe_begin(recipe);
    smi_term invocation = smi_shader_invocation(shader), offset = DIVIDE(invocation, work->lines);
    smi_term rank = ADD(offset, smi_shader_setting(shader, number * window));
    IF(AND(LESS(offset, window), LESS(rank, work->sort.length))) {
        place own = find_place(work, MODULO(invocation, work->lines), rank);
        smi_term is_outside = EQUAL(own.key, work->outside);
        IF(is_outside) {
            smi_shader_report_index(shader, work->kernel->node);
        }
        IF(NOT(is_outside)) {
            if (work->kernel->op == SMI_OP_SCATTER_ADD) {
                add_run(&own, offset, window, number);
                continue;
            }
            IF(NOT(is_in_run(&own, ADD(rank, 1)))) {
                smi_array_store(smi_strided_array(work->kernel->results), own.target,
                                update_at(&own, rank));
            }
        }
    }
    return smi_recipe_end_threads(recipe, work->lines * window);
}

sm_status smi_recipe_scatter(smi_recipe *recipe) {
    const smi_kernel *kernel = recipe->kernel;
    const smi_strided *updates = &kernel->operands[0];
    scatter work = {kernel, updates, (smi_axes)kernel->attributes[0]};
    for (int i = 1; i < kernel->operand_count; i++)
        for (int axis = 0; axis < updates->rank; axis++)
            if (kernel->operands[i].strides[axis] && !smi_axes_has(work.indexed, axis))
                work.distinct |= 1U << axis;
    work.lines = smi_product_along(updates->rank, updates->dims, ~work.indexed);
    work.outside = smi_product_along(kernel->results->rank, kernel->results->dims, SMI_EVERY_AXIS);
    work.sort = (smi_sort){smi_product_along(updates->rank, updates->dims, work.distinct),
                           smi_product_along(updates->rank, updates->dims, work.indexed),
                           recipe->is_large ? SM_U64 : SM_U32, target_key, &work};
    int64_t length = work.sort.length;
    if (length > 1)
        SMI_TRY(smi_recipe_sort(recipe, &work.sort));
    int64_t window = kernel->op == SMI_OP_SCATTER_ADD ? SMI_MIN(length, WINDOW) : length;
    if (window < length)
        work.carries =
            smi_recipe_scratch(recipe, smi_computed_dtype(updates->dtype), 2 * work.lines);
    for (int64_t number = 0; number * window < length; number++)
        SMI_TRY(apply(recipe, &work, window, number));
    return SM_OK;
}
