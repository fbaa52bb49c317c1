/* Selective update: which commands of a plan must be bound again because their buffers moved. */
#ifndef SMI_LOWER_PLAN_BINDER_H
#define SMI_LOWER_PLAN_BINDER_H

#include "lower/plan/plan.h"

/* What a slot is bound to. It has moved if its id, offset or size differ. */
typedef struct {
    uint64_t id;
    void *memory;
    size_t offset, bytes;
} smi_binding;

typedef struct smi_binder smi_binder;

/* The binder borrows `plan`. */
sm_status smi_binder_create(const smi_plan *plan, smi_binder **binder);
void smi_binder_free(smi_binder *binder); /* ignores NULL */

/* What a run changes. It borrows from the binder until the next prepare. */
typedef struct {
    const smi_binding *slots; /* every slot of the plan, as this run binds it */
    uint32_t command_count;
    const uint32_t *commands; /* those with a slot that moved, in order */
} smi_rebinding;

/* Compares a run's buffers with those last committed, and allocates nothing. */
smi_rebinding smi_binder_prepare(smi_binder *binder, const sm_bindings *bindings);

/* Records that the back end has bound those commands, and counts them. Without this call the old
 * bindings stand, and the next prepare lists the same commands again, beside any others. */
void smi_binder_commit(smi_binder *binder, sm_execution *execution);

#endif
