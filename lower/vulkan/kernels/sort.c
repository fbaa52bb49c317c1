/* A merge sort with a thread for each element, and argsort and top_k. An element finds its own
 * place: in the first runs by counting, and in each merge by a binary search of the other run. */
#include "lower/vulkan/kernels/sort.h"

#include "lower/vulkan/kernels/matrix.h"
#include "lower/vulkan/spirv/real.h"

/* Sorting runs of this length by counting is quicker than the six merge dispatches that it
 * replaces. */
enum { FIRST_RUN = 64 };

static void put(const smi_sort *sort, smi_term place, smi_term key, smi_term position) {
    smi_array_store(sort->keys, place, key);
    smi_array_store(sort->positions, place, CAST(position, sort->positions.dtype));
}

static sm_status sort_runs(smi_recipe *recipe, const smi_sort *sort) {
    smi_shader *shader = smi_recipe_begin(recipe);
    smi_term number = smi_shader_invocation(shader);
    IF(LESS(number, sort->lines * sort->length)) {
        smi_term line = DIVIDE(number, sort->length), position = MODULO(number, sort->length);
        smi_term key = sort->key(sort->context, line, position), first = AND(position, -FIRST_RUN);
        smi_term length = LESSER_OF(SUBTRACT(LIKE(first, sort->length), first), FIRST_RUN);
        smi_variable place = smi_variable_create(ADD(MULTIPLY(line, sort->length), first));
        FOR_AT_MOST(shader, step, length, FIRST_RUN) {
            smi_term other = ADD(first, step), other_key = sort->key(sort->context, line, other);
            smi_term precedes =
                OR(LESS(other_key, key), AND(EQUAL(other_key, key), LESS(other, position)));
            SET(place, ADD(GET(place), CAST(precedes, shader->index)));
        }
        put(sort, GET(place), key, position);
    }
    return smi_recipe_end_threads(recipe, sort->lines * sort->length);
}

/* Merges pairs of runs of 2^`order` elements. */
static sm_status merge_runs(smi_recipe *recipe, const smi_sort *from, const smi_sort *to,
                            int order) {
    smi_shader *shader = smi_recipe_begin(recipe);
    smi_term number = smi_shader_invocation(shader), bits = smi_shader_setting(shader, order);
    IF(LESS(number, from->lines * from->length)) {
        smi_term run = SHIFT_LEFT(LIKE(number, 1), bits), at = MODULO(number, from->length);
        smi_term line = SUBTRACT(number, at), key = smi_array_load(from->keys, number);
        smi_term is_second = UNEQUAL(AND(at, run), 0);
        smi_term other = XOR(SHIFT_LEFT(SHIFT_RIGHT(at, bits), bits), run);
        smi_variable passed = smi_variable_create(LIKE(number, 0));
        FOR_AT_MOST(shader, step, ADD(bits, 1), 64) {
            smi_term count = ADD(GET(passed), SHIFT_RIGHT(run, step));
            smi_term probe = SUBTRACT(ADD(other, count), 1);
            smi_term exists = AND(AT_MOST(count, run), LESS(probe, from->length));
            smi_term other_key = smi_array_load(from->keys, ADD(line, SELECT(exists, probe, 0)));
            smi_term precedes = OR(LESS(other_key, key), AND(EQUAL(other_key, key), is_second));
            SET(passed, SELECT(AND(exists, precedes), count, GET(passed)));
        }
        put(to, ADD(ADD(line, AND(at, NOT(run))), GET(passed)), key,
            smi_array_load(from->positions, number));
    }
    return smi_recipe_end_threads(recipe, from->lines * from->length);
}

static void find_room(smi_recipe *recipe, smi_sort *sort) {
    int64_t count = sort->lines * sort->length;
    sort->keys = smi_recipe_scratch(recipe, sort->dtype, count);
    sort->positions = smi_recipe_scratch(recipe, recipe->is_large ? SM_U64 : SM_U32, count);
}

sm_status smi_recipe_sort(smi_recipe *recipe, smi_sort *sort) {
    find_room(recipe, sort);
    SMI_TRY(sort_runs(recipe, sort));
    smi_sort spare = *sort;
    if (sort->length > FIRST_RUN)
        find_room(recipe, &spare);
    for (int order = __builtin_ctz(FIRST_RUN); INT64_C(1) << order < sort->length; order++) {
        smi_sort merged = spare;
        SMI_TRY(merge_runs(recipe, sort, &merged, order));
        spare = *sort;
        *sort = merged;
    }
    return SM_OK;
}

typedef struct {
    smi_matrix source;
    sm_dtype key_dtype;
    bool descends;
} argsort;

/* An unsigned key in the order of the elements, with -0 equal to 0 and every NaN greatest. */
static smi_term element_key(const void *context, smi_term line, smi_term position) {
    const argsort *work = context;
    int64_t inner = smi_matrix_length(&work->source, SMI_MATRIX_COLUMN);
    smi_term x;
    smi_matrix_load(&work->source, (smi_term[]){DIVIDE(line, inner), position, MODULO(line, inner)},
                    1, &x);
    if (smi_dtype_in(x.dtype, SMI_FLOAT)) {
        smi_term rank = SELECT(NOT(smi_real_is_zero(x)), smi_real_rank(x), 0);
        x = SELECT(smi_real_is_nan(x), LIKE(rank, ~smi_real_format(x.dtype).sign), rank);
    }
    smi_term key = CAST(x, work->key_dtype);
    if (smi_dtype_in(x.dtype, SMI_SIGNED))
        key = XOR(key, key.dtype == SM_U64 ? INT64_MIN : INT32_MIN);
    return work->descends ? NOT(key) : key;
}

sm_status smi_recipe_argsort(smi_recipe *recipe) {
    const smi_kernel *kernel = recipe->kernel;
    argsort work = {smi_lines_of(&kernel->operands[0], kernel->attributes[0]),
                    sm_dtype_size(kernel->operands[0].dtype) == 8 ? SM_U64 : SM_U32,
                    kernel->attributes[1]};
    int64_t dims[3];
    for (int i = 0; i < 3; i++)
        dims[i] = smi_matrix_length(&work.source, (smi_matrix_index)i);
    smi_sort sort = {dims[0] * dims[2], dims[1], work.key_dtype, element_key, &work};
    SMI_TRY(smi_recipe_sort(recipe, &sort));

    /* top_k takes the start of each sorted line. */
    const smi_strided *positions = &kernel->results[kernel->result_count - 1];
    dims[1] = positions->dims[kernel->attributes[0]];
    smi_shader *shader = smi_recipe_begin(recipe);
    smi_term number = smi_shader_invocation(shader), at[3];
    IF(LESS(number, sort.lines * dims[1])) {
        smi_unravel(number, 3, dims, SMI_EVERY_AXIS, at);
        smi_term place = smi_ravel(shader, shader->index, 3,
                                   (int64_t[]){dims[2] * sort.length, 1, sort.length}, at);
        at[1] = CAST(smi_array_load(sort.positions, place), shader->index);
        smi_array_store(smi_strided_array(positions), number, CAST(at[1], SM_I64));
        if (kernel->op == SMI_OP_TOP_K) {
            smi_term value = smi_array_load(work.source.array, smi_matrix_locate(&work.source, at));
            smi_array_store(smi_strided_array(kernel->results), number, value);
        }
    }
    return smi_recipe_end_threads(recipe, sort.lines * dims[1]);
}
