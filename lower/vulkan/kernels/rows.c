/* Row kernels. A team of threads sweeps a row once for each stage of reductions and once more to
 * store. A short row stays in registers between sweeps, and a longer one is evaluated again. Rows
 * that are very long, or too few to fill the device, are cut into parts: each sweep is then a
 * dispatch of its own, which begins by folding the partial results of those before it.
 *
 * The order of folding follows from the layout alone, and that from the rows' number and length and
 * from whether they run along the last axis, as the loop IR demands.
 */
#include "lower/vulkan/kernels/point.h"
#include "lower/vulkan/kernels/team.h"

enum {
    MOST_HELD = 4,   /* points that a thread keeps in registers */
    FULL_LINE = 32,  /* threads whose neighbouring loads fill a cache line */
    LEAST_TRIPS = 8, /* in a part, to be worth another dispatch */
    MOST_TRIPS = 256 /* which bounds both the rounding error and a driver's count of loops */
};

typedef struct {
    int64_t rows, length, parts, trips;
    int lanes;
    bool adjacent;
    uint32_t stages;
} layout;

typedef struct {
    const smi_loop *loop;
    layout plan;
    smi_array partials; /* u64 places, by reduction, row and part */
    smi_team team;
    smi_term row, part;
    smi_point common; /* what all points of the row share */
    smi_point points[MOST_HELD];
    smi_variable *sums; /* by instruction */
} sweeper;

static layout choose_layout(const smi_loop *loop, int group_size) {
    layout plan = {.rows = smi_product_along(loop->rank, loop->extents, ~loop->row_axes),
                   .length = smi_product_along(loop->rank, loop->extents, loop->row_axes),
                   .adjacent = smi_axes_has(loop->row_axes, loop->rank - 1)};
    int most = plan.adjacent ? group_size : group_size / smi_power_covering(plan.rows, FULL_LINE);
    plan.lanes = SMI_MAX(smi_power_covering(plan.length, SMI_MIN(most, FULL_LINE)),
                         smi_power_covering(smi_divide_up(plan.length, MOST_HELD), most));
    int64_t trips = smi_divide_up(plan.length, plan.lanes);
    int64_t groups = smi_divide_up(plan.rows, group_size / plan.lanes);
    int64_t parts = SMI_MIN(SMI_BUSY_GROUPS / groups, trips / LEAST_TRIPS);
    plan.trips = smi_divide_up(trips, SMI_MAX(parts, smi_divide_up(trips, MOST_TRIPS)));
    plan.parts = smi_divide_up(trips, plan.trips);
    for (uint32_t i = 0; i < loop->instruction_count; i++)
        plan.stages = SMI_MAX(plan.stages, loop->instructions[i].stage);
    return plan;
}

static bool holds_points(const layout *plan) {
    return plan->parts == 1 && plan->trips <= MOST_HELD;
}

/* Whether an instruction is the goal of a sweep. The sweep after the last stage stores. */
static bool is_goal(const sweeper *work, const smi_instruction *own, uint32_t stage) {
    if (stage <= work->plan.stages)
        return own->kind == SMI_LOOP_REDUCE && own->stage == stage;
    return own->kind == SMI_LOOP_STORE && (own->varies & work->loop->row_axes);
}

/* Marks what a sweep needs, and says whether that is anything. */
static bool want_goals(const sweeper *work, smi_point *point, uint32_t stage) {
    bool any = false;
    for (uint32_t i = 0; i < work->loop->instruction_count; i++)
        if (is_goal(work, &work->loop->instructions[i], stage))
            any = point->wanted[work->loop->instructions[i].operands[0]] = true;
    return any;
}

static void place_point(const sweeper *work, smi_point *point, smi_term trip) {
    const smi_loop *loop = work->loop;
    smi_term along = MULTIPLY(ADD(MULTIPLY(work->part, work->plan.trips), trip), work->plan.lanes);
    along = ADD(along, work->team.lane);
    for (int axis = 0; axis < loop->rank; axis++)
        point->coordinates[axis] = work->common.coordinates[axis];
    smi_unravel(LESSER_OF(along, work->plan.length - 1), loop->rank, loop->extents, loop->row_axes,
                point->coordinates);
    point->is_active = AND(work->common.is_active, LESS(along, work->plan.length));
}

