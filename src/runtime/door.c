/* Waiting for the workers that are inside a door. */
#include "runtime/door.h"

/* Sleeping for less would save nothing, since waking a thread takes up to this long. */
enum { SHORTEST_SPIN_NS = 50000 };

/* A worker that is running ends its last task within about as long as the caller has worked. After
 * that it has probably lost its core, and sleeping offers it this one. */
void mla_close_door(struct door *door, int64_t start) {
    if (atomic_fetch_and(&door->state, ~(uint32_t)DOOR_OPEN) == DOOR_OPEN)
        return;
    for (int64_t spin_until = 0, now = 0; !spin_until || now < spin_until;) {
        for (int poll = 0; poll < POLLS_PER_CLOCK; poll++, spin_pause())
            if (!door->state)
                return;
        now = mla_now();
        if (!spin_until)
            spin_until = now + min64(max64(now - start, SHORTEST_SPIN_NS), LONGEST_SPIN_NS);
    }
    atomic_fetch_or(&door->state, DOOR_CALLER_SLEEPS);
    for (uint32_t state; (state = door->state) != DOOR_CALLER_SLEEPS;)
        mla_os_sleep_while(&door->state, state);
    atomic_fetch_and(&door->state, ~(uint32_t)DOOR_CALLER_SLEEPS);
}
