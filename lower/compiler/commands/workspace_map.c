/* An interval map over the workspace. Assigning a slot adds at most two runs, and removes those
 * that it covers. */
#include "lower/compiler/commands/workspace_map.h"

#include <stdlib.h>

static int compare_offsets(const void *left, const void *right) {
    size_t a = *(const size_t *)left;
    size_t b = *(const size_t *)right;
    return (a > b) - (a < b);
}

sm_status smi_workspace_map_begin(smi_workspace_map *map, const smi_plan *plan) {
    size_t capacity = 2 * (size_t)plan->slot_count;
    *map = (smi_workspace_map){.plan = plan};
    size_t *bounds = map->bounds = smi_allocate(capacity, sizeof *bounds);
    map->run_starts = smi_allocate_zeroed(capacity / 64 + 1, sizeof *map->run_starts);
    map->owners = smi_allocate_zeroed(capacity, sizeof *map->owners);
    map->displaced = smi_allocate(capacity, sizeof *map->displaced);
    if (!bounds || !map->run_starts || !map->owners || !map->displaced)
        return SM_ERROR_MEMORY;
    size_t count = 0;
    for (size_t i = 0; i < plan->slot_count; i++) {
        const smi_slot *slot = &plan->slots[i];
        if (slot->space != SMI_SPACE_WORKSPACE)
            continue;
        bounds[count++] = slot->offset;
        bounds[count++] = slot->offset + slot->bytes;
    }
    qsort(bounds, count, sizeof *bounds, compare_offsets);
    for (size_t i = 0; i < count; i++)
        if (i == 0 || bounds[i] != bounds[map->bound_count - 1])
            bounds[map->bound_count++] = bounds[i];
    map->run_starts[0] = 1;
    return SM_OK;
}

void smi_workspace_map_free(smi_workspace_map *map) {
    smi_free(map->bounds);
    smi_free(map->run_starts);
    smi_free(map->owners);
    smi_free(map->displaced);
}

static uint64_t bit_of(size_t piece) {
    return UINT64_C(1) << piece % 64;
}

/* The first piece of the run that holds `piece`. */
static size_t run_of(const smi_workspace_map *map, size_t piece) {
    size_t word = piece / 64;
    uint64_t bits = map->run_starts[word] & (bit_of(piece) | (bit_of(piece) - 1));
    while (!bits)
        bits = map->run_starts[--word];
    return 64 * word + 63 - (size_t)__builtin_clzll(bits);
}

/* Starts a run at one of the bounds, and returns its piece. */
static size_t start_run(smi_workspace_map *map, size_t offset) {
    const size_t *bound =
        bsearch(&offset, map->bounds, map->bound_count, sizeof offset, compare_offsets);
    size_t piece = (size_t)(bound - map->bounds);
    map->owners[piece] = map->owners[run_of(map, piece)];
    map->run_starts[piece / 64] |= bit_of(piece);
    return piece;
}

size_t smi_workspace_map_assign(smi_workspace_map *map, uint32_t slot) {
    const smi_slot *own = &map->plan->slots[slot];
    size_t first = start_run(map, own->offset);
    size_t count = 0;
    for (size_t piece = start_run(map, own->offset + own->bytes); piece > first;) {
        piece = run_of(map, piece - 1);
        if (map->owners[piece])
            map->displaced[count++] = map->owners[piece] - 1;
        map->run_starts[piece / 64] &= ~bit_of(piece);
    }
    map->run_starts[first / 64] |= bit_of(first);
    map->owners[first] = slot + 1;
    return count;
}
