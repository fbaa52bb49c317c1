/* A device's table of handles, and the lists threaded through it.
 *
 * An id is a device number, a place in that device's table and the place's generation, which moves
 * on whenever the place is freed. Tensors are in one circular list each: their thread's
 * temporaries, or the device's live tensors. A live tensor is also in the list of holders of the
 * node that computes it. Place 0 heads the live list, so 0 can also mean "none" in a list of
 * holders. The heads of all lists are chained from it, as if they were holders.
 *
 * A live tensor is *settled* once cuts have nothing more to do for it. Each run of settled tensors
 * in the live list is passed over in one jump, so results that a loop keeps do not slow its cuts.
 *
 * Everything here needs the device's lock.
 */
#ifndef SMI_DEVICE_ARENA_TRACE_HANDLES_H
#define SMI_DEVICE_ARENA_TRACE_HANDLES_H

#include "base/vector.h"
#include "device_arena/runtime/value.h"
#include "ir/node.h"

typedef enum {
    SMI_HANDLE_FREE,
    SMI_HANDLE_LIST_HEAD,
    SMI_HANDLE_TEMPORARY,
    SMI_HANDLE_LIVE,
    SMI_HANDLE_NODE,
} smi_handle_kind;

/* What the pacer knows of a tensor's updates. */
typedef struct {
    uint8_t rounds;           /* that have updated it since the mark */
    uint8_t marked_rounds;    /* in the last marked step that had any */
    bool ends_round : 1;      /* it was the last to be updated in one */
    bool leads_optimizer : 1; /* it is an optimizer's first parameter, and stands for them all */
} smi_handle_pace;

typedef struct {
    smi_node *node;
    /* For sm_discard: the last computed value, held while the present one is not yet queued. */
    smi_value *fallback;
    uint64_t version, fallback_version; /* counts of changes of node */
    /* The serial of the node it had when a call last took it in this step, or 0. Tensors can share
     * a node, so the node alone cannot tell which of them was used. */
    uint64_t used_serial;
    uint32_t generation;
    uint32_t previous, next;
    uint32_t previous_holder, next_holder;
    uint32_t keeps; /* of a live tensor */
    union {
        uint32_t lifetime; /* of a temporary: the depth of the lifetime scope that owns it */
        uint32_t run_end;  /* of a live tensor: 0 unless settled; at one end of a run, the other */
    };
    uint32_t last_round; /* the last of the pacer's rounds that set it up or updated it */
    smi_handle_pace pace;
    uint8_t kind;
    bool watched;            /* `node` is then its gradient leaf */
    bool was_used_unwatched; /* with its present value, in an earlier step */
    bool survives;           /* working state while a lifetime scope ends */
    uint16_t uses;           /* by the step that is being captured: see capture.h */
} smi_handle;

typedef struct {
    unsigned device_number;
    smi_node_pool *nodes;
    smi_pool *buffers;
    SMI_VECTOR(smi_handle) entries;
    uint32_t first_free, free_count;
    uint32_t first_generation; /* above any given out before the device was last closed */
} smi_handles;

enum {
    SMI_LIVE_LIST = 0,
    SMI_PLACE_BITS = 26,
    SMI_GENERATION_BITS = 30,
    SMI_DEVICE_SHIFT = SMI_PLACE_BITS + SMI_GENERATION_BITS,
    SMI_ERROR_DEVICE_NUMBER = 255, /* marks an error tensor; real devices count from 1 */
};

static inline unsigned smi_id_device(uint64_t id) {
    return (unsigned)(id >> SMI_DEVICE_SHIFT);
}

static inline uint32_t smi_id_place(uint64_t id) {
    return (uint32_t)id & ((1U << SMI_PLACE_BITS) - 1);
}

/* The table may have been closed before, or be zeroed. */
sm_status smi_handles_open(smi_handles *handles, unsigned device_number, smi_node_pool *nodes,
                           smi_pool *buffers);
void smi_handles_close(smi_handles *handles);

static inline uint64_t smi_handle_id(const smi_handles *handles, const smi_handle *handle) {
    return (uint64_t)handles->device_number << SMI_DEVICE_SHIFT |
           (uint64_t)handle->generation << SMI_PLACE_BITS |
           (uint64_t)(handle - handles->entries.items);
}

