/* A fuzzer's input, read as a script of calls into the public API.
 *
 * Every byte string is a script. Handles stay in their slots whatever becomes of them, so that
 * stale ones, error tensors and those of a closed device are all used again. Arguments are mostly
 * plausible, so that calls succeed, and now and then extreme.
 *
 * A script is played twice, and must see the same both times: on `cpu`, and then on one of two
 * twins. It is compared up to its first call that is allowed to differ on that twin.
 */
#ifndef TESTS_FUZZ_SCRIPT_H
#define TESTS_FUZZ_SCRIPT_H

#include "base/vector.h"
#include "tests/fuzz/fuzz.h"

enum {
    FUZZ_SLOTS = 8,
    FUZZ_MOST_ELEMENTS = 512,           /* a larger tensor is traced, but never run */
    FUZZ_MOST_VALUES = SM_MAX_RANK + 2, /* in a list of lengths, axes or tensors */
};

typedef enum {
    FUZZ_REF = 1,   /* `ref`, which rounds some ops differently */
    FUZZ_PLAIN = 2, /* `cpu` without speculation or replay, and so with other cuts */
} fuzz_twin;

typedef struct {
    const uint8_t *at, *end;
    sm_tensor slots[FUZZ_SLOTS];
    size_t newest; /* slot */
} fuzz_place;

typedef struct {
    fuzz_place place;
    sm_device *device, *second;
    fuzz_twin twin;
    bool is_twin, is_comparable;
    SMI_VECTOR(uint64_t) seen;
    sm_optimizer *optimizer;
    sm_tensor parameter; /* the optimizer's */
} fuzz_script;

/* The next byte modulo `bound`, or 0 past the end. C leaves the order of arguments open, but both
 * plays of a script take the same. */
unsigned fuzz_draw(fuzz_script *script, unsigned bound);

int64_t fuzz_integer(fuzz_script *script);
int64_t fuzz_axis(fuzz_script *script);
double fuzz_real(fuzz_script *script);
sm_dtype fuzz_dtype(fuzz_script *script);
sm_device *fuzz_device(fuzz_script *script);
sm_tensor fuzz_tensor(fuzz_script *script);

/* These fill in `values`, which has FUZZ_MOST_VALUES entries. The last returns how many to use. */
sm_dims fuzz_integers(fuzz_script *script, int64_t *values);
sm_dims fuzz_axes(fuzz_script *script, int64_t *values);
size_t fuzz_tensors(fuzz_script *script, sm_tensor *values);
#define FUZZ_INTEGERS(script) fuzz_integers(script, (int64_t[FUZZ_MOST_VALUES]){0})
#define FUZZ_AXES(script) fuzz_axes(script, (int64_t[FUZZ_MOST_VALUES]){0})

/* Host data of a drawn dtype and shape, which `variation` changes. */
sm_tensor fuzz_data(fuzz_script *script, unsigned variation);

/* Puts a result in the next slot, and notes its type. */
void fuzz_store(fuzz_script *script, sm_tensor result);

/* Notes something that the twin must see too. */
void fuzz_see(fuzz_script *script, uint64_t fact);

/* As fuzz_see, and requires a status that a caller's mistake can explain. Returns whether it is
 * SM_OK. */
bool fuzz_see_status(fuzz_script *script, sm_status status);

/* A digest of a tensor's dtype and shape. */
uint64_t fuzz_type_of(sm_tensor tensor);

/* Ends the comparison, if the twin is one of these. */
void fuzz_may_differ(fuzz_script *script, unsigned twins);

/* Traces one op, gradient or optimizer step. It neither reads, keeps nor releases. */
void fuzz_trace(fuzz_script *script);

#endif
