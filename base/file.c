/* Whole reads and writes, across short transfers and interruptions. */
#include "base/file.h"

#include "base/memory.h"

#include <errno.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

char *smi_file_read_all(int file, size_t *bytes) {
    struct stat status;
    char *data = fstat(file, &status) == 0 ? smi_allocate((size_t)status.st_size + 1, 1) : NULL;
    if (!data)
        return NULL;
    for (off_t done = 0; done < status.st_size;) {
        ssize_t count = pread(file, data + done, (size_t)(status.st_size - done), done);
        if (count > 0) {
            done += count;
        } else if (count == 0 || errno != EINTR) {
            smi_free(data);
            return NULL;
        }
    }
    *bytes = (size_t)status.st_size;
    data[*bytes] = '\0';
    return data;
}

bool smi_file_write_all(int file, const void *data, size_t bytes) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
        (rlim_t)lseek(file, 0, SEEK_CUR) + bytes > limit.rlim_cur) {
        errno = EFBIG;
        return false;
    }
    for (size_t done = 0; done < bytes;) {
        ssize_t count = write(file, (const char *)data + done, bytes - done);
        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            return false;
    }
    return true;
}
