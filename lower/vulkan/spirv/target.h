/* What a kernel may assume of the device that it is written for. */
#ifndef SMI_LOWER_VULKAN_SPIRV_TARGET_H
#define SMI_LOWER_VULKAN_SPIRV_TARGET_H

#include <stdbool.h>
#include <stdint.h>

/* Each pair is for f32 and for f64. */
typedef struct {
    int group_size;    /* threads in every workgroup: 128 or 256 */
    int subgroup_size; /* 0 unless subgroups are full and can shuffle */
    uint32_t shared_bytes;
    int64_t most_trips; /* of all the loops of one thread together; 0 for no limit */
    bool has_f64, has_8_bit_storage, has_16_bit_storage;
    bool keeps_specials[2];   /* signed zeros, infinities and NaN, when asked to */
    bool keeps_subnormals[2]; /* when asked to */
    bool rounds_to_even[2];   /* when asked to */
    bool fuses;               /* the Fma instruction rounds once */
    bool divides_exactly;     /* quotients and square roots are correctly rounded */
    bool unrolls;             /* short inner loops are worth the time to compile them unrolled */
    bool wide_indices;        /* index in 64 bits even where 32 would do */
} smi_spirv_target;

#endif
