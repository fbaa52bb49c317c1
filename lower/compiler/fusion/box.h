/* The index arithmetic of fusion. A domain is the set of points that a loop runs over, and an
 * access maps each point to an element of a value. A box is a domain together with its accesses. */
#ifndef SMI_LOWER_COMPILER_FUSION_BOX_H
#define SMI_LOWER_COMPILER_FUSION_BOX_H

#include "base/error.h"
#include "ir/graph.h"
#include "lower/plan/loop.h"

/* Takes an element of one shape to offset + the sum of coordinate * stride. Every view is one. */
typedef struct {
    int rank;
    int64_t dims[SM_MAX_RANK];
    int64_t strides[SM_MAX_RANK];
    int64_t offset;
} smi_map;

/* Each element of `type` to its row-major position in `within`, which has the same rank and is the
 * same along any axis where its length is 1. */
smi_map smi_map_into(smi_type type, smi_type within);

/* The same for a slice of `within`, given the op's starts and steps. */
smi_map smi_map_of_slice(smi_type type, smi_type within, const int64_t *attributes);

smi_map smi_map_of_view(const smi_graph *graph, const smi_graph_node *view);

typedef struct {
    int rank;
    int64_t extents[SMI_LOOP_MAX_RANK];
    smi_axes row_axes;
} smi_domain;

int64_t smi_domain_size(const smi_domain *domain);

/* Each point to its own row-major number. */
smi_access smi_domain_identity(const smi_domain *domain);

/* The axes along which an access moves. */
smi_axes smi_access_axes(const smi_access *access);

/* Unused strides are zero, so accesses of one domain compare whole. */
bool smi_access_equal(const smi_access *a, const smi_access *b);

/* How an access covers a value. */
typedef struct {
    smi_axes invariant; /* the axes along which it does not move */
    int64_t points;     /* in the other axes */
    bool exact;         /* those points are the value's elements, each once */
} smi_coverage;

smi_coverage smi_access_coverage(const smi_domain *domain, const smi_access *access, int64_t size);

/* An access followed by a map, and the domain in which that is affine. */
typedef struct {
    smi_domain domain;
    smi_access access;
    int split_count;
    struct {
        int axis;
        int64_t inner;
    } splits[SMI_LOOP_MAX_RANK];
} smi_composition;

/* Applies `map` to the row-major positions that `access` yields. False if no splitting of the
 * domain's axes makes the result affine. */
bool smi_compose(const smi_domain *domain, const smi_access *access, const smi_map *map,
                 smi_composition *composition);

/* A domain with no axis of length 1, and distinct accesses that follow it as its axes change. A
 * long graph has many boxes at once, and few use more than three axes, so a box stores only those
 * that it has. A zeroed box has no access. */
typedef struct {
    int64_t *words; /* the extents, and then the offset and the strides of each access */
    uint32_t word_capacity, access_count;
    int rank;
    smi_axes row_axes;
} smi_box;

/* Starts as one axis, to be split only where a view needs it. Access 0 is the identity. */
sm_status smi_box_create(int64_t size, smi_box *box);
void smi_box_free(smi_box *box);

/* Gives a box another domain, and no access. */
sm_status smi_box_reset(smi_box *box, const smi_domain *domain);

smi_domain smi_box_domain(const smi_box *box);
smi_access smi_box_access(const smi_box *box, uint32_t index);

/* As smi_compose and smi_access_coverage, for one of a box's accesses. */
bool smi_box_compose(const smi_box *box, uint32_t index, const smi_map *map,
                     smi_composition *composition);
smi_coverage smi_box_coverage(const smi_box *box, uint32_t index, int64_t size);

/* Finds or adds an access. */
sm_status smi_box_intern(smi_box *box, const smi_access *access, uint32_t *index);

/* Takes on a composition that was made from the box's domain. Axes that the composition's domain
 * has gained at its end are taken on too; no earlier access moves along them. */
sm_status smi_box_adopt(smi_box *box, const smi_composition *composition, uint32_t *index);

/* Reorders the axes of a box so that this access's strides descend. */
void smi_box_order_by(smi_box *box, uint32_t index);

/* Merges the neighbouring axes that no access tells apart. */
void smi_box_coalesce(smi_box *box);

#endif
