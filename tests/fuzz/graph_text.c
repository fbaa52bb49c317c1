/* Fuzzes the reader of graph text, and all that takes a graph which the verifier has passed.
 *
 * A text is refused with its line and column, or else its graph prints and reads back to the same
 * hash, exports, and compiles. A small one also runs, and on `cpu` gives what it gives on `ref`
 * unless one of its ops may round differently there. Its gradient is then traced, by its rules.
 */
#include "base/compiler.h"
#include "ir/dtype.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_ELEMENTS = 1024, MOST_NODES = 256, MOST_COMPILED_NODES = 1 << 14 };

static sm_graph_info info_of(const sm_graph *graph) {
    sm_graph_info info = {sizeof info};
    FUZZ_REQUIRE(sm_graph_describe(graph, &info) == SM_OK);
    return info;
}

static sm_node_info node_of(const sm_graph *graph, size_t position) {
    sm_node_info node = {sizeof node};
    FUZZ_REQUIRE(sm_graph_node(graph, position, &node) == SM_OK);
    return node;
}

static bool same_hash(const sm_graph *a, const sm_graph *b) {
    sm_hash first = sm_graph_hash(a), second = sm_graph_hash(b);
    return first.low == second.low && first.high == second.high;
}

static void require_round_trip(const sm_graph *graph) {
    char *text;
    sm_graph *again;
    FUZZ_REQUIRE(sm_graph_to_text(graph, &text) == SM_OK && fuzz_is_utf8(text));
    FUZZ_REQUIRE(sm_graph_from_text(text, strlen(text), &again) == SM_OK);
    FUZZ_REQUIRE(same_hash(graph, again));
    sm_graph_release(again);
    sm_text_free(text);
}

/* Whether a call succeeded. It may have met a custom op, or a graph too large for the device. */
static bool succeeded(sm_status status) {
    FUZZ_REQUIRE(status == SM_OK || status == SM_ERROR_UNSUPPORTED || status == SM_ERROR_LIMIT ||
                 status == SM_ERROR_MEMORY);
    sm_clear_error();
    return status == SM_OK;
}

static void require_text(sm_status status, char **text) {
    FUZZ_REQUIRE(succeeded(status) ? fuzz_is_utf8(*text) : !*text);
    sm_text_free(*text);
}

/* Against the graph of some earlier input, which is mostly a close relative. */
static void require_difference(sm_graph *graph) {
    static sm_graph *earlier;
    char *text = NULL;
    if (earlier) {
        FUZZ_REQUIRE(sm_graph_diff(earlier, graph, &text) == SM_OK);
        FUZZ_REQUIRE(same_hash(earlier, graph) ? !text : fuzz_is_utf8(text) && !strchr(text, '\n'));
    }
    sm_text_free(text);
    sm_graph_release(earlier);
    earlier = sm_graph_retain(graph);
}

static bool compiles(sm_device *device, const sm_graph *graph) {
    if (!succeeded(sm_compile(device, graph)))
        return false;
    sm_graph *compiled;
    char *text;
    FUZZ_REQUIRE(sm_synced_graph(device, sm_graph_hash(graph), &compiled) == SM_OK);
    require_text(sm_graph_to_dot(compiled, SM_GROUP_BY_KERNEL, &text), &text);
    sm_graph_release(compiled);
    return true;
}

/* What decides which checks a graph gets, with its bodies counted at each call. */
typedef struct {
    size_t node_count; /* up to MOST_COMPILED_NODES, and a little more */
    bool has_large_value, has_custom_op, is_inexact;
} survey;

