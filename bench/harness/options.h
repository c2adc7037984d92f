/* The command line, parsed and checked. */
#ifndef BENCH_OPTIONS_H
#define BENCH_OPTIONS_H

#include "pairing.h"

#include <regex.h>

enum {
    MAX_PEERS = MAX_CONTENDERS - 1,
    MAX_THREAD_COUNTS = 32,
    MAX_SHAPES = 256,
    LAYER_NUMBERS = 14
};

typedef enum bench_mode {
    MODE_PEERS,
    MODE_PACKED,
    MODE_EPILOGUE,
    MODE_THREADS,
    MODE_CONVERT,
    MODE_PRECISION
} bench_mode;

/* Bit i of bench_options.types, .precisions, .conv_forms and .transpositions stands for entry i.
 * The lists end in NULL. */
extern const char *const TYPE_NAMES[];
extern const char *const PRECISION_NAMES[];
extern const char *const CONV_NAMES[];
extern const char *const TRANSPOSITION_NAMES[]; /* entry 2 * trans_a + trans_b */
extern const char *const KIND_NAMES[];          /* of transforms */

typedef struct bench_options {
    char **sets;
    int set_count;
    const char *shape_files[MAX_SHAPES];
    int shape_file_count;
    int shapes[MAX_SHAPES][3]; /* m, n, k */
    int shape_count;
    int layers[MAX_SHAPES][LAYER_NUMBERS];
    int layer_count, batch;
    const char *transforms[MAX_SHAPES];
    int transform_count;
    unsigned types, precisions, conv_forms, transpositions; /* 0 if not given */
    bool filtered;
    regex_t filter;

    int threads[MAX_THREAD_COUNTS];
    int thread_count;
    bench_mode mode;
    const char *peers[MAX_PEERS]; /* only in MODE_PEERS and MODE_PRECISION */
    int peer_count;
    const char *openblas_core;
    const char *baseline; /* the libmulacc.so that replaces every rival, or NULL */

    double beta;
    bool reproducible, strassen;
    int offset, cold_mib, seed;
    double seconds;
    const char *json_path;
    bool list;
} bench_options;

/* Whether the mode is one that convolutions and transforms have too. */
static inline bool times_every_family(const bench_options *options) {
    return options->mode == MODE_PEERS || options->mode == MODE_THREADS;
}

/* Reads up to `capacity` whole numbers, with one of `separators` between each two. Returns how
 * many, or 0 if the text is anything else or a number is out of range. */
int parse_integers(const char *text, const char *separators, int min, int max, int *values,
                   int capacity);

/* Fills in the defaults too. Exits on a bad argument and after --help. */
void parse_options(int argc, char **argv, bench_options *options);

#endif
