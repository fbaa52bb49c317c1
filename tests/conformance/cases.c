/* Turns cases.def into code and data: first each row's functions, and then the table. */
#include "tests/conformance/cases.h"

#include <math.h>
#include <stepmark/stepmark.h>

#define D SM_DIMS
#define ALL SM_ALL_AXES
#define NONE SM_NO_DIMS
#define OPTIONS(of, ...) (&(sm_##of##_options){sizeof(sm_##of##_options), __VA_ARGS__})
#define LIST(...) ((const sm_tensor[]){__VA_ARGS__})

/* One result of an op that writes several to `parts`. */
#define PART(index, call) ((void)(call), parts[index])

/* The gradient of the sum of `y`. Float operands are watched. */
static sm_tensor slope(sm_tensor y, sm_tensor x) {
    sm_tensor gradient;
    sm_grad(sm_sum(y, SM_ALL_AXES, false), 1, &x, &gradient);
    return gradient;
}

static long double log_add_exp(long double a, long double b) {
    if (isnan(a) || isnan(b))
        return NAN;
    return a == b ? a + logl(2) : fmaxl(a, b) + log1pl(expl(-fabsl(a - b)));
}

static long double real_remainder(long double a, long double b) {
    long double rest = fmodl(a, b);
    if (rest == 0)
        return copysignl(0, b);
    return signbit(rest) == signbit(b) ? rest : rest + b;
}

/* The greater by IEEE's order, in which -0 is less than +0. */
static long double greatest(long double a, long double b) {
    if (isnan(a) || isnan(b))
        return NAN;
    return a > b || (a == b && signbit(b)) ? a : b;
}

static wide_integer whole_quotient(wide_integer a, wide_integer b) {
    return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

#define JOIN_TOKENS(a, b) a##b
#define JOIN(a, b) JOIN_TOKENS(a, b)
#define OF_ROW(name) JOIN(JOIN(name, ROW_FILE), __LINE__)

#define EVALUATOR(expression)                                                                      \
    static sm_tensor OF_ROW(evaluate_)(sm_device * device, const sm_tensor *operands) {            \
        sm_tensor a = operands[0], b = operands[1], c = operands[2], d = operands[3], parts[16];   \
        (void)device, (void)a, (void)b, (void)c, (void)d, (void)parts;                             \
        return expression;                                                                         \
    }
#define ORACLE(type, formula)                                                                      \
    static type OF_ROW(oracle_)(type a, type b) {                                                  \
        (void)a, (void)b;                                                                          \
        return formula;                                                                            \
    }

#define LITERAL_ROW(text, expression, ...) EVALUATOR(expression)
#define REAL_ROW(text, expression, formula, ...) EVALUATOR(expression) ORACLE(long double, formula)
#define WHOLE_ROW(text, expression, formula, ...)                                                  \
    EVALUATOR(expression) ORACLE(wide_integer, formula)
#include "tests/conformance/cases.def"
#undef LITERAL_ROW
#undef REAL_ROW
#undef WHOLE_ROW

#define LITERAL_ROW(text, expression, ...)                                                         \
    {__FILE__, __LINE__, text, OF_ROW(evaluate_), __VA_ARGS__},
#define REAL_ROW(text, expression, formula, ...)                                                   \
    {__FILE__, __LINE__, text, OF_ROW(evaluate_), .real = OF_ROW(oracle_), __VA_ARGS__},
#define WHOLE_ROW(text, expression, formula, ...)                                                  \
    {__FILE__, __LINE__, text, OF_ROW(evaluate_), .whole = OF_ROW(oracle_), __VA_ARGS__},

const conformance_case conformance_cases[] = {
#include "tests/conformance/cases.def"
};

const size_t conformance_case_count = sizeof conformance_cases / sizeof conformance_cases[0];
