/* Assigns registers in one scan over the steps, reusing the one that died last, since that is the
 * most likely to be in the cache. */
#include "lower/cpu/tile/program.h"

#define NONE UINT32_MAX

typedef struct {
    uint32_t section; /* in which it is defined */
    uint32_t last_use, home, place;
    uint32_t next; /* among those that die at one step, and then among the free */
} lifetime;

typedef struct {
    smi_tile_program *program;
    const smi_tile_value *values;
    lifetime *lives;
    uint32_t *dying;                        /* for each step, the head of a list of values */
    uint32_t dead[2][sizeof(uint64_t) + 1]; /* values with a free register, by kind and size */
} allocator;

/* A value from outside a loop must last for all of that loop's rounds. */
static void note_use(allocator *self, uint32_t value, uint32_t section, uint32_t step) {
    const smi_tile_program *program = self->program;
    lifetime *life = &self->lives[value];
    if (life->section == NONE)
        life->section = section;
    if (life->section == SMI_UNIFORM_SECTION && section != SMI_UNIFORM_SECTION)
        step = (uint32_t)program->steps.count;
    else if (life->section != section)
        step = program->sections.items[section + 1];
    life->last_use = SMI_MAX(life->last_use, step);
}

static void find_lifetimes(allocator *self, size_t count) {
    const smi_tile_program *program = self->program;
    for (size_t value = 0; value < count; value++)
        self->lives[value] = (lifetime){.section = NONE, .home = NONE};
    uint32_t section = 0;
    for (uint32_t index = 0; index < program->steps.count; index++) {
        while (index >= program->sections.items[section + 1])
            section++;
        const smi_operands *operands = &program->steps.items[index].operands;
        note_use(self, operands->result, section, index);
        for (int source = 0; source < 3; source++)
            note_use(self, operands->sources[source], section, index);
    }
    memset(self->dying, 0xFF, (program->steps.count + 1) * sizeof *self->dying);
    for (uint32_t value = 0; value < count; value++) {
        self->lives[value].next = self->dying[self->lives[value].last_use];
        self->dying[self->lives[value].last_use] = value;
    }
}

static bool take_register(allocator *self, uint32_t value) {
    smi_tile_value what = self->values[value];
    lifetime *life = &self->lives[value];
    if (life->home != NONE || what.is_in_memory)
        return true;
    uint32_t *dead = &self->dead[what.uniform][what.size];
    if (*dead != NONE) {
        life->home = self->lives[*dead].home;
        *dead = self->lives[*dead].next;
        return true;
    }
    smi_tile_program *program = self->program;
    size_t elements = what.uniform ? SMI_GROUP : (size_t)smi_tile_capacity(program);
    life->home = (uint32_t)program->registers.count;
    return smi_vector_push(&program->registers, smi_tile_reserve(program, elements * what.size));
}

static void release_registers(allocator *self, uint32_t step) {
    for (uint32_t value = self->dying[step], next; value != NONE; value = next) {
        next = self->lives[value].next;
        if (self->lives[value].home == NONE)
            continue;
        uint32_t *dead = &self->dead[self->values[value].uniform][self->values[value].size];
        self->lives[value].next = *dead;
        *dead = value;
    }
}

static bool take_registers(allocator *self) {
    memset(self->dead, 0xFF, sizeof self->dead);
    for (uint32_t index = 0; index < self->program->steps.count; index++) {
        const smi_step *step = &self->program->steps.items[index];
        bool may_overwrite = step->kind == SMI_STEP_COMPUTE;
        if (may_overwrite)
            release_registers(self, index);
        if (!take_register(self, step->operands.result))
            return false;
        if (!may_overwrite)
            release_registers(self, index);
    }
    return true;
}

static void rewrite(allocator *self, size_t count) {
    smi_tile_program *program = self->program;
    lifetime *lives = self->lives;
    uint32_t places = (uint32_t)program->registers.count;
    for (size_t value = 0; value < count; value++)
        lives[value].place = self->values[value].is_indirect ? places++ : lives[value].home;
    program->table = smi_tile_reserve(program, places * sizeof(char *));
    for (size_t index = 0; index < program->steps.count; index++) {
        smi_step *step = &program->steps.items[index];
        step->home = lives[step->operands.result].home;
        step->operands.result = lives[step->operands.result].place;
        for (int source = 0; source < 3; source++)
            step->operands.sources[source] = lives[step->operands.sources[source]].place;
        if (step->kind == SMI_STEP_FOLD)
            program->reductions.items[step->argument].result = step->operands.result;
    }
}

sm_status smi_tile_assign_places(smi_tile_program *program, const smi_tile_value *values,
                                 size_t count) {
    allocator self = {.program = program,
                      .values = values,
                      .lives = smi_allocate(count, sizeof(lifetime)),
                      .dying = smi_allocate(program->steps.count + 1, sizeof(uint32_t))};
    bool done = self.lives && self.dying;
    if (done) {
        find_lifetimes(&self, count);
        done = take_registers(&self);
    }
    if (done)
        rewrite(&self, count);
    smi_free(self.lives);
    smi_free(self.dying);
    return done ? SM_OK : SM_ERROR_MEMORY;
}
