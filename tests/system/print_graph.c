/* Traces a small model's step and prints its graph text: print-graph NAME
 *
 * What it prints is compared with tests/system/baselines/NAME.graph. */
#include <stdio.h>
#include <stepmark/stepmark.h>
#include <string.h>

enum { MAX_LIVE = 16 };

/* The values make no difference to a graph. */
static sm_tensor data(sm_device *device, sm_dtype dtype, sm_dims shape) {
    static const int64_t zeros[256];
    return sm_from_host(device, dtype, shape, zeros);
}

static sm_tensor parameter(sm_device *device, sm_dims shape) {
    return sm_watch(sm_keep(data(device, SM_F32, shape)));
}

static void keep_gradient(sm_tensor y, sm_tensor weight) {
    sm_tensor gradient;
    sm_grad(sm_sum(y, SM_ALL_AXES, false), 1, &weight, &gradient);
    sm_keep(gradient);
}

static void classifier(sm_device *device) {
    sm_tensor weight = parameter(device, SM_DIMS(3, 5)), gradient;
    sm_optimizer *optimizer;
    sm_adamw_create(1, &weight, NULL, &optimizer);
    sm_tensor logits = sm_linear(data(device, SM_F32, SM_DIMS(4, 5)), weight, SM_NO_TENSOR);
    sm_tensor loss = sm_cross_entropy(logits, data(device, SM_I32, SM_DIMS(4)), NULL);
    sm_grad(loss, 1, &weight, &gradient);
    sm_optimizer_step(optimizer, 1, &gradient, sm_scalar(device, SM_F32, 1e-3));
    sm_optimizer_destroy(optimizer);
}

static void convolution(sm_device *device) {
    sm_tensor filter = parameter(device, SM_DIMS(3, 2, 3, 3));
    sm_tensor y = sm_conv2d(data(device, SM_F32, SM_DIMS(1, 2, 6, 6)), filter, SM_NO_TENSOR, NULL);
    keep_gradient(sm_max_pool2d(sm_relu(y), 2, 2, NULL), filter);
}

static void transformer(sm_device *device) {
    sm_tensor table = parameter(device, SM_DIMS(7, 4));
    sm_tensor x = sm_embedding(data(device, SM_I32, SM_DIMS(1, 2, 3)), table);
    x = sm_layer_norm(x, SM_NO_TENSOR, SM_NO_TENSOR, NULL);
    x = sm_attention(x, x, x, &(sm_attention_options){sizeof(sm_attention_options), true});
    keep_gradient(sm_dropout(sm_gelu(x), 0.1, true), table);
}

static bool print_step(sm_device *device) {
    sm_tensor live[MAX_LIVE];
    size_t count = sm_live_tensors(device, live, MAX_LIVE);
    sm_graph *graph = NULL;
    char *text = NULL;
    bool printed = count <= MAX_LIVE && sm_graph_of(count, live, &graph) == SM_OK &&
                   sm_graph_to_text(graph, &text) == SM_OK && fputs(text, stdout) >= 0;
    sm_text_free(text);
    sm_graph_release(graph);
    return printed && sm_mark_step(device) == SM_OK;
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*trace)(sm_device *);
    } models[] = {
        {"classifier", classifier}, {"convolution", convolution}, {"transformer", transformer}};

    sm_device *device = NULL;
    sm_device_open("ref", &device);
    for (size_t i = 0; i < sizeof models / sizeof *models; i++)
        if (argc == 2 && strcmp(argv[1], models[i].name) == 0)
            models[i].trace(device);
    bool printed = print_step(device);
    if (!printed)
        fprintf(stderr, "print-graph: %s\n", sm_error_message());
    sm_device_close(device);
    return printed ? 0 : 1;
}
