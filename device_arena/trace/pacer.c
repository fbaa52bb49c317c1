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
    /* Gradients with no update yet are likely to be the micro-batches of one step. */
    ACCUMULATING_FACTOR = 4,
    /* Once a loop has shown itself, its graphs may as well be quick to compile. */
    LOOP_NODES = 1 << 14,
    /* Making parameters is wide and not long: so many nodes for each, in chains no longer. */
    NODES_OF_PARAMETER = 64,
    DEPTH_OF_PARAMETER = 256,
    /* Converting parameters as they are loaded may shrink them by this factor. */
    MOST_NARROWING = 2,
    /* Each op shifts the hash of recent ops by two bits, so it covers this many. */
    HASHED_OPS = 32,
};

static const int64_t usual_bytes = (int64_t)SMI_AUTOMATIC_CUT_MEBIBYTES << 20;

/* ---- Size ---- */

/* Measuring takes time in proportion to what is held, and so gets rarer as that grows. */
static size_t next_measurement(const smi_pacer *pacer) {
    size_t held = pacer->handles->nodes->node_count;
    return held + SMI_MAX((size_t)pacer->span.node_allowance, pacer->step.anchor ? 0 : held / 2);
}

static void begin_span(smi_pacer *pacer, int64_t node_allowance) {
    pacer->span = (smi_pacer_span){.node_allowance = node_allowance};
    pacer->watch_above = next_measurement(pacer);
}

/* An allowance is for all that has been traced or taken in, of which a cut must free half. */
static bool is_worth_a_cut(const smi_pacer *pacer, smi_backlog backlog) {
    int64_t factor = pacer->span.has_gradient && !pacer->step.anchor ? ACCUMULATING_FACTOR : 1;
    bool is_long =
        backlog.depth > DEPTH_OF_PARAMETER || backlog.nodes > NODES_OF_PARAMETER * backlog.results;
    if (is_long && backlog.nodes > factor * pacer->span.node_allowance / 2)
        return true;
    return pacer->span.transfers >= SMI_MANY_UNMARKED_TRANSFERS &&
           (backlog.bytes - factor * pacer->byte_allowance / 2) / MOST_NARROWING >
               backlog.result_bytes;
}

static void measure(smi_pacer *pacer) {
    smi_backlog backlog = smi_backlog_measure(pacer->handles);
    pacer->span.is_large = is_worth_a_cut(pacer, backlog);
    pacer->span.bytes = 0;
    pacer->watch_above =
        pacer->span.is_large ? 0 : next_measurement(pacer) + (size_t)backlog.pinned_nodes / 2;
}

static void note_data(smi_pacer *pacer, size_t bytes) {
    /* No sum can overflow then, and anything larger is over every allowance anyway. */
    int64_t counted = (int64_t)SMI_MIN(bytes, (size_t)(usual_bytes * 4 * MOST_LEARNT_FACTOR));
    pacer->step.bytes += counted;
    pacer->span.bytes += counted;
    if (++pacer->span.transfers >= SMI_MANY_UNMARKED_TRANSFERS &&
        pacer->span.bytes > pacer->byte_allowance)
        pacer->watch_above = 0;
}

void smi_pacer_note_upload(smi_pacer *pacer, size_t bytes) {
    note_data(pacer, bytes);
}

void smi_pacer_note_op(smi_pacer *pacer, const smi_node *result) {
    smi_pacer_span *span = &pacer->span;
    if (!span->is_large)
        measure(pacer);
    if (!span->is_large || pacer->is_due)
        return;
    span->recent_ops = (span->recent_ops << 2) + smi_node_mix(0, result);
    if (++span->ops_watched < HASHED_OPS)
        return;
    /* The anchor may be from another loop, and never come again. */
    bool has_waited = span->ops_watched > LOOP_NODES || span->bytes > pacer->byte_allowance;
    if (pacer->step.anchor == 0 || span->recent_ops == pacer->step.anchor || has_waited) {
        pacer->step.anchor = span->recent_ops;
        pacer->is_due = true;
    }
}

