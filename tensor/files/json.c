/* Jansson collects each token in a buffer, and does not notice when that fails to grow. It then
 * drops a byte of a name, or loses a closing quote and runs off the buffer's end. Its allocator
 * cannot be replaced, being the whole process's.
 *
 * So the text is parsed as ["xx...x", TEXT]. The buffer does all its growing within the first
 * string, where a lost byte does no harm, and the parse is called off before that string's closing
 * quote if an allocation has failed.
 */
#include "tensor/files/json.h"

#include "tensor/files/message.h"

#include <errno.h>
#include <string.h>

/* The buffer grows only at multiples of this, so the closing quote is put halfway between two. */
enum { GROWTH_BYTES = 16 };

typedef enum { OPENING, FILLER, SEPARATOR, TEXT, CLOSING, PART_COUNT } part;

typedef struct {
    struct {
        const char *bytes; /* NULL for the filler */
        size_t count;
    } parts[PART_COUNT];
    part current;
    size_t given; /* of the current part */
} feed;

/* Jansson asks for more only when it has been through all that it was given. */
static size_t give(void *buffer, size_t capacity, void *context) {
    feed *source = context;
    while (source->current < PART_COUNT && source->given == source->parts[source->current].count) {
        source->current++;
        source->given = 0;
    }
    if (source->current == PART_COUNT || (source->current == SEPARATOR && errno == ENOMEM))
        return 0;
    size_t count = SMI_MIN(capacity, source->parts[source->current].count - source->given);
    if (source->current == FILLER)
        memset(buffer, 'x', count);
    else
        memcpy(buffer, source->parts[source->current].bytes + source->given, count);
    source->given += count;
    return count;
}

static sm_status fail_to_parse(const json_error_t *error, size_t text_start, size_t length) {
    if (errno == ENOMEM) /* which Jansson mostly reports as bad syntax */
        return smi_fail_memory();
    size_t position = (size_t)error->position - text_start;
    if (position > length)
        return smi_fail(SM_ERROR_FORMAT, "the header is malformed at its end");
    return smi_fail(SM_ERROR_FORMAT, "the header is malformed at its byte %zu: %s", position,
                    smi_file_excerpt_of(error->text).text);
}

sm_status smi_json_parse_object(const char *text, size_t length, size_t longest_token,
                                json_t **object) {
    size_t filler = smi_round_up(longest_token, GROWTH_BYTES) + GROWTH_BYTES / 2;
    feed source = {{{"[\"", 2}, {NULL, filler}, {"\",", 2}, {text, length}, {"]", 1}}};
    json_error_t error;
    errno = 0;
    json_t *pair = json_load_callback(give, &source, JSON_REJECT_DUPLICATES, &error);
    bool holds_object = json_array_size(pair) == 2 && json_is_object(json_array_get(pair, 1));
    *object = holds_object ? json_incref(json_array_get(pair, 1)) : NULL;
    if (!pair)
        return fail_to_parse(&error, 2 + filler + 2, length);
    json_decref(pair);
    return holds_object ? SM_OK : smi_fail(SM_ERROR_FORMAT, "the header is not a JSON object");
}
