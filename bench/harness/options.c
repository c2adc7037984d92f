/* Turns the command line into bench_options, or says what is wrong with it. */
#include "options.h"

#include "bench_config.h"
#include "support.h"

#include <argp.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

const char *const TYPE_NAMES[] = {"f32", "f64", NULL};
const char *const PRECISION_NAMES[] = {"bf16",   "f16",    "int8",   "s8",      "w-bf16",
                                       "w-f16",  "w-int8", "w-int4", "w-uint4", "w-table",
                                       "q-int8", "q-int4", NULL};
#define PRECISION_CHOICES                                                                          \
    "bf16, f16, int8, s8, w-bf16, w-f16, w-int8, w-int4, w-uint4, w-table, q-int8, q-int4 and all"
const char *const CONV_NAMES[] = {
    "f32", "fast", "nchw", "bf16", "int8", "data-gradient", "filter-gradient", NULL};
#define CONV_CHOICES "f32, fast, nchw, bf16, int8, data-gradient, filter-gradient and all"
const char *const TRANSPOSITION_NAMES[] = {"nn", "nt", "tn", "tt", NULL};
const char *const KIND_NAMES[] = {"c2c", "r2c", "c2r", NULL};
static const char *const MODE_NAMES[] = {"peers", "packed", "epilogue", "threads", "convert", NULL};

enum {
    KEY_SHAPE = 256,
    KEY_SHAPE_FILE,
    KEY_TYPE,
    KEY_TRANS,
    KEY_FILTER,
    KEY_THREADS,
    KEY_MODE,
    KEY_PRECISION,
    KEY_COLD,
    KEY_CONV,
    KEY_LAYER,
    KEY_FFT,
    KEY_BATCH,
    KEY_SEED,
    KEY_PEER,
    KEY_BASELINE,
    KEY_OPENBLAS_CORE,
    KEY_BETA,
    KEY_REPRODUCIBLE,
    KEY_STRASSEN,
    KEY_OFFSET,
    KEY_TIME,
    KEY_JSON,
    KEY_LIST
};

