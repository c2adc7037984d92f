/* Prints the table and the summary, and records the same figures for the JSON. */
#include "report.h"

#include "peak.h"
#include "support.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* One set at one thread count against one rival. */
typedef struct tally {
    const bench_row *worst;
    const char *rival;
    double worst_ratio, log_sum;
    double seconds, rival_seconds; /* of the rows that have weights */
    int rows;
} tally;

static tally *tallies;
static int tally_count, wrong_count;

static void state_fact(const char *key, const char *value) {
    printf("%s: %s\n", key, value);
    gbench_context(key, value);
}

/* Linux gives a name on x86, and on Arm only the number of the part. */
static void state_cpu(void) {
    FILE *file = fopen("/proc/cpuinfo", "r");
    if (!file)
        return;
    char line[256], model[sizeof line];
    while (fgets(line, sizeof line, file)) {
        if (sscanf(line, "model name : %255[^\n]", model) == 1 ||
            sscanf(line, "CPU part : %255[^\n]", model) == 1) {
            state_fact("cpu", model);
            break;
        }
    }
    fclose(file);
}

void report_setup(const bench_plan *plan) {
    const bench_options *options = plan->options;
    mulacc_info info = MULACC_INFO_INIT;
    require_ok(mulacc_get_info(NULL, &info));
    char text[2048];

    state_cpu();
    snprintf(text, sizeof text, "version %s, instruction set %s (the CPU has: %s)", info.version,
             info.isa, info.features);
    state_fact("mulacc", text);
    for (int i = 0; i < options->peer_count; i++) {
        const peer *rival = &plan->peers[i];
        snprintf(text, sizeof text, "%s (%s)", rival->description, rival->path);
        state_fact(rival->name, text);
    }
    if (options->baseline)
        state_fact("baseline", options->baseline);
    snprintf(text, sizeof text, "beta %g, reproducible %s, offset %d bytes, %g s a row",
             options->beta, options->reproducible ? "on" : "off", options->offset,
             options->seconds);
    state_fact("settings", text);
}

void report_legend(const bench_plan *plan) {
    for (int i = 0; i < plan->options->thread_count; i++) {
        const int threads = plan->options->threads[i];
        printf("peak at threads:%d: %.1f GFLOPS in f32, %.1f in f64\n", threads,
               peak_gflops(MULACC_F32, threads), peak_gflops(MULACC_F64, threads));
    }
    puts("\nA ratio is the first contender's speed over the other's: the median of the pairs.");
    for (int i = 0; i < plan->count; i++)
        if (i == 0 || plan->rows[i].family != plan->rows[i - 1].family)
            plan->rows[i].family->describe(plan->options);
}

static bool same_group(const bench_row *a, const bench_row *b) {
    return a->threads == b->threads && strcmp(a->set, b->set) == 0;
}

static int name_width(const bench_plan *plan) {
    int width = 24;
    for (int i = 0; i < plan->count; i++) {
        const int length = (int)strlen(plan->rows[i].name);
        width = length > width ? length : width;
    }
    return width;
}

static void print_heading(const bench_row *row, const match *game, int width) {
    char title[SET_NAME_BYTES + 24];
    snprintf(title, sizeof title, "%s, threads:%d", row->set, row->threads);
    printf("\n%-*s", width, title);
    for (int i = 0; i < game->count; i++)
        printf(" | %-21s", game->contenders[i].name);
    printf(" |\n%*s", width, "");
    for (int i = 0; i < game->count; i++)
        printf(" | %7s %5s %7s", game->unit ? game->unit : "GFLOPS", i ? "ratio" : "peak", "error");
    puts(" | pairs method");
}

void report_start(const bench_row *row, const match *game) {
    const bench_plan *plan = row->plan;
    const int index = (int)(row - plan->rows), width = name_width(plan);
    const int digits = snprintf(NULL, 0, "%d", plan->count);
    if (index == 0 || !same_group(row, row - 1))
        print_heading(row, game, 2 * digits + 2 + width);
    printf("%*d/%d %-*s", digits, index + 1, plan->count, width, row->name);
    fflush(stdout);
}

static void add_to_tally(const bench_row *row, const char *rival, double ratio, double seconds) {
    int i = 0;
    while (i < tally_count &&
           !(same_group(tallies[i].worst, row) && strcmp(tallies[i].rival, rival) == 0))
        i++;
    if (i == tally_count) {
        tallies = resize(tallies, ++tally_count, sizeof *tallies);
        tallies[i] = (tally){.worst = row, .rival = rival, .worst_ratio = ratio};
    }
    tally *sum = &tallies[i];
    sum->rows++;
    sum->seconds += seconds;
    sum->rival_seconds += seconds * ratio;
    sum->log_sum += log(ratio);
    if (ratio < sum->worst_ratio) {
        sum->worst = row;
        sum->worst_ratio = ratio;
    }
}

void report_finish(gbench_state *state, const bench_row *row, const match *game,
                   const score *scores, int rounds) {
    for (int i = 0; i < game->count; i++) {
        const char *name = game->contenders[i].name;
        const double gflops = 1e-9 * game->flops / scores[i].seconds;
        printf(" | %7.*f", gflops < 10 ? 2 : 1, gflops);
        gbench_counter(state, name, game->unit ? game->unit : "gflops", gflops);
        if (i == 0) {
            if (game->peak_gflops > 0) {
                printf(" %4.0f%%", 100 * gflops / game->peak_gflops);
                gbench_counter(state, name, "peak_share", gflops / game->peak_gflops);
            } else {
                printf(" %5s", "");
            }
            gbench_counter(state, name, "pairs", rounds);
        } else {
            printf(" %5.2f", scores[i].ratio);
            gbench_counter(state, name, "ratio", scores[i].ratio);
            add_to_tally(row, name, scores[i].ratio, game->weight * scores[0].seconds);
        }
        if (scores[i].right) {
            printf(" %7.1e", scores[i].error);
            gbench_counter(state, name, "error", scores[i].error);
        } else {
            printf(" %7s", "WRONG");
            char message[96];
            snprintf(message, sizeof message, "%s gave a wrong result", name);
            gbench_error(state, message);
            wrong_count++;
        }
    }
    printf(" | %5d %s\n", rounds, game->note);
    fflush(stdout);
    gbench_label(state, game->note);
}

int report_summary(void) {
    printf("\n%-24s %7s  %-20s %4s %8s %6s\n", "set", "threads", "against", "rows", "figure",
           "worst");
    for (int i = 0; i < tally_count; i++) {
        const tally *sum = &tallies[i];
        printf("%-24s %7d  %-20s %4d %8.3f %6.2f  %s", sum->worst->set, sum->worst->threads,
               sum->rival, sum->rows,
               sum->seconds > 0 ? sum->rival_seconds / sum->seconds : exp(sum->log_sum / sum->rows),
               sum->worst_ratio, sum->worst->name);
        printf(sum->seconds > 0 ? " (total time: %.1f ms)\n" : "\n", 1e3 * sum->seconds);
    }
    free(tallies);
    return wrong_count;
}
