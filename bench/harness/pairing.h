/* Times contenders in alternation, so that a machine's drift cancels out of their ratio. */
#ifndef BENCH_PAIRING_H
#define BENCH_PAIRING_H

#include <stdbool.h>
#include <stdint.h>

enum { MAX_CONTENDERS = 8 };

/* One way of doing a row's work. `run` holds the loop so that no indirection is timed per call. */
typedef struct contender {
    const char *name;
    void (*run)(void *data, int64_t calls);
    void *data;
} contender;

typedef struct verdict {
    double error; /* relative, in the operator's own measure */
    bool right;
} verdict;

/* The contenders for one row. The first is the subject, which the others are compared with. */
typedef struct match {
    contender contenders[MAX_CONTENDERS];
    int count;
    double flops;       /* of one call */
    const char *unit;   /* of the speed, if `flops` counts something else; or NULL */
    double peak_gflops; /* that the subject could reach at most, or 0 */
    double weight;      /* if not 0, the set's figure is its total time, with this row that often */
    char note[96];      /* how the subject does the work */

    /* `reset` erases the output, and `check` judges it after that many calls; both take a
     * contender's data. Without `whole` they run between samples, and must touch little memory. */
    void (*reset)(void *data, bool whole);
    verdict (*check)(void *data, bool whole, int64_t calls);
} match;

typedef struct score {
    double seconds; /* of one call: the median over the rounds */
    double ratio;   /* the median of the subject's speed over this contender's, round by round */
    double error;   /* after one call */
    bool right;     /* in the warm-up and in every timed sample */
} score;

/* Fills one score a contender, in about `seconds` but at least three rounds, and returns the number
 * of rounds. */
int play_match(const match *game, double seconds, score *scores);

#endif
