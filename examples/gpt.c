/* A small GPT that learns the characters of a text file, and then writes more of them.
 *
 * In the shapes, B is the batch, T the tokens fed at once, S the context, C the width, H the heads,
 * D = C / H, and V the vocabulary. */
#include "support/checkpoint.h"
#include "support/cli.h"
#include "support/report.h"
#include "support/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { HEADS = 4, MOST_LAYERS = 24, MOST_PARAMETERS = 4 + 12 * MOST_LAYERS, NAME_SIZE = 48 };
enum { WARM_UP_STEPS = 100, STEPS_PER_REPORT = 100 };

#define PEAK_RATE 3e-3
#define WEIGHT_DEVIATION 0.02

/* ---- The model ---- */

typedef struct {
    sm_tensor weight, bias;
} affine;

typedef struct {
    affine norm1, qkv, projection, norm2, up, down;
} block;

typedef struct {
    sm_device *device;
    int64_t layers, width, context, vocabulary;

    sm_tensor token_table;    /* [V, C], also the output layer */
    sm_tensor position_table; /* [S, C] */
    block blocks[MOST_LAYERS];
    affine final_norm;

    /* The same tensors as a list, for gradients and checkpoints. */
    size_t count;
    sm_tensor parameters[MOST_PARAMETERS];
    const char *names[MOST_PARAMETERS];
    char name_storage[MOST_PARAMETERS][NAME_SIZE];
} gpt;

/* The keys and values of the tokens fed so far, for feeding one more. */
typedef struct {
    sm_tensor keys[MOST_LAYERS], values[MOST_LAYERS]; /* [1, H, S, D] */
    sm_tensor position;                               /* [], of the new token */
    sm_tensor filled;                                 /* bool [S] */
} key_value_cache;

static sm_tensor add_parameter(gpt *model, const char *name, int64_t layer, const char *part,
                               sm_tensor value) {
    char *full_name = model->name_storage[model->count];
    if (layer < 0)
        snprintf(full_name, NAME_SIZE, "%s.%s", name, part);
    else
        snprintf(full_name, NAME_SIZE, "blocks.%d.%s.%s", (int)layer, name, part);
    model->names[model->count] = full_name;
    return model->parameters[model->count++] = sm_watch(sm_keep(value));
}

static sm_tensor add_matrix(gpt *model, const char *name, int64_t layer, int64_t rows,
                            int64_t columns) {
    sm_tensor value =
        sm_random_normal(model->device, SM_F32, SM_DIMS(rows, columns), 0, WEIGHT_DEVIATION);
    return add_parameter(model, name, layer, "weight", value);
}

static affine add_linear(gpt *model, const char *name, int64_t layer, int64_t out, int64_t in) {
    sm_tensor weight = add_matrix(model, name, layer, out, in);
    sm_tensor zeros = sm_zeros(model->device, SM_F32, SM_DIMS(out));
    return (affine){weight, add_parameter(model, name, layer, "bias", zeros)};
}

static affine add_norm(gpt *model, const char *name, int64_t layer) {
    sm_tensor ones = sm_ones(model->device, SM_F32, SM_DIMS(model->width));
    sm_tensor weight = add_parameter(model, name, layer, "weight", ones);
    return (affine){weight, add_parameter(model, name, layer, "bias", sm_zeros_like(ones))};
}

static void initialize(gpt *model) {
    int64_t width = model->width;
    model->token_table = add_matrix(model, "tokens", -1, model->vocabulary, width);
    model->position_table = add_matrix(model, "positions", -1, model->context, width);
    for (int64_t layer = 0; layer < model->layers; layer++) {
        block *next = &model->blocks[layer];
        next->norm1 = add_norm(model, "norm1", layer);
        next->qkv = add_linear(model, "qkv", layer, 3 * width, width);
        next->projection = add_linear(model, "projection", layer, width, width);
        next->norm2 = add_norm(model, "norm2", layer);
        next->up = add_linear(model, "up", layer, 4 * width, width);
        next->down = add_linear(model, "down", layer, width, 4 * width);
    }
    model->final_norm = add_norm(model, "final_norm", -1);
}

static sm_tensor linear(sm_tensor x, affine layer) {
    return sm_linear(x, layer.weight, layer.bias);
}

static sm_tensor norm(sm_tensor x, affine layer) {
    return sm_layer_norm(x, layer.weight, layer.bias, NULL);
}

