/* Reads a regular file at given offsets, and streams parts of it into tensors. The file is never
 * mapped: a mapping would kill the process if another cut the file short. */
#include "tensor/files/reader.h"

#include "device_arena/api/transfer.h"
#include "tensor/files/message.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

sm_status smi_reader_open(smi_reader *reader, const char *path) {
    if (!path)
        return smi_fail(SM_ERROR_ARGUMENT, "the path is NULL");
    reader->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (reader->descriptor < 0)
        return smi_file_fail_errno("open the file");
    struct stat facts;
    sm_status status = fstat(reader->descriptor, &facts) == 0
                           ? smi_file_require_regular(facts.st_mode)
                           : smi_file_fail_errno("examine the file");
    if (status == SM_OK)
        reader->size = (uint64_t)facts.st_size;
    else
        smi_reader_close(reader);
    return status;
}

void smi_reader_close(smi_reader *reader) {
    close(reader->descriptor);
}

sm_status smi_reader_require(const smi_reader *reader, uint64_t offset, uint64_t bytes,
                             const char *what) {
    uint64_t left = reader->size - SMI_MIN(offset, reader->size);
    if (bytes > left)
        return smi_fail(SM_ERROR_FORMAT,
                        "the file is cut short: %s takes %" PRIu64 " bytes, but %" PRIu64
                        " are left",
                        what, bytes, left);
    return SM_OK;
}

sm_status smi_reader_read(const smi_reader *reader, uint64_t offset, void *data, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t count =
            pread(reader->descriptor, (char *)data + done, bytes - done, (off_t)(offset + done));
        if (count == 0)
            return smi_file_fail(EIO, "the file shrank while it was being read");
        if (count < 0 && errno != EINTR)
            return smi_file_fail_errno("read the file");
        done += (size_t)SMI_MAX(count, 0);
    }
    return SM_OK;
}

typedef struct {
    const smi_reader *reader;
    uint64_t offset;
    sm_dtype dtype;
    bool big_endian;
} stream;

static void reverse_elements(unsigned char *data, size_t bytes, size_t width) {
    for (unsigned char *element = data; element < data + bytes; element += width) {
        for (size_t low = 0, high = width - 1; low < high; low++, high--) {
            unsigned char byte = element[low];
            element[low] = element[high];
            element[high] = byte;
        }
    }
}

static sm_status fill_chunk(void *context, size_t offset, void *chunk, size_t bytes) {
    const stream *from = context;
    unsigned char *data = chunk;
    SMI_TRY(smi_reader_read(from->reader, from->offset + offset, data, bytes));
    if (from->big_endian)
        reverse_elements(data, bytes, sm_dtype_size(from->dtype));
    for (size_t at = 0; from->dtype == SM_BOOL && at < bytes; at++)
        data[at] = data[at] != 0;
    return SM_OK;
}

sm_status smi_reader_load(const smi_reader *reader, uint64_t offset, bool big_endian,
                          sm_device *device, smi_type type, sm_tensor *tensor) {
    stream from = {reader, offset, type.dtype, big_endian};
    return smi_upload(device, type, fill_chunk, &from, tensor);
}
