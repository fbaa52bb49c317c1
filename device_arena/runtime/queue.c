/* The run queue and its thread.
 *
 * Many loops wait right after they sync. Waking the thread then only makes it contend with the
 * waiter and the kernels' workers, which costs some 25 us a step. So after a start the thread
 * dozes, looking at the queue now and then, and meanwhile a start is deferred: it wakes nobody. If
 * no waiter takes that run promptly, the following starts are not deferred, twice as many after
 * each such miss.
 */
#include "device_arena/runtime/queue.h"

#include "base/os.h"

enum {
    /* Short enough that an interrupt feels immediate, and long enough that waking another thread
     * for a longer run costs nothing beside it. */
    BRIEF_NANOSECONDS = 50 * 1000 * 1000,
    /* The longest that a deferred run waits. Steps that take longer do not notice a wake-up. */
    DOZE_NANOSECONDS = 2 * 1000 * 1000,
    /* About what a wake-up costs, so a run that is taken this soon has lost nothing. */
    PROMPT_NANOSECONDS = 30 * 1000,
    MOST_BACKOFF = 1024,
};

static void append(smi_run_list *list, smi_run *run) {
    run->next = NULL;
    *(list->first ? &list->last->next : &list->first) = run;
    list->last = run;
}

static void wait_until(smi_queue *queue, pthread_cond_t *condition, int64_t deadline) {
    smi_os_condition_wait_until(condition, &queue->lock, deadline);
}

static void judge_deferral(smi_queue *queue, int64_t now) {
    bool missed = now - queue->deferred_at > PROMPT_NANOSECONDS;
    queue->backoff = missed ? SMI_MIN(2 * queue->backoff + 1, MOST_BACKOFF) : 0;
    queue->eager_starts = queue->backoff;
    queue->deferred_at = 0;
}

static bool can_execute(const smi_queue *queue) {
    return queue->waiting.first && !queue->executing && !queue->is_paused;
}

static void finish(smi_queue *queue, smi_run *run) {
    queue->executing = NULL;
    append(&queue->done, run);
    queue->timeline.finished++;
}

/* Called with the lock, which it lets go of meanwhile. */
static void execute_next(smi_queue *queue) {
    smi_run *run = queue->executing = queue->waiting.first;
    queue->waiting.first = run->next;
    int64_t start = smi_os_now();
    if (queue->deferred_at)
        judge_deferral(queue, start);
    pthread_mutex_unlock(&queue->lock);
    smi_execute(&queue->executor, run);
    pthread_mutex_lock(&queue->lock);
    /* An effect may wait for the world outside, however quick it was this time. */
    run->program->is_brief = !run->has_effects && smi_os_now() - start < BRIEF_NANOSECONDS;
    finish(queue, run);
    pthread_cond_broadcast(&queue->run_finished);
}

static void rest(smi_queue *queue) {
    queue->is_dozing = queue->started_lately;
    queue->started_lately = false;
    if (queue->is_dozing)
        wait_until(queue, &queue->work_arrived, smi_os_now() + DOZE_NANOSECONDS);
    else
        pthread_cond_wait(&queue->work_arrived, &queue->lock);
    queue->is_dozing = false;
}

