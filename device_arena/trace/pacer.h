/* The pacer finds the steps of a loop that does not mark them. It only says when an automatic cut
 * is due; the next op or read makes it, by when the loop's body has let go of its intermediates.
 *
 * A program that marks must get the cuts that it asks for, so the pacer waits for evidence:
 *
 * - Updates. A *round* is the assignments to watched tensors that follow a gradient, or one step of
 *   an optimizer. A tensor that is updated in a third round since the mark shows a loop, as does a
 * second if each has had an early read. From then on a cut is due at the assignment that ended the
 * round before.
 * - Gradients. In `w = w - rate * grad(f)(w)` nothing watched is assigned, but each gradient's
 *   history leads into the one before. After the third, a cut is due at every gradient.
 * - Size. Untracked work, or the data that it holds, has grown large. The cut waits for the run of
 *   ops that the last such cut came after, so that every graph is the same whole number of turns.
 *
 * What a marked step held is taken as normal for the next. The pacer counts calls and never time,
 * so the cuts are the same in every run. Everything here needs the device's lock.
 */
#ifndef SMI_DEVICE_ARENA_TRACE_PACER_H
#define SMI_DEVICE_ARENA_TRACE_PACER_H

#include "device_arena/trace/handles.h"

typedef struct {
    bool is_due;
    size_t watch_above; /* a count of held nodes, past which each op is looked at */
    smi_handles *handles;

    uint32_t round;
    uint32_t marked_rounds;                /* in the last marked step that had any; 0 before that */
    uint32_t read_rounds, last_read_round; /* how many since the mark have had an early read */
    uint32_t most_rounds; /* of one tensor since the mark, or of a chain of gradients */
    uint32_t chained_gradients;
    uint64_t last_updated;        /* the id of a tensor */
    uint64_t gradient_serials[2]; /* the last node made by the gradient before last, and the last */
    bool follows_updates, follows_gradients;

    size_t node_allowance, nodes_at_cut, live_at_cut;
    uint64_t serial_at_mark;
    int64_t byte_allowance, uploaded_bytes, step_uploaded_bytes, uploads;
    uint64_t recent_ops, anchor; /* hashes of the latest ops: now, and at the last cut for size */
    size_t ops_watched;
} smi_pacer;

void smi_pacer_open(smi_pacer *pacer, smi_handles *handles);

/* An op's result, while more than `watch_above` nodes are held. */
void smi_pacer_note_op(smi_pacer *pacer, const smi_node *result);
void smi_pacer_note_read(smi_pacer *pacer);
void smi_pacer_note_upload(smi_pacer *pacer, size_t bytes);

/* `carried` is the serial of the newest leaf of an earlier gradient that this one's history led
 * to, or 0. */
void smi_pacer_note_gradient(smi_pacer *pacer, uint64_t carried);

/* An assignment to a watched tensor; or an optimizer's step, with one of the tensors it changes. */
void smi_pacer_note_update(smi_pacer *pacer, smi_handle *handle, bool by_optimizer);

void smi_pacer_note_cut(smi_pacer *pacer);
void smi_pacer_note_mark(smi_pacer *pacer);

#endif
