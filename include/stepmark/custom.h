/* Custom ops: an op of the user's own, with its shape rule, CPU kernel and gradient.
 *
 * A graph knows a custom op by its name and parameters alone, so its hash and its text are the same
 * in every process. The built-in devices run its kernel, "vulkan" on staged copies. Any other back
 * end either claims the node and computes it in its own way, or gives an error that names the op.
 */
#ifndef STEPMARK_CUSTOM_H
#define STEPMARK_CUSTOM_H

#include <stepmark/backend.h>

#define SM_MAX_CUSTOM_INPUTS 8
#define SM_MAX_CUSTOM_PARAMETERS 8

/* The attributes of a "custom" node are this many words whose bytes are the op's name, padded with
 * zeros, and then its parameters. */
#define SM_CUSTOM_NAME_WORDS 8

/* One use of an op. */
typedef struct {
    size_t size; /* of this struct */
    void *user;
    size_t input_count;
    /* Only the kernel is given their data, which it may not change. */
    sm_array inputs[SM_MAX_CUSTOM_INPUTS];
    size_t parameter_count;
    int64_t parameters[SM_MAX_CUSTOM_PARAMETERS];
} sm_custom_call;

/* An op with an effect, such as an exchange with another process, runs exactly once for each use,
 * whether or not its result is used and however the step is read, cut or replayed. A device's
 * effects run in the order in which they were traced, so a read that needs one runs all before it.
 * The two kinds differ only in where they fall among the step's other work: what is started early
 * and awaited late overlaps everything in between.
 *
 * Only two things leave an effect out: sm_discard, and a failure of its run or of a value that any
 * effect of that run needs. */
typedef enum {
    SM_EFFECT_NONE = 0,
    SM_EFFECT_EARLY = 1, /* as soon as its inputs and the effects before it are done */
    SM_EFFECT_LATE = 2   /* once the work that does not need it is done */
} sm_effect;

/* Callbacks run with no lock held, and may run on several threads at once. One that fails returns
 * what sm_backend_error returned. */
typedef struct {
    size_t size;      /* of this struct */
    const char *name; /* 1 to 63 letters, digits, '_', '-' or '.' */
    void *user;

    /* Checks the inputs and parameters, and sets the result's dtype, rank and dims. It runs when
     * the op is traced, and again before each run of the kernel, which therefore meets only what
     * this has accepted, even in a graph that was read from text. */
    sm_status (*shape)(const sm_custom_call *call, sm_array *result);

    /* Writes every element of the result, which is never empty and overlaps no input. Without an
     * effect it must be a function of its inputs and parameters alone, since uses may be merged,
     * repeated or left out. Like `shape`, it runs on any thread, and may call no function on
     * tensors or devices. */
    sm_status (*kernel)(const sm_custom_call *call, const sm_array *result,
                        sm_execution *execution);

    /* Optional: without it, a gradient through the op is an error. It traces one gradient for each
     * input, on the terms of an sm_gradient_rule. */
    sm_status (*gradient)(const sm_custom_call *call, sm_tensor output, sm_tensor output_gradient,
                          const sm_tensor *inputs, sm_tensor *gradients);

    /* With an effect, the shape rule may not give an empty result. */
    sm_effect effect;
} sm_custom_op;

SM_BEGIN_DECLARATIONS

/* Registers an op for the life of the process. The struct and the name are copied. Fails with
 * SM_ERROR_STATE if the name is taken. */
SM_API sm_status sm_custom_register(const sm_custom_op *op);

/* Applies a registered op to 1 to 8 tensors, with up to 8 integers that become part of the graph.
 * A number that changes from step to step is better passed as a scalar tensor. An input may be
 * empty only if the result is. */
SM_API sm_tensor sm_custom(const char *name, size_t count, const sm_tensor *inputs,
                           sm_dims parameters);

/* For the kernel of an effect that sends data elsewhere: whether one of its inputs was computed
 * from an index out of range, in this run or an earlier one. False for any other caller. */
SM_API bool sm_execution_has_faulty_input(sm_execution *execution);

/* For the kernel of an effect that receives such data. The run goes on, and whatever is computed
 * from the effect's result fails with SM_ERROR_INDEX and this message when it is read or saved. */
SM_API sm_status sm_execution_report_faulty_result(sm_execution *execution, const char *message);

SM_END_DECLARATIONS

#endif
