/* Aliases that change how a gradient flows: stops, the library's own rules, and users' rules.
 *
 * Such an alias has the value of its first operand, but no gradient goes that way. A rule passes it
 * to the other operands instead. They are ordinary nodes, so that what a rule builds can be
 * differentiated again.
 */
#ifndef SMI_IR_GRADIENT_RULE_H
#define SMI_IR_GRADIENT_RULE_H

#include "ir/node.h"
#include "ir/rules.h"

#include <stepmark/gradient.h>

/* A composition brings a rule of its own where the derived one would be slower or less stable.
 * Graph text stores the name, so neither it nor the meaning of the operands ever changes.
 *   id, name, whether it has a saved operand */
#define SMI_NAMED_RULES(X)                                                                         \
    X(RELU, relu, false)                                                                           \
    X(SIGMOID, sigmoid, false)                                                                     \
    /* These three are the input times a gate, which is saved. */                                  \
    X(SILU, silu, true)                                                                            \
    X(GELU, gelu, true)                                                                            \
    X(GELU_TANH, gelu_tanh, true)                                                                  \
    X(SOFTMAX, softmax, false)                                                                     \
    X(LOG_SOFTMAX, log_softmax, false)                                                             \
    /* Norms save the reciprocal of the deviation. */                                              \
    X(CENTERED_NORM, centered_norm, true)                                                          \
    X(UNCENTERED_NORM, uncentered_norm, true)                                                      \
    /* Its input is the windows, as [N, OH, KH, OW, KW, C]. If they are padded, it saves which     \
     * places are not, as bools with N and C of 1. */                                              \
    X(MAX_POOL, max_pool, false)

typedef enum {
    SMI_GRADIENT_STOP,
    SMI_GRADIENT_CUSTOM, /* a user's rule */
    SMI_GRADIENT_LOST,   /* a rule that needs data which its graph does not have */
#define X(id, ...) SMI_GRADIENT_##id,
    SMI_NAMED_RULES(X)
#undef X
        SMI_GRADIENT_END
} smi_gradient_kind;

enum { SMI_RULE_VALUE, SMI_RULE_INPUT, SMI_RULE_SAVED };    /* operands */
enum { SMI_RULE_KIND, SMI_RULE_AXES, SMI_RULE_ATTRIBUTES }; /* attributes */

enum { SMI_POOL_RANK = 6, SMI_POOL_ROW_AXIS = 2, SMI_POOL_COLUMN_AXIS = 4 };

static inline bool smi_gradient_is_named(smi_gradient_kind kind) {
    return kind > SMI_GRADIENT_LOST;
}

/* As graph text writes it. */
const char *smi_gradient_name(smi_gradient_kind kind);

static inline bool smi_has_rule(const smi_node *node) {
    return node->op == SMI_OP_ALIAS && node->operand_count > 1;
}

/* Of an alias that changes the gradient. Those that stop it are traced with no attributes. */
static inline smi_gradient_kind smi_gradient_kind_of(const smi_node *alias) {
    return smi_has_rule(alias) && !(alias->flags & SMI_NODE_BARRIER)
               ? (smi_gradient_kind)smi_node_attributes(alias)[SMI_RULE_KIND]
               : SMI_GRADIENT_STOP;
}

/* Checks that an alias of this kind has the operands that its rule takes. */
sm_status smi_gradient_check(const smi_signature *use);

/* A user's rule. It can be called while something *holds* it: a traced alias, or a handle that the
 * user has. The last holder to let go ends it, and its context is destroyed. A graph in a cache
 * only *refers* to it, since a context may own a whole step's tensors. */
typedef struct {
    smi_attachment attachment; /* stands for one hold and one reference */
    atomic_size_t references, holds;
    sm_gradient_rule function;
    void *context;
    smi_metadata *owner; /* of the context */
} smi_user_rule;

/* A rule with one hold, one reference and no destructor; NULL if memory runs out. */
smi_user_rule *smi_user_rule_create(sm_gradient_rule function, void *context);

/* Makes a new rule the owner of its context. With a NULL destructor the rule never ends. */
void smi_user_rule_own(smi_user_rule *rule, sm_destructor destructor);

smi_user_rule *smi_user_rule_retain(smi_user_rule *rule);
void smi_user_rule_release(smi_user_rule *rule);

/* Neither does anything to a rule that has ended, and the first then returns false. The destructor
 * waits for smi_origin_run_destructors. */
bool smi_user_rule_hold(smi_user_rule *rule);
void smi_user_rule_let_go(smi_user_rule *rule);

/* The rule of a traced alias, or NULL if it has none to call. */
static inline smi_user_rule *smi_user_rule_of(const smi_node *alias) {
    return alias->attachment_count > 0 ? (smi_user_rule *)smi_node_attachment(alias, 0) : NULL;
}

#endif
