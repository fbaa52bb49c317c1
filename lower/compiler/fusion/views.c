/* Composes a chain of views, and the dynamic slices among them, into one strided access. */
#include "lower/compiler/fusion/views.h"

#include <stdlib.h>

/* Simplification leaves longer chains of views only in contrived graphs. */
enum { MAX_VIEW_DEPTH = 16 };

/* Applies `next` to the row-major positions that `map` yields. If strides cannot express the
 * result, returns false and leaves `map` as it was. An axis of length 1 keeps its stride, so that a
 * contiguous operand still looks contiguous. */
static bool follow(smi_map *map, const smi_map *next) {
    smi_domain domain = {.rank = map->rank};
    smi_access access = {.offset = map->offset};
    for (int axis = 0; axis < map->rank; axis++) {
        domain.extents[axis] = map->dims[axis];
        access.strides[axis] = map->dims[axis] > 1 ? map->strides[axis] : 0;
    }
    smi_composition composition;
    if (!smi_compose(&domain, &access, next, &composition) || composition.split_count > 0)
        return false;
    map->offset = composition.access.offset;
    for (int axis = 0; axis < map->rank; axis++)
        if (map->dims[axis] > 1)
            map->strides[axis] = composition.access.strides[axis];
    return true;
}

static smi_map row_major(smi_type type) {
    smi_map map = {.rank = type.rank};
    smi_type_strides(type, map.strides);
    smi_copy_words(map.dims, type.dims, type.rank);
    return map;
}

uint32_t smi_look_through_views(const smi_graph *graph, const smi_traits *traits, uint32_t position,
                                smi_map *map) {
    *map = row_major(smi_graph_type(graph, position));
    for (int depth = 0; depth < MAX_VIEW_DEPTH; depth++) {
        smi_graph_node view = smi_graph_at(graph, position);
        if (smi_ops[view.op].op_class != SMI_CLASS_VIEW || traits[position].is_boundary)
            break;
        smi_map step = smi_map_of_view(graph, &view);
        if (!follow(map, &step))
            break;
        position = view.operands[0];
    }
    return position;
}

/* Begins a location in a value that is stored as it is. */
static void locate_stored(const smi_graph *graph, uint32_t position, smi_location *location) {
    location->stored = position;
    location->map = row_major(smi_graph_type(graph, position));
    location->window_node = SMI_NO_NODE;
    location->window = (smi_window){0};
}

static smi_window_start start_of(const smi_graph *graph, const smi_traits *traits,
                                 uint32_t position) {
    smi_map map;
    uint32_t stored = smi_look_through_views(graph, traits, position, &map);
    smi_graph_node node = smi_graph_at(graph, stored);
    bool is_scalar = node.op == SMI_OP_SCALAR;
    return (smi_window_start){.dtype = node.type.dtype,
                              .is_scalar = is_scalar,
                              .number = is_scalar ? (uint32_t)node.attributes[0] : stored,
                              .element = map.offset};
}

/* Gives the window the axes of `map`, and makes the map count from the window's lowest element.
 * False if the coordinates that its starts need cannot be told from a position. */
static bool shape_window(smi_map *map, smi_window *window) {
    window->rank = 0;
    window->offset += map->offset;
    map->offset = 0;
    for (int axis = 0; axis < map->rank; axis++) {
        int64_t stride = llabs(map->strides[axis]);
        if (map->dims[axis] == 1 || stride == 0)
            continue;
        if (map->strides[axis] < 0)
            map->offset += stride * (map->dims[axis] - 1);
        int at = window->rank++;
        for (; at > 0 && window->strides[at - 1] < stride; at--) {
            window->dims[at] = window->dims[at - 1];
            window->strides[at] = window->strides[at - 1];
        }
        window->dims[at] = map->dims[axis];
        window->strides[at] = stride;
    }
    window->offset -= map->offset;
    int64_t span = 1;
    for (int axis = window->rank; axis-- > 0;) {
        if (window->strides[axis] < span)
            return false;
        span += window->strides[axis] * (window->dims[axis] - 1);
    }
    for (smi_window_start *start = window->starts; start < window->starts + window->start_count;
         start++) {
        start->axis = 0;
        while (start->axis < window->rank && window->strides[start->axis] != llabs(start->stride))
            start->axis++;
        if (start->length > 1 && start->axis == window->rank)
            return false;
    }
    return true;
}