/* Writes `entry` [1, H, 1, D] into `store` [1, H, S, D], in place. The position is a tensor, so the
 * graph is the same wherever it points. */
static sm_tensor remember(sm_tensor store, sm_tensor entry, sm_tensor position) {
    sm_assign(store, sm_dynamic_update_slice(store, entry, SM_DIMS(2), &position));
    return store;
}

/* From queries, keys and values side by side, [B, T, 3C], to [B, T, C]. */
static sm_tensor attend(sm_tensor qkv, const key_value_cache *cache, int64_t layer) {
    int64_t batch = sm_length(qkv, 0), length = sm_length(qkv, 1);
    qkv = sm_reshape(qkv, SM_DIMS(batch, length, 3, HEADS, -1)); /* [B, T, 3, H, D] */
    qkv = sm_permute_dims(qkv, SM_DIMS(2, 0, 3, 1, 4));          /* [3, B, H, T, D] */
    sm_tensor parts[3];                                          /* [B, H, T, D] */
    sm_unstack(qkv, 0, 3, parts);

    sm_attention_options options = {.size = sizeof options, .causal = !cache};
    if (cache) {
        parts[1] = remember(cache->keys[layer], parts[1], cache->position);
        parts[2] = remember(cache->values[layer], parts[2], cache->position);
        options.mask = cache->filled;
    }
    sm_tensor heads = sm_attention(parts[0], parts[1], parts[2], &options); /* [B, H, T, D] */
    return sm_reshape(sm_permute_dims(heads, SM_DIMS(0, 2, 1, 3)), SM_DIMS(batch, length, -1));
}

/* From tokens [B, S] to logits [B * S, V]; or with a cache, from [1, 1] to [1, V]. */
static sm_tensor logits_of(const gpt *model, sm_tensor tokens, const key_value_cache *cache) {
    sm_tensor places = model->position_table; /* [S, C] */
    if (cache)
        places = sm_embedding(cache->position, places);                     /* [C] */
    sm_tensor x = sm_add(sm_embedding(tokens, model->token_table), places); /* [B, T, C] */

    for (int64_t layer = 0; layer < model->layers; layer++) {
        const block *next = &model->blocks[layer];
        sm_tensor qkv = linear(norm(x, next->norm1), next->qkv);                 /* [B, T, 3C] */
        x = sm_add(x, linear(attend(qkv, cache, layer), next->projection));      /* [B, T, C] */
        sm_tensor hidden = sm_gelu_tanh(linear(norm(x, next->norm2), next->up)); /* [B, T, 4C] */
        x = sm_add(x, linear(hidden, next->down));                               /* [B, T, C] */
    }
    x = sm_reshape(norm(x, model->final_norm), SM_DIMS(-1, model->width)); /* [B * T, C] */
    return sm_linear(x, model->token_table, SM_NO_TENSOR);                 /* [B * T, V] */
}

static void end_step(sm_device *device) {
    check(sm_mark_step(device)); /* reports any error of the calls since the last mark */
    check(sm_sync(device));
}

/* ---- Training ---- */

typedef struct {
    const gpt *model;
    sm_optimizer *optimizer;
    int64_t batch;
    sm_tensor text; /* i32 [length] */
    sm_tensor loss; /* [], of the last step */
} trainer;

/* Rises, and then falls as one over the square root. It does not depend on the number of steps, so
 * a finished run can be continued as if it had never stopped. */
static double rate_at(int64_t step) {
    double ratio = (double)step / WARM_UP_STEPS;
    return PEAK_RATE * fmin(ratio, 1 / sqrt(ratio));
}

/* The tokens [B, S] that follow `starts` [B, 1], from `shift` on. They wrap around the end, so a
 * text may be shorter than the context. */
static sm_tensor windows(const trainer *state, sm_tensor starts, int64_t shift) {
    sm_device *device = state->model->device;
    double stop = (double)(shift + state->model->context);
    sm_tensor places = sm_add(starts, sm_arange(device, SM_I32, (double)shift, stop, 1));
    sm_tensor length = sm_scalar_int(device, SM_I32, sm_size(state->text));
    return sm_take(state->text, sm_remainder(places, length), 0);
}

