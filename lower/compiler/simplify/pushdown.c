/* Moves a dynamic slice below the elementwise ops that only it reads.
 *
 * A window needs a stored source, so (x / 255)[i : i + 16] would compute and store all of x / 255.
 * It becomes x[i : i + 16] / 255 instead. A constant slice needs no such pass, because fusion
 * composes it with the accesses beneath it.
 *
 * Outside its source the slice must still give 0, and not f(0). So the result is masked by the same
 * slice of a line of `true`, which also reports the start if it is out of range.
 */
#include "lower/compiler/simplify/pushdown.h"

#include "lower/compiler/simplify/rewriter.h"

enum {
    /* The mask takes a small kernel to fill, which costs about as much as this many elements. */
    LEAST_SPARED_ELEMENTS = 4096,
    /* A window that is more than one part in this many of its source spares too little. */
    SMALL_WINDOW_RATIO = 4,
    /* Bounds the recursion. What lies deeper is stored whole. */
    MAX_DEPTH = 32,
};

typedef struct {
    const smi_graph *graph;
    uint32_t *readers;   /* of each node, counting an output as one */
    uint32_t *positions; /* of each node in the new graph */
    smi_rewriter rewriter;
    smi_graph_node slice; /* the one that is being moved */
} pusher;

/* The slice's window of a value that has the shape `whole`, or length 1 where it is broadcast. */
typedef struct {
    smi_axes axes; /* that the window moves along, and on which the value is not broadcast */
    int64_t dims[SM_MAX_RANK];
} window;

static window window_of(const pusher *work, smi_type whole) {
    smi_type source = smi_graph_type(work->graph, work->slice.operands[0]);
    window part = {(smi_axes)work->slice.attributes[0]};
    for (int axis = 0; axis < whole.rank; axis++) {
        bool is_broadcast = whole.dims[axis] != source.dims[axis];
        part.dims[axis] = is_broadcast ? 1 : work->slice.type.dims[axis];
        part.axes &= ~((smi_axes)is_broadcast << axis);
    }
    return part;
}

/* Writes the slice of a node of the new graph, which has the type `whole`. */
static uint32_t write_slice(pusher *work, uint32_t value, smi_type whole, window part) {
    if (part.axes == 0)
        return value;
    uint32_t operands[1 + SM_MAX_RANK] = {value}, count = 1;
    const uint32_t *start = work->slice.operands + 1;
    for (int axis = 0; axis < whole.rank; axis++) {
        if (smi_axes_has(part.axes, axis))
            operands[count++] = work->positions[*start];
        start += smi_axes_has((smi_axes)work->slice.attributes[0], axis);
    }
    smi_type type = {whole.dtype, whole.rank, part.dims};
    return smi_rewrite_node(&work->rewriter, &(smi_graph_node){SMI_OP_DYNAMIC_SLICE, type, count,
                                                               operands, 1, &(int64_t){part.axes}});
}

static uint32_t write_view(pusher *work, smi_op op, uint32_t value, smi_type type) {
    return smi_rewrite_view(&work->rewriter, &(smi_graph_node){op, type, 1, &value, 0, NULL});
}

/* Writes the window of a node of the old graph, whose elements are seen in the shape `whole`. */
/* NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it. */
static uint32_t push(pusher *work, uint32_t position, smi_type whole, int depth) {
    smi_graph_node node = smi_graph_at(work->graph, position);
    whole.dtype = node.type.dtype;
    window part = window_of(work, whole);
    smi_type type = {whole.dtype, whole.rank, part.dims};
    if (node.op == SMI_OP_CONSTANT)
        return smi_rewrite_constant(&work->rewriter, type, (uint64_t)node.attributes[0]);

    bool is_private = work->readers[position] == 1 && depth < MAX_DEPTH && part.axes != 0;
    if (node.op == SMI_OP_BROADCAST) {
        static const int64_t ones[SM_MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1};
        smi_type inner = smi_graph_type(work->graph, node.operands[0]);
        bool is_one_number = smi_type_size(inner) == 1;
        if (is_one_number)
            inner = (smi_type){inner.dtype, whole.rank, ones};
        if (is_one_number || smi_same_shape(node.type, whole)) {
            uint32_t value =
                push(work, node.operands[0], inner, is_private ? depth + 1 : MAX_DEPTH);
            return write_view(work, SMI_OP_BROADCAST, value, type);
        }
    }
    if (is_private && node.op == SMI_OP_RESHAPE)
        return push(work, node.operands[0], whole, depth + 1);
    if (is_private && smi_ops[node.op].op_class == SMI_CLASS_ELEMENTWISE) {
        uint32_t operands[3];
        for (uint32_t i = 0; i < node.operand_count; i++)
            operands[i] = push(work, node.operands[i], whole, depth + 1);
        node.type = type;
        node.operands = operands;
        return smi_rewrite_node(&work->rewriter, &node);
    }
    return write_slice(work, write_view(work, SMI_OP_RESHAPE, work->positions[position], whole),
                       whole, part);
}

