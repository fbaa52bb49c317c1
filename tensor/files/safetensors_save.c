/* Saves a safetensors file. The header is padded to a multiple of 8 bytes and wider elements come
 * first, so that a reader which maps the file finds every tensor aligned. */
#include "base/memory.h"
#include "tensor/files/json_zeros.h"
#include "tensor/files/message.h"
#include "tensor/files/safetensors_header.h"
#include "tensor/files/writer.h"

#include <errno.h>
#include <stdlib.h>
#include <stepmark/files.h>
#include <string.h>

enum { HEADER_ALIGNMENT = 8 };

/* The caller's arguments. */
typedef struct {
    size_t count, metadata_count;
    const char *const *names, *const *keys, *const *values;
    const sm_tensor *tensors;
} contents;

/* Jansson gives one result for bad UTF-8 and for lack of memory; errno must be cleared before. */
static sm_status fail_to_add(void) {
    return errno == ENOMEM ? smi_fail_memory() : smi_fail(SM_ERROR_ARGUMENT, "not valid UTF-8");
}

/* Takes over `value`, which is NULL if it could not be made. */
static sm_status add_member(json_t *object, const char *key, json_t *value) {
    if (!value)
        return fail_to_add();
    char *escaped = smi_json_escape_string(key);
    sm_status status = escaped ? SM_OK : SM_ERROR_MEMORY;
    if (escaped && json_object_get(object, escaped))
        status = smi_fail(SM_ERROR_ARGUMENT, "given twice");
    else if (escaped && json_object_set(object, escaped, value) != 0)
        status = fail_to_add();
    smi_free(escaped);
    json_decref(value);
    return status;
}

static sm_status add_string(json_t *object, const char *key, const char *value) {
    char *escaped = smi_json_escape_string(value);
    errno = 0;
    sm_status status = escaped ? add_member(object, key, json_string(escaped)) : SM_ERROR_MEMORY;
    smi_free(escaped);
    return status;
}

static sm_status add_metadata(json_t *header, const contents *given) {
    json_t *metadata = json_object();
    if (json_object_set_new(header, SMI_SAFETENSORS_METADATA, metadata) != 0)
        return smi_fail_memory();
    for (size_t index = 0; index < given->metadata_count; index++) {
        const char *key = given->keys[index], *value = given->values[index];
        if (!key || !value)
            return smi_fail(SM_ERROR_ARGUMENT, "metadata %s %zu is NULL", key ? "value" : "key",
                            index);
        SMI_TRY(smi_file_blame(add_string(metadata, key, value), "metadata ", key));
    }
    return SM_OK;
}

static int compare_for_layout(const void *first, const void *second) {
    const smi_safetensors_entry *a = first, *b = second;
    size_t a_width = sm_dtype_size(a->dtype), b_width = sm_dtype_size(b->dtype);
    return a_width != b_width ? (a_width > b_width ? -1 : 1) : strcmp(a->name, b->name);
}

static sm_status lay_out(const contents *given, smi_safetensors_entry *entries) {
    for (size_t index = 0; index < given->count; index++) {
        smi_safetensors_entry *entry = &entries[index];
        *entry =
            (smi_safetensors_entry){.name = given->names[index], .tensor = given->tensors[index]};
        if (!entry->name)
            return smi_fail(SM_ERROR_ARGUMENT, "name %zu is NULL", index);
        if (strcmp(entry->name, SMI_SAFETENSORS_METADATA) == 0)
            return smi_fail(SM_ERROR_ARGUMENT, "the format reserves the name \"%s\"", entry->name);
        smi_type type;
        SMI_TRY(smi_file_blame(smi_writer_describe(entry->tensor, entry->dims, &type), "tensor ",
                               entry->name));
        entry->dtype = type.dtype;
        entry->rank = type.rank;
    }
    qsort(entries, given->count, sizeof *entries, compare_for_layout);
    for (size_t index = 0; index < given->count; index++) {
        smi_safetensors_entry *entry = &entries[index];
        entry->begin = index > 0 ? entries[index - 1].end : 0;
        entry->end = entry->begin + smi_type_bytes(smi_safetensors_type(entry));
        if (entry->end > INT64_MAX)
            return smi_fail(SM_ERROR_LIMIT, "the tensors are larger than any file");
    }
    return SM_OK;
}

