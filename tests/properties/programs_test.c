/* Seeded random programs that mix ops with assign, keep, release, read, mark and sync in any order,
 * against a model that runs each op on `ref` at once.
 *
 * All values are small whole numbers, so every result is exact. A program repeats a few scripts on
 * new data, which is what brings cache hits, donation and speculation into play.
 */
#include "base/text.h"
#include "tests/properties/seeds.h"

#include <stdlib.h>
#include <string.h>

enum { SEEDS = 60, SLOTS = 10, SCRIPTS = 3, ROUNDS = 12, MODULUS = 61 };

/* What the model knows of one handle. Each axis has the program's length, or 1. */
typedef struct {
    int64_t dims[2];
    double *elements;
} value;

typedef struct {
    sm_tensor handle;
    int keeps; /* 0 for a temporary */
    bool is_watched;
    value expected; /* without elements, the slot is free */
} slot;

typedef struct {
    sm_device *device, *oracle;
    sm_dtype dtype;
    int64_t length;
    test_generator script, data;
    slot slots[SLOTS];
    smi_text log;
    bool failed;
} program;

#define OPERATIONS(X)                                                                              \
    X(ADD)                                                                                         \
    X(SUBTRACT)                                                                                    \
    X(MULTIPLY)                                                                                    \
    X(SCALE)                                                                                       \
    X(WHERE)                                                                                       \
    X(COPY)                                                                                        \
    X(ZEROS)                                                                                       \
    X(TRANSPOSE)                                                                                   \
    X(FLIP)                                                                                        \
    X(ROLL)                                                                                        \
    X(SUM)                                                                                         \
    X(CENTER)                                                                                      \
    X(MATMUL)                                                                                      \
    X(TAKE)                                                                                        \
    X(UPDATE_ROW)                                                                                  \
    X(UPDATE_ANY_ROW)                                                                              \
    X(SHIFT_IN)

typedef enum {
#define X(name) name,
    OPERATIONS(X)
#undef X
        OPERATION_COUNT
} operation;

static const char *const operation_names[] = {
#define X(name) #name,
    OPERATIONS(X)
#undef X
};

/* `axis` is part of the graph, and `number` an input of it. */
static sm_tensor apply(const program *work, operation kind, sm_tensor a, sm_tensor b, int64_t axis,
                       int64_t number) {
    sm_device *device = sm_device_of(a);
    int64_t length = work->length;
    sm_dims square = SM_DIMS(length, length), axes = SM_DIMS(axis);
    sm_tensor whole_a = sm_broadcast_to(a, square), whole_b = sm_broadcast_to(b, square);
    sm_tensor line = sm_slice(whole_b, axes, SM_DIMS(0), SM_DIMS(1), SM_DIMS(1));
    sm_tensor place = sm_scalar_int(device, SM_I64, number % length);
    switch (kind) {
    case ADD: return sm_add(a, b);
    case SUBTRACT: return sm_subtract(a, b);
    case MULTIPLY: return sm_multiply(a, b);
    case SCALE: return sm_multiply(a, sm_scalar_int(device, work->dtype, number));
    case WHERE: return sm_where(sm_less(a, b), a, sm_negative(b));
    case COPY: return sm_positive(a);
    case ZEROS: return sm_zeros_like(a);
    case TRANSPOSE: return sm_matrix_transpose(a);
    case FLIP: return sm_flip(a, axes);
    case ROLL: return sm_roll(a, SM_DIMS(1), axes);
    case SUM: return sm_astype(sm_sum(a, axes, true), work->dtype);
    case CENTER: return sm_subtract(a, sm_max(a, axes, true));
    case MATMUL: return sm_matmul(whole_a, whole_b);
    case TAKE:
        return sm_take_along_axis(
            whole_a,
            sm_remainder(sm_astype(whole_b, SM_I64), sm_scalar_int(device, SM_I64, length)), axis);
    case UPDATE_ROW:
        return sm_update_slice(whole_a, line, axes, SM_DIMS(length - 1), SM_DIMS(length),
                               SM_DIMS(1));
    case UPDATE_ANY_ROW: return sm_dynamic_update_slice(whole_a, line, axes, &place);
    case SHIFT_IN:
        return sm_concat(
            2,
            (sm_tensor[]){sm_slice(whole_a, axes, SM_DIMS(1), SM_DIMS(length), SM_DIMS(1)), line},
            axis);
    case OPERATION_COUNT: break;
    }
    return a;
}

