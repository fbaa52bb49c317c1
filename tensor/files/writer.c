/* Replaces a file atomically: writes a draft in the same folder, flushes it, renames it over the
 * target and flushes the folder. Where the file system allows, the draft has no name until it is
 * complete, so that even a kill leaves nothing behind. */
#include "tensor/files/writer.h"

#include "base/file.h"
#include "base/os.h"
#include "device_arena/api/call.h"
#include "device_arena/api/transfer.h"
#include "tensor/files/message.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stepmark/tensor.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_LINKS = 40,        /* followed in a row, as by Linux itself */
    MAX_DRAFT_NAMES = 100, /* tried; one is taken only if a killed process had our number */
};

/* Moves the writer to the folder and last component of `path`, taken from its present folder. */
static sm_status step_to(smi_writer *writer, char *path) {
    char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    if (*name == '\0' || strlen(name) >= sizeof writer->name) {
        errno = *name ? ENAMETOOLONG : slash ? EISDIR : ENOENT;
        return smi_file_fail_errno("create the file");
    }
    memcpy(writer->name, name, strlen(name) + 1);
    if (slash)
        slash[1] = '\0';
    int folder = smi_os_open_folder(writer->folder, slash ? path : ".");
    if (folder < 0)
        return smi_file_fail_errno("open the folder");
    if (writer->folder >= 0)
        close(writer->folder);
    writer->folder = folder;
    return SM_OK;
}

/* Follows symbolic links, even to a file that does not exist yet, so that they survive a save. */
static sm_status find_target(smi_writer *writer, const char *path) {
    char next[PATH_MAX];
    ssize_t length = snprintf(next, sizeof next, "%s", path);
    for (int links = 0; links <= MAX_LINKS && length < PATH_MAX; links++) {
        next[length] = '\0';
        SMI_TRY(step_to(writer, next));
        length = readlinkat(writer->folder, writer->name, next, sizeof next);
        if (length < 0)
            return errno == EINVAL || errno == ENOENT ? SM_OK
                                                      : smi_file_fail_errno("find the file");
    }
    errno = length < PATH_MAX ? ELOOP : ENAMETOOLONG;
    return smi_file_fail_errno("find the file");
}

