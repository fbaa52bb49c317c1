/* The vector instruction sets that the library is built for.
 *
 * simd.c, and each file under lower/cpu/simd/, is compiled once for each of them, with SMI_ISA
 * defined as its name, and exports a table of routines under a name made by SMI_ISA_SYMBOL.
 */
#ifndef SMI_LOWER_MATH_ISA_H
#define SMI_LOWER_MATH_ISA_H

#include <stepmark/core.h>

/* From the least to the most preferred. */
#if defined(__x86_64__)
#define SMI_ISAS(X) X(baseline) X(avx2) X(avx512)
#elif defined(__aarch64__)
#define SMI_ISAS(X) X(baseline) X(neon)
#else
#define SMI_ISAS(X) X(baseline)
#endif

typedef enum {
#define X(name) SMI_ISA_##name,
    SMI_ISAS(X)
#undef X
        SMI_ISA_COUNT
} smi_isa;

#define SMI_ISA_JOIN(name, isa) name##_##isa
#define SMI_ISA_EXPAND(name, isa) SMI_ISA_JOIN(name, isa)
#define SMI_ISA_SYMBOL(name) SMI_ISA_EXPAND(name, SMI_ISA)

const char *smi_isa_name(smi_isa isa);

/* Whether this processor and operating system can run it. */
bool smi_isa_supported(smi_isa isa);

/* The one that STEPMARK_CPU_ISA names, or else the best that is supported. */
sm_status smi_isa_choose(smi_isa *isa);

#endif