static void train_step(trainer *state, int64_t step) {
    const gpt *model = state->model;
    sm_tensor starts = sm_random_integers(model->device, SM_I32, SM_DIMS(state->batch, 1), 0,
                                          sm_size(state->text));
    sm_tensor logits = logits_of(model, windows(state, starts, 0), NULL);   /* [B * S, V] */
    sm_tensor targets = sm_reshape(windows(state, starts, 1), SM_DIMS(-1)); /* [B * S] */
    sm_tensor loss = sm_cross_entropy(logits, targets, NULL);               /* [] */

    sm_tensor gradients[MOST_PARAMETERS];
    sm_grad(loss, model->count, model->parameters, gradients);
    sm_clip_grad_norm(model->count, gradients, 1);
    sm_optimizer_step(state->optimizer, model->count, gradients,
                      sm_scalar(model->device, SM_F32, rate_at(step)));
    sm_assign(state->loss, loss);
    end_step(model->device);
}

/* Trains until `last` steps are done, starting from the checkpoint if its file exists. */
static void train(trainer *state, const checkpoint *saved, int64_t last) {
    sm_device *device = state->model->device;
    int64_t done = 0;
    if (saved->path && access(saved->path, F_OK) == 0) {
        done = checkpoint_restore(saved);
        printf("resuming from step %" PRId64 "\n", done);
    } else if (saved->path) {
        checkpoint_save(saved, 0); /* a bad path fails now, and not after the work */
    }
    end_step(device);

    graph_report report = report_begin(device);
    while (done < last) {
        int64_t first = done, stop = (done / STEPS_PER_REPORT + 1) * STEPS_PER_REPORT;
        stop = stop < last ? stop : last;
        double start = now(), loss;
        while (done < stop) {
            train_step(state, ++done);
            report_step(&report);
            show_progress(done - first, stop - first);
        }
        check(sm_item(state->loss, &loss));
        printf("step %" PRId64 ": loss %.4f, %.1f ms a step, %.2f MiB in use\n", done, loss,
               (now() - start) * 1e3 / (double)(done - first), mebibytes_in_use(device));
        fflush(stdout);
        if (saved->path)
            checkpoint_save(saved, done);
    }
    report_print(&report, "training");
}

/* ---- Sampling ---- */

typedef struct {
    const gpt *model;
    double temperature;
    key_value_cache cache;
    sm_tensor drawn; /* i64 [1] */
    graph_report report;
} sampler;

/* Feeds one token and draws the next. Both numbers are inputs, so every call is the same graph. */
static void feed(sampler *state, int32_t token, int64_t position) {
    sm_device *device = state->model->device;
    key_value_cache *cache = &state->cache;
    cache->position = sm_scalar_int(device, SM_I32, position);
    cache->filled = sm_less_equal(sm_arange(device, SM_I32, 0, (double)state->model->context, 1),
                                  cache->position);
    sm_tensor tokens = sm_reshape(sm_scalar_int(device, SM_I32, token), SM_DIMS(1, 1));
    sm_tensor logits = sm_divide(logits_of(state->model, tokens, cache),
                                 sm_scalar(device, SM_F32, state->temperature)); /* [1, V] */
    sm_assign(state->drawn, sm_random_categorical(logits));
    end_step(device);
    report_step(&state->report);
}

static void sample(const gpt *model, const corpus *text, const int32_t *prompt,
                   int64_t prompt_length, int64_t count, double temperature) {
    sampler state = {.model = model, .temperature = temperature};
    sm_dims shape = SM_DIMS(1, HEADS, model->context, model->width / HEADS);
    for (int64_t layer = 0; layer < model->layers; layer++) {
        state.cache.keys[layer] = sm_keep(sm_zeros(model->device, SM_F32, shape));
        state.cache.values[layer] = sm_keep(sm_zeros(model->device, SM_F32, shape));
    }
    state.drawn = sm_keep(sm_zeros(model->device, SM_I64, SM_DIMS(1)));
    end_step(model->device);
    state.report = report_begin(model->device);

    int64_t total = prompt_length + count;
    int32_t *tokens = allocate((size_t)total, sizeof *tokens);
    int64_t oldest = 0, fed = 0; /* the cache holds the tokens from `oldest` up to `fed` */
    puts("---- sample ----");
    sm_no_grad_begin();
    for (int64_t length = 0; length < total; length++) {
        if (length < prompt_length) {
            tokens[length] = prompt[length];
        } else {
            /* Positions are learned, so a full cache cannot slide: it is refilled halfway. */
            if (length - oldest > model->context)
                oldest = fed = length - model->context / 2;
            for (; fed < length; fed++)
                feed(&state, tokens[fed], fed - oldest);
            int64_t drawn;
            check(sm_read(state.drawn, &drawn, sizeof drawn));
            tokens[length] = (int32_t)drawn;
        }
        corpus_print(text, tokens[length]);
        fflush(stdout);
    }
    check(sm_no_grad_end());
    puts("\n----------------");
    report_print(&state.report, "sampling");
    free(tokens);
}

