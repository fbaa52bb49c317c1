/* What the library arranges as it is loaded. */
#include "base/process.h"

#include "base/os.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void smi_process_lock(void) {
    pthread_mutex_lock(&lock);
}

void smi_process_unlock(void) {
    pthread_mutex_unlock(&lock);
}

/* This comes before each SMI_ON_LOAD, so that a fork takes the lock after all others. */
__attribute__((constructor(101))) static void on_load(void) {
    pthread_atfork(smi_process_lock, smi_process_unlock, smi_process_unlock);
    /* The library's threads run its code after a dlclose, as does the exit of one that traced. */
    smi_os_stay_loaded();
}