static void *serve(void *argument) {
    smi_queue *queue = argument;
    pthread_mutex_lock(&queue->lock);
    while (!queue->is_closing) {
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
    if (queue->has_thread)
        pthread_cond_signal(&queue->work_arrived);
    else
        queue->has_thread = smi_os_thread_start(&queue->thread, serve, queue);
}

void smi_queue_start(smi_queue *queue) {
    pthread_mutex_lock(&queue->lock);
    queue->eager_starts -= queue->eager_starts > 0;
    queue->started_lately = queue->eager_starts == 0;
    if (queue->is_dozing && queue->started_lately && !queue->deferred_at && can_execute(queue))
        queue->deferred_at = smi_os_now();
    else
        wake_thread(queue);
    pthread_mutex_unlock(&queue->lock);
}

void smi_queue_wait(smi_queue *queue, uint64_t run) {
    pthread_mutex_lock(&queue->lock);
    while (queue->timeline.finished < run) {
        if (can_execute(queue))
            execute_next(queue);
        else
            pthread_cond_wait(&queue->run_finished, &queue->lock);
    }
    wake_thread(queue);
    pthread_mutex_unlock(&queue->lock);
}

bool smi_queue_wait_briefly(smi_queue *queue, uint64_t run) {
    int64_t end = smi_os_now() + BRIEF_NANOSECONDS;
    pthread_mutex_lock(&queue->lock);
    while (queue->timeline.finished < run && smi_os_now() < end) {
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
    return queue->timeline.finished >= run;
}

void smi_queue_drain(smi_queue *queue, int64_t deadline) {
    pthread_mutex_lock(&queue->lock);
    wake_thread(queue);
    while (queue->has_thread && (queue->executing || queue->waiting.first) &&
           smi_os_now() < deadline)
        wait_until(queue, &queue->run_finished, deadline);
    pthread_mutex_unlock(&queue->lock);
}

sm_status smi_queue_reserve_scratch(smi_queue *queue, smi_run *run, size_t bytes) {
    if (bytes <= queue->reserved_scratch)
        return SM_OK;
    run->scratch = smi_allocate_aligned(bytes);
    if (!run->scratch)
        return SM_ERROR_MEMORY;
    queue->reserved_scratch = bytes;
    return SM_OK;
}

void smi_queue_push(smi_queue *queue, smi_run *run) {
    queue->timeline.queued++;
    pthread_mutex_lock(&queue->lock);
    append(&queue->waiting, run);
    pthread_mutex_unlock(&queue->lock);
}

smi_run *smi_queue_take_finished(smi_queue *queue) {
    pthread_mutex_lock(&queue->lock);
    smi_run *first = queue->done.first;
    queue->done.first = NULL;
    pthread_mutex_unlock(&queue->lock);
    return first;
}

static void set_up_waiting(smi_queue *queue) {
    smi_os_condition_init(&queue->work_arrived);
    smi_os_condition_init(&queue->run_finished);
    pthread_mutex_init(&queue->lock, NULL);
    queue->has_thread = queue->is_dozing = queue->is_paused = false;
}

void smi_queue_open(smi_queue *queue, smi_target *target) {
    *queue = (smi_queue){0};
    smi_executor_open(&queue->executor, target);
    set_up_waiting(queue);
}

void smi_queue_before_fork(smi_queue *queue, int64_t deadline) {
    pthread_mutex_lock(&queue->lock);
    queue->is_paused = true;
    while (queue->executing && !queue->executing->has_effects && smi_os_now() < deadline)
        wait_until(queue, &queue->run_finished, deadline);
}

void smi_queue_after_fork_in_parent(smi_queue *queue) {
    queue->is_paused = false;
    wake_thread(queue);
    pthread_cond_broadcast(&queue->run_finished);
    pthread_mutex_unlock(&queue->lock);
}

void smi_queue_after_fork_in_child(smi_queue *queue) {
    set_up_waiting(queue);
    for (smi_run *run = queue->waiting.first; run; run = run->next)
        if (run->has_effects)
            smi_execute_abandon(run);
    if (queue->executing) {
        /* Whatever the lost thread was changing is left alone. */
        smi_executor_open(&queue->executor, queue->executor.target);
        queue->reserved_scratch = 0;
        smi_execute_abandon(queue->executing);
        finish(queue, queue->executing);
    }
}

void smi_queue_close(smi_queue *queue) {
    pthread_mutex_lock(&queue->lock);
    queue->is_closing = true;
    pthread_cond_signal(&queue->work_arrived);
    pthread_mutex_unlock(&queue->lock);
    if (queue->has_thread)
        pthread_join(queue->thread, NULL);
    pthread_cond_destroy(&queue->work_arrived);
    pthread_cond_destroy(&queue->run_finished);
    pthread_mutex_destroy(&queue->lock);
    smi_executor_close(&queue->executor);
}