static const struct argp_option OPTIONS[] = {
    {NULL, 0, NULL, 0, "Rows:", 1},
    {"shapes", KEY_SHAPE_FILE, "FILE", 0,
     "A CSV file of products, convolutions or transforms, in place of the built-in sets. "
     "Repeatable",
     0},
    {"shape", KEY_SHAPE, "MxNxK", 0, "A product of your own: [M,K] times [K,N]. Repeatable", 0},
    {"layer", KEY_LAYER, "LIST", 0,
     "A convolution of your own: the numbers of a row of conv.csv, from n to groups. Repeatable",
     0},
    {"fft", KEY_FFT, "LIST", 0,
     "A transform of your own: c2c, r2c or c2r, a shape and perhaps a batch, such as r2c,400,3000 "
     "or c2c,64x64. Repeatable",
     0},
    {"batch", KEY_BATCH, "COUNT", 0, "Run the convolutions on this many images", 0},
    {"seed", KEY_SEED, "NUMBER", 0, "Draw other rows for the sweeps (default 0)", 0},
    {"type", KEY_TYPE, "LIST", 0,
     "f32, f64 or all: the types for --shape and --fft (default f32), and the rows of a set to "
     "keep",
     0},
    {"trans", KEY_TRANS, "LIST", 0,
     "nn, nt, tn, tt or all: run each row with A and B stored so, instead of as its set says", 0},
    {"threads", KEY_THREADS, "LIST", 0, "Thread counts, such as 1,2 (default 1 and all)", 0},
    {"filter", KEY_FILTER, "REGEX", 0,
     "Keep rows whose full name, such as mid/square_96/f32/nn/threads:1, matches", 0},
    {NULL, 0, NULL, 0, "Contenders:", 2},
    {"mode", KEY_MODE, "MODE", 0,
     "peers (the default): mulacc against other libraries. packed: mulacc with B packed "
     "beforehand against without. epilogue: mulacc with bias and ReLU against without. threads: "
     "mulacc against itself on one thread. convert: "
     "mulacc_convert against memcpy, on the sets cast and quantize",
     0},
    {"precision", KEY_PRECISION, "LIST", 0,
     "Low precision on packed weights, against mulacc's f32 and any --peer that is oneDNN or MKL. "
     "The choices are " PRECISION_CHOICES,
     0},
    {"conv", KEY_CONV, "LIST", 0,
     "Run only convolutions, in these forms (default f32), each against mulacc's default too. The "
     "choices are " CONV_CHOICES,
     0},
    {"cold", KEY_COLD, "MIB", 0,
     "With --precision, take turns on copies of the weights that fill this much memory", 0},
    {"peer", KEY_PEER, "PATH", 0,
     "A shared library with cblas_sgemm and cblas_dgemm, or oneDNN 3. Repeatable "
     "(default " DEFAULT_PEER ")",
     0},
    {"baseline", KEY_BASELINE, "PATH", 0,
     "The src/libmulacc.so of another build, to time in place of every rival", 0},
    {"openblas-core", KEY_OPENBLAS_CORE, "NAME", 0,
     "Make OpenBLAS use this kernel, such as Haswell. MULACC_ISA caps mulacc", 0},
    {NULL, 0, NULL, 0, "The call:", 3},
    {"beta", KEY_BETA, "NUMBER", 0, "Compute C = A B + beta C, with beta from -1 to 1 (default 0)",
     0},
    {"reproducible", KEY_REPRODUCIBLE, NULL, 0, "Pass MULACC_REPRODUCIBLE", 0},
    {"strassen", KEY_STRASSEN, NULL, 0,
     "Pass MULACC_STRASSEN to products, and time mulacc without it too", 0},
    {"offset", KEY_OFFSET, "BYTES", 0, "Start each buffer this far past a 64-byte boundary", 0},
    {NULL, 0, NULL, 0, "The run:", 4},
    {"time", KEY_TIME, "SECONDS", 0,
     "Time for each row, which gets at least 3 pairs (default 0.25)", 0},
    {"json", KEY_JSON, "FILE", 0, "Write the results here once the last row is done", 0},
    {"list", KEY_LIST, NULL, 0, "Name the contenders and the rows, and time nothing", 0},
    {0}};

static const char SUMMARY[] =
    "Times mulacc and its peers in alternation, on the same buffers, and checks their results."
    "\vThe sets of products are tiny, mid, large, prefill, decode, deepbench and lapack. Those of "
    "convolutions are resnet50, mobilenetv2, vgg16, large_kernel, dilated, grouped and audio1d. "
    "Those of transforms are fft_pow2, fft_smooth, fft_prime, fft_real, fft_batch and fft_large. "
    "With no "
    "SET, --shape, --layer or --fft, all of them run. Those of BLAS, blas_matrix and blas_vector, "
    "and the random ones, sweep_gemm, sweep_conv and sweep_fft, run only if named. A LIST is "
    "separated by commas.\n\n"
    "Exit status: 0, 1 if a result was wrong, 2 if the benchmark could not run.";

static double parse_real(const char *option, const char *text, double min, double max) {
    char *end = NULL;
    const double value = strtod(text, &end);
    if (end == text || *end || !(value >= min && value <= max))
        fail("%s is '%s', but must be a number from %g to %g", option, text, min, max);
    return value;
}

int parse_integers(const char *text, const char *separators, int min, int max, int *values,
                   int capacity) {
    for (int count = 0; count < capacity;) {
        char *end = NULL;
        const long long value = strtoll(text, &end, 10);
        if (end == text || value < min || value > max)
            return 0;
        values[count++] = (int)value;
        end += strspn(end, " ");
        if (!*end)
            return count;
        if (!strchr(separators, *end))
            return 0;
        text = end + 1;
    }
    return 0;
}

