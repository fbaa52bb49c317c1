/* All-reduce, broadcast and all-gather, their gradients, and their tag.
 *
 * Every rank gets the whole result, so the gradient of each begins with an all-reduce. A rank then
 * takes the part that it gave. */
#include "exchange.h"
#include "message.h"

#include <stdlib.h>
#include <stepmark/stepmark.h>

/* It outlives its group if the history of its result does. */
typedef struct {
    smi_mpi_exchange exchange;
    int rank;
} collective;

static sm_tensor trace(collective own, sm_tensor x);

static sm_tensor own_part(const collective *forward, sm_tensor total, sm_tensor input) {
    int64_t dims[SM_MAX_RANK], rank = forward->rank;
    sm_dims shape = {sm_shape(input, dims, SM_MAX_RANK), dims};
    if (forward->exchange.kind == SMI_MPI_ALL_GATHER)
        return sm_reshape(sm_slice(total, SM_DIMS(0), SM_DIMS(rank), SM_DIMS(rank + 1), SM_NO_DIMS),
                          shape);
    if (forward->exchange.kind != SMI_MPI_BROADCAST)
        return total;
    /* A selection keeps every rank's history alike, for the gradient of this gradient. */
    sm_tensor is_root = sm_scalar(sm_device_of(input), SM_BOOL, rank == forward->exchange.root);
    return sm_where(is_root, total, sm_zeros_like(input));
}

static sm_status gradient_rule(void *context, sm_tensor output, sm_tensor output_gradient,
                               size_t count, const sm_tensor *inputs, sm_tensor *gradients) {
    (void)output, (void)count;
    const collective *forward = context;
    collective sum = *forward;
    sum.exchange.kind = SMI_MPI_ALL_REDUCE;
    sum.exchange.root = 0;
    sum.exchange.forward_ticket = inputs[1];
    gradients[0] = own_part(forward, trace(sum, output_gradient), inputs[0]);
    return SM_OK;
}

static sm_tensor with_gradient(const collective *own, sm_tensor value, sm_tensor x) {
    collective *context = malloc(sizeof *context);
    if (!context)
        return sm_fail(SM_ERROR_MEMORY, "out of memory for a collective's gradient");
    *context = *own;
    sm_tensor inputs[] = {x, own->exchange.ticket};
    sm_tensor result = sm_custom_gradient(value, 2, inputs, gradient_rule, context, free);
    if (sm_size(result) < 0)
        free(context);
    return result;
}

static sm_tensor exchange_values(smi_mpi_exchange *exchange, sm_tensor x) {
    int64_t dims[1 + SM_MAX_RANK] = {exchange->group_size};
    size_t rank = sm_shape(x, dims + 1, SM_MAX_RANK);
    bool gathers = exchange->kind == SMI_MPI_ALL_GATHER, is_empty = sm_size(x) == 0;
    smi_mpi_add_layout(exchange, x);

    sm_tensor data = exchange->kind == SMI_MPI_ALL_REDUCE ? smi_mpi_widen(x) : x;
    /* An empty tensor has nothing to send, but the other ranks' may not be empty. */
    if (is_empty)
        data = sm_zeros(sm_device_of(x), sm_dtype_of(data), SM_DIMS(1));
    smi_mpi_start(exchange, data);
    sm_tensor flat = smi_mpi_finish(exchange);
    if (is_empty)
        flat = sm_slice(flat, SM_DIMS(0), SM_DIMS(0), SM_DIMS(0), SM_NO_DIMS);
    sm_dims shape = gathers ? (sm_dims){rank + 1, dims} : (sm_dims){rank, dims + 1};
    return sm_astype(sm_reshape(flat, shape), sm_dtype_of(x));
}

static sm_tensor trace(collective own, sm_tensor x) {
    sm_lifetime_begin();
    sm_tensor result = exchange_values(&own.exchange, x);
    if (smi_mpi_is_float(sm_dtype_of(result)))
        result = with_gradient(&own, result, x);
    sm_lifetime_end(1, &result);
    return result;
}

/* All is checked before anything is traced, since an effect runs even if its result is lost. */
static sm_status check_call(sm_mpi_group *group, smi_mpi_kind kind, sm_tensor x, int root) {
    if (!group)
        return smi_mpi_fail(SM_ERROR_ARGUMENT, "the group is NULL");
    if (root < 0 || root >= group->size)
        return smi_mpi_fail(SM_ERROR_ARGUMENT, "the root is %d; expected a rank from 0 to %d", root,
                            group->size - 1);
    if (kind == SMI_MPI_ALL_REDUCE && sm_dtype_of(x) == SM_BOOL)
        return smi_mpi_fail(SM_ERROR_DTYPE, "got bool; expected a number");
    if (kind == SMI_MPI_ALL_GATHER && sm_shape(x, NULL, 0) == SM_MAX_RANK)
        return smi_mpi_fail(SM_ERROR_LIMIT, "got %d axes, which leaves no room for the ranks'",
                            SM_MAX_RANK);
    return smi_mpi_group_use(group, sm_device_of(x));
}

static sm_tensor call(const char *name, sm_mpi_group *group, smi_mpi_kind kind, sm_tensor x,
                      int root) {
    if (sm_size(x) < 0)
        return sm_stop_gradient(x); /* any op gives the right error */
    sm_status status = check_call(group, kind, x, root);
    if (status != SM_OK)
        return smi_mpi_error_tensor(name, status);
    return trace((collective){{group->number, group->size, kind, root}, group->rank}, x);
}

sm_tensor sm_mpi_all_reduce(sm_mpi_group *group, sm_tensor x) {
    return call("mpi_all_reduce", group, SMI_MPI_ALL_REDUCE, x, 0);
}

sm_tensor sm_mpi_broadcast(sm_mpi_group *group, sm_tensor x, int root) {
    return call("mpi_broadcast", group, SMI_MPI_BROADCAST, x, root);
}

sm_tensor sm_mpi_all_gather(sm_mpi_group *group, sm_tensor x) {
    return call("mpi_all_gather", group, SMI_MPI_ALL_GATHER, x, 0);
}

static sm_status set_tag(sm_mpi_group *group, sm_tensor tag) {
    if (!group)
        return smi_mpi_fail(SM_ERROR_ARGUMENT, "the group is NULL");
    SMI_MPI_TRY(smi_mpi_check_tensor(tag));
    sm_dtype dtype = sm_dtype_of(tag);
    if (dtype == SM_BOOL || smi_mpi_is_float(dtype))
        return smi_mpi_fail(SM_ERROR_DTYPE, "got %s; expected an integer", sm_dtype_name(dtype));
    if (sm_shape(tag, NULL, 0) != 0)
        return smi_mpi_fail(SM_ERROR_SHAPE, "the tag has %zu axes; expected none",
                            sm_shape(tag, NULL, 0));
    SMI_MPI_TRY(smi_mpi_group_use(group, sm_device_of(tag)));
    sm_lifetime_begin();
    sm_status status = smi_mpi_check_tensor(smi_mpi_tag(group->number, sm_astype(tag, SM_I64)));
    sm_lifetime_end(0, NULL);
    return status;
}

sm_status sm_mpi_set_tag(sm_mpi_group *group, sm_tensor tag) {
    return smi_mpi_report("mpi_set_tag", set_tag(group, tag));
}
