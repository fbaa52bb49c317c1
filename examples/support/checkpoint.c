/* Saves and restores a training run. Tensors go in as tensors, and numbers as metadata. */
#include "checkpoint.h"

#include "cli.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { STEP, SEED, COUNTER, SETTINGS, KEY_COUNT };
static const char *const keys[KEY_COUNT] = {"step", "random_seed", "random_counter", "settings"};

typedef struct {
    size_t count;
    const char **names;
    sm_tensor *tensors;
} tensor_list;

/* The parameters, and then the optimizer's state. */
static tensor_list list_tensors(const checkpoint *run) {
    size_t state_count = sm_optimizer_state(run->optimizer, NULL, NULL, 0);
    tensor_list list = {.count = run->count + state_count};
    list.names = allocate(list.count, sizeof *list.names);
    list.tensors = allocate(list.count, sizeof *list.tensors);
    memcpy(list.names, run->names, run->count * sizeof *list.names);
    memcpy(list.tensors, run->parameters, run->count * sizeof *list.tensors);
    sm_optimizer_state(run->optimizer, list.names + run->count, list.tensors + run->count,
                       state_count);
    return list;
}

static void free_list(tensor_list *list) {
    free(list->names);
    free(list->tensors);
}

void checkpoint_save(const checkpoint *run, int64_t step) {
    sm_random_state random;
    check(sm_random_get_state(run->device, &random));
    const uint64_t numbers[] = {[STEP] = (uint64_t)step, random.seed, random.counter};
    char digits[COUNT(numbers)][sizeof "18446744073709551615"];
    const char *values[KEY_COUNT] = {[SETTINGS] = run->settings};
    for (size_t i = 0; i < COUNT(numbers); i++) {
        snprintf(digits[i], sizeof digits[i], "%" PRIu64, numbers[i]);
        values[i] = digits[i];
    }

    tensor_list list = list_tensors(run);
    check(sm_safetensors_save(run->path, list.count, list.names, list.tensors, KEY_COUNT, keys,
                              values));
    free_list(&list);
}

static const char *text_under(const checkpoint *run, const sm_safetensors *file, int key) {
    const char *text = sm_safetensors_metadata(file, keys[key]);
    if (!text)
        die("%s is not a checkpoint: its metadata has no \"%s\"", run->path, keys[key]);
    return text;
}

static uint64_t number_under(const checkpoint *run, const sm_safetensors *file, int key,
                             uint64_t most) {
    const char *text = text_under(run, file, key);
    char *end;
    errno = 0;
    uint64_t number = strtoull(text, &end, 10);
    if (*text < '0' || *text > '9' || *end != '\0' || errno != 0 || number > most)
        die("%s is damaged: its \"%s\" is not a valid number", run->path, keys[key]);
    return number;
}

static bool is_alike(sm_tensor a, sm_tensor b) {
    int64_t a_shape[SM_MAX_RANK] = {0}, b_shape[SM_MAX_RANK] = {0};
    return sm_dtype_of(a) == sm_dtype_of(b) &&
           sm_shape(a, a_shape, SM_MAX_RANK) == sm_shape(b, b_shape, SM_MAX_RANK) &&
           memcmp(a_shape, b_shape, sizeof a_shape) == 0;
}

int64_t checkpoint_restore(const checkpoint *run) {
    sm_safetensors *file;
    check(sm_safetensors_load(run->device, run->path, &file));
    const char *settings = text_under(run, file, SETTINGS);
    if (strcmp(settings, run->settings) != 0) {
        die("%s is from another run.\n  it has:   %s\n  this has: %s", run->path, settings,
            run->settings);
    }

    for (size_t i = 0; i < run->count; i++) {
        sm_tensor saved = sm_safetensors_tensor(file, run->names[i]);
        if (sm_check(saved) != SM_OK || !is_alike(saved, run->parameters[i]))
            die("%s is damaged: \"%s\" is missing, or of another type", run->path, run->names[i]);
        check(sm_assign(run->parameters[i], saved));
    }
    if (sm_optimizer_restore(run->optimizer, file) != SM_OK)
        die("%s is damaged: %s", run->path, sm_error_message());

    sm_random_state random = {.seed = number_under(run, file, SEED, UINT64_MAX),
                              .counter = number_under(run, file, COUNTER, UINT64_MAX)};
    check(sm_random_set_state(run->device, random));
    int64_t step = (int64_t)number_under(run, file, STEP, INT64_MAX);
    sm_safetensors_destroy(file);
    return step;
}
