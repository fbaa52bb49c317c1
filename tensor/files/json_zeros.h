/* Gets U+0000 past Jansson, which refuses it in a key.
 *
 *   In the file          \u0000              \u0001
 *   Inside Jansson       U+0001 and "0"      U+0001 and "1"
 *   In the user's text   the bytes C0 80     the byte 01
 *
 * JSON has no other way to write these two characters, so its text can be changed without parsing.
 */
#ifndef SMI_TENSOR_FILES_JSON_ZEROS_H
#define SMI_TENSOR_FILES_JSON_ZEROS_H

#include <jansson.h>

/* From a file's text to Jansson's. Returns the new length, and only that if `result` is NULL. */
size_t smi_json_escape_text(const char *text, size_t length, char *result);

/* The way back, in place. */
size_t smi_json_unescape_text(char *text, size_t length);

/* From the user's string to Jansson's, for the caller to free; NULL if memory runs out. */
char *smi_json_escape_string(const char *string);

/* A new object whose own keys and strings are as the user is to see them; NULL if memory runs out.
 */
json_t *smi_json_unescape_object(json_t *object);

#endif
