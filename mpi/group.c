/* Opening and closing groups, and with them MPI itself. */
#include "group.h"

#include "cores.h"
#include "exchange.h"
#include "message.h"

#include <stdlib.h>
#include <stepmark/device.h>
#include <stepmark/random.h>
#include <string.h>

enum {
    /* Many times what a network carries during its latency, and a small part of most models. */
    DEFAULT_BUCKET_BYTES = 1 << 20,
    /* One rank may well spend minutes on evaluation or a checkpoint. */
    DEFAULT_TIMEOUT_SECONDS = 1800,
};

static sm_mpi_group *groups;
static size_t opening_count; /* of groups that are not listed yet, and need MPI all the same */
static int64_t last_number;
static bool must_finalize;
static atomic_bool is_finalizing; /* by the library itself, which then holds the lock */

static sm_status read_options(const sm_mpi_options *given, sm_mpi_options *options) {
    *options = (sm_mpi_options){0};
    if (given && (given->size < sizeof given->size || given->size > sizeof *options))
        return smi_mpi_fail(SM_ERROR_ARGUMENT,
                            "options.size is %zu; expected the size of the struct, %zu",
                            given->size, sizeof *options);
    if (given)
        memcpy(options, given, given->size);
    if (!(options->timeout_seconds >= 0))
        return smi_mpi_fail(SM_ERROR_ARGUMENT, "the timeout is %g s; expected 0 or more",
                            options->timeout_seconds);
    if (options->communicator && *options->communicator == MPI_COMM_NULL)
        return smi_mpi_fail(SM_ERROR_ARGUMENT, "the communicator is MPI_COMM_NULL");
    if (options->bucket_bytes == 0)
        options->bucket_bytes = DEFAULT_BUCKET_BYTES;
    if (options->timeout_seconds == 0)
        options->timeout_seconds = DEFAULT_TIMEOUT_SECONDS;
    return SM_OK;
}

/* MPI_Finalize waits for every rank. If this one has failed and left a group open, the others are
 * waiting for it in a collective, and would until the timeout. */
static int leave_groups(MPI_Comm self, int key, void *value, void *state) {
    (void)self, (void)key, (void)value, (void)state;
    if (is_finalizing)
        return MPI_SUCCESS;
    smi_mpi_lock();
    must_finalize = false;
    for (sm_mpi_group *group = groups; group; group = group->next)
        smi_mpi_channel_announce_leaving(group->channel);
    for (sm_mpi_group *group = groups; group; group = group->next)
        smi_mpi_channel_leave(group->channel);
    smi_mpi_unlock();
    return MPI_SUCCESS;
}

/* The first thing that MPI_Finalize does is to delete the attributes of MPI_COMM_SELF. */
sm_status smi_mpi_at_finalize(MPI_Comm_delete_attr_function *function) {
    int key;
    SMI_MPI_TRY(smi_mpi_check(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, function, &key, NULL)));
    int code = MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    MPI_Comm_free_keyval(&key);
    return smi_mpi_check(code);
}

static sm_status start_mpi(void) {
    int has_started, has_ended, level;
    MPI_Initialized(&has_started);
    MPI_Finalized(&has_ended);
    if (has_ended)
        return smi_mpi_fail(SM_ERROR_STATE, "MPI has been finalized, and cannot start again");
    if (!has_started) {
        SMI_MPI_TRY(smi_mpi_check(MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level)));
        must_finalize = true;
    }
    SMI_MPI_TRY(smi_mpi_check(MPI_Query_thread(&level)));
    if (level < MPI_THREAD_SERIALIZED)
        return smi_mpi_fail(SM_ERROR_UNSUPPORTED,
                            "MPI grants %s; expected MPI_THREAD_SERIALIZED or more from "
                            "MPI_Init_thread, since steps run on a thread of their own",
                            level == MPI_THREAD_SINGLE ? "MPI_THREAD_SINGLE"
                                                       : "MPI_THREAD_FUNNELED");
    return SM_OK;
}