/* Only ops that can make numbers grow are wrapped, so the others may be roots as they are. */
static sm_tensor apply_bounded(const program *work, operation kind, sm_tensor a, sm_tensor b,
                               int64_t axis, int64_t number) {
    sm_tensor result = apply(work, kind, a, b, axis, number);
    bool grows = kind <= SCALE || kind == SUM || kind == CENTER || kind == MATMUL;
    if (!grows || work->dtype == SM_I32)
        return result;
    return sm_remainder(result, sm_scalar(sm_device_of(a), work->dtype, MODULUS));
}

static size_t size_of(const value *of) {
    return (size_t)(of->dims[0] * of->dims[1]);
}

static sm_tensor upload(const program *work, sm_device *device, const value *from) {
    return test_tensor(device, work->dtype, (sm_dims){2, from->dims}, size_of(from),
                       from->elements);
}

static void check(program *work, sm_status status) {
    if (status != SM_OK && !work->failed)
        smi_text_format(&work->log, "^ failed: %s\n", sm_error_message());
    work->failed |= status != SM_OK;
}

static value download(program *work, sm_tensor tensor) {
    value result = {{1, 1}, NULL};
    check(work, sm_check(tensor));
    sm_shape(tensor, result.dims, 2);
    result.elements = calloc(size_of(&result), sizeof(double));
    check(work, test_try_read(tensor, size_of(&result), result.elements));
    return result;
}

static void read_slot(program *work, const slot *from) {
    value actual = download(work, from->handle);
    bool same = memcmp(actual.dims, from->expected.dims, sizeof actual.dims) == 0;
    for (size_t at = 0; same && at < size_of(&actual); at++)
        same = actual.elements[at] == from->expected.elements[at];
    if (!same && !work->failed)
        smi_text_append(&work->log, "^ gave a wrong value\n");
    work->failed |= !same;
    free(actual.elements);
}

static void forget(slot *gone) {
    free(gone->expected.elements);
    *gone = (slot){0};
}

static void release(slot *held) {
    sm_release(held->handle);
    if (--held->keeps <= 0)
        forget(held);
}

static value draw_data(program *work) {
    value data = {{work->length, work->length}, NULL};
    data.elements = calloc(size_of(&data), sizeof(double));
    for (size_t at = 0; at < size_of(&data); at++)
        data.elements[at] = (double)test_below(&work->data, MODULUS);
    return data;
}

/* A free slot gets a tensor, and a taken one is assigned to. */
static void put(program *work, slot *target, sm_tensor tensor, value expected) {
    if (target->expected.elements)
        check(work, sm_assign(target->handle, tensor));
    else
        target->handle = tensor;
    free(target->expected.elements);
    target->expected = expected;
}

static void put_data(program *work, slot *target) {
    smi_text_format(&work->log, "t%td = data\n", target - work->slots);
    value data = draw_data(work);
    put(work, target, upload(work, work->device, &data), data);
}

/* Takes as many draws whatever the slots hold, so that a script stays itself. */
static slot *draw_taken(program *work) {
    slot *chosen = &work->slots[test_below(&work->script, SLOTS)];
    if (!chosen->expected.elements)
        put_data(work, chosen);
    return chosen;
}

static void put_result(program *work, slot *target, const slot *a, const slot *b) {
    operation kind = (operation)test_below(&work->script, OPERATION_COUNT);
    int64_t axis = test_below(&work->script, 2), number = test_below(&work->data, 5);
    bool is_scoped = test_below(&work->script, 3) == 0;
    smi_text_format(&work->log, "t%td = %s(t%td, t%td, axis %" PRId64 ", %" PRId64 ")%s\n",
                    target - work->slots, operation_names[kind], a - work->slots, b - work->slots,
                    axis, number, is_scoped ? " in a lifetime scope" : "");
    value expected =
        download(work, apply_bounded(work, kind, upload(work, work->oracle, &a->expected),
                                     upload(work, work->oracle, &b->expected), axis, number));
    check(work, sm_mark_step(work->oracle));
    if (is_scoped)
        sm_lifetime_begin();
    sm_tensor result = apply_bounded(work, kind, a->handle, b->handle, axis, number);
    if (is_scoped)
        check(work, sm_lifetime_end(1, &result));
    put(work, target, result, expected);
}

static void assign(program *work, slot *target, const slot *source) {
    value copy = source->expected;
    copy.elements = memcpy(calloc(size_of(&copy), sizeof(double)), copy.elements,
                           size_of(&copy) * sizeof(double));
    put(work, target, source->handle, copy);
}