/* Gives the draft an unused name, and creates it under that name unless it is open already. */
static sm_status name_draft(smi_writer *writer, mode_t mode) {
    static atomic_uint drafts;
    for (int tries = 0; tries < MAX_DRAFT_NAMES; tries++) {
        snprintf(writer->draft_name, sizeof writer->draft_name, ".stepmark-%ld-%u.tmp",
                 (long)getpid(), atomic_fetch_add(&drafts, 1));
        bool is_open = writer->descriptor >= 0;
        if (!is_open)
            writer->descriptor = openat(writer->folder, writer->draft_name,
                                        O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        if (is_open ? smi_os_name_file(writer->descriptor, writer->folder, writer->draft_name)
                    : writer->descriptor >= 0)
            return SM_OK;
        if (errno != EEXIST)
            break;
    }
    writer->draft_name[0] = '\0';
    return smi_file_fail_errno("create the file");
}

static sm_status create_draft(smi_writer *writer, mode_t mode) {
    writer->descriptor = smi_os_create_unnamed(writer->folder, mode);
    return writer->descriptor >= 0 ? SM_OK : name_draft(writer, mode);
}

/* Only the privileged may give a file away, and some file systems have no permissions. The draft is
 * created no more open than the old file, so it is safe to go on if either is refused. */
static void inherit_access(int descriptor, const struct stat *old) {
    bool same_group = fchown(descriptor, old->st_uid, old->st_gid) == 0 ||
                      fchown(descriptor, (uid_t)-1, old->st_gid) == 0;
    fchmod(descriptor, old->st_mode & (same_group ? 0777 : 0707));
}

sm_status smi_writer_open(smi_writer *writer, smi_file_format format, const char *path) {
    *writer = (smi_writer){.folder = AT_FDCWD, .descriptor = -1};
    if (!path)
        return smi_fail(SM_ERROR_ARGUMENT, "the path is NULL");
    SMI_TRY(smi_format_check_suffix(format, path));
    SMI_TRY(find_target(writer, path));
    struct stat old;
    if (fstatat(writer->folder, writer->name, &old, 0) != 0)
        return errno == ENOENT ? create_draft(writer, 0666)
                               : smi_file_fail_errno("examine the file");
    SMI_TRY(smi_file_require_regular(old.st_mode));
    /* A rename asks only the folder, but a file that was made read-only is meant to stay. */
    if (faccessat(writer->folder, writer->name, W_OK, AT_EACCESS) != 0)
        return smi_file_fail_errno("replace the file");
    SMI_TRY(create_draft(writer, old.st_mode & 0700));
    inherit_access(writer->descriptor, &old);
    return SM_OK;
}

sm_status smi_writer_write(smi_writer *writer, const void *data, size_t bytes) {
    bool written = smi_file_write_all(writer->descriptor, data, bytes);
    return written ? SM_OK : smi_file_fail_errno("write the file");
}

sm_status smi_writer_prepare(size_t count, const sm_tensor *tensors) {
    sm_tensor *left = smi_allocate(count, sizeof *left);
    if (!left)
        return SM_ERROR_MEMORY;
    for (size_t index = 0; index < count; index++)
        left[index] = tensors[index];
    sm_status status = SM_OK;
    for (size_t first = 0, end = 0; status == SM_OK && first < count; first = end) {
        const sm_device *device = sm_device_of(left[first]);
        for (size_t index = first; index < count; index++) {
            sm_tensor tensor = left[index];
            if (sm_device_of(tensor) == device) {
                left[index] = left[end];
                left[end++] = tensor;
            }
        }
        status = sm_sync_tensors(end - first, left + first);
    }
    smi_free(left);
    return status == SM_OK ? SM_OK : smi_error_adopt(status);
}

typedef struct {
    smi_writer *writer;
    size_t written;
} stream;

static sm_status drain_chunk(void *context, size_t offset, const void *chunk, size_t bytes) {
    stream *to = context;
    to->written = offset + bytes;
    return smi_writer_write(to->writer, chunk, bytes);
}

sm_status smi_writer_write_tensor(smi_writer *writer, sm_tensor tensor, size_t bytes) {
    stream to = {writer, 0};
    SMI_TRY(smi_download(tensor, drain_chunk, &to));
    if (to.written != bytes)
        return smi_fail(SM_ERROR_STATE, "the tensor changed its shape while it was being saved");
    return SM_OK;
}

/* Makes a rename durable. A folder that cannot be read, or cannot be flushed, leaves no way to. */
static sm_status flush_folder(int folder) {
    int descriptor = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0)
        return SM_OK;
    sm_status status = SM_OK;
    if (fsync(descriptor) != 0 && errno != EINVAL)
        status = smi_file_fail_errno("flush the folder of the new file");
    close(descriptor);
    return status;
}

static sm_status commit(smi_writer *writer) {
    if (fsync(writer->descriptor) != 0)
        return smi_file_fail_errno("flush the file");
    if (writer->draft_name[0] == '\0')
        SMI_TRY(name_draft(writer, 0));
    if (renameat(writer->folder, writer->draft_name, writer->folder, writer->name) != 0)
        return smi_file_fail_errno("replace the file");
    writer->draft_name[0] = '\0';
    return flush_folder(writer->folder);
}

sm_status smi_writer_finish(smi_writer *writer, sm_status status) {
    if (status == SM_OK)
        status = commit(writer);
    if (writer->draft_name[0] != '\0')
        unlinkat(writer->folder, writer->draft_name, 0);
    if (writer->descriptor >= 0)
        close(writer->descriptor);
    if (writer->folder >= 0)
        close(writer->folder);
    return status;
}

sm_status smi_writer_describe(sm_tensor tensor, int64_t dims[SM_MAX_RANK], smi_type *type) {
    smi_call call;
    smi_call_begin(&call, NULL);
    const smi_node *node = smi_call_operand(&call, tensor);
    *type = (smi_type){.dims = dims};
    if (node) {
        *type = (smi_type){(sm_dtype)node->dtype, node->rank, dims};
        smi_copy_words(dims, smi_node_dims(node), node->rank);
    }
    return smi_call_end_quietly(&call);
}
