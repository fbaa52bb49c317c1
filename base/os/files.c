/* Files without names on Linux, which are reached through /proc. */
#include "base/os.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

int smi_os_open_folder(int base, const char *path) {
    return openat(base, path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

int smi_os_create_unnamed(int folder, mode_t mode) {
    if (access("/proc/self/fd", X_OK) != 0) /* then it could never be named */
        return -1;
    return openat(folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
}

bool smi_os_name_file(int file, int folder, const char *name) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    return linkat(AT_FDCWD, path, folder, name, AT_SYMLINK_FOLLOW) == 0;
}

int smi_os_create_in_memory(void) {
    return memfd_create("stepmark", MFD_CLOEXEC);
}

/* The loader takes a path that it has seen for the library that it got there, and descriptors are
 * used again. So each path spells out a serial number, in steps that lead nowhere. It has the
 * process's number, since to a debugger "self" is the debugger. */
void *smi_os_load_library(int file) {
    static atomic_uint serial;
    char self[16] = {0}, path[128];
    if (readlink("/proc/self", self, sizeof self - 1) < 0)
        return NULL;
    int length = snprintf(path, sizeof path, "/proc/%s/fd/", self);
    for (unsigned rest = atomic_fetch_add(&serial, 1) + 1; rest; rest /= 2)
        length += snprintf(path + length, sizeof path - (size_t)length, rest % 2 ? "./" : "/");
    snprintf(path + length, sizeof path - (size_t)length, "%d", file);
    return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}
