/* An optimizer's state: making it, naming it, and loading it from a checkpoint. */
#include "tensor/optimizer/optimizer.h"

#include "base/limits.h"
#include "tensor/ops/compose.h"

#include <stdio.h>
#include <stdlib.h>
#include <stepmark/tensor.h>
#include <string.h>

static const char STEP_NAME[] = "step";

/* A name, and the place that it had before sorting. */
typedef struct {
    const char *name;
    size_t place;
} listed_name;

static int compare_names(const void *left, const void *right) {
    return strcmp(((const listed_name *)left)->name, ((const listed_name *)right)->name);
}

/* The names in order, for the caller to free. Fails unless they are distinct. */
static listed_name *sort_names(smi_builder *builder, size_t count, const char *const *names) {
    listed_name *sorted = smi_build_allocate(builder, count, sizeof *sorted);
    for (size_t index = 0; sorted && index < count; index++) {
        sorted[index] = (listed_name){names[index], index};
        if (!names[index])
            smi_build_fail(builder, SM_ERROR_ARGUMENT, "name %zu is NULL", index);
    }
    if (sorted && builder->status == SM_OK)
        qsort(sorted, count, sizeof *sorted, compare_names);
    for (size_t index = 1; sorted && index < count && builder->status == SM_OK; index++)
        if (compare_names(&sorted[index - 1], &sorted[index]) == 0)
            smi_build_fail(builder, SM_ERROR_ARGUMENT, "the name \"%s\" is listed more than once",
                           sorted[index].name);
    return sorted;
}

/* ---- Making ---- */

static void free_optimizer(sm_optimizer *optimizer) {
    for (size_t index = 0; optimizer->names && index < optimizer->state_count; index++)
        smi_free(optimizer->names[index]);
    smi_free(optimizer->tensors);
    smi_free((void *)optimizer->names);
    smi_free(optimizer->count_places);
    smi_free(optimizer);
}

static int compare_tensors(const void *left, const void *right) {
    const sm_tensor *a = left, *b = right;
    return (a->id > b->id) - (a->id < b->id);
}

/* Copies the parameters' handles, after checking that no two are the same. */
static void take_parameters(smi_builder *builder, sm_optimizer *optimizer,
                            const sm_tensor *parameters) {
    size_t count = optimizer->parameter_count;
    sm_tensor *tensors = memcpy(optimizer->tensors, parameters, count * sizeof *tensors);
    qsort(tensors, count, sizeof *tensors, compare_tensors);
    for (size_t index = 1; index < count; index++)
        if (tensors[index].id == tensors[index - 1].id)
            smi_build_fail(builder, SM_ERROR_ARGUMENT, "a parameter is listed more than once");
    memcpy(tensors, parameters, count * sizeof *tensors);
}

/* "NAME.MOMENT", or with no name "POSITION.MOMENT". A name of digits alone gets a # in front, or a
 * checkpoint would not show whether it means the name or the position. */
static char *moment_name(smi_builder *builder, const char *name, size_t position,
                         const char *moment) {
    size_t size = (name ? strlen(name) : (size_t)snprintf(NULL, 0, "%zu", position)) + sizeof "#." +
                  strlen(moment);
    char *text = smi_build_allocate(builder, size, 1);
    if (text && name)
        snprintf(text, size, "%s%s.%s", name[strspn(name, "#0123456789")] ? "" : "#", name, moment);
    else if (text)
        snprintf(text, size, "%zu.%s", position, moment);
    return text;
}

