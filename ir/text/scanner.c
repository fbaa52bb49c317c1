/* Scanning graph text. Nothing here depends on the locale. Lines are counted only after an error.
 */
#include "ir/text/scanner.h"

#include <string.h>

enum { MOST_QUOTED_BYTES = 40, HASH_DIGITS = 32 };

static bool is_line_break(char byte) {
    return byte == '\n' || byte == '\r';
}

static bool is_word_byte(char byte) {
    return (byte >= '0' && byte <= '9') || (byte >= 'a' && byte <= 'z') ||
           (byte >= 'A' && byte <= 'Z') || byte == '_';
}

static bool is_next(const smi_scanner *scanner, const char *bytes) {
    size_t length = strlen(bytes);
    return (size_t)(scanner->end - scanner->at) >= length &&
           memcmp(scanner->at, bytes, length) == 0;
}

/* A no-break space is what indentation becomes when text is copied from a web page. */
static void skip_blanks(smi_scanner *scanner) {
    while (scanner->at < scanner->end) {
        if (*scanner->at == ' ' || *scanner->at == '\t')
            scanner->at++;
        else if (is_next(scanner, "\xc2\xa0"))
            scanner->at += 2;
        else
            break;
    }
    scanner->token = scanner->at;
}

static bool skip_to_end_of_line(smi_scanner *scanner) {
    if (smi_scan_mark(scanner, '#'))
        while (scanner->at < scanner->end && !is_line_break(*scanner->at))
            scanner->at++;
    return scanner->at == scanner->end || is_line_break(*scanner->at);
}

static void skip_empty_lines(smi_scanner *scanner) {
    while (skip_to_end_of_line(scanner) && scanner->at < scanner->end)
        scanner->at++;
}

sm_status smi_scan_begin(smi_scanner *scanner, const char *text, size_t bytes) {
    *scanner = (smi_scanner){text, text, text + bytes, text};
    if (is_next(scanner, "\xff\xfe") || is_next(scanner, "\xfe\xff"))
        return smi_scan_fail(scanner, text, SM_ERROR_FORMAT, "the text is UTF-16; expected UTF-8");
    if (is_next(scanner, "\xef\xbb\xbf"))
        scanner->start = scanner->at = text + 3;
    skip_empty_lines(scanner);
    return SM_OK;
}

sm_status smi_scan_end_of_line(smi_scanner *scanner) {
    if (!skip_to_end_of_line(scanner))
        return smi_scan_expected(scanner, "the end of the line");
    skip_empty_lines(scanner);
    return SM_OK;
}

void smi_scan_locate(const smi_scanner *scanner, const char *place) {
    size_t line = 1, column = 1;
    for (const char *at = scanner->start; at < place; at++) {
        if (!is_line_break(*at)) {
            column += (*at & 0xC0) != 0x80; /* in characters, as editors count */
        } else if (*at == '\r' || at == scanner->start || at[-1] != '\r') {
            line++;
            column = 1;
        }
    }
    smi_error_set("line %zu, column %zu: %s", line, column, smi_error_text());
}

void smi_scan_complain(const smi_scanner *scanner, const char *what) {
    const char *token = scanner->token;
    int length = 0;
    while (token + length < scanner->end && length < MOST_QUOTED_BYTES &&
           is_word_byte(token[length]))
        length++;
    if (token == scanner->end)
        smi_error_set("the text ends; expected %s", what);
    else if (is_line_break(*token))
        smi_error_set("the line ends; expected %s", what);
    else if (*token > ' ' && *token <= '~')
        smi_error_set("got '%.*s'; expected %s", SMI_MAX(length, 1), token, what);
    else
        smi_error_set("got the byte 0x%02x; expected %s", (unsigned char)*token, what);
    smi_scan_locate(scanner, token);
}

static smi_word take_word(smi_scanner *scanner) {
    const char *start = scanner->at;
    while (scanner->at < scanner->end && is_word_byte(*scanner->at))
        scanner->at++;
    return (smi_word){start, (size_t)(scanner->at - start)};
}

smi_word smi_scan_word(smi_scanner *scanner) {
    skip_blanks(scanner);
    return take_word(scanner);
}

bool smi_word_is(smi_word word, const char *string) {
    return strncmp(string, word.bytes, word.length) == 0 && string[word.length] == '\0';
}

bool smi_scan_keyword(smi_scanner *scanner, const char *keyword) {
    if (smi_word_is(smi_scan_word(scanner), keyword))
        return true;
    scanner->at = scanner->token;
    return false;
}