static sm_status build_header(json_t *header, const contents *given,
                              const smi_safetensors_entry *entries) {
    if (given->metadata_count > 0)
        SMI_TRY(add_metadata(header, given));
    for (const smi_safetensors_entry *entry = entries; entry < entries + given->count; entry++) {
        errno = 0;
        SMI_TRY(
            smi_file_blame(add_member(header, entry->name, smi_safetensors_entry_to_json(entry)),
                           "tensor ", entry->name));
    }
    return SM_OK;
}

/* `start` has room for the length and the padding. A header that the loader would refuse is refused
 * here, while the old file is still there. */
static sm_status write_text(smi_writer *writer, char *start, size_t used) {
    char *text = start + sizeof(uint64_t);
    used = smi_json_unescape_text(text, used);
    uint64_t length = smi_round_up(used, HEADER_ALIGNMENT);
    SMI_TRY(smi_safetensors_check_length(length));
    SMI_TRY(smi_safetensors_check_extent(text, used));
    memcpy(start, &length, sizeof length);
    memset(text + used, ' ', length - used);
    return smi_writer_write(writer, start, sizeof length + length);
}

static sm_status write_header(smi_writer *writer, const json_t *header) {
    size_t used = json_dumpb(header, NULL, 0, JSON_COMPACT);
    char *start = smi_allocate(sizeof(uint64_t) + used + HEADER_ALIGNMENT, 1);
    if (!start)
        return SM_ERROR_MEMORY;
    bool is_dumped =
        used > 0 && json_dumpb(header, start + sizeof(uint64_t), used, JSON_COMPACT) == used;
    sm_status status = is_dumped ? write_text(writer, start, used) : smi_fail_memory();
    smi_free(start);
    return status;
}

static sm_status write_contents(smi_writer *writer, const contents *given, json_t *header,
                                smi_safetensors_entry *entries) {
    SMI_TRY(lay_out(given, entries));
    SMI_TRY(build_header(header, given, entries));
    SMI_TRY(write_header(writer, header));
    SMI_TRY(smi_writer_prepare(given->count, given->tensors));
    for (const smi_safetensors_entry *entry = entries; entry < entries + given->count; entry++)
        SMI_TRY(smi_file_blame(
            smi_writer_write_tensor(writer, entry->tensor, entry->end - entry->begin), "tensor ",
            entry->name));
    return SM_OK;
}

static sm_status save(smi_writer *writer, const char *path, const contents *given) {
    SMI_TRY(smi_writer_open(writer, SMI_FORMAT_SAFETENSORS, path));
    if (given->count > 0 && (!given->names || !given->tensors))
        return smi_fail(SM_ERROR_ARGUMENT, "the list of names or of tensors is NULL");
    if (given->metadata_count > 0 && (!given->keys || !given->values))
        return smi_fail(SM_ERROR_ARGUMENT, "the list of keys or of values is NULL");
    json_t *header = json_object();
    smi_safetensors_entry *entries = smi_allocate(given->count, sizeof *entries);
    sm_status status =
        header && entries ? write_contents(writer, given, header, entries) : smi_fail_memory();
    smi_free(entries);
    json_decref(header);
    return status;
}

sm_status sm_safetensors_save(const char *path, size_t count, const char *const *names,
                              const sm_tensor *tensors, size_t metadata_count,
                              const char *const *keys, const char *const *values) {
    contents given = {count, metadata_count, names, keys, values, tensors};
    smi_writer writer;
    sm_status status = smi_writer_finish(&writer, save(&writer, path, &given));
    return smi_file_report("safetensors_save", path, status);
}
