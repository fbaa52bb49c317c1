/* Speculative sync.
 *
 * An early read computes inner nodes and throws them away, and the rest of the step, above all its
 * backward pass, computes them again. So each early cut stamps its inner nodes with their
 * positions. A later cut of the same step that reaches stamped nodes tells the cache which ones it
 * used, and the next early cut with the same hash keeps those as outputs.
 *
 * The last three calls work on the graph that the flattener holds, before its nodes get values.
 * They need the device's lock, and cannot fail: without memory, a guess is simply not made.
 */
#ifndef SMI_DEVICE_ARENA_SPECULATION_H
#define SMI_DEVICE_ARENA_SPECULATION_H

#include "device_arena/context.h"

/* Never under the NaN check, which would take a value that is kept on a guess for a result. */
bool smi_speculation_is_on(const sm_device *device);

/* Adds to the flattener's outputs the nodes that are wanted of this graph. True if there are any.
 */
bool smi_speculation_add_outputs(sm_device *device, sm_hash hash, const smi_graph *graph);

/* Notes what any cut uses of this step's early reads. */
void smi_speculation_learn(sm_device *device, const smi_graph *graph);

/* Stamps an early cut's nodes. Its outputs from `first_guess` on were added by speculation. */
void smi_speculation_remember(sm_device *device, sm_hash hash, const smi_graph *graph,
                              uint32_t first_guess);

#endif
