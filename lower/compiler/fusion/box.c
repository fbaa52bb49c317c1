/* Composing accesses with views.
 *
 * An access yields a row-major position in a view, and the view's map wants that position's
 * coordinates. They are its digits in the mixed radix of the view's shape. Write the offset and
 * each stride in those digits: if no sum of them over the box can carry, then every coordinate is
 * affine in the point, and so is the map's result. An axis that would carry at regular intervals is
 * first split at that interval.
 */
#include "lower/compiler/fusion/box.h"

#include <stdlib.h>
#include <string.h>

smi_map smi_map_into(smi_type type, smi_type within) {
    smi_map map = {.rank = type.rank};
    smi_type_strides(within, map.strides);
    for (int axis = 0; axis < type.rank; axis++) {
        map.dims[axis] = type.dims[axis];
        if (within.dims[axis] == 1)
            map.strides[axis] = 0;
    }
    return map;
}

smi_map smi_map_of_slice(smi_type type, smi_type within, const int64_t *attributes) {
    smi_map map = smi_map_into(type, within);
    for (int axis = 0; axis < type.rank; axis++) {
        map.offset += attributes[axis] * map.strides[axis];
        map.strides[axis] *= type.dims[axis] == 1 ? 0 : attributes[type.rank + axis];
    }
    return map;
}

smi_map smi_map_of_view(const smi_graph *graph, const smi_graph_node *view) {
    smi_type operand = smi_graph_type(graph, view->operands[0]);
    if (view->op == SMI_OP_SLICE)
        return smi_map_of_slice(view->type, operand, view->attributes);
    smi_map map = smi_map_into(view->type, view->op == SMI_OP_BROADCAST ? operand : view->type);
    if (view->op == SMI_OP_TRANSPOSE) {
        int64_t strides[SM_MAX_RANK];
        smi_type_strides(operand, strides);
        for (int axis = 0; axis < map.rank; axis++)
            map.strides[axis] = strides[view->attributes[axis]];
    }
    return map;
}

int64_t smi_domain_size(const smi_domain *domain) {
    return smi_type_size((smi_type){SM_NO_DTYPE, domain->rank, domain->extents});
}

smi_access smi_domain_identity(const smi_domain *domain) {
    smi_access access = {0};
    int64_t stride = 1;
    for (int axis = domain->rank; axis-- > 0; stride *= domain->extents[axis])
        access.strides[axis] = domain->extents[axis] == 1 ? 0 : stride;
    return access;
}

smi_axes smi_access_axes(const smi_access *access) {
    smi_axes axes = 0;
    for (int axis = 0; axis < SMI_LOOP_MAX_RANK; axis++)
        axes |= (smi_axes)(access->strides[axis] != 0) << axis;
    return axes;
}

bool smi_access_equal(const smi_access *a, const smi_access *b) {
    return a->offset == b->offset && memcmp(a->strides, b->strides, sizeof a->strides) == 0;
}

smi_coverage smi_access_coverage(const smi_domain *domain, const smi_access *access, int64_t size) {
    smi_coverage coverage = {.points = 1};
    int64_t tiled = 1; /* the length of the run that the smallest strides fill without a gap */
    for (int axis = 0; axis < domain->rank; axis++) {
        if (access->strides[axis] == 0)
            coverage.invariant |= 1U << axis;
        else
            coverage.points *= domain->extents[axis];
        for (int next = domain->rank; next-- > 0;)
            if (llabs(access->strides[next]) == tiled)
                tiled *= domain->extents[next];
    }
    coverage.exact = coverage.points == size && tiled == size;
    return coverage;
}

/* The same map with as few axes as it can have, so that it splits no more than it must. */
static smi_map merge_axes(const smi_map *map) {
    smi_map merged = {.offset = map->offset};
    for (int axis = 0; axis < map->rank; axis++) {
        if (map->dims[axis] == 1)
            continue;
        if (merged.rank == 0 ||
            merged.strides[merged.rank - 1] != map->strides[axis] * map->dims[axis])
            merged.dims[merged.rank++] = 1;
        merged.dims[merged.rank - 1] *= map->dims[axis];
        merged.strides[merged.rank - 1] = map->strides[axis];
    }
    return merged;
}

static void split_access(smi_access *access, int axis, int64_t inner) {
    for (int later = SMI_LOOP_MAX_RANK - 1; later > axis; later--)
        access->strides[later] = access->strides[later - 1];
    access->strides[axis] *= inner;
}

static void split(smi_composition *composition, int axis, int64_t inner) {
    smi_domain *domain = &composition->domain;
    for (int later = domain->rank++; later > axis; later--)
        domain->extents[later] = domain->extents[later - 1];
    domain->extents[axis] /= inner;
    domain->extents[axis + 1] = inner;
    smi_axes up_to_axis = (2U << axis) - 1;
    domain->row_axes = (domain->row_axes & up_to_axis) | (domain->row_axes >> axis << (axis + 1));
    split_access(&composition->access, axis, inner);
    composition->splits[composition->split_count].axis = axis;
    composition->splits[composition->split_count++].inner = inner;
}

