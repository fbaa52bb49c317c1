/* What a command-line program needs besides its subject: options, and a way to give up. */
#ifndef EXAMPLES_CLI_H
#define EXAMPLES_CLI_H

#include <stepmark/stepmark.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* One --option. Exactly one of the pointers is set, and what it points to holds the default. */
typedef struct {
    const char *name;
    const char *placeholder; /* for the value, in the help */
    const char *help;
    const char **text;
    int64_t *integer;
    double *real;
    bool *flag;
    double least, most; /* bounds of an integer or a real */
    bool required;      /* for a text */
} cli_option;

/* Fills in the options. Exits with status 0 after --help, and 2 after a bad argument. */
void cli_parse(int argc, char **argv, const char *description, const cli_option *options,
               size_t count);

/* Prints "program: message" to standard error, and exits with status 1. */
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Dies with Stepmark's message unless the status is SM_OK. */
void check(sm_status status);

/* Zeroed memory, or death. */
void *allocate(size_t count, size_t size) __attribute__((returns_nonnull));

/* Seconds on a monotonic clock. */
double now(void);

#endif
