/* Times f32 matrix products through the public API, for peers/matmul_sweep.py. */
#include "data.h"

#include "median.h"
#include "support/cli.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LEAST_REPEATS = 5, MOST_REPEATS = 10000 };

static sm_tensor stored_matrix(data_source *source, int64_t rows, int64_t columns, char layout) {
    sm_dims shape = layout == 't' ? SM_DIMS(columns, rows) : SM_DIMS(rows, columns);
    return sm_keep(data_normal(source, "matrix", shape, 0, 1));
}

/* One step, from tracing the product to having it. */
static double time_step(sm_device *device, sm_tensor a, sm_tensor b, const char *layout) {
    double start = now();
    sm_tensor product = sm_keep(sm_matmul(layout[0] == 't' ? sm_matrix_transpose(a) : a,
                                          layout[1] == 't' ? sm_matrix_transpose(b) : b));
    check(sm_mark_step(device));
    check(sm_sync(device));
    check(sm_wait(device));
    sm_release(product);
    return now() - start;
}

static double median_seconds(data_source *source, char *line, double seconds) {
    int64_t rows = strtoll(line, &line, 10), columns = strtoll(line, &line, 10);
    int64_t depth = strtoll(line, &line, 10);
    const char *layout = line + strspn(line, " ");
    if (rows <= 0 || columns <= 0 || depth <= 0 || strspn(layout, "nt") != 2)
        die("expected three positive lengths and a layout, as in '64 32 128 nt'");
    sm_tensor a = stored_matrix(source, rows, depth, layout[0]);
    sm_tensor b = stored_matrix(source, depth, columns, layout[1]);
    time_step(source->device, a, b, layout);

    static double times[MOST_REPEATS];
    size_t count = 0;
    double deadline = now() + seconds;
    while (count < LEAST_REPEATS || (count < MOST_REPEATS && now() < deadline))
        times[count++] = time_step(source->device, a, b, layout);
    sm_release(a);
    sm_release(b);
    return median(times, count);
}

int main(int argc, char **argv) {
    double seconds = 0.1;
    const cli_option options[] = {
        {"seconds", "S", "to spend on each product", .real = &seconds, .least = 0, .most = 1e3},
    };
    cli_parse(argc, argv,
              "Reads lines of 'M N K LAYOUT', and prints each product's median time in seconds.\n"
              "LAYOUT has a letter for each operand: t if it is stored transposed, and else n.",
              options, COUNT(options));
    data_source source = {.random = {1, 2, 3}};
    check(sm_device_open("cpu", &source.device));
    for (char line[128]; fgets(line, sizeof line, stdin);)
        printf("%.9f\n", median_seconds(&source, line, seconds));
    sm_device_close(source.device);
    return 0;
}
