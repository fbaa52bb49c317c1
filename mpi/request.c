/* Saying how ranks disagree. */
#include "request.h"

#include "message.h"

#include <inttypes.h>
#include <string.h>

/* The ranks that a message has room to describe. */
enum { MOST_DESCRIBED = 4 };

#define APPEND(format, ...) smi_mpi_fail(SM_OK, "%s" format, smi_mpi_message(), __VA_ARGS__)

static const char *name_of(smi_mpi_kind kind) {
    switch (kind) {
    case SMI_MPI_ALL_REDUCE: return "all_reduce";
    case SMI_MPI_BROADCAST: return "broadcast";
    case SMI_MPI_ALL_GATHER: return "all_gather";
    case SMI_MPI_AVERAGE: return "average_gradients";
    case SMI_MPI_CLOSE: break;
    }
    return "an unknown collective";
}

void smi_mpi_describe(const smi_mpi_request *request, int rank) {
    if (request->terms.kind == SMI_MPI_CLOSE) {
        APPEND("rank %d is closing the group", rank);
        return;
    }
    const char *dtype = sm_dtype_name((sm_dtype)request->terms.dtype);
    APPEND("rank %d has %s of %" PRId64 " %s", rank, name_of((smi_mpi_kind)request->terms.kind),
           request->terms.count, dtype ? dtype : "elements");
    if (request->terms.kind == SMI_MPI_BROADCAST)
        APPEND(" from rank %" PRId64, request->terms.root);
    if (request->terms.forward_ticket != 0)
        APPEND(" for the gradient of the group's exchange %" PRId64 ",",
               request->terms.forward_ticket - 1);
    if (request->terms.tag != 0)
        APPEND(" with tag %" PRId64, request->terms.tag);
    APPEND(" as exchange %" PRId64 " of step %" PRIu64 ", in graph %016" PRIx64 "%016" PRIx64,
           request->terms.place, request->step, request->graph.high, request->graph.low);
}

static bool agree(smi_mpi_request a, smi_mpi_request b) {
    return memcmp(&a.terms, &b.terms, sizeof a.terms) == 0;
}

static bool differ_only_in_layout(smi_mpi_request a, smi_mpi_request b) {
    a.terms.layout = b.terms.layout;
    return agree(a, b);
}

static bool differ_only_in_pace(smi_mpi_request a, smi_mpi_request b) {
    a.terms.pace = b.terms.pace;
    return agree(a, b);
}

static const char SKIPPED[] = "the ranks have marked or discarded different numbers of steps, so "
                              "one may have skipped a step (if one "
                              "does so on purpose, give each training step's number to set_tag)";

sm_status smi_mpi_compare(const smi_mpi_request *requests, int rank_count) {
    int dissenters = 0;
    for (int rank = 1; rank < rank_count; rank++) {
        if (agree(requests[0], requests[rank]) || ++dissenters >= MOST_DESCRIBED)
            continue;
        if (dissenters == 1) {
            bool skipped = differ_only_in_pace(requests[0], requests[rank]);
            smi_mpi_fail(SM_OK,
                         "%s: ", skipped ? SKIPPED : "the ranks traced different collectives");
            smi_mpi_describe(&requests[0], 0);
        }
        APPEND("%s", "; ");
        smi_mpi_describe(&requests[rank], rank);
        if (differ_only_in_layout(requests[0], requests[rank]))
            APPEND("%s", ", from tensors of other shapes or dtypes");
    }
    if (dissenters >= MOST_DESCRIBED)
        APPEND("; in all, %d ranks differ from rank 0", dissenters);
    return dissenters > 0 ? SM_ERROR_STATE : SM_OK;
}

int smi_mpi_faulty_rank(const smi_mpi_request *requests, int rank_count) {
    bool is_broadcast = requests->terms.kind == SMI_MPI_BROADCAST;
    for (int rank = 0; rank < rank_count; rank++)
        if (requests[rank].is_faulty && (!is_broadcast || rank == requests->terms.root))
            return rank;
    return -1;
}
