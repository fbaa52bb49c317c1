/* Compiler hints, and the arithmetic helpers that every layer uses. */
#ifndef SMI_BASE_COMPILER_H
#define SMI_BASE_COMPILER_H

#include <stddef.h>
#include <stdint.h>

#define SMI_PRINTF(format_index, first) __attribute__((format(printf, format_index, first)))
#define SMI_COLD __attribute__((cold))
#define SMI_INLINE static inline __attribute__((always_inline))
#define SMI_UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* Around structs that are hashed and compared by their bytes, which padding would spoil. */
#define SMI_BEGIN_UNPADDED                                                                         \
    _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic error \"-Wpadded\"")
#define SMI_END_UNPADDED _Pragma("GCC diagnostic pop")

#define SMI_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* These evaluate their arguments twice. */
#define SMI_MIN(a, b) ((a) < (b) ? (a) : (b))
#define SMI_MAX(a, b) ((a) > (b) ? (a) : (b))

static inline int64_t smi_divide_up(int64_t value, int64_t divisor) {
    return (value + divisor - 1) / divisor;
}

static inline size_t smi_round_up(size_t value, size_t multiple) {
    return (value + multiple - 1) / multiple * multiple;
}

#endif
