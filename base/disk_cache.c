/* The disk cache. An entry's file is its contents and then their checksum. Every operation opens
 * the folder once, checks what it opened, and works relative to that. */
#include "base/disk_cache.h"

#include "base/environment.h"
#include "base/file.h"
#include "base/limits.h"
#include "base/text.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#define SUFFIX ".smcache"

enum {
    KEY_DIGITS = 32,
    NAME_BYTES = 80,
    BLOCK_BYTES = 4096, /* what even the smallest file takes */
};

sm_status smi_disk_cache_locate(smi_disk_cache *cache) {
    int64_t mebibytes = SMI_DISK_CACHE_MEBIBYTES;
    SMI_TRY(smi_environment_integer("STEPMARK_CACHE_MIB", 0, INT32_MAX, &mebibytes));
    const char *base = smi_environment_string("STEPMARK_CACHE_DIR"), *rest = "";
    if (base && (base[0] != '/' || strlen(base) >= sizeof cache->folder))
        return smi_fail(SM_ERROR_ARGUMENT,
                        "STEPMARK_CACHE_DIR is \"%s\"; expected an absolute path", base);
    if (!base) {
        base = smi_environment_string("XDG_CACHE_HOME");
        rest = "/stepmark";
    }
    if (!base || base[0] != '/') {
        base = smi_environment_string("HOME");
        rest = "/.cache/stepmark";
    }
    cache->most_bytes = mebibytes << 20;
    if (mebibytes == 0 || !base || base[0] != '/' ||
        snprintf(cache->folder, sizeof cache->folder, "%s%s", base, rest) >=
            (int)sizeof cache->folder)
        cache->folder[0] = '\0';
    return SM_OK;
}

static bool is_private(int file, struct stat *status) {
    return fstat(file, status) == 0 && status->st_uid == geteuid() &&
           !(status->st_mode & (S_IWGRP | S_IWOTH));
}

static int open_folder(const smi_disk_cache *cache) {
    struct stat status;
    int folder = open(cache->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 || is_private(folder, &status))
        return folder;
    close(folder);
    return -1;
}

static void make_folder(const smi_disk_cache *cache) {
    char path[sizeof cache->folder];
    memcpy(path, cache->folder, sizeof path);
    for (char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
    mkdir(path, S_IRWXU);
}

static void name_entry(char *name, sm_hash key) {
    snprintf(name, NAME_BYTES, "%016" PRIx64 "%016" PRIx64 SUFFIX, key.high, key.low);
}

static XXH128_hash_t checksum(sm_hash key, const void *data, size_t bytes) {
    return XXH3_128bits_withSeed(data, bytes, XXH3_64bits(&key, sizeof key));
}

static char *read_entry(const smi_disk_cache *cache, int file, sm_hash key, size_t *bytes) {
    struct stat status;
    XXH128_hash_t sum;
    if (!is_private(file, &status) || !S_ISREG(status.st_mode) ||
        status.st_size > cache->most_bytes)
        return NULL;
    char *data = smi_file_read_all(file, bytes);
    if (data && *bytes >= sizeof sum) {
        *bytes -= sizeof sum;
        sum = checksum(key, data, *bytes);
        if (memcmp(&sum, data + *bytes, sizeof sum) == 0)
            return data;
    }
    smi_free(data);
    return NULL;
}

void *smi_disk_cache_load(const smi_disk_cache *cache, sm_hash key, size_t *bytes) {
    int folder = open_folder(cache);
    if (folder < 0)
        return NULL;
    char name[NAME_BYTES];
    name_entry(name, key);
    int file = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    close(folder);
    if (file < 0)
        return NULL;
    char *data = read_entry(cache, file, key, bytes);
    if (data)
        futimens(file, NULL); /* marks it as used */
    close(file);
    return data;
}

static bool write_entry(int folder, sm_hash key, const void *data, size_t bytes) {
    static atomic_uint serial;
    char name[NAME_BYTES], draft[2 * NAME_BYTES];
    name_entry(name, key);
    snprintf(draft, sizeof draft, "%s.%d.%u", name, (int)getpid(), atomic_fetch_add(&serial, 1));
    int file = openat(folder, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0)
        return false;
    XXH128_hash_t sum = checksum(key, data, bytes);
    bool written =
        smi_file_write_all(file, data, bytes) && smi_file_write_all(file, &sum, sizeof sum);
    if (close(file) == 0 && written && renameat(folder, draft, folder, name) == 0)
        return true;
    unlinkat(folder, draft, 0);
    return false;
}

bool smi_disk_cache_store(const smi_disk_cache *cache, sm_hash key, const void *data,
                          size_t bytes) {
    if (!cache->folder[0] || bytes + sizeof(XXH128_hash_t) > (uint64_t)cache->most_bytes)
        return false;
    if (access(cache->folder, F_OK) != 0)
        make_folder(cache);
    int folder = open_folder(cache);
    if (folder < 0)
        return false;
    bool stored = write_entry(folder, key, data, bytes);
    close(folder);
    return stored;
}

typedef struct {
    char name[NAME_BYTES];
    int64_t bytes;
    double used;
} listed;

/* An entry, or a draft that its writer may have left behind. The user's own files are neither. */
static bool is_ours(const char *name) {
    return strspn(name, "0123456789abcdef") == KEY_DIGITS &&
           strncmp(name + KEY_DIGITS, SUFFIX, strlen(SUFFIX)) == 0 && strlen(name) < NAME_BYTES;
}

static int newest_first(const void *a, const void *b) {
    double left = ((const listed *)a)->used, right = ((const listed *)b)->used;
    return (left < right) - (left > right);
}

void smi_disk_cache_trim(const smi_disk_cache *cache) {
    int folder = open_folder(cache);
    DIR *listing = folder < 0 ? NULL : fdopendir(folder);
    if (!listing) {
        if (folder >= 0)
            close(folder);
        return;
    }
    SMI_VECTOR(listed) files = {0};
    for (struct dirent *entry; (entry = readdir(listing)) && smi_vector_reserve(&files, 1);) {
        struct stat status;
        if (!is_ours(entry->d_name) ||
            fstatat(folder, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        listed *file = &files.items[files.count++];
        memcpy(file->name, entry->d_name, strlen(entry->d_name) + 1);
        file->bytes = (int64_t)smi_round_up((size_t)status.st_size, BLOCK_BYTES);
        file->used = (double)status.st_mtim.tv_sec + (double)status.st_mtim.tv_nsec * 1e-9;
    }
    if (files.count > 0)
        qsort(files.items, files.count, sizeof *files.items, newest_first);
    int64_t total = 0;
    for (size_t index = 0; index < files.count; index++) {
        total += files.items[index].bytes;
        if (total > cache->most_bytes)
            unlinkat(folder, files.items[index].name, 0);
    }
    smi_vector_free(&files);
    closedir(listing);
}