static int find_name(const char *option, const char *text, const char *const *names,
                     const char *choices) {
    for (int i = 0; names[i]; i++)
        if (strcasecmp(text, names[i]) == 0)
            return i;
    fail("%s has '%s', but the choices are %s", option, text, choices);
}

/* One bit for each of `names` in the list. */
static unsigned parse_names(const char *option, char *list, const char *const *names,
                            const char *choices) {
    unsigned bits = 0;
    char *rest = NULL;
    for (char *word = strtok_r(list, ", ", &rest); word; word = strtok_r(NULL, ", ", &rest))
        bits |= strcasecmp(word, "all") == 0 ? ~0U : 1U << find_name(option, word, names, choices);
    if (!bits)
        fail("%s is empty, but the choices are %s", option, choices);
    return bits;
}

static void add_shape(bench_options *options, const char *text) {
    if (options->shape_count == MAX_SHAPES)
        fail("--shape may be given at most %d times", MAX_SHAPES);
    /* CBLAS takes its sizes as int. */
    if (parse_integers(text, "xX", 1, INT_MAX, options->shapes[options->shape_count++], 3) != 3)
        fail("--shape is '%s', but must be MxNxK with sizes from 1 to %d", text, INT_MAX);
}

static void add_layer(bench_options *options, const char *text) {
    if (options->layer_count == MAX_SHAPES)
        fail("--layer may be given at most %d times", MAX_SHAPES);
    if (parse_integers(text, ",", 0, MULACC_MAX_CONV_STEP, options->layers[options->layer_count++],
                       LAYER_NUMBERS) != LAYER_NUMBERS)
        fail("--layer is '%s', but must be "
             "n,c_in,h,w,c_out,kh,kw,stride_h,stride_w,pad_h,pad_w,dil_h,dil_w,groups",
             text);
}

static void set_threads(bench_options *options, const char *text) {
    options->thread_count =
        parse_integers(text, ",", 1, MULACC_MAX_THREADS, options->threads, MAX_THREAD_COUNTS);
    if (!options->thread_count)
        fail("--threads is '%s', but must list at most %d counts from 1 to %d, such as 1,2", text,
             MAX_THREAD_COUNTS, MULACC_MAX_THREADS);
}

static void set_filter(bench_options *options, const char *text) {
    if (options->filtered)
        fail("--filter may be given once; join patterns with |");
    const int status = regcomp(&options->filter, text, REG_EXTENDED | REG_NOSUB);
    if (status != 0) {
        char reason[128];
        regerror(status, &options->filter, reason, sizeof reason);
        fail("--filter is '%s', which is not a regular expression: %s", text, reason);
    }
    options->filtered = true;
}

static void add_peer(bench_options *options, const char *path) {
    if (options->peer_count == MAX_PEERS)
        fail("--peer may be given at most %d times", MAX_PEERS);
    options->peers[options->peer_count++] = path;
}

static void fill_defaults(bench_options *options) {
    if (options->precisions ? options->mode != MODE_PEERS : options->cold_mib)
        fail("--precision takes no --mode, and --cold needs --precision");
    if ((options->conv_forms || options->layer_count || options->transform_count) &&
        (options->precisions || !times_every_family(options)))
        fail("--conv, --layer and --fft take no --precision, and no --mode but threads");
    if (options->strassen &&
        (options->precisions || options->mode != MODE_PEERS || options->peer_count == MAX_PEERS))
        fail("--strassen takes no --mode or --precision, and at most %d peers", MAX_PEERS - 1);
    if (options->baseline && options->peer_count)
        fail("--baseline replaces every rival, so it takes no --peer");
    if (options->precisions)
        options->mode = MODE_PRECISION;
    else if (options->mode != MODE_PEERS && (options->peer_count || options->openblas_core))
        fail("--mode %s has its own rival, so it takes no --peer or --openblas-core",
             MODE_NAMES[options->mode]);
    if (options->mode == MODE_PEERS && !options->peer_count)
        add_peer(options, DEFAULT_PEER);
    if (!options->thread_count) {
        mulacc_info info = MULACC_INFO_INIT;
        require_ok(mulacc_get_info(NULL, &info));
        options->threads[0] = 1;
        options->threads[1] = info.threads;
        options->thread_count = info.threads > 1 ? 2 : 1;
    }
}

