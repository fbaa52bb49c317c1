/* The parser, which builds no tree: each operator is traced as soon as it has been read. */
#include "language.h"

#include "../support/cli.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const program *source;
    statement *current;
    const char *at;
} parser;

static void show_error(const parser *state, const char *place, const char *message) {
    const char *text = state->current->text;
    int column = (int)(place - text);
    fprintf(stderr, "%s:%d:%d: error: %s\n    %s\n    %*s^\n", state->source->path,
            state->current->line, column + 1, message, text, column, "");
}

static _Noreturn void fail(const parser *state, const char *place, const char *message) {
    show_error(state, place, message);
    exit(EXIT_FAILURE);
}

/* One call such as sm_softmax makes several nodes. All that have no statement yet are this one's.
 * The depth is that of one call's composition. */
static void claim(sm_node node, statement *owner) { /* NOLINT(misc-no-recursion) */
    if (!sm_node_metadata(node, STATEMENT_KEY)) {
        check(sm_node_set_metadata(node, STATEMENT_KEY, owner, NULL));
        for (size_t i = 0; i < sm_node_operand_count(node); i++) {
            sm_node operand;
            check(sm_node_operand(node, i, &operand));
            claim(operand, owner);
        }
    }
    sm_node_release(node);
}

/* Takes the result of the op at `place`. If that failed, the metadata of its operands leads to the
 * statements that made them, under whatever names they have come by since. */
static sm_tensor traced(const parser *state, const char *place, sm_tensor result, size_t count,
                        const sm_tensor *operands) {
    if (sm_check(result) != SM_OK) {
        show_error(state, place, sm_error_message());
        for (size_t i = 0; i < count; i++) {
            const statement *maker = sm_metadata(operands[i], STATEMENT_KEY);
            if (maker != state->current)
                fprintf(stderr, "%s:%d: note: operand %zu was made here\n    %s\n",
                        state->source->path, maker->line, i + 1, maker->text);
        }
        exit(EXIT_FAILURE);
    }
    sm_node node;
    check(sm_node_of(result, &node));
    claim(node, state->current);
    return result;
}

static const char *next_token(parser *state) {
    return state->at += strspn(state->at, " ");
}

/* Takes the next character if it is one of `marks`, and gives its place; otherwise NULL. */
static const char *take(parser *state, const char *marks) {
    return *next_token(state) && strchr(marks, *state->at) ? state->at++ : NULL;
}

static void close_parenthesis(parser *state) {
    if (!take(state, ")"))
        fail(state, state->at, "expected ')'");
}

static size_t take_name(parser *state) {
    const char *start = next_token(state);
    while (isalpha((unsigned char)*state->at) || *state->at == '_' ||
           (state->at > start && isdigit((unsigned char)*state->at)))
        state->at++;
    return (size_t)(state->at - start);
}

static bool is_named(const char *name, size_t length, const char *word) {
    return length == strlen(word) && memcmp(name, word, length) == 0;
}

static sm_tensor look_up(const parser *state, const char *name, size_t length) {
    for (int i = state->source->count - 1; i >= 0; i--) {
        const statement *earlier = &state->source->statements[i];
        if (earlier->name_length == length && memcmp(earlier->name, name, length) == 0)
            return earlier->value;
    }
    fail(state, name, "nothing has this name");
}

static sm_tensor parse_random(parser *state, const char *place) {
    int64_t lengths[SM_MAX_RANK];
    size_t rank = 0;
    do {
        char *end;
        lengths[rank++] = strtoll(next_token(state), &end, 10);
        if (end == state->at)
            fail(state, state->at, "expected a length");
        state->at = end;
    } while (rank < SM_MAX_RANK && take(state, ","));
    close_parenthesis(state);
    sm_dims shape = {rank, lengths};
    return traced(state, place, sm_random_uniform(state->source->device, SM_F32, shape, 0, 1), 0,
                  NULL);
}

