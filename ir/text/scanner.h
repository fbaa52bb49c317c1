/* The tokens of graph text. Each call skips the blanks before its token, and none goes past the end
 * of a line but smi_scan_end_of_line. */
#ifndef SMI_IR_TEXT_SCANNER_H
#define SMI_IR_TEXT_SCANNER_H

#include "base/text.h"

typedef struct {
    const char *start, *at, *end;
    const char *token; /* where the latest token starts, or where one was looked for */
} smi_scanner;

typedef struct {
    const char *bytes;
    size_t length;
} smi_word;

/* Goes to the first token of `text`. */
sm_status smi_scan_begin(smi_scanner *scanner, const char *text, size_t bytes);

/* Puts the line and column of `place` before the message of the failure on its way out. */
SMI_COLD void smi_scan_locate(const smi_scanner *scanner, const char *place);
#define smi_scan_fail(scanner, place, status, ...)                                                 \
    (smi_error_set(__VA_ARGS__), smi_scan_locate(scanner, place), (sm_status)(status))

/* Fails, saying what stands at the latest token instead of `what`. */
SMI_COLD void smi_scan_complain(const smi_scanner *scanner, const char *what);
#define smi_scan_expected(scanner, what) (smi_scan_complain(scanner, what), SM_ERROR_FORMAT)

/* A run of letters, digits and underscores, which may be empty. */
smi_word smi_scan_word(smi_scanner *scanner);
bool smi_word_is(smi_word word, const char *string);

/* These take their token only if it is next. */
bool smi_scan_keyword(smi_scanner *scanner, const char *keyword);
bool smi_scan_mark(smi_scanner *scanner, char mark);

/* A signed decimal number, or up to 64 bits in hexadecimal after "0x". */
sm_status smi_scan_integer(smi_scanner *scanner, const char *what, int64_t *value);

sm_status smi_scan_hash(smi_scanner *scanner, sm_hash *hash);

/* A JSON string, whose value replaces what `value` held. */
sm_status smi_scan_string(smi_scanner *scanner, smi_text *value);

/* Requires the end of a line, and goes on to the next token, past comments and empty lines. */
sm_status smi_scan_end_of_line(smi_scanner *scanner);

#endif
