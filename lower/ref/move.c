/* The ops that move elements: views, slice updates, concatenation, gather and scatter. Each loop
 * visits the points of one array, and works out the matching point of the other. */
#include "lower/ref/evaluate.h"

#include <string.h>

void smi_ref_copy(const smi_ref_array *to, const smi_ref_array *from) {
    if (from->data)
        memcpy(to->data, from->data, smi_type_bytes(from->type));
}

/* How the points of a view lie in the array behind it: along `axes[i]`, coordinate c of the view's
 * axis i is at `starts[i] + c * steps[i]`. */
typedef struct {
    int64_t axes[SM_MAX_RANK], starts[SM_MAX_RANK], steps[SM_MAX_RANK];
} view_map;

static view_map identity_map(void) {
    view_map map;
    for (int axis = 0; axis < SM_MAX_RANK; axis++) {
        map.axes[axis] = axis;
        map.starts[axis] = 0;
        map.steps[axis] = 1;
    }
    return map;
}

static view_map slice_map(const smi_graph_node *node) {
    view_map map = identity_map();
    for (int axis = 0; axis < node->type.rank; axis++) {
        map.starts[axis] = node->attributes[axis];
        map.steps[axis] = node->attributes[node->type.rank + axis];
    }
    return map;
}

static int64_t position_behind(const view_map *map, smi_type behind, const int64_t *point) {
    int64_t mapped[SM_MAX_RANK] = {0};
    for (int axis = 0; axis < behind.rank; axis++)
        mapped[map->axes[axis]] = map->starts[axis] + point[axis] * map->steps[axis];
    return smi_ref_position(behind, mapped);
}

static void read_view(const smi_ref_run *run, const view_map *map) {
    smi_ref_array source = smi_ref_operand(run, 0);
    smi_type type = run->node.type;
    int64_t point[SM_MAX_RANK] = {0};
    for (int64_t at = 0, size = smi_type_size(type); at < size; at++, smi_ref_advance(type, point))
        smi_ref_store(&run->result, at,
                      smi_ref_load(&source, position_behind(map, source.type, point)));
}

static void write_view(const smi_ref_run *run, const view_map *map, const smi_ref_array *part) {
    smi_type type = part->type;
    int64_t point[SM_MAX_RANK] = {0};
    for (int64_t at = 0, size = smi_type_size(type); at < size; at++, smi_ref_advance(type, point))
        smi_ref_store(&run->result, position_behind(map, run->node.type, point),
                      smi_ref_load(part, at));
}

void smi_ref_broadcast(const smi_ref_run *run) {
    smi_type source = smi_ref_operand(run, 0).type;
    view_map map = identity_map();
    for (int axis = 0; axis < source.rank; axis++)
        map.steps[axis] = source.dims[axis] != 1;
    read_view(run, &map);
}

void smi_ref_transpose(const smi_ref_run *run) {
    view_map map = identity_map();
    for (int axis = 0; axis < run->node.type.rank; axis++)
        map.axes[axis] = run->node.attributes[axis];
    read_view(run, &map);
}

void smi_ref_slice(const smi_ref_run *run) {
    view_map map = slice_map(&run->node);
    read_view(run, &map);
}

void smi_ref_update_slice(const smi_ref_run *run) {
    smi_ref_array base = smi_ref_operand(run, 0), update = smi_ref_operand(run, 1);
    view_map map = slice_map(&run->node);
    smi_ref_copy(&run->result, &base);
    write_view(run, &map, &update);
}

void smi_ref_concatenate(const smi_ref_run *run) {
    int64_t axis = run->node.attributes[0];
    view_map map = identity_map();
    for (uint32_t index = 0; index < run->node.operand_count; index++) {
        smi_ref_array part = smi_ref_operand(run, index);
        write_view(run, &map, &part);
        map.starts[axis] += part.type.dims[axis];
    }
}

/* The coordinate that a window's start gives a point whose own is `step`. It may be out of range,
 * but it has not wrapped. */
