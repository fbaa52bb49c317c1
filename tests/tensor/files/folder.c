/* A fresh working folder for each test of files. */
#include "tests/tensor/files/folder.h"

#include <dirent.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char folder[4096];

void test_folder_enter(void) {
    const char *parent = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/stepmark-files-XXXXXX", parent ? parent : "/tmp");
    cr_assert(mkdtemp(folder) && chdir(folder) == 0);
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

void test_folder_leave(void) {
    cr_expect_eq(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

int test_folder_count(void) {
    DIR *entries = opendir(".");
    int count = -2; /* for "." and ".." */
    while (entries && readdir(entries))
        count++;
    cr_assert(entries && closedir(entries) == 0);
    return count;
}

static void put(const char *path, const char *mode, const void *bytes, size_t count) {
    FILE *file = fopen(path, mode);
    bool written = file && fwrite(bytes, 1, count, file) == count;
    cr_assert(file && fclose(file) == 0 && written);
}

void test_file_write(const char *path, const void *bytes, size_t count) {
    put(path, "wb", bytes, count);
}

void test_file_append(const char *path, const void *bytes, size_t count) {
    put(path, "ab", bytes, count);
}

size_t test_file_read(const char *path, void *bytes, size_t capacity) {
    FILE *file = fopen(path, "rb");
    size_t count = file ? fread(bytes, 1, capacity, file) : 0;
    cr_assert(file && fclose(file) == 0 && count < capacity);
    return count;
}