static void name_state(smi_builder *builder, sm_optimizer *optimizer, const char *const *names) {
    const smi_update_rule *rule = optimizer->rule;
    listed_name *sorted = names ? sort_names(builder, optimizer->parameter_count, names) : NULL;
    for (size_t index = 0; index < optimizer->parameter_count; index++) {
        optimizer->count_places[sorted ? sorted[index].place : index] = (int64_t)index;
        for (int moment = 0; moment < rule->moment_count; moment++)
            optimizer->names[smi_optimizer_moment(optimizer, index, moment)] = moment_name(
                builder, names ? names[index] : NULL, index, rule->moment_names[moment]);
    }
    smi_free(sorted);
    char *last = rule->counts_steps ? smi_build_allocate(builder, sizeof STEP_NAME, 1) : NULL;
    if (last)
        optimizer->names[optimizer->state_count - 1] = memcpy(last, STEP_NAME, sizeof STEP_NAME);
}

/* `nodes` has the parameters, and gets the first value of each state tensor after them. */
static void build_state(smi_builder *builder, const sm_optimizer *optimizer, bool counts_each,
                        smi_node **nodes) {
    smi_node **state = nodes + optimizer->parameter_count;
    for (size_t index = 0; index < optimizer->parameter_count; index++) {
        smi_type type = smi_node_type(nodes[index]);
        if (!smi_dtype_in(type.dtype, SMI_FLOAT))
            smi_build_fail(builder, SM_ERROR_DTYPE, "parameter %zu is %s; expected a float", index,
                           smi_type_name(type).text);
        type.dtype = smi_computed_dtype(type.dtype);
        for (int moment = 0; moment < optimizer->rule->moment_count; moment++)
            state[smi_optimizer_moment(optimizer, index, moment)] = smi_constant(builder, type, 0);
    }
    int64_t length = (int64_t)optimizer->parameter_count;
    if (optimizer->rule->counts_steps)
        state[optimizer->state_count - 1] =
            smi_constant(builder, (smi_type){SM_I64, counts_each ? 1 : 0, &length}, 0);
}

static sm_optimizer *allocate_optimizer(smi_builder *builder, const smi_update_rule *rule,
                                        const smi_optimizer_options *options, size_t count) {
    if (count == 0 || count > SMI_MAX_HANDLES)
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "expected 1 to %d parameters, got %zu",
                       SMI_MAX_HANDLES, count);
    sm_optimizer *optimizer = smi_build_allocate(builder, 1, sizeof *optimizer);
    if (!optimizer)
        return NULL;
    *optimizer = (sm_optimizer){rule, *options, count,
                                count * (size_t)rule->moment_count + rule->counts_steps};
    optimizer->tensors =
        smi_build_allocate(builder, smi_optimizer_tensor_count(optimizer), sizeof(sm_tensor));
    optimizer->names = (char **)smi_build_allocate(builder, optimizer->state_count, sizeof(char *));
    optimizer->count_places = smi_build_allocate(builder, count, sizeof(int64_t));
    if (builder->status == SM_OK)
        return optimizer;
    free_optimizer(optimizer);
    return NULL;
}

sm_status smi_optimizer_create(smi_call *call, const smi_update_rule *rule,
                               const smi_optimizer_options *options, size_t count,
                               const sm_tensor *parameters, const char *const *names,
                               sm_optimizer **optimizer) {
    smi_builder *builder = &call->builder;
    if (!optimizer) {
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "optimizer is NULL");
        return smi_call_end(call);
    }
    *optimizer = NULL;
    sm_optimizer *made = allocate_optimizer(builder, rule, options, count);
    if (!made)
        return smi_call_end(call);
    name_state(builder, made, names);
    smi_node **nodes = smi_build_allocate(builder, smi_optimizer_tensor_count(made), sizeof *nodes);
    if (nodes && smi_call_operands(call, count, parameters, nodes)) {
        take_parameters(builder, made, parameters);
        smi_call_note_optimizer(call, parameters[0]);
        build_state(builder, made, names != NULL, nodes);
    }
    sm_status status = smi_call_return_all(call, made->state_count, nodes ? nodes + count : NULL,
                                           made->tensors + count);
    smi_free(nodes);
    if (status != SM_OK) {
        free_optimizer(made);
        return status;
    }
    for (size_t index = 0; index < smi_optimizer_tensor_count(made); index++)
        sm_keep(made->tensors[index]);
    *optimizer = made;
    return SM_OK;
}