/* ---- Rounds ---- */

/* How many rounds are not cut, where the last marked step had `marked`. A loop that reads in every
 * round gets one fewer, since speculation needs a turn to settle too. */
static uint32_t patience(const smi_pacer *pacer, uint32_t marked) {
    bool always_reads = pacer->step.read_rounds >= LEAST_PATIENCE;
    return marked > MOST_PATIENCE ? 0 : SMI_MAX(marked, (uint32_t)(LEAST_PATIENCE - always_reads));
}

void smi_pacer_note_read(smi_pacer *pacer, size_t bytes) {
    pacer->step.read_rounds += pacer->last_read_round != pacer->round;
    pacer->last_read_round = pacer->round;
    pacer->watch_above = SMI_MIN(pacer->watch_above, next_measurement(pacer));
    note_data(pacer, bytes);
}

static void end_round(smi_pacer *pacer) {
    smi_handle *last = smi_handle_find(pacer->handles, pacer->last_updated);
    if (last)
        last->pace.ends_round = true;
    pacer->last_updated = 0;
    pacer->round++;
}

/* Nested gradients also use each other's results, but the outer one's inputs are the older. */
static bool continues(smi_pacer *pacer, const smi_pacer_gradient *gradient,
                      smi_serial_range earlier) {
    return gradient->leaf && earlier.last > pacer->step.first_serial &&
           gradient->leaf->serial > earlier.last &&
           smi_backlog_descends(pacer->handles->nodes, gradient->output, earlier);
}

static void lengthen_chain(smi_pacer *pacer, const smi_pacer_gradient *gradient) {
    smi_pacer_step *step = &pacer->step;
    uint64_t nodes = pacer->handles->nodes->last_serial - gradient->serial_before;
    if (step->longest_chain == 0)
        step->chain_key = smi_node_mix(nodes, gradient->leaf);
    step->chained_gradients += step->chained_gradients < MOST_PATIENCE;
    uint32_t length = step->chained_gradients + 1;
    uint32_t marked = step->chain_key == pacer->marked_chain_key ? pacer->marked_chain : 0;
    step->longest_chain = SMI_MAX(step->longest_chain, length);
    pacer->is_due |= length > patience(pacer, marked);
}

void smi_pacer_note_gradient(smi_pacer *pacer, const smi_pacer_gradient *gradient) {
    end_round(pacer);
    /* Two models may take turns. */
    if (continues(pacer, gradient, pacer->gradients[0]) ||
        continues(pacer, gradient, pacer->gradients[1]))
        lengthen_chain(pacer, gradient);
    pacer->gradients[1] = pacer->gradients[0];
    pacer->gradients[0] =
        (smi_serial_range){gradient->serial_before, pacer->handles->nodes->last_serial};
    pacer->loss = gradient->output_id;
    pacer->step.has_gradient = pacer->span.has_gradient = true;
}

/* Whether an optimizer's parameters are in use and it has yet to step, as a generator's has while
 * its critic takes several. The loop's turn is then not over. */
static bool awaits_optimizer(smi_pacer *pacer) {
    for (const smi_handle *live = NULL; (live = smi_handle_next_live(pacer->handles, live));)
        if (live->pace.leads_optimizer && live->pace.rounds == 0 &&
            live->used_serial == live->node->serial && live->node->flags & SMI_NODE_USED)
            return true;
    return false;
}

