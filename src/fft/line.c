/* One line's transform, as a matrix of n rows and m columns.
 *
 * The first step transforms the columns, a vector of them at a time, and transposes them into
 * scratch. The second transforms the m elements of what were rows, and writes them as columns. So
 * each lane is a different transform throughout, and the line crosses the memory twice. While it
 * fits the cache, n is a single radix and the first step a single pass; beyond, n and m are about
 * equal. */
#include "fft/line.h"

#include <math.h>

#include "fft/lanes.h"
#include "fft/table.h"

/* A short line may also be multiplied by the transform's matrix, or go to a codelet. */
enum { AS_MATRIX, AS_CODELET };

/* Two steps are called for a line, and one for the product with a matrix. */
enum { SPLIT_CALL_COST = 80, MATRIX_CALL_COST = STEP_CALL_COST };

/* These are costs for each complex vector. Where the columns take several passes, the results are
 * stored and loaded once more, and multiplied by a twiddle that is itself a product. Separate real
 * and imaginary registers must be zipped to and from memory. */
enum { RELOAD_COST = 4, TWO_TWIDDLES_COST = 8, ZIP_COST = 3, SET_CONFLICT_COST = 5 };

/* An L1 data cache has 8 ways, and rows of complex numbers that are a multiple of twice this many
 * bytes apart fall into at most two of its sets. */
enum { L1_WAYS = 8, CONFLICTING_BYTES = 1024 };

/* A resident line is never stored between its passes, which leaves this share of their cost. */
static const double resident_share = 0.7;

/* A team shares a line of this length by the vectors of its shorter side. A split that has fewer
 * of them than this would leave threads idle, and must be this much faster to win. */
enum { SHARED_LENGTH = 1 << 20, VECTORS_FOR_A_TEAM = 64 };
static const double starving_penalty = 1.3;

struct split {
    const struct fft_kernel *kernel;
    int64_t n; /* It is the number of rows, or else AS_MATRIX or AS_CODELET. */
    double cost;
};

static double split_cost(const struct builder *b, const struct fft_kernel *kernel, int64_t n,
                         int64_t m) {
    const int lanes = kernel->lanes, vectors = kernel->paired ? 1 : 2;
    const double across = (double)div_up(m, lanes), down = (double)div_up(n, lanes);
    const double first =
        n <= LARGEST_FAST_RADIX && has_transposing_pass((int)n, lanes)
            ? mla_pass_cost(kernel, (int)n)
            : mla_lane_fft_cost(b, kernel, n) + RELOAD_COST + TWO_TWIDDLES_COST * vectors;
    const double collisions =
        n > L1_WAYS && n <= LARGEST_FAST_RADIX && m * kernel->bytes % CONFLICTING_BYTES == 0
            ? SET_CONFLICT_COST
            : 0;
    const double zips = kernel->paired ? 0 : ZIP_COST;
    const double transposes = vectors * __builtin_ctz(lanes) * across * down * lanes;
    if (kernel->resident && can_be_resident(n, m, lanes))
        return resident_share * weight_of(kernel) * across * (double)n *
               (first + mla_pass_cost(kernel, (int)m));
    return SPLIT_CALL_COST +
           weight_of(kernel) * (across * (double)n * (first + zips + collisions) + transposes +
                                down * (double)m * (mla_lane_fft_cost(b, kernel, m) + zips));
}

static void consider(const struct builder *b, const struct fft_kernel *kernel, int64_t length,
                     int64_t n, struct split *best) {
    if (n < kernel->lanes || length % n || length / n < kernel->lanes)
        return;
    const bool starves = length >= SHARED_LENGTH &&
                         min64(n, length / n) < VECTORS_FOR_A_TEAM * (int64_t)kernel->lanes;
    const double cost = split_cost(b, kernel, n, length / n) * (starves ? starving_penalty : 1);
    if (cost < best->cost)
        *best = (struct split){kernel, n, cost};
}

static struct split as_codelet(const struct builder *b, enum codelet_kind kind, int64_t n) {
    const struct fft_kernel *k = b->kernel;
    while (k && !k->codelet)
        k = mla_next_fft_kernel(b->context, k->type, k);
    if (!k || !has_codelet(kind, n))
        return (struct split){.cost = INFINITY};
    /* Each element is loaded and stored, and passes log2(n) levels of butterflies. Those of the
     * largest primes take time in proportion to the prime. */
    const double memory = kind <= BACKWARDS ? 1.5 : 0.5, per_level = 1.2, per_prime = 0.2;
    const int prime = n % 13 == 0 ? 13 : n % 11 == 0 ? 11 : 0;
    const double each = memory + per_level * log2((double)n) + per_prime * prime;
    return (struct split){k, AS_CODELET, each * (double)n};
}

double mla_codelet_cost(const struct builder *b, enum codelet_kind kind, int64_t n) {
    return as_codelet(b, kind, n).cost;
}

