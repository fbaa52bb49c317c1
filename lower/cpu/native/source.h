/* Writes a loop as C with vector extensions, which gives the tile executor's bits.
 *
 * The text is built from fixed fragments and numbers alone. Offsets, outer strides and the ranges
 * to run are left to the call, so loops that differ only in those have one text.
 */
#ifndef SMI_LOWER_CPU_NATIVE_SOURCE_H
#define SMI_LOWER_CPU_NATIVE_SOURCE_H

#include "lower/cpu/tile/program.h"

typedef struct {
    char *body; /* of a function with the parameter `call`; NULL if the loop is better left alone */
    int64_t *numbers; /* for the call */
    bool staged;
    bool calls_libm;
    int64_t weight; /* about the number of machine instructions that it becomes */
} smi_native_source;

/* The caller frees `body` and `numbers`. */
sm_status smi_native_write(const smi_loop *loop, const smi_tile_program *program, smi_isa isa,
                           smi_native_source *source);

#endif
