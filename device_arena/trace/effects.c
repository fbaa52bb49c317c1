/* A device's list of effects that no cut has taken. */
#include "device_arena/trace/effects.h"

#include <string.h>

size_t smi_effects_reached(const smi_effects *effects, const smi_flattener *flattener) {
    size_t count = effects->count;
    while (count > 0 && effects->items[count - 1]->visit != flattener->visit)
        count--;
    return count;
}

void smi_effects_drop_taken(smi_effects *effects, smi_node_pool *nodes) {
    size_t taken = 0;
    while (taken < effects->count && effects->items[taken]->value)
        smi_node_release(nodes, effects->items[taken++]);
    effects->count -= taken;
    if (taken > 0)
        memmove(effects->items, effects->items + taken, effects->count * sizeof(smi_node *));
}

void smi_effects_drop_all(smi_effects *effects, smi_node_pool *nodes) {
    for (size_t i = 0; i < effects->count; i++)
        smi_node_release(nodes, effects->items[i]);
    smi_vector_free(effects);
}
