/* Reads a text file into tokens. iconv decodes it, and so decides what is valid. */
#include "text.h"

#include "cli.h"

#include <errno.h>
#include <iconv.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum {
    MOST_MEBIBYTES = 256, /* the tokens take four times as much, on the host and on the device */
    CODE_POINTS = 0x110000,
    BYTE_ORDER_MARK = 0xFEFF,
};

#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
#define NATIVE_UTF32 "UTF-32BE"
#else
#define NATIVE_UTF32 "UTF-32LE"
#endif

/* Reads to the end, without asking for the size, so that a pipe works too. */
static char *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    if (!file)
        die("cannot open %s: %s", path, strerror(errno));
    size_t most = (size_t)MOST_MEBIBYTES << 20;
    char *bytes = allocate(most + 1, 1); /* only the pages that get filled take memory */
    *size = fread(bytes, 1, most + 1, file);
    if (ferror(file))
        die("cannot read %s: %s", path, strerror(errno));
    if (*size > most)
        die("%s is larger than the limit of %d MiB", path, MOST_MEBIBYTES);
    fclose(file);
    return bytes;
}

/* Converts as far as the input is valid, and leaves in the two sizes what was not used. */
static void convert(const char *from, const void *input, size_t *input_size, const char *to,
                    void *output, size_t *output_size) {
    iconv_t converter = iconv_open(to, from);
    if ((intptr_t)converter == -1)
        die("cannot convert %s to %s: %s", from, to, strerror(errno));
    char *source = (char *)input, *target = output;
    iconv(converter, &source, input_size, &target, output_size);
    iconv_close(converter);
}

/* The code points of `bytes`, tidied as corpus_load describes. `name` is for messages. */
static int32_t *decode(const char *name, const char *bytes, size_t size, int64_t *length) {
    bool is_utf16 = size >= 2 && (!memcmp(bytes, "\xFF\xFE", 2) || !memcmp(bytes, "\xFE\xFF", 2));
    const char *encoding = is_utf16 ? "UTF-16" : "UTF-8";
    int32_t *characters = allocate(size, sizeof *characters);
    size_t unread = size, room = size * sizeof *characters;
    convert(encoding, bytes, &unread, NATIVE_UTF32, characters, &room);

    size_t decoded = size - room / sizeof *characters;
    int64_t line = 1;
    int32_t previous = 0;
    *length = 0;
    for (size_t i = 0; i < decoded; i++) {
        int32_t character = characters[i];
        if (character == 0)
            die("%s is not UTF-8 text: line %" PRId64 " holds a zero byte", name, line);
        if (character != BYTE_ORDER_MARK && !(character == '\n' && previous == '\r')) {
            characters[(*length)++] = character == '\r' ? '\n' : character;
            line += character == '\r' || character == '\n';
        }
        previous = character;
    }
    if (unread > 0) {
        die("%s is not valid %s: line %" PRId64 " has the byte 0x%02X, at offset %zu. If it is in "
            "another encoding, convert it, as with iconv -f WINDOWS-1252 -t UTF-8.",
            name, encoding, line, (unsigned char)bytes[size - unread], size - unread);
    }
    return characters;
}

static int compare_characters(const void *a, const void *b) {
    return *(const int32_t *)a - *(const int32_t *)b;
}

/* Replaces code points by tokens. */
static void tokenize(const corpus *text, int32_t *characters, int64_t length) {
    for (int64_t i = 0; i < length; i++) {
        const int32_t *entry =
            bsearch(&characters[i], text->vocabulary, (size_t)text->vocabulary_size, sizeof *entry,
                    compare_characters);
        if (!entry)
            die("the prompt has the character U+%04X, which the text lacks", characters[i]);
        characters[i] = (int32_t)(entry - text->vocabulary);
    }
}

corpus corpus_load(const char *path) {
    size_t size;
    char *bytes = read_file(path, &size);
    corpus text = {0};
    text.tokens = decode(path, bytes, size, &text.length);
    free(bytes);
    if (text.length == 0)
        die("%s holds no text", path);
    text.checksum =
        (uint32_t)crc32_z(0, (const Bytef *)text.tokens, (size_t)text.length * sizeof *text.tokens);

    /* Flags the code points that occur, and then packs their numbers into the same array. */
    text.vocabulary = allocate(CODE_POINTS, sizeof *text.vocabulary);
    for (int64_t i = 0; i < text.length; i++)
        text.vocabulary[text.tokens[i]] = true;
    for (int32_t character = 0; character < CODE_POINTS; character++) {
        if (text.vocabulary[character])
            text.vocabulary[text.vocabulary_size++] = character;
    }
    tokenize(&text, text.tokens, text.length);
    return text;
}

void corpus_free(corpus *text) {
    free(text->tokens);
    free(text->vocabulary);
}

int32_t *corpus_encode(const corpus *text, const char *prompt, int64_t *length) {
    int32_t *tokens = decode("the prompt", prompt, strlen(prompt), length);
    tokenize(text, tokens, *length);
    return tokens;
}

void corpus_print(const corpus *text, int32_t token) {
    char bytes[4];
    size_t unread = sizeof *text->vocabulary, room = sizeof bytes;
    convert(NATIVE_UTF32, &text->vocabulary[token], &unread, "UTF-8", bytes, &room);
    fwrite(bytes, 1, sizeof bytes - room, stdout);
}
