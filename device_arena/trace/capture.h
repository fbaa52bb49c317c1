/* A capture in progress: what each tensor held when it began, and what the step has done with the
 * tensors since. A replay is made of these facts and the step's graph. Everything here needs the
 * device's lock. */
#ifndef SMI_DEVICE_ARENA_TRACE_CAPTURE_H
#define SMI_DEVICE_ARENA_TRACE_CAPTURE_H

#include "device_arena/trace/handles.h"

#include <stepmark/random.h>

/* The bits of a handle's `uses`, which a capture clears as it begins. */
typedef enum {
    SMI_USE_NONE,
    SMI_USE_VALUE = 1 << 0,  /* the value that it began with was an operand, or was read */
    SMI_USE_SHAPE = 1 << 1,  /* the shape that it began with was asked for */
    SMI_USE_STATUS = 1 << 2, /* the step asked whether it is watched */
    SMI_USE_WATCH = 1 << 3,  /* the step watched or unwatched it */
    SMI_USE_ASSIGN = 1 << 4,
    SMI_USE_KEEP = 1 << 5,
    SMI_USE_GRADIENT = 1 << 6 | SMI_USE_STATUS, /* it asked that in order to take a gradient */
    /* The capture works these out. */
    SMI_USE_EARLIER = 1 << 7,      /* it was there before the capture */
    SMI_USE_BEFORE_WATCH = 1 << 8, /* it had a use before SMI_USE_WATCH */
    SMI_USE_OTHER_THREAD = 1 << 9, /* which kept it or assigned to it */
    SMI_USE_NEW_VALUE = 1 << 10,   /* a value that the step assigned to it was an operand */
} smi_use;

/* A tensor that had a value when the capture began. */
typedef struct {
    uint64_t id;
    smi_node *node; /* resolved and retained, so that the value keeps its identity */
    bool was_live, was_watched;
} smi_holding;

typedef SMI_VECTOR(smi_node *) smi_node_list;

/* The counts that must not move during a capture, and where the draws and the nodes had got to. */
typedef struct {
    uint64_t step, cuts, discards, random_resets;
    sm_random_state random;
    uint64_t serial;
} smi_capture_start;

typedef struct smi_capture {
    const void *thread; /* whose step it is */
    smi_capture_start start;
    uint64_t thread_reads; /* how many the thread will have made, if it reads no other device */
    bool in_no_gradient_scope;
    bool differentiates; /* some tensor had SMI_USE_GRADIENT */
    bool lacks_memory;   /* for one of the lists */
    SMI_VECTOR(smi_holding) holdings;
    smi_node_list reads;   /* whose elements went to the host */
    smi_node_list losses;  /* whose gradients it took */
    smi_node_list imports; /* copies from another device */
} smi_capture;

static inline bool smi_node_predates(const smi_capture *capture, const smi_node *node) {
    return node->serial <= capture->start.serial;
}

/* Notes what every tensor holds. The caller fills in the rest. */
sm_status smi_capture_create(smi_handles *handles, smi_capture **capture);

/* NULL is ignored. */
void smi_capture_free(smi_capture *capture, smi_node_pool *nodes);

void smi_capture_note_use(smi_capture *capture, const void *thread, smi_handle *handle,
                          smi_use use);

void smi_capture_note_loss(smi_capture *capture, const void *thread, smi_node *loss);

/* Adds a node to the capture's `reads` or `imports`. */
void smi_capture_note_transfer(smi_capture *capture, const void *thread, smi_node_list *list,
                               smi_node *node);

#endif
