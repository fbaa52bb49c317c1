/* The shape rules and kernels of the ops. The rules trust nothing, since a graph may have been
 * read from text. */
#include "exchange.h"

#include "message.h"

#include <limits.h>
#include <pthread.h>
#include <stepmark/custom.h>
#include <stepmark/stepmark.h>

static const char START[] = "mpi.start", FINISH[] = "mpi.finish", TAG[] = "mpi.tag";

/* The parameters of the ops. */
enum { START_GROUP, START_KIND, START_ROOT, START_LAYOUT, START_PARAMETERS };
enum { FINISH_GROUP, FINISH_DTYPE, FINISH_COUNT, FINISH_PARAMETERS };
enum { TAG_GROUP, TAG_PARAMETERS };

static int64_t size_of(const sm_array *array) {
    int64_t size = 1;
    for (size_t axis = 0; axis < array->rank; axis++)
        size *= array->dims[axis];
    return size;
}

static bool is_number(const sm_array *array) {
    return array->dtype == SM_I64 && array->rank == 0;
}

static int64_t number_in(const sm_array *array) {
    return *(const int64_t *)array->data;
}

/* The inputs are the data and, for a gradient, the forward ticket. */
static sm_status start_shape(const sm_custom_call *call, sm_array *result) {
    int64_t kind = call->parameters[START_KIND];
    if (call->input_count > 2 || (call->input_count == 2 && !is_number(&call->inputs[1])) ||
        call->parameter_count != START_PARAMETERS || kind < SMI_MPI_ALL_REDUCE ||
        kind > SMI_MPI_AVERAGE)
        return sm_backend_error(SM_ERROR_ARGUMENT, "expected data, and a collective's terms");
    sm_dtype dtype = call->inputs[0].dtype;
    if ((kind == SMI_MPI_ALL_REDUCE || kind == SMI_MPI_AVERAGE) &&
        (dtype == SM_BOOL || dtype == SM_F16 || dtype == SM_BF16))
        return sm_backend_error(SM_ERROR_DTYPE, "a sum needs integers, f32 or f64");
    if (size_of(&call->inputs[0]) > INT_MAX)
        return sm_backend_error(SM_ERROR_LIMIT, "MPI carries at most 2147483647 elements at once");
    *result = (sm_array){.dtype = SM_I64};
    return SM_OK;
}

static sm_status finish_shape(const sm_custom_call *call, sm_array *result) {
    if (call->input_count != 1 || call->parameter_count != FINISH_PARAMETERS ||
        !is_number(&call->inputs[0]))
        return sm_backend_error(SM_ERROR_ARGUMENT, "expected a ticket, and the result's type");
    *result = (sm_array){.dtype = (sm_dtype)call->parameters[FINISH_DTYPE],
                         .rank = 1,
                         .dims = {call->parameters[FINISH_COUNT]}};
    return SM_OK;
}

static sm_status tag_shape(const sm_custom_call *call, sm_array *result) {
    if (call->input_count != 1 || call->parameter_count != TAG_PARAMETERS ||
        !is_number(&call->inputs[0]))
        return sm_backend_error(SM_ERROR_ARGUMENT, "expected an i64 of rank 0, and a group");
    *result = (sm_array){.dtype = SM_I64};
    return SM_OK;
}

static sm_status end_kernel(sm_status status) {
    smi_mpi_unlock();
    return status == SM_OK ? SM_OK : sm_backend_error(status, smi_mpi_message());
}

static sm_status start_kernel(const sm_custom_call *call, const sm_array *result,
                              sm_execution *execution) {
    smi_mpi_request request = {.terms = {.kind = call->parameters[START_KIND],
                                         .root = call->parameters[START_ROOT],
                                         .dtype = call->inputs[0].dtype,
                                         .count = size_of(&call->inputs[0]),
                                         .layout = call->parameters[START_LAYOUT]},
                               .is_faulty = sm_execution_has_faulty_input(execution),
                               .step = sm_execution_step(execution),
                               .discards = sm_execution_discards(execution),
                               .graph = sm_execution_hash(execution)};
    if (call->input_count == 2)
        request.terms.forward_ticket = number_in(&call->inputs[1]);
    smi_mpi_lock();
    const sm_mpi_group *group = smi_mpi_group_find(call->parameters[START_GROUP]);
    if (!group)
        return end_kernel(SM_ERROR_STATE);
    return end_kernel(
        smi_mpi_channel_start(group->channel, request, call->inputs[0].data, result->data));
}

