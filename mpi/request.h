/* What a rank asks for in one exchange, and the comparison of all ranks' requests. */
#ifndef SMI_MPI_REQUEST_H
#define SMI_MPI_REQUEST_H

#include <stepmark/core.h>

/* These numbers are part of graphs' hashes. */
typedef enum {
    SMI_MPI_ALL_REDUCE = 1,
    SMI_MPI_BROADCAST = 2,
    SMI_MPI_ALL_GATHER = 3,
    SMI_MPI_AVERAGE = 4, /* an all-reduce of one bucket of gradients */
    SMI_MPI_CLOSE = 5,   /* has no data, and is never in a graph */
} smi_mpi_kind;

/* It travels as an array of 64-bit words. */
typedef struct {
    /* What all ranks must agree on. */
    struct {
        int64_t kind, root, dtype, count;
        int64_t layout; /* a digest of the types that were flattened into the data */
        /* Among the exchanges of its step. Without it, a rank that left one out would be paired
         * with the others' next one for as long as the types allowed. */
        int64_t place;
        /* For the gradient of a collective, the ticket of that one, and otherwise 0. Gradients are
         * traced in the order of a rank's own graph, which says nothing of the other ranks'. */
        int64_t forward_ticket;
        int64_t tag;  /* the program's own */
        int64_t pace; /* stands in for the tag if the program sets none; see pace.h */
    } terms;
    int64_t is_faulty; /* the data that it gives came from an index out of range */
    /* Only for messages: graphs differ with the batch size, and step counts with work done alone.
     */
    uint64_t step, discards;
    sm_hash graph;
} smi_mpi_request;

enum { SMI_MPI_REQUEST_WORDS = sizeof(smi_mpi_request) / sizeof(int64_t) };

/* Fails, naming the ranks and their graphs, unless all have the same terms. */
sm_status smi_mpi_compare(const smi_mpi_request *requests, int rank_count);

/* The first rank whose data is faulty and goes into the result, or -1. The requests agree. */
int smi_mpi_faulty_rank(const smi_mpi_request *requests, int rank_count);

/* Adds a description of a rank's request to the thread's message. */
void smi_mpi_describe(const smi_mpi_request *request, int rank);

#endif
