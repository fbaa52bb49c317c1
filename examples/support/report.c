/* The progress bar, and the summary of a loop's graphs. */
#include "report.h"

#include "cli.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

enum { BAR_WIDTH = 40 };

void show_progress(int64_t done, int64_t total) {
    /* Drawing only when the percentage moves keeps a slow terminal from slowing the loop. */
    int percent = (int)(100 * done / total);
    if (percent == 100 * (done - 1) / total || !isatty(STDERR_FILENO))
        return;
    char bar[BAR_WIDTH + 1] = {0};
    for (int i = 0; i < BAR_WIDTH; i++)
        bar[i] = i < percent * BAR_WIDTH / 100 ? '#' : '.';
    fflush(stdout);
    if (done < total)
        fprintf(stderr, "\r[%s] %3d%%", bar, percent);
    else
        fprintf(stderr, "\r%*s\r", (int)sizeof "[] 100%" + BAR_WIDTH, "");
}

graph_report report_begin(sm_device *device) {
    return (graph_report){
        .device = device,
        .compiles_before = sm_counter(device, "compiles"),
        .cache_hits_before = sm_counter(device, "cache_hits"),
    };
}

void report_step(graph_report *report) {
    sm_hash hash = {0};
    size_t count = sm_synced_hashes(report->device, sm_step_count(report->device) - 1, &hash, 1);
    bool same = hash.low == report->hash.low && hash.high == report->hash.high;
    if (count != 1 || (report->steps > 0 && !same))
        report->hash_changes++;
    report->hash = hash;
    report->steps++;
}

void report_print(const graph_report *report, const char *title) {
    if (report->steps == 0)
        return;
    printf("%s graph: %016" PRIx64 "%016" PRIx64, title, report->hash.high, report->hash.low);
    if (report->hash_changes == 0)
        printf(" in all %" PRId64 " steps\n", report->steps);
    else
        printf(" after %" PRId64 " changes\n", report->hash_changes);
    printf("%s compiles: %" PRId64 ", cache hits: %" PRId64 "\n", title,
           sm_counter(report->device, "compiles") - report->compiles_before,
           sm_counter(report->device, "cache_hits") - report->cache_hits_before);
}

double mebibytes_in_use(sm_device *device) {
    check(sm_wait(device));
    return (double)sm_counter(device, "bytes_in_use") / (1 << 20);
}
