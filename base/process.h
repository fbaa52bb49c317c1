/* The library as a guest in a process, which may fork, end or unload it at any moment. */
#ifndef SMI_BASE_PROCESS_H
#define SMI_BASE_PROCESS_H

/* Marks a function that sets fork handlers as the library is loaded. On first use would be too
 * late: another thread could fork between the taking of a lock and the setting of its handler. */
#define SMI_ON_LOAD __attribute__((constructor(1000)))
#define SMI_ON_LOAD_LAST __attribute__((constructor(1001)))

/* Guards the small pieces of state that belong to no device. Whoever holds it takes no other lock
 * and calls no user, so a fork can wait for it, and the child finds that state whole. */
void smi_process_lock(void);
void smi_process_unlock(void);

#endif
