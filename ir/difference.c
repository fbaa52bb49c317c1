/* Puts the difference between two graphs into words, and measures how far apart they are. */
#include "ir/difference.h"

#include "ir/alignment.h"
#include "ir/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum {
    DISTANCE_BUCKETS = 1024, /* more than the distinct nodes of most steps, which repeat layers */
    /* A step at another batch size has changed every node, and must still be nearer than a step
     * that has a quarter more ops. */
    OP_DISTANCE = 8,
};

/* One node of one of the two graphs. */
typedef struct {
    smi_graph_node node;
    const smi_origin *origin;
} subject;

static subject subject_at(const smi_annotated_graph *side, uint32_t position) {
    return (subject){smi_graph_at(side->graph, position),
                     side->origins ? side->origins[position] : NULL};
}

/* " (scope at file:line)", or as much of it as is known. */
static void say_origin(smi_text *text, const smi_origin *origin) {
    if (!origin || (!*origin->scope && !*origin->file))
        return;
    smi_text_append(text, " (");
    smi_text_append_escaped(text, origin->scope);
    if (*origin->file) {
        smi_text_append(text, *origin->scope ? " at " : "at ");
        smi_text_append_escaped(text, origin->file);
        smi_text_format(text, ":%d", origin->line);
    }
    smi_text_append(text, ")");
}

static void say_name(smi_text *text, const char *lead, subject named) {
    smi_text_append(text, lead);
    smi_print_title(text, &named.node);
    say_origin(text, named.origin);
}

static void say_name_and_type(smi_text *text, const char *lead, subject named) {
    smi_text_append(text, lead);
    smi_print_title(text, &named.node);
    smi_text_format(text, " %s", smi_type_name(named.node.type).text);
    say_origin(text, named.origin);
}

static void say_outputs(smi_text *text, const smi_annotated_graph graphs[2],
                        const smi_change *change) {
    smi_side side = change->side;
    if (change->nodes[side] == SMI_NO_NODE) {
        smi_text_format(text, "other work is kept alive: the number of outputs was %u, now %u",
                        graphs[SMI_BEFORE].graph->output_count,
                        graphs[SMI_AFTER].graph->output_count);
        return;
    }
    uint32_t count = graphs[side].graph->output_count - graphs[!side].graph->output_count;
    const char *more = side == SMI_AFTER ? "more" : "fewer";
    if (count == 1)
        smi_text_format(text, "one %s tensor is kept alive: ", more);
    else
        smi_text_format(text, "%u %s tensors are kept alive, the first: ", count, more);
    say_name_and_type(text, "", subject_at(&graphs[side], change->nodes[side]));
}

static void say_wiring(smi_text *text, const smi_annotated_graph *later, const smi_change *change,
                       subject before, subject after) {
    if (change->user == SMI_NO_NODE) {
        smi_text_format(text, "output %u", change->slot);
    } else {
        smi_text_format(text, "operand %u", change->slot);
        say_name(text, " of ", subject_at(later, change->user));
    }
    say_name(text, " is wired differently: it was ", before);
    say_name(text, ", now ", after);
}

/* Constants can differ past the digits that are shown, or be two NaNs. */
static void say_bits_if_close(smi_text *text, const smi_graph_node *before,
                              const smi_graph_node *after) {
    uint64_t bits[] = {(uint64_t)before->attributes[0], (uint64_t)after->attributes[0]};
    double old = smi_bits_to_double(before->type.dtype, bits[0]);
    double new = smi_bits_to_double(after->type.dtype, bits[1]);
    if (isnan(old) ? isnan(new) : fabs(new - old) < 1e-6 * fabs(old))
        smi_text_format(text, " (its bits were 0x%" PRIx64 ", now 0x%" PRIx64 ")", bits[0],
                        bits[1]);
}

