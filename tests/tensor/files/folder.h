/* A fresh working folder for each test of files, and files made byte by byte. Criterion gives each
 * test a process of its own, so a test may change its working folder. */
#ifndef TESTS_TENSOR_FILES_FOLDER_H
#define TESTS_TENSOR_FILES_FOLDER_H

#include "tests/support/support.h"

/* A suite's .init and .fini. */
void test_folder_enter(void);
void test_folder_leave(void);

/* The entries of the working folder, hidden ones included. */
int test_folder_count(void);

void test_file_write(const char *path, const void *bytes, size_t count);
void test_file_append(const char *path, const void *bytes, size_t count);

/* Returns the file's size, which must be less than `capacity`. */
size_t test_file_read(const char *path, void *bytes, size_t capacity);

/* Two arguments: a string literal, and its length, which counts any zero bytes inside it. */
#define BYTES(literal) literal, sizeof(literal) - 1

#endif