bool smi_scan_mark(smi_scanner *scanner, char mark) {
    skip_blanks(scanner);
    bool found = scanner->at < scanner->end && *scanner->at == mark;
    scanner->at += found;
    return found;
}

/* False if there are no digits, or too many, or other bytes among them. */
static bool read_digits(smi_word word, unsigned base, uint64_t *value) {
    *value = 0;
    for (size_t i = 0; i < word.length; i++) {
        char byte = word.bytes[i], lower = (char)(byte | 0x20);
        unsigned digit = byte >= '0' && byte <= '9'     ? (unsigned)(byte - '0')
                         : lower >= 'a' && lower <= 'f' ? (unsigned)(lower - 'a') + 10
                                                        : base;
        if (digit >= base || __builtin_mul_overflow(*value, base, value) ||
            __builtin_add_overflow(*value, digit, value))
            return false;
    }
    return word.length > 0;
}

sm_status smi_scan_integer(smi_scanner *scanner, const char *what, int64_t *value) {
    bool is_negative = smi_scan_mark(scanner, '-');
    bool is_hexadecimal = !is_negative && (is_next(scanner, "0x") || is_next(scanner, "0X"));
    scanner->at += is_hexadecimal ? 2 : 0;
    uint64_t bits;
    if (!read_digits(take_word(scanner), is_hexadecimal ? 16 : 10, &bits) ||
        (!is_hexadecimal && bits > (uint64_t)INT64_MAX + is_negative))
        return smi_scan_expected(scanner, what);
    *value = (int64_t)(is_negative ? 0 - bits : bits);
    return SM_OK;
}

sm_status smi_scan_hash(smi_scanner *scanner, sm_hash *hash) {
    smi_word word = smi_scan_word(scanner);
    const size_t half = HASH_DIGITS / 2;
    if (word.length != HASH_DIGITS || !read_digits((smi_word){word.bytes, half}, 16, &hash->high) ||
        !read_digits((smi_word){word.bytes + half, half}, 16, &hash->low))
        return smi_scan_expected(scanner, "a hash of 32 hexadecimal digits");
    return SM_OK;
}

/* Takes "\uXXXX". */
static bool take_code_unit(smi_scanner *scanner, uint64_t *unit) {
    if (scanner->end - scanner->at < 6 || !is_next(scanner, "\\u") ||
        !read_digits((smi_word){scanner->at + 2, 4}, 16, unit))
        return false;
    scanner->at += 6;
    return true;
}

static void append_character(smi_text *value, uint64_t code) {
    static const unsigned char leads[] = {0x00, 0xC0, 0xE0, 0xF0};
    size_t trailing = (size_t)(code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    char bytes[4];
    for (size_t i = trailing; i > 0; i--, code >>= 6)
        bytes[i] = (char)(0x80 | (code & 0x3F));
    bytes[0] = (char)(leads[trailing] | code);
    smi_text_append_bytes(value, bytes, trailing + 1);
}

static bool take_escape(smi_scanner *scanner, smi_text *value) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter =
        scanner->end - scanner->at < 2 ? NULL : memchr(letters, scanner->at[1], sizeof letters - 1);
    if (letter) {
        smi_text_append_bytes(value, &meanings[letter - letters], 1);
        scanner->at += 2;
        return true;
    }
    uint64_t code, low;
    if (!take_code_unit(scanner, &code) || code == 0 || (code & 0xFC00) == 0xDC00)
        return false;
    if ((code & 0xFC00) == 0xD800) {
        if (!take_code_unit(scanner, &low) || (low & 0xFC00) != 0xDC00)
            return false;
        code = 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF));
    }
    append_character(value, code);
    return true;
}

sm_status smi_scan_string(smi_scanner *scanner, smi_text *value) {
    if (!smi_scan_mark(scanner, '"'))
        return smi_scan_expected(scanner, "a string in double quotes");
    value->bytes.count = 0;
    for (;;) {
        const char *run = scanner->at;
        while (scanner->at < scanner->end && !strchr("\"\\\n\r", *scanner->at))
            scanner->at++;
        smi_text_append_bytes(value, run, (size_t)(scanner->at - run));
        scanner->token = scanner->at;
        if (!is_next(scanner, "\\"))
            break;
        if (!take_escape(scanner, value))
            return smi_scan_fail(scanner, scanner->token, SM_ERROR_FORMAT,
                                 "this is no JSON escape of a character other than NUL");
    }
    if (!is_next(scanner, "\""))
        return smi_scan_expected(scanner, "the closing quote");
    scanner->at++;
    return value->failed ? smi_fail_memory() : SM_OK;
}
