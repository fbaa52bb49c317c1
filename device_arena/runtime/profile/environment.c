/* STEPMARK_PROFILE: a profile of the whole process. Its file is opened at the start, while a
 * failure still has a caller to go to, and written at the exit. */
#include "base/environment.h"
#include "device_arena/runtime/profile/chrome.h"
#include "device_arena/runtime/profile/recording.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static FILE *_Atomic file;
static pid_t owner; /* a forked child inherits the exit handler, and must leave the file alone */

/* Processes that inherit the variable share the file, and the last to exit leaves its whole trace
 * there. Neither call means anything to a pipe, so neither has to succeed. */
static void take_file(void) {
    (void)!lockf(fileno(file), F_LOCK, 0);
    (void)!ftruncate(fileno(file), 0);
}

static sm_status write_trace(const sm_profile *profile) {
    char *json;
    SMI_TRY(smi_profile_chrome_trace(profile, &json));
    take_file();
    bool written = fputs(json, file) != EOF && fflush(file) == 0;
    sm_status status = written ? SM_OK : smi_fail(SM_ERROR_IO, "%s", strerror(errno));
    smi_free(json);
    return status;
}

static void save_at_exit(void) {
    if (!file || owner != getpid())
        return;
    sm_profile *profile = smi_recording_stop();
    if (profile && write_trace(profile) != SM_OK)
        (void)fprintf(stderr, "stepmark: STEPMARK_PROFILE was not written: %s\n", smi_error_text());
    sm_profile_destroy(profile);
    (void)fclose(file);
}

bool smi_profile_is_from_environment(void) {
    return file != NULL;
}

/* "%p" in the name stands for the process's id. */
static sm_status open_file(const char *name) {
    smi_text text = {0};
    for (const char *mark; (mark = strstr(name, "%p")); name = mark + 2)
        smi_text_format(&text, "%.*s%d", (int)(mark - name), name, (int)owner);
    smi_text_append(&text, name);
    char *path;
    SMI_TRY(smi_text_finish(&text, &path));
    file = fopen(path, "we");
    if (!file)
        smi_error_set("STEPMARK_PROFILE is \"%s\", which cannot be written: %s", path,
                      strerror(errno));
    smi_free(path);
    return file ? SM_OK : SM_ERROR_IO;
}

/* Devices open one at a time, so this needs no lock. */
sm_status smi_profile_start_from_environment(void) {
    const char *path = smi_environment_string("STEPMARK_PROFILE");
    if (!path || file || smi_recording_is_on())
        return SM_OK;
    if (!owner && atexit(save_at_exit) != 0)
        return smi_fail_memory();
    owner = getpid();
    SMI_TRY(smi_recording_start(NULL));
    sm_status status = open_file(path);
    if (status != SM_OK)
        sm_profile_destroy(smi_recording_stop());
    return status;
}