/* A bitcast can show the bits of a NaN, which are left open. */
static bool is_inexact(const sm_graph *graph, sm_node_info node) {
    static const char *const inexact[] = {
        "exp",         "log",         "sin",        "cos",    "tanh",           "erf",
        "pow",         "atan2",       "reduce_sum", "scan_",  "reduce_product", "matmul",
        "scatter_add", "convolution", "attention",  "bitcast"};
    if (!node.operand_count || !smi_dtype_in(node_of(graph, node.operands[0]).dtype, SMI_FLOAT))
        return false;
    for (size_t i = 0; i < SMI_COUNT(inexact); i++)
        if (strncmp(node.op, inexact[i], strlen(inexact[i])) == 0)
            return true;
    return false;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as bodies may nest. */
static void look_over(const sm_graph *graph, survey *found) {
    size_t count = info_of(graph).node_count;
    found->node_count += count;
    for (size_t position = 0; position < count && found->node_count <= MOST_COMPILED_NODES;
         position++) {
        sm_node_info node = node_of(graph, position);
        int64_t size = 1;
        for (size_t axis = 0; axis < node.shape.count; axis++)
            size *= node.shape.values[axis];
        found->has_large_value |= size > MOST_ELEMENTS;
        found->has_custom_op |= strcmp(node.op, "custom") == 0;
        found->is_inexact |= is_inexact(graph, node);
        if (strcmp(node.op, "call") == 0) {
            sm_graph *body;
            FUZZ_REQUIRE(sm_graph_body(graph, position, 0, &body) == SM_OK);
            look_over(body, found);
            sm_graph_release(body);
        }
    }
}

/* Small numbers of both signs, so that some indices are in range. */
static sm_tensor make_argument(sm_device *device, sm_node_info node, size_t number) {
    uint64_t data[MOST_ELEMENTS];
    for (size_t at = 0; at < MOST_ELEMENTS; at++)
        smi_bits_store(node.dtype, (char *)data + at * sm_dtype_size(node.dtype),
                       smi_bits_from_integer(node.dtype, (int64_t)((at * 5 + number) % 7) - 1));
    return strcmp(node.op, "scalar") == 0 ? sm_scalar(device, node.dtype, (double)(number % 2))
                                          : sm_from_host(device, node.dtype, node.shape, data);
}

/* A rule may be missing, or need more axes than there are, but what it builds must be sound. */
static void differentiate(size_t output_count, const sm_tensor *outputs, size_t count,
                          const sm_tensor *watched) {
    sm_tensor gradients[MOST_NODES];
    for (size_t index = 0; index < output_count && count > 0; index++) {
        if (!smi_dtype_in(sm_dtype_of(outputs[index]), SMI_FLOAT))
            continue;
        sm_status status = sm_vjp(1, &outputs[index], &outputs[index], count, watched, gradients);
        FUZZ_REQUIRE(status == SM_OK || status == SM_ERROR_GRADIENT || status == SM_ERROR_LIMIT);
        sm_clear_error();
        sm_graph *traced;
        if (status == SM_OK && sm_graph_of(count, gradients, &traced) == SM_OK) {
            require_round_trip(traced);
            sm_graph_release(traced);
        }
    }
}

/* Returns a digest of the outputs. */
static uint64_t run(sm_device *device, const sm_graph *graph) {
    sm_graph_info info = info_of(graph);
    sm_tensor arguments[MOST_NODES], *outputs = calloc(info.output_count + 1, sizeof *outputs);
    size_t count = 0;
    for (size_t index = 0; index < info.input_count; index++, count++)
        arguments[count] =
            make_argument(device, node_of(graph, sm_graph_input(graph, index)), count);
    for (size_t index = 0; index < info.scalar_count; index++, count++)
        arguments[count] =
            make_argument(device, node_of(graph, sm_graph_scalar(graph, index)), count);
    FUZZ_REQUIRE(outputs);
    sm_tensor watched[MOST_NODES];
    size_t watched_count = 0;
    for (size_t index = 0; index < count; index++)
        if (smi_dtype_in(sm_dtype_of(arguments[index]), SMI_FLOAT))
            watched[watched_count++] = sm_watch(arguments[index]);
    FUZZ_REQUIRE(sm_graph_apply(graph, device, count, arguments, info.output_count, outputs) ==
                 SM_OK);
    differentiate(SMI_MIN(info.output_count, 4), outputs, watched_count, watched);
    FUZZ_REQUIRE(sm_sync_tensors(info.output_count, outputs) == SM_OK);
    uint64_t digest = 0;
    for (size_t index = 0; index < info.output_count; index++) {
        size_t bytes;
        uint8_t *data = fuzz_read(outputs[index], &bytes);
        digest = digest * 3 + fuzz_digest(sm_dtype_of(outputs[index]), data, bytes);
        free(data);
    }
    free(outputs);
    FUZZ_REQUIRE(sm_mark_step(device) == SM_OK);
    return digest;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static sm_device *cpu, *ref;
    cpu = cpu ? cpu : fuzz_open("cpu");
    ref = ref ? ref : fuzz_open("ref");
    sm_graph *graph;
    sm_status status = sm_graph_from_text((const char *)data, size, &graph);
    if (status != SM_OK) {
        fuzz_require_refusal(status, ", column ");
        FUZZ_REQUIRE(!graph);
        return 0;
    }
    char *text;
    require_round_trip(graph);
    require_difference(graph);
    require_text(sm_graph_to_dot(graph, SM_GROUP_BY_SCOPE, &text), &text);
    survey found = {0};
    look_over(graph, &found);
    if (found.node_count <= MOST_COMPILED_NODES) {
        require_text(sm_graph_to_stablehlo(graph, &text), &text);
        bool on_both = compiles(cpu, graph);
        on_both = compiles(ref, graph) && on_both;
        if (found.node_count <= MOST_NODES && !found.has_large_value && !found.has_custom_op) {
            FUZZ_REQUIRE(on_both);
            uint64_t on_cpu = run(cpu, graph), on_ref = run(ref, graph);
            FUZZ_REQUIRE(on_cpu == on_ref || found.is_inexact);
        }
    }
    sm_graph_release(graph);
    return 0;
}
