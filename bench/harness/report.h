/* What the benchmark prints, and hands to Google Benchmark for the JSON. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include "gbench.h"
#include "plan.h"

/* The CPU, the libraries and what is timed. */
void report_setup(const bench_plan *plan);

/* The measured peaks, and how to read the table. */
void report_legend(const bench_plan *plan);

/* Starts a row's line before it is timed, which shows the progress. */
void report_start(const bench_row *row, const match *game);

void report_finish(gbench_state *state, const bench_row *row, const match *game,
                   const score *scores, int rounds);

/* Each set's geometric mean and worst row. Returns the number of wrong results. */
int report_summary(void);

#endif
