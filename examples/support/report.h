/* Showing how a loop of steps goes: a progress bar, and what Stepmark compiled for it. */
#ifndef EXAMPLES_REPORT_H
#define EXAMPLES_REPORT_H

#include <stepmark/stepmark.h>

/* Draws a bar on standard error, if that is a terminal, and erases it when `done` is `total`. */
void show_progress(int64_t done, int64_t total);

/* The graphs that a loop ran. Each report_step follows one step's sm_mark_step and sm_sync. */
typedef struct {
    sm_device *device;
    int64_t compiles_before, cache_hits_before;
    int64_t steps;
    int64_t hash_changes; /* steps whose graph was not that of the step before */
    sm_hash hash;         /* of the last step */
} graph_report;

graph_report report_begin(sm_device *device);
void report_step(graph_report *report);

/* Prints the graph's hash, and the compiles and cache hits since report_begin. */
void report_print(const graph_report *report, const char *title);

/* The MiB that the device's tensors and programs hold once the queued runs have ended. */
double mebibytes_in_use(sm_device *device);

#endif
