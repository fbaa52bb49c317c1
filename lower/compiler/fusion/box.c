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

/* ---- Boxes ---- */

/* Where an access begins in a box of this rank. */
static size_t place_of(int rank, size_t index) {
    return (size_t)rank + index * ((size_t)rank + 1);
}

static int64_t *strides_of(const smi_box *box, uint32_t index) {
    return box->words + place_of(box->rank, index) + 1;
}

static sm_status make_room(smi_box *box, int rank, size_t access_count) {
    size_t needed = place_of(rank, access_count);
    if (needed <= box->word_capacity)
        return SM_OK;
    size_t capacity = SMI_MAX(needed, 2 * (size_t)box->word_capacity);
    int64_t *words = smi_reallocate(box->words, capacity, sizeof *words);
    if (!words)
        return SM_ERROR_MEMORY;
    box->words = words;
    box->word_capacity = (uint32_t)capacity;
    return SM_OK;
}

static void put_access(smi_box *box, int rank, uint32_t index, const smi_access *access) {
    int64_t *words = box->words + place_of(rank, index);
    words[0] = access->offset;
    smi_copy_words(words + 1, access->strides, rank);
}

static void put_domain(smi_box *box, const smi_domain *domain) {
    box->rank = domain->rank;
    box->row_axes = domain->row_axes;
    smi_copy_words(box->words, domain->extents, domain->rank);
}

sm_status smi_box_reset(smi_box *box, const smi_domain *domain) {
    SMI_TRY(make_room(box, domain->rank, 2));
    put_domain(box, domain);
    box->access_count = 0;
    return SM_OK;
}

sm_status smi_box_create(int64_t size, smi_box *box) {
    smi_domain domain = {.rank = size > 1, .extents = {size}};
    smi_access identity = smi_domain_identity(&domain);
    *box = (smi_box){0};
    SMI_TRY(smi_box_reset(box, &domain));
    put_access(box, box->rank, box->access_count++, &identity);
    return SM_OK;
}

void smi_box_free(smi_box *box) {
    smi_free(box->words);
    *box = (smi_box){0};
}

smi_domain smi_box_domain(const smi_box *box) {
    smi_domain domain = {box->rank, {1}, box->row_axes};
    smi_copy_words(domain.extents, box->words, box->rank);
    return domain;
}

smi_access smi_box_access(const smi_box *box, uint32_t index) {
    smi_access access = {box->words[place_of(box->rank, index)]};
    smi_copy_words(access.strides, strides_of(box, index), box->rank);
    return access;
}

bool smi_box_compose(const smi_box *box, uint32_t index, const smi_map *map,
                     smi_composition *composition) {
    smi_domain domain = smi_box_domain(box);
    smi_access access = smi_box_access(box, index);
    return smi_compose(&domain, &access, map, composition);
}

smi_coverage smi_box_coverage(const smi_box *box, uint32_t index, int64_t size) {
    smi_domain domain = smi_box_domain(box);
    smi_access access = smi_box_access(box, index);
    return smi_access_coverage(&domain, &access, size);
}

sm_status smi_box_intern(smi_box *box, const smi_access *access, uint32_t *index) {
    for (*index = 0; *index < box->access_count; ++*index) {
        const int64_t *words = box->words + place_of(box->rank, *index);
        if (words[0] == access->offset &&
            memcmp(words + 1, access->strides, (size_t)box->rank * sizeof *words) == 0)
            return SM_OK;
    }
    SMI_TRY(make_room(box, box->rank, (size_t)box->access_count + 1));
    put_access(box, box->rank, box->access_count++, access);
    return SM_OK;
}

sm_status smi_box_adopt(smi_box *box, const smi_composition *composition, uint32_t *index) {
    int rank = composition->domain.rank;
    SMI_TRY(make_room(box, rank, box->access_count));
    /* From the last, since each moves up. */
    for (uint32_t each = box->access_count; rank > box->rank && each-- > 0;) {
        smi_access access = smi_box_access(box, each);
        for (int i = 0; i < composition->split_count; i++)
            split_access(&access, composition->splits[i].axis, composition->splits[i].inner);
        put_access(box, rank, each, &access);
    }
    put_domain(box, &composition->domain);
    return smi_box_intern(box, &composition->access, index);
}

static void swap_with_next(int64_t *values, int axis) {
    int64_t value = values[axis];
    values[axis] = values[axis + 1];
    values[axis + 1] = value;
}

void smi_box_order_by(smi_box *box, uint32_t index) {
    const int64_t *key = strides_of(box, index);
    for (int sorted = 1; sorted < box->rank; sorted++) {
        for (int axis = sorted - 1; axis >= 0 && key[axis] < key[axis + 1]; axis--) {
            swap_with_next(box->words, axis);
            if (smi_axes_part_after(box->row_axes, axis))
                box->row_axes ^= 3U << axis;
            for (uint32_t each = 0; each < box->access_count; each++)
                swap_with_next(strides_of(box, each), axis);
        }
    }
}

static bool merges_with_next(const smi_box *box, int axis) {
    for (uint32_t each = 0; each < box->access_count; each++) {
        const int64_t *strides = strides_of(box, each);
        if (strides[axis] != strides[axis + 1] * box->words[axis + 1])
            return false;
    }
    return !smi_axes_part_after(box->row_axes, axis);
}

/* The words of one axis are evenly spaced: its extent, and then its stride in each access. */
static void remove_axis(smi_box *box, int axis) {
    size_t kept = 0, next_removed = (size_t)axis;
    for (size_t at = 0; at < place_of(box->rank, box->access_count); at++) {
        if (at == next_removed)
            next_removed += (size_t)box->rank + 1;
        else
            box->words[kept++] = box->words[at];
    }
    smi_axes before = (1U << axis) - 1;
    box->row_axes = (box->row_axes & before) | (box->row_axes >> 1 & ~before);
    box->rank--;
}

void smi_box_coalesce(smi_box *box) {
    for (int axis = box->rank - 2; axis >= 0; axis--) {
        if (merges_with_next(box, axis)) {
            box->words[axis + 1] *= box->words[axis];
            remove_axis(box, axis);
        }
    }
}
