/* The interface between the library and a back end: memory, compile, execute, destroy.
 *
 * One device's calls to `execute` come one at a time and in queue order, from any thread. Its other
 * calls come one at a time too. They may come during an `execute`, but never concern the memory or
 * the program that it is using. A back end calls nothing of the library's but the functions of this
 * header and tracer.h, and those that read, retain or release the graphs that it is given.
 */
#ifndef STEPMARK_BACKEND_H
#define STEPMARK_BACKEND_H

#include <stepmark/graph.h>
#include <stepmark/tracer.h>

/* What `compile` tells the library about a program. */
typedef struct sm_compilation sm_compilation;

/* The context of one call to `execute`. */
typedef struct sm_execution sm_execution;

/* Device memory holding one row-major tensor. */
typedef struct {
    uint64_t id;  /* of the allocation: never 0 and never used again, although `memory` may be */
    void *memory; /* as `allocate` gave it */
    size_t bytes; /* as asked of `allocate`, which may be more than the tensor needs */
} sm_buffer;

/* Everything one run reads and writes. */
typedef struct {
    size_t size; /* of this struct */
    size_t input_count;
    const sm_buffer *inputs;
    size_t output_count;
    const sm_buffer *outputs;
    size_t scalar_count;
    const uint64_t *scalars; /* host memory; each holds its element's bits, zero-extended */
    sm_buffer workspace;     /* zeroed if the program asked for none; its contents are undefined */
} sm_bindings;

/* What the library may assume of a back end. One that leaves memory to the library has the first
 * four without saying so. */
typedef enum {
    /* Its `memory` is a host pointer. The library then copies without `write` and `read`, and
     * tensors can be mapped and can borrow memory. */
    SM_CAN_ADDRESS_MEMORY = 1 << 0,
    /* Memory costs nothing until it is touched, so the library may ask for room to grow. */
    SM_CAN_OVERCOMMIT = 1 << 1,
    /* Its devices work in the child of a fork. Otherwise they are closed there. */
    SM_CAN_SURVIVE_FORK = 1 << 2,
    /* The process may exit during `execute`. Otherwise an exit first waits for the queued runs. */
    SM_CAN_EXIT_WHILE_RUNNING = 1 << 3,
    /* An input needs only the alignment of its elements, and not that of 64 bytes. */
    SM_CAN_READ_UNALIGNED = 1 << 4
} sm_capability;

/* A callback that fails returns what sm_backend_error returned. */
typedef struct {
    size_t size;      /* of this struct */
    const char *name; /* what sm_device_open takes: 1 to 63 letters, digits, '_', '-' or '.' */
    void *user;       /* passed to `open` */

    /* Optional. `*device` is passed to every other callback. */
    sm_status (*open)(void *user, uint32_t index, void **device);
    void (*close)(void *device);

    /* All four, or none: the library then uses host memory, aligned to 64 bytes. `bytes` is never 0
     * in `allocate`. `write` and `read` return when the copy is complete. */
    sm_status (*allocate)(void *device, size_t bytes, void **memory);
    void (*release)(void *device, void *memory);
    sm_status (*write)(void *device, void *memory, size_t offset, const void *data, size_t bytes);
    sm_status (*read)(void *device, void *memory, size_t offset, void *data, size_t bytes);

    /* Whether the back end runs this node. A composite node that it declines is decomposed, and any
     * other is an error. NULL claims every node but the composites and custom ops. */
    bool (*claims)(void *device, const sm_graph *graph, size_t node);

    /* Makes a program of a graph. The graph is lent until `destroy`, and that of `claims` for the
     * call; to hold either for longer, retain it and later release it. Its nodes have no scopes or
     * metadata. */
    sm_status (*compile)(void *device, const sm_graph *graph, sm_compilation *compilation,
                         void **program);
    /* Runs a program, and returns when its outputs are complete. */
    sm_status (*execute)(void *device, void *program, const sm_bindings *bindings,
                         sm_execution *execution);
    void (*destroy)(void *device, void *program);

    /* Optional. Writes one terminated line about device `index`, such as its model, in at most
     * `capacity` bytes, or returns false if the list has ended before it. It may be called from any
     * thread, with no device open. NULL lists device 0 alone. */
    bool (*describe)(void *user, uint32_t index, char *description, size_t capacity);

    /* The newest set of ops that the back end knows: 0, or 1 for those in docs/backends.md. It is
     * neither asked about nor given an op of a later set, which is decomposed instead. */
    uint32_t opset;

    uint32_t capabilities; /* a set of sm_capability */
} sm_backend;

SM_BEGIN_DECLARATIONS

/* Registers a back end for the life of the process. The table and its name are copied. `compile`
 * and `execute` are required. A table from an older release lacks the later entries, which count as
 * NULL; one from a newer release is refused only if it sets an entry that this one does not know.
 * Fails with SM_ERROR_STATE if the name is taken. */
SM_API sm_status sm_backend_register(const sm_backend *backend);

/* Records why a callback fails, and returns `status`. The message is copied. */
SM_API sm_status sm_backend_error(sm_status status, const char *message);

/* Asks for device memory for intermediates. All of a device's programs share one such block. */
SM_API void sm_compilation_set_workspace(sm_compilation *compilation, size_t bytes);

/* Says how much host memory the program holds, which counts against the cache's limit. */
SM_API void sm_compilation_set_program_bytes(sm_compilation *compilation, size_t bytes);

/* Says how much a run takes from sm_execution_allocate, so that it is there before the run. */
SM_API void sm_compilation_set_scratch(sm_compilation *compilation, size_t bytes);

/* Promises that the program is right whether or not this output is bound to this input's buffer,
 * whichever other allowed pairs share too. The two must be of equal size. */
SM_API sm_status sm_compilation_allow_sharing(sm_compilation *compilation, size_t output,
                                              size_t input);

/* Describes the program's next kernel; they are numbered from 0. All is copied. */
SM_API sm_status sm_compilation_add_kernel(sm_compilation *compilation, const sm_kernel_info *info);

/* Host memory that lasts until `execute` returns, or NULL if there is none. `alignment` is a power
 * of two. Not for concurrent calls. */
SM_API void *sm_execution_allocate(sm_execution *execution, size_t bytes, size_t alignment);

/* The run's event tracer, or NULL while no profile is recording. */
SM_API sm_tracer *sm_execution_tracer(sm_execution *execution);

/* The name that sm_set_step_name had given the step when it was cut, or "". It lasts until
 * `execute` returns. */
SM_API const char *sm_execution_step_name(sm_execution *execution);

/* The number of the step that the run belongs to, and its synced hash. Zero for NULL. */
SM_API uint64_t sm_execution_step(sm_execution *execution);
SM_API sm_hash sm_execution_hash(sm_execution *execution);

/* How often sm_discard had been called on the device when the run was cut. Zero for NULL. */
SM_API uint64_t sm_execution_discards(sm_execution *execution);

/* Reports that a gather or scatter node met an index out of range. Safe from any thread. */
SM_API void sm_execution_report_index(sm_execution *execution, size_t node);

SM_END_DECLARATIONS

#endif
