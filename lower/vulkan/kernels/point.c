/* Turns loop instructions into terms, and is the map kernel. */
#include "lower/vulkan/kernels/point.h"

#include "lower/vulkan/spirv/real.h"

#include <math.h>

enum {
    /* With fewer points a map is bound by latency, and more threads serve it better. */
    LEAST_QUAD_POINTS = 1 << 14,
    /* A longer loop is bound by arithmetic, and four copies of it would only crowd registers. */
    MOST_QUAD_INSTRUCTIONS = 128,
};

bool smi_point_create(smi_point *point, smi_shader *shader, const smi_loop *loop) {
    size_t count = loop->instruction_count;
    *point = (smi_point){.shader = shader,
                         .loop = loop,
                         .values = smi_module_allocate(&shader->module, count * sizeof(uint32_t)),
                         .wanted = smi_module_allocate(&shader->module, count * sizeof(bool))};
    return point->values && point->wanted;
}

void smi_point_inherit(smi_point *point, const smi_point *from, smi_axes axes) {
    for (uint32_t i = 0; i < point->loop->instruction_count; i++)
        if (!(point->loop->instructions[i].varies & axes))
            point->values[i] = from->values[i];
}

smi_term smi_point_value(const smi_point *point, uint32_t instruction) {
    return (smi_term){point->shader, point->values[instruction],
                      point->loop->instructions[instruction].dtype};
}

static const smi_access *access_of(const smi_point *point, const smi_instruction *own) {
    return &point->loop->accesses[own->access];
}

static smi_array array_of(const smi_point *point, const smi_instruction *own) {
    return smi_array_advance(smi_argument_array(own->argument, own->window, own->dtype),
                             access_of(point, own)->offset);
}

static smi_term index_of(const smi_point *point, const smi_instruction *own, sm_dtype dtype) {
    return smi_ravel(point->shader, dtype, point->loop->rank, access_of(point, own)->strides,
                     point->coordinates);
}

static smi_term parameter_as(smi_shader *shader, smi_parameter parameter, sm_dtype dtype) {
    smi_term bits = smi_shader_parameter(shader, parameter);
    if (!smi_dtype_in(dtype, SMI_WIDE_FLOAT))
        return smi_term_wrap(CAST(bits, dtype));
    return AS(CAST(bits, smi_real_format(dtype).word), dtype);
}

/* Drivers simplify arithmetic on zeros and infinities as if NaN and signs did not exist, so those
 * come as parameters. */
static smi_term constant(smi_shader *shader, sm_dtype dtype, uint64_t bits) {
    if (smi_dtype_in(dtype, SMI_FLOAT) && !isnormal(smi_bits_to_double(dtype, bits)))
        return parameter_as(shader, (smi_parameter){.value = (int64_t)bits}, dtype);
    return smi_term_constant(shader, dtype, bits);
}

static smi_term if_active(const smi_point *point, smi_term condition) {
    return point->is_active.id ? AND(point->is_active, condition) : condition;
}

static smi_term gather(const smi_point *point, const smi_instruction *own, smi_term offset,
                       smi_term is_inside) {
    smi_shader *shader = point->shader;
    IF(if_active(point, NOT(is_inside))) {
        smi_shader_report_index(shader, own->node);
    }
    offset = SELECT(is_inside, CAST(offset, shader->index), 0);
    smi_term index = ADD(index_of(point, own, shader->index), offset);
    return SELECT(is_inside, smi_array_load(array_of(point, own), index), 0);
}

static smi_term evaluate(const smi_point *point, const smi_instruction *own) {
    smi_shader *shader = point->shader;
    smi_term operands[3] = {{shader}, {shader}, {shader}};
    for (int i = 0; i < own->operand_count; i++)
        operands[i] = smi_point_value(point, own->operands[i]);
    switch (own->kind) {
    case SMI_LOOP_CONSTANT: return constant(shader, own->dtype, own->bits);
    case SMI_LOOP_SCALAR:
        return parameter_as(shader, (smi_parameter){SMI_PARAMETER_SCALAR, own->argument},
                            own->dtype);
    case SMI_LOOP_INDEX:
        return smi_term_wrap(ADD(index_of(point, own, own->dtype), access_of(point, own)->offset));
    case SMI_LOOP_LOAD:
        return smi_array_load(array_of(point, own), index_of(point, own, shader->index));
    case SMI_LOOP_GATHER: return gather(point, own, operands[0], operands[1]);
    case SMI_LOOP_COMPUTE: return smi_term_compute(own->op, own->dtype, operands);
    case SMI_LOOP_PRODUCT: return point->product;
    case SMI_LOOP_REDUCE:
    case SMI_LOOP_STORE: break;
    }
    return (smi_term){0};
}

