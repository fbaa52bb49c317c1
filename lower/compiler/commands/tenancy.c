/* An interval map over the workspace. A move adds at most two runs and removes those it covers. */
#include "lower/compiler/commands/tenancy.h"

#include <stdlib.h>

static int compare_cuts(const void *left, const void *right) {
    size_t a = *(const size_t *)left;
    size_t b = *(const size_t *)right;
    return (a > b) - (a < b);
}

sm_status smi_tenancy_begin(smi_tenancy *tenancy, const smi_plan *plan) {
    size_t capacity = 2 * (size_t)plan->slot_count;
    *tenancy = (smi_tenancy){.plan = plan};
    size_t *cuts = tenancy->cuts = smi_allocate(capacity, sizeof *cuts);
    tenancy->run_starts = smi_allocate_zeroed(capacity / 64 + 1, sizeof *tenancy->run_starts);
    tenancy->tenants = smi_allocate_zeroed(capacity, sizeof *tenancy->tenants);
    tenancy->evicted = smi_allocate(capacity, sizeof *tenancy->evicted);
    if (!cuts || !tenancy->run_starts || !tenancy->tenants || !tenancy->evicted)
        return SM_ERROR_MEMORY;
    size_t count = 0;
    for (size_t i = 0; i < plan->slot_count; i++) {
        const smi_slot *slot = &plan->slots[i];
        if (slot->space != SMI_SPACE_WORKSPACE)
            continue;
        cuts[count++] = slot->offset;
        cuts[count++] = slot->offset + slot->bytes;
    }
    qsort(cuts, count, sizeof *cuts, compare_cuts);
    for (size_t i = 0; i < count; i++)
        if (i == 0 || cuts[i] != cuts[tenancy->cut_count - 1])
            cuts[tenancy->cut_count++] = cuts[i];
    tenancy->run_starts[0] = 1;
    return SM_OK;
}

void smi_tenancy_free(smi_tenancy *tenancy) {
    smi_free(tenancy->cuts);
    smi_free(tenancy->run_starts);
    smi_free(tenancy->tenants);
    smi_free(tenancy->evicted);
}

static uint64_t bit_of(size_t piece) {
    return UINT64_C(1) << piece % 64;
}

/* The first piece of the run that holds `piece`. */
static size_t run_of(const smi_tenancy *tenancy, size_t piece) {
    size_t word = piece / 64;
    uint64_t bits = tenancy->run_starts[word] & (bit_of(piece) | (bit_of(piece) - 1));
    while (!bits)
        bits = tenancy->run_starts[--word];
    return 64 * word + 63 - (size_t)__builtin_clzll(bits);
}

/* Starts a run at a cut, and returns its piece. */
static size_t start_run(smi_tenancy *tenancy, size_t offset) {
    const size_t *cut =
        bsearch(&offset, tenancy->cuts, tenancy->cut_count, sizeof offset, compare_cuts);
    size_t piece = (size_t)(cut - tenancy->cuts);
    tenancy->tenants[piece] = tenancy->tenants[run_of(tenancy, piece)];
    tenancy->run_starts[piece / 64] |= bit_of(piece);
    return piece;
}

size_t smi_tenancy_move_in(smi_tenancy *tenancy, uint32_t slot) {
    const smi_slot *own = &tenancy->plan->slots[slot];
    size_t first = start_run(tenancy, own->offset);
    size_t count = 0;
    for (size_t piece = start_run(tenancy, own->offset + own->bytes); piece > first;) {
        piece = run_of(tenancy, piece - 1);
        if (tenancy->tenants[piece])
            tenancy->evicted[count++] = tenancy->tenants[piece] - 1;
        tenancy->run_starts[piece / 64] &= ~bit_of(piece);
    }
    tenancy->run_starts[first / 64] |= bit_of(first);
    tenancy->tenants[first] = slot + 1;
    return count;
}