/* The entry of a tensor or a node of this device, or NULL if the id is stale. An entry moves when
 * the table grows. */
static inline smi_handle *smi_handle_find(smi_handles *handles, uint64_t id) {
    if (smi_id_place(id) >= handles->entries.count)
        return NULL;
    smi_handle *handle = &handles->entries.items[smi_id_place(id)];
    uint64_t rest = (uint64_t)handles->device_number << SMI_GENERATION_BITS | handle->generation;
    return handle->node && id >> SMI_PLACE_BITS == rest ? handle : NULL;
}

/* The live tensor after `handle` among those whose value a node computes, or the first if that is
 * NULL; NULL after the last. */
static inline smi_handle *smi_handle_next_holder(const smi_handles *handles, const smi_node *node,
                                                 const smi_handle *handle) {
    uint32_t place = handle ? handle->next_holder : node->first_holder;
    return place ? &handles->entries.items[place] : NULL;
}

/* The live tensor after `handle`, or the first if that is NULL; NULL after the last. */
smi_handle *smi_handle_next_live(smi_handles *handles, const smi_handle *handle);

/* The same among those that are not settled. */
smi_handle *smi_handle_next_unsettled(smi_handles *handles, const smi_handle *handle);

/* The same among all tensors, every thread's temporaries included. */
smi_handle *smi_handle_next_tensor(smi_handles *handles, const smi_handle *handle);

/* A live tensor stays settled until its node changes. */
void smi_handle_settle(smi_handles *handles, smi_handle *handle);

/* Makes sure that the next `count` entries can be made without growing the table. The first is the
 * slow path of the second. */
sm_status smi_handles_grow(smi_handles *handles, size_t count);

static inline sm_status smi_handles_reserve(smi_handles *handles, size_t count) {
    return count <= handles->free_count ? SM_OK : smi_handles_grow(handles, count);
}

/* Each of these takes one reserved entry. */
uint32_t smi_handle_new_list(smi_handles *handles);
smi_handle *smi_handle_new_temporary(smi_handles *handles, uint32_t list, uint32_t lifetime,
                                     smi_node *node);
smi_handle *smi_handle_new_node(smi_handles *handles, smi_node *node);

void smi_handle_make_live(smi_handles *handles, smi_handle *handle);
void smi_handle_free(smi_handles *handles, smi_handle *handle);

/* Frees the tensors of a list, but not its head. */
void smi_handle_free_list(smi_handles *handles, uint32_t list);

/* Ends the lifetime scope of this depth: its temporaries in a list are freed, but for `survivors`,
 * which pass to the scope around it. */
void smi_handle_end_scope(smi_handles *handles, uint32_t list, uint32_t depth, size_t count,
                          const sm_tensor *survivors);

/* The one way to change a tensor's node. Keeps the holders and the fallback true. */
void smi_handle_set_node(smi_handles *handles, smi_handle *handle, smi_node *node);

/* If a user may be writing to the tensor's memory, gives the tensor a copy of its own, so that what
 * is made from it cannot change afterwards. Such a tensor's node has no other holder. */
sm_status smi_handle_unshare(smi_handles *handles, smi_handle *handle);

/* A gradient leaf for a tensor, over the node that computes `value`; NULL if memory runs out. The
 * caller releases it. */
smi_node *smi_handle_make_leaf(smi_handles *handles, const smi_handle *handle, smi_node *value,
                               uint64_t watched_serial);

/* Whether a node's run has been queued, or it needs none. */
static inline bool smi_node_is_computed(smi_node *node) {
    const smi_value *value = smi_node_resolve(node)->value;
    return value && !value->promiser;
}

static inline bool smi_handle_is_tensor(const smi_handle *handle) {
    return handle->kind == SMI_HANDLE_TEMPORARY || handle->kind == SMI_HANDLE_LIVE;
}

/* Replaces a tensor's fallback, which may be NULL. */
void smi_handle_set_fallback(smi_handles *handles, smi_handle *handle, smi_value *value,
                             uint64_t version);

#endif