static sm_status set_up(sm_mpi_group *group, const sm_mpi_options *options) {
    SMI_MPI_TRY(start_mpi());
    if (last_number == 0)
        SMI_MPI_TRY(smi_mpi_at_finalize(leave_groups));
    MPI_Comm communicator = options->communicator ? *options->communicator : MPI_COMM_WORLD;
    int has_two_sides;
    SMI_MPI_TRY(smi_mpi_check(MPI_Comm_test_inter(communicator, &has_two_sides)));
    if (has_two_sides)
        return smi_mpi_fail(SM_ERROR_ARGUMENT, "got an intercommunicator; expected one group");
    SMI_MPI_TRY(smi_mpi_check(MPI_Comm_rank(communicator, &group->rank)));
    SMI_MPI_TRY(smi_mpi_check(MPI_Comm_size(communicator, &group->size)));
    int world_rank;
    SMI_MPI_TRY(smi_mpi_check(MPI_Comm_rank(MPI_COMM_WORLD, &world_rank)));
    sm_random_set_rank((uint64_t)world_rank);
    SMI_MPI_TRY(smi_mpi_meet(communicator));
    SMI_MPI_TRY(smi_mpi_share_cores(communicator));
    SMI_MPI_TRY(smi_mpi_channel_open(communicator, options->timeout_seconds, &group->channel));
    group->bucket_bytes = options->bucket_bytes;
    group->number = ++last_number;
    group->next = groups;
    groups = group;
    return SM_OK;
}

static sm_status open_group(const sm_mpi_options *given, sm_mpi_group **result) {
    if (!result)
        return smi_mpi_fail(SM_ERROR_ARGUMENT, "the result pointer is NULL");
    *result = NULL;
    sm_mpi_options options;
    SMI_MPI_TRY(read_options(given, &options));
    SMI_MPI_TRY(smi_mpi_register_ops());
    sm_mpi_group *group = calloc(1, sizeof *group);
    if (!group)
        return smi_mpi_fail(SM_ERROR_MEMORY, "out of memory");
    smi_mpi_lock();
    opening_count++;
    sm_status status = set_up(group, &options);
    opening_count--;
    smi_mpi_unlock();
    if (status == SM_OK)
        *result = group;
    else
        free(group);
    return status;
}

sm_status sm_mpi_open(const sm_mpi_options *options, sm_mpi_group **group) {
    return smi_mpi_report("mpi_open", open_group(options, group));
}

/* Takes a group off the list, so that no run finds it any more. */
static void withdraw(const sm_mpi_group *group) {
    smi_mpi_lock();
    sm_mpi_group **link = &groups;
    while (*link != group)
        link = &(*link)->next;
    *link = group->next;
    smi_mpi_unlock();
}

static sm_status disconnect(sm_mpi_group *group) {
    smi_mpi_lock();
    bool is_abandoned;
    sm_status status = smi_mpi_channel_close(group->channel, &is_abandoned);
    /* Finalizing would wait for the missing ranks. Without it, the launcher ends the job. */
    must_finalize = must_finalize && !is_abandoned;
    if (must_finalize && !groups && opening_count == 0) {
        must_finalize = false;
        is_finalizing = true;
        MPI_Finalize();
    }
    smi_mpi_unlock();
    return status;
}

/* An interrupt cannot end the call, since the runs are using the channel. */
static sm_status insist(sm_status (*call)(sm_device *device), sm_device *device) {
    sm_status status = call(device);
    for (; status == SM_ERROR_INTERRUPTED; status = call(device))
        sm_clear_error();
    return status;
}

/* Another rank may have synced a marked step by a read, and its results are the program's. */
static sm_status finish_steps(sm_device *device) {
    sm_status synced = insist(sm_sync, device), waited = insist(sm_wait, device);
    return waited != SM_OK ? waited : synced;
}

sm_status sm_mpi_close(sm_mpi_group *group) {
    if (!group)
        return SM_OK;
    sm_status finished = group->device ? finish_steps(group->device) : SM_OK;
    withdraw(group);
    sm_status status = disconnect(group);
    sm_device_close(group->device);
    free(group);
    return finished != SM_OK ? finished : smi_mpi_report("mpi_close", status);
}

int sm_mpi_rank(const sm_mpi_group *group) {
    return group ? group->rank : -1;
}

int sm_mpi_size(const sm_mpi_group *group) {
    return group ? group->size : -1;
}

sm_mpi_group *smi_mpi_group_find(int64_t number) {
    sm_mpi_group *group = groups;
    while (group && group->number != number)
        group = group->next;
    if (!group)
        smi_mpi_fail(SM_ERROR_STATE, "its group has been closed");
    return group;
}

sm_status smi_mpi_group_use(sm_mpi_group *group, sm_device *device) {
    sm_device *first = group->device;
    if (!first) {
        if (sm_device_open(sm_device_name(device), &first) != SM_OK)
            return smi_mpi_fail(SM_ERROR_DEVICE, "%s", sm_error_message());
        sm_device *winner = NULL;
        if (!atomic_compare_exchange_strong(&group->device, &winner, first)) {
            sm_device_close(first);
            first = winner;
        }
    }
    if (first != device)
        return smi_mpi_fail(SM_ERROR_DEVICE, "got a tensor on %s; the group's are on %s",
                            sm_device_name(device), sm_device_name(first));
    return SM_OK;
}
