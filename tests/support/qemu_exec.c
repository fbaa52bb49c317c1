/* Preloaded by scripts/test-neon. Criterion starts each test by executing its own program again,
 * which the kernel cannot do for a foreign one, so this hands it to the emulator. */
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MOST_STRINGS = 1024 };

/* The emulator cannot load this library itself; QEMU_SET_ENV gives it to the program again. */
static bool copy_without_preload(char **to, char *const *from) {
    static const char preload[] = "LD_PRELOAD=";
    for (size_t count = 0; *from; from++) {
        if (count == MOST_STRINGS)
            return false;
        if (strncmp(*from, preload, strlen(preload)) != 0)
            to[count++] = *from;
    }
    return true;
}

int execve(const char *path, char *const argv[], char *const envp[]) {
    char *command[4 + MOST_STRINGS + 1] = {getenv("STEPMARK_QEMU"), "-0", argv[0], (char *)path};
    char *environment[MOST_STRINGS + 1] = {0};
    if (!copy_without_preload(command + 4, argv + 1) || !copy_without_preload(environment, envp)) {
        errno = E2BIG;
        return -1;
    }
    return (int)syscall(SYS_execve, command[0], command, environment);
}