/* ---- The program ---- */

int main(int argc, char **argv) {
    static gpt model = {.layers = 4, .width = 128, .context = 128};
    const char *path = NULL, *device_name = "cpu", *checkpoint_path = NULL, *prompt_text = NULL;
    int64_t steps = 1000, batch = 8, seed = 0, sample_length = 500;
    double temperature = 0.8;
    const cli_option options[] = {
        {"text", "FILE", "the UTF-8 text to learn", .text = &path, .required = true},
        {"device", "NAME", "the device to run on", .text = &device_name},
        {"steps", "N", "train until so many are done", .integer = &steps, .most = 1e9},
        {"checkpoint", "FILE", "resume from it if it exists, and save to it as training goes",
         .text = &checkpoint_path},
        {"sample", "N", "characters to write", .integer = &sample_length, .most = 1e8},
        {"prompt", "TEXT", "how the sample starts (default as the text does)",
         .text = &prompt_text},
        {"temperature", "X", "lower is tamer", .real = &temperature, .least = 0.001, .most = 100},
        {"layers", "N", "blocks", .integer = &model.layers, .least = 1, .most = MOST_LAYERS},
        {"width", "N", "features, a multiple of 4", .integer = &model.width, .least = HEADS,
         .most = 4096},
        {"context", "N", "characters in view", .integer = &model.context, .least = 2, .most = 8192},
        {"batch", "N", "windows a step", .integer = &batch, .least = 1, .most = 4096},
        {"seed", "N", "for the weights, batches and sample", .integer = &seed, .most = UINT32_MAX},
    };
    cli_parse(argc, argv, "Trains a small GPT on the characters of a text, and samples from it.",
              options, COUNT(options));
    if (model.width % HEADS != 0)
        die("--width must be a multiple of %d, the number of heads", HEADS);

    check(sm_device_open(device_name, &model.device));
    corpus text = corpus_load(path);
    int64_t prompt_length;
    int32_t *prompt = corpus_encode(&text, prompt_text ? prompt_text : "", &prompt_length);
    if (prompt_length == 0)
        prompt[prompt_length++] = text.tokens[0];
    printf("%" PRId64 " characters, %" PRId64 " distinct, on %s\n", text.length,
           text.vocabulary_size, sm_device_name(model.device));

    check(sm_random_seed(model.device, (uint64_t)seed));
    model.vocabulary = text.vocabulary_size;
    initialize(&model);
    trainer state = {.model = &model, .batch = batch};
    state.text = sm_keep(sm_from_host(model.device, SM_I32, SM_DIMS(text.length), text.tokens));
    state.loss = sm_keep(sm_zeros(model.device, SM_F32, SM_NO_DIMS));
    sm_adamw_options adamw = {
        .size = sizeof adamw, .weight_decay = 0.1, .SM_SET(beta2, 0.99), .names = model.names};
    check(sm_adamw_create(model.count, model.parameters, &adamw, &state.optimizer));
    end_step(model.device);

    char settings[160];
    snprintf(settings, sizeof settings,
             "--layers %d --width %d --context %d --batch %d --seed %" PRId64
             ", a text with checksum %08" PRIx32,
             (int)model.layers, (int)model.width, (int)model.context, (int)batch, seed,
             text.checksum);
    checkpoint saved = {checkpoint_path, settings,         model.device,   model.count,
                        model.names,     model.parameters, state.optimizer};
    train(&state, &saved, steps);
    if (sample_length > 0)
        sample(&model, &text, prompt, prompt_length, sample_length, temperature);

    free(prompt);
    corpus_free(&text);
    sm_optimizer_destroy(state.optimizer);
    sm_device_close(model.device); /* frees every tensor on it */
    return 0;
}
