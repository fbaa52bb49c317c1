/* The op call: from handles to nodes, and from the resulting node back to a handle. It is all that
 * the ops know of a device.
 *
 *     sm_tensor sm_square(sm_tensor x) {
 *         smi_call call;
 *         smi_builder *builder = smi_call_begin(&call, "square");
 *         smi_node *node = smi_call_operand(&call, x);
 *         return smi_call_return(&call, smi_multiply(builder, node, node));
 *     }
 *
 * The first operand, or smi_call_device, locks the device until the call ends, so nothing in
 * between may call a public function on tensors. Failures collect in the builder, and get the
 * call's name in front of their message.
 */
#ifndef SMI_DEVICE_ARENA_API_CALL_H
#define SMI_DEVICE_ARENA_API_CALL_H

#include "device_arena/api/call_state.h"

#include <stepmark/random.h>

smi_builder *smi_call_begin(smi_call *call, const char *name);

/* For an op with no operand. False after a failure. */
bool smi_call_device(smi_call *call, sm_device *device);

/* A tensor's node, borrowed; NULL after a failure. */
smi_node *smi_call_operand(smi_call *call, sm_tensor tensor);

/* The same for several. False after a failure, of which a NULL `tensors` is one. */
bool smi_call_operands(smi_call *call, size_t count, const sm_tensor *tensors, smi_node **nodes);

/* A tensor's node, only to look at: this is no use of the tensor, and its value may be an error. */
const smi_node *smi_call_peek(smi_call *call, sm_tensor tensor);

/* False after a failure too. */
bool smi_call_is_watched(smi_call *call, sm_tensor tensor);

/* Tell the device that this call makes an optimizer with this first parameter, or steps one. */
void smi_call_note_optimizer(smi_call *call, sm_tensor first);
void smi_call_note_update(smi_call *call, sm_tensor first);

/* Points each target at its new value as sm_assign does: all of them, or none. Nodes from
 * smi_call_operand must not be used afterwards. False after a failure. */
bool smi_call_assign(smi_call *call, size_t count, const sm_tensor *targets,
                     smi_node *const *values);

/* What follows needs the device, and so an operand or smi_call_device first. */

/* The number of the step being traced. */
uint64_t smi_call_step(const smi_call *call);

/* The state for the next random draw, and the advancing of it past one that has been made. */
sm_random_state smi_call_random_state(const smi_call *call);
void smi_call_count_draw(smi_call *call);

/* Lists a node that must run exactly once, in a place that was reserved while failing was still
 * possible. */
bool smi_call_reserve_effects(smi_call *call, size_t count);
void smi_call_add_effect(smi_call *call, smi_node *node);

/* Three ways to end a call: with a new temporary, or an error tensor; */
sm_tensor smi_call_return(smi_call *call, smi_node *result);

/* with several temporaries, or an error tensor in each of `tensors`, unless that is NULL; */
sm_status smi_call_return_all(smi_call *call, size_t count, smi_node *const *results,
                              sm_tensor *tensors);

/* or with a status alone. */
sm_status smi_call_end(smi_call *call);

/* As smi_call_end, for a call that has assigned, and so may have ended a turn of a loop. */
sm_status smi_call_end_update(smi_call *call);

/* Ends a call without telling the user of its failure, for a public function that has more to say.
 */
sm_status smi_call_end_quietly(smi_call *call);

/* Unlocks the device for a user's callback, and locks it again. The builder keeps its nodes; any
 * other node that is needed afterwards must have been retained. The device stays open between. */
void smi_call_suspend(smi_call *call);
void smi_call_resume(smi_call *call);

/* The node as a tensor may take it: in a no-gradient scope, without its history. */
smi_node *smi_call_hand_on(smi_call *call, smi_node *node);

/* Makes room for `count` new temporaries. False after a failure. */
bool smi_call_reserve(smi_call *call, size_t count);

/* A new temporary, in the middle of a call. A zeroed handle after a failure. */
sm_tensor smi_call_wrap(smi_call *call, smi_node *node);

/* Ends a call with a result that it wrapped before a last step that must not be followed by a
 * failure, such as a change of state. Gives an error tensor if the call has failed. */
static inline sm_tensor smi_call_return_wrapped(smi_call *call, sm_tensor result) {
    if (call->builder.status != SM_OK)
        return smi_call_return(call, NULL);
    smi_call_end(call);
    return result;
}

/* Ends a call that returns its argument, whatever happened; a failure becomes pending. */
static inline sm_tensor smi_call_return_argument(smi_call *call, sm_tensor argument) {
    (void)smi_call_return_wrapped(call, argument);
    return argument;
}

#endif
