/* Deciding when an automatic cut is due. */
#include "device_arena/trace/pacer.h"

#include "base/limits.h"

enum {
    /* Rounds that are not cut. The steady graph then compiles in the loop's fifth turn. */
    LEAST_PATIENCE = 2,
    /* A marked step with more rounds than this, or this many times the usual allowances, is taken
     * for an epoch, and says nothing of the next. */
    MOST_PATIENCE = 16,
    MOST_LEARNT_FACTOR = 8,
    /* Once a loop has shown itself, its graphs may as well be quick to compile. */
    LOOP_NODES = 1 << 14,
    /* Making parameters is wide and not long: each live tensor excuses this many nodes. */
    NODES_OF_LIVE_TENSOR = 64,
    /* Each op shifts the hash of recent ops by two bits, so it covers this many. */
    HASHED_OPS = 32,
};

static size_t nodes_held(const smi_pacer *pacer) {
    return pacer->handles->nodes->node_count;
}

static void watch_from(smi_pacer *pacer, size_t node_count) {
    pacer->watch_above = node_count;
    pacer->recent_ops = pacer->ops_watched = 0;
}

static void start_counting(smi_pacer *pacer, size_t node_allowance) {
    pacer->is_due = false;
    pacer->nodes_at_cut = nodes_held(pacer);
    pacer->live_at_cut = pacer->handles->live_count;
    pacer->uploaded_bytes = pacer->uploads = 0;
    watch_from(pacer, pacer->nodes_at_cut + node_allowance);
}

void smi_pacer_open(smi_pacer *pacer, smi_handles *handles) {
    *pacer = (smi_pacer){.handles = handles,
                         .round = 1,
                         .node_allowance = SMI_AUTOMATIC_CUT_NODES,
                         .byte_allowance = (int64_t)SMI_AUTOMATIC_CUT_MEBIBYTES << 20};
    start_counting(pacer, pacer->node_allowance);
}

/* ---- Size ---- */

static size_t new_live_tensors(const smi_pacer *pacer) {
    return pacer->handles->live_count - SMI_MIN(pacer->live_at_cut, pacer->handles->live_count);
}

/* Most of the uploads are held by pending work alone, and there are many bytes of them. */
static bool holds_much_data(const smi_pacer *pacer) {
    return pacer->uploaded_bytes > pacer->byte_allowance &&
           pacer->uploads >= SMI_MANY_UNMARKED_TRANSFERS + 2 * (int64_t)new_live_tensors(pacer);
}

void smi_pacer_note_upload(smi_pacer *pacer, size_t bytes) {
    pacer->uploads++;
    pacer->uploaded_bytes += (int64_t)bytes;
    pacer->step_uploaded_bytes += (int64_t)bytes;
    if (holds_much_data(pacer))
        pacer->watch_above = 0;
}

void smi_pacer_note_op(smi_pacer *pacer, const smi_node *result) {
    /* A gradient may still need tracked work, so a cut would free none of it. */
    if (result->flags & SMI_NODE_TRACKED) {
        pacer->uploaded_bytes = pacer->uploads = 0;
        watch_from(pacer, nodes_held(pacer) + LOOP_NODES);
        return;
    }
    size_t excused = pacer->nodes_at_cut + NODES_OF_LIVE_TENSOR * new_live_tensors(pacer);
    if (nodes_held(pacer) < excused && !holds_much_data(pacer)) {
        watch_from(pacer, excused);
        return;
    }
    pacer->recent_ops = (pacer->recent_ops << 2) + smi_node_mix(0, result);
    if (++pacer->ops_watched < HASHED_OPS)
        return;
    /* The anchor may be from another loop, and never come again. */
    bool has_waited =
        pacer->ops_watched > LOOP_NODES || pacer->uploaded_bytes / 2 > pacer->byte_allowance;
    if (pacer->anchor == 0 || pacer->recent_ops == pacer->anchor || has_waited) {
        pacer->anchor = pacer->recent_ops;
        pacer->is_due = true;
    }
}

/* ---- Rounds ---- */

