/* A tiny array language whose front end is Stepmark's tracer.
 *
 *     statement = NAME "=" sum | "print" sum
 *     sum       = product {("+" | "-") product}
 *     product   = factor {("*" | "/" | "@") factor}
 *     factor    = NUMBER | NAME | "-" factor | "(" sum ")" | FUNCTION "(" sum ")"
 *               | "random" "(" LENGTH {"," LENGTH} ")"
 *
 * A line holds one statement, and '#' starts a comment.
 */
#ifndef EXAMPLES_LANGUAGE_H
#define EXAMPLES_LANGUAGE_H

#include <stepmark/stepmark.h>

/* The metadata key under which every node points at the statement that made it. */
#define STATEMENT_KEY "formulas.statement"

enum { MOST_LINES = 1000, MOST_LINE_BYTES = 500 };

typedef struct {
    int line;
    char text[MOST_LINE_BYTES + 1];
    const char *name; /* within `text`, if it is an assignment */
    size_t name_length;
    sm_tensor value;
    bool prints;
} statement;

typedef struct {
    const char *path;
    sm_device *device;
    int count;
    statement statements[MOST_LINES];
} program;

/* Traces a statement, which follows the program's `count` earlier ones. After a mistake it shows
 * where that is, and exits. */
void trace_statement(const program *source, statement *current);

#endif
