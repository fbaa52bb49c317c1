/* Replaces a file atomically: after a failure, a kill or a power cut, its path holds either the old
 * contents or all of the new. */
#ifndef SMI_TENSOR_FILES_WRITER_H
#define SMI_TENSOR_FILES_WRITER_H

#include "ir/type.h"
#include "tensor/files/format.h"

#include <limits.h>

typedef struct {
    int folder, descriptor;
    char name[NAME_MAX + 1]; /* of the file to replace, in `folder` */
    char draft_name[64];     /* of the new file; "" while it has none */
} smi_writer;

/* Whether or not this fails, smi_writer_finish must follow. */
sm_status smi_writer_open(smi_writer *writer, smi_file_format format, const char *path);

sm_status smi_writer_write(smi_writer *writer, const void *data, size_t bytes);

/* Syncs valid tensors of any devices, so that each device computes its own in one graph. */
sm_status smi_writer_prepare(size_t count, const sm_tensor *tensors);

/* Computes a tensor and appends its elements, of which there must be `bytes`. */
sm_status smi_writer_write_tensor(smi_writer *writer, sm_tensor tensor, size_t bytes);

/* Puts the new file in place if `status` is SM_OK, and otherwise drops it and returns `status`. */
sm_status smi_writer_finish(smi_writer *writer, sm_status status);

/* A tensor's type, as a header needs it. `*type` borrows `dims`. */
sm_status smi_writer_describe(sm_tensor tensor, int64_t dims[SM_MAX_RANK], smi_type *type);

#endif