static sm_tensor sum_of_all(sm_tensor x) {
    return sm_sum(x, SM_ALL_AXES, false);
}

static sm_tensor mean_of_all(sm_tensor x) {
    return sm_mean(x, SM_ALL_AXES, false);
}

static sm_tensor softmax_of_rows(sm_tensor x) {
    return sm_softmax(x, -1);
}

static const struct {
    const char *name;
    sm_tensor (*apply)(sm_tensor x);
} functions[] = {
    {"exp", sm_exp},     {"log", sm_log},       {"sqrt", sm_sqrt},
    {"tanh", sm_tanh},   {"relu", sm_relu},     {"softmax", softmax_of_rows},
    {"sum", sum_of_all}, {"mean", mean_of_all}, {"transpose", sm_matrix_transpose},
};

/* NOLINTBEGIN(misc-no-recursion): no deeper than a line is long. */
static sm_tensor parse_sum(parser *state);

static sm_tensor parse_call(parser *state, const char *name, size_t length) {
    if (is_named(name, length, "random"))
        return parse_random(state, name);
    for (size_t i = 0; i < COUNT(functions); i++) {
        if (is_named(name, length, functions[i].name)) {
            sm_tensor x = parse_sum(state);
            close_parenthesis(state);
            return traced(state, name, functions[i].apply(x), 1, &x);
        }
    }
    fail(state, name, "there is no such function");
}

static sm_tensor parse_factor(parser *state) {
    const char *place = next_token(state);
    if (take(state, "-")) {
        sm_tensor x = parse_factor(state);
        return traced(state, place, sm_negative(x), 1, &x);
    }
    if (take(state, "(")) {
        sm_tensor x = parse_sum(state);
        close_parenthesis(state);
        return x;
    }
    size_t length = take_name(state);
    if (length > 0)
        return take(state, "(") ? parse_call(state, place, length) : look_up(state, place, length);
    char *end;
    double number = strtod(place, &end);
    if (end == place)
        fail(state, place, "expected a number, a name or '('");
    state->at = end;
    return traced(state, place, sm_scalar(state->source->device, SM_F32, number), 0, NULL);
}

static sm_tensor apply_operator(const parser *state, const char *mark, sm_tensor a, sm_tensor b) {
    static const char marks[] = "+-*/@";
    static sm_tensor (*const ops[])(sm_tensor, sm_tensor) = {sm_add, sm_subtract, sm_multiply,
                                                             sm_divide, sm_matmul};
    return traced(state, mark, ops[strchr(marks, *mark) - marks](a, b), 2, (sm_tensor[]){a, b});
}

static sm_tensor parse_product(parser *state) {
    sm_tensor x = parse_factor(state);
    for (const char *mark; (mark = take(state, "*/@"));)
        x = apply_operator(state, mark, x, parse_factor(state));
    return x;
}

static sm_tensor parse_sum(parser *state) {
    sm_tensor x = parse_product(state);
    for (const char *mark; (mark = take(state, "+-"));)
        x = apply_operator(state, mark, x, parse_product(state));
    return x;
}
/* NOLINTEND(misc-no-recursion) */

void trace_statement(const program *source, statement *current) {
    parser state = {source, current, current->text};
    /* For the messages that the library writes itself, such as those of a run. */
    check(sm_set_source(source->path, current->line));
    const char *name = next_token(&state);
    size_t length = take_name(&state);
    current->prints = is_named(name, length, "print");
    if (!current->prints && (length == 0 || !take(&state, "=")))
        fail(&state, state.at, "expected 'print', or a name and '='");
    const char *place = next_token(&state);
    current->value = parse_sum(&state);
    if (*next_token(&state))
        fail(&state, state.at, "expected an operator or the end of the line");
    if (!current->prints) {
        current->name = name;
        current->name_length = length;
    } else if (sm_size(sm_keep(current->value)) != 1) {
        fail(&state, place, "expected one number to print; try sum or mean");
    }
}
