/* Finds out which instruction sets this machine runs. */
#include "lower/math/isa.h"

#include "base/environment.h"
#include "base/error.h"

#include <string.h>

const char *smi_isa_name(smi_isa isa) {
#define X(name) #name,
    static const char *const names[] = {SMI_ISAS(X)};
#undef X
    return names[isa];
}

bool smi_isa_supported(smi_isa isa) {
#if defined(__x86_64__)
    /* Every processor with AVX2 and FMA has F16C too. */
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (isa == SMI_ISA_avx2)
        return avx2;
    if (isa == SMI_ISA_avx512)
        return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
               __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
#endif
    return isa < SMI_ISA_COUNT;
}

sm_status smi_isa_choose(smi_isa *isa) {
    const char *wanted = smi_environment_string("STEPMARK_CPU_ISA");
    for (int candidate = SMI_ISA_COUNT - 1; candidate >= 0; candidate--) {
        *isa = (smi_isa)candidate;
        if (smi_isa_supported(*isa) && (!wanted || strcmp(wanted, smi_isa_name(*isa)) == 0))
            return SM_OK;
    }
#define X(name) " " #name
    return smi_fail(SM_ERROR_ARGUMENT,
                    "STEPMARK_CPU_ISA is \"%s\"; expected one that this processor runs, among:%s",
                    wanted ? wanted : "", SMI_ISAS(X));
#undef X
}
