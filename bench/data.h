/* A workload's inputs: seeded random numbers, or the tensors of the same names in a file. */
#ifndef BENCH_DATA_H
#define BENCH_DATA_H

#include <stepmark/stepmark.h>

typedef struct {
    sm_device *device;
    sm_safetensors *file; /* NULL to draw the numbers */
    unsigned short random[3];
} data_source;

/* These return temporaries. The numbers are drawn on the host, so that making them warms up nothing
 * that a first step should pay for. A file's tensor must have the shape that is asked for. */
sm_tensor data_normal(data_source *source, const char *name, sm_dims shape, double mean,
                      double deviation);
/* i64 elements from 0 up to `limit`. */
sm_tensor data_integers(data_source *source, const char *name, sm_dims shape, int64_t limit);

#endif
