/* Runs a program in the language of language.h as one step, and says where its time went.
 *
 * Variables stay temporaries and only what is printed is kept, so the compiler is free to fuse
 * across lines. Each kernel still knows its nodes, and each node its statement.
 */
#include "../support/cli.h"
#include "language.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Reads a line without its comment, and with spaces for tabs. False at the end of the file. */
static bool read_line(FILE *file, const char *path, statement *next) {
    size_t length = 0;
    bool in_comment = false;
    int byte = getc(file);
    if (byte == EOF)
        return false;
    for (; byte != EOF && byte != '\n'; byte = getc(file)) {
        if (byte == '\0')
            die("%s:%d: got a zero byte; expected UTF-8 text", path, next->line);
        in_comment |= byte == '#';
        if (in_comment)
            continue;
        if (length == MOST_LINE_BYTES)
            die("%s:%d: the line is over the limit of %d bytes", path, next->line, MOST_LINE_BYTES);
        next->text[length++] = (char)(byte == '\t' || byte == '\r' ? ' ' : byte);
        if (length == 3 && memcmp(next->text, "\xef\xbb\xbf", 3) == 0)
            length = 0;
    }
    while (length > 0 && next->text[length - 1] == ' ')
        length--;
    next->text[length] = '\0';
    return true;
}

static void trace_file(program *source) {
    FILE *file = fopen(source->path, "r");
    for (statement next = {.line = 1}; file && read_line(file, source->path, &next); next.line++) {
        if (next.line > MOST_LINES)
            die("%s is over the limit of %d lines", source->path, MOST_LINES);
        if (!*next.text)
            continue;
        source->statements[source->count] = next;
        trace_statement(source, &source->statements[source->count]);
        source->count++;
    }
    if (!file || ferror(file))
        die("%s: %s", source->path, strerror(errno));
    fclose(file);
}

/* A kernel's time, beside each statement that it has a part of. */
static void print_kernel(const program *source, const sm_graph *graph, size_t number) {
    sm_kernel_info kernel = {.size = sizeof kernel};
    sm_kernel_record record = {.size = sizeof record};
    check(sm_graph_kernel(graph, number, &kernel));
    check(sm_graph_kernel_record(graph, number, &record));
    bool has_part[MOST_LINES] = {0};
    for (size_t i = 0; i < kernel.node_count; i++) {
        const statement *maker = sm_graph_metadata(graph, kernel.nodes[i], STATEMENT_KEY);
        has_part[maker - source->statements] = true;
    }
    printf("kernel %zu: %.1f us\n", number, (double)record.total_time / 1e3);
    for (int i = 0; i < source->count; i++)
        if (has_part[i])
            printf("  %4d | %s\n", source->statements[i].line, source->statements[i].text);
}

static void print_profile(const program *source) {
    sm_hash hash;
    if (sm_synced_hashes(source->device, 0, &hash, 1) == 0)
        return;
    sm_graph *graph;
    sm_graph_info info = {.size = sizeof info};
    check(sm_synced_graph(source->device, hash, &graph));
    check(sm_graph_describe(graph, &info));
    for (size_t kernel = 0; kernel < info.kernel_count; kernel++)
        print_kernel(source, graph, kernel);
    sm_graph_release(graph);
}

int main(int argc, char **argv) {
    static program source;
    const char *device = "cpu";
    bool profiles = false, checks = false;
    const cli_option options[] = {
        {"program", "FILE", "the formulas to run", .text = &source.path, .required = true},
        {"device", "NAME", "the device to run them on", .text = &device},
        {"profile", NULL, "show each kernel's time and source lines", .flag = &profiles},
        {"check-nan", NULL, "stop at the line that makes a NaN or an infinity", .flag = &checks},
    };
    cli_parse(argc, argv, "Runs a program in a tiny array language.", options, COUNT(options));
    check(sm_device_open(device, &source.device));
    if (checks)
        check(sm_set_nan_check(source.device, SM_NAN_CHECK_RESULTS));
    if (profiles)
        check(sm_profile_begin(NULL));

    trace_file(&source);
    check(sm_mark_step(source.device));
    check(sm_sync(source.device));
    check(sm_wait(source.device));

    for (int i = 0; i < source.count; i++) {
        double value;
        if (!source.statements[i].prints)
            continue;
        check(sm_item(source.statements[i].value, &value));
        printf("%g\n", value);
    }
    if (profiles) {
        sm_profile *profile;
        check(sm_profile_end(&profile));
        sm_profile_destroy(profile);
        print_profile(&source);
    }
    sm_device_close(source.device);
    return EXIT_SUCCESS;
}