/* Narrows the location of a whole tensor to the window that the node at `position` has in it. */
static bool narrow(const smi_graph *graph, const smi_traits *traits, uint32_t position,
                   smi_location *location) {
    smi_graph_node node = smi_graph_at(graph, position);
    bool updates = node.op == SMI_OP_DYNAMIC_UPDATE_SLICE;
    smi_type part = updates ? smi_graph_type(graph, node.operands[1]) : node.type;
    const uint32_t *operand = node.operands + 1 + updates;
    smi_window *window = &location->window;
    for (int axis = 0; axis < part.rank; axis++) {
        if (!smi_axes_has((smi_axes)node.attributes[0], axis))
            continue;
        smi_window_start *start = &window->starts[window->start_count++];
        *start = start_of(graph, traits, *operand++);
        start->length = part.dims[axis];
        start->limit = location->map.dims[axis];
        start->stride = location->map.strides[axis];
        start->node = smi_graph_source(graph, position);
        location->map.dims[axis] = part.dims[axis];
    }
    location->window_node = position;
    window->dtype = part.dtype;
    return shape_window(&location->map, window);
}

/* Whether a dynamic slice has length 1 wherever it moves, as `x[i]` has. It then lies wholly inside
 * its source or wholly outside, so its starts can be added to those of a window within it. */
static bool picks_one(const smi_graph_node *slice) {
    for (int axis = 0; axis < slice->type.rank; axis++)
        if (smi_axes_has((smi_axes)slice->attributes[0], axis) && slice->type.dims[axis] > 1)
            return false;
    return true;
}

/* Begins a location beneath the views at `position`. */
static void locate_through_views(const smi_graph *graph, const smi_traits *traits,
                                 uint32_t position, smi_location *location) {
    locate_stored(graph, position, location);
    location->stored = smi_look_through_views(graph, traits, position, &location->map);
}

/* Locates the slice at `position`, whose source is a view of the value that `location` locates. */
static bool descend(const smi_graph *graph, const smi_traits *traits, uint32_t position,
                    smi_location *location) {
    smi_map map;
    smi_look_through_views(graph, traits, smi_graph_at(graph, position).operands[0], &map);
    if (!follow(&map, &location->map))
        return false;
    location->map = map;
    return narrow(graph, traits, position, location);
}

/* Lists a slice and the slices that it lies in, as `x[i][j]` lies in `x[i]`, from the outermost. */
static int list_nested_slices(const smi_graph *graph, const smi_traits *traits, uint32_t position,
                              uint32_t slices[SM_MAX_RANK]) {
    int count = 0;
    uint32_t start_count = 0;
    for (smi_graph_node slice = smi_graph_at(graph, position);
         slice.op == SMI_OP_DYNAMIC_SLICE &&
         (count == 0 || (picks_one(&slice) && !traits[position].is_boundary));
         slice = smi_graph_at(graph, position)) {
        start_count += slice.operand_count - 1;
        if (start_count > SM_MAX_RANK)
            break;
        slices[count++] = position;
        smi_map map;
        position = smi_look_through_views(graph, traits, slice.operands[0], &map);
    }
    return count;
}

static bool locate_slices(const smi_graph *graph, const smi_traits *traits, const uint32_t *slices,
                          int count, smi_location *location) {
    locate_through_views(graph, traits, smi_graph_at(graph, slices[count - 1]).operands[0],
                         location);
    bool located = narrow(graph, traits, slices[--count], location);
    while (located && count > 0)
        located = descend(graph, traits, slices[--count], location);
    return located;
}

void smi_locate_window(const smi_graph *graph, const smi_traits *traits, uint32_t position,
                       smi_location *location) {
    uint32_t slices[SM_MAX_RANK];
    for (int count = list_nested_slices(graph, traits, position, slices); count > 0; count--)
        if (locate_slices(graph, traits, slices, count, location))
            return;
    /* A row-major buffer holds any window. */
    smi_graph_node node = smi_graph_at(graph, position);
    locate_stored(graph, node.op == SMI_OP_DYNAMIC_SLICE ? node.operands[0] : position, location);
    narrow(graph, traits, position, location);
}

void smi_locate_operand(const smi_graph *graph, const smi_traits *traits,
                        const smi_graph_node *node, uint32_t operand, smi_location *location) {
    locate_through_views(graph, traits, node->operands[operand], location);
    /* A device may run a custom op on the host, on copies of whole buffers. */
    if (graph->heads[location->stored].op != SMI_OP_DYNAMIC_SLICE ||
        traits[location->stored].is_boundary || node->op == SMI_OP_CUSTOM)
        return;
    smi_map map = location->map;
    smi_locate_window(graph, traits, location->stored, location);
    if (follow(&map, &location->map))
        location->map = map;
    else
        locate_through_views(graph, traits, node->operands[operand], location);
}