void mla_add_codelet(struct builder *b, enum codelet_kind kind, int64_t n, int sign, double scale) {
    const struct split codelet = as_codelet(b, kind, n);
    const int64_t reals = kind <= BACKWARDS ? 2 * n : kind == FROM_REALS ? n / 2 * 2 + 2 : n;
    struct step *step = mla_add_step(b, codelet.kernel->codelet[kind], reals, true, 0);
    step->n = n;
    step->takes_many = true;
    struct table t;
    if (mla_table_open(b, &t, 1 + n, n)) {
        mla_table_add(&t, (struct number){scale, kind <= BACKWARDS ? scale : -sign * scale});
        for (int64_t k = 0; k < n; k++)
            add_root(&t, k);
    }
    step->table = mla_table_close(&t, NULL);
    b->program->cost += codelet.cost;
    b->program->kernel = codelet.kernel;
    b->program->method = "straight-line";
}

static struct split choose(const struct builder *b, int64_t length) {
    struct split best = as_codelet(b, FORWARDS, length);
    const int64_t root = (int64_t)sqrt((double)length);
    for (const struct fft_kernel *k = b->kernel; k;
         k = mla_next_fft_kernel(b->context, k->type, k)) {
        /* Each entry takes four loads and four FMAs, and each output vector two entries' worth. */
        const double products = (double)div_up(length, k->lanes) * (double)(8 * (length + 2));
        const double as_matrix = MATRIX_CALL_COST + weight_of(k) * products;
        if (k->matrix && length <= LARGEST_MATRIX && as_matrix < best.cost)
            best = (struct split){k, AS_MATRIX, as_matrix};
        /* The columns are either one pass, or within a factor of four of a square's. */
        for (int64_t n = 2; n <= max64(4 * root, LARGEST_RADIX); n++)
            if (n <= LARGEST_RADIX || 4 * n >= root)
                consider(b, k, length, n, &best);
        /* Once both sides are many vectors long, no narrower kernel can win. */
        if (k->paired && root > 16 * (int64_t)k->lanes && best.kernel)
            break;
    }
    return best;
}

double mla_line_fft_cost(const struct builder *b, int64_t n) { return choose(b, n).cost; }

/* Returns the size of the next group of vectors: as many as `walk` is wide, but one that overlaps
 * goes alone. */
static int64_t group_at(int64_t vector, struct range vectors, int lanes, int64_t count,
                        int64_t width) {
    return max64(1, min64(width, min64(vectors.end, count / lanes) - vector));
}

static void transform_columns(const struct step *step, const struct step_memory *at,
                              struct range units) {
    const struct fft_kernel *k = step->kernel;
    const struct range vectors = vectors_in(units, k->lanes, step->m);
    const struct walk *in = &step->walk;
    const struct walk own = directed((struct walk){.pitch = cvec_bytes(k)}, step->n, step->sign);
    char *const done = at->local + in->width * in->buffer_pitch;
    for (int64_t v = vectors.begin, width; v < vectors.end; v += width) {
        const int64_t column = vector_start(v, k->lanes, step->m);
        width = group_at(v, vectors, k->lanes, step->m, in->width);
        run_pass(k, FIRST_PASS, step->fft.pass, at->local, in, at->in + column * 2 * k->bytes,
                 width);
        for (int64_t w = 0; w < width; w++) {
            finish_lane_fft(k, &step->fft, 1, at->local + w * in->buffer_pitch, LAST_OWN_PASS, &own,
                            done, 1);
            k->twiddle_and_transpose(step, done, column + w * k->lanes, at->out);
        }
    }
}

static void transform_rows(const struct step *step, const struct step_memory *at,
                           struct range units) {
    const struct fft_kernel *k = step->kernel;
    const struct range vectors = vectors_in(units, k->lanes, step->n);
    struct walk many;
    if (at->lines > 1) { /* a pass then goes across the lines */
        many = step->walk;
        many.across = at->out_apart;
        many.buffer_pitch = at->in_apart;
    }
    for (int64_t v = vectors.begin, width; v < vectors.end; v += width) {
        width = at->lines > 1 ? 1 : group_at(v, vectors, k->lanes, step->n, step->walk.width);
        finish_lane_fft(k, &step->fft, 0, at->in + v * step->walk.buffer_pitch, LAST_PASS,
                        at->lines > 1 ? &many : &step->walk,
                        at->out + vector_start(v, k->lanes, step->n) * 2 * k->bytes,
                        width * at->lines);
    }
}

/* This is transform_rows for a line that needs only one call of one pass. */
static void transform_short_rows(const struct step *step, const struct step_memory *at,
                                 struct range units) {
    if (at->lines > 1)
        transform_rows(step, at, units);
    else
        step->kernel->pass[LAST_PASS](step->fft.pass, at->in, &step->walk, at->out, step->units);
}

static void prepare_one_pass(struct builder *b, struct step *step) {
    const struct fft_kernel *k = step->kernel;
    const int64_t n = step->n, m = step->m;
    struct table t;
    if (mla_table_open(b, &t, round_up(m, k->lanes) * (n - 1), n * m))
        for (int64_t v = 0; v * k->lanes < m; v++)
            for (int64_t row = 1; row < n; row++)
                for (int lane = 0; lane < k->lanes; lane++)
                    add_scaled_root(&t, -step->sign * row * (vector_start(v, k->lanes, m) + lane),
                                    step->scale);
    step->table = mla_table_close(&t, k);
    step->walk = directed((struct walk){.pitch = m * 2 * k->bytes}, n, step->sign);
    step->takes_many = true;
    step->run = k->transposing_pass;
}