static void accumulate(smi_variable sum, smi_op combiner, smi_term counts, smi_term value) {
    smi_term before = GET(sum);
    SET(sum, SELECT(counts, smi_term_combine(combiner, before, value), before));
}

static void visit(const sweeper *work, smi_point *point, uint32_t stage) {
    smi_point_inherit(point, &work->common, work->loop->row_axes);
    want_goals(work, point, stage);
    smi_point_evaluate(point, 0);
    for (uint32_t i = 0; i < work->loop->instruction_count; i++) {
        const smi_instruction *own = &work->loop->instructions[i];
        if (!is_goal(work, own, stage))
            continue;
        if (own->kind == SMI_LOOP_STORE)
            smi_point_store(point, own, 0);
        else
            accumulate(work->sums[i], own->op, point->is_active,
                       smi_point_value(point, own->operands[0]));
    }
}

static void sweep(sweeper *work, uint32_t stage) {
    if (!want_goals(work, &work->common, stage))
        return;
    smi_point_evaluate(&work->common, work->loop->row_axes);
    if (holds_points(&work->plan)) {
        for (int64_t trip = 0; trip < work->plan.trips; trip++)
            visit(work, &work->points[trip], stage);
        return;
    }
    smi_point point;
    if (!smi_point_create(&point, work->common.shader, work->loop))
        return;
    FOR(point.shader, trip, work->plan.trips) {
        place_point(work, &point, trip);
        visit(work, &point, stage);
    }
}

static smi_array partials_of(const sweeper *work, uint32_t instruction) {
    int64_t before = 0;
    for (uint32_t i = 0; i < instruction; i++)
        before += work->loop->instructions[i].kind == SMI_LOOP_REDUCE;
    smi_array array =
        smi_array_advance(work->partials, before * work->plan.rows * work->plan.parts);
    array.dtype = work->loop->instructions[instruction].dtype;
    return array;
}

/* Neighbouring threads find their partial results side by side. */
static smi_term partial_index(const sweeper *work, smi_term part) {
    return work->plan.adjacent ? ADD(MULTIPLY(work->row, work->plan.parts), part)
                               : ADD(MULTIPLY(part, work->plan.rows), work->row);
}

static void sweep_partials(sweeper *work, uint32_t stage) {
    FOR(work->common.shader, trip, smi_divide_up(work->plan.parts, work->plan.lanes)) {
        smi_term part = ADD(MULTIPLY(trip, work->plan.lanes), work->team.lane);
        smi_term index = partial_index(work, LESSER_OF(part, work->plan.parts - 1));
        for (uint32_t i = 0; i < work->loop->instruction_count; i++)
            if (is_goal(work, &work->loop->instructions[i], stage))
                accumulate(work->sums[i], work->loop->instructions[i].op,
                           LESS(part, work->plan.parts),
                           smi_array_load(partials_of(work, i), index));
    }
}

/* Makes a stage's reductions known, over whatever `gather` sweeps. */
static void reduce(sweeper *work, uint32_t stage, void (*gather)(sweeper *, uint32_t)) {
    const smi_instruction *instructions = work->loop->instructions;
    for (uint32_t i = 0; i < work->loop->instruction_count; i++)
        if (is_goal(work, &instructions[i], stage))
            work->sums[i] = smi_variable_create(
                smi_term_identity(work->common.shader, instructions[i].op, instructions[i].dtype));
    gather(work, stage);
    for (uint32_t i = 0; i < work->loop->instruction_count; i++)
        if (is_goal(work, &instructions[i], stage))
            work->common.values[i] =
                smi_team_fold(&work->team, instructions[i].op, GET(work->sums[i])).id;
}

