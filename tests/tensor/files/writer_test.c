/* Saving replaces a file whole or not at all, and leaves its place in the file system as it was. */
#include "tensor/files/writer.h"

#include "tests/tensor/files/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

TestSuite(file_writer, .init = test_folder_enter, .fini = test_folder_leave);

/* The smallest of files: 8 bytes of length, and a padded "{}". */
static sm_status save(const char *path) {
    return sm_safetensors_save(path, 0, NULL, NULL, 0, NULL, NULL);
}

static struct stat facts_of(const char *path) {
    struct stat facts;
    cr_assert_eq(lstat(path, &facts), 0);
    return facts;
}

Test(file_writer, keeps_permissions_and_honours_the_umask) {
    umask(027);
    REQUIRE_OK(save("file"));
    cr_expect_eq(facts_of("file").st_mode & 0777, 0640);
    cr_assert_eq(chmod("file", 0606), 0);
    REQUIRE_OK(save("file"));
    cr_expect_eq(facts_of("file").st_mode & 0777, 0606);
    cr_expect_eq(test_folder_count(), 1);
}

Test(file_writer, follows_links_even_to_a_missing_file) {
    cr_assert(mkdir("inner", 0700) == 0 && symlink("inner/second", "first") == 0 &&
              symlink("../target", "inner/second") == 0 && symlink("loop", "loop") == 0);
    for (int round = 0; round < 2; round++) {
        REQUIRE_OK(save("first"));
        cr_expect(S_ISLNK(facts_of("first").st_mode) && S_ISLNK(facts_of("inner/second").st_mode));
        cr_expect_eq(facts_of("target").st_size, 16);
    }
    EXPECT_STATUS(save("loop"), SM_ERROR_IO, "symbolic links");
}

Test(file_writer, refuses_what_is_no_file) {
    cr_assert(mkfifo("pipe", 0600) == 0 && mkdir("inner", 0700) == 0);
    EXPECT_STATUS(save("pipe"), SM_ERROR_IO, "\"pipe\": not a regular file");
    EXPECT_STATUS(save("inner"), SM_ERROR_IO, "not a regular file");
    EXPECT_STATUS(save("inner/"), SM_ERROR_IO, "Is a directory");
    EXPECT_STATUS(save("missing/file"), SM_ERROR_IO, "cannot open the folder");
    EXPECT_STATUS(save(""), SM_ERROR_IO, "No such file");
    EXPECT_STATUS(save(NULL), SM_ERROR_ARGUMENT, "the path is NULL");
    cr_expect_eq(test_folder_count(), 2);
}

Test(file_writer, refuses_the_suffix_of_another_format) {
    sm_device *device = test_open("ref");
    EXPECT_STATUS(save("x.npz"), SM_ERROR_ARGUMENT, "got the suffix .npz");
    EXPECT_STATUS(save("x.PT"), SM_ERROR_ARGUMENT, "expected .safetensors");
    EXPECT_STATUS(save("x.npy"), SM_ERROR_ARGUMENT, "another format's");
    EXPECT_STATUS(sm_npy_save("x.npy.gz", sm_ones(device, SM_F32, SM_NO_DIMS)), SM_ERROR_ARGUMENT,
                  "expected .npy");
    cr_expect_eq(test_folder_count(), 0);
    cr_assert_eq(mkdir("run.pt", 0700), 0);
    REQUIRE_OK(save("run.pt/last"));
    REQUIRE_OK(save("x.ckpt"));
    test_close(device);
}

Test(file_writer, a_failed_save_or_load_leaves_its_cause_in_errno) {
    sm_device *device = test_open("ref");
    sm_safetensors *file;
    cr_assert_eq(mkdir("inner", 0700), 0);
    cr_expect(save("missing/file") == SM_ERROR_IO && errno == ENOENT);
    cr_expect(save("inner") == SM_ERROR_IO && errno == EISDIR);
    cr_expect(sm_safetensors_load(device, "missing", &file) == SM_ERROR_IO && errno == ENOENT);
    cr_expect(sm_size(sm_npy_load(device, "inner")) < 0 && errno == EISDIR);
    test_close(device);
}

static void expect_old_file(void) {
    char bytes[16];
    cr_assert_eq(test_file_read("file", bytes, sizeof bytes), 3);
    cr_expect_arr_eq(bytes, "old", 3);
}

Test(file_writer, keeps_the_old_file_when_space_runs_out) {
    test_file_write("file", BYTES("old"));
    struct rlimit before;
    signal(SIGXFSZ, SIG_IGN);
    cr_assert_eq(getrlimit(RLIMIT_FSIZE, &before), 0);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){10, before.rlim_max});
    sm_status status = save("file");
    setrlimit(RLIMIT_FSIZE, &before);
    EXPECT_STATUS(status, SM_ERROR_IO, "cannot write the file: File too large");
    expect_old_file();
    cr_expect_eq(test_folder_count(), 1);
}

Test(file_writer, keeps_the_old_file_when_killed) {
    test_file_write("file", BYTES("old"));
    pid_t child = fork();
    if (child == 0) {
        smi_writer writer;
        if (smi_writer_open(&writer, SMI_FORMAT_NPY, "file") == SM_OK &&
            smi_writer_write(&writer, "new", 3) == SM_OK)
            raise(SIGKILL);
        _exit(1);
    }
    int outcome;
    cr_assert(waitpid(child, &outcome, 0) == child && WIFSIGNALED(outcome));
    expect_old_file();
    int unnamed = open(".", O_TMPFILE | O_WRONLY, 0600);
    cr_expect_eq(test_folder_count(), unnamed >= 0 ? 1 : 2);
    if (unnamed >= 0)
        close(unnamed);
}

Test(file_writer, a_value_from_an_index_fault_is_never_saved) {
    FOR_EACH_DEVICE(device) {
        sm_tensor table = sm_keep(TENSOR(device, SM_F32, SM_DIMS(2), 1, 2));
        REQUIRE_OK(sm_npy_save("file", table));
        sm_assign(table, sm_take(table, TENSOR(device, SM_I32, SM_DIMS(2), 1, 5), 0));
        REQUIRE_OK(sm_mark_step(device));
        EXPECT_STATUS(sm_npy_save("file", table), SM_ERROR_INDEX, "out of range");
        EXPECT_VALUES(sm_npy_load(device, "file"), 1, 2);
        sm_assign(table, sm_negative(table));
        EXPECT_STATUS(sm_npy_save("file", table), SM_ERROR_INDEX, "out of range");
        EXPECT_VALUES(sm_npy_load(device, "file"), 1, 2);
        cr_expect_eq(test_folder_count(), 1);
    }
}
