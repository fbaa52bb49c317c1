/* Where a step's time goes, and where its numbers go wrong.
 *
 * One profile at a time records every device of the process. It runs the same programs, and gives
 * the same results, as running without it. With STEPMARK_PROFILE=file in the environment, one
 * starts when the first device opens and is saved to that file when the process exits.
 */
#ifndef STEPMARK_PROFILE_H
#define STEPMARK_PROFILE_H

#include <stepmark/graph.h>

/* A finished recording. It never changes, and outlives the devices that it saw. */
typedef struct sm_profile sm_profile;

typedef struct {
    size_t size;
    /* The most that the recording holds; 64 MiB by default. Later events are dropped and counted,
     * while the kernels seen so far go on adding up. A run in progress may hold as much again. */
    size_t max_bytes;
    /* Logs the values whose names start with this, of at most 255 bytes; NULL logs none. A node's
     * name is "scope/op", or "op" outside any scope. Its value comes from the reference
     * interpreter, which is slow, but also sees what the back end has fused away. */
    const char *values;
} sm_profile_options;

/* What profiles have seen of one kernel. Times are in nanoseconds of CLOCK_MONOTONIC. */
typedef struct {
    size_t size;
    const char *name;
    const char *ops, *scopes; /* the distinct ones among its nodes, joined by ", " */
    uint64_t flops, bytes;    /* of one run */
    uint64_t run_count, total_time;
    /* Of the latest run. Of several dispatches, the id and sizes are the first one's. */
    uint64_t start, end, dispatch_id;
    uint32_t global_size[3], local_size[3]; /* zeros on a device that has none */
} sm_kernel_record;

/* One launch of a kernel on a device. A kernel may take several, as a split reduction does. */
typedef struct {
    const char *name; /* of the kernel */
    size_t kernel;    /* numbered as for sm_graph_kernel */
    uint64_t id, start, end;
    uint32_t global_size[3], local_size[3];
} sm_dispatch;

/* A value that a profile logged. */
typedef struct {
    const char *name;
    uint64_t step;
    sm_array array;
} sm_logged_value;

/* An op produces a NaN or an infinity if it gives one where its operands held none. One that came
 * as an input, a scalar or a constant, such as a mask, was not produced. */
typedef enum {
    SM_NAN_CHECK_OFF = 0,
    SM_NAN_CHECK_RESULTS = 1, /* those that reach a result, and so not one that `where` discards */
    SM_NAN_CHECK_ALL = 2
} sm_nan_check;

SM_BEGIN_DECLARATIONS

/* Starts recording. Fails with SM_ERROR_STATE if a profile is recording already. */
SM_API sm_status sm_profile_begin(const sm_profile_options *options);

/* Waits for every device's queued runs, and ends the recording. If the wait is interrupted, it ends
 * with no profile. The caller gives `*profile` to sm_profile_destroy, which ignores NULL. */
SM_API sm_status sm_profile_end(sm_profile **profile);
SM_API void sm_profile_destroy(sm_profile *profile);

/* A table of the kernels by total time, with each one's share, GFLOP/s and GB/s. The caller frees
 * `*text` with sm_text_free. */
SM_API sm_status sm_profile_summary(const sm_profile *profile, char **text);

/* Writes a Chrome trace, which Perfetto opens, and replaces the file atomically. Blocks. */
SM_API sm_status sm_profile_save(const sm_profile *profile, const char *path);

/* The number of events that were malformed or did not fit; 0 for NULL. */
SM_API uint64_t sm_profile_dropped(const sm_profile *profile);

/* The logged values, in order, which borrow from the profile. Returns the full count and writes at
 * most `capacity` entries. */
SM_API size_t sm_profile_values(const sm_profile *profile, sm_logged_value *values,
                                size_t capacity);

/* The record of a kernel, numbered as for sm_graph_kernel; its strings last as long as the handle.
 * Fails with SM_ERROR_STATE if the graph has never run while a profile was recording. */
SM_API sm_status sm_graph_kernel_record(const sm_graph *graph, size_t kernel,
                                        sm_kernel_record *record);

/* The dispatches of the graph's latest profiled run, in order; their names last as long as the
 * handle. Returns the full count, 0 before any such run, and writes at most `capacity` entries. */
SM_API size_t sm_graph_dispatches(const sm_graph *graph, sm_dispatch *dispatches, size_t capacity);

/* Names the steps that are cut from now on, for profiles and back ends, in at most 63 bytes. NULL
 * clears the name. It does not enter the hash. */
SM_API sm_status sm_set_step_name(sm_device *device, const char *name);

/* Has the reference interpreter check the steps that are cut from now on, which is slow. They still
 * give their results. The next sync, wait or read then returns SM_ERROR_NUMERIC, naming the first
 * op at fault and its scope. STEPMARK_NAN_CHECK=1 or 2 sets this for each device as it opens. */
SM_API sm_status sm_set_nan_check(sm_device *device, sm_nan_check check);

SM_END_DECLARATIONS

#endif
