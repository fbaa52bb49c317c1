/* Seeing and steering how steps are captured: reports, strict mode, speculative sync and replay.
 * Every text is the caller's to free with sm_text_free. */
#ifndef STEPMARK_CAPTURE_H
#define STEPMARK_CAPTURE_H

#include <stepmark/graph.h>

/* A graph that has just been synced. */
typedef struct {
    size_t size;
    sm_hash hash;
    uint64_t step;
    sm_cause cause;
    bool compiled; /* it was not in the cache */
} sm_sync_event;

/* Runs on the thread that synced, with no lock held, once the graph is queued. It may call
 * anything but the device's last sm_device_close, which would wait for it to return. */
typedef void (*sm_sync_callback)(void *user, sm_device *device, const sm_sync_event *event);

typedef struct {
    size_t size;
    /* A read or sm_sync_tensors of work that is not yet marked fails with SM_ERROR_STATE. */
    bool forbid_early_reads;
    /* The sync of one more distinct graph than this, counted from now, fails with SM_ERROR_LIMIT
     * and says how it differs. Its cut stays waiting. 0 for any number. */
    size_t max_graphs;
} sm_strict_options;

/* A step that was traced once and can be run again. */
typedef struct sm_replay sm_replay;

typedef struct {
    size_t size;
    size_t bytes;        /* that it holds: its graph, its tables, and the data that it captured */
    size_t result_count; /* the tensors that the step made and kept, and that are still live */
} sm_replay_info;

SM_BEGIN_DECLARATIONS

/* Calls back on each graph that is synced; NULL stops that. `user` must last until syncs that
 * are under way have returned. */
SM_API sm_status sm_set_sync_callback(sm_device *device, sm_sync_callback callback, void *user);

/* Says why the graph of this hash was compiled: its first real difference from the nearest earlier
 * graph in the cache. NULL stands for the latest compile. STEPMARK_EXPLAIN=1 prints the same on
 * stderr at every compile. */
SM_API sm_status sm_explain_compile(sm_device *device, const sm_hash *hash, char **text);

/* Turns surprises into errors. NULL switches strict mode off. */
SM_API sm_status sm_set_strict(sm_device *device, const sm_strict_options *options);

/* Speculative sync makes an early read keep the values that the rest of the step used the last time
 * that graph was read. It changes no result, and is on unless STEPMARK_SPECULATE is 0. */
SM_API sm_status sm_set_speculation(sm_device *device, bool enabled);

/* A table of the device's live tensors: type, bytes, pending work and name scope. */
SM_API sm_status sm_live_tensor_report(sm_device *device, char **text);

/* The ops that a tensor's value still needs and that no cut has taken; -1 for a bad handle. */
SM_API int64_t sm_pending_ops(sm_tensor tensor);

/* The name scope in which a tensor's present value was made; "" if none. */
SM_API sm_status sm_scope_of(sm_tensor tensor, char **text);

/* Starts to capture a step of the calling thread. Work that is not yet marked is no part of it, and
 * becomes a cut of its own. */
SM_API sm_status sm_capture_begin(sm_device *device);

/* Ends the step as sm_mark_step does, and gives what was traced since sm_capture_begin as a replay,
 * which the caller destroys. `inputs` are the tensors that each run will replace: computed ones,
 * such as sm_from_host gives, or those of sm_scalar. Other data and numbers that the step took from
 * the caller stay as they were traced.
 *
 * Fails if a replay would not do what tracing does, as when the step was split by a read or a mark,
 * or used a temporary from before it that is not listed. The status is then SM_ERROR_STATE, or
 * SM_ERROR_ARGUMENT for an input, and the message says why. Either way the capture is over, and
 * the step is marked as usual. */
SM_API sm_status sm_capture_end(sm_device *device, size_t count, const sm_tensor *inputs,
                                sm_replay **replay);

/* Does what tracing the step again on these inputs, sm_mark_step and sm_sync would do, with no
 * tracing and no hashing. It reads the present values of the live tensors that the step read, gives
 * new values to those that it kept or assigned, and draws fresh random numbers. Each input has the
 * type of the captured one, and is from sm_scalar if that was. Blocks as sm_sync does.
 *
 * A run is rejected if tracing might give another graph: if a tensor that the step used has another
 * type, if one that it read has another value, or if its gradients would differ because of what is
 * watched. It then changes no tensor and marks no step.
 *
 * Rejected or not, a run returns the thread's pending error and clears it, as sm_mark_step does. So
 * after an earlier call's failure a sound run is marked, though not synced, and yet fails. */
SM_API sm_status sm_replay_run(sm_replay *replay, size_t count, const sm_tensor *inputs);

/* SM_OK unless sm_replay_run would be rejected, and then sm_error_message says why. It runs
 * nothing, and leaves no error pending. */
SM_API sm_status sm_replay_check(const sm_replay *replay, size_t count, const sm_tensor *inputs);

SM_API sm_status sm_replay_describe(const sm_replay *replay, sm_replay_info *info);

/* The hash of the captured graph; zero for NULL. */
SM_API sm_hash sm_replay_hash(const sm_replay *replay);

/* May come after the device is closed. NULL is ignored. */
SM_API void sm_replay_destroy(sm_replay *replay);

SM_END_DECLARATIONS

#endif
