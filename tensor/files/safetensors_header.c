/* The header of a safetensors file, to and from JSON. */
#include "tensor/files/safetensors_header.h"

#include "base/limits.h"
#include "base/memory.h"
#include "tensor/files/json_zeros.h"
#include "tensor/files/message.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

static const char *const dtype_names[SMI_DTYPE_END] = {
    [SM_BOOL] = "BOOL", [SM_U8] = "U8",   [SM_U16] = "U16", [SM_U32] = "U32", [SM_U64] = "U64",
    [SM_I8] = "I8",     [SM_I16] = "I16", [SM_I32] = "I32", [SM_I64] = "I64", [SM_F16] = "F16",
    [SM_BF16] = "BF16", [SM_F32] = "F32", [SM_F64] = "F64"};

sm_status smi_safetensors_check_length(uint64_t length) {
    if (length > SMI_MAX_SAFETENSORS_HEADER_BYTES)
        return smi_fail(SM_ERROR_LIMIT, "the header has %" PRIu64 " bytes; the limit is %d", length,
                        SMI_MAX_SAFETENSORS_HEADER_BYTES);
    return SM_OK;
}

sm_status smi_safetensors_check_extent(const char *text, size_t length) {
    int values = 0, depth = 0;
    bool in_string = false;
    for (size_t at = 0; at < length; at++) {
        char byte = text[at];
        if (in_string || byte == '"') {
            at += byte == '\\';
            in_string ^= byte == '"';
            continue;
        }
        bool opens = byte == '{' || byte == '[';
        depth += opens - (byte == '}' || byte == ']');
        values += opens || byte == ',';
        if (depth > SMI_MAX_SAFETENSORS_HEADER_DEPTH)
            return smi_fail(SM_ERROR_FORMAT, "the header nests more than %d deep",
                            SMI_MAX_SAFETENSORS_HEADER_DEPTH);
        if (values > SMI_MAX_SAFETENSORS_HEADER_VALUES)
            return smi_fail(SM_ERROR_LIMIT, "the header has more than %d JSON values",
                            SMI_MAX_SAFETENSORS_HEADER_VALUES);
    }
    return SM_OK;
}

static sm_status parse_object(const char *text, size_t length, json_t **header) {
    json_error_t error;
    errno = 0;
    *header = json_loadb(text, length, JSON_REJECT_DUPLICATES, &error);
    if (errno == ENOMEM) /* which Jansson reports as bad syntax, or not at all */
        return smi_fail_memory();
    if (!*header)
        return smi_fail(SM_ERROR_FORMAT, "the header is malformed at its byte %d: %s",
                        error.position, smi_file_excerpt_of(error.text).text);
    if (!json_is_object(*header))
        return smi_fail(SM_ERROR_FORMAT, "the header is not a JSON object");
    return SM_OK;
}

static sm_status unescape_header(json_t **header) {
    json_t *escaped = *header, *metadata = json_object_get(escaped, SMI_SAFETENSORS_METADATA);
    *header = smi_json_unescape_object(escaped);
    bool has_memory = *header && (!json_is_object(metadata) ||
                                  json_object_set_new(*header, SMI_SAFETENSORS_METADATA,
                                                      smi_json_unescape_object(metadata)) == 0);
    json_decref(escaped);
    return has_memory ? SM_OK : smi_fail_memory();
}

sm_status smi_safetensors_parse(const char *text, size_t length, json_t **header) {
    SMI_TRY(smi_safetensors_check_extent(text, length));
    size_t escaped_length = smi_json_escape_text(text, length, NULL);
    if (escaped_length == length)
        return parse_object(text, length, header);
    char *escaped = smi_allocate(escaped_length, 1);
    if (!escaped)
        return SM_ERROR_MEMORY;
    sm_status status = parse_object(escaped, smi_json_escape_text(text, length, escaped), header);
    smi_free(escaped);
    return status == SM_OK ? unescape_header(header) : status;
}

static sm_status parse_dtype(const json_t *json, sm_dtype *dtype) {
    const char *name = json_string_value(json);
    if (!name)
        return smi_fail(SM_ERROR_FORMAT, "expected \"dtype\" with a string");
    for (*dtype = SM_BOOL; sm_dtype_name(*dtype); (*dtype)++)
        if (dtype_names[*dtype] && strcmp(name, dtype_names[*dtype]) == 0)
            return SM_OK;
    return smi_fail(SM_ERROR_UNSUPPORTED, "the dtype \"%s\" has no counterpart",
                    smi_file_excerpt_of(name).text);
}

/* Whether `list` is an array of integers, none negative; `numbers` has room for all. */
static bool parse_numbers(const json_t *list, int64_t *numbers) {
    for (size_t index = 0; index < json_array_size(list); index++) {
        const json_t *item = json_array_get(list, index);
        numbers[index] = json_integer_value(item);
        if (!json_is_integer(item) || numbers[index] < 0)
            return false;
    }
    return json_is_array(list);
}

sm_status smi_safetensors_entry_from_json(const json_t *json, smi_safetensors_entry *entry) {
    SMI_TRY(parse_dtype(json_object_get(json, "dtype"), &entry->dtype));

    const json_t *shape = json_object_get(json, "shape");
    if (json_array_size(shape) > SM_MAX_RANK)
        return smi_fail(SM_ERROR_LIMIT, "the shape has more than %d axes", SM_MAX_RANK);
    if (!parse_numbers(shape, entry->dims))
        return smi_fail(SM_ERROR_FORMAT, "expected \"shape\" with a list of lengths");
    entry->rank = (int)json_array_size(shape);
    smi_type type = smi_safetensors_type(entry);
    SMI_TRY(smi_type_check(type));

    const json_t *offsets = json_object_get(json, "data_offsets");
    int64_t range[2] = {0};
    if (json_array_size(offsets) != 2 || !parse_numbers(offsets, range) || range[0] > range[1])
        return smi_fail(SM_ERROR_FORMAT, "expected \"data_offsets\" with a start and an end");
    entry->begin = (uint64_t)range[0];
    entry->end = (uint64_t)range[1];
    if (entry->end - entry->begin != smi_type_bytes(type))
        return smi_fail(SM_ERROR_FORMAT, "%s takes %zu bytes, but its offsets span %" PRIu64,
                        smi_type_name(type).text, smi_type_bytes(type), entry->end - entry->begin);
    return SM_OK;
}

json_t *smi_safetensors_entry_to_json(const smi_safetensors_entry *entry) {
    json_t *shape = json_array();
    for (int axis = 0; axis < entry->rank; axis++) {
        if (json_array_append_new(shape, json_integer(entry->dims[axis])) != 0) {
            json_decref(shape);
            return NULL;
        }
    }
    return json_pack("{s:s, s:o, s:[I, I]}", "dtype", dtype_names[entry->dtype], "shape", shape,
                     "data_offsets", (json_int_t)entry->begin, (json_int_t)entry->end);
}
