/* What a gradient rule sees: one node, the gradient of its value, and a way to pass gradients on.
 */
#ifndef SMI_TENSOR_GRADIENT_BACKWARD_H
#define SMI_TENSOR_GRADIENT_BACKWARD_H

#include "ir/build.h"
#include "ir/gradient_rule.h"

typedef struct {
    smi_builder *builder;
    smi_node *node;
    smi_node *gradient; /* of the node's type; a tuple's rule uses smi_backward_result instead */
    struct smi_tape *tape;
} smi_backward;

/* The gradient of one result of a tuple, or NULL if none has reached that result. */
smi_node *smi_backward_result(const smi_backward *backward, uint32_t index);

/* The rule of a result: its tuple's rule is to run, once all of the results have their gradients.
 */
void smi_backward_pass_to_tuple(const smi_backward *backward);

/* Whether an operand leads to a requested input. */
bool smi_backward_wants(const smi_backward *backward, size_t operand);

/* Adds to a wanted operand's gradient. `gradient` has the operand's shape, and any float dtype. */
void smi_backward_pass(const smi_backward *backward, size_t operand, smi_node *gradient);

/* The rule of a slice or a gather: adds to the part of the first operand's gradient that it read.
 */
void smi_backward_pass_part(const smi_backward *backward);

/* Where the rules of scatters keep the integer table that the last of them used, or NULL. */
smi_node **smi_backward_position_table(const smi_backward *backward);

/* Builds and passes `gradient` only if the operand is wanted. */
#define SMI_PASS(backward, operand, gradient)                                                      \
    (smi_backward_wants(backward, operand) ? smi_backward_pass(backward, operand, gradient)        \
                                           : (void)0)

/* The rule of each primitive. */
void smi_backward_primitive(const smi_backward *backward);

/* Whether the node is a composite that has no rule of its own. */
bool smi_backward_needs_decomposition(const smi_backward *backward);

/* The part of smi_backward_primitive for the ops of class SMI_CLASS_ELEMENTWISE. */
void smi_backward_elementwise(const smi_backward *backward);

/* Where `x` holds `extreme`, a maximum or minimum taken over it. That is NaN if any element is. */
smi_node *smi_attains(smi_builder *builder, smi_node *x, smi_node *extreme);

/* The rules that compositions bring, each beside its op. It gives the gradient of the input, and
 * mixes elements only along the alias's axes, since masks are carried through it (masks.h). */
#define X(id, name, saves) smi_node *smi_##name##_rule(const smi_backward *backward);
SMI_NAMED_RULES(X)
#undef X

/* `value`, whose gradient the named rule turns into that of `input`. `saved` may be NULL. */
smi_node *smi_with_rule(smi_builder *builder, smi_gradient_kind rule, smi_node *value,
                        smi_node *input, smi_node *saved, smi_axes axes);

static inline smi_node *smi_backward_operand(const smi_backward *backward, size_t operand) {
    return smi_node_operands(backward->node)[operand];
}

static inline smi_axes smi_backward_axes(const smi_backward *backward) {
    return (smi_axes)smi_node_attributes(backward->node)[SMI_RULE_AXES];
}

#endif
