/* The bodies that a graph uses at any depth, as its text and its drawing number them: each once,
 * and after those that it uses itself. */
#ifndef SMI_IR_BODY_LIST_H
#define SMI_IR_BODY_LIST_H

#include "base/text.h"
#include "ir/overlay.h"

/* It borrows the bodies. Of those that differ only in their origins, it has the first. */
typedef struct {
    SMI_VECTOR(const smi_body *) in_order;
    smi_index_table numbers;
} smi_body_list;

/* After a failure there is nothing to free. */
sm_status smi_body_list_collect(smi_body_list *list, const smi_annotated_graph *whole);
void smi_body_list_free(smi_body_list *list);

/* Writes " @N" for each body of a node. */
void smi_body_list_name(const smi_body_list *list, smi_text *text, const smi_annotated_graph *whole,
                        uint32_t number);

#endif
