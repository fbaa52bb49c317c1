/* Padding each part with zeros and adding the results would cost a pass over the whole value for
 * every part. Instead each part updates the sum so far, which the compiler does in place, so it
 * costs what it touches. The parts of a split need no sum at all: they are concatenated. */
#include "tensor/gradient/parts.h"

#include <stdlib.h>

/* A slice that is whole along all axes but one. */
typedef struct {
    int64_t start, length;
    size_t part;
} band;

static const smi_node *source_of(const smi_gradient_part *part) {
    return smi_node_operands(part->reader)[0];
}

/* The type of the gradient of what a part was read from. */
static smi_type whole_type(const smi_gradient_part *part) {
    smi_type type = smi_node_type(source_of(part));
    type.dtype = (sm_dtype)part->gradient->dtype;
    return type;
}

/* What a slice, constant or dynamic, would read of another value. */
static smi_node *read_like(smi_builder *builder, const smi_node *slice, smi_node *x) {
    const int64_t *attributes = smi_node_attributes(slice);
    if (slice->op == SMI_OP_SLICE)
        return smi_slice(builder, x, attributes, attributes + slice->rank, smi_node_dims(slice));
    return smi_dynamic_slice(builder, x, (smi_axes)attributes[0], smi_node_operands(slice) + 1,
                             smi_node_dims(slice));
}

static smi_node *add_part(smi_builder *builder, smi_node *sum, const smi_gradient_part *part) {
    const smi_node *reader = part->reader;
    const int64_t *attributes = smi_node_attributes(reader);
    smi_node *const *indices = smi_node_operands(reader) + 1, *update = part->gradient;
    smi_node *base = sum ? sum : smi_constant(builder, whole_type(part), 0);
    if (reader->op == SMI_OP_GATHER)
        return smi_scatter(builder, SMI_OP_SCATTER_ADD, base, update, (smi_axes)attributes[0],
                           indices);
    if (sum)
        update = smi_add(builder, read_like(builder, reader, sum), update);
    if (reader->op == SMI_OP_SLICE)
        return smi_update_slice(builder, base, update, attributes, attributes + reader->rank);
    return smi_dynamic_update_slice(builder, base, update, (smi_axes)attributes[0], indices);
}

/* The one axis that a part cuts, with a step of 1; or -1. */
static int cut_axis(const smi_gradient_part *part) {
    const smi_node *reader = part->reader;
    int found = -1;
    for (int axis = 0; reader->op == SMI_OP_SLICE && axis < reader->rank; axis++) {
        bool cuts = smi_node_dims(reader)[axis] != smi_node_dims(source_of(part))[axis];
        if (smi_node_attributes(reader)[reader->rank + axis] != 1 || (cuts && found >= 0))
            return -1;
        if (cuts)
            found = axis;
    }
    return found;
}

static int compare_bands(const void *left, const void *right) {
    const band *a = left, *b = right;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return (a->part > b->part) - (a->part < b->part);
}

/* Sorts the parts into `bands`, and returns their total length. That is 0 unless they all cut
 * `axis`, and no two of them overlap. */
static int64_t sort_bands(size_t count, const smi_gradient_part *parts, int axis, band *bands) {
    for (size_t index = 0; index < count; index++) {
        const smi_node *reader = parts[index].reader;
        if (cut_axis(&parts[index]) != axis)
            return 0;
        bands[index] =
            (band){smi_node_attributes(reader)[axis], smi_node_dims(reader)[axis], index};
    }
    qsort(bands, count, sizeof *bands, compare_bands);
    int64_t total = bands[0].length;
    for (size_t index = 1; index < count; index++) {
        if (bands[index].start < bands[index - 1].start + bands[index - 1].length)
            return 0;
        total += bands[index].length;
    }
    return total;
}

static smi_node *zeros_along(smi_builder *builder, smi_type like, int axis, int64_t length) {
    int64_t dims[SM_MAX_RANK];
    for (int index = 0; index < like.rank; index++)
        dims[index] = index == axis ? length : like.dims[index];
    return smi_constant(builder, (smi_type){like.dtype, like.rank, dims}, 0);
}

/* The parts side by side, with zeros in the gaps. */
static smi_node *concatenate_bands(smi_builder *builder, size_t count,
                                   const smi_gradient_part *parts, int axis, const band *bands) {
    smi_type source = whole_type(parts);
    smi_node **pieces = smi_build_allocate(builder, 2 * count + 1, sizeof *pieces);
    if (!pieces)
        return NULL;
    size_t piece_count = 0;
    int64_t end = 0;
    for (const band *own = bands; own < bands + count; own++) {
        if (own->start > end)
            pieces[piece_count++] = zeros_along(builder, source, axis, own->start - end);
        pieces[piece_count++] = parts[own->part].gradient;
        end = own->start + own->length;
    }
    if (end < source.dims[axis])
        pieces[piece_count++] = zeros_along(builder, source, axis, source.dims[axis] - end);
    smi_node *whole = smi_concatenate(builder, piece_count, pieces, axis);
    smi_free(pieces);
    return whole;
}