/* Whether each element of the window lies inside the source along one axis. */
static uint32_t write_mask(pusher *work, int axis) {
    int rank = work->slice.type.rank;
    int64_t line[SM_MAX_RANK];
    window part = {1U << axis};
    for (int other = 0; other < rank; other++)
        line[other] = part.dims[other] = 1;
    uint32_t value = smi_rewrite_constant(&work->rewriter, (smi_type){SM_BOOL, rank, line}, true);
    line[axis] = smi_graph_type(work->graph, work->slice.operands[0]).dims[axis];
    part.dims[axis] = work->slice.type.dims[axis];
    /* Left as a broadcast, the line takes no memory if the window has length 1. */
    smi_type type = {SM_BOOL, rank, line};
    value = smi_rewrite_node(&work->rewriter,
                             &(smi_graph_node){SMI_OP_BROADCAST, type, 1, &value, 0, NULL});
    return write_view(work, SMI_OP_BROADCAST, write_slice(work, value, type, part),
                      (smi_type){SM_BOOL, rank, work->slice.type.dims});
}

static uint32_t move_slice(pusher *work) {
    smi_type type = work->slice.type;
    uint32_t source = work->slice.operands[0];
    uint32_t value = push(work, source, smi_graph_type(work->graph, source), 0);
    for (int axis = 0; axis < type.rank; axis++) {
        if (!smi_axes_has((smi_axes)work->slice.attributes[0], axis))
            continue;
        uint32_t operands[3] = {write_mask(work, axis), value};
        operands[2] = smi_rewrite_constant(&work->rewriter, type, 0);
        value = smi_rewrite_distinct(&work->rewriter,
                                     &(smi_graph_node){SMI_OP_SELECT, type, 3, operands, 0, NULL});
    }
    return value;
}

static bool is_worth_moving(const pusher *work, uint32_t position) {
    smi_graph_node slice = smi_graph_at(work->graph, position);
    if (slice.op != SMI_OP_DYNAMIC_SLICE)
        return false;
    uint32_t source = slice.operands[0];
    if (work->graph->heads[source].op == SMI_OP_RESHAPE && work->readers[source] == 1)
        source = smi_graph_at(work->graph, source).operands[0];
    smi_graph_node node = smi_graph_at(work->graph, source);
    /* A source that is stored serves all of its readers. */
    int64_t share = smi_type_size(node.type) / work->readers[source];
    if (share < LEAST_SPARED_ELEMENTS || smi_type_size(slice.type) > share / SMALL_WINDOW_RATIO)
        return false;
    return node.op == SMI_OP_CONSTANT || node.op == SMI_OP_BROADCAST ||
           (smi_ops[node.op].op_class == SMI_CLASS_ELEMENTWISE && work->readers[source] == 1);
}

/* `operands` has room for those of any node. */
static sm_status rewrite(pusher *work, uint32_t *operands, smi_graph **result) {
    const smi_graph *graph = work->graph;
    smi_rewriter *rewriter = &work->rewriter;
    for (uint32_t position = 0; position < graph->node_count; position++) {
        smi_graph_node node = work->slice = smi_graph_at(graph, position);
        for (uint32_t i = 0; i < node.operand_count; i++)
            operands[i] = work->positions[node.operands[i]];
        node.operands = operands;
        rewriter->source = smi_graph_source(graph, position);
        work->positions[position] = is_worth_moving(work, position)
                                        ? move_slice(work)
                                        : smi_rewrite_distinct(rewriter, &node);
    }
    for (uint32_t i = 0; i < graph->output_count; i++)
        smi_graph_write_output(&rewriter->writer, work->positions[graph->outputs[i]]);
    rewriter->writer.input_count = graph->input_count;
    rewriter->writer.scalar_count = graph->scalar_count;
    return smi_rewriter_finish(rewriter, result);
}

static bool has_dynamic_slice(const smi_graph *graph) {
    for (uint32_t position = 0; position < graph->node_count; position++)
        if (graph->heads[position].op == SMI_OP_DYNAMIC_SLICE)
            return true;
    return false;
}

sm_status smi_push_down_slices(smi_graph **graph) {
    const smi_graph *old = *graph;
    if (!has_dynamic_slice(old))
        return SM_OK;
    uint32_t *lists =
        smi_allocate_zeroed(2 * (size_t)old->node_count + old->operand_count, sizeof *lists);
    if (!lists)
        return SM_ERROR_MEMORY;
    pusher work = {.graph = old, .readers = lists, .positions = lists + old->node_count};
    for (uint32_t i = 0; i < old->operand_count; i++)
        work.readers[old->operands[i]]++;
    for (uint32_t i = 0; i < old->output_count; i++)
        work.readers[old->outputs[i]]++;
    uint32_t first = 0;
    while (first < old->node_count && !is_worth_moving(&work, first))
        first++;
    smi_graph *result = NULL;
    sm_status status =
        first < old->node_count ? rewrite(&work, work.positions + old->node_count, &result) : SM_OK;
    smi_free(lists);
    if (result) {
        smi_graph_release(*graph);
        *graph = result;
    }
    return status;
}
