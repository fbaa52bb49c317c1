/* The three spellings of U+0000. */
#include "tensor/files/json_zeros.h"

#include "base/memory.h"

#include <string.h>

static const char USERS_ZERO[] = "\xc0\x80";
static const char TEXT_PREFIX[] = "\\u000"; /* which one more digit follows */
enum { ESCAPE = 1, PREFIX_BYTES = sizeof TEXT_PREFIX - 1 };

/* How many bytes to take together here, so that an escaped backslash starts no escape. */
static size_t piece_bytes(const char *text, size_t left) {
    if (left > PREFIX_BYTES && memcmp(text, TEXT_PREFIX, PREFIX_BYTES) == 0 &&
        (text[PREFIX_BYTES] == '0' || text[PREFIX_BYTES] == '1'))
        return PREFIX_BYTES;
    return left > 1 && text[0] == '\\' ? 2 : 1;
}

size_t smi_json_escape_text(const char *text, size_t length, char *result) {
    size_t used = 0;
    for (size_t at = 0, bytes; at < length; at += bytes) {
        bytes = piece_bytes(text + at, length - at);
        if (result)
            memcpy(result + used, text + at, bytes);
        used += bytes;
        if (bytes == PREFIX_BYTES && result)
            result[used] = '0' + ESCAPE;
        used += bytes == PREFIX_BYTES;
    }
    return used;
}

size_t smi_json_unescape_text(char *text, size_t length) {
    size_t used = 0;
    for (size_t at = 0, bytes; at < length; at += bytes + (bytes == PREFIX_BYTES)) {
        bytes = piece_bytes(text + at, length - at);
        memmove(text + used, text + at, bytes);
        used += bytes;
    }
    return used;
}

char *smi_json_escape_string(const char *string) {
    char *result = smi_allocate(strlen(string) + 1, 2), *end = result;
    if (!result)
        return NULL;
    for (; *string; string++) {
        bool is_zero = strncmp(string, USERS_ZERO, 2) == 0;
        if (is_zero || *string == ESCAPE) {
            *end++ = ESCAPE;
            *end++ = is_zero ? '0' : '1';
            string += is_zero;
        } else {
            *end++ = *string;
        }
    }
    *end = '\0';
    return result;
}

static char *unescape_string(const char *string) {
    char *result = smi_allocate(strlen(string) + 1, 1), *end = result;
    if (!result)
        return NULL;
    for (; *string; string++) {
        if (string[0] == ESCAPE && string[1] == '0') {
            *end++ = USERS_ZERO[0];
            *end++ = USERS_ZERO[1];
        } else {
            *end++ = *string;
        }
        string += *string == ESCAPE;
    }
    *end = '\0';
    return result;
}

static bool add_unescaped(json_t *object, const char *escaped_key, json_t *value) {
    char *key = unescape_string(escaped_key);
    char *text = json_is_string(value) ? unescape_string(json_string_value(value)) : NULL;
    bool is_added = key && (text || !json_is_string(value)) &&
                    json_object_set_new_nocheck(
                        object, key, text ? json_string_nocheck(text) : json_incref(value)) == 0;
    smi_free(text);
    smi_free(key);
    return is_added;
}

json_t *smi_json_unescape_object(json_t *object) {
    json_t *result = json_object(), *value;
    const char *key;
    json_object_foreach(object, key, value) {
        if (!result || !add_unescaped(result, key, value)) {
            json_decref(result);
            return NULL;
        }
    }
    return result;
}