static void count_round(smi_pacer *pacer, smi_handle *handle) {
    smi_handle_pace *pace = &handle->pace;
    if (pacer->step.setup_round && handle->last_round == pacer->step.setup_round)
        pace->marked_rounds = MOST_PATIENCE;
    handle->last_round = pacer->round;
    pace->rounds += pace->rounds <= MOST_PATIENCE;
    pacer->step.has_updates = true;
    if (!pacer->step.follows_updates && pace->rounds > patience(pacer, pace->marked_rounds))
        pacer->step.follows_updates =
            pace->rounds > MOST_PATIENCE || (pacer->last_updated == 0 && !awaits_optimizer(pacer));
    /* However large the work up to an update is, rounds decide when it is cut. */
    if (!pacer->is_due)
        begin_span(pacer, pacer->node_allowance);
}

void smi_pacer_note_update(smi_pacer *pacer, smi_handle *handle, bool by_optimizer) {
    if (!by_optimizer && !pacer->step.has_gradient && !pacer->step.has_updates) {
        smi_pacer_note_setup(pacer, handle); /* as when weights are loaded */
        return;
    }
    if (by_optimizer && handle->last_round == pacer->round)
        end_round(pacer);
    if (handle->last_round != pacer->round)
        count_round(pacer, handle);
    smi_handle *before = smi_handle_find(pacer->handles, pacer->last_updated);
    if (before && before != handle)
        before->pace.ends_round = false;
    pacer->last_updated = smi_handle_id(pacer->handles, handle);
    pacer->step.chained_gradients = 0;
    pacer->gradients[0] = pacer->gradients[1] = (smi_serial_range){0};
    if (pacer->step.follows_updates && handle->pace.ends_round) {
        pacer->is_due = true;
        pacer->is_cut = false;
    }
}

smi_node *smi_pacer_loss(const smi_pacer *pacer) {
    const smi_handle *loss = smi_handle_find(pacer->handles, pacer->loss);
    return loss && smi_node_size(loss->node) == 1 ? loss->node : NULL;
}

/* ---- Cuts ---- */

void smi_pacer_open(smi_pacer *pacer, smi_handles *handles) {
    *pacer = (smi_pacer){.handles = handles,
                         .round = 1,
                         .node_allowance = SMI_AUTOMATIC_CUT_NODES,
                         .byte_allowance = usual_bytes};
    begin_span(pacer, pacer->node_allowance);
}

void smi_pacer_note_cut(smi_pacer *pacer) {
    pacer->is_due = pacer->is_cut = false;
    pacer->step.has_cut_update = pacer->step.follows_updates;
    pacer->loss = 0;
    begin_span(pacer, pacer->span.is_large ? LOOP_NODES : pacer->node_allowance);
}

static int64_t learn_allowance(int64_t usual, int64_t step_total) {
    return step_total <= MOST_LEARNT_FACTOR * usual ? SMI_MAX(usual, 2 * step_total) : usual;
}

/* Each tensor learns for itself, so that one model's loop tells nothing about the next model's. */
static void learn_rounds(smi_handles *handles) {
    for (smi_handle *live = NULL; (live = smi_handle_next_live(handles, live));) {
        if (live->pace.rounds > 0)
            live->pace.marked_rounds = live->pace.rounds;
        live->pace.rounds = 0;
    }
}

void smi_pacer_note_mark(smi_pacer *pacer) {
    const smi_pacer_step *step = &pacer->step;
    uint64_t serial = pacer->handles->nodes->last_serial;
    uint32_t setup_round = step->has_gradient || step->has_updates ? 0 : pacer->round;
    end_round(pacer);
    if (step->has_updates)
        learn_rounds(pacer->handles);
    if (step->longest_chain > 0) {
        pacer->marked_chain = step->longest_chain;
        pacer->marked_chain_key = step->chain_key;
    }
    pacer->node_allowance =
        learn_allowance(SMI_AUTOMATIC_CUT_NODES, (int64_t)(serial - step->first_serial));
    pacer->byte_allowance = learn_allowance(usual_bytes, step->bytes);
    pacer->step = (smi_pacer_step){.setup_round = setup_round, .first_serial = serial};
    pacer->is_due = pacer->is_cut = false;
    pacer->loss = 0;
    begin_span(pacer, pacer->node_allowance);
}
