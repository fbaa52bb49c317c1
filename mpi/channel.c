/* The stages of an exchange, and the polling that takes it through them. */
#include "channel.h"

#include "base/os.h"
#include "message.h"
#include "pace.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <stepmark/tracer.h>
#include <string.h>
#include <time.h>

enum {
    /* Between the polls of a thread that has nothing to gain by haste: about 1% of a core, and less
     * than a bucket takes on a network of 10 Gbit/s. */
    PAUSE_NANOSECONDS = 250 * 1000,
    /* A run polls without pause for this long, which covers the usual skew between ranks. */
    EAGER_NANOSECONDS = 20 * 1000 * 1000,
};

typedef enum { QUEUED, AGREEING, TRANSFERRING, DONE } stage;

typedef struct exchange {
    struct exchange *next;
    int64_t ticket;
    stage stage;
    smi_mpi_request request;
    MPI_Request in_flight;
    size_t bytes, capacity; /* of the result, and of `data` */
    int faulty_rank;        /* once the ranks have agreed */
    max_align_t data[];     /* MPI works on it in place */
} exchange;

struct smi_mpi_channel {
    MPI_Comm for_requests, for_data;
    MPI_Op narrow_sum;
    int rank, size;
    double timeout_seconds;

    exchange *first, *last;
    exchange *spare; /* finished ones, so that a steady step allocates nothing */
    int64_t last_ticket;
    uint64_t step; /* of the last exchange started */
    int64_t next_place, tag;
    bool is_tagged;
    smi_mpi_pace pace;

    sm_status failure; /* the first, which stands from then on */
    char message[SMI_MPI_MESSAGE_BYTES];

