/* All that the IR knows of a value: the data of a tensor, or the promise of it. */
#ifndef SMI_IR_VALUE_H
#define SMI_IR_VALUE_H

#include <stdint.h>

/* The runtime defines it. */
typedef struct smi_value smi_value;

/* The first member of every smi_value, by which a flattening knows a value that it has met. */
typedef struct {
    uint64_t visit;
    uint32_t position;
} smi_value_mark;

#endif
