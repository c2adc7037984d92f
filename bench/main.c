/* mulacc-bench: checks the whole invocation, then has Google Benchmark run each row as a case. */
#include "blas/cases.h"
#include "conv/cases.h"
#include "convert/cases.h"
#include "fft/cases.h"
#include "gemm/cases.h"
#include "harness/report.h"
#include "harness/support.h"
#include "mixed/cases.h"

#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

static const bench_family *const FAMILIES[] = {&GEMM_FAMILY, &MIXED_FAMILY, &CONVERT_FAMILY,
                                               &CONV_FAMILY, &FFT_FAMILY,   &BLAS_FAMILY};

static double run_row(gbench_state *state, const void *data) {
    const bench_row *row = data;
    const bench_plan *plan = row->plan;
    for (int i = 0; i < plan->options->peer_count; i++)
        peer_set_threads(&plan->peers[i], row->threads);

    match game = {0};
    score scores[MAX_CONTENDERS];
    (plan->options->baseline ? baseline_open : row->family->open)(row, &game);
    report_start(row, &game);
    const int rounds = play_match(&game, plan->options->seconds, scores);
    report_finish(state, row, &game, scores, rounds);
    if (plan->options->baseline)
        baseline_close(row);
    else
        row->family->close(&game);
    return scores[0].seconds;
}

static _Noreturn void refuse_json(const char *path) {
    fail("cannot write the --json file '%s': %s", path, strerror(errno));
}

static int run_plan(const bench_plan *plan, char *program) {
    /* Find out now rather than after the run. Opening to append leaves the contents alone. */
    const char *json_path = plan->options->json_path;
    if (json_path) {
        FILE *file = fopen(json_path, "a");
        if (!file || fclose(file) != 0)
            refuse_json(json_path);
    }

    report_legend(plan);
    for (int i = 0; i < plan->count; i++)
        gbench_register(plan->rows[i].full_name, run_row, &plan->rows[i]);
    if (!gbench_run(program, json_path))
        refuse_json(json_path);

    const int wrong = report_summary();
    fflush(stdout);
    if (wrong)
        warnx("%d of the results above were WRONG", wrong);
    return wrong ? EXIT_WRONG_RESULT : 0;
}

int main(int argc, char **argv) {
    static bench_options options;
    static bench_plan plan;
    parse_options(argc, argv, &options);
    plan_create(&plan, &options, FAMILIES, COUNT(FAMILIES));
    peers_load(&options, plan.peers);
    if (options.baseline)
        baseline_load(options.baseline);
    report_setup(&plan);

    int status = 0;
    if (options.list) {
        for (int i = 0; i < plan.count; i++)
            puts(plan.rows[i].full_name);
    } else {
        status = run_plan(&plan, argv[0]);
    }
    plan_destroy(&plan);
    return status;
}