void smi_point_evaluate(smi_point *point, smi_axes skipped) {
    const smi_loop *loop = point->loop;
    for (uint32_t i = loop->instruction_count; i-- > 0;) {
        const smi_instruction *own = &loop->instructions[i];
        for (int k = 0; point->wanted[i] && !point->values[i] && k < own->operand_count; k++)
            point->wanted[own->operands[k]] = true;
    }
    for (uint32_t i = 0; i < loop->instruction_count; i++) {
        if (point->wanted[i] && !point->values[i] && !(loop->instructions[i].varies & skipped))
            point->values[i] = evaluate(point, &loop->instructions[i]).id;
        point->wanted[i] = false;
    }
}

static void store_run(const smi_point *points, int width, const smi_instruction *store,
                      smi_axes settled) {
    smi_term values[SMI_QUAD], is_chosen = smi_term_constant(points->shader, SM_BOOL, true);
    for (int i = 0; i < width; i++)
        values[i] = smi_point_value(&points[i], store->operands[0]);
    for (int axis = 0; axis < points->loop->rank; axis++)
        if (!smi_axes_has(store->varies | settled, axis))
            is_chosen = AND(is_chosen, EQUAL(points->coordinates[axis], 0));
    IF(if_active(points, is_chosen)) {
        smi_array_store_run(array_of(points, store), index_of(points, store, points->shader->index),
                            width, values);
    }
}

void smi_point_store(const smi_point *point, const smi_instruction *store, smi_axes settled) {
    store_run(point, 1, store, settled);
}

bool smi_loop_takes_quads(const smi_loop *loop) {
    return loop->rank > 0 && loop->extents[loop->rank - 1] % SMI_QUAD == 0 &&
           loop->instruction_count <= MOST_QUAD_INSTRUCTIONS;
}

/* Whether a load or a store can move a quad of points at once. */
static bool moves_quads(const smi_point *point, const smi_instruction *own) {
    const smi_access *access = access_of(point, own);
    int last = point->loop->rank - 1;
    int64_t multiples = access->offset;
    for (int axis = 0; axis < last; axis++)
        multiples |= access->strides[axis];
    return sm_dtype_size(own->dtype) == 4 && access->strides[last] == 1 &&
           multiples % SMI_QUAD == 0;
}

static void load_quads(smi_point *points) {
    for (uint32_t i = 0; i < points->loop->instruction_count; i++) {
        const smi_instruction *own = &points->loop->instructions[i];
        if (own->kind != SMI_LOOP_LOAD || !moves_quads(points, own))
            continue;
        smi_term values[SMI_QUAD];
        smi_array_load_run(array_of(points, own), index_of(points, own, points->shader->index),
                           SMI_QUAD, values);
        for (int lane = 0; lane < SMI_QUAD; lane++)
            points[lane].values[i] = values[lane].id;
    }
}

static void store_all(const smi_point *points, int width) {
    const smi_loop *loop = points->loop;
    for (uint32_t i = 0; i < loop->instruction_count; i++) {
        const smi_instruction *own = &loop->instructions[i];
        if (own->kind != SMI_LOOP_STORE)
            continue;
        int run = width > 1 && moves_quads(points, own) ? width : 1;
        for (int lane = 0; lane < width; lane += run)
            store_run(&points[lane], run, own, 0);
    }
}

void smi_loop_run(const smi_loop *loop, smi_term position, int width, const smi_term *products) {
    smi_point points[SMI_QUAD] = {0};
    for (int lane = 0; lane < width; lane++)
        if (!smi_point_create(&points[lane], position.shader, loop))
            return;
    smi_unravel(position, loop->rank, loop->extents, SMI_EVERY_AXIS, points->coordinates);
    if (width > 1)
        load_quads(points);
    for (int lane = 0; lane < width; lane++) {
        smi_point *point = &points[lane];
        for (int axis = 0; lane > 0 && axis < loop->rank; axis++)
            point->coordinates[axis] =
                ADD(points->coordinates[axis], axis == loop->rank - 1 ? lane : 0);
        if (lane > 0)
            smi_point_inherit(point, points, 1U << (loop->rank - 1));
        if (products)
            point->product = products[lane];
        for (uint32_t i = 0; i < loop->instruction_count; i++)
            point->wanted[i] = loop->instructions[i].kind == SMI_LOOP_STORE;
        smi_point_evaluate(point, 0);
    }
    store_all(points, width);
}

sm_status smi_recipe_map(smi_recipe *recipe) {
    const smi_loop *loop = &recipe->kernel->loop;
    int64_t count = smi_product_along(loop->rank, loop->extents, SMI_EVERY_AXIS);
    int width = count >= LEAST_QUAD_POINTS && smi_loop_takes_quads(loop) ? SMI_QUAD : 1;
    smi_term position = MULTIPLY(smi_shader_invocation(smi_recipe_begin(recipe)), width);
    IF(LESS(position, count)) {
        smi_loop_run(loop, position, width, NULL);
    }
    return smi_recipe_end_threads(recipe, count / width);
}