/* NULL if the parts are no split, or too little of one to be worth a pass over a sum. */
static smi_node *join_split(smi_builder *builder, bool has_sum, size_t count,
                            const smi_gradient_part *parts) {
    int axis = cut_axis(parts);
    band *bands = axis >= 0 ? smi_build_allocate(builder, count, sizeof *bands) : NULL;
    if (!bands)
        return NULL;
    int64_t covered = sort_bands(count, parts, axis, bands);
    bool joins = covered > (has_sum ? smi_node_dims(source_of(parts))[axis] / 2 : 0);
    smi_node *whole = joins ? concatenate_bands(builder, count, parts, axis, bands) : NULL;
    smi_free(bands);
    return whole;
}

static bool is_product(const smi_node *node) {
    while (node->op == SMI_OP_TRANSPOSE && node->operand_count > 0)
        node = smi_node_operands(node)[0];
    return node->op == SMI_OP_MATMUL;
}

/* For parts that were all read from one node, of whose shape `sum` is. */
static smi_node *add_parts_of_one(smi_builder *builder, smi_node *sum, size_t count,
                                  const smi_gradient_part *parts) {
    smi_node *whole = join_split(builder, sum != NULL, count, parts);
    /* A tied embedding's product need never be stored if the addition is its epilogue. */
    if (!whole && count == 1 && sum && is_product(sum))
        whole = add_part(builder, NULL, parts);
    if (whole)
        return sum ? smi_add(builder, sum, whole) : whole;
    for (size_t index = 0; index < count && builder->status == SM_OK; index++)
        sum = add_part(builder, sum, &parts[index]);
    return sum;
}

/* A conversion counts only if it narrows, so that no sum is made in less precision for it. */
bool smi_passes_parts_on(const smi_node *node) {
    if (node->operand_count != 1)
        return false;
    if (node->op != SMI_OP_CONVERT)
        return node->op == SMI_OP_RESHAPE || node->op == SMI_OP_TRANSPOSE;
    return sm_dtype_size((sm_dtype)node->dtype) <
           sm_dtype_size((sm_dtype)smi_node_operands(node)[0]->dtype);
}

static smi_node *apply_view(smi_builder *builder, const smi_node *view, smi_node *x) {
    return view->op == SMI_OP_TRANSPOSE ? smi_transpose(builder, x, smi_node_attributes(view))
                                        : smi_reshape_like(builder, x, view);
}

static smi_node *undo_view(smi_builder *builder, const smi_node *view, smi_node *x) {
    if (view->op != SMI_OP_TRANSPOSE)
        return smi_reshape_like(builder, x, smi_node_operands(view)[0]);
    int64_t inverse[SM_MAX_RANK];
    for (int axis = 0; axis < view->rank; axis++)
        inverse[smi_node_attributes(view)[axis]] = axis;
    return smi_transpose(builder, x, inverse);
}

/* The sum is viewed as the value was, and back again. Between one part and the next, the compiler
 * cancels the two. */
static smi_node *add_through_views(smi_builder *builder, smi_node *sum, size_t count,
                                   const smi_gradient_part *parts) {
    const smi_node *views[SMI_PART_MAX_VIEWS];
    for (int i = 0; i < parts->view_count; i++)
        views[i] = smi_node_operands(i == 0 ? parts->reader : views[i - 1])[0];
    for (int i = parts->view_count; sum && i-- > 0;)
        sum = apply_view(builder, views[i], sum);
    if (builder->status == SM_OK)
        sum = add_parts_of_one(builder, sum, count, parts);
    for (int i = 0; i < parts->view_count; i++)
        sum = undo_view(builder, views[i], sum);
    return sum;
}

/* A user's rule runs with the device unlocked, so another thread may have ended the history. */
static bool has_history(const smi_gradient_part *part) {
    const smi_node *node = part->reader;
    for (int i = 0; i < part->view_count && node->operand_count > 0; i++)
        node = smi_node_operands(node)[0];
    return node->operand_count > 0;
}

smi_node *smi_add_parts(smi_builder *builder, smi_node *sum, size_t count,
                        const smi_gradient_part *parts) {
    for (size_t index = 0; index < count; index++)
        if (!has_history(&parts[index]))
            return smi_build_fail(builder, SM_ERROR_GRADIENT,
                                  "history was dropped while a rule ran");
    for (size_t first = 0, end = 1; first < count && builder->status == SM_OK; first = end++) {
        while (end < count && source_of(&parts[end]) == source_of(&parts[first]))
            end++;
        sum = add_through_views(builder, sum, end - first, parts + first);
    }
    return builder->status == SM_OK ? sum : NULL;
}
