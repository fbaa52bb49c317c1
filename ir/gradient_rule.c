/* What each kind of gradient alias must look like, and the life of users' rules. */
#include "ir/gradient_rule.h"

#include "base/error.h"
#include "base/memory.h"

static const struct {
    const char *name;
    bool saves;
} kinds[SMI_GRADIENT_END] = {
#define X(id, name, saves) [SMI_GRADIENT_##id] = {#name, saves},
    X(STOP, stop, false) X(CUSTOM, custom, false) X(LOST, lost, false) SMI_NAMED_RULES(X)
#undef X
};

const char *smi_gradient_name(smi_gradient_kind kind) {
    return kinds[kind].name;
}

/* Whether `reduced` is `whole`, but with length 1 along some axes. */
static bool is_reduction_of(smi_type reduced, smi_type whole, smi_axes axes) {
    if (reduced.dtype != whole.dtype || reduced.rank != whole.rank)
        return false;
    for (int axis = 0; axis < whole.rank; axis++)
        if (reduced.dims[axis] != (smi_axes_has(axes, axis) ? 1 : whole.dims[axis]))
            return false;
    return true;
}

static bool fits_max_pool(const smi_signature *use, smi_type windows, smi_axes axes) {
    smi_type mask = {SM_BOOL, windows.rank, windows.dims};
    return windows.rank == SMI_POOL_RANK &&
           axes == (1U << SMI_POOL_ROW_AXIS | 1U << SMI_POOL_COLUMN_AXIS) &&
           is_reduction_of(use->result, windows, axes) &&
           (use->operand_count == SMI_RULE_SAVED ||
            is_reduction_of(use->operands[SMI_RULE_SAVED], mask, 1U | 1U << (SMI_POOL_RANK - 1)));
}

static bool fits_named(const smi_signature *use, smi_gradient_kind kind) {
    bool saves = use->operand_count == SMI_RULE_SAVED + 1;
    if (!saves && use->operand_count != SMI_RULE_SAVED)
        return false;
    smi_type input = use->operands[SMI_RULE_INPUT];
    int64_t axes = use->attributes[SMI_RULE_AXES];
    if (axes < 0 || axes >= 1 << input.rank)
        return false;
    if (kind == SMI_GRADIENT_MAX_POOL)
        return fits_max_pool(use, input, (smi_axes)axes);
    return saves == kinds[kind].saves && smi_same_type(use->result, input) &&
           (!saves || is_reduction_of(use->operands[SMI_RULE_SAVED], input, (smi_axes)axes));
}

sm_status smi_gradient_check(const smi_signature *use) {
    smi_gradient_kind kind = (smi_gradient_kind)use->attributes[SMI_RULE_KIND];
    SMI_TRY(smi_dtype_require(use->result.dtype, SMI_FLOAT));
    bool fits = smi_gradient_is_named(kind)
                    ? fits_named(use, kind)
                    : (kind == SMI_GRADIENT_STOP) == (use->operand_count == 1);
    return fits ? SM_OK
                : smi_fail(SM_ERROR_ARGUMENT,
                           "the operands or axes do not fit the rule \"%s\" of %s",
                           kinds[kind].name, smi_type_name(use->result).text);
}

static void detach(smi_attachment *attachment) {
    smi_user_rule_let_go((smi_user_rule *)attachment);
    smi_user_rule_release((smi_user_rule *)attachment);
}

smi_user_rule *smi_user_rule_create(sm_gradient_rule function, void *context) {
    smi_user_rule *rule = smi_allocate(1, sizeof *rule);
    smi_metadata *owner = rule ? smi_metadata_create("", context, NULL) : NULL;
    if (!owner) {
        smi_free(rule);
        return NULL;
    }
    *rule = (smi_user_rule){{detach}, 1, 1, function, context, owner};
    return rule;
}

void smi_user_rule_own(smi_user_rule *rule, sm_destructor destructor) {
    rule->owner->destructor = destructor;
    if (!destructor)
        rule->holds++;
}

smi_user_rule *smi_user_rule_retain(smi_user_rule *rule) {
    atomic_fetch_add_explicit(&rule->references, 1, memory_order_relaxed);
    return rule;
}

void smi_user_rule_release(smi_user_rule *rule) {
    if (atomic_fetch_sub(&rule->references, 1) != 1)
        return;
    if (rule->holds > 0) /* one that never ends, and has no destructor to wait for */
        smi_free(rule->owner);
    smi_free(rule);
}

bool smi_user_rule_hold(smi_user_rule *rule) {
    size_t holds = rule->holds;
    while (holds > 0 && !atomic_compare_exchange_weak(&rule->holds, &holds, holds + 1))
        continue;
    return holds > 0;
}

void smi_user_rule_let_go(smi_user_rule *rule) {
    /* An ended rule stays ended, so a caller that finds any hold has one of its own among them. */
    if (rule->holds > 0 && atomic_fetch_sub(&rule->holds, 1) == 1)
        smi_metadata_release(rule->owner);
}
