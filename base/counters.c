/* The names of the counters. */
#include "base/counters.h"

#include <stepmark/device.h>
#include <string.h>

#define X(id, name) name,
static const char *const names[] = {SMI_COUNTERS(X)};
#undef X

smi_counter smi_counter_find(const char *name) {
    int counter = 0;
    while (counter < SMI_COUNTER_COUNT && strcmp(name, names[counter]) != 0)
        counter++;
    return (smi_counter)counter;
}

const char *sm_counter_name(size_t index) {
    return index < SMI_COUNTER_COUNT ? names[index] : NULL;
}
