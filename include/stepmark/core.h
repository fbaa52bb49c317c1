/* The types that the whole API shares, and how errors are reported. */
#ifndef STEPMARK_CORE_H
#define STEPMARK_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define SM_API __attribute__((visibility("default")))
#else
#define SM_API
#endif

#ifdef __cplusplus
#define SM_BEGIN_DECLARATIONS extern "C" {
#define SM_END_DECLARATIONS }
#else
#define SM_BEGIN_DECLARATIONS
#define SM_END_DECLARATIONS
#endif

/* The most axes that a tensor can have. */
#define SM_MAX_RANK 8

/* An open device: its tensors, its steps and its compiled programs. See device.h. */
typedef struct sm_device sm_device;

/* A handle to a tensor. A zeroed or stale handle gives an error, never a memory fault. */
typedef struct {
    uint64_t id;
} sm_tensor;

/* The XXH3-128 hash of a graph. As text it is 32 hexadecimal digits, `high` first. */
typedef struct {
    uint64_t low, high;
} sm_hash;

/* A shape, or a list of axes. A negative axis counts from the end. */
typedef struct {
    size_t count;
    const int64_t *values;
} sm_dims;

/* SM_DIMS(2, 3) lists values, SM_NO_DIMS lists none, and SM_ALL_AXES stands for every axis. Without
 * macros the last two are {0, NULL} and {SIZE_MAX, NULL}. The values of SM_DIMS last to the end of
 * the block in C, and to the end of the full expression in C++. */
#ifdef __cplusplus
template <size_t count> struct sm_dims_storage {
    int64_t values[count];
    sm_dims dims() const {
        return sm_dims{count, values};
    }
};
template <typename... Values> sm_dims_storage<sizeof...(Values)> sm_dims_store(Values... values) {
    return {{static_cast<int64_t>(values)...}};
}
#define SM_DIMS(...) (sm_dims_store(__VA_ARGS__).dims())
#define SM_NO_DIMS (sm_dims{0, nullptr})
#define SM_ALL_AXES (sm_dims{SIZE_MAX, nullptr})
#else
#define SM_DIMS(...)                                                                               \
    ((sm_dims){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), (const int64_t[]){__VA_ARGS__}})
#define SM_NO_DIMS ((sm_dims){0, NULL})
#define SM_ALL_AXES ((sm_dims){SIZE_MAX, NULL})
#endif

/* Stands for "none" where a function says that a tensor is optional. It is the zeroed handle. */
#ifdef __cplusplus
#define SM_NO_TENSOR (sm_tensor{0})
#else
#define SM_NO_TENSOR ((sm_tensor){0})
#endif

/* An option struct starts with its size. What is left out has its default, and NULL gives every
 * default. C cannot tell a field that is left out from one that is 0, so a number that may be 0 but
 * has another default is a setting, and is written with SM_SET:
 *
 *     sm_adamw_options options = {sizeof options, .weight_decay = 0.1, .SM_SET(beta1, 0)};
 *     options.SM_SET(beta2, 0.99);
 *
 * C++ takes the second form. A count that cannot be 0, such as a stride, is a plain field. */
typedef struct {
    const char *name; /* NULL unless it is set */
    double value;
} sm_setting;

#ifdef __cplusplus
#define SM_SET(name, number) settings.name = (sm_setting{#name, static_cast<double>(number)})
#else
#define SM_SET(name, number) settings.name = ((sm_setting){#name, (double)(number)})
#endif

/* Zero is no dtype, so that it can mean "the default" in an option struct. An SM_BOOL element is
 * one byte, 0 or 1. */
typedef enum {
    SM_NO_DTYPE = 0,
    SM_BOOL = 1,
    SM_U8 = 2,
    SM_U16 = 3,
    SM_U32 = 4,
    SM_U64 = 5,
    SM_I8 = 6,
    SM_I16 = 7,
    SM_I32 = 8,
    SM_I64 = 9,
    SM_F16 = 10,
    SM_BF16 = 11,
    SM_F32 = 12,
    SM_F64 = 13
} sm_dtype;

/* A row-major array in host memory, or with NULL `data` only its type. It owns nothing. */
typedef struct {
    sm_dtype dtype;
    size_t rank;
    int64_t dims[SM_MAX_RANK];
    void *data;
} sm_array;

/* The kind of a failure. sm_error_message gives the particulars. */
typedef enum {
    SM_OK = 0,
    SM_ERROR_ARGUMENT = 1,     /* a NULL pointer, or a value that the call does not take */
    SM_ERROR_SHAPE = 2,        /* shapes that do not fit, or a bad axis */
    SM_ERROR_DTYPE = 3,        /* a dtype that the op does not take */
    SM_ERROR_HANDLE = 4,       /* a zeroed, released or expired handle */
    SM_ERROR_DEVICE = 5,       /* an unknown, closed, lost or mismatched device */
    SM_ERROR_MEMORY = 6,       /* out of host or device memory */
    SM_ERROR_LIMIT = 7,        /* past one of the library's stated limits */
    SM_ERROR_STATE = 8,        /* a call that is out of order, or a value that was discarded */
    SM_ERROR_GRADIENT = 9,     /* a gradient that cannot be taken */
    SM_ERROR_INDEX = 10,       /* a run met an index that was out of range */
    SM_ERROR_BACKEND = 11,     /* a back end failed to compile or run a graph */
    SM_ERROR_UNSUPPORTED = 12, /* the device cannot run this op or dtype */
    SM_ERROR_IO = 13,          /* a file could not be opened, read or written */
    SM_ERROR_FORMAT = 14,      /* a file or a text is malformed */
    SM_ERROR_INTERNAL = 15,    /* the library caught a fault of its own */
    SM_ERROR_NUMERIC = 16,     /* the NaN check found an op that produced a NaN or an infinity */
    SM_ERROR_INTERRUPTED = 17  /* the thread's interrupt callback ended a wait */
} sm_status;

/* Frees a pointer that the user attached to something. It runs inside some later call into the
 * library, on that caller's thread and with no lock held, so it may call the library itself. */
typedef void (*sm_destructor)(void *pointer);

SM_BEGIN_DECLARATIONS

/* The library's version, as "major.minor.patch". The string is static. */
SM_API const char *sm_version(void);

/* A dtype's name, such as "f32", or NULL if there is no such dtype. The string is static. */
SM_API const char *sm_dtype_name(sm_dtype dtype);

/* The bytes in one element, or 0 if there is no such dtype. */
SM_API size_t sm_dtype_size(sm_dtype dtype);

/* A failed op returns an error tensor, which later ops pass on and which needs no release. A
 * thread's first error also stays pending, even if a call returned it as a status, until sm_check
 * reports an error, sm_clear_error is called or sm_mark_step returns it. One check per step is
 * therefore enough. */

/* The message of the last failed status returned on this thread, or "". It is one line of UTF-8,
 * with '?' for any byte that does not belong there, and stays valid until the thread's next
 * failure. */
SM_API const char *sm_error_message(void);

/* Forgets this thread's pending error. */
SM_API void sm_clear_error(void);

/* Frees a text that the library returned through a `char **`. NULL is ignored. */
SM_API void sm_text_free(char *text);

SM_END_DECLARATIONS

#endif