static sm_status finish_kernel(const sm_custom_call *call, const sm_array *result,
                               sm_execution *execution) {
    int64_t ticket = number_in(&call->inputs[0]);
    smi_mpi_lock();
    const sm_mpi_group *group = smi_mpi_group_find(call->parameters[FINISH_GROUP]);
    if (!group)
        return end_kernel(SM_ERROR_STATE);
    size_t bytes = (size_t)size_of(result) * sm_dtype_size(result->dtype);
    int faulty_rank = -1;
    sm_status status = end_kernel(
        smi_mpi_channel_finish(group->channel, ticket, result->data, bytes, &faulty_rank));
    if (status != SM_OK || faulty_rank < 0)
        return status;
    smi_mpi_fail(SM_OK, "rank %d sent data that came from an index out of range", faulty_rank);
    return sm_execution_report_faulty_result(execution, smi_mpi_message());
}

static sm_status tag_kernel(const sm_custom_call *call, const sm_array *result,
                            sm_execution *execution) {
    (void)execution;
    int64_t tag = *(int64_t *)result->data = number_in(&call->inputs[0]);
    smi_mpi_lock();
    const sm_mpi_group *group = smi_mpi_group_find(call->parameters[TAG_GROUP]);
    if (group)
        smi_mpi_channel_set_tag(group->channel, tag);
    return end_kernel(group ? SM_OK : SM_ERROR_STATE);
}

static sm_status registration;

static void register_once(void) {
    static const sm_custom_op ops[] = {
        {sizeof *ops, START, .shape = start_shape, .kernel = start_kernel,
         .effect = SM_EFFECT_EARLY},
        {sizeof *ops, FINISH, .shape = finish_shape, .kernel = finish_kernel,
         .effect = SM_EFFECT_LATE},
        {sizeof *ops, TAG, .shape = tag_shape, .kernel = tag_kernel, .effect = SM_EFFECT_EARLY},
    };
    for (size_t i = 0; i < sizeof ops / sizeof *ops && registration == SM_OK; i++)
        registration = sm_custom_register(&ops[i]);
}

sm_status smi_mpi_register_ops(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_once);
    if (registration != SM_OK)
        return smi_mpi_fail(registration, "cannot register the ops %s, %s and %s", START, FINISH,
                            TAG);
    return SM_OK;
}

/* A step of FNV-1a, on whole words. */
static uint64_t mix(uint64_t digest, uint64_t word) {
    return (digest ^ word) * UINT64_C(0x100000001b3);
}

void smi_mpi_add_layout(smi_mpi_exchange *exchange, sm_tensor x) {
    int64_t dims[SM_MAX_RANK];
    size_t rank = sm_shape(x, dims, SM_MAX_RANK);
    exchange->layout = mix(mix(exchange->layout, sm_dtype_of(x)), rank);
    for (size_t axis = 0; axis < rank; axis++)
        exchange->layout = mix(exchange->layout, (uint64_t)dims[axis]);
}

void smi_mpi_start(smi_mpi_exchange *exchange, sm_tensor data) {
    exchange->dtype = sm_dtype_of(data);
    exchange->count = sm_size(data);
    sm_tensor inputs[] = {data, exchange->forward_ticket};
    exchange->ticket = sm_custom(
        START, inputs[1].id == SM_NO_TENSOR.id ? 1 : 2, inputs,
        SM_DIMS(exchange->group, exchange->kind, exchange->root, (int64_t)exchange->layout));
}

sm_tensor smi_mpi_finish(const smi_mpi_exchange *exchange) {
    int64_t parts = exchange->kind == SMI_MPI_ALL_GATHER ? exchange->group_size : 1;
    return sm_custom(FINISH, 1, &exchange->ticket,
                     SM_DIMS(exchange->group, exchange->dtype, exchange->count * parts));
}

sm_tensor smi_mpi_tag(int64_t group, sm_tensor tag) {
    return sm_custom(TAG, 1, &tag, SM_DIMS(group));
}

sm_tensor smi_mpi_widen(sm_tensor x) {
    sm_dtype dtype = sm_dtype_of(x);
    return dtype == SM_F16 || dtype == SM_BF16 ? sm_astype(x, SM_F32) : x;
}

bool smi_mpi_is_float(sm_dtype dtype) {
    return dtype == SM_F16 || dtype == SM_BF16 || dtype == SM_F32 || dtype == SM_F64;
}
