/* Telling one kind of file from another, by its name or by its first bytes. */
#ifndef SMI_TENSOR_FILES_FORMAT_H
#define SMI_TENSOR_FILES_FORMAT_H

#include "base/error.h"
#include "tensor/files/reader.h"

typedef enum {
    SMI_FORMAT_SAFETENSORS,
    SMI_FORMAT_NPY,
    SMI_FORMAT_JSON,
    SMI_FORMAT_FOREIGN, /* any that the library does not write */
} smi_file_format;

/* Fails if the path's suffix promises another format, whose readers could not open the file. */
sm_status smi_format_check_suffix(smi_file_format format, const char *path);

/* Sets the message for a file that is not of this format, and says what it is if that is known. */
SMI_COLD void smi_format_describe_mismatch(smi_file_format format, const smi_reader *reader);
#define smi_format_fail(format, reader)                                                            \
    (smi_format_describe_mismatch(format, reader), SM_ERROR_FORMAT)

#endif