static error_t parse_option(int key, char *text, struct argp_state *state) {
    bench_options *options = state->input;
    switch (key) {
    case KEY_SHAPE:
        add_shape(options, text);
        break;
    case KEY_SHAPE_FILE:
        if (options->shape_file_count == MAX_SHAPES)
            fail("--shapes may be given at most %d times", MAX_SHAPES);
        options->shape_files[options->shape_file_count++] = text;
        break;
    case KEY_TYPE:
        options->types |= parse_names("--type", text, TYPE_NAMES, "f32, f64 and all");
        break;
    case KEY_TRANS:
        options->transpositions |=
            parse_names("--trans", text, TRANSPOSITION_NAMES, "nn, nt, tn, tt and all");
        break;
    case KEY_THREADS:
        set_threads(options, text);
        break;
    case KEY_FILTER:
        set_filter(options, text);
        break;
    case KEY_MODE:
        options->mode =
            find_name("--mode", text, MODE_NAMES, "peers, packed, epilogue, threads and convert");
        break;
    case KEY_PRECISION:
        options->precisions |= parse_names("--precision", text, PRECISION_NAMES, PRECISION_CHOICES);
        break;
    case KEY_CONV:
        options->conv_forms |= parse_names("--conv", text, CONV_NAMES, CONV_CHOICES);
        break;
    case KEY_LAYER:
        add_layer(options, text);
        break;
    case KEY_FFT:
        if (options->transform_count == MAX_SHAPES)
            fail("--fft may be given at most %d times", MAX_SHAPES);
        options->transforms[options->transform_count++] = text;
        break;
    case KEY_BATCH:
        if (!parse_integers(text, "", 1, 4096, &options->batch, 1))
            fail("--batch is '%s', but must be a whole number from 1 to 4096", text);
        break;
    case KEY_SEED:
        if (!parse_integers(text, "", 0, INT_MAX, &options->seed, 1))
            fail("--seed is '%s', but must be a whole number from 0 to %d", text, INT_MAX);
        break;
    case KEY_COLD:
        if (!parse_integers(text, "", 0, 4096, &options->cold_mib, 1))
            fail("--cold is '%s', but must be a whole number from 0 to 4096", text);
        break;
    case KEY_PEER:
        add_peer(options, text);
        break;
    case KEY_BASELINE:
        options->baseline = text;
        break;
    case KEY_OPENBLAS_CORE:
        options->openblas_core = text;
        break;
    case KEY_BETA:
        /* C is fed back from call to call, and would overflow with a larger factor. */
        options->beta = parse_real("--beta", text, -1, 1);
        break;
    case KEY_REPRODUCIBLE:
        options->reproducible = true;
        break;
    case KEY_STRASSEN:
        options->strassen = true;
        break;
    case KEY_OFFSET:
        if (!parse_integers(text, "", 0, 63, &options->offset, 1))
            fail("--offset is '%s', but must be a whole number from 0 to 63", text);
        break;
    case KEY_TIME:
        options->seconds = parse_real("--time", text, 0, 3600);
        break;
    case KEY_JSON:
        options->json_path = text;
        break;
    case KEY_LIST:
        options->list = true;
        break;
    case ARGP_KEY_ARGS:
        options->sets = state->argv + state->next;
        options->set_count = state->argc - state->next;
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

void parse_options(int argc, char **argv, bench_options *options) {
    static const struct argp parser = {
        .options = OPTIONS, .parser = parse_option, .args_doc = "[SET...]", .doc = SUMMARY};
    *options = (bench_options){.seconds = 0.25};
    argp_err_exit_status = EXIT_CANNOT_RUN;
    argp_parse(&parser, argc, argv, 0, NULL, options);
    fill_defaults(options);
}