static smi_term is_leader(const sweeper *work) {
    return AND(work->common.is_active, EQUAL(work->team.lane, 0));
}

static void store_partials(const sweeper *work, uint32_t stage) {
    IF(is_leader(work)) {
        for (uint32_t i = 0; i < work->loop->instruction_count; i++)
            if (is_goal(work, &work->loop->instructions[i], stage))
                smi_array_store(partials_of(work, i), partial_index(work, work->part),
                                smi_point_value(&work->common, i));
    }
}

static void store_results(sweeper *work) {
    const smi_loop *loop = work->loop;
    sweep(work, work->plan.stages + 1);
    IF(AND(is_leader(work), EQUAL(work->part, 0))) {
        for (uint32_t i = 0; i < loop->instruction_count; i++)
            work->common.wanted[i] = loop->instructions[i].kind == SMI_LOOP_STORE &&
                                     !(loop->instructions[i].varies & loop->row_axes);
        smi_point_evaluate(&work->common, 0);
        for (uint32_t i = 0; i < loop->instruction_count; i++) {
            const smi_instruction *own = &loop->instructions[i];
            if (own->kind == SMI_LOOP_STORE && !(own->varies & loop->row_axes))
                smi_point_store(&work->common, own, loop->row_axes);
        }
    }
}

static bool begin(sweeper *work, smi_shader *shader, int64_t parts) {
    const smi_loop *loop = work->loop;
    work->team = smi_team_form(shader, work->plan.lanes, work->plan.adjacent);
    work->sums = smi_module_allocate(&shader->module, loop->instruction_count * sizeof *work->sums);
    if (!work->sums || !smi_point_create(&work->common, shader, loop))
        return false;
    smi_term row = ADD(MULTIPLY(DIVIDE(shader->group, parts), work->team.count), work->team.number);
    work->part = MODULO(shader->group, parts);
    work->row = LESSER_OF(row, work->plan.rows - 1);
    work->common.is_active = LESS(row, work->plan.rows);
    smi_unravel(work->row, loop->rank, loop->extents, ~loop->row_axes, work->common.coordinates);
    for (int64_t trip = 0; holds_points(&work->plan) && trip < work->plan.trips; trip++) {
        if (!smi_point_create(&work->points[trip], shader, loop))
            return false;
        place_point(work, &work->points[trip], smi_shader_index(shader, trip));
    }
    return true;
}

/* Writes the dispatch that ends with sweep `last`. */
static sm_status write_stage(smi_recipe *recipe, sweeper *work, uint32_t last) {
    bool has_goal = false;
    for (uint32_t i = 0; i < work->loop->instruction_count; i++)
        has_goal |= is_goal(work, &work->loop->instructions[i], last);
    int64_t parts = has_goal ? work->plan.parts : 1;
    if (begin(work, smi_recipe_begin(recipe), parts)) {
        for (uint32_t stage = 1; stage < last; stage++)
            reduce(work, stage, work->plan.parts > 1 ? sweep_partials : sweep);
        if (last <= work->plan.stages) {
            reduce(work, last, sweep);
            store_partials(work, last);
        } else {
            store_results(work);
        }
    }
    return smi_recipe_end(recipe, smi_divide_up(work->plan.rows, work->team.count) * parts);
}

sm_status smi_recipe_rows(smi_recipe *recipe) {
    const smi_loop *loop = &recipe->kernel->loop;
    sweeper work = {loop, choose_layout(loop, recipe->target->group_size)};
    if (work.plan.parts > 1) {
        int64_t reductions = 0;
        for (uint32_t i = 0; i < loop->instruction_count; i++)
            reductions += loop->instructions[i].kind == SMI_LOOP_REDUCE;
        work.partials =
            smi_recipe_scratch(recipe, SM_U64, reductions * work.plan.rows * work.plan.parts);
        for (uint32_t stage = 1; stage <= work.plan.stages; stage++)
            SMI_TRY(write_stage(recipe, &work, stage));
    }
    return write_stage(recipe, &work, work.plan.stages + 1);
}
