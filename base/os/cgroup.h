/* The limits of the process's control groups, of version 1 or 2, which is how Linux confines a
 * container. `root` goes before every path that is read, and is "" for the system's own files. */
#ifndef SMI_BASE_OS_CGROUP_H
#define SMI_BASE_OS_CGROUP_H

/* Each is INFINITY if there is no limit. */
double smi_cgroup_cpu_quota(const char *root);
double smi_cgroup_memory_bytes(const char *root);

#endif
