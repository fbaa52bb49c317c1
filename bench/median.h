/* The figure that the benchmarks report of a series of times. */
#ifndef BENCH_MEDIAN_H
#define BENCH_MEDIAN_H

#include <stddef.h>

/* Of one or more times, which it sorts. */
double median(double *times, size_t count);

#endif
