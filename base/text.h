/* A growing string. Appending never fails on the spot: smi_text_finish reports it once. */
#ifndef SMI_BASE_TEXT_H
#define SMI_BASE_TEXT_H

#include "base/error.h"
#include "base/utf8.h"
#include "base/vector.h"

typedef struct {
    SMI_VECTOR(char) bytes; /* terminated once anything has been appended */
    bool failed;
} smi_text;

void smi_text_append_bytes(smi_text *text, const char *bytes, size_t count);
void smi_text_append(smi_text *text, const char *string);

/* Not for floating point, which printf writes by the locale: use smi_text_append_real. */
SMI_PRINTF(2, 3) void smi_text_format(smi_text *text, const char *format, ...);

/* Appends a finite number as "%.*g" does in the C locale. */
void smi_text_append_real(smi_text *text, double value, int digits);

/* Appends a user's string as a JSON string. A byte that is not UTF-8 becomes U+FFFD. */
void smi_text_append_quoted(smi_text *text, const char *string);

/* The same without the quotes around it, which keeps a user's string on one line. */
void smi_text_append_escaped(smi_text *text, const char *string);

/* Hands over the string, to be freed by smi_free, and leaves `text` empty either way. */
sm_status smi_text_finish(smi_text *text, char **string);

#endif
