/* The pacer finds the steps of a loop that does not mark them. It only says when an automatic cut
 * is due. The next op or read makes it, unless a mark comes first.
 *
 * A program that marks must get the cuts that it asks for, so the pacer waits for evidence:
 *
 * - Updates. A *round* is the assignments to watched tensors that follow a gradient, or one step of
 *   an optimizer. A tensor that is updated in a third round since the mark shows a loop, as does a
 *   second if each has had an early read. From then on a cut is due at the assignment that ended
 *   the round before.
 * - Gradients. In `w = w - rate * grad(f)(w)` nothing watched is assigned, but each gradient is
 *   taken at new inputs, computed from the one before. From the third, a cut is due at each.
 * - Size. A cut would free many nodes or much data. It waits for the run of ops that the last such
 *   cut came after, so that every graph is the same whole number of turns.
 *
 * What a marked step held is taken as normal for the next, and a mark right after a tensor was set
 * up is a sign of more to come. The pacer counts calls and never time, so the cuts are the same in
 * every run. Everything here needs the device's lock.
 */
#ifndef SMI_DEVICE_ARENA_TRACE_PACER_H
#define SMI_DEVICE_ARENA_TRACE_PACER_H

#include "device_arena/trace/backlog.h"

/* What has been seen since the mark. */
typedef struct {
    uint32_t read_rounds;       /* that have had an early read */
    uint32_t chained_gradients; /* since the last update */
    uint32_t longest_chain;
    uint64_t chain_key;   /* tells one loop's chain from another's */
    uint32_t setup_round; /* the only round of the step before, if that took no gradient; or 0 */
    bool has_gradient, has_updates, follows_updates, has_cut_update;
    uint64_t first_serial;
    int64_t bytes;
    uint64_t anchor; /* the hash of the ops before the last cut for size, or 0 */
} smi_pacer_step;

/* What has been seen since the last cut. */
typedef struct {
    int64_t node_allowance;
    int64_t transfers, bytes; /* the bytes only since the backlog was last measured */
    bool has_gradient;
    bool is_large; /* and so each op is looked at */
    uint64_t recent_ops;
    size_t ops_watched;
} smi_pacer_span;

typedef struct {
    bool is_due;
    bool is_cut;        /* already, so that only the sync is due */
    size_t watch_above; /* a count of held nodes, past which an op is looked at */
    smi_handles *handles;
    smi_pacer_step step;
    smi_pacer_span span;

    uint32_t round, last_read_round;
    uint64_t last_updated, loss;   /* the ids of tensors, which may have ended */
    smi_serial_range gradients[2]; /* the nodes of the last two, the latest first */

    /* Learnt from marked steps. */
    uint32_t marked_chain;
    uint64_t marked_chain_key;
    int64_t node_allowance, byte_allowance;
} smi_pacer;

/* One reverse pass, which has just made the nodes that come after `serial_before`. */
typedef struct {
    uint64_t serial_before;
    uint64_t output_id; /* of its first output */
    smi_node *output;
    const smi_node *leaf; /* of its first input; NULL if another tensor's gradient may follow */
} smi_pacer_gradient;

void smi_pacer_open(smi_pacer *pacer, smi_handles *handles);

/* An op's result, while more than `watch_above` nodes are held. */
void smi_pacer_note_op(smi_pacer *pacer, const smi_node *result);

/* Data has come from the host, or an early read has computed some. */
void smi_pacer_note_upload(smi_pacer *pacer, size_t bytes);
void smi_pacer_note_read(smi_pacer *pacer, size_t bytes);

void smi_pacer_note_gradient(smi_pacer *pacer, const smi_pacer_gradient *gradient);

/* A tensor has been watched, or given to an optimizer. */
static inline void smi_pacer_note_setup(const smi_pacer *pacer, smi_handle *handle) {
    if (handle->pace.rounds == 0)
        handle->last_round = pacer->round;
}

/* An assignment to a watched tensor; or an optimizer's step, with the tensor that leads it. */
void smi_pacer_note_update(smi_pacer *pacer, smi_handle *handle, bool by_optimizer);

/* Once a loop's updates are being cut, each is cut at once, as by a mark written there. Its graph
 * then does not depend on which variables the loop still holds at its next op or read. */
static inline bool smi_pacer_cuts_at_once(const smi_pacer *pacer) {
    return pacer->is_due && !pacer->is_cut && pacer->step.has_cut_update;
}

/* The last gradient's loss, if the program can still read it; or NULL. */
smi_node *smi_pacer_loss(const smi_pacer *pacer);

/* The cut that was due has been synced, or is not wanted. */
void smi_pacer_note_cut(smi_pacer *pacer);
void smi_pacer_note_mark(smi_pacer *pacer);

#endif
