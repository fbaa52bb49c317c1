/* Saves a profile as a Chrome trace. */
#include "base/memory.h"
#include "device_arena/runtime/profile/chrome.h"
#include "tensor/files/message.h"
#include "tensor/files/writer.h"

#include <string.h>

static sm_status write_profile(smi_writer *writer, const char *path, const sm_profile *profile) {
    SMI_TRY(smi_writer_open(writer, SMI_FORMAT_JSON, path));
    if (!profile)
        return smi_fail(SM_ERROR_ARGUMENT, "the profile is NULL");
    char *json;
    SMI_TRY(smi_profile_chrome_trace(profile, &json));
    sm_status status = smi_writer_write(writer, json, strlen(json));
    smi_free(json);
    return status;
}

sm_status sm_profile_save(const sm_profile *profile, const char *path) {
    smi_writer writer;
    sm_status status = smi_writer_finish(&writer, write_profile(&writer, path, profile));
    return smi_file_report("profile_save", path, status);
}
