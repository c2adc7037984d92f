/* Warms, calibrates and alternates the contenders of one row, and takes the medians. */
#include "pairing.h"

#include "support.h"

#include <math.h>
#include <stdlib.h>

enum { MIN_ROUNDS = 3 };

/* Long against the clock's resolution and a core's switch to wide vectors, and short against the
 * drift of a shared machine. */
static const double SAMPLE_SECONDS = 2e-3;

/* A call shorter than this would notice what its rival left in the caches, so each of its samples
 * follows an untimed call. */
static const double REWARM_SECONDS = 5e-3;

typedef struct pace {
    int64_t calls; /* in one sample */
    bool rewarm;
} pace;

static double time_calls(const contender *player, int64_t calls) {
    const double start = seconds_now();
    player->run(player->data, calls);
    return seconds_now() - start;
}

/* Makes the first call, which is checked in full, and sizes the samples. */
static pace warm_up(const match *game, const contender *player, score *result) {
    game->reset(player->data, true);
    double elapsed = time_calls(player, 1);
    const verdict first = game->check(player->data, true, 1);
    *result = (score){.error = first.error, .right = first.right};

    /* A first call may load code, start threads and fault in scratch, which can take this long. */
    const double start_up_seconds = 0.25;
    if (elapsed > start_up_seconds)
        return (pace){1, false};

    int64_t calls = 1;
    for (;; calls *= 2) {
        elapsed = time_calls(player, calls);
        /* One interruption must not end the search, or the samples would be far too short. */
        if (elapsed >= SAMPLE_SECONDS / 2 && elapsed < 4 * REWARM_SECONDS)
            elapsed = fmin(elapsed, time_calls(player, calls));
        if (elapsed >= SAMPLE_SECONDS / 2)
            break;
    }
    const double each = elapsed / (double)calls;
    return (pace){(int64_t)ceil(SAMPLE_SECONDS / each), each < REWARM_SECONDS};
}

/* The seconds of one call, from one checked sample. */
static double take_sample(const match *game, const contender *player, pace step, score *result) {
    if (step.rewarm)
        player->run(player->data, 1);
    game->reset(player->data, false);
    const double elapsed = time_calls(player, step.calls);
    if (!game->check(player->data, false, step.calls).right)
        result->right = false;
    return elapsed / (double)step.calls;
}

static int compare_doubles(const void *left, const void *right) {
    const double x = *(const double *)left, y = *(const double *)right;
    return (x > y) - (x < y);
}

static double median(double *values, int count) {
    qsort(values, count, sizeof *values, compare_doubles);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

int play_match(const match *game, double seconds, score *scores) {
    const int count = game->count;
    pace paces[MAX_CONTENDERS];
    for (int i = 0; i < count; i++)
        paces[i] = warm_up(game, &game->contenders[i], &scores[i]);

    double(*times)[MAX_CONTENDERS] = NULL;
    int rounds = 0;
    const double deadline = seconds_now() + seconds;
    for (; rounds < MIN_ROUNDS || seconds_now() < deadline; rounds++) {
        times = resize(times, rounds + 1, sizeof *times);
        for (int turn = 0; turn < count; turn++) {
            const int i = rounds % 2 ? count - 1 - turn : turn;
            times[rounds][i] = take_sample(game, &game->contenders[i], paces[i], &scores[i]);
        }
    }

    double *column = resize(NULL, rounds, sizeof *column);
    for (int i = 0; i < count; i++) {
        for (int r = 0; r < rounds; r++)
            column[r] = times[r][i];
        scores[i].seconds = median(column, rounds);
        for (int r = 0; r < rounds; r++)
            column[r] = times[r][i] / times[r][0];
        scores[i].ratio = median(column, rounds);
    }
    free(column);
    free(times);
    return rounds;
}
