/* What a gradient may ask of its device in an op call: where history has ended, and why. */
#ifndef SMI_DEVICE_ARENA_API_HISTORY_H
#define SMI_DEVICE_ARENA_API_HISTORY_H

#include "device_arena/api/call.h"

/* The serial of the last node made before the present step. */
uint64_t smi_call_mark_serial(const smi_call *call);

/* The leaf of the watched tensor with this id; NULL if it is gone or no longer watched. */
smi_node *smi_call_leaf_of(const smi_call *call, uint64_t id);

/* Whether an earlier step used the present value of a leaf's tensor before that was watched. */
bool smi_call_was_used_unwatched(const smi_call *call, const smi_node *leaf);

/* Why the gradient of a watched tensor cannot pass a severed node. */
typedef enum {
    SMI_SEVERED_BY_MARK,
    SMI_SEVERED_BY_COPY,         /* to another device, and back */
    SMI_SEVERED_BY_OTHER_THREAD, /* and of which tensors is not known */
    SMI_SEVERED_AFTER_UPDATE,    /* the history led to a value that this step has replaced */
} smi_severance;

/* Calls `visit` with the leaf of each watched tensor that a severed node's history led to, or with
 * NULL where that is not known. */
typedef void smi_severance_visitor(void *context, const smi_node *leaf, smi_severance why);
void smi_call_visit_severed(const smi_call *call, const smi_node *severed,
                            smi_severance_visitor *visit, void *context);

/* Calls `visit` with the serials of each user and operand in the history that this step's reads
 * have dropped from the nodes with these serials. */
typedef void smi_dropped_visitor(void *context, uint64_t user, uint64_t operand);
void smi_call_visit_dropped(smi_call *call, size_t count, const uint64_t *serials,
                            smi_dropped_visitor *visit, void *context);

/* Tells the device that a gradient of this node is being taken. */
void smi_call_note_loss(smi_call *call, smi_node *loss);

/* Tells the device that a reverse pass has made the nodes after `serial_before`. It gives the first
 * output, as tensor and as node, and the first input's leaf: NULL if the pass
 * met a tensor whose gradient may still be asked, of whose history it is then a part. */
void smi_call_note_gradient(smi_call *call, uint64_t serial_before, sm_tensor tensor,
                            smi_node *output, const smi_node *leaf);

#endif
