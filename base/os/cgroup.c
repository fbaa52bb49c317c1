/* Each line of /proc/self/cgroup is "number:controllers:/path/of/group". Version 1 has a hierarchy
 * for each list of controllers, and version 2 has one, whose list is empty. A group is a folder,
 * and the limit of every folder above it applies too. */
#include "base/os/cgroup.h"

#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The limit that one group sets. */
typedef double limit_reader(const char *folder);

/* The start of a file, terminated; empty if it cannot be read. */
static void read_start(const char *folder, const char *name, char *text, size_t capacity) {
    char path[PATH_MAX];
    bool fits = snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path;
    int file = fits ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    ssize_t count = file >= 0 ? read(file, text, capacity - 1) : 0;
    text[count > 0 ? count : 0] = '\0';
    if (file >= 0)
        close(file);
}

/* One of the numbers in a file. A missing file, "max" and -1 all give NAN, which fmin ignores. */
static double read_number(const char *folder, const char *name, int position) {
    char text[64], *rest = text;
    read_start(folder, name, text, sizeof text);
    long long number = 0;
    for (int index = 0; index <= position; index++)
        number = strtoll(rest, &rest, 10);
    return number > 0 ? (double)number : NAN;
}

static double read_cpu_quota(const char *folder) {
    return fmin(read_number(folder, "cpu.max", 0) / read_number(folder, "cpu.max", 1),
                read_number(folder, "cpu.cfs_quota_us", 0) /
                    read_number(folder, "cpu.cfs_period_us", 0));
}

static double read_memory_bytes(const char *folder) {
    return fmin(read_number(folder, "memory.max", 0),
                read_number(folder, "memory.limit_in_bytes", 0));
}

/* A container is often told its group's full path, yet sees that group at the top of the hierarchy.
 * So the walk goes on past folders that are missing. */
static double least_above(const char *root, const char *hierarchy, const char *group,
                          limit_reader *read_limit) {
    double least = INFINITY;
    for (int length = (int)strlen(group); length >= 0; length--) {
        char folder[PATH_MAX];
        if ((group[length] == '/' || group[length] == '\0') &&
            snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%.*s", root, hierarchy, length,
                     group) < (int)sizeof folder)
            least = fmin(least, read_limit(folder));
    }
    return least;
}

static bool lists(const char *list, const char *name) {
    for (size_t length; *list; list += length + (list[length] == ',')) {
        length = strcspn(list, ",");
        if (length == strlen(name) && strncmp(list, name, length) == 0)
            return true;
    }
    return false;
}

static double least_limit(const char *root, const char *controller, limit_reader *read_limit) {
    char lines[2 * PATH_MAX], *rest = lines;
    read_start(root, "proc/self/cgroup", lines, sizeof lines);
    double least = INFINITY;
    for (char *group; (group = strsep(&rest, "\n"));) {
        strsep(&group, ":");
        const char *controllers = strsep(&group, ":");
        if (!group || (*controllers && !lists(controllers, controller)))
            continue;
        least = fmin(least, least_above(root, controllers, group, read_limit));
        if (strchr(controllers, ',')) /* some systems mount "cpu,cpuacct" as plain "cpu" */
            least = fmin(least, least_above(root, controller, group, read_limit));
    }
    return least;
}

double smi_cgroup_cpu_quota(const char *root) {
    return least_limit(root, "cpu", read_cpu_quota);
}

double smi_cgroup_memory_bytes(const char *root) {
    return least_limit(root, "memory", read_memory_bytes);
}
