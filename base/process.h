/* The library as a guest in a process, which may fork, end or unload it at any moment. */
#ifndef SMI_BASE_PROCESS_H
#define SMI_BASE_PROCESS_H

#include <stdbool.h>

/* Marks a function that sets fork handlers as the library is loaded. On first use would be too
 * late: another thread could fork between the taking of a lock and the setting of its handler. */
#define SMI_ON_LOAD __attribute__((constructor))

/* Guards the small pieces of state that belong to no device. Whoever holds it takes no other lock
 * and calls no user, so a fork can wait for it, and the child finds that state whole. */
void smi_process_lock(void);
void smi_process_unlock(void);

/* Has `function` called when the main thread exits, ahead of every atexit handler and static
 * destructor. An atexit handler would come after those that are registered later, as a driver's are
 * in the middle of a run. False on any other thread, and with a C library that cannot do this. */
bool smi_process_before_exit_handlers(void (*function)(void *unused));

#endif
