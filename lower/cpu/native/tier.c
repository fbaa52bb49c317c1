/* The background thread, the programs that it watches, and its end at close, exit and fork.
 *
 * `lock` guards the list of programs and what users are told, and is never held for long, so a
 * step that takes it does not wait for a build. The thread holds `working` for a round of its work,
 * which keeps a fork from copying that half done. `life` is held to start and end the tier.
 */
#include "lower/cpu/native/builder.h"

#include "base/environment.h"
#include "base/os.h"
#include "base/process.h"
#include "base/sized.h"

#include <math.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    POLL_NANOSECONDS = 2 * 1000 * 1000,
    IDLE_POLL_NANOSECONDS = 10 * 1000 * 1000,
    NOTICE_GROWTH =
        8, /* a program is looked at again when its runs have grown by one part in this */
};

static struct {
    pthread_mutex_t life, working, lock;
    pthread_cond_t changed;
    int users;
    bool stops_at_exit;
    smi_native_builder *builder; /* NULL if the tier is off */
    smi_native_program *programs, *visited;
    pthread_t thread;
    bool started;
    atomic_bool stopping;
    sem_t wake;
    uint64_t waits_asked, waits_served;
    sm_native_info info;
} tier = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER,
          PTHREAD_COND_INITIALIZER};

static void lock(void) {
    pthread_mutex_lock(&tier.lock);
}

static void unlock(void) {
    pthread_mutex_unlock(&tier.lock);
}

/* ---- The background thread ---- */

/* Called with the lock, which it lets go while it is in a program. */
static void visit_programs(bool all, bool eager) {
    for (smi_native_program *program = tier.programs; program; program = program->next) {
        int64_t runs = atomic_load(&program->runs);
        if (runs == 0 || !(atomic_exchange(&program->noticed, false) || all))
            continue;
        tier.visited = program;
        unlock();
        for (size_t index = 0; index < program->sites.count && !program->leaving; index++)
            smi_native_builder_visit(tier.builder, program->sites.items[index], runs, eager);
        lock();
        tier.visited = NULL;
        pthread_cond_broadcast(&tier.changed);
    }
}

static void rest(void) {
    if (tier.builder->batch.count == 0) {
        sem_wait(&tier.wake);
        return;
    }
    int64_t pause = tier.builder->job.idle ? IDLE_POLL_NANOSECONDS : POLL_NANOSECONDS;
    smi_os_semaphore_wait_until(&tier.wake, smi_os_now() + pause);
}

static void *work(void *unused) {
    uint64_t waits_seen = 0;
    for (bool ended = false; !tier.stopping;) {
        pthread_mutex_lock(&tier.working);
        lock();
        bool eager = waits_seen < tier.waits_asked && tier.waits_served < tier.waits_asked;
        waits_seen = tier.waits_asked;
        visit_programs(eager || ended, eager);
        unlock();
        ended = smi_native_builder_advance(tier.builder);
        lock();
        tier.info = tier.builder->info;
        if (!ended && tier.builder->batch.count == 0)
            tier.waits_served = waits_seen;
        pthread_cond_broadcast(&tier.changed);
        unlock();
        pthread_mutex_unlock(&tier.working);
        if (!ended)
            rest();
    }
    pthread_mutex_lock(&tier.working);
    smi_native_builder_cancel(tier.builder);
    pthread_mutex_unlock(&tier.working);
    return unused;
}

/* Called with the lock. */
static bool wake_thread(void) {
    if (!tier.builder || tier.stopping)
        return false;
    if (!tier.started) {
        sem_init(&tier.wake, 0, 0);
        tier.started = smi_os_thread_start(&tier.thread, work, NULL);
    }
    sem_post(&tier.wake);
    return tier.started;
}

/* Called with `life`. */
static void stop_thread(void) {
    lock();
    bool started = tier.started;
    tier.stopping = true;
    tier.started = false;
    tier.waits_served = tier.waits_asked;
    pthread_cond_broadcast(&tier.changed);
    unlock();
    if (started) {
        sem_post(&tier.wake);
        pthread_join(tier.thread, NULL);
    }
}

/* ---- Start and end ---- */

/* Kernels stay loaded, since other threads may still be running them. */
static void stop_at_exit(void) {
    pthread_mutex_lock(&tier.life);
    stop_thread();
    pthread_mutex_unlock(&tier.life);
}

static void before_fork(void) {
    pthread_mutex_lock(&tier.life);
    pthread_mutex_lock(&tier.working);
    lock();
}

