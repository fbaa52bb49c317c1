/* Draws or loads a workload's inputs. */
#include "data.h"

#include "support/cli.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static size_t element_count(sm_dims shape) {
    size_t count = 1;
    for (size_t axis = 0; axis < shape.count; axis++)
        count *= (size_t)shape.values[axis];
    return count;
}

static sm_tensor load(data_source *source, const char *name, sm_dtype dtype, sm_dims shape) {
    sm_tensor tensor = sm_safetensors_tensor(source->file, name);
    check(sm_check(tensor));
    int64_t lengths[SM_MAX_RANK];
    if (sm_dtype_of(tensor) != dtype || sm_shape(tensor, lengths, SM_MAX_RANK) != shape.count ||
        memcmp(lengths, shape.values, shape.count * sizeof *lengths) != 0)
        die("the tensor \"%s\" does not have this workload's dtype and shape", name);
    return tensor;
}

sm_tensor data_normal(data_source *source, const char *name, sm_dims shape, double mean,
                      double deviation) {
    if (source->file)
        return load(source, name, SM_F32, shape);

    /* The Box-Muller transform, which makes two numbers at a time. */
    size_t count = element_count(shape);
    float *values = allocate(count + 1, sizeof *values);
    for (size_t i = 0; i < count; i += 2) {
        float radius = sqrtf(-2 * logf((float)(1 - erand48(source->random))));
        float angle = (float)(2 * M_PI * erand48(source->random));
        values[i] = (float)(mean + deviation * radius * cosf(angle));
        values[i + 1] = (float)(mean + deviation * radius * sinf(angle));
    }
    sm_tensor tensor = sm_from_host(source->device, SM_F32, shape, values);
    free(values);
    return tensor;
}

sm_tensor data_integers(data_source *source, const char *name, sm_dims shape, int64_t limit) {
    if (source->file)
        return load(source, name, SM_I64, shape);

    size_t count = element_count(shape);
    int64_t *values = allocate(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = (int64_t)(erand48(source->random) * (double)limit);
    sm_tensor tensor = sm_from_host(source->device, SM_I64, shape, values);
    free(values);
    return tensor;
}
