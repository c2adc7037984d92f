/* The rows of one run: operator families offer theirs, and the command line picks among them. */
#ifndef BENCH_PLAN_H
#define BENCH_PLAN_H

#include "options.h"
#include "pairing.h"
#include "peers.h"
#include "shape_file.h"

enum { SET_NAME_BYTES = LONGEST_SET + 24, MAX_SETS = 1024 };

typedef struct bench_plan bench_plan;
typedef struct bench_row bench_row;

/* What an operator family provides. Buffers exist only between `open` and `close`. */
typedef struct bench_family {
    void (*offer)(bench_plan *plan);                /* calls plan_wants_set and plan_add */
    void (*describe)(const bench_options *options); /* prints what is and is not timed */
    void (*open)(const bench_row *row, match *game);
    void (*close)(match *game);
} bench_family;

struct bench_row {
    const bench_plan *plan;
    const bench_family *family;
    void *shape; /* the family's own description; owned by the plan */
    char set[SET_NAME_BYTES];
    char name[LONGEST_NAME + 48]; /* within the set */
    const shape_row *source;      /* NULL unless it comes from a file */
    int threads;
    char full_name[SET_NAME_BYTES + LONGEST_NAME + 80];
};

struct bench_plan {
    const bench_options *options;
    peer peers[MAX_PEERS];
    bench_row *rows;
    int count;
    shape_table table; /* of --shapes, or else the built-in sets */

    /* While the families are offering. */
    const bench_family *family;
    int threads;
    const shape_row *source;
    char known_sets[MAX_SETS][SET_NAME_BYTES];
    int known_set_count;
};

/* Collects the rows. Fails if a set is unknown or no row is left. */
void plan_create(bench_plan *plan, const bench_options *options,
                 const bench_family *const *families, int family_count);
void plan_destroy(bench_plan *plan);

/* Notes that the set exists, and says whether it was asked for. */
bool plan_wants_set(bench_plan *plan, const char *set);

/* Likewise for a set that runs only if it is named. */
static inline bool plan_names_set(bench_plan *plan, const char *set) {
    return plan_wants_set(plan, set) && plan->options->set_count;
}

/* Steps through the files' rows of one kind, in the sets that were asked for. NULL after the last.
 */
const shape_row *plan_next_shape(bench_plan *plan, shape_kind kind);

/* Adds a row with a copy of `shape`. Returns false if --filter drops it or it is there already. If
 * another row of a file has taken the name, it gets a number. */
bool plan_add(bench_plan *plan, const char *set, const char *name, const void *shape,
              size_t shape_bytes);

#endif