static void say_node_change(smi_text *text, const smi_annotated_graph graphs[2],
                            const smi_change *change) {
    subject before = subject_at(&graphs[SMI_BEFORE], change->nodes[SMI_BEFORE]);
    subject after = subject_at(&graphs[SMI_AFTER], change->nodes[SMI_AFTER]);
    /* Where the two are one node, the earlier trace may be the only one that knows its place. */
    subject both = {after.node, after.origin ? after.origin : before.origin};
    switch (change->kind) {
    case SMI_CHANGE_EXTRA_OP:
        if (change->side == SMI_AFTER)
            say_name_and_type(text, "an op was added: ", after);
        else
            say_name_and_type(text, "an op was removed: ", before);
        break;
    case SMI_CHANGE_OP:
        say_name(text,
                 before.node.operand_count && after.node.operand_count ? "an op changed: " : "",
                 before);
        say_name(text, " became ", after);
        break;
    case SMI_CHANGE_OPERAND_COUNT:
        say_name(text, "the number of operands of ", both);
        smi_text_format(text, " was %u, now %u", before.node.operand_count,
                        after.node.operand_count);
        break;
    case SMI_CHANGE_WIRING: say_wiring(text, &graphs[SMI_AFTER], change, before, after); break;
    case SMI_CHANGE_ATTRIBUTES:
        say_name(text, "", both);
        smi_text_append(text, after.node.op == SMI_OP_CONSTANT ? " was " : " had ");
        smi_print_settings(text, &before.node);
        smi_text_append(text, ", now ");
        smi_print_settings(text, &after.node);
        if (after.node.op == SMI_OP_CONSTANT)
            say_bits_if_close(text, &before.node, &after.node);
        break;
    case SMI_CHANGE_TYPE:
        say_name(text, "", both);
        smi_text_format(text, " was %s, now %s", smi_type_name(before.node.type).text,
                        smi_type_name(after.node.type).text);
        break;
    case SMI_CHANGE_BODY:
        say_name(text, "in the body of ", both);
        smi_text_append(text, ": ");
        break;
    case SMI_CHANGE_ORDER:
    case SMI_CHANGE_OUTPUTS: break;
    }
}

/* Says what differs at this level. If that is a body, it moves `graphs` there and returns true. */
static bool say_difference(smi_text *text, smi_annotated_graph graphs[2]) {
    smi_change change;
    if (smi_graphs_align(graphs, &change) != SM_OK) {
        text->failed = true;
        return false;
    }
    if (change.kind == SMI_CHANGE_ORDER)
        smi_text_append(text, "the work is the same, but its nodes or arguments are in another "
                              "order, or some are unused");
    else if (change.kind == SMI_CHANGE_OUTPUTS)
        say_outputs(text, graphs, &change);
    else
        say_node_change(text, graphs, &change);
    if (change.kind != SMI_CHANGE_BODY)
        return false;
    for (smi_side side = SMI_BEFORE; side <= SMI_AFTER; side++) {
        const smi_overlay_link *link = smi_annotated_link(&graphs[side], change.nodes[side]);
        graphs[side] = smi_annotated(&link->bodies[change.slot]->traced);
    }
    return true;
}

bool smi_graph_difference(smi_text *text, smi_annotated_graph before, smi_annotated_graph after) {
    if (smi_graph_equal(before.graph, after.graph))
        return false;
    smi_annotated_graph graphs[] = {before, after};
    while (say_difference(text, graphs))
        continue;
    return true;
}

/* How many more nodes of each kind one graph has than the other. */
typedef struct {
    int32_t by_op[SMI_OP_END], by_fingerprint[DISTANCE_BUCKETS];
} op_counts;

/* NOLINTNEXTLINE(misc-no-recursion): as deep as bodies may nest. */
static void count_nodes(op_counts *counts, const smi_graph *graph, int32_t sign) {
    for (uint32_t i = 0; i < graph->child_count; i++)
        count_nodes(counts, graph->children[i].graph, sign);
    for (uint32_t position = 0; position < graph->node_count; position++) {
        smi_graph_node node = smi_graph_at(graph, position);
        counts->by_op[node.op] += sign;
        counts->by_fingerprint[smi_node_fingerprint(&node) % DISTANCE_BUCKETS] += sign;
    }
}

size_t smi_graph_distance(const smi_graph *a, const smi_graph *b) {
    if (smi_graph_equal(a, b))
        return 0;
    op_counts counts = {0};
    count_nodes(&counts, a, 1);
    count_nodes(&counts, b, -1);
    size_t distance = 1 + (size_t)llabs((long long)a->output_count - b->output_count);
    for (size_t op = 0; op < SMI_OP_END; op++)
        distance += OP_DISTANCE * (size_t)abs(counts.by_op[op]);
    for (size_t bucket = 0; bucket < DISTANCE_BUCKETS; bucket++)
        distance += (size_t)abs(counts.by_fingerprint[bucket]);
    return distance;
}
