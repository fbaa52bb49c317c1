/* The memory plan: an offset in one block for each intermediate, by best fit.
 *
 * Placing them as they come to life takes time linear in their number. Placing the largest first
 * packs better but is quadratic, so it is tried as well on plans of ordinary size.
 */
#include "lower/compiler/commands/passes.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* Beyond this many holes the smallest is given up, which bounds the search for a fit. */
    MAX_HOLES = 256,
    /* Placing this many by size takes a few milliseconds. Beyond a quarter of them it costs more
     * than any other pass, and is tried only if holes have wasted one byte in `LEAST_WASTE`. */
    MAX_BLOCKS_BY_SIZE = 2048,
    LEAST_WASTE = 8,
};

typedef struct {
    uint32_t slot;
    smi_lifetime lifetime;
    size_t offset, bytes;
} block;

typedef struct {
    size_t start, end;
} hole;

/* Holes are in order of address. Everything from `top` up is free. */
typedef struct {
    hole holes[MAX_HOLES + 1];
    size_t hole_count, top, peak;
    size_t live, most_live; /* bytes; no packing can do with less than the second */
} heap;

static void remove_hole(heap *space, size_t at) {
    memmove(space->holes + at, space->holes + at + 1, (--space->hole_count - at) * sizeof(hole));
}

/* The smallest hole of at least `bytes`, or the number of holes. */
static size_t best_hole(const heap *space, size_t bytes) {
    size_t best = space->hole_count;
    size_t best_bytes = SIZE_MAX;
    for (size_t at = 0; at < space->hole_count; at++) {
        size_t own = space->holes[at].end - space->holes[at].start;
        if (own >= bytes && own < best_bytes) {
            best = at;
            best_bytes = own;
        }
    }
    return best;
}

static size_t take(heap *space, size_t bytes) {
    size_t at = best_hole(space, bytes);
    size_t *start = at < space->hole_count ? &space->holes[at].start : &space->top;
    size_t offset = *start;
    *start += bytes;
    if (at < space->hole_count && *start == space->holes[at].end)
        remove_hole(space, at);
    space->peak = SMI_MAX(space->peak, space->top);
    space->live += bytes;
    space->most_live = SMI_MAX(space->most_live, space->live);
    return offset;
}

static void give_back(heap *space, hole freed) {
    space->live -= freed.end - freed.start;
    size_t at = 0;
    while (at < space->hole_count && space->holes[at].end < freed.start)
        at++;
    while (at < space->hole_count && space->holes[at].start <= freed.end) {
        freed.start = SMI_MIN(freed.start, space->holes[at].start);
        freed.end = SMI_MAX(freed.end, space->holes[at].end);
        remove_hole(space, at);
    }
    if (freed.end == space->top) {
        space->top = freed.start;
        return;
    }
    memmove(space->holes + at + 1, space->holes + at, (space->hole_count++ - at) * sizeof(hole));
    space->holes[at] = freed;
    if (space->hole_count > MAX_HOLES)
        remove_hole(space, best_hole(space, 0));
}

/* Sets the size of the workspace, and returns how much of that is lost to holes. */
static size_t pack_in_order(smi_plan *plan, const smi_lifetime *lifetimes, size_t alignment) {
    heap space = {0};
    for (uint32_t number = 0; number < plan->command_count; number++) {
        const smi_command *command = &plan->commands[number];
        for (uint32_t i = 0; i < command->argument_count; i++) {
            smi_slot *slot = &plan->slots[command->arguments[i].slot];
            if (slot->space == SMI_SPACE_WORKSPACE &&
                lifetimes[command->arguments[i].slot].first == number)
                slot->offset = take(&space, smi_round_up(slot->bytes, alignment));
        }
        for (uint32_t i = 0; i < command->argument_count; i++) {
            const smi_slot *slot = &plan->slots[command->arguments[i].slot];
            if (slot->space == SMI_SPACE_WORKSPACE &&
                lifetimes[command->arguments[i].slot].last == number)
                give_back(&space, (hole){slot->offset,
                                         slot->offset + smi_round_up(slot->bytes, alignment)});
        }
    }
    plan->workspace_bytes = space.peak;
    return space.peak - space.most_live;
}

static int larger_first(const void *left, const void *right) {
    const block *a = left;
    const block *b = right;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    if (a->lifetime.first != b->lifetime.first)
        return a->lifetime.first < b->lifetime.first ? -1 : 1;
    return a->slot < b->slot ? -1 : 1;
}

/* The tightest gap among the placed blocks that live when `own` does. They are in address order. */
static size_t find_gap(const block *placed, size_t count, const block *own) {
    size_t free_from = 0;
    size_t best = 0;
    size_t best_bytes = SIZE_MAX;
    for (const block *other = placed; other < placed + count; other++) {
        if (other->lifetime.last < own->lifetime.first ||
            other->lifetime.first > own->lifetime.last)
            continue;
        if (other->offset >= free_from + own->bytes && other->offset - free_from < best_bytes) {
            best = free_from;
            best_bytes = other->offset - free_from;
        }
        free_from = SMI_MAX(free_from, other->offset + other->bytes);
    }
    return best_bytes == SIZE_MAX ? free_from : best;
}

static size_t pack_by_size(block *blocks, size_t count) {
    qsort(blocks, count, sizeof *blocks, larger_first);
    size_t peak = 0;
    for (size_t placed = 0; placed < count; placed++) {
        block own = blocks[placed];
        own.offset = find_gap(blocks, placed, &own);
        peak = SMI_MAX(peak, own.offset + own.bytes);
        size_t at = placed;
        for (; at > 0 && blocks[at - 1].offset > own.offset; at--)
            blocks[at] = blocks[at - 1];
        blocks[at] = own;
    }
    return peak;
}

static sm_status pack(smi_plan *plan, const smi_lifetime *lifetimes, block *blocks,
                      size_t alignment) {
    size_t count = 0;
    size_t total = 0;
    for (uint32_t slot = 0; slot < plan->slot_count; slot++) {
        if (plan->slots[slot].space != SMI_SPACE_WORKSPACE)
            continue;
        size_t bytes = smi_round_up(plan->slots[slot].bytes, alignment);
        blocks[count++] = (block){slot, lifetimes[slot], 0, bytes};
        if (__builtin_add_overflow(total, bytes, &total))
            return smi_fail(SM_ERROR_MEMORY, "the graph's intermediates exceed any memory");
    }
    size_t waste = pack_in_order(plan, lifetimes, alignment);
    size_t tolerated = count > MAX_BLOCKS_BY_SIZE / 4 ? plan->workspace_bytes / LEAST_WASTE : 0;
    if (count > MAX_BLOCKS_BY_SIZE || waste <= tolerated)
        return SM_OK;
    size_t peak = pack_by_size(blocks, count);
    if (peak < plan->workspace_bytes) {
        plan->workspace_bytes = peak;
        for (size_t i = 0; i < count; i++)
            plan->slots[blocks[i].slot].offset = blocks[i].offset;
    }
    return SM_OK;
}

sm_status smi_plan_pack(smi_plan *plan, size_t alignment) {
    smi_lifetime *lifetimes = smi_plan_lifetimes(plan);
    block *blocks = smi_allocate(plan->slot_count, sizeof *blocks);
    sm_status status =
        lifetimes && blocks ? pack(plan, lifetimes, blocks, alignment) : SM_ERROR_MEMORY;
    smi_free(lifetimes);
    smi_free(blocks);
    return status;
}
