/* A device's table of handles, and the lists threaded through it.
 *
 * An id is a device number, a place in that device's table and the place's generation, which moves
 * on whenever the place is freed. Tensors are in one circular list each: their thread's
 * temporaries, or the device's live tensors. A live tensor is also in the list of hosts of the node
 * that computes it. Place 0 heads the live list, so 0 can also mean "none" in a list of hosts.
 *
 * Everything here needs the device's lock.
 */
#ifndef SMI_DEVICE_ARENA_HANDLES_H
#define SMI_DEVICE_ARENA_HANDLES_H

#include "base/vector.h"
#include "ir/node.h"

typedef enum {
    SMI_HANDLE_FREE,
    SMI_HANDLE_LIST_HEAD,
    SMI_HANDLE_TEMPORARY,
    SMI_HANDLE_LIVE,
    SMI_HANDLE_NODE,
} smi_handle_kind;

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
    uint32_t previous_host, next_host;
    uint32_t keeps;    /* of a live tensor */
    uint32_t lifetime; /* of a temporary: the depth of the lifetime scope that owns it */
    uint8_t kind;
    bool watched;  /* `node` is then its gradient leaf */
    bool survives; /* working state while a lifetime scope ends */
    /* For a capture, which resets them as it begins: the tensor was there then; it has been the
     * target of an assignment since; and a call took it as an operand before that. */
    bool noted : 1, assigned : 1, read : 1;
} smi_handle;

typedef struct {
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

sm_status smi_handles_open(sm_device *device);
void smi_handles_close(sm_device *device);

uint64_t smi_handle_id(const sm_device *device, const smi_handle *handle);

/* The entry of a tensor or a node of this device, or NULL if the id is stale. An entry moves when
 * the table grows. */
smi_handle *smi_handle_find(sm_device *device, uint64_t id);

/* The live tensor after `handle`, or the first if that is NULL; NULL after the last. */
smi_handle *smi_handle_next_live(sm_device *device, const smi_handle *handle);

/* Makes sure that the next `count` entries can be made without growing the table. */
sm_status smi_handles_reserve(sm_device *device, size_t count);

/* Each of these takes one reserved entry. */
uint32_t smi_handle_new_list(sm_device *device);
smi_handle *smi_handle_new_temporary(sm_device *device, uint32_t list, uint32_t lifetime,
                                     smi_node *node);
smi_handle *smi_handle_new_node(sm_device *device, smi_node *node);

void smi_handle_make_live(sm_device *device, smi_handle *handle);
void smi_handle_free(sm_device *device, smi_handle *handle);

/* Frees the tensors of a list, but not its head. */
void smi_handle_free_list(sm_device *device, uint32_t list);

/* The one way to change a tensor's node. Keeps host links and the fallback true. */
void smi_handle_set_node(sm_device *device, smi_handle *handle, smi_node *node);

/* A gradient leaf for a tensor, over the node that computes `value`; NULL if memory runs out. The
 * caller releases it. */
smi_node *smi_handle_make_leaf(sm_device *device, const smi_handle *handle, smi_node *value,
                               uint64_t watched_serial);

static inline bool smi_handle_is_tensor(const smi_handle *handle) {
    return handle->kind == SMI_HANDLE_TEMPORARY || handle->kind == SMI_HANDLE_LIVE;
}

/* Replaces a tensor's fallback, which may be NULL. */
void smi_handle_set_fallback(sm_device *device, smi_handle *handle, smi_value *value,
                             uint64_t version);

#endif
