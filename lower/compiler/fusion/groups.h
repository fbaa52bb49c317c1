/* Groups and their uses. A group is a set of nodes that will become one kernel.
 *
 * Groups are numbered in the order in which they are made, which is from the outputs backward.
 * Each needs only groups with higher numbers, so they can run from the last to the first.
 */
#ifndef SMI_LOWER_COMPILER_FUSION_GROUPS_H
#define SMI_LOWER_COMPILER_FUSION_GROUPS_H

#include "base/index_table.h"
#include "lower/compiler/fusion/traits.h"
#include "lower/compiler/fusion/views.h"

/* Of a use or a group. */
#define SMI_NONE UINT32_MAX

/* A group's need for a node's elements, through one access. A use is open until fusion places
 * its node. It is then settled: either the group computes the node, or it loads it. */
typedef struct {
    uint32_t node, group, access;
    union {
        uint32_t next_of_node;
        uint32_t instruction; /* that yields it, once its kernel is being written */
    };
    uint32_t next_of_group;
    /* If computed, where its entries in `links` start. There is one for each operand: that
     * operand's use. A gather's first entry is instead the access to its source, and a dynamic
     * slice has only the access to its window. */
    uint32_t links;
    bool computed;
    bool stored;        /* into its node's buffer, through the same access */
    bool is_old_region; /* loaded from the very place where its group's part is stored */
} smi_use;

typedef struct {
    smi_box box;        /* has no access if the group is an opaque kernel or a copy */
    uint32_t operation; /* its contraction or opaque node, or SMI_NO_NODE */
    uint32_t first_use; /* the settled ones, operands first */
    uint32_t use_count;
    uint32_t buffer_count;  /* at most, however the open uses are settled */
    uint32_t window_count;  /* at most */
    bool is_bundle;         /* see bundles.h */
    uint32_t bundled_slice; /* if it stores many slices, one of them; or else SMI_NO_NODE */
    /* A group that fills part of a concatenation or an update stores `use` there. If it has no
     * box, it copies the update's base. */
    struct {
        uint32_t node, use, access;
        bool in_window; /* the node is a dynamic update, and `access` counts in its window */
    } part;
} smi_group;

/* What a node's consumers have asked of it. */
typedef struct {
    uint32_t first_use;
    uint32_t buffer_reader; /* the first group to run that needs it stored, or SMI_NONE */
} smi_demands;

typedef struct {
    const smi_graph *graph;
    uint32_t max_buffers;
    smi_traits *traits;
    smi_demands *demands;
    SMI_VECTOR(smi_group) groups;
    SMI_VECTOR(smi_use) uses;
    SMI_VECTOR(uint32_t) links;
    smi_index_table known_uses;
    uint32_t scalar_group; /* the latest to be made for a node of one element */
} smi_grouping;

/* `grouping` is to be freed either way. */
sm_status smi_grouping_begin(smi_grouping *grouping, const smi_graph *graph, uint32_t max_buffers);
void smi_grouping_free(smi_grouping *grouping);

/* Frees what only placing nodes needs, once all are placed. */
void smi_grouping_close(smi_grouping *grouping);

/* Adds a group over `size` points, or one with no box if that is 0. */
sm_status smi_group_add(smi_grouping *grouping, int64_t size, uint32_t *group);

/* Gives the access by which a group's points reach the region that `map` describes. */
sm_status smi_group_add_region(smi_grouping *grouping, uint32_t group, const smi_map *map,
                               uint32_t *access);

/* Frees the latest group, which is the first to run. */
sm_status smi_group_drop_last(smi_grouping *grouping);

/* Whether a group can take another node, and this many more buffers. */
bool smi_group_has_room(const smi_grouping *grouping, uint32_t group, uint32_t buffers);

/* Adds an open use that its node is not told of, for the caller to settle. */
sm_status smi_use_add(smi_grouping *grouping, uint32_t node, uint32_t group, uint32_t access,
                      uint32_t *use);

/* Finds or adds an open use among the node's demands. */
sm_status smi_use_demand(smi_grouping *grouping, uint32_t node, uint32_t group, uint32_t access,
                         uint32_t *use);

/* Asks that a node be stored before `group` runs. */
void smi_demand_buffer(smi_grouping *grouping, uint32_t node, uint32_t group);

/* Asks that the starts of a location's window be stored before `group` runs. */
void smi_demand_starts(smi_grouping *grouping, const smi_location *location, uint32_t group);

/* Whether a use's group has room to compute it. */
bool smi_use_fits(const smi_grouping *grouping, uint32_t use, bool stored);

/* Enters a use in its group: as a load, unless it is marked as computed. */
void smi_use_settle(smi_grouping *grouping, uint32_t use);

/* Settles a use as computed, if its group's box can be adapted to the op, and demands its
 * operands. That always succeeds for a leaf or an elementwise op, and in a group made for the
 * node. */
sm_status smi_use_compute(smi_grouping *grouping, uint32_t use, bool *computed);

/* Whether a use's access gives each point the element of `reduction` that its row folds into, in a
 * box that is the reduction's operand. */
bool smi_use_spans_rows(const smi_grouping *grouping, uint32_t use, uint32_t reduction);

/* Adds the group of an opaque kernel, and demands its operands from number `first` on. */
sm_status smi_group_add_opaque(smi_grouping *grouping, uint32_t node, uint32_t first);

#endif