/* A loop that reads in every round gets one fewer, since speculation needs a turn to settle too. */
static uint32_t patience(const smi_pacer *pacer) {
    bool always_reads = pacer->read_rounds >= LEAST_PATIENCE;
    return SMI_MAX(pacer->marked_rounds, (uint32_t)(LEAST_PATIENCE - always_reads));
}

void smi_pacer_note_read(smi_pacer *pacer) {
    pacer->read_rounds += pacer->last_read_round != pacer->round;
    pacer->last_read_round = pacer->round;
}

static void end_round(smi_pacer *pacer) {
    smi_handle *last = smi_handle_find(pacer->handles, pacer->last_updated);
    if (last)
        last->ends_round = true;
    pacer->last_updated = 0;
    pacer->round++;
}

void smi_pacer_note_gradient(smi_pacer *pacer, uint64_t carried) {
    end_round(pacer);
    if (carried > pacer->gradient_serials[0] || pacer->follows_gradients) {
        pacer->most_rounds = SMI_MAX(pacer->most_rounds, pacer->chained_gradients + 2);
        pacer->follows_gradients |= pacer->chained_gradients + 2 > patience(pacer);
        pacer->chained_gradients += pacer->chained_gradients <= MOST_PATIENCE;
    }
    pacer->is_due |= pacer->follows_gradients;
    pacer->gradient_serials[0] = pacer->gradient_serials[1];
    pacer->gradient_serials[1] = pacer->handles->nodes->last_serial;
}

void smi_pacer_note_update(smi_pacer *pacer, smi_handle *handle, bool by_optimizer) {
    if (by_optimizer && handle->last_round == pacer->round)
        end_round(pacer);
    if (handle->last_round != pacer->round) {
        handle->last_round = pacer->round;
        handle->rounds += handle->rounds <= MOST_PATIENCE;
        pacer->most_rounds = SMI_MAX(pacer->most_rounds, handle->rounds);
        pacer->follows_updates |= handle->rounds > patience(pacer);
    }
    smi_handle *before = smi_handle_find(pacer->handles, pacer->last_updated);
    if (before && before != handle)
        before->ends_round = false;
    pacer->last_updated = smi_handle_id(pacer->handles, handle);
    pacer->follows_gradients = false;
    pacer->chained_gradients = 0;
    pacer->is_due |= pacer->follows_updates && handle->ends_round;
}

/* ---- Cuts ---- */

void smi_pacer_note_cut(smi_pacer *pacer) {
    bool was_for_size = pacer->ops_watched >= HASHED_OPS;
    start_counting(pacer, was_for_size ? LOOP_NODES : pacer->node_allowance);
}

static int64_t learn_allowance(int64_t usual, int64_t step_total) {
    return step_total <= MOST_LEARNT_FACTOR * usual ? SMI_MAX(usual, 2 * step_total) : usual;
}

void smi_pacer_note_mark(smi_pacer *pacer) {
    smi_handles *handles = pacer->handles;
    if (pacer->most_rounds <= MOST_PATIENCE)
        pacer->follows_updates = pacer->follows_gradients = false;
    if (pacer->most_rounds > 0 && pacer->most_rounds <= MOST_PATIENCE)
        pacer->marked_rounds = pacer->most_rounds;
    for (smi_handle *live = NULL;
         pacer->most_rounds > 0 && (live = smi_handle_next_live(handles, live));)
        live->rounds = 0;
    pacer->most_rounds = pacer->chained_gradients = pacer->read_rounds = 0;

    int64_t nodes = (int64_t)(handles->nodes->last_serial - pacer->serial_at_mark);
    pacer->node_allowance = (size_t)learn_allowance(SMI_AUTOMATIC_CUT_NODES, nodes);
    pacer->byte_allowance =
        learn_allowance((int64_t)SMI_AUTOMATIC_CUT_MEBIBYTES << 20, pacer->step_uploaded_bytes);
    pacer->serial_at_mark = handles->nodes->last_serial;
    pacer->step_uploaded_bytes = 0;
    pacer->anchor = 0;
    start_counting(pacer, pacer->node_allowance);
}
