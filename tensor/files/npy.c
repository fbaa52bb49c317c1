/* NumPy's .npy files: a magic string, a version, the header's length, the header, the elements. */
#include "base/limits.h"
#include "device_arena/api/call.h"
#include "tensor/files/format.h"
#include "tensor/files/message.h"
#include "tensor/files/npy_header.h"
#include "tensor/files/reader.h"
#include "tensor/files/writer.h"

#include <inttypes.h>
#include <stepmark/files.h>
#include <stepmark/tensor.h>
#include <string.h>

#define MAGIC "\x93NUMPY"

enum {
    MAGIC_BYTES = sizeof MAGIC - 1,
    LENGTH_OFFSET = MAGIC_BYTES + 2, /* after the major and the minor version */
    DATA_ALIGNMENT = 64,             /* to which a writer pads the header */
};

/* Finds the header, whose length has 2 bytes in version 1 and 4 in versions 2 and 3. */
static sm_status read_preamble(const smi_reader *reader, uint64_t *offset, uint32_t *length) {
    unsigned char start[LENGTH_OFFSET] = {0};
    size_t present = SMI_MIN(reader->size, sizeof start);
    SMI_TRY(smi_reader_read(reader, 0, start, present));
    if (memcmp(start, MAGIC, SMI_MIN(present, MAGIC_BYTES)) != 0)
        return smi_format_fail(SMI_FORMAT_NPY, reader);
    SMI_TRY(smi_reader_require(reader, 0, sizeof start, "the signature"));
    int major = start[MAGIC_BYTES], minor = start[MAGIC_BYTES + 1];
    if (major < 1 || major > 3 || minor != 0)
        return smi_fail(SM_ERROR_FORMAT, "got format version %d.%d; expected 1.0, 2.0 or 3.0",
                        major, minor);

    size_t length_bytes = major == 1 ? 2 : 4;
    *offset = LENGTH_OFFSET + length_bytes;
    *length = 0;
    SMI_TRY(smi_reader_require(reader, LENGTH_OFFSET, length_bytes, "the header's length"));
    SMI_TRY(smi_reader_read(reader, LENGTH_OFFSET, length, length_bytes));
    if (*length > SMI_MAX_NPY_HEADER_BYTES)
        return smi_fail(SM_ERROR_LIMIT, "the header has %" PRIu32 " bytes; the limit is %d",
                        *length, SMI_MAX_NPY_HEADER_BYTES);
    return smi_reader_require(reader, *offset, *length, "the header");
}

static sm_status read_header(const smi_reader *reader, smi_npy_header *header, uint64_t *end) {
    uint32_t length;
    SMI_TRY(read_preamble(reader, end, &length));
    char *text = smi_allocate_zeroed((size_t)length + 1, 1);
    if (!text)
        return SM_ERROR_MEMORY;
    sm_status status = smi_reader_read(reader, *end, text, length);
    if (status == SM_OK)
        status = smi_npy_header_parse(text, length, header);
    smi_free(text);
    *end += length;
    return status;
}

/* An array in Fortran order comes with its axes reversed, as it lies in the file. */
static sm_status load_as_stored(const smi_reader *reader, sm_device *device, bool *is_reversed,
                                sm_tensor *tensor) {
    smi_npy_header header;
    uint64_t offset;
    SMI_TRY(read_header(reader, &header, &offset));
    int64_t dims[SM_MAX_RANK];
    for (int axis = 0; axis < header.rank; axis++)
        dims[axis] = header.dims[header.fortran_order ? header.rank - 1 - axis : axis];
    smi_type type = {header.dtype, header.rank, dims};
    /* More may follow, as when numpy.save was called twice on one open file. */
    SMI_TRY(smi_reader_require(reader, offset, smi_type_bytes(type), "the data"));
    *is_reversed = header.fortran_order && header.rank > 1;
    return smi_reader_load(reader, offset, header.big_endian, device, type, tensor);
}

sm_tensor sm_npy_load(sm_device *device, const char *path) {
    smi_reader reader;
    sm_tensor stored = {0};
    bool is_reversed = false;
    sm_status status = smi_reader_open(&reader, path);
    if (status == SM_OK) {
        status = load_as_stored(&reader, device, &is_reversed, &stored);
        smi_reader_close(&reader);
    }
    if (status == SM_OK && !is_reversed)
        return stored;

    smi_file_blame(status, "", path);
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "npy_load");
    if (!smi_build_try(builder, status)) {
        sm_tensor error = smi_call_return(&call, NULL);
        smi_file_set_errno(status);
        return error;
    }
    smi_node *node = smi_call_operand(&call, stored);
    int64_t axes[SM_MAX_RANK] = {0};
    for (int axis = 0; node && axis < node->rank; axis++)
        axes[axis] = node->rank - 1 - axis;
    sm_tensor result = smi_call_return(&call, smi_transpose(builder, node, axes));
    sm_release(stored);
    return result;
}

/* Version 1.0 has room for any header of eight axes. */
static sm_status write_header(smi_writer *writer, smi_type type) {
    smi_text text = {0};
    uint16_t length = 0;
    smi_text_append_bytes(&text, MAGIC "\1\0\0\0", LENGTH_OFFSET + sizeof length);
    sm_status status = smi_npy_header_print(&text, type);
    size_t bytes = smi_round_up(text.bytes.count + 1, DATA_ALIGNMENT);
    smi_text_format(&text, "%*s", (int)(bytes - text.bytes.count), "\n");
    char *header = NULL;
    sm_status finished = smi_text_finish(&text, &header);
    status = status == SM_OK ? finished : status;
    if (status == SM_OK) {
        length = (uint16_t)(bytes - LENGTH_OFFSET - sizeof length);
        memcpy(header + LENGTH_OFFSET, &length, sizeof length);
        status = smi_writer_write(writer, header, bytes);
    }
    smi_free(header);
    return status;
}

static sm_status write_array(smi_writer *writer, const char *path, sm_tensor tensor) {
    int64_t dims[SM_MAX_RANK];
    smi_type type;
    SMI_TRY(smi_writer_open(writer, SMI_FORMAT_NPY, path));
    SMI_TRY(smi_writer_describe(tensor, dims, &type));
    SMI_TRY(write_header(writer, type));
    return smi_writer_write_tensor(writer, tensor, smi_type_bytes(type));
}

sm_status sm_npy_save(const char *path, sm_tensor tensor) {
    smi_writer writer;
    sm_status status = smi_writer_finish(&writer, write_array(&writer, path, tensor));
    return smi_file_report("npy_save", path, status);
}
