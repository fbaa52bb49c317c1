/* Averaging gradients in buckets.
 *
 * A bucket is a run of gradients, each times this rank's weight, end to end and followed by the
 * weight itself. Its sum over the ranks thus brings its own divisor. Every start is traced before
 * any finish, and effects keep their order, so no run waits until its last bucket is on its way.
 */
#include "exchange.h"
#include "message.h"

#include <limits.h>
#include <stdlib.h>
#include <stepmark/stepmark.h>

typedef struct {
    size_t first, end; /* of its gradients */
    smi_mpi_exchange exchange;
} bucket;

/* The dtype in which a gradient is summed. */
static sm_dtype carrier_of(sm_tensor gradient) {
    return sm_dtype_of(gradient) == SM_F64 ? SM_F64 : SM_F32;
}

/* Where the bucket begins whose last gradient is the one before `end`. */
static size_t find_first(const sm_mpi_group *group, const sm_tensor *gradients, size_t end) {
    size_t first = end - 1;
    sm_dtype dtype = carrier_of(gradients[first]);
    int64_t size = sm_size(gradients[first]);
    while (first > 0 && (size_t)size * sm_dtype_size(dtype) < group->bucket_bytes &&
           carrier_of(gradients[first - 1]) == dtype &&
           sm_size(gradients[first - 1]) < INT_MAX - size)
        size += sm_size(gradients[--first]);
    return first;
}

/* `parts` has room for the bucket's gradients and one more. */
static void start_bucket(bucket *own, const sm_tensor *gradients, sm_tensor weight,
                         sm_tensor *parts) {
    weight = sm_astype(weight, carrier_of(gradients[own->first]));
    /* A rank with no weight has no part in the mean, even if its gradients are NaN. */
    sm_tensor none = sm_zeros_like(weight), is_left_out = sm_equal(weight, none);
    size_t count = 0;
    for (size_t i = own->end; i-- > own->first;) {
        smi_mpi_add_layout(&own->exchange, gradients[i]);
        sm_tensor part = sm_multiply(smi_mpi_widen(gradients[i]), weight);
        parts[count++] = sm_reshape(sm_where(is_left_out, none, part), SM_DIMS(sm_size(part)));
    }
    parts[count++] = sm_reshape(weight, SM_DIMS(1));
    smi_mpi_start(&own->exchange, sm_concat(count, parts, 0));
}

static sm_tensor part_of(sm_tensor vector, int64_t start, int64_t size, sm_dims shape) {
    return sm_reshape(
        sm_slice(vector, SM_DIMS(0), SM_DIMS(start), SM_DIMS(start + size), SM_NO_DIMS), shape);
}

static void finish_bucket(const bucket *own, sm_tensor *gradients) {
    sm_tensor sums = smi_mpi_finish(&own->exchange);
    sm_tensor total_weight = part_of(sums, own->exchange.count - 1, 1, SM_NO_DIMS);
    int64_t start = 0;
    for (size_t i = own->end; i-- > own->first;) {
        int64_t dims[SM_MAX_RANK], size = sm_size(gradients[i]);
        sm_dims shape = {sm_shape(gradients[i], dims, SM_MAX_RANK), dims};
        sm_tensor mean = sm_divide(part_of(sums, start, size, shape), total_weight);
        gradients[i] = sm_astype(mean, sm_dtype_of(gradients[i]));
        start += size;
    }
}

static void trace_buckets(const sm_mpi_group *group, size_t count, sm_tensor *gradients,
                          sm_tensor weight, bucket *buckets, sm_tensor *parts) {
    sm_lifetime_begin();
    sm_no_grad_begin();
    if (weight.id == SM_NO_TENSOR.id)
        weight = sm_ones(sm_device_of(gradients[0]), SM_F32, SM_NO_DIMS);
    size_t bucket_count = 0;
    for (size_t end = count; end > 0; end = buckets[bucket_count++].first) {
        buckets[bucket_count] = (bucket){
            find_first(group, gradients, end), end, {group->number, group->size, SMI_MPI_AVERAGE}};
        start_bucket(&buckets[bucket_count], gradients, weight, parts);
    }
    for (size_t i = 0; i < bucket_count; i++)
        finish_bucket(&buckets[i], gradients);
    sm_no_grad_end();
    sm_lifetime_end(count, gradients);
}

/* All is checked before anything is traced, since an effect runs even if its result is lost. */
static sm_status check_call(sm_mpi_group *group, size_t count, const sm_tensor *gradients,
                            sm_tensor weight) {
    for (size_t i = 0; i < count; i++) {
        SMI_MPI_TRY(smi_mpi_check_tensor(gradients[i]));
        if (!smi_mpi_is_float(sm_dtype_of(gradients[i])))
            return smi_mpi_fail(SM_ERROR_DTYPE, "gradient %zu is %s; expected a float", i,
                                sm_dtype_name(sm_dtype_of(gradients[i])));
        if (sm_size(gradients[i]) >= INT_MAX)
            return smi_mpi_fail(SM_ERROR_LIMIT, "gradient %zu has more than %d elements", i,
                                INT_MAX - 1);
        SMI_MPI_TRY(smi_mpi_group_use(group, sm_device_of(gradients[i])));
    }
    if (weight.id == SM_NO_TENSOR.id)
        return SM_OK;
    SMI_MPI_TRY(smi_mpi_check_tensor(weight));
    if (sm_shape(weight, NULL, 0) != 0)
        return smi_mpi_fail(SM_ERROR_SHAPE, "the weight has %zu axes; expected none",
                            sm_shape(weight, NULL, 0));
    return smi_mpi_group_use(group, sm_device_of(weight));
}

static sm_status average(sm_mpi_group *group, size_t count, sm_tensor *gradients,
                         sm_tensor weight) {
    if (!group || (!gradients && count > 0))
        return smi_mpi_fail(SM_ERROR_ARGUMENT, "%s is NULL", group ? "gradients" : "the group");
    if (count == 0)
        return SM_OK;
    SMI_MPI_TRY(check_call(group, count, gradients, weight));
    bucket *buckets = calloc(count, sizeof *buckets);
    sm_tensor *parts = calloc(count + 1, sizeof *parts);
    bool has_memory = buckets && parts;
    if (has_memory)
        trace_buckets(group, count, gradients, weight, buckets, parts);
    free(buckets);
    free(parts);
    if (!has_memory)
        return smi_mpi_fail(SM_ERROR_MEMORY, "out of memory");
    for (size_t i = 0; i < count; i++)
        SMI_MPI_TRY(smi_mpi_check_tensor(gradients[i]));
    return SM_OK;
}

sm_status sm_mpi_average_gradients(sm_mpi_group *group, size_t count, sm_tensor *gradients,
                                   sm_tensor weight) {
    sm_status status = average(group, count, gradients, weight);
    if (status == SM_OK)
        return SM_OK;
    sm_tensor error = smi_mpi_error_tensor("mpi_average_gradients", status);
    for (size_t i = 0; gradients && i < count; i++)
        gradients[i] = error;
    return status;
}
