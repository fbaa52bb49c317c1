/* Devices, and the life of a step: trace, mark, sync, wait. */
#ifndef STEPMARK_DEVICE_H
#define STEPMARK_DEVICE_H

#include <stepmark/core.h>

/* A device that can be opened. */
typedef struct {
    char name[80];         /* for sm_device_open */
    char description[256]; /* for people; may be empty */
} sm_device_info;

/* Says whether a wait should be given up. It runs on the waiting thread, with no lock held. */
typedef bool (*sm_interrupt_callback)(void *user);

/* Calls `work(context)` once, on this thread, and returns when it has. No lock is held. */
typedef void (*sm_blocking_callback)(void (*work)(void *context), void *context);

SM_BEGIN_DECLARATIONS

/* The devices of every back end, open or not. Further contexts on the same hardware, such as
 * "cpu:1", are not listed. Returns the full count and writes at most `capacity` entries. May block
 * while a driver loads. */
SM_API size_t sm_available_devices(sm_device_info *devices, size_t capacity);

/* Opens a back end's device by name, such as "cpu" or "ref". With an index, as in "cpu:1", it is a
 * context of its own; "cpu" is "cpu:0". Opening a name again returns the same context, counted. */
SM_API sm_status sm_device_open(const char *name, sm_device **device);

/* Undoes one open. The last one blocks until queued runs end, drops all other work, and frees the
 * device's tensors, whose handles become stale. NULL is ignored. */
SM_API void sm_device_close(sm_device *device);

/* Caps the threads that share a CPU kernel, on all devices of the process, and returns the cap
 * before; 0 is none. It changes no result. A cap that is in force when the first CPU device opens
 * also bounds how many threads are made, until the last one closes. */
SM_API size_t sm_limit_threads(size_t most);

/* The device's full name, such as "cpu:0", valid until it is closed; NULL if it is not open. */
SM_API const char *sm_device_name(sm_device *device);

/* Ends a step. The calling thread's temporaries on the device end, and the pending work of all live
 * tensors is cut into one graph. Nothing is hashed, compiled or run, unless 64 cuts are waiting
 * already: the oldest is then synced first, which may block. Such a mark ends by reporting on
 * earlier runs, as sm_sync does.
 *
 * If the thread has a pending error, the step is still marked and that error is returned. */
SM_API sm_status sm_mark_step(sm_device *device);

/* Hashes each cut graph in order, finds or compiles its program, and queues it. Work not yet marked
 * is left alone. Blocks only while the run queue is full.
 *
 * After a failure the cut is still waiting, for another sync or for sm_discard. Also reports a run
 * that has failed, or has met an index out of range, since the last report. */
SM_API sm_status sm_sync(sm_device *device);

/* Blocks until the queued runs have ended; syncs nothing. Reports a run that failed, or that met an
 * index out of range, since the last report. */
SM_API sm_status sm_wait(sm_device *device);

/* From now on, whenever a read, wait, sync or mark on this thread is waiting for runs, it asks
 * `callback` about every 50 ms. On true the call returns SM_ERROR_INTERRUPTED; nothing is lost,
 * the runs go on, and the call may be made again. NULL, the default, never interrupts. */
SM_API void sm_set_interrupt_callback(sm_interrupt_callback callback, void *user);

/* Any op may make an automatic cut, and so compile or wait for the queue. From now on, every thread
 * does that inside `callback`, where a language binding can release its interpreter's lock. NULL is
 * the default. */
SM_API void sm_set_blocking_callback(sm_blocking_callback callback);

/* Drops all work not yet queued. Each tensor gets its last computed value back, or becomes an error
 * tensor, until reassigned, if it never had one. */
SM_API sm_status sm_discard(sm_device *device);

/* The number of marks so far, which is also the number of the step being traced; 0 for a device
 * that is not open. */
SM_API uint64_t sm_step_count(sm_device *device);

/* A step's hashes: those of its early reads and of its cut, in the order first synced. The last
 * 1,024 steps are held, and the last 1,024 hashes of each. Returns the full count and writes at
 * most `capacity` entries. */
SM_API size_t sm_synced_hashes(sm_device *device, uint64_t step, sm_hash *hashes, size_t capacity);

/* The device's live tensors, in the order they were first kept. The handles are borrowed. Returns
 * the full count and writes at most `capacity` entries. */
SM_API size_t sm_live_tensors(sm_device *device, sm_tensor *tensors, size_t capacity);

/* A counter's value, or -1 for an unknown name or a device that is not open. What runs count, such
 * as "kernels_run", is complete after sm_wait. */
SM_API int64_t sm_counter(sm_device *device, const char *name);

/* The name of counter number `index`, or NULL past the last. The string is static. */
SM_API const char *sm_counter_name(size_t index);

SM_END_DECLARATIONS

#endif
