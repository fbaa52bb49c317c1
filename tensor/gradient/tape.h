/* The tape: what one differentiation knows about the nodes that it has met, kept beside them. */
#ifndef SMI_TENSOR_GRADIENT_TAPE_H
#define SMI_TENSOR_GRADIENT_TAPE_H

#include "base/vector.h"
#include "tensor/gradient/parts.h"

typedef struct {
    smi_node *node;          /* retained, since a user's rule runs with the device unlocked */
    smi_node *decomposition; /* differentiated in the node's place, if set */
    smi_node *gradient;      /* the sum so far, but for the parts */
    uint32_t last_part;      /* counted from 1; 0 if there is none */
    bool requested;          /* the leaf of an input */
    bool reached;            /* by the walk from the outputs */
    bool wanted;             /* leads to a requested leaf */
    bool used;               /* by the outputs, judged inside calls too; only where there are any */
    bool expanded;           /* its decomposition, if it needs one, has been walked */
    bool searched;           /* by the search for uses before a watch */
} smi_tape_entry;

typedef struct {
    smi_gradient_part part;
    uint32_t previous; /* of the same entry */
} smi_tape_part;

typedef struct smi_tape {
    smi_builder *builder;
    SMI_VECTOR(smi_tape_entry) entries;
    SMI_VECTOR(smi_tape_part) parts;
    uint32_t *table; /* open addressing: entries counted from 1, and 0 where empty */
    int table_bits;
    smi_node *position_table; /* see smi_backward_position_table */
} smi_tape;

/* A node's entry or NULL. Entries move when one is added. */
smi_tape_entry *smi_tape_find(const smi_tape *tape, const smi_node *node);

/* A node's entry, made if it has none; NULL after a failure. */
smi_tape_entry *smi_tape_enter(smi_tape *tape, smi_node *node);

void smi_tape_add(smi_tape *tape, smi_tape_entry *entry, smi_node *gradient);

/* The sum of all that an entry has been passed; NULL if that is nothing, or after a failure. */
smi_node *smi_tape_total(smi_tape *tape, smi_tape_entry *entry);

void smi_tape_free(smi_tape *tape);

#endif
