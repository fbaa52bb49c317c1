/* Reading and changing a device's settings, and enforcing strict mode. */
#include "device_arena/settings.h"

#include "base/environment.h"
#include "base/limits.h"
#include "base/sized.h"
#include "device_arena/cache.h"
#include "device_arena/explain.h"
#include "device_arena/growth.h"

#include <inttypes.h>

sm_status smi_settings_open(sm_device *device) {
    int64_t speculates = 1, explains = 0, nodes = SMI_MAX_UNMARKED_NODES;
    SMI_TRY(smi_environment_integer("STEPMARK_SPECULATE", 0, 1, &speculates));
    SMI_TRY(smi_environment_integer("STEPMARK_EXPLAIN", 0, 1, &explains));
    SMI_TRY(smi_environment_integer("STEPMARK_MAX_UNMARKED_NODES", 1, SMI_MAX_GRAPH_NODES, &nodes));
    device->settings = (smi_settings){
        .speculates = speculates != 0, .explains = explains != 0, .max_unmarked_nodes = nodes};
    smi_growth_open(device);
    return SM_OK;
}

sm_status sm_set_speculation(sm_device *device, bool enabled) {
    SMI_TRY(smi_report("set_speculation", smi_device_lock(device)));
    device->settings.speculates = enabled;
    smi_device_unlock(device);
    return SM_OK;
}

sm_status sm_set_sync_callback(sm_device *device, sm_sync_callback callback, void *user) {
    SMI_TRY(smi_report("set_sync_callback", smi_device_lock(device)));
    device->settings.sync_callback = callback;
    device->settings.sync_context = user;
    smi_device_unlock(device);
    return SM_OK;
}

sm_status sm_set_strict(sm_device *device, const sm_strict_options *options) {
    sm_strict_options strict;
    SMI_TRY(smi_report("set_strict", smi_sized_read(&strict, sizeof strict, options, "options")));
    SMI_TRY(smi_report("set_strict", smi_device_lock(device)));
    device->settings.strict = strict;
    device->cache->counted.count = 0;
    for (smi_cache_entry *entry = device->cache->by_use; entry; entry = entry->next)
        entry->counted = false;
    smi_device_unlock(device);
    return SM_OK;
}

sm_status smi_strict_check_read(const sm_device *device, size_t count, smi_node *const *nodes) {
    for (size_t i = 0; device->settings.strict.forbid_early_reads && i < count; i++) {
        const smi_node *node = smi_node_resolve(nodes[i]);
        if (!node->value)
            return smi_fail(
                SM_ERROR_STATE,
                "strict mode forbids this early read of %s (%s), which would split step "
                "%" PRIu64 "; keep the tensor, and read it after the mark",
                smi_type_name(smi_node_type(node)).text, smi_ops[node->op].name, device->step);
    }
    return SM_OK;
}

sm_status smi_strict_check_graph(const sm_device *device, sm_hash hash, const sm_graph *trace) {
    size_t most = device->settings.strict.max_graphs;
    if (most == 0 || device->cache->counted.count < most || smi_cache_has_counted(device, hash))
        return SM_OK;
    smi_text text = {0};
    char *difference;
    smi_explain_difference(device, &text, hash, trace);
    SMI_TRY(smi_text_finish(&text, &difference));
    smi_error_set("strict mode's limit of distinct graphs is %zu, and this is one more: %s", most,
                  difference);
    smi_free(difference);
    return SM_ERROR_LIMIT;
}
