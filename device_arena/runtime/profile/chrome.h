/* A profile in Chrome's trace format. */
#ifndef SMI_DEVICE_ARENA_RUNTIME_PROFILE_CHROME_H
#define SMI_DEVICE_ARENA_RUNTIME_PROFILE_CHROME_H

#include <stepmark/profile.h>

/* The caller frees the text with smi_free. */
sm_status smi_profile_chrome_trace(const sm_profile *profile, char **json);

#endif
