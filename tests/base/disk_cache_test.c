/* The disk cache: where it lies, what it refuses, and what it keeps. */
#include "base/disk_cache.h"
#include "base/memory.h"
#include "tests/tensor/files/folder.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define ENTRY(digit) "0000000000000000000000000000000" #digit ".smcache"

static smi_disk_cache cache;

static void enter(void) {
    test_folder_enter();
    cr_assert(getcwd(cache.folder, sizeof cache.folder));
    cache.most_bytes = 1 << 20;
}

TestSuite(disk_cache, .init = enter, .fini = test_folder_leave);

static bool store(uint64_t key, const char *text) {
    return smi_disk_cache_store(&cache, (sm_hash){key}, text, strlen(text));
}

static bool holds(uint64_t key, const char *text) {
    size_t bytes;
    char *data = smi_disk_cache_load(&cache, (sm_hash){key}, &bytes);
    bool same = data && bytes == strlen(text) && memcmp(data, text, bytes) == 0;
    cr_expect(same || !data, "an entry came back changed");
    smi_free(data);
    return same;
}

static const char *located(const char *name, const char *value) {
    setenv(name, value, true);
    return smi_disk_cache_locate(&cache) == SM_OK ? cache.folder : "an error";
}

Test(disk_cache, the_environment_moves_it_or_switches_it_off) {
    unsetenv("STEPMARK_CACHE_MIB");
    unsetenv("STEPMARK_CACHE_DIR");
    setenv("HOME", "/home/someone", true);
    cr_expect_str_eq(located("XDG_CACHE_HOME", "relative"), "/home/someone/.cache/stepmark");
    cr_expect_str_eq(located("XDG_CACHE_HOME", "/caches"), "/caches/stepmark");
    cr_expect_str_eq(located("STEPMARK_CACHE_DIR", "relative"), "an error");
    cr_expect_str_eq(located("STEPMARK_CACHE_DIR", "/elsewhere"), "/elsewhere");
    cr_expect_str_eq(located("STEPMARK_CACHE_MIB", "-1"), "an error");
    cr_expect_str_eq(located("STEPMARK_CACHE_MIB", "0"), "");
    cr_expect_not(store(1, "one"));
}

Test(disk_cache, a_folder_is_made_only_to_store) {
    strncat(cache.folder, "/a/b", 5);
    cr_expect_not(holds(1, "one"));
    cr_expect_eq(test_folder_count(), 0);
    cr_expect(store(1, "one") && store(1, "again") && holds(1, "again"));
}

Test(disk_cache, any_damage_is_a_miss) {
    char bytes[64];
    cr_assert(store(1, "one"));
    size_t count = test_file_read(ENTRY(1), bytes, sizeof bytes);
    for (size_t at = 0; at < count; at++) {
        test_file_write(ENTRY(1), bytes, at);
        cr_expect_not(holds(1, "one"));
        bytes[at] ^= 1;
        test_file_write(ENTRY(1), bytes, count);
        cr_expect_not(holds(1, "one"));
        bytes[at] ^= 1;
    }
    cr_assert(store(1, "one") && rename(ENTRY(1), ENTRY(2)) == 0 && mkfifo(ENTRY(3), 0600) == 0);
    cr_expect_not(holds(2, "one") || holds(3, "one"));
}

Test(disk_cache, nothing_that_others_could_write_is_used) {
    cr_assert(store(1, "one") && chmod(ENTRY(1), 0620) == 0);
    cr_expect_not(holds(1, "one"));
    cr_assert(store(1, "one") && holds(1, "one") && chmod(".", 0707) == 0);
    cr_expect_not(holds(1, "one") || store(2, "two"));
}

Test(disk_cache, a_full_disk_keeps_the_old_entry_and_no_draft) {
    struct rlimit limit;
    cr_assert(store(1, "one") && getrlimit(RLIMIT_FSIZE, &limit) == 0);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){8, limit.rlim_max});
    bool stored = store(1, "another");
    setrlimit(RLIMIT_FSIZE, &limit);
    cr_expect(!stored && holds(1, "one"));
    cr_expect_eq(test_folder_count(), 1);
}

Test(disk_cache, a_read_only_folder_still_serves) {
    cr_assert(store(1, "one") && chmod(".", 0500) == 0);
    cr_expect_eq(store(2, "two"), geteuid() == 0); /* whom no mode stops */
    cr_expect(holds(1, "one"));
    chmod(".", 0700);
}

Test(disk_cache, trimming_removes_only_the_entries_used_longest_ago) {
    const struct timespec old[] = {{1}, {1}}, recent[] = {{2}, {2}};
    cr_assert(store(1, "one") && store(2, "two") && store(3, "three"));
    test_file_write("notes", BYTES("the user's"));
    utimensat(AT_FDCWD, "notes", old, 0);
    utimensat(AT_FDCWD, ENTRY(1), old, 0);
    utimensat(AT_FDCWD, ENTRY(2), recent, 0);
    cr_assert(holds(1, "one"));
    cache.most_bytes = 8192;
    smi_disk_cache_trim(&cache);
    cr_expect(holds(1, "one") && !holds(2, "two") && holds(3, "three"));
    cr_expect_eq(test_folder_count(), 3);
}

Test(disk_cache, two_processes_always_find_a_whole_entry) {
    static char text[20000];
    memset(text, 'x', sizeof text - 1);
    pid_t child = fork();
    bool whole = true;
    for (int round = 0; round < 100; round++)
        whole &= store(1, text) && holds(1, text);
    if (child == 0)
        _exit(!whole);
    int status = 0;
    waitpid(child, &status, 0);
    cr_expect(whole && status == 0);
    cr_expect_eq(test_folder_count(), 1);
}
