/* Parses and prints the header of a .npy file. */
#include "tensor/files/npy_header.h"

#include "tensor/files/message.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* NumPy's kind and width in bytes. */
static const char *const type_codes[SMI_DTYPE_END] = {
    [SM_BOOL] = "b1", [SM_U8] = "u1",  [SM_U16] = "u2", [SM_U32] = "u4",
    [SM_U64] = "u8",  [SM_I8] = "i1",  [SM_I16] = "i2", [SM_I32] = "i4",
    [SM_I64] = "i8",  [SM_F16] = "f2", [SM_F32] = "f4", [SM_F64] = "f8"};

/* Longer than any key or type code; a longer string is cut, and then matches none. */
enum { STRING_BYTES = 32 };

typedef struct {
    const char *start, *at;
} cursor;

static sm_status fail_expecting(const cursor *text, const char *expected) {
    return smi_fail(SM_ERROR_FORMAT, "the header is malformed: expected %s at its byte %td",
                    expected, text->at - text->start);
}

/* Skips white space, and then `token` if it is next. */
static bool take(cursor *text, const char *token) {
    text->at += strspn(text->at, " \t\r\n");
    if (strncmp(text->at, token, strlen(token)) != 0)
        return false;
    text->at += strlen(token);
    return true;
}

static sm_status parse_string(cursor *text, char string[STRING_BYTES]) {
    const char *end = take(text, "'") || take(text, "\"") ? strchr(text->at, text->at[-1]) : NULL;
    if (!end)
        return fail_expecting(text, "a string");
    snprintf(string, STRING_BYTES, "%.*s", (int)(end - text->at), text->at);
    text->at = end + 1;
    return SM_OK;
}

static sm_status parse_descr(cursor *text, smi_npy_header *header) {
    if (take(text, "[") || take(text, "("))
        return smi_fail(SM_ERROR_UNSUPPORTED, "the array has a structured dtype");
    char descr[STRING_BYTES];
    SMI_TRY(parse_string(text, descr));
    const char *code = descr + (descr[0] != '\0' && strchr("<>|=", descr[0]));
    if (code[0] == 'O')
        return smi_fail(SM_ERROR_UNSUPPORTED,
                        "the array holds pickled Python objects, which are never loaded");
    header->big_endian = descr[0] == '>';
    for (header->dtype = SM_BOOL; sm_dtype_name(header->dtype); header->dtype++)
        if (type_codes[header->dtype] && strcmp(code, type_codes[header->dtype]) == 0)
            return SM_OK;
    return smi_fail(SM_ERROR_UNSUPPORTED, "the dtype \"%s\" has no counterpart",
                    smi_file_excerpt_of(descr).text);
}

static sm_status parse_order(cursor *text, smi_npy_header *header) {
    header->fortran_order = take(text, "True");
    return header->fortran_order || take(text, "False") ? SM_OK
                                                        : fail_expecting(text, "True or False");
}

static sm_status parse_length(cursor *text, int64_t *length) {
    const char *end = text->at + strspn(text->at, "0123456789");
    if (end == text->at)
        return fail_expecting(text, "a length");
    for (*length = 0; text->at < end; text->at++)
        if (__builtin_mul_overflow(*length, 10, length) ||
            __builtin_add_overflow(*length, *text->at - '0', length))
            return smi_fail(SM_ERROR_LIMIT, "a length of the shape overflows 64 bits");
    take(text, "L"); /* as Python 2 wrote it */
    return SM_OK;
}

static sm_status parse_shape(cursor *text, smi_npy_header *header) {
    if (!take(text, "("))
        return fail_expecting(text, "a tuple");
    for (header->rank = 0; !take(text, ")");) {
        if (header->rank == SM_MAX_RANK)
            return smi_fail(SM_ERROR_LIMIT, "the array has more than %d axes", SM_MAX_RANK);
        SMI_TRY(parse_length(text, &header->dims[header->rank++]));
        if (!take(text, ",")) /* One number in parentheses is no tuple. */
            return header->rank > 1 && take(text, ")") ? SM_OK : fail_expecting(text, "a comma");
    }
    return SM_OK;
}

static const struct {
    const char *key;
    sm_status (*parse)(cursor *text, smi_npy_header *header);
} fields[] = {{"descr", parse_descr}, {"fortran_order", parse_order}, {"shape", parse_shape}};

static sm_status parse_field(cursor *text, smi_npy_header *header, bool *seen) {
    char key[STRING_BYTES];
    SMI_TRY(parse_string(text, key));
    size_t field = 0;
    while (field < SMI_COUNT(fields) && strcmp(key, fields[field].key) != 0)
        field++;
    if (field == SMI_COUNT(fields) || seen[field])
        return smi_fail(SM_ERROR_FORMAT, "the header has an unknown or repeated key \"%s\"",
                        smi_file_excerpt_of(key).text);
    seen[field] = true;
    return take(text, ":") ? fields[field].parse(text, header) : fail_expecting(text, "a colon");
}

sm_status smi_npy_header_parse(const char *text, size_t length, smi_npy_header *header) {
    cursor rest = {text, text};
    bool seen[SMI_COUNT(fields)] = {0};
    if (!take(&rest, "{"))
        return fail_expecting(&rest, "a dictionary");
    for (bool may_go_on = true; !take(&rest, "}"); may_go_on = take(&rest, ",")) {
        if (!may_go_on)
            return fail_expecting(&rest, "a comma");
        SMI_TRY(parse_field(&rest, header, seen));
    }
    take(&rest, "");
    if (rest.at != text + length)
        return fail_expecting(&rest, "nothing but padding");
    for (size_t field = 0; field < SMI_COUNT(fields); field++)
        if (!seen[field])
            return smi_fail(SM_ERROR_FORMAT, "the header lacks the key \"%s\"", fields[field].key);
    return smi_type_check((smi_type){header->dtype, header->rank, header->dims});
}

sm_status smi_npy_header_print(smi_text *text, smi_type type) {
    if (!type_codes[type.dtype])
        return smi_fail(SM_ERROR_UNSUPPORTED, "NumPy has no %s; convert it, or use safetensors",
                        sm_dtype_name(type.dtype));
    smi_text_format(text, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                    sm_dtype_size(type.dtype) == 1 ? '|' : '<', type_codes[type.dtype]);
    for (int axis = 0; axis < type.rank; axis++)
        smi_text_format(text, "%s%" PRId64, axis > 0 ? ", " : "", type.dims[axis]);
    smi_text_append(text, type.rank == 1 ? ",), }" : "), }");
    return SM_OK;
}
