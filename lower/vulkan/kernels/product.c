/* Matrix products. This file chooses a kernel, splits the depth, and passes results to the
 * epilogue. It also has the kernel for products too thin to tile, such as a matrix by a vector. */
#include "lower/vulkan/kernels/product.h"

#include "lower/vulkan/kernels/point.h"
#include "lower/vulkan/kernels/team.h"

enum {
    /* With fewer rows or columns, most of a tile would be padding. */
    LEAST_TILED_SIDE = 8,
    /* Threads for each element of a thin product. Whether the matrix is dense along the depth or
     * across it, 16 by 16 threads read runs of 64 bytes. */
    THIN_LANES = 16,
    THIN_LEAST_TRIPS = 32,
    THIN_MOST_TRIPS = 4096,
};

static int64_t element_count(const smi_product_job *job) {
    return job->batches * job->rows * job->columns;
}

void smi_product_split(smi_recipe *recipe, smi_product_job *job, int64_t groups, int64_t step,
                       int64_t least, int64_t most) {
    int64_t splits = SMI_MIN(SMI_BUSY_GROUPS / groups, job->depth / least);
    splits = SMI_MAX(splits, smi_divide_up(job->depth, most));
    job->span = smi_divide_up(smi_divide_up(job->depth, splits), step) * step;
    job->splits = smi_divide_up(job->depth, job->span);
    if (job->splits > 1)
        job->partials = smi_recipe_scratch(recipe, job->dtype, job->splits * element_count(job));
}

int smi_product_width(const smi_product_job *job) {
    const smi_product *product = job->product;
    if (job->splits > 1)
        return job->columns % SMI_QUAD == 0 && sm_dtype_size(job->dtype) == 4 ? SMI_QUAD : 1;
    bool takes_quads = !product->epilogue || smi_loop_takes_quads(product->epilogue);
    return takes_quads && smi_matrix_moves_quads(&product->result, SMI_MATRIX_COLUMN) ? SMI_QUAD
                                                                                      : 1;
}

static void finish(const smi_product *product, const smi_term *at, int width, smi_term *sums) {
    smi_term position = smi_matrix_locate(&product->result, at), before[SMI_QUAD];
    if (product->accumulates)
        smi_array_load_run(product->result.array, position, width, before);
    for (int i = 0; i < width; i++)
        sums[i] = smi_term_wrap(product->accumulates ? ADD(before[i], sums[i]) : sums[i]);
    if (product->epilogue)
        smi_loop_run(product->epilogue, position, width, sums);
    else
        smi_array_store_run(product->result.array, position, width, sums);
}

void smi_product_deliver(const smi_product_job *job, smi_term split, const smi_term *at, int width,
                         smi_term *sums) {
    if (job->splits == 1) {
        finish(job->product, at, width, sums);
        return;
    }
    int64_t strides[] = {job->rows * job->columns, job->columns, 1};
    smi_term element = smi_ravel(split.shader, split.dtype, 3, strides, at);
    smi_array_store_run(job->partials, ADD(MULTIPLY(split, element_count(job)), element), width,
                        sums);
}

static void place_element(const smi_product_job *job, smi_term element, smi_term *at) {
    smi_unravel(element, 3, (int64_t[]){job->batches, job->rows, job->columns}, SMI_EVERY_AXIS, at);
}

static sm_status multiply_thin(smi_recipe *recipe, smi_product_job *job) {
    const smi_product *product = job->product;
    int lanes = job->depth >= 2 * THIN_LANES ? THIN_LANES : 1;
    int64_t count = element_count(job);
    int64_t groups = smi_divide_up(count * lanes, recipe->target->group_size);
    smi_product_split(recipe, job, groups, lanes, (int64_t)lanes * THIN_LEAST_TRIPS,
                      (int64_t)lanes * THIN_MOST_TRIPS);
    bool along_depth = job->rows >= job->columns
                           ? smi_matrix_is_dense(&product->left, SMI_MATRIX_COLUMN)
                           : smi_matrix_is_dense(&product->right, SMI_MATRIX_ROW);

    smi_shader *shader = smi_recipe_begin(recipe);
    smi_team team = smi_team_form(shader, lanes, along_depth);
    smi_term split = DIVIDE(shader->group, groups), at[3];
    smi_term element = ADD(MULTIPLY(MODULO(shader->group, groups), team.count), team.number);
    place_element(job, LESSER_OF(element, count - 1), at);
    smi_variable sum = smi_variable_create(smi_term_constant(shader, job->dtype, 0));
    FOR(shader, trip, job->span / lanes) {
        smi_term k = ADD(ADD(MULTIPLY(split, job->span), team.lane), MULTIPLY(trip, lanes)), a, b;
        smi_matrix_load(&product->left, (smi_term[]){at[0], at[1], k}, 1, &a);
        smi_matrix_load(&product->right, (smi_term[]){at[0], k, at[2]}, 1, &b);
        SET(sum, MULTIPLY_ADD(a, b, GET(sum)));
    }
    smi_term total = smi_team_fold(&team, SMI_OP_ADD, GET(sum));
    IF(AND(LESS(element, count), EQUAL(team.lane, 0))) {
        smi_product_deliver(job, split, at, 1, &total);
    }
    return smi_recipe_end(recipe, groups * job->splits);
}

static sm_status add_splits(smi_recipe *recipe, const smi_product_job *job) {
    smi_shader *shader = smi_recipe_begin(recipe);
    smi_term element = smi_shader_invocation(shader), at[3];
    IF(LESS(element, element_count(job))) {
        smi_variable sum = smi_variable_create(smi_term_constant(shader, job->dtype, 0));
        FOR(shader, split, job->splits) {
            smi_term index = ADD(MULTIPLY(split, element_count(job)), element);
            SET(sum, ADD(GET(sum), smi_array_load(job->partials, index)));
        }
        smi_term total = GET(sum);
        place_element(job, element, at);
        finish(job->product, at, 1, &total);
    }
    return smi_recipe_end_threads(recipe, element_count(job));
}

sm_status smi_recipe_product(smi_recipe *recipe, const smi_product *product) {
    smi_product_job job = {.product = product,
                           .dtype = smi_computed_dtype(product->left.array.dtype),
                           .batches = smi_matrix_length(&product->left, SMI_MATRIX_BATCH),
                           .rows = smi_matrix_length(&product->left, SMI_MATRIX_ROW),
                           .columns = smi_matrix_length(&product->right, SMI_MATRIX_COLUMN),
                           .depth = smi_matrix_length(&product->left, SMI_MATRIX_COLUMN)};
    size_t scratch_used = recipe->scratch_used;
    bool is_thin = SMI_MIN(job.rows, job.columns) < LEAST_TILED_SIDE;
    SMI_TRY(is_thin ? multiply_thin(recipe, &job) : smi_product_tile(recipe, &job));
    recipe->scratch_used = scratch_used;
    return job.splits > 1 ? add_splits(recipe, &job) : SM_OK;
}
