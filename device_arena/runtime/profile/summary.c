/* The summary table. Kernels of one device, name and scopes share a row. */
#include "device_arena/runtime/profile/recording.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const sm_kernel_record *labels;
    const char *device;
    uint64_t run_count, time;
    double flops, bytes; /* of all its runs */
} row;

static int compare_labels(const void *first, const void *second) {
    const row *a = first, *b = second;
    int order = strcmp(a->device, b->device);
    order = order ? order : strcmp(a->labels->name, b->labels->name);
    return order ? order : strcmp(a->labels->scopes, b->labels->scopes);
}

static int compare_times(const void *first, const void *second) {
    const row *a = first, *b = second;
    return a->time == b->time ? compare_labels(a, b) : a->time > b->time ? -1 : 1;
}

/* Returns the number of rows, which are in order of time. */
static size_t fill_rows(const sm_profile *profile, row *rows) {
    size_t count = profile->kernels.count, kept = 0;
    for (size_t i = 0; i < count; i++) {
        const smi_profiled_kernel *kernel = &profile->kernels.items[i];
        double runs = (double)kernel->run_count;
        rows[i] = (row){.labels = kernel->labels,
                        .device = profile->devices.items[kernel->device].text,
                        .run_count = kernel->run_count,
                        .time = kernel->total_time,
                        .flops = runs * (double)kernel->labels->flops,
                        .bytes = runs * (double)kernel->labels->bytes};
    }
    qsort(rows, count, sizeof *rows, compare_labels);
    for (size_t i = 0; i < count; i++) {
        if (kept > 0 && compare_labels(&rows[kept - 1], &rows[i]) == 0) {
            rows[kept - 1].run_count += rows[i].run_count;
            rows[kept - 1].time += rows[i].time;
            rows[kept - 1].flops += rows[i].flops;
            rows[kept - 1].bytes += rows[i].bytes;
        } else if (rows[i].run_count > 0) {
            rows[kept++] = rows[i];
        }
    }
    qsort(rows, kept, sizeof *rows, compare_times);
    return kept;
}

/* A quotient with two decimals, written from integers so that no locale can interfere. */
static void write_ratio(smi_text *text, int width, double above, uint64_t below) {
    double ratio = below ? above / (double)below : 0;
    uint64_t hundredths = (uint64_t)(SMI_MIN(ratio, 1e15) * 100 + 0.5);
    smi_text_format(text, "%*" PRIu64 ".%02u", width - 3, hundredths / 100,
                    (unsigned)(hundredths % 100));
}

/* As it is if that cannot disturb a table or a terminal, and otherwise quoted. */
static void write_label(smi_text *text, const char *label) {
    const char *end = label;
    while (*end >= ' ' && *end <= '~')
        end++;
    smi_text_append(text, "  ");
    if (*end)
        smi_text_append_quoted(text, label);
    else
        smi_text_append(text, label);
}

static void write_table(smi_text *text, const row *rows, size_t count, uint64_t dropped) {
    uint64_t total = 0;
    int width = (int)strlen("device");
    for (size_t i = 0; i < count; i++) {
        total += rows[i].time;
        width = SMI_MAX(width, (int)strlen(rows[i].device));
    }
    smi_text_format(text, "%7s%11s%9s%11s%10s%9s  %-*s  kernel and scopes\n", "share", "total ms",
                    "runs", "mean us", "GFLOP/s", "GB/s", width, "device");
    for (const row *line = rows; line < rows + count; line++) {
        write_ratio(text, 6, 100 * (double)line->time, total);
        smi_text_append(text, "%");
        write_ratio(text, 11, (double)line->time, 1000000);
        smi_text_format(text, "%9" PRIu64, line->run_count);
        write_ratio(text, 11, (double)line->time, 1000 * line->run_count);
        write_ratio(text, 10, line->flops, line->time);
        write_ratio(text, 9, line->bytes, line->time);
        smi_text_format(text, "  %-*s", width, line->device);
        write_label(text, line->labels->name);
        if (*line->labels->scopes)
            write_label(text, line->labels->scopes);
        smi_text_append(text, "\n");
    }
    smi_text_format(text, "%7s", "all");
    write_ratio(text, 11, (double)total, 1000000);
    smi_text_append(text, "\n");
    if (dropped > 0)
        smi_text_format(text, "%" PRIu64 " events were dropped\n", dropped);
}

static sm_status summarize(const sm_profile *profile, char **result) {
    if (result)
        *result = NULL;
    if (!profile || !result)
        return smi_fail(SM_ERROR_ARGUMENT, "the %s is NULL",
                        profile ? "result pointer" : "profile");
    row *rows = smi_allocate(profile->kernels.count, sizeof *rows);
    if (!rows)
        return SM_ERROR_MEMORY;
    smi_text text = {0};
    write_table(&text, rows, fill_rows(profile, rows), profile->log.dropped);
    smi_free(rows);
    return smi_text_finish(&text, result);
}

sm_status sm_profile_summary(const sm_profile *profile, char **text) {
    return smi_report("profile_summary", summarize(profile, text));
}
