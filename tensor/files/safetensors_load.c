/* Loads a safetensors file: the header's length in 8 bytes, the header, and the tensors' data. All
 * of the header is checked before any tensor is allocated. */
#include "device_arena/api/call.h"
#include "tensor/files/format.h"
#include "tensor/files/message.h"
#include "tensor/files/reader.h"
#include "tensor/files/safetensors_header.h"

#include <inttypes.h>
#include <stdlib.h>
#include <stepmark/device.h>
#include <stepmark/files.h>
#include <stepmark/tensor.h>
#include <string.h>

struct sm_safetensors {
    char *path;
    sm_device *device; /* held open, so that the tensors never go stale */
    json_t *header;    /* owns the names, keys and values */
    size_t count, key_count;
    smi_safetensors_entry *entries; /* sorted by name, once loaded */
    const char **keys;              /* sorted */
};

static int compare_strings(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

_Static_assert(offsetof(smi_safetensors_entry, name) == 0, "entries are compared as strings");

static int compare_ranges(const void *first, const void *second) {
    const smi_safetensors_entry *a = first, *b = second;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return a->end < b->end ? -1 : a->end > b->end;
}

static sm_status read_header(const smi_reader *reader, json_t **header, uint64_t *end) {
    uint64_t length;
    char first = '{';
    SMI_TRY(smi_reader_require(reader, 0, sizeof length, "the header's length"));
    SMI_TRY(smi_reader_read(reader, 0, &length, sizeof length));
    SMI_TRY(smi_reader_read(reader, sizeof length, &first, reader->size > sizeof length));
    /* Any file starts with some length, which for another kind of file is no use in a message. */
    if (length > reader->size && first != '{')
        return smi_format_fail(SMI_FORMAT_SAFETENSORS, reader);
    SMI_TRY(smi_safetensors_check_length(length));
    SMI_TRY(smi_reader_require(reader, sizeof length, length, "the header"));

    char *text = smi_allocate(length, 1);
    if (!text)
        return SM_ERROR_MEMORY;
    sm_status status = smi_reader_read(reader, sizeof length, text, length);
    if (status == SM_OK)
        status = smi_safetensors_parse(text, length, header);
    smi_free(text);
    *end = sizeof length + length;
    return status;
}

static sm_status list_keys(sm_safetensors *file) {
    json_t *metadata = json_object_get(file->header, SMI_SAFETENSORS_METADATA), *value;
    if (metadata && !json_is_null(metadata) && !json_is_object(metadata))
        return smi_fail(SM_ERROR_FORMAT, "the metadata is not a JSON object");
    file->keys = smi_allocate(json_object_size(metadata), sizeof *file->keys);
    if (!file->keys)
        return SM_ERROR_MEMORY;
    const char *key;
    json_object_foreach(metadata, key, value) {
        if (!json_is_string(value))
            return smi_file_blame(smi_fail(SM_ERROR_FORMAT, "expected a string"), "metadata ", key);
        file->keys[file->key_count++] = key;
    }
    qsort(file->keys, file->key_count, sizeof *file->keys, compare_strings);
    return SM_OK;
}

/* Lists the entries in the order of their data. */
static sm_status list_entries(sm_safetensors *file) {
    file->entries = smi_allocate_zeroed(json_object_size(file->header), sizeof *file->entries);
    if (!file->entries)
        return SM_ERROR_MEMORY;
    const char *name;
    json_t *value;
    json_object_foreach(file->header, name, value) {
        if (strcmp(name, SMI_SAFETENSORS_METADATA) == 0)
            continue;
        smi_safetensors_entry *entry = &file->entries[file->count++];
        entry->name = name;
        SMI_TRY(smi_file_blame(smi_safetensors_entry_from_json(value, entry), "tensor ", name));
    }
    qsort(file->entries, file->count, sizeof *file->entries, compare_ranges);
    return SM_OK;
}

/* The format allows neither gaps nor overlaps, so no file loads as more than its own size. */
static sm_status check_ranges(const sm_safetensors *file, const smi_reader *reader, uint64_t data) {
    uint64_t end = 0;
    for (size_t index = 0; index < file->count; index++) {
        const smi_safetensors_entry *entry = &file->entries[index];
        if (entry->begin != end) {
            smi_error_set(
                "its data starts at %" PRIu64 ", %s that before it, which ends at %" PRIu64,
                entry->begin, entry->begin < end ? "overlapping" : "leaving a gap after", end);
            return smi_file_blame(SM_ERROR_FORMAT, "tensor ", entry->name);
        }
        end = entry->end;
    }
    SMI_TRY(smi_reader_require(reader, data, end, "the data"));
    if (data + end < reader->size)
        return smi_fail(SM_ERROR_FORMAT,
                        "%" PRIu64 " bytes follow the data that the header describes",
                        reader->size - data - end);
    return SM_OK;
}

static sm_status read_file(sm_safetensors *file, const smi_reader *reader) {
    uint64_t data;
    SMI_TRY(read_header(reader, &file->header, &data));
    SMI_TRY(list_keys(file));
    SMI_TRY(list_entries(file));
    SMI_TRY(check_ranges(file, reader, data));
    for (size_t index = 0; index < file->count; index++) {
        smi_safetensors_entry *entry = &file->entries[index];
        sm_tensor tensor;
        SMI_TRY(smi_file_blame(smi_reader_load(reader, data + entry->begin, false, file->device,
                                               smi_safetensors_type(entry), &tensor),
                               "tensor ", entry->name));
        entry->tensor = sm_keep(tensor);
    }
    qsort(file->entries, file->count, sizeof *file->entries, compare_strings);
    return SM_OK;
}

static sm_status load(sm_safetensors *file, sm_device *device, const char *path) {
    const char *name = sm_device_name(device);
    if (!name)
        return smi_error_adopt(device ? SM_ERROR_DEVICE : SM_ERROR_ARGUMENT);
    sm_status opened = sm_device_open(name, &file->device);
    if (opened != SM_OK)
        return smi_error_adopt(opened);

    smi_reader reader;
    SMI_TRY(smi_reader_open(&reader, path));
    file->path = smi_duplicate_string(path);
    sm_status status = file->path ? read_file(file, &reader) : SM_ERROR_MEMORY;
    smi_reader_close(&reader);
    return status;
}

sm_status sm_safetensors_load(sm_device *device, const char *path, sm_safetensors **file) {
    if (!file)
        return smi_report("safetensors_load",
                          smi_fail(SM_ERROR_ARGUMENT, "the place for the result is NULL"));
    *file = smi_allocate_zeroed(1, sizeof **file);
    sm_status status = *file ? load(*file, device, path) : SM_ERROR_MEMORY;
    if (status != SM_OK) {
        sm_safetensors_destroy(*file);
        *file = NULL;
    }
    return smi_file_report("safetensors_load", path, status);
}

void sm_safetensors_destroy(sm_safetensors *file) {
    if (!file)
        return;
    for (size_t index = 0; index < file->count; index++)
        if (file->entries[index].tensor.id != 0)
            sm_release(file->entries[index].tensor);
    sm_device_close(file->device);
    json_decref(file->header);
    smi_free(file->entries);
    smi_free(file->keys);
    smi_free(file->path);
    smi_free(file);
}

size_t sm_safetensors_count(const sm_safetensors *file) {
    return file ? file->count : 0;
}

const char *sm_safetensors_name(const sm_safetensors *file, size_t index) {
    return index < sm_safetensors_count(file) ? file->entries[index].name : NULL;
}

sm_tensor sm_safetensors_tensor(const sm_safetensors *file, const char *name) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "safetensors_tensor");
    if (!file || !name)
        return smi_call_return(&call, smi_build_fail(builder, SM_ERROR_ARGUMENT, "the %s is NULL",
                                                     file ? "name" : "file"));
    const smi_safetensors_entry *entry =
        bsearch(&name, file->entries, file->count, sizeof *file->entries, compare_strings);
    if (!entry)
        return smi_call_return(&call, smi_build_fail(builder, SM_ERROR_ARGUMENT,
                                                     "\"%s\": there is no tensor \"%s\"",
                                                     smi_file_excerpt_of(file->path).text,
                                                     smi_file_excerpt_of(name).text));
    return smi_call_return(&call, smi_call_operand(&call, entry->tensor));
}

const char *sm_safetensors_key(const sm_safetensors *file, size_t index) {
    return file && index < file->key_count ? file->keys[index] : NULL;
}

const char *sm_safetensors_metadata(const sm_safetensors *file, const char *key) {
    if (!file || !key)
        return NULL;
    return json_string_value(
        json_object_get(json_object_get(file->header, SMI_SAFETENSORS_METADATA), key));
}
