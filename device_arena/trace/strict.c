/* The checks of strict mode. */
#include "device_arena/trace/strict.h"

#include "base/error.h"
#include "device_arena/trace/explain.h"

#include <inttypes.h>

sm_status smi_strict_check_read(const smi_strict *strict, uint64_t step, size_t count,
                                smi_node *const *nodes) {
    for (size_t i = 0; strict->options.forbid_early_reads && i < count; i++) {
        const smi_node *node = smi_node_resolve(nodes[i]);
        if (!node->value)
            return smi_fail(
                SM_ERROR_STATE,
                "strict mode forbids this early read of %s (%s), which would split step "
                "%" PRIu64 "; keep the tensor, and read it after the mark",
                smi_type_name(smi_node_type(node)).text, smi_ops[node->op].name, step);
    }
    return SM_OK;
}

static bool is_one_more(const smi_strict *strict, sm_hash hash) {
    for (size_t i = 0; i < strict->graphs.count; i++)
        if (smi_same_hash(strict->graphs.items[i], hash))
            return false;
    return strict->options.max_graphs > 0;
}

void smi_strict_count_graph(smi_strict *strict, sm_hash hash) {
    if (is_one_more(strict, hash))
        strict->graphs.items[strict->graphs.count++] = hash;
}

sm_status smi_strict_check_graph(smi_strict *strict, const smi_cache *cache, sm_hash hash,
                                 const sm_graph *graph) {
    size_t most = strict->options.max_graphs;
    if (!is_one_more(strict, hash))
        return SM_OK;
    if (strict->graphs.count < most)
        return smi_vector_reserve(&strict->graphs, 1) ? SM_OK : SM_ERROR_MEMORY;
    smi_text text = {0};
    char *difference;
    smi_explain_difference(cache, &text, hash, graph);
    SMI_TRY(smi_text_finish(&text, &difference));
    smi_error_set("strict mode's limit of distinct graphs is %zu, and this is one more: %s", most,
                  difference);
    smi_free(difference);
    return SM_ERROR_LIMIT;
}
