/* Which of a command's results could take the place of which of its operands. */
#ifndef SMI_LOWER_COMPILER_COMMANDS_OVERWRITES_H
#define SMI_LOWER_COMPILER_COMMANDS_OVERWRITES_H

#include "lower/plan/plan.h"

/* Two arguments of equal size. The command is right even if they are one buffer. */
typedef struct {
    uint32_t read, written;
} smi_overwrite;

/* Zeroed at first; it keeps its memory from one command to the next. */
typedef struct {
    SMI_VECTOR(smi_overwrite) pairs;
    SMI_VECTOR(const smi_instruction *) loads;
    SMI_VECTOR(bool) spreads;
} smi_overwrites;

/* Replaces `found->pairs`. A very wide kernel has only its first pairs listed. */
sm_status smi_overwrites_find(const smi_plan *plan, const smi_command *command,
                              smi_overwrites *found);
void smi_overwrites_free(smi_overwrites *found);

#endif
