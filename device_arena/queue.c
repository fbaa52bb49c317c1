/* The run queue and its thread.
 *
 * Many loops wait right after they sync. Waking the thread then only makes it contend with the
 * waiter and the kernels' workers, which costs some 25 us a step. So after a start the thread
 * dozes, looking at the queue now and then, and meanwhile a start is deferred: it wakes nobody. If
 * no waiter takes that run promptly, the following starts are not deferred, twice as many after
 * each such miss.
 */
#include "device_arena/queue.h"

#include "device_arena/program.h"
#include "device_arena/run.h"

#include <signal.h>
#include <time.h>

enum {
    NANOSECONDS_PER_SECOND = 1000 * 1000 * 1000,
    /* Short enough that an interrupt feels immediate, and long enough that waking another thread
     * for a longer run costs nothing beside it. */
    BRIEF_NANOSECONDS = 50 * 1000 * 1000,
    /* The longest that a deferred run waits. Steps that take longer do not notice a wake-up. */
    DOZE_NANOSECONDS = 2 * 1000 * 1000,
    /* About what a wake-up costs, so a run that is taken this soon has lost nothing. */
    PROMPT_NANOSECONDS = 30 * 1000,
    MOST_BACKOFF = 1024,
};

typedef struct {
    smi_cut *first, *last;
} cut_list;

struct smi_queue {
    sm_device *device;
    uint64_t pushed;
    size_t reserved_scratch;
    smi_scratch scratch; /* belongs to whoever is executing */

    pthread_mutex_t lock;
    pthread_cond_t work_arrived, run_finished;
    cut_list waiting, done;
    _Atomic uint64_t finished;
    bool executing, has_thread, closing;
    pthread_t thread;

    bool started_lately, dozing;
    int64_t deferred_at; /* when the first waiting run's start was deferred; 0 if it was not */
    int backoff, eager_starts;
};

static void append(cut_list *list, smi_cut *cut) {
    cut->next = NULL;
    *(list->first ? &list->last->next : &list->first) = cut;
    list->last = cut;
}

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * NANOSECONDS_PER_SECOND + now.tv_nsec;
}

static void wait_until(smi_queue *queue, pthread_cond_t *condition, int64_t time) {
    struct timespec deadline = {time / NANOSECONDS_PER_SECOND, time % NANOSECONDS_PER_SECOND};
    pthread_cond_timedwait(condition, &queue->lock, &deadline);
}

static void judge_deferral(smi_queue *queue, int64_t now) {
    bool missed = now - queue->deferred_at > PROMPT_NANOSECONDS;
    queue->backoff = missed ? SMI_MIN(2 * queue->backoff + 1, MOST_BACKOFF) : 0;
    queue->eager_starts = queue->backoff;
    queue->deferred_at = 0;
}

static bool can_execute(const smi_queue *queue) {
    return queue->waiting.first && !queue->executing;
}

/* Called with the lock, which it lets go of meanwhile. */
static void execute_next(smi_queue *queue) {
    smi_cut *cut = queue->waiting.first;
    queue->waiting.first = cut->next;
    queue->executing = true;
    int64_t start = nanoseconds();
    if (queue->deferred_at)
        judge_deferral(queue, start);
    pthread_mutex_unlock(&queue->lock);

    if (cut->scratch)
        smi_scratch_adopt(&queue->scratch, cut->scratch, cut->program->compilation.scratch_bytes);
    smi_run(queue->device, cut, &queue->scratch);
    smi_scratch_reset(&queue->scratch);

    pthread_mutex_lock(&queue->lock);
    queue->executing = false;
    /* An effect may wait for the world outside, however quick it was this time. */
    cut->program->is_brief = !cut->has_effects && nanoseconds() - start < BRIEF_NANOSECONDS;
    append(&queue->done, cut);
    queue->finished++;
    pthread_cond_broadcast(&queue->run_finished);
}

static void rest(smi_queue *queue) {
    queue->dozing = queue->started_lately;
    queue->started_lately = false;
    if (queue->dozing)
        wait_until(queue, &queue->work_arrived, nanoseconds() + DOZE_NANOSECONDS);
    else
        pthread_cond_wait(&queue->work_arrived, &queue->lock);
    queue->dozing = false;
}

static void *serve(void *argument) {
    smi_queue *queue = argument;
    pthread_mutex_lock(&queue->lock);
    while (!queue->closing) {
        if (can_execute(queue))
            execute_next(queue);
        else
            rest(queue);
    }
    pthread_mutex_unlock(&queue->lock);
    return NULL;
}