    pthread_t thread;
    pthread_cond_t started;
    bool is_closing;
    smi_mpi_request requests[]; /* by rank, for the exchange that is agreeing */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void smi_mpi_lock(void) {
    pthread_mutex_lock(&lock);
}

void smi_mpi_unlock(void) {
    pthread_mutex_unlock(&lock);
}

/* Keeps the channel's first failure, and returns that. */
static sm_status remember(smi_mpi_channel *channel, sm_status status) {
    if (channel->failure == SM_OK && status != SM_OK) {
        channel->failure = status;
        memcpy(channel->message, smi_mpi_message(), sizeof channel->message);
    }
    return channel->failure == SM_OK ? SM_OK
                                     : smi_mpi_fail(channel->failure, "%s", channel->message);
}

/* Floats go as floats and all else as unsigned integers, whose sums wrap as the core's do. */
static MPI_Datatype datatype_of(sm_dtype dtype) {
    if (dtype == SM_F32 || dtype == SM_F64)
        return dtype == SM_F32 ? MPI_FLOAT : MPI_DOUBLE;
    size_t width = sm_dtype_size(dtype);
    if (width <= 2)
        return width == 1 ? MPI_UINT8_T : MPI_UINT16_T;
    return width == 4 ? MPI_UINT32_T : MPI_UINT64_T;
}

/* Stands in for MPI_SUM on 8 and 16 bits, where Open MPI's vector routines saturate. */
/* NOLINTNEXTLINE(readability-non-const-parameter): the signature is MPI's. */
static void add_narrow(void *addends, void *sums, int *count, MPI_Datatype *type) {
    if (*type == MPI_UINT8_T) {
        for (int index = 0; index < *count; index++)
            ((uint8_t *)sums)[index] += ((const uint8_t *)addends)[index];
    } else {
        for (int index = 0; index < *count; index++)
            ((uint16_t *)sums)[index] += ((const uint16_t *)addends)[index];
    }
}

static int begin_transfer(const smi_mpi_channel *channel, exchange *own) {
    MPI_Datatype type = datatype_of((sm_dtype)own->request.terms.dtype);
    int count = (int)own->request.terms.count, root = (int)own->request.terms.root;
    MPI_Op sum = type == MPI_UINT8_T || type == MPI_UINT16_T ? channel->narrow_sum : MPI_SUM;
    switch ((smi_mpi_kind)own->request.terms.kind) {
    case SMI_MPI_ALL_REDUCE:
    case SMI_MPI_AVERAGE:
        return MPI_Iallreduce(MPI_IN_PLACE, own->data, count, type, sum, channel->for_data,
                              &own->in_flight);
    case SMI_MPI_BROADCAST:
        return MPI_Ibcast(own->data, count, type, root, channel->for_data, &own->in_flight);
    case SMI_MPI_ALL_GATHER:
        return MPI_Iallgather(MPI_IN_PLACE, count, type, own->data, count, type, channel->for_data,
                              &own->in_flight);
    case SMI_MPI_CLOSE: break;
    }
    return MPI_SUCCESS;
}

static sm_status enter_next_stage(smi_mpi_channel *channel, exchange *own) {
    switch (own->stage++) {
    case QUEUED:
        return smi_mpi_check(MPI_Iallgather(&own->request, SMI_MPI_REQUEST_WORDS, MPI_INT64_T,
                                            channel->requests, SMI_MPI_REQUEST_WORDS, MPI_INT64_T,
                                            channel->for_requests, &own->in_flight));
    case AGREEING:
        SMI_MPI_TRY(smi_mpi_compare(channel->requests, channel->size));
        own->faulty_rank = smi_mpi_faulty_rank(channel->requests, channel->size);
        return smi_mpi_check(begin_transfer(channel, own));
    case TRANSFERRING:
    case DONE: break;
    }
    return SM_OK;
}

/* Takes every exchange as far as it can go at once. */
static sm_status advance(smi_mpi_channel *channel) {
    SMI_MPI_TRY(channel->failure);
    for (exchange *own = channel->first; own; own = own->next) {
        for (int ended = true; ended && own->stage != DONE;) {
            SMI_MPI_TRY(smi_mpi_check(MPI_Test(&own->in_flight, &ended, MPI_STATUS_IGNORE)));
            if (ended)
                SMI_MPI_TRY(enter_next_stage(channel, own));
        }
        if (own->stage == AGREEING)
            break;
    }
    return SM_OK;
}

static bool is_busy(const smi_mpi_channel *channel) {
    for (const exchange *own = channel->first; own; own = own->next)
        if (own->stage != DONE)
            return channel->failure == SM_OK;
    return false;
}

static void rest(bool briefly) {
    smi_mpi_unlock();
    if (briefly)
        sched_yield();
    else
        nanosleep(&(struct timespec){.tv_nsec = PAUSE_NANOSECONDS}, NULL);
    smi_mpi_lock();
}

static void *serve(void *argument) {
    smi_mpi_channel *channel = argument;
    smi_mpi_lock();
    while (!channel->is_closing) {
        if (is_busy(channel)) {
            remember(channel, advance(channel));
            rest(false);
        } else {
            pthread_cond_wait(&channel->started, &lock);
        }
    }
    smi_mpi_unlock();
    return NULL;
}

/* A spare exchange that is large enough, or a new one in place of one that is not. */
static exchange *take_exchange(smi_mpi_channel *channel, size_t bytes) {
    exchange **best = NULL;
    for (exchange **link = &channel->spare; *link; link = &(*link)->next)
        if ((*link)->capacity >= bytes && (!best || (*link)->capacity < (*best)->capacity))
            best = link;
    exchange **link = best ? best : &channel->spare, *taken = *link;
    if (taken)
        *link = taken->next;
    if (best)
        return taken;
    free(taken);
    taken = malloc(sizeof *taken + bytes);
    if (taken)
        taken->capacity = bytes;
    return taken;
}

void smi_mpi_channel_set_tag(smi_mpi_channel *channel, int64_t tag) {
    channel->tag = tag;
    channel->is_tagged = true;
}

sm_status smi_mpi_channel_start(smi_mpi_channel *channel, smi_mpi_request request, const void *data,
                                int64_t *ticket) {
    SMI_MPI_TRY(remember(channel, SM_OK));
    bool gathers = request.terms.kind == SMI_MPI_ALL_GATHER;
    size_t given = (size_t)request.terms.count * sm_dtype_size((sm_dtype)request.terms.dtype);
    size_t bytes = gathers ? given * (size_t)channel->size : given;
    exchange *own = take_exchange(channel, bytes);
    if (!own)
        return remember(channel, smi_mpi_fail(SM_ERROR_MEMORY, "no memory for %zu bytes", bytes));
    if (request.step != channel->step)
        channel->next_place = 0;
    channel->step = request.step;
    request.terms.place = channel->next_place++;
    request.terms.tag = channel->tag;
    if (!channel->is_tagged)
        request.terms.pace = smi_mpi_pace_note(&channel->pace, (smi_mpi_kind)request.terms.kind,
                                               request.step + request.discards);
    *ticket = ++channel->last_ticket;
    *own = (exchange){NULL, *ticket, QUEUED, request, MPI_REQUEST_NULL, bytes, own->capacity};
    if (data)
        memcpy((char *)own->data + (gathers ? given * (size_t)channel->rank : 0), data, given);
    *(channel->first ? &channel->last->next : &channel->first) = own;
    channel->last = own;
    pthread_cond_signal(&channel->started);
    return remember(channel, advance(channel));
}

static bool is_late(const smi_mpi_channel *channel, uint64_t start) {
    return (double)(sm_tracer_now() - start) > channel->timeout_seconds * 1e9;
}

static sm_status fail_late(const smi_mpi_channel *channel, const exchange *own) {
    smi_mpi_fail(SM_OK, "the other ranks did not answer within %g s: ", channel->timeout_seconds);
    smi_mpi_describe(&own->request, channel->rank);
    return SM_ERROR_BACKEND;
}

/* Waits for the oldest exchange. */
static sm_status await_first(smi_mpi_channel *channel) {
    uint64_t start = sm_tracer_now();
    for (;;) {
        SMI_MPI_TRY(advance(channel));
        if (channel->first->stage == DONE)
            return SM_OK;
        if (is_late(channel, start))
            return fail_late(channel, channel->first);
        rest(sm_tracer_now() - start < EAGER_NANOSECONDS || channel->first->stage == TRANSFERRING);
    }
}

sm_status smi_mpi_channel_finish(smi_mpi_channel *channel, int64_t ticket, void *result,
                                 size_t bytes, int *faulty_rank) {
    while (channel->first && channel->first->ticket <= ticket) {
        SMI_MPI_TRY(remember(channel, await_first(channel)));
        exchange *own = channel->first;
        channel->first = own->next;
        own->next = channel->spare;
        channel->spare = own;
        if (own->ticket == ticket && own->bytes == bytes) {
            if (result)
                memcpy(result, own->data, bytes);
            *faulty_rank = own->faulty_rank;
            return SM_OK;
        }
    }
    return smi_mpi_fail(SM_ERROR_STATE, "no such exchange is under way");
}

sm_status smi_mpi_meet(MPI_Comm communicator) {
    MPI_Request barrier;
    SMI_MPI_TRY(smi_mpi_check(MPI_Ibarrier(communicator, &barrier)));
    for (int ended = false;; rest(false)) {
        SMI_MPI_TRY(smi_mpi_check(MPI_Test(&barrier, &ended, MPI_STATUS_IGNORE)));
        if (ended)
            return SM_OK;
    }
}

static sm_status duplicate(MPI_Comm communicator, MPI_Comm *copy) {
    SMI_MPI_TRY(smi_mpi_check(MPI_Comm_dup(communicator, copy)));
    return smi_mpi_check(MPI_Comm_set_errhandler(*copy, MPI_ERRORS_RETURN));
}

static sm_status connect_channel(smi_mpi_channel *channel, MPI_Comm communicator) {
    SMI_MPI_TRY(duplicate(communicator, &channel->for_requests));
    SMI_MPI_TRY(duplicate(communicator, &channel->for_data));
    SMI_MPI_TRY(smi_mpi_check(MPI_Comm_rank(communicator, &channel->rank)));
    SMI_MPI_TRY(smi_mpi_check(MPI_Op_create(add_narrow, true, &channel->narrow_sum)));
    if (!smi_os_thread_start(&channel->thread, serve, channel))
        return smi_mpi_fail(SM_ERROR_MEMORY, "cannot start a thread");
    return SM_OK;
}

static void free_exchanges(exchange *list) {
    for (exchange *next; list; list = next) {
        next = list->next;
        free(list);
    }
}

static void free_channel(smi_mpi_channel *channel) {
    if (channel->for_requests != MPI_COMM_NULL)
        MPI_Comm_free(&channel->for_requests);
    if (channel->for_data != MPI_COMM_NULL)
        MPI_Comm_free(&channel->for_data);
    if (channel->narrow_sum != MPI_OP_NULL)
        MPI_Op_free(&channel->narrow_sum);
    free_exchanges(channel->first);
    free_exchanges(channel->spare);
    pthread_cond_destroy(&channel->started);
    free(channel);
}

sm_status smi_mpi_channel_open(MPI_Comm communicator, double timeout_seconds,
                               smi_mpi_channel **result) {
    int size;
    SMI_MPI_TRY(smi_mpi_check(MPI_Comm_size(communicator, &size)));
    smi_mpi_channel *channel = malloc(sizeof *channel + (size_t)size * sizeof *channel->requests);
    if (!channel)
        return smi_mpi_fail(SM_ERROR_MEMORY, "out of memory");
    *channel = (smi_mpi_channel){.for_requests = MPI_COMM_NULL,
                                 .for_data = MPI_COMM_NULL,
                                 .narrow_sum = MPI_OP_NULL,
                                 .size = size,
                                 .timeout_seconds = timeout_seconds,
                                 .started = PTHREAD_COND_INITIALIZER};
    sm_status status = connect_channel(channel, communicator);
    if (status == SM_OK)
        *result = channel;
    else
        free_channel(channel);
    return status;
}

/* After a disagreement every rank has begun the same transfers, so those can still end. */
static bool settle(smi_mpi_channel *channel) {
    if (channel->failure != SM_OK && channel->failure != SM_ERROR_STATE)
        return false;
    uint64_t start = sm_tracer_now();
    for (exchange *own = channel->first; own;) {
        int ended;
        if (MPI_Test(&own->in_flight, &ended, MPI_STATUS_IGNORE) != MPI_SUCCESS ||
            is_late(channel, start))
            return false;
        if (ended)
            own = own->next;
        else
            rest(false);
    }
    return true;
}

static sm_status start_closing(smi_mpi_channel *channel, int64_t *ticket) {
    channel->next_place = channel->tag = 0;
    return smi_mpi_channel_start(channel, (smi_mpi_request){.terms.kind = SMI_MPI_CLOSE}, NULL,
                                 ticket);
}

void smi_mpi_channel_announce_leaving(smi_mpi_channel *channel) {
    start_closing(channel, &(int64_t){0});
}

/* Runs may be waiting on the channel meanwhile, so nothing is taken off it or freed. */
void smi_mpi_channel_leave(smi_mpi_channel *channel) {
    uint64_t start = sm_tracer_now();
    while (is_busy(channel) && !is_late(channel, start))
        rest(false);
    settle(channel);
    channel->failure = SM_OK; /* this one must replace any other, so that `settle` keeps off MPI */
    remember(channel, smi_mpi_fail(SM_ERROR_BACKEND, "MPI was finalized while the group was open"));
}

sm_status smi_mpi_channel_close(smi_mpi_channel *channel, bool *is_abandoned) {
    int64_t ticket = 0;
    sm_status status = start_closing(channel, &ticket);
    if (status == SM_OK)
        status = smi_mpi_channel_finish(channel, ticket, NULL, 0, &(int){0});
    channel->is_closing = true;
    pthread_cond_signal(&channel->started);
    smi_mpi_unlock();
    pthread_join(channel->thread, NULL);
    smi_mpi_lock();
    /* A collective cannot be cancelled, so MPI keeps the memory of those that never end. */
    *is_abandoned = !settle(channel);
    if (!*is_abandoned)
        free_channel(channel);
    return status;
}
