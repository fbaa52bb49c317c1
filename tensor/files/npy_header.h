/* The header of a .npy file: a Python dictionary literal with the keys descr, fortran_order and
 * shape. It is parsed, never evaluated. */
#ifndef SMI_TENSOR_FILES_NPY_HEADER_H
#define SMI_TENSOR_FILES_NPY_HEADER_H

#include "base/text.h"
#include "ir/type.h"

typedef struct {
    sm_dtype dtype;
    bool big_endian, fortran_order;
    int rank;
    int64_t dims[SM_MAX_RANK];
} smi_npy_header;

/* `text` has a terminator after its `length` bytes. The type of a parsed header is valid. */
sm_status smi_npy_header_parse(const char *text, size_t length, smi_npy_header *header);

/* Appends the dictionary of a little-endian array in C order. Fails if NumPy lacks the dtype. */
sm_status smi_npy_header_print(smi_text *text, smi_type type);

#endif
