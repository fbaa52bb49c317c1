/* Everything that the rest of a training run depends on, in one safetensors file: the parameters,
 * the optimizer's state, the random state and the step number. Both functions die on failure. */
#ifndef EXAMPLES_CHECKPOINT_H
#define EXAMPLES_CHECKPOINT_H

#include <stepmark/stepmark.h>

typedef struct {
    const char *path;
    const char *settings; /* describes the model and the data; a resumed run's must be the same */
    sm_device *device;
    size_t count;
    const char *const *names;
    const sm_tensor *parameters;
    sm_optimizer *optimizer;
} checkpoint;

/* Replaces the file atomically. */
void checkpoint_save(const checkpoint *run, int64_t step);

/* Assigns the saved state, and returns the number of steps that were done. */
int64_t checkpoint_restore(const checkpoint *run);

#endif
