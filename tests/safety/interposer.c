/* The functions that meson.build has the linker wrap, beside those of tests/support/heap.c. */
#include "tests/safety/interposer.h"

#include "tests/support/heap.h"

#include <criterion/criterion.h>
#include <dirent.h>
#include <errno.h>
#include <jansson.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static _Atomic int64_t requests_left = INT64_MAX, steps_left = INT64_MAX;
static atomic_bool refusal_lasts, host_is_spared;

/* ---- Memory and threads ---- */

void test_refuse_after(int64_t granted, bool lasting) {
    refusal_lasts = lasting;
    requests_left = granted;
}

bool test_stop_refusing(void) {
    return atomic_exchange(&requests_left, INT64_MAX) < 0;
}

void test_spare_the_host(bool spared) {
    host_is_spared = spared;
}

bool test_is_granted(void) {
    int64_t left = requests_left--;
    return left > 0 || (left < 0 && !refusal_lasts);
}

static bool is_granted(size_t bytes) {
    (void)bytes;
    return host_is_spared || test_is_granted();
}

__attribute__((constructor)) static void interpose(void) {
    test_set_gate(is_granted);
    json_set_alloc_funcs(malloc, free); /* a shared library, whose calls the linker does not see */
}

WRAP(int, pthread_create, pthread_t *thread, const pthread_attr_t *attributes,
     void *(*start)(void *), void *argument) {
    return is_granted(0) ? __real_pthread_create(thread, attributes, start, argument) : EAGAIN;
}

/* ---- Files ---- */

void test_kill_after(int64_t steps) {
    steps_left = steps;
}

static void take_step(void) {
    if (steps_left-- == 0)
        raise(SIGKILL);
}

WRAP(ssize_t, write, int file, const void *data, size_t count) {
    take_step();
    if (steps_left == 0)
        __real_write(file, data, count / 2);
    take_step();
    return __real_write(file, data, count);
}

/* Only a power cut could tell that nothing is flushed, and the sweeps save thousands of files. */
WRAP(int, fsync, int file) {
    (void)file;
    take_step();
    return 0;
}

WRAP(int, linkat, int from_folder, const char *from, int to_folder, const char *to, int flags) {
    take_step();
    return __real_linkat(from_folder, from, to_folder, to, flags);
}

WRAP(int, renameat, int from_folder, const char *from, int to_folder, const char *to) {
    take_step();
    return __real_renameat(from_folder, from, to_folder, to);
}

/* ---- Usage ---- */

test_usage test_heap_usage(void) {
    return (test_usage){test_heap_blocks(), test_heap_bytes()};
}

static int64_t count_entries(const char *path) {
    DIR *folder = opendir(path);
    int64_t count = 0;
    while (folder && readdir(folder))
        count++;
    cr_assert(folder && closedir(folder) == 0);
    return count;
}

/* Adds up the numbers after `label` on the lines that start with it, and counts those lines. */
static int64_t add_up(const char *path, const char *label, int64_t *lines) {
    FILE *file = fopen(path, "re");
    int64_t sum = 0;
    for (char line[4096]; file && fgets(line, sizeof line, file);) {
        if (strncmp(line, label, strlen(label)) == 0) {
            sum += strtoll(line + strlen(label), NULL, 10);
            ++*lines;
        }
    }
    cr_assert(file && fclose(file) == 0);
    return sum;
}

test_usage test_process_usage(void) {
    test_usage usage = test_heap_usage();
    usage.threads = count_entries("/proc/self/task");
    usage.descriptors = count_entries("/proc/self/fd");
    usage.resident_bytes = 1024 * add_up("/proc/self/smaps", "Rss:", &usage.mappings);
    return usage;
}
