/* Parsing JSON with Jansson, safely when memory runs out. */
#ifndef SMI_TENSOR_FILES_JSON_H
#define SMI_TENSOR_FILES_JSON_H

#include <jansson.h>
#include <stepmark/core.h>

/* Parses a header that holds one object, with no key twice. No token of the text may be longer than
 * `longest_token`. `*object` is NULL after a failure. */
sm_status smi_json_parse_object(const char *text, size_t length, size_t longest_token,
                                json_t **object);

#endif