/* If no thread can be made, the runs are left to those who wait for them. */
static void wake_thread(smi_queue *queue) {
    if (!can_execute(queue))
        return;
    if (queue->has_thread) {
        pthread_cond_signal(&queue->work_arrived);
        return;
    }
    sigset_t all, callers; /* the process's signals are not this thread's to take */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    queue->has_thread = pthread_create(&queue->thread, NULL, serve, queue) == 0;
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
}

void smi_queue_start(smi_queue *queue) {
    pthread_mutex_lock(&queue->lock);
    queue->eager_starts -= queue->eager_starts > 0;
    queue->started_lately = queue->eager_starts == 0;
    if (queue->dozing && queue->started_lately && !queue->deferred_at && can_execute(queue))
        queue->deferred_at = nanoseconds();
    else
        wake_thread(queue);
    pthread_mutex_unlock(&queue->lock);
}

void smi_queue_wait(smi_queue *queue, uint64_t run) {
    pthread_mutex_lock(&queue->lock);
    while (queue->finished < run) {
        if (can_execute(queue))
            execute_next(queue);
        else
            pthread_cond_wait(&queue->run_finished, &queue->lock);
    }
    wake_thread(queue);
    pthread_mutex_unlock(&queue->lock);
}

bool smi_queue_wait_briefly(smi_queue *queue, uint64_t run) {
    int64_t end = nanoseconds() + BRIEF_NANOSECONDS;
    pthread_mutex_lock(&queue->lock);
    while (queue->finished < run && nanoseconds() < end) {
        bool is_brief = can_execute(queue) && queue->waiting.first->program->is_brief;
        if (!is_brief)
            wake_thread(queue);
        if (is_brief || (can_execute(queue) && !queue->has_thread))
            execute_next(queue);
        else
            wait_until(queue, &queue->run_finished, end);
    }
    wake_thread(queue);
    pthread_mutex_unlock(&queue->lock);
    return queue->finished >= run;
}

void smi_queue_drain(smi_queue *queue, int seconds) {
    int64_t end = nanoseconds() + (int64_t)seconds * NANOSECONDS_PER_SECOND;
    pthread_mutex_lock(&queue->lock);
    wake_thread(queue);
    while (queue->has_thread && (queue->executing || queue->waiting.first) && nanoseconds() < end)
        wait_until(queue, &queue->run_finished, end);
    pthread_mutex_unlock(&queue->lock);
}

uint64_t smi_queue_pushed(const smi_queue *queue) {
    return queue->pushed;
}

uint64_t smi_queue_finished(const smi_queue *queue) {
    return queue->finished;
}

sm_status smi_queue_reserve_scratch(smi_queue *queue, smi_cut *cut, size_t bytes) {
    if (bytes <= queue->reserved_scratch)
        return SM_OK;
    cut->scratch = smi_allocate_aligned(bytes);
    if (!cut->scratch)
        return SM_ERROR_MEMORY;
    queue->reserved_scratch = bytes;
    return SM_OK;
}

void smi_queue_push(smi_queue *queue, smi_cut *cut) {
    queue->pushed++;
    pthread_mutex_lock(&queue->lock);
    append(&queue->waiting, cut);
    pthread_mutex_unlock(&queue->lock);
}

smi_cut *smi_queue_take_finished(smi_queue *queue) {
    pthread_mutex_lock(&queue->lock);
    smi_cut *first = queue->done.first;
    queue->done.first = NULL;
    pthread_mutex_unlock(&queue->lock);
    return first;
}

static void set_up_waiting(smi_queue *queue) {
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&queue->work_arrived, &monotonic);
    pthread_cond_init(&queue->run_finished, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_mutex_init(&queue->lock, NULL);
    queue->has_thread = queue->dozing = false;
}

sm_status smi_queue_open(sm_device *device) {
    device->queue = smi_allocate(1, sizeof *device->queue);
    if (!device->queue)
        return SM_ERROR_MEMORY;
    *device->queue = (smi_queue){.device = device};
    set_up_waiting(device->queue);
    return SM_OK;
}

bool smi_queue_survive_fork(smi_queue *queue) {
    set_up_waiting(queue);
    return queue->finished == queue->pushed;
}

void smi_queue_close(sm_device *device) {
    smi_queue *queue = device->queue;
    if (!queue)
        return;
    pthread_mutex_lock(&queue->lock);
    queue->closing = true;
    pthread_cond_signal(&queue->work_arrived);
    pthread_mutex_unlock(&queue->lock);
    if (queue->has_thread)
        pthread_join(queue->thread, NULL);
    pthread_cond_destroy(&queue->work_arrived);
    pthread_cond_destroy(&queue->run_finished);
    pthread_mutex_destroy(&queue->lock);
    smi_scratch_free(&queue->scratch);
    smi_free(queue);
    device->queue = NULL;
}
