/* Where a node came from: its name scope, source location and user metadata. An origin is immutable
 * and counted, so all nodes traced at one place share one, and any thread may release it. */
#ifndef SMI_IR_ORIGIN_H
#define SMI_IR_ORIGIN_H

#include <stdatomic.h>
#include <stepmark/core.h>

typedef struct smi_metadata {
    atomic_size_t references;
    void *pointer;
    sm_destructor destructor;
    struct smi_metadata *next_dead;
    char key[];
} smi_metadata;

typedef struct {
    atomic_size_t references;
    const char *scope; /* "" if none */
    const char *file;  /* "" if none */
    int line;
    const char *call; /* of a node that takes indices: the public op that made it; or NULL */
    size_t slot_count;
    smi_metadata *slots[];
} smi_origin;

/* NULL stands for an origin with nothing in it, in every function here. */
sm_status smi_origin_create(const char *scope, const char *file, int line, smi_origin **origin);

static inline smi_origin *smi_origin_retain(smi_origin *origin) {
    if (origin)
        atomic_fetch_add_explicit(&origin->references, 1, memory_order_relaxed);
    return origin;
}

/* Runs no destructor: those wait for this thread's next smi_origin_run_destructors. */
void smi_origin_release(smi_origin *origin);

/* Arrays of origins, each retained. The second ignores NULL. */
sm_status smi_origins_copy(smi_origin *const *origins, size_t count, smi_origin ***copy);
void smi_origins_free(smi_origin **origins, size_t count);

/* With one reference; NULL if memory runs out. Its destructor is put off as an origin's are. */
smi_metadata *smi_metadata_create(const char *key, void *pointer, sm_destructor destructor);
void smi_metadata_release(smi_metadata *metadata);

/* To be called with no lock held. */
void smi_origin_run_destructors(void);

/* Replaces `*origin` by one whose slot `key` holds `pointer`, or is empty if that is NULL. */
sm_status smi_origin_set_metadata(smi_origin **origin, const char *key, void *pointer,
                                  sm_destructor destructor);

/* Replaces `*origin` by one with this `call`, a static string, unless it has one or memory runs
 * out. */
void smi_origin_name_call(smi_origin **origin, const char *call);

void *smi_origin_metadata(const smi_origin *origin, const char *key);

/* Whether the origin has metadata under `key`, which releasing the origin once would destroy. */
bool smi_origin_owns_metadata(const smi_origin *origin, const char *key);

/* Adds the scope and the source location to the message of the failure now on its way out. */
void smi_origin_extend_error(const smi_origin *origin);

#endif
