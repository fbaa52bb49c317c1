/* The median, by sorting. */
#include "median.h"

#include <stdlib.h>

static int compare_doubles(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

double median(double *times, size_t count) {
    qsort(times, count, sizeof *times, compare_doubles);
    return (times[(count - 1) / 2] + times[count / 2]) / 2;
}
