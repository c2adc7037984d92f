/* How a parallel call ends without a barrier. The caller opens a door, works, closes it, and waits
 * only for the workers that came in meanwhile. So a worker that has lost its core, or is still in
 * a queue, delays nobody. What lies behind a door may change only while it is closed. */
#ifndef MLA_RUNTIME_DOOR_H
#define MLA_RUNTIME_DOOR_H

#include <stdatomic.h>

#include "runtime/os/os.h"

/* The state holds these two flags above the number of workers that are inside. */
enum { DOOR_OPEN = 1 << 16, DOOR_CALLER_SLEEPS = 1 << 17 };

struct door {
    _Atomic uint32_t state;
};

enum {
    /* Waking a thread takes 5 to 50 microseconds, so after spinning this long it adds at most a few
     * percent to the wait. */
    LONGEST_SPIN_NS = 1000000,
    POLLS_PER_CLOCK = 64, /* A spinning thread reads the clock every few microseconds. */
};

/* Tells the core that this thread is spinning. */
static inline void spin_pause(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static inline void open_door(struct door *door) { atomic_fetch_or(&door->state, DOOR_OPEN); }

/* Says whether the door is open. Either way the worker must call leave_door. */
static inline bool enter_door(struct door *door) {
    return atomic_fetch_add(&door->state, 1) & DOOR_OPEN;
}

static inline void leave_door(struct door *door) {
    if (atomic_fetch_sub(&door->state, 1) == DOOR_CALLER_SLEEPS + 1)
        mla_os_wake(&door->state);
}

/* Returns once no worker is inside. `start` is when the caller began to work, from mla_now. */
void mla_close_door(struct door *door, int64_t start);

#endif
