/* Text as a sequence of tokens, one for each Unicode character. A model that picks among a text's
 * own characters can write nothing but valid UTF-8. */
#ifndef EXAMPLES_TEXT_H
#define EXAMPLES_TEXT_H

#include <stdint.h>

typedef struct {
    int64_t length;
    int32_t *tokens; /* [length] */
    int64_t vocabulary_size;
    int32_t *vocabulary; /* [vocabulary_size], each token's code point, ascending */
    uint32_t checksum;   /* of the characters, so it ignores how the file spelled them */
} corpus;

/* Reads UTF-8, or UTF-16 with a byte order mark. Drops the mark, and makes every line end in "\n".
 * Dies if the file is unreadable, empty, too large or not text. */
corpus corpus_load(const char *path);
void corpus_free(corpus *text);

/* The tokens of a UTF-8 prompt, in an array of one or more for the caller to free. Dies at a
 * character that the text lacks. */
int32_t *corpus_encode(const corpus *text, const char *prompt, int64_t *length);

/* Writes a token's character to standard output, in UTF-8. */
void corpus_print(const corpus *text, int32_t token);

#endif
