/* The size of memory, from the system and from control groups of either version. */
#include "base/host_memory.h"

#include "base/compiler.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The start of a file, terminated; empty if it cannot be read. */
static void read_start(const char *path, char *text, size_t capacity) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t count = file >= 0 ? read(file, text, capacity - 1) : 0;
    text[count > 0 ? count : 0] = '\0';
    if (file >= 0)
        close(file);
}

/* The least limit in the files called `name`, from the group that follows `key` in `groups` up to
 * the root. A container may see no more than the root, which is then its own group. */
static int64_t group_limit(const char *groups, const char *key, const char *root,
                           const char *name) {
    const char *line = strstr(groups, key), *group = line ? line + strlen(key) : "";
    int64_t least = INT64_MAX;
    for (int length = (int)strcspn(group, "\n"); length >= 0; length--) {
        if (group[length] != '/' && group[length] != '\n' && group[length] != '\0')
            continue;
        char path[PATH_MAX], text[32];
        (void)snprintf(path, sizeof path, "%s%.*s/%s", root, length, group, name);
        read_start(path, text, sizeof text);
        int64_t limit = strtoll(text, NULL, 10); /* 0 for "max" */
        if (limit > 0)
            least = SMI_MIN(least, limit);
    }
    return least;
}

int64_t smi_host_memory_bytes(void) {
    static _Atomic int64_t known;
    if (known == 0) {
        char groups[PATH_MAX];
        read_start("/proc/self/cgroup", groups, sizeof groups);
        int64_t unified = group_limit(groups, "0::", "/sys/fs/cgroup", "memory.max");
        int64_t legacy =
            group_limit(groups, ":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes");
        int64_t pages = sysconf(_SC_PHYS_PAGES), grouped = SMI_MIN(unified, legacy);
        int64_t physical = pages > 0 ? pages * sysconf(_SC_PAGESIZE) : INT64_MAX;
        known = SMI_MIN(physical, grouped);
    }
    return known;
}
