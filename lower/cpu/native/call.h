/* How a native kernel is called. Generated source embeds this file, so it includes nothing. */
#ifndef SMI_LOWER_CPU_NATIVE_CALL_H
#define SMI_LOWER_CPU_NATIVE_CALL_H

typedef __INT64_TYPE__ smi_long;
typedef __UINT64_TYPE__ smi_ulong;

/* Some rows and positions of a loop, numbered as in tile/layout.h.
 *
 * A whole kernel runs every stage. A staged kernel runs one, over positions within one block of the
 * fold. It finds the results of earlier stages at the bottom of their reductions' stacks, and folds
 * into the first line of its own reductions' totals, which start from the identity.
 */
typedef struct {
    void *const *arguments;
    const smi_ulong *scalars;
    const smi_long *numbers; /* offsets and strides, which are left out of the source */
    char *scratch;           /* the thread's, as the tile program divides it */
    const void *products;    /* an epilogue's block */
    smi_long product_offset, product_stride;
    smi_long first_row, end_row, first_position, end_position;
    int stage;       /* of a staged kernel; the stores of row values come after the last */
    int stores_rows; /* whether a whole kernel makes those stores */
} smi_native_call;

/* Returns the earliest node that met an index out of range, or SMI_NATIVE_NO_FAULT. */
typedef smi_long smi_native_entry(const smi_native_call *call);

#define SMI_NATIVE_NO_FAULT __INT64_MAX__

#endif