static void add_resident(struct builder *b, const struct fft_kernel *k, int64_t n, int64_t m,
                         int sign, double scale) {
    struct step *step = mla_add_step(b, k->resident, 2 * n * m, true, 0);
    struct table t;
    if (mla_table_open(b, &t, 2 * m * (n - 1), n * m))
        for (int64_t first = 0; first < m; first += k->lanes)
            for (int64_t half_row = 2; half_row < 2 * n; half_row++)
                for (int lane = 0; lane < k->lanes; lane++) {
                    const struct number root =
                        mla_root(&t, -sign * (half_row / 2) * (first + lane));
                    const double part = scale * (half_row % 2 ? root.im : root.re);
                    mla_table_add(&t, (struct number){part, part});
                }
    step->table = mla_table_close(&t, NULL);
    step->n = n;
    step->m = m;
    step->sign = sign;
    step->scale = scale;
    step->takes_many = true;
}

static void prepare_passes(struct builder *b, struct step *step) {
    const struct fft_kernel *k = step->kernel;
    const int64_t n = step->n, m = step->m;
    struct table t;
    if (mla_table_open(b, &t, n * k->lanes, n * m))
        for (int64_t row = 0; row < n; row++)
            for (int lane = 0; lane < k->lanes; lane++)
                add_root(&t, -step->sign * row * lane);
    step->table = mla_table_close(&t, k);
    if (mla_table_open(b, &t, n * div_up(m, k->lanes), n * m))
        for (int64_t v = 0; v * k->lanes < m; v++)
            for (int64_t row = 0; row < n; row++)
                add_scaled_root(&t, -step->sign * row * vector_start(v, k->lanes, m), step->scale);
    step->second_table = mla_table_close(&t, NULL);
    step->fft = mla_plan_lane_fft(b, k, n, true, 1);
    step->walk = mla_column_walk(b, k, n, m * 2 * k->bytes, n * m * 2 * k->bytes);
    step->run = transform_columns;
    b->program->local_bytes =
        max64(b->program->local_bytes, (step->walk.width + 1) * step->walk.buffer_pitch);
}

static void add_matrix(struct builder *b, const struct fft_kernel *k, int64_t n, int sign,
                       double scale) {
    struct step *step = mla_add_step(b, k->matrix, 2 * n, true, 0);
    struct table t;
    if (mla_table_open(b, &t, n * round_up(n, k->lanes), n))
        for (int64_t first = 0; first < n; first += k->lanes)
            for (int64_t j = 0; j < n; j++)
                for (int lane = 0; lane < k->lanes; lane++)
                    add_root(&t, -sign * j * ((first + lane) % n));
    step->table = mla_table_close(&t, k);
    step->n = n;
    step->scale = scale;
    b->program->method = "matrix";
}

void mla_add_line_fft(struct builder *b, int64_t length, int sign, double scale) {
    const struct split split = choose(b, length);
    const struct fft_kernel *k = split.kernel;
    if (split.n == AS_CODELET) {
        mla_add_codelet(b, sign > 0 ? BACKWARDS : FORWARDS, length, sign, scale);
        return;
    }
    b->program->cost += split.cost;
    if (!k)
        return;
    b->program->kernel = k;
    if (split.n == AS_MATRIX) {
        add_matrix(b, k, length, sign, scale);
        return;
    }
    const int64_t n = split.n, m = length / n;
    if (k->resident && can_be_resident(n, m, k->lanes)) {
        add_resident(b, k, n, m, sign, scale);
        return;
    }
    const struct walk walk = mla_column_walk(b, k, m, n * 2 * k->bytes, length * 2 * k->bytes);

    struct step *step =
        mla_add_step(b, NULL, div_up(n, k->lanes) * walk.buffer_pitch / k->bytes, false, 0);
    *step = (struct step){.kernel = k,
                          .units = m / k->lanes,
                          .n = n,
                          .m = m,
                          .scale = scale,
                          .sign = sign,
                          .pitch = walk.buffer_pitch,
                          .out_reals = step->out_reals,
                          .in_scratch = true};
    const bool one_pass = n <= LARGEST_FAST_RADIX && has_transposing_pass((int)n, k->lanes);
    (one_pass ? prepare_one_pass : prepare_passes)(b, step);
    b->program->method = one_pass ? "mixed radix" : "four-step";

    step = mla_add_step(b, transform_rows, 2 * length, false, 0);
    step->kernel = k;
    step->units = n / k->lanes;
    step->n = n;
    step->walk = directed(walk, m, sign);
    step->fft = mla_plan_lane_fft(b, k, m, false, 1);
    step->takes_many = true;
    if (one_pass && step->fft.count == 1 && is_fast_radix((int)m) && n % k->lanes == 0)
        step->run = transform_short_rows;
}
