/* The executor for a context that was given the host program's thread pool.
 *
 * Some pools return when their threads are done, and others only queue the work. Waiting for queued
 * work would deadlock as soon as all of a pool's threads called the library. So the caller waits
 * only for the threads that have arrived, and the others may come at any later time, or never.
 *
 * A latecomer must not touch the caller's stack. So the pool is not given the job, but a ticket to
 * a slot in a table that is never freed. Counting references to a block on the heap would instead
 * allocate in every call, and leak whenever a pool dropped its queue. */
#include <string.h>

#include "runtime/context.h"
#include "runtime/door.h"
#include "runtime/executor.h"

/* A call that finds this many others running does without a team, for which no core would be free.
 */
enum { SLOTS = 256 };

static struct slot {
    _Alignas(CACHE_LINE) atomic_bool in_use;
    struct door door;
    uintptr_t ticket; /* the slot's index, plus SLOTS for each call that it has served */
    int threads;
    team_function *work;
    void *job;
    struct thread_flags arrived;
} slots[SLOTS];

/* A child has none of the threads that were using slots or passing their doors. */
static void free_all_slots(void) {
    for (struct slot *slot = slots; slot < slots + SLOTS; slot++)
        if (slot->in_use || slot->door.state) {
            slot->door.state = 0;
            slot->in_use = false;
        }
}

static bool survives_forks;

static void initialise(void) { survives_forks = mla_os_at_fork(NULL, NULL, free_all_slots); }

static struct slot *take_slot(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialise);
    for (struct slot *slot = slots; survives_forks && slot < slots + SLOTS; slot++)
        if (!slot->in_use && !atomic_exchange(&slot->in_use, true)) {
            slot->ticket = (slot->ticket / SLOTS + 1) * SLOTS + (uintptr_t)(slot - slots);
            return slot;
        }
    return NULL;
}

static void arrive(void *ticket, int32_t thread) {
    struct slot *slot = &slots[(uintptr_t)ticket % SLOTS];
    if (enter_door(&slot->door) && slot->ticket == (uintptr_t)ticket && thread >= 0 &&
        thread < slot->threads && claim_flag(&slot->arrived, thread))
        slot->work(slot->job, thread);
    leave_door(&slot->door);
}

void mla_run_on_host_pool(const mulacc_context *context, int threads, team_function *work,
                          void *job) {
    ASSUME(context->run_team && threads <= MULACC_MAX_THREADS);
    struct slot *slot = take_slot();
    if (!slot) {
        work(job, 0);
        return;
    }
    slot->threads = threads;
    slot->work = work;
    slot->job = job;
    memset(&slot->arrived, 0, div_up(threads, 64) * sizeof(uint64_t));
    const int64_t start = mla_now();
    open_door(&slot->door);
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the pool only hands it back */
    context->run_team(context->pool, threads, arrive, (void *)slot->ticket);
    if (claim_flag(&slot->arrived, 0))
        work(job, 0);
    mla_close_door(&slot->door, start);
    slot->in_use = false;
}
