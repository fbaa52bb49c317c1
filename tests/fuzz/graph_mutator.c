/* Mutates graph text a word at a time. Nearly every edit of single bytes breaks a shape rule, and
 * so ends in the verifier; a length or a dtype that changes everywhere at once mostly does not. */
#include "base/text.h"
#include "ir/gradient_rule.h"
#include "tests/support/generator.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);

enum { NUMBER_BYTES = 32 };

static bool is_word_byte(uint8_t byte) {
    return isalnum(byte) || byte == '_' || byte == '%' || byte == '@' || byte == '-';
}

/* The end of the word that starts here, or of the one byte that is here in its place. */
static size_t end_of_word(const uint8_t *data, size_t size, size_t at) {
    if (!is_word_byte(data[at]))
        return at + 1;
    while (at < size && is_word_byte(data[at]))
        at++;
    return at;
}

/* A word of the same kind as `word`: a node, a body, a number, a dtype, a rule or an op. */
static const char *draw_word(test_generator *generator, const uint8_t *word, uint8_t next,
                             char number[NUMBER_BYTES]) {
    if (word[0] == '%') {
        snprintf(number, NUMBER_BYTES, "%%%d",
                 (int)test_below(generator, 2 << test_below(generator, 6)));
        return number;
    }
    if (word[0] == '@') {
        snprintf(number, NUMBER_BYTES, "@%d", (int)test_below(generator, 4));
        return number;
    }
    if (!isalpha(word[0])) {
        int64_t power = INT64_C(1) << test_below(generator, test_below(generator, 3) ? 7 : 63);
        snprintf(number, NUMBER_BYTES, "%s%lld", test_below(generator, 16) ? "" : "-",
                 (long long)(power + test_below(generator, 3) - 1));
        return number;
    }
    if (next == '"')
        return smi_gradient_name((smi_gradient_kind)test_below(generator, SMI_GRADIENT_END));
    if (next == '[')
        return sm_dtype_name((sm_dtype)(SM_BOOL + test_below(generator, SM_F64)));
    const char *op = NULL;
    while (!op)
        op = smi_ops[test_below(generator, SMI_OP_END)].name;
    return op;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    test_generator generator = {seed};
    size_t start = size ? (size_t)test_below(&generator, (int64_t)size) : 0;
    if (!size || !is_word_byte(data[start]))
        return LLVMFuzzerMutate(data, size, capacity);
    while (start > 0 && is_word_byte(data[start - 1]))
        start--;
    size_t end = end_of_word(data, size, start), header = strlen("stepmark graph 1");
    char number[NUMBER_BYTES];
    const char *other = draw_word(&generator, data + start, end < size ? data[end] : 0, number);
    bool everywhere = data[start] != '%' && data[start] != '@' && test_below(&generator, 4) != 0;

    smi_text text = {0};
    for (size_t at = 0, next; at < size; at = next) {
        next = end_of_word(data, size, at);
        bool is_alike = next - at == end - start && memcmp(data + at, data + start, next - at) == 0;
        if (at == start || (everywhere && is_alike && at >= header))
            smi_text_append(&text, other);
        else
            smi_text_append_bytes(&text, (const char *)data + at, next - at);
    }
    if (!text.failed && text.bytes.count <= capacity) {
        size = text.bytes.count;
        memcpy(data, text.bytes.items, size);
    }
    smi_vector_free(&text.bytes);
    return size;
}