static int64_t coordinate_in_window(const smi_ref_array *start, int64_t length, int64_t step) {
    sm_dtype dtype = start->type.dtype;
    uint64_t bits = smi_ref_load(start, 0);
    int64_t first = smi_dtype_in(dtype, SMI_SIGNED) ? smi_bits_to_signed(dtype, bits)
                                                    : (int64_t)SMI_MIN(bits, INT64_MAX);
    return (first < 0 ? first + length : SMI_MIN(first, length)) + step;
}

/* The position in `indexed` that the indices, or a window's starts, choose for one point, whose own
 * position is `at`. If they are out of range, that is reported and the result is -1. */
static int64_t indexed_position(const smi_ref_run *run, uint32_t first_index, smi_type indexed,
                                const int64_t *point, int64_t at) {
    smi_op op = run->node.op;
    bool is_window = op == SMI_OP_DYNAMIC_SLICE || op == SMI_OP_DYNAMIC_UPDATE_SLICE;
    int64_t chosen[SM_MAX_RANK];
    for (int axis = 0; axis < indexed.rank; axis++) {
        chosen[axis] = point[axis];
        if (!smi_axes_has((smi_axes)run->node.attributes[0], axis))
            continue;
        smi_ref_array indices = smi_ref_operand(run, first_index++);
        uint64_t index =
            is_window ? (uint64_t)coordinate_in_window(&indices, indexed.dims[axis], point[axis])
                      : smi_ref_load(&indices, at);
        if (index >= (uint64_t)indexed.dims[axis]) {
            sm_execution_report_index(run->execution, run->position);
            return -1;
        }
        chosen[axis] = (int64_t)index;
    }
    return smi_ref_position(indexed, chosen);
}

void smi_ref_gather(const smi_ref_run *run) {
    smi_ref_array source = smi_ref_operand(run, 0);
    smi_type type = run->node.type;
    int64_t point[SM_MAX_RANK] = {0};
    for (int64_t at = 0, size = smi_type_size(type); at < size; at++) {
        int64_t from = indexed_position(run, 1, source.type, point, at);
        smi_ref_store(&run->result, at, from < 0 ? 0 : smi_ref_load(&source, from));
        smi_ref_advance(type, point);
    }
}

/* Applies the updates to `target` in row-major order, in the dtype of `target`. */
static void apply_updates(const smi_ref_run *run, const smi_ref_array *target, bool adds) {
    smi_ref_array updates = smi_ref_operand(run, 1);
    sm_dtype dtype = target->type.dtype;
    int64_t point[SM_MAX_RANK] = {0};
    for (int64_t at = 0, size = smi_type_size(updates.type); at < size; at++) {
        int64_t to = indexed_position(run, 2, target->type, point, at);
        smi_ref_advance(updates.type, point);
        if (to < 0)
            continue;
        uint64_t bits = smi_ref_element(SMI_OP_CONVERT, updates.type.dtype, dtype,
                                        smi_ref_load(&updates, at), 0, 0);
        if (adds)
            bits = smi_ref_element(SMI_OP_ADD, dtype, dtype, smi_ref_load(target, to), bits, 0);
        smi_ref_store(target, to, bits);
    }
}

void smi_ref_scatter(const smi_ref_run *run) {
    smi_ref_array base = smi_ref_operand(run, 0);
    smi_ref_copy(&run->result, &base);
    apply_updates(run, &run->result, false);
}

static void convert_all(const smi_ref_array *to, const smi_ref_array *from) {
    for (int64_t at = 0, size = smi_type_size(to->type); at < size; at++)
        smi_ref_store(to, at,
                      smi_ref_element(SMI_OP_CONVERT, from->type.dtype, to->type.dtype,
                                      smi_ref_load(from, at), 0, 0));
}

/* The op table fixes the order and the precision of these sums, so they are not made in double. */
void smi_ref_scatter_add(const smi_ref_run *run) {
    smi_ref_array base = smi_ref_operand(run, 0);
    smi_type type = base.type;
    if (smi_dtype_in(type.dtype, SMI_HALF))
        type.dtype = SM_F32;
    smi_ref_array sums = {type, sm_dtype_size(type.dtype), run->scratch};
    convert_all(&sums, &base);
    apply_updates(run, &sums, true);
    convert_all(&run->result, &sums);
}
