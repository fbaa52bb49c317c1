/* Finds where the elements of a view lie in the stored value beneath it. */
#ifndef SMI_LOWER_COMPILER_FUSION_VIEWS_H
#define SMI_LOWER_COMPILER_FUSION_VIEWS_H

#include "lower/compiler/fusion/traits.h"
#include "lower/plan/window.h"

/* Looks through as many views as strides can express, but no boundary. Returns the node beneath
 * them, and sets `map` to where the elements of `position` lie in it. */
uint32_t smi_look_through_views(const smi_graph *graph, const smi_traits *traits, uint32_t position,
                                smi_map *map);

/* Where the elements of a value lie. */
typedef struct {
    uint32_t stored; /* the node whose buffer holds them */
    smi_map map;     /* from each element to its position in that buffer, or in the window */
    /* The dynamic slice or update whose window they lie in, or SMI_NO_NODE if there is none. */
    uint32_t window_node;
    /* Its arguments are not set yet: a start that lies in a buffer has that buffer's node as its
     * `number`. Scalars and nodes still have their numbers in the graph. */
    smi_window window;
} smi_location;

/* The location of a dynamic slice in its source, or of a dynamic update in its result. */
void smi_locate_window(const smi_graph *graph, const smi_traits *traits, uint32_t position,
                       smi_location *location);

/* The location from which a contraction or an opaque kernel reads one of its operands. */
void smi_locate_operand(const smi_graph *graph, const smi_traits *traits,
                        const smi_graph_node *node, uint32_t operand, smi_location *location);

#endif
