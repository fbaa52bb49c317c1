/* An exchange in a graph: two custom ops with effects. "mpi.start" hands its input to the group's
 * channel as early as it can, and gives a ticket. "mpi.finish" redeems that as late as it can. */
#ifndef SMI_MPI_EXCHANGE_H
#define SMI_MPI_EXCHANGE_H

#include "group.h"

typedef struct {
    int64_t group, group_size;
    smi_mpi_kind kind;
    int root;
    uint64_t layout;          /* starts at 0 */
    sm_tensor forward_ticket; /* of the exchange whose gradient this is, if any */
    /* Set by the start. */
    sm_dtype dtype;
    int64_t count;
    sm_tensor ticket;
} smi_mpi_exchange;

/* Does nothing after the first call. */
sm_status smi_mpi_register_ops(void);

/* Adds a tensor's dtype and shape to what the ranks must agree on. */
void smi_mpi_add_layout(smi_mpi_exchange *exchange, sm_tensor x);

/* Trace the two ops. `data` is not empty. The result is a vector, with no gradient. Errors pass
 * through as error tensors. */
void smi_mpi_start(smi_mpi_exchange *exchange, sm_tensor data);
sm_tensor smi_mpi_finish(const smi_mpi_exchange *exchange);

/* Traces "mpi.tag", which hands an SM_I64 of rank 0 to the channel and sends nothing. */
sm_tensor smi_mpi_tag(int64_t group, sm_tensor tag);

/* A tensor in the dtype in which it is summed. */
sm_tensor smi_mpi_widen(sm_tensor x);

bool smi_mpi_is_float(sm_dtype dtype);

#endif
