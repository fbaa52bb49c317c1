/* Arrays: elements in device memory, which may lie in one of the kernel's windows. */
#ifndef SMI_LOWER_VULKAN_SPIRV_ARRAY_H
#define SMI_LOWER_VULKAN_SPIRV_ARRAY_H

#include "lower/plan/window.h"
#include "lower/vulkan/spirv/shader.h"

typedef struct {
    smi_parameter start; /* in a window, its `value` counts from the window's lowest element */
    sm_dtype dtype;
    uint32_t window;
} smi_array;

/* Works out where a kernel's windows lie, and reports those that are out of range. It comes before
 * any use of an array in one of them. */
void smi_shader_place_windows(smi_shader *shader, uint32_t count, const smi_window *windows);

/* The array that starts `count` elements further on. */
smi_array smi_array_advance(smi_array array, int64_t count);

smi_term smi_array_load(smi_array array, smi_term index);
void smi_array_store(smi_array array, smi_term index, smi_term value);

/* `width` is 1, or SMI_QUAD for elements of four bytes that start on a multiple of sixteen. In a
 * window that is counted from the window's lowest element, however the window itself is aligned. */
void smi_array_load_run(smi_array array, smi_term index, int width, smi_term *values);
void smi_array_store_run(smi_array array, smi_term index, int width, const smi_term *values);

#endif