/* Splits each axis that steps evenly across a boundary between two of the map's axes. */
static void split_at_boundaries(smi_composition *composition, const smi_map *map) {
    const smi_domain *domain = &composition->domain;
    int64_t boundary = 1;
    for (int digit = map->rank - 1; digit > 0; digit--) {
        boundary *= map->dims[digit];
        for (int axis = 0; axis < domain->rank && domain->rank < SMI_LOOP_MAX_RANK; axis++) {
            int64_t step = llabs(composition->access.strides[axis]);
            if (step == 0 || step >= boundary || boundary % step != 0)
                continue;
            int64_t inner = boundary / step;
            if (domain->extents[axis] > inner && domain->extents[axis] % inner == 0)
                split(composition, axis, inner);
        }
    }
}

bool smi_compose(const smi_domain *domain, const smi_access *access, const smi_map *map,
                 smi_composition *composition) {
    smi_map merged = merge_axes(map);
    composition->domain = *domain;
    composition->access = *access;
    composition->split_count = 0;
    split_at_boundaries(composition, &merged);

    smi_access rest = composition->access;
    smi_access *result = &composition->access;
    *result = (smi_access){.offset = merged.offset};
    for (int digit = merged.rank; digit-- > 0;) {
        int64_t radix = merged.dims[digit];
        int64_t lowest = rest.offset % radix;
        int64_t highest = lowest;
        result->offset += lowest * merged.strides[digit];
        rest.offset /= radix;
        for (int axis = 0; axis < composition->domain.rank; axis++) {
            int64_t step = rest.strides[axis] % radix;
            *(step < 0 ? &lowest : &highest) += step * (composition->domain.extents[axis] - 1);
            result->strides[axis] += step * merged.strides[digit];
            rest.strides[axis] /= radix;
        }
        if (lowest < 0 || highest >= radix)
            return false;
    }
    return true;
}

sm_status smi_box_create(int64_t size, smi_box *box) {
    *box = (smi_box){.domain = {.rank = size > 1, .extents = {size}}};
    /* A long graph has many boxes at once, and many of them never get a second access. */
    if (!smi_vector_resize(&box->accesses.items, &box->accesses.capacity, 1, sizeof(smi_access)))
        return SM_ERROR_MEMORY;
    box->accesses.items[box->accesses.count++] = smi_domain_identity(&box->domain);
    return SM_OK;
}

sm_status smi_box_intern(smi_box *box, const smi_access *access, uint32_t *index) {
    for (*index = 0; *index < box->accesses.count; ++*index)
        if (smi_access_equal(&box->accesses.items[*index], access))
            return SM_OK;
    return smi_vector_push(&box->accesses, *access) ? SM_OK : SM_ERROR_MEMORY;
}

sm_status smi_box_adopt(smi_box *box, const smi_composition *composition, uint32_t *index) {
    box->domain = composition->domain;
    for (int i = 0; i < composition->split_count; i++)
        for (size_t each = 0; each < box->accesses.count; each++)
            split_access(&box->accesses.items[each], composition->splits[i].axis,
                         composition->splits[i].inner);
    return smi_box_intern(box, &composition->access, index);
}

static void swap_with_next(int64_t *values, int axis) {
    int64_t value = values[axis];
    values[axis] = values[axis + 1];
    values[axis + 1] = value;
}

void smi_box_order_by(smi_box *box, uint32_t index) {
    smi_domain *domain = &box->domain;
    const int64_t *key = box->accesses.items[index].strides;
    for (int sorted = 1; sorted < domain->rank; sorted++) {
        for (int axis = sorted - 1; axis >= 0 && key[axis] < key[axis + 1]; axis--) {
            swap_with_next(domain->extents, axis);
            if (smi_axes_part_after(domain->row_axes, axis))
                domain->row_axes ^= 3U << axis;
            for (size_t each = 0; each < box->accesses.count; each++)
                swap_with_next(box->accesses.items[each].strides, axis);
        }
    }
}

static bool merges_with_next(const smi_box *box, int axis) {
    const smi_domain *domain = &box->domain;
    for (size_t each = 0; each < box->accesses.count; each++) {
        const int64_t *strides = box->accesses.items[each].strides;
        if (strides[axis] != strides[axis + 1] * domain->extents[axis + 1])
            return false;
    }
    return !smi_axes_part_after(domain->row_axes, axis);
}

static void remove_axis(int64_t values[SMI_LOOP_MAX_RANK], int axis) {
    memmove(values + axis, values + axis + 1,
            (size_t)(SMI_LOOP_MAX_RANK - 1 - axis) * sizeof *values);
    values[SMI_LOOP_MAX_RANK - 1] = 0;
}

void smi_box_coalesce(smi_box *box) {
    smi_domain *domain = &box->domain;
    for (int axis = domain->rank - 2; axis >= 0; axis--) {
        if (!merges_with_next(box, axis))
            continue;
        domain->extents[axis + 1] *= domain->extents[axis];
        remove_axis(domain->extents, axis);
        smi_axes before = (1U << axis) - 1;
        domain->row_axes = (domain->row_axes & before) | (domain->row_axes >> 1 & ~before);
        domain->rank--;
        for (size_t each = 0; each < box->accesses.count; each++)
            remove_axis(box->accesses.items[each].strides, axis);
    }
}
