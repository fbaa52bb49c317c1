/* Option parsing over getopt_long, with the help text made from the same table. */
#include "cli.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { USAGE_STATUS = 2, HELP = 'h', FIRST_OPTION = 256 };

static const char *program = "stepmark";

void die(const char *format, ...) {
    fflush(stdout);
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s: ", program);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(EXIT_FAILURE);
}

void check(sm_status status) {
    if (status != SM_OK)
        die("%s", sm_error_message());
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count > 0 ? count : 1, size);
    if (!memory)
        die("out of memory");
    return memory;
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void print_help(const char *description, const cli_option *options, size_t count) {
    printf("usage: %s", program);
    for (const cli_option *option = options; option < options + count; option++) {
        if (option->required)
            printf(" --%s %s", option->name, option->placeholder);
    }
    printf(" [OPTION...]\n\n%s\n\n", description);
    for (const cli_option *option = options; option < options + count; option++) {
        char left[64];
        snprintf(left, sizeof left, "%s %s", option->name, option->flag ? "" : option->placeholder);
        printf("  --%-18s %s", left, option->help);
        if (option->text && *option->text)
            printf(" (default %s)", *option->text);
        else if (option->integer && (double)*option->integer >= option->least)
            printf(" (default %" PRId64 ")", *option->integer);
        else if (option->real)
            printf(" (default %g)", *option->real);
        putchar('\n');
    }
    printf("  --%-18s %s\n", "help", "print this text");
}

static _Noreturn void refuse_usage(void) {
    fprintf(stderr, "Try '%s --help'.\n", program);
    exit(USAGE_STATUS);
}

static void store(const cli_option *option, const char *text) {
    if (option->flag) {
        *option->flag = true;
        return;
    }
    if (option->text) {
        *option->text = text;
        return;
    }
    char *end;
    double value = option->integer ? (double)strtoll(text, &end, 10) : strtod(text, &end);
    if (end == text || *end != '\0' || !(value >= option->least && value <= option->most)) {
        fprintf(stderr, "%s: --%s takes a %s from %.15g to %.15g, not '%s'\n", program,
                option->name, option->integer ? "whole number" : "number", option->least,
                option->most, text);
        refuse_usage();
    }
    if (option->integer)
        *option->integer = (int64_t)value;
    else
        *option->real = value;
}

void cli_parse(int argc, char **argv, const char *description, const cli_option *options,
               size_t count) {
    char *slash = strrchr(argv[0], '/');
    program = argv[0] = slash ? slash + 1 : argv[0];

    static struct option table[32] = {{"help", no_argument, NULL, HELP}};
    if (count + 2 > COUNT(table))
        die("too many options");
    for (size_t i = 0; i < count; i++) {
        table[i + 1] =
            (struct option){options[i].name, options[i].flag ? no_argument : required_argument,
                            NULL, FIRST_OPTION + (int)i};
    }

    for (int found; (found = getopt_long(argc, argv, "h", table, NULL)) != -1;) {
        if (found == HELP) {
            print_help(description, options, count);
            exit(EXIT_SUCCESS);
        }
        if (found < FIRST_OPTION)
            refuse_usage(); /* getopt_long has said why */
        store(&options[found - FIRST_OPTION], optarg);
    }
    if (optind < argc) {
        fprintf(stderr, "%s: unexpected argument '%s'\n", program, argv[optind]);
        refuse_usage();
    }
    for (const cli_option *option = options; option < options + count; option++) {
        if (option->required && !*option->text) {
            fprintf(stderr, "%s: --%s %s is required\n", program, option->name,
                    option->placeholder);
            refuse_usage();
        }
    }
}