static void mark(program *work) {
    smi_text_append(&work->log, "mark\n");
    check(work, sm_mark_step(work->device));
    size_t live = 0;
    for (slot *each = work->slots; each < work->slots + SLOTS; each++) {
        live += each->keeps > 0;
        if (each->keeps == 0)
            forget(each);
    }
    if (sm_live_tensors(work->device, NULL, 0) != live && !work->failed) {
        smi_text_append(&work->log, "^ left a wrong number of live tensors\n");
        work->failed = true;
    }
}

static void act_on(program *work, slot *a, slot *b) {
    static const char *const names[] = {"keep",    "keep",   "keep", "keep", "release",
                                        "release", "assign", "read", "read", "sync_tensors",
                                        "watch",   "sync",   "wait"};
    const char *name = names[test_below(&work->script, SMI_COUNT(names))];
    smi_text_format(&work->log, "%s t%td (t%td)\n", name, a - work->slots, b - work->slots);
    if (strcmp(name, "keep") == 0) {
        sm_keep(a->handle);
        a->keeps++;
    } else if (strcmp(name, "release") == 0) {
        release(a);
    } else if (strcmp(name, "assign") == 0) {
        assign(work, a, b);
    } else if (strcmp(name, "read") == 0) {
        read_slot(work, a);
    } else if (strcmp(name, "sync_tensors") == 0) {
        check(work, sm_sync_tensors(2, (sm_tensor[]){a->handle, b->handle}));
    } else if (strcmp(name, "watch") == 0) {
        if (work->dtype == SM_F32 && a->keeps > 0)
            (a->is_watched = !a->is_watched) ? sm_watch(a->handle) : sm_unwatch(a->handle);
    } else {
        check(work, strcmp(name, "sync") == 0 ? sm_sync(work->device) : sm_wait(work->device));
    }
}

static void run_script(program *work, uint64_t seed) {
    work->script = (test_generator){seed};
    for (int64_t left = 1 + test_below(&work->script, 16); left > 0 && !work->failed; left--) {
        slot *a = draw_taken(work);
        slot *b = draw_taken(work);
        slot *other = &work->slots[test_below(&work->script, SLOTS)];
        int64_t choice = test_below(&work->script, 16);
        if (choice < 7)
            put_result(work, choice < 3 ? a : other, a, b);
        else if (choice == 7)
            put_data(work, other);
        else if (choice == 8)
            mark(work);
        else
            act_on(work, a, b);
    }
    if (test_below(&work->script, 4) > 0)
        mark(work);
    if (test_below(&work->script, 2) > 0) {
        smi_text_append(&work->log, "sync\n");
        check(work, sm_sync(work->device));
    }
}

/* Reads and frees all that is left, after which the device must hold no tensor. */
static void finish(program *work) {
    for (slot *each = work->slots; each < work->slots + SLOTS; each++) {
        if (each->expected.elements && !work->failed) {
            smi_text_format(&work->log, "read t%td\n", each - work->slots);
            read_slot(work, each);
        }
        while (each->expected.elements)
            release(each);
    }
    mark(work);
    check(work, sm_sync(work->device));
    check(work, sm_wait(work->device));
}

static bool program_agrees(uint64_t seed, void *context) {
    static const int64_t lengths[] = {1, 2, 3, 3, 8, 8, 17, 40};
    const program *devices = context;
    program work = {.device = devices->device, .oracle = devices->oracle, .data = {seed}};
    work.dtype = test_below(&work.data, 2) ? SM_F32 : SM_I32;
    work.length = lengths[test_below(&work.data, SMI_COUNT(lengths))];
    uint64_t script = 0;
    for (int round = 0; round < ROUNDS && !work.failed; round++) {
        if (test_below(&work.data, 3) == 0)
            script = (uint64_t)test_below(&work.data, SCRIPTS);
        run_script(&work, seed * SCRIPTS + script);
    }
    if (!work.failed)
        finish(&work);
    if (work.failed) {
        cr_expect_fail("seed %" PRIu64 " on %s, with %s[%" PRId64 ",%" PRId64 "]:\n%s", seed,
                       sm_device_name(work.device), sm_dtype_name(work.dtype), work.length,
                       work.length, work.log.bytes.items);
        finish(&work);
    }
    smi_vector_free(&work.log.bytes);
    return !work.failed;
}

Test(random_programs, agree_with_ref_run_op_by_op) {
    sm_device *oracle = test_open("ref:1");
    FOR_EACH_DEVICE(device) {
        test_for_seeds(SEEDS, program_agrees, &(program){.device = device, .oracle = oracle});
    }
    test_close(oracle);
}
