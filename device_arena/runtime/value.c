/* The life of values. */
#include "device_arena/runtime/value.h"

smi_value *smi_value_create(smi_type type) {
    smi_value *value = smi_allocate(sizeof *value + (size_t)type.rank * sizeof *type.dims, 1);
    if (!value)
        return NULL;
    *value = (smi_value){.references = 1, .type = {type.dtype, type.rank, value->dims}};
    smi_copy_words(value->dims, type.dims, type.rank);
    return value;
}

static void free_if_unheld(smi_value *value) {
    if (value->references == 0 && value->pins == 0) {
        smi_failure_release(value->failure);
        smi_failure_release(value->fault);
        smi_free(value);
    }
}

void smi_value_release(smi_pool *pool, smi_value *value) {
    if (--value->references == 0 && value->buffer) {
        smi_pool_give_back(pool, value->buffer);
        value->buffer = NULL;
    }
    free_if_unheld(value);
}

void smi_value_unpin(smi_value *value) {
    value->pins--;
    free_if_unheld(value);
}