void sm_optimizer_destroy(sm_optimizer *optimizer) {
    if (!optimizer)
        return;
    for (size_t index = 0; index < smi_optimizer_tensor_count(optimizer); index++)
        sm_release(optimizer->tensors[index]);
    free_optimizer(optimizer);
}

/* ---- Checkpoints ---- */

size_t sm_optimizer_state(const sm_optimizer *optimizer, const char **names, sm_tensor *tensors,
                          size_t capacity) {
    if (!optimizer) {
        smi_report("optimizer_state", smi_fail(SM_ERROR_ARGUMENT, "optimizer is NULL"));
        return 0;
    }
    for (size_t index = 0; index < SMI_MIN(capacity, optimizer->state_count); index++) {
        if (names)
            names[index] = optimizer->names[index];
        if (tensors)
            tensors[index] = optimizer->tensors[optimizer->parameter_count + index];
    }
    return optimizer->state_count;
}

smi_node *smi_optimizer_check_steps(smi_builder *builder, const sm_optimizer *optimizer,
                                    smi_node *steps) {
    int64_t count = (int64_t)optimizer->parameter_count;
    if (steps && (steps->rank > 1 || (steps->rank == 1 && smi_node_size(steps) != count)))
        return smi_build_fail(builder, SM_ERROR_SHAPE,
                              "the step count is %s; expected i64[] or i64[%zu]",
                              smi_type_name(smi_node_type(steps)).text, optimizer->parameter_count);
    return smi_require(builder, steps, SMI_INTEGER);
}

typedef struct {
    smi_call call;
    const sm_optimizer *optimizer;
    size_t count;
    listed_name *names;
    const sm_tensor *tensors;
    bool by_position;
} loading;

static const listed_name *find(const loading *load, const char *name) {
    return bsearch(&(listed_name){name}, load->names, load->count, sizeof *load->names,
                   compare_names);
}

static smi_node *saved_node(loading *load, const char *name) {
    const listed_name *found = name ? find(load, name) : NULL;
    if (name && !found)
        smi_build_fail(&load->call.builder, SM_ERROR_ARGUMENT, "\"%s\" is missing", name);
    return found ? smi_call_operand(&load->call, load->tensors[found->place]) : NULL;
}

/* Whether the first moment is saved under its parameter's position, and not under its name. */
static bool is_by_position(loading *load) {
    const sm_optimizer *optimizer = load->optimizer;
    if (optimizer->rule->moment_count == 0)
        return false;
    char *name = moment_name(&load->call.builder, NULL, 0, optimizer->rule->moment_names[0]);
    bool found = name && find(load, name) && !find(load, optimizer->names[0]);
    smi_free(name);
    return found;
}

static smi_node *saved_moment(loading *load, size_t parameter, int moment) {
    smi_builder *builder = &load->call.builder;
    const sm_optimizer *optimizer = load->optimizer;
    const char *name = optimizer->names[smi_optimizer_moment(optimizer, parameter, moment)];
    char *position = load->by_position ? moment_name(builder, NULL, parameter,
                                                     optimizer->rule->moment_names[moment])
                                       : NULL;
    smi_node *node = saved_node(load, load->by_position ? position : name);
    smi_free(position);
    const smi_node *owner = smi_call_peek(&load->call, optimizer->tensors[parameter]);
    if (!node || !owner)
        return NULL;
    smi_type type = smi_node_type(owner);
    type.dtype = smi_computed_dtype(type.dtype);
    if (!smi_same_shape(smi_node_type(node), type))
        return smi_build_fail(builder, SM_ERROR_SHAPE, "got %s for \"%s\"; expected %s",
                              smi_type_name(smi_node_type(node)).text, name,
                              smi_type_name(type).text);
    return smi_convert(builder, node, type.dtype);
}

