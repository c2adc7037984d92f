/* Rules for cutting work into blocks and for starting a team, which convolution shares. */
#ifndef MLA_GEMM_PLAN_BLOCKING_H
#define MLA_GEMM_PLAN_BLOCKING_H

#include "base/base.h"

/* The longest chunk of k under `reproducible`. It decides the bits, so it is the same on every CPU.
 */
enum { REPRODUCIBLE_KC = 512 };

/* Rounding errors grow with the length of a chain of FMAs, so longer ones are cut. */
enum { LONGEST_KC = 2048 };

/* Writing an output takes about as long as this many steps of its sum. An estimate. */
enum { WRITE_OUT_STEPS = 4 };

/* Waking a team and waiting for it takes 1 to 3 microseconds, and more for a large one. These are
 * estimates of that, in the time of one vector FMA. */
enum { TEAM_COST = 16000, TEAM_COST_A_THREAD = 1000 };

static inline bool repays_a_team(double cost, int threads) {
    return threads > 1 && cost >= TEAM_COST + TEAM_COST_A_THREAD * threads;
}

/* The size of equal blocks, a multiple of `unit` and at most about `most`, that cover `size`. */
static inline int64_t even_block(int64_t size, int64_t most, int64_t unit) {
    const int64_t block = size <= most ? size : div_up(size, div_up(size, most));
    return unit & (unit - 1) ? round_up(block, unit) : (block + unit - 1) & -unit;
}

#endif
