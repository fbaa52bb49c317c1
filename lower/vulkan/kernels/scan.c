/* Scans. A thread scans one chunk of a line, starting from the fold of the chunks before it. Those
 * come from a scan of the chunks' totals, and so on up, until one chunk is left. */
#include "lower/vulkan/kernels/matrix.h"

enum { CHUNK = 64, MOST_LEVELS = 9 }; /* CHUNK^8 elements are the most that a tensor has */

/* A thread's chunk. */
typedef struct {
    int64_t count; /* of all chunks */
    smi_term is_active, at[3], first, length;
} chunk;

static chunk place_chunk(smi_shader *shader, const smi_matrix *lines) {
    int64_t length = smi_matrix_length(lines, SMI_MATRIX_ROW);
    int64_t dims[] = {smi_matrix_length(lines, SMI_MATRIX_BATCH), smi_divide_up(length, CHUNK),
                      smi_matrix_length(lines, SMI_MATRIX_COLUMN)};
    smi_term number = smi_shader_invocation(shader);
    chunk own = {.count = dims[0] * dims[1] * dims[2]};
    own.is_active = LESS(number, own.count);
    smi_unravel(number, 3, dims, SMI_EVERY_AXIS, own.at);
    own.first = MULTIPLY(own.at[SMI_MATRIX_ROW], CHUNK);
    own.length = LESSER_OF(SUBTRACT(LIKE(number, length), own.first), CHUNK);
    return own;
}

static void store(const smi_matrix *to, const smi_term *at, smi_term value) {
    smi_array_store(to->array, smi_matrix_locate(to, at), smi_term_convert(value, to->array.dtype));
}

/* With `running`, scans each chunk into it, from the scanned `totals` if there are any. Otherwise
 * writes each chunk's fold to `totals`. */
static sm_status pass(smi_recipe *recipe, const smi_matrix *source, const smi_matrix *totals,
                      const smi_matrix *running) {
    smi_op combiner = smi_op_combiner(recipe->kernel->op);
    smi_shader *shader = smi_recipe_begin(recipe);
    chunk own = place_chunk(shader, source);
    IF(own.is_active) {
        smi_term start =
            smi_term_identity(shader, combiner, smi_computed_dtype(source->array.dtype));
        if (running && totals) {
            smi_term before;
            smi_matrix_load(totals, (smi_term[]){own.at[0], SUBTRACT(own.at[1], 1), own.at[2]}, 1,
                            &before);
            start = SELECT(EQUAL(own.first, 0), start, before);
        }
        smi_variable fold = smi_variable_create(start);
        FOR_AT_MOST(shader, step, own.length, CHUNK) {
            smi_term at[] = {own.at[0], ADD(own.first, step), own.at[2]}, value;
            smi_matrix_load(source, at, 1, &value);
            SET(fold, smi_term_combine(combiner, GET(fold), value));
            if (running)
                store(running, at, GET(fold));
        }
        if (!running)
            store(totals, own.at, GET(fold));
    }
    return smi_recipe_end_threads(recipe, own.count);
}

sm_status smi_recipe_scan(smi_recipe *recipe) {
    const smi_kernel *kernel = recipe->kernel;
    smi_matrix levels[MOST_LEVELS] = {smi_lines_of(&kernel->operands[0], kernel->attributes[0])};
    smi_matrix result = smi_lines_of(kernel->results, kernel->attributes[0]);
    int64_t outer = smi_matrix_length(&result, SMI_MATRIX_BATCH);
    int64_t inner = smi_matrix_length(&result, SMI_MATRIX_COLUMN);
    sm_dtype dtype = smi_computed_dtype(kernel->results->dtype);
    int top = 0;
    for (int64_t length = smi_matrix_length(&result, SMI_MATRIX_ROW); length > CHUNK; top++) {
        length = smi_divide_up(length, CHUNK);
        smi_matrix *totals = &levels[top + 1];
        totals->array = smi_recipe_scratch(recipe, dtype, outer * length * inner);
        smi_matrix_extend(totals, SMI_MATRIX_BATCH, outer, length * inner);
        smi_matrix_extend(totals, SMI_MATRIX_ROW, length, inner);
        smi_matrix_extend(totals, SMI_MATRIX_COLUMN, inner, 1);
        SMI_TRY(pass(recipe, &levels[top], totals, NULL));
    }
    for (int level = top; level >= 0; level--)
        SMI_TRY(pass(recipe, &levels[level], level < top ? &levels[level + 1] : NULL,
                     level > 0 ? &levels[level] : &result));
    return SM_OK;
}