/* Moves counts that were saved by position to their places. */
static smi_node *place_counts(smi_builder *builder, const sm_optimizer *optimizer,
                              smi_node *steps) {
    size_t count = optimizer->parameter_count;
    smi_node **parts = smi_build_allocate(builder, count, sizeof *parts);
    for (size_t index = 0; parts && index < count; index++)
        parts[optimizer->count_places[index]] =
            smi_slice_axis(builder, steps, 0, (int64_t)index, 1);
    smi_node *placed = parts ? smi_concatenate(builder, count, parts, 0) : NULL;
    smi_free(parts);
    return placed;
}

static smi_node *saved_steps(loading *load, sm_tensor target) {
    smi_builder *builder = &load->call.builder;
    smi_node *steps =
        smi_optimizer_check_steps(builder, load->optimizer, saved_node(load, STEP_NAME));
    const smi_node *present = smi_call_peek(&load->call, target);
    if (!steps || !present)
        return NULL;
    steps = smi_convert(builder, steps, SM_I64);
    if (steps && steps->rank == 0)
        return smi_broadcast(builder, steps, present->rank, smi_node_dims(present));
    return load->by_position ? place_counts(builder, load->optimizer, steps) : steps;
}

static void load_state(loading *load) {
    smi_builder *builder = &load->call.builder;
    const sm_optimizer *optimizer = load->optimizer;
    const sm_tensor *targets = optimizer->tensors + optimizer->parameter_count;
    size_t count = optimizer->state_count;
    load->by_position = is_by_position(load);
    smi_node **nodes = smi_build_allocate(builder, count, sizeof *nodes);
    if (!nodes)
        return;
    for (size_t index = 0; index < optimizer->parameter_count; index++)
        for (int moment = 0; moment < optimizer->rule->moment_count; moment++)
            nodes[smi_optimizer_moment(optimizer, index, moment)] =
                saved_moment(load, index, moment);
    if (optimizer->rule->counts_steps)
        nodes[count - 1] = saved_steps(load, targets[count - 1]);
    if (builder->status == SM_OK)
        smi_call_assign(&load->call, count, targets, nodes);
    smi_free(nodes);
}

sm_status sm_optimizer_load_state(sm_optimizer *optimizer, size_t count, const char *const *names,
                                  const sm_tensor *tensors) {
    loading load = {.optimizer = optimizer, .count = count, .tensors = tensors};
    smi_builder *builder = smi_call_begin(&load.call, "optimizer_load_state");
    builder->no_gradient = true;
    if (!optimizer || (count > 0 && (!names || !tensors))) {
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "optimizer, names or tensors is NULL");
        return smi_call_end(&load.call);
    }
    load.names = sort_names(builder, count, names);
    if (builder->status == SM_OK)
        load_state(&load);
    smi_free(load.names);
    return smi_call_end(&load.call);
}

sm_status sm_optimizer_restore(sm_optimizer *optimizer, const sm_safetensors *file) {
    size_t count = sm_safetensors_count(file);
    const char **names = (const char **)smi_allocate(count, sizeof *names);
    sm_tensor *tensors = names ? smi_allocate(count, sizeof *tensors) : NULL;
    sm_status status = !file ? smi_fail(SM_ERROR_ARGUMENT, "file is NULL") : SM_ERROR_MEMORY;
    if (file && tensors) {
        for (size_t index = 0; index < count; index++) {
            names[index] = sm_safetensors_name(file, index);
            tensors[index] = sm_safetensors_tensor(file, names[index]);
        }
        status = sm_optimizer_load_state(optimizer, count, names, tensors);
        for (size_t index = 0; index < count; index++)
            sm_release(tensors[index]);
    } else {
        smi_report("optimizer_restore", status);
    }
    smi_free((void *)names);
    smi_free(tensors);
    return status;
}
