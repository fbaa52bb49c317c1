/* Random draws. Each device has a seed and a counter, and a draw is a pure function of those two
 * and of each element's position (Philox4x32-10), so every back end draws the same bits. The state,
 * and every number given here, is an input of the graph: a new draw compiles nothing.
 */
#ifndef STEPMARK_RANDOM_H
#define STEPMARK_RANDOM_H

#include <stepmark/core.h>

/* A draw that succeeds adds one to the counter, when it is traced. A new device has both at 0. */
typedef struct {
    uint64_t seed, counter;
} sm_random_state;

SM_BEGIN_DECLARATIONS

/* Sets the seed, and the counter to 0. */
SM_API sm_status sm_random_seed(sm_device *device, uint64_t seed);

/* Read and set both, as a checkpoint does. */
SM_API sm_status sm_random_get_state(sm_device *device, sm_random_state *state);
SM_API sm_status sm_random_set_state(sm_device *device, sm_random_state state);

/* Says which of a job's processes this is, as sm_mpi_open does; it is 0 at first. Each rank then
 * draws dropout masks of its own, on every device that was given no seed. Other draws stay alike,
 * so ranks still build the same weights. To restore a state with the device's present seed and a
 * counter above 0 is to resume, and does not count as giving a seed. */
SM_API void sm_random_set_rank(uint64_t rank);

/* Floats spread evenly over [low, high), with both bounds rounded to `dtype`. */
SM_API sm_tensor sm_random_uniform(sm_device *device, sm_dtype dtype, sm_dims shape, double low,
                                   double high);

/* Normally distributed floats with this mean and standard deviation. */
SM_API sm_tensor sm_random_normal(sm_device *device, sm_dtype dtype, sm_dims shape, double mean,
                                  double deviation);

/* Integers spread evenly over [low, high), which must not be empty and must lie within `dtype`. */
SM_API sm_tensor sm_random_integers(sm_device *device, sm_dtype dtype, sm_dims shape, int64_t low,
                                    int64_t high);

/* SM_BOOL elements, each true with its probability. The float `probability` is broadcast to
 * `shape`; below 0 it counts as 0, and above 1 as 1. */
SM_API sm_tensor sm_random_bernoulli(sm_tensor probability, sm_dims shape);

/* One SM_I64 index for each row of `logits` [..., classes], drawn with the probabilities
 * softmax(logits). The result's shape is [...]. A logit of -inf is never drawn. A row of only
 * -inf, or with a NaN, fails as an index out of range does, with SM_ERROR_INDEX. */
SM_API sm_tensor sm_random_categorical(sm_tensor logits);

SM_END_DECLARATIONS

#endif
