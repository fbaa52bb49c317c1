/* Writes each fuzz target's first inputs into a folder of its name, under the working folder. */
#include "tests/properties/random_graph.h"

#include <stdio.h>
#include <stdlib.h>
#include <stepmark/stepmark.h>
#include <string.h>
#include <sys/stat.h>

enum { SEEDS = 200, NESTED_SEEDS = 5, LONGEST_GRAPH_TEXT = 3000, SCRIPT_BYTES = 160 };

static void require(bool succeeded) {
    if (succeeded)
        return;
    fprintf(stderr, "write-seeds: %s\n",
            *sm_error_message() ? sm_error_message() : "cannot write a file");
    exit(1);
}

static const char *path_of(const char *target, int seed) {
    static char path[64];
    mkdir(target, 0777);
    snprintf(path, sizeof path, "%s/seed-%d", target, seed);
    return path;
}

static void write_file(const char *path, const void *data, size_t bytes) {
    FILE *file = fopen(path, "wb");
    require(file && fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0);
}

static void write_weights(sm_device *device, sm_dtype dtype) {
    static const char *const names[] = {"weight", "caf\xc3\xa9 \"bias\"", "empty"};
    static const char *const keys[] = {"format"}, *const values[] = {"pt"};
    sm_tensor tensors[] = {sm_astype(sm_eye(device, SM_I32, 2, 3, 1), dtype),
                           sm_ones(device, dtype, SM_NO_DIMS),
                           sm_zeros(device, dtype, SM_DIMS(2, 0, 1))};
    size_t count = 1 + (size_t)dtype % 3;
    require(sm_safetensors_save(path_of("safetensors", (int)dtype), count, names, tensors,
                                (size_t)dtype % 2, keys, values) == SM_OK);
    require(dtype == SM_BF16 ||
            sm_npy_save(path_of("npy", (int)dtype), tensors[count - 1]) == SM_OK);
}

/* What Stepmark reads but never writes: a later version, big-endian, in Fortran order. */
static void write_foreign_array(void) {
    static const char file[] = "\x93NUMPY\2\0\x38\0\0\0"
                               "{'descr':'>i2','fortran_order':True,'shape':(2L,1,3),} \n"
                               "aabbccddeeff";
    write_file(path_of("npy", 0), file, sizeof file - 1);
}

/* The hash is made a comment, or no edit would get past it. */
static void write_graph(int seed) {
    test_graph graph;
    test_graph_generate(&graph, (uint64_t)seed);
    char *text = test_trace_text(&graph.trace, graph.value_count, graph.values);
    *strstr(text, "hash") = '#';
    if (strlen(text) <= LONGEST_GRAPH_TEXT)
        write_file(path_of("graph_text", seed), text, strlen(text));
    smi_free(text);
    test_trace_end(&graph.trace);
}

static void write_annotated_graph(void) {
    static const char text[] =
        "stepmark graph 1\r\n"
        "%0 = input {0} : f32[2] scope \"a/\\u00e9\\ud83d\\ude00\\n<b>\"\n"
        "%1 = exp %0 : f32[2] scope \"a\" source \"C:\\\\m.c\" 7 metadata \"k\"\n"
        "%2 = custom \"op\" %0 %1 {-7} : f32[2] # comment\n"
        "outputs %1 %2\n";
    write_file(path_of("graph_text", 0), text, sizeof text - 1);
}

/* One of the library's rules and a stop, in a body that another body calls twice. */
static void write_nested_graph(sm_device *device, int seed) {
    sm_tensor x = sm_from_host(device, SM_F32, SM_DIMS(1, 2, 2), (float[4]){0}), outer, inner, y;
    require(sm_body_begin(1, &x, &outer) == SM_OK);
    y = outer;
    for (int use = 0; use < 2; use++) {
        require(sm_body_begin(1, &y, &inner) == SM_OK);
        sm_tensor ruled[] = {sm_relu(inner), sm_silu(inner), sm_softmax(inner, 1),
                             sm_rms_norm(inner, SM_NO_TENSOR, NULL), sm_max_pool1d(inner, 2, NULL)};
        y = sm_multiply(ruled[seed], sm_stop_gradient(x));
        require(sm_body_end(1, &inner, 1, &y, &y) == SM_OK);
    }
    sm_graph *graph;
    char *text;
    require(sm_body_end(1, &outer, 1, &y, &y) == SM_OK);
    require(sm_graph_of(1, &y, &graph) == SM_OK);
    require(sm_graph_to_text(graph, &text) == SM_OK);
    *strstr(text, "hash") = '#';
    write_file(path_of("graph_text", SEEDS + 1 + seed), text, strlen(text));
    sm_text_free(text);
    sm_graph_release(graph);
}

/* Zeros choose the plainest arguments, so calls succeed more often than on even noise. */
static void write_script(int seed) {
    test_generator generator = {(uint64_t)seed};
    uint8_t script[SCRIPT_BYTES];
    for (size_t at = 0; at < sizeof script; at++)
        script[at] = (uint8_t)(at > 0 && test_below(&generator, at < 28 ? 1 : 3) == 0
                                   ? 0
                                   : test_below(&generator, 240));
    write_file(path_of("calls", seed), script, sizeof script);
}

int main(void) {
    sm_device *device;
    require(sm_device_open("ref", &device) == SM_OK);
    for (sm_dtype dtype = SM_BOOL; dtype <= SM_F64; dtype++)
        write_weights(device, dtype);
    for (int seed = 0; seed < NESTED_SEEDS; seed++)
        write_nested_graph(device, seed);
    sm_device_close(device);
    write_foreign_array();
    write_annotated_graph();
    for (int seed = 1; seed <= SEEDS; seed++) {
        write_graph(seed);
        write_script(seed);
    }
    return 0;
}
