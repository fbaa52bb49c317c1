/* Reads a regular file at given offsets, and streams parts of it into tensors. */
#ifndef SMI_TENSOR_FILES_READER_H
#define SMI_TENSOR_FILES_READER_H

#include "ir/type.h"

/* Both formats are little-endian unless they say otherwise, and are copied as they lie. */
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the host must be little-endian");

typedef struct {
    int descriptor;
    uint64_t size;
} smi_reader;

/* Never waits, as opening a pipe would. The reader needs closing only after a success. */
sm_status smi_reader_open(smi_reader *reader, const char *path);
void smi_reader_close(smi_reader *reader);

/* Fails if the file ends before `bytes` from `offset`, which hold `what`. */
sm_status smi_reader_require(const smi_reader *reader, uint64_t offset, uint64_t bytes,
                             const char *what);

sm_status smi_reader_read(const smi_reader *reader, uint64_t offset, void *data, size_t bytes);

/* Makes a temporary of the elements from `offset` on. */
sm_status smi_reader_load(const smi_reader *reader, uint64_t offset, bool big_endian,
                          sm_device *device, smi_type type, sm_tensor *tensor);

#endif
