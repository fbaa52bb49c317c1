/* Tensor handles: making them, their lifetime, and getting data in and out.
 *
 * A tensor is a value: no two tensors alias. An op's result is a temporary, which ends at its
 * thread's next sm_mark_step on that device, when the lifetime scope around it ends, or when the
 * thread exits. sm_keep turns it into a live tensor, and only live tensors are computed by a step.
 */
#ifndef STEPMARK_TENSOR_H
#define STEPMARK_TENSOR_H

#include <stepmark/core.h>

/* A hold on a tensor's memory. */
typedef struct sm_mapping sm_mapping;

SM_BEGIN_DECLARATIONS

/* A tensor holding a copy of `data`, which is row-major. Any non-zero byte is a true SM_BOOL. */
SM_API sm_tensor sm_from_host(sm_device *device, sm_dtype dtype, sm_dims shape, const void *data);

/* As sm_from_host, but with no copy: the tensor borrows `data`, and the library never writes to it.
 * The memory must stay valid until `release`, which may be NULL, is called with `user`. That comes
 * once no tensor, pending work or run needs it, from a later call on the device and with no lock
 * held; and not at all if this call fails. Runs read the memory as it is when they execute, so
 * change it only after sm_wait, and with no unsynced work that should see the old contents.
 *
 * `data` is aligned for its dtype, and each SM_BOOL is 0 or 1. It is SM_ERROR_UNSUPPORTED where the
 * back end cannot read such memory in place. */
SM_API sm_tensor sm_from_memory(sm_device *device, sm_dtype dtype, sm_dims shape, const void *data,
                                sm_destructor release, void *user);

/* A tensor of rank 0. The number is an input of the graph, so changing it compiles nothing. For an
 * integer dtype it must be whole and in range. */
SM_API sm_tensor sm_scalar(sm_device *device, sm_dtype dtype, double value);

/* As sm_scalar, for integers that a double cannot hold. For SM_U64 the bits are taken as given. */
SM_API sm_tensor sm_scalar_int(sm_device *device, sm_dtype dtype, int64_t value);

/* Copies a tensor out, row-major; `bytes` must be its exact size. Syncs whatever the tensor needs,
 * marked or not, and blocks until it is computed.
 *
 * A value that was computed from an index out of range, however many steps ago, gives
 * SM_ERROR_INDEX at every read. The data is still written. */
SM_API sm_status sm_read(sm_tensor tensor, void *data, size_t bytes);

/* As sm_read, for a tensor of one element and any dtype. */
SM_API sm_status sm_item(sm_tensor tensor, double *value);

/* As sm_read, but with no copy: `*data` is the tensor's own memory, aligned to 64 bytes unless it
 * is borrowed, and must not be written. Whatever becomes of the tensor, it stays valid and
 * unchanged until the caller gives `*mapping` to sm_unmap, and so long the device stays open. After
 * a failure both are NULL; it is SM_ERROR_UNSUPPORTED where the host cannot address the device's
 * memory. */
SM_API sm_status sm_map(sm_tensor tensor, const void **data, sm_mapping **mapping);

/* As sm_map, on any device, for a caller that may write to the memory. No other value changes.
 * If nothing but this tensor holds the value, the memory is the tensor's own, and the tensor shows
 * what is written until an op next takes it: it then goes on with a copy. Otherwise the caller gets
 * the copy. */
SM_API sm_status sm_map_writable(sm_tensor tensor, void **data, sm_mapping **mapping);

/* NULL is ignored. Blocks as sm_device_close does, if nothing else keeps the device open. */
SM_API void sm_unmap(sm_mapping *mapping);

/* The same value on a device. If that is another device, this blocks as sm_read does. No
 * gradient crosses devices: one that would have to is SM_ERROR_GRADIENT. */
SM_API sm_tensor sm_to_device(sm_tensor tensor, sm_device *device);

/* Syncs what these tensors of one device need, marked or not, and no more. Blocks only while the
 * run queue is full. */
SM_API sm_status sm_sync_tensors(size_t count, const sm_tensor *tensors);

/* Makes a tensor live and owned by the caller, and returns it. Further keeps are counted. */
SM_API sm_tensor sm_keep(sm_tensor tensor);

/* Undoes one keep; the last frees the tensor at once. Frees a temporary early. An error tensor is
 * ignored, and a stale or zeroed handle becomes the thread's pending error. */
SM_API void sm_release(sm_tensor tensor);

/* Points `target` at a new value of the same dtype and device; the shape may change. Nothing
 * recorded from the old value changes. If `value` is an error, `target` stays as it was. */
SM_API sm_status sm_assign(sm_tensor target, sm_tensor value);

/* Fails as an op does, for ops that are built on this API: the error becomes pending and the
 * result is an error tensor. The message is copied, and sm_error_message gives it too. A status
 * that is no error counts as SM_ERROR_ARGUMENT. */
SM_API sm_tensor sm_fail(sm_status status, const char *message);

/* Reports an error tensor or a stale handle, and then clears the thread's pending error. */
SM_API sm_status sm_check(sm_tensor tensor);

/* Lifetime scopes nest, per thread. Ending one frees the temporaries made inside it, on every
 * device, except `survivors`, which pass to the scope around it. */
SM_API void sm_lifetime_begin(void);
SM_API sm_status sm_lifetime_end(size_t count, const sm_tensor *survivors);

/* What is known of a tensor without computing it. For an error tensor or a stale handle these
 * return NULL, SM_NO_DTYPE, 0 or -1, and the error becomes pending. */
SM_API sm_device *sm_device_of(sm_tensor tensor);
SM_API sm_dtype sm_dtype_of(sm_tensor tensor);
/* Returns the rank and writes at most `capacity` lengths; SM_MAX_RANK is always enough. */
SM_API size_t sm_shape(sm_tensor tensor, int64_t *lengths, size_t capacity);
/* The length of one axis. */
SM_API int64_t sm_length(sm_tensor tensor, int64_t axis);
/* The number of elements. */
SM_API int64_t sm_size(sm_tensor tensor);
/* Whether the tensor's value still needs a sync. */
SM_API bool sm_is_pending(sm_tensor tensor);

SM_END_DECLARATIONS

#endif
