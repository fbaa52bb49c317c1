/* A device's list of effects that no cut has taken. */
#include "device_arena/effects.h"

#include <string.h>

sm_status smi_effects_reserve(sm_device *device, size_t count) {
    return count == 0 || smi_vector_reserve(&device->effects, count) ? SM_OK : SM_ERROR_MEMORY;
}

void smi_effects_add(sm_device *device, smi_node *node) {
    device->effects.items[device->effects.count++] = smi_node_retain(node);
}

size_t smi_effects_reached(const sm_device *device) {
    size_t count = device->effects.count;
    while (count > 0 && device->effects.items[count - 1]->visit != device->flattener.visit)
        count--;
    return count;
}

void smi_effects_drop_cut(sm_device *device) {
    smi_node **effects = device->effects.items;
    size_t taken = 0;
    while (taken < device->effects.count && effects[taken]->value)
        smi_node_release(&device->nodes, effects[taken++]);
    device->effects.count -= taken;
    if (taken > 0)
        memmove(effects, effects + taken, device->effects.count * sizeof(smi_node *));
}

void smi_effects_drop_all(sm_device *device) {
    for (size_t i = 0; i < device->effects.count; i++)
        smi_node_release(&device->nodes, device->effects.items[i]);
    smi_vector_free(&device->effects);
}
