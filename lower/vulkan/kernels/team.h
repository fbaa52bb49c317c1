/* Teams: threads of one workgroup that fold their values into one. */
#ifndef SMI_LOWER_VULKAN_KERNELS_TEAM_H
#define SMI_LOWER_VULKAN_KERNELS_TEAM_H

#include "lower/vulkan/kernels/recipe.h"

typedef struct {
    int lanes;                 /* threads in a team */
    int count;                 /* teams in a group */
    int spacing;               /* between the thread numbers of a team's lanes */
    smi_term lane, number;     /* this thread's place in its team, and that team's in the group */
    smi_variable exchanges[4]; /* shared arrays, for each type of register that has been folded */
} smi_team;

/* Divides the group into teams of `lanes`, a power of two. If `adjacent`, a team is a run of
 * threads; otherwise neighbours are in different teams. This comes first in a shader. */
smi_team smi_team_form(smi_shader *shader, int lanes, bool adjacent);

/* Gives every lane the fold of all lanes' values, in a balanced tree that depends on nothing but
 * their number. The whole group must take part. */
smi_term smi_team_fold(smi_team *team, smi_op combiner, smi_term value);

#endif