static void after_fork(void) {
    unlock();
    pthread_mutex_unlock(&tier.working);
    pthread_mutex_unlock(&tier.life);
}

/* A child keeps the kernels, and starts a thread of its own if it has use for one. */
static void after_fork_in_child(void) {
    tier.started = false;
    tier.waits_served = tier.waits_asked;
    pthread_cond_init(&tier.changed, NULL);
    if (tier.builder)
        smi_native_builder_disown(tier.builder);
    after_fork();
}

SMI_ON_LOAD static void handle_forks(void) {
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

static void free_builder(smi_native_builder *builder) {
    if (builder)
        smi_native_builder_free(builder);
    smi_free(builder);
}

static const char *reason_to_stay_off(void) {
    const char *name = smi_environment_string("STEPMARK_CC");
    if (name && strcmp(name, "off") == 0)
        return "STEPMARK_CC is off";
    return smi_os_is_privileged() ? "the process has more privileges than its user" : NULL;
}

static sm_status open_tier(void) {
    const char *reason = reason_to_stay_off();
    smi_native_builder *builder = reason ? NULL : smi_allocate_zeroed(1, sizeof *builder);
    sm_status status = reason    ? SM_OK
                       : builder ? smi_native_builder_configure(builder)
                                 : SM_ERROR_MEMORY;
    if (status == SM_OK && !tier.stops_at_exit && atexit(stop_at_exit) != 0)
        status = smi_fail_memory();
    if (status != SM_OK) {
        free_builder(builder);
        return status;
    }
    tier.stops_at_exit = true;
    lock();
    tier.builder = builder;
    tier.stopping = false;
    snprintf(tier.info.reason, sizeof tier.info.reason, "%s", reason ? reason : "");
    unlock();
    return SM_OK;
}

sm_status smi_native_acquire(void) {
    pthread_mutex_lock(&tier.life);
    sm_status status = tier.users > 0 ? SM_OK : open_tier();
    tier.users += status == SM_OK;
    pthread_mutex_unlock(&tier.life);
    return status;
}

void smi_native_release(void) {
    pthread_mutex_lock(&tier.life);
    if (--tier.users == 0) {
        stop_thread();
        lock();
        smi_native_builder *builder = tier.builder;
        tier.builder = NULL;
        tier.info = (sm_native_info){0};
        unlock();
        free_builder(builder);
    }
    pthread_mutex_unlock(&tier.life);
}

/* ---- Programs ---- */

bool smi_native_add_site(smi_native_program *program, smi_native_site *site, int64_t commands) {
    site->commands = commands;
    site->run_seconds *= (double)commands;
    return smi_vector_push(&program->sites, site);
}

void smi_native_register(smi_native_program *program) {
    double longest = 0;
    for (size_t index = 0; index < program->sites.count; index++)
        longest = SMI_MAX(longest, program->sites.items[index]->run_seconds);
    program->next_notice =
        longest > 0 ? (int64_t)ceil(SMI_NATIVE_NOTICED_SECONDS / longest) : INT64_MAX;
    lock();
    DL_APPEND(tier.programs, program);
    unlock();
}

void smi_native_unregister(smi_native_program *program) {
    program->leaving = true;
    lock();
    while (tier.visited == program)
        pthread_cond_wait(&tier.changed, &tier.lock);
    if (program->prev)
        DL_DELETE(tier.programs, program);
    unlock();
    smi_vector_free(&program->sites);
}

int64_t smi_native_count_run(smi_native_program *program) {
    int64_t native = 0, runs = atomic_fetch_add(&program->runs, 1) + 1;
    bool is_complete = true;
    for (size_t index = 0; index < program->sites.count; index++) {
        const smi_native_site *site = program->sites.items[index];
        if (smi_native_site_entry(site))
            native += site->commands;
        else
            is_complete = false;
    }
    if (runs >= program->next_notice && !is_complete && pthread_mutex_trylock(&tier.lock) == 0) {
        program->next_notice = runs + 1 + runs / NOTICE_GROWTH;
        program->noticed = true;
        wake_thread();
        unlock();
    }
    return native;
}

/* ---- The public calls ---- */

sm_status sm_native_describe(sm_native_info *info) {
    lock();
    sm_native_info full = tier.info;
    unlock();
    return smi_report("native_describe", smi_sized_write(info, &full, sizeof full));
}

void sm_native_wait(void) {
    lock();
    if (wake_thread())
        for (uint64_t own = ++tier.waits_asked; tier.waits_served < own && !tier.stopping;)
            pthread_cond_wait(&tier.changed, &tier.lock);
    unlock();
}
