/* An op call with access to its device, as the public calls of this folder make it. */
#ifndef SMI_DEVICE_ARENA_API_DEVICE_CALL_H
#define SMI_DEVICE_ARENA_API_DEVICE_CALL_H

#include "device_arena/api/call.h"
#include "device_arena/api/lookup.h"

/* Begins a call that makes no node, and so cannot fail for want of an origin. */
static inline smi_builder *smi_call_begin_without_nodes(smi_call *call, const char *name) {
    smi_call_begin(call, name)->status = SM_OK;
    return &call->builder;
}

/* The same for one that is about a device as a whole. False after a failure. */
static inline bool smi_call_begin_on(smi_call *call, const char *name, sm_device *device) {
    smi_call_begin_without_nodes(call, name);
    return smi_call_lock(call, device);
}

/* The same for one that gives a text. */
static inline bool smi_call_begin_text(smi_call *call, const char *name, sm_device *device,
                                       char **text) {
    if (text)
        *text = NULL;
    if (smi_call_begin_on(call, name, device) && !text)
        smi_build_fail(&call->builder, SM_ERROR_ARGUMENT, "the result pointer is NULL");
    return call->builder.status == SM_OK;
}

/* An alias of a value, with a summary in place of its history; NULL after a failure. */
static inline smi_node *smi_call_sever(smi_call *call, smi_node *value, smi_summary *summary) {
    smi_builder *builder = &call->builder;
    smi_node *alias = smi_summary_node(builder->pool, summary, value);
    if (!smi_build_try(builder, alias ? SM_OK : SM_ERROR_MEMORY))
        return NULL;
    alias->next = builder->made;
    builder->made = alias;
    return alias;
}

#endif
