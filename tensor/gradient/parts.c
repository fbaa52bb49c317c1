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
    smi_node *base = sum ? sum : smi_constant_like(builder, source_of(part), 0);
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

static smi_node *zeros_along(smi_builder *builder, const smi_node *like, int axis, int64_t length) {
    int64_t dims[SM_MAX_RANK];
    for (int index = 0; index < like->rank; index++)
        dims[index] = index == axis ? length : smi_node_dims(like)[index];
    return smi_constant(builder, (smi_type){(sm_dtype)like->dtype, like->rank, dims}, 0);
}

/* The parts side by side, with zeros in the gaps. */
static smi_node *concatenate_bands(smi_builder *builder, size_t count,
                                   const smi_gradient_part *parts, int axis, const band *bands) {
    const smi_node *source = source_of(parts);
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
    if (end < smi_node_dims(source)[axis])
        pieces[piece_count++] =
            zeros_along(builder, source, axis, smi_node_dims(source)[axis] - end);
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

smi_node *smi_add_parts(smi_builder *builder, smi_node *sum, size_t count,
                        const smi_gradient_part *parts) {
    if (builder->status != SM_OK)
        return NULL;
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
