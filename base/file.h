/* Whole reads and writes of open files. */
#ifndef SMI_BASE_FILE_H
#define SMI_BASE_FILE_H

#include <stdbool.h>
#include <stddef.h>

/* A regular file's contents with a terminator after them, to be freed by smi_free, or NULL. */
char *smi_file_read_all(int file, size_t *bytes);

/* Appends to a regular file. Passing the process's limit on file size fails, and raises no signal.
 */
bool smi_file_write_all(int file, const void *data, size_t bytes);

#endif
