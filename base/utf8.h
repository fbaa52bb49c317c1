/* Telling UTF-8 from other bytes. */
#ifndef SMI_BASE_UTF8_H
#define SMI_BASE_UTF8_H

#include <stddef.h>

/* The bytes in the character at the start of `string`, or 0 if that is not UTF-8. */
static inline size_t smi_utf8_length(const char *string) {
    const unsigned char *bytes = (const unsigned char *)string;
    unsigned lead = bytes[0];
    if (lead < 0x80)
        return 1;
    if (lead < 0xC2 || lead > 0xF4)
        return 0;
    /* The second byte's range rules out overlong forms, surrogates and what is past U+10FFFF. */
    unsigned low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    unsigned high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    if (bytes[1] < low || bytes[1] > high)
        return 0;
    size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    for (size_t i = 2; i < length; i++)
        if ((bytes[i] & 0xC0) != 0x80)
            return 0;
    return length;
}

#endif
