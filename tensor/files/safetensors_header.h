/* The header of a safetensors file: a JSON object that gives each tensor's dtype, shape and range
 * of bytes, and may hold strings under "__metadata__". */
#ifndef SMI_TENSOR_FILES_SAFETENSORS_HEADER_H
#define SMI_TENSOR_FILES_SAFETENSORS_HEADER_H

#include "ir/type.h"

#include <jansson.h>

#define SMI_SAFETENSORS_METADATA "__metadata__"

typedef struct {
    const char *name;
    sm_dtype dtype;
    int rank;
    int64_t dims[SM_MAX_RANK];
    uint64_t begin, end; /* from the start of the data */
    sm_tensor tensor;
} smi_safetensors_entry;

static inline smi_type smi_safetensors_type(const smi_safetensors_entry *entry) {
    return (smi_type){entry->dtype, entry->rank, entry->dims};
}

/* Fails if a header of this length is past the limit. */
sm_status smi_safetensors_check_length(uint64_t length);

/* Fails if a header's text holds more values than the limit, or nests too deeply. This bounds the
 * time, the memory and the stack that Jansson will need for it. */
sm_status smi_safetensors_check_extent(const char *text, size_t length);

/* Gives a JSON object. The caller releases `*header` even after a failure. */
sm_status smi_safetensors_parse(const char *text, size_t length, json_t **header);

/* Fills in all of an entry but its name and its tensor, and checks that the parts agree. */
sm_status smi_safetensors_entry_from_json(const json_t *json, smi_safetensors_entry *entry);

/* NULL if memory runs out. */
json_t *smi_safetensors_entry_to_json(const smi_safetensors_entry *entry);

#endif
