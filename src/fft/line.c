/* One line's transform, as a matrix of n rows and m columns.
 *
 * The first step transforms the columns, a vector of them at a time, and transposes them into
 * scratch. The second transforms the m elements of what were rows, and writes them as columns. So
 * each lane is a different transform throughout, and the line crosses the memory twice. While it fits
 * the cache, n is a single radix and the first step a single pass; beyond, n and m are about equal. */
#include "fft/line.h"

#include <math.h>
#include <stdlib.h>

#include "fft/lanes.h"
#include "fft/table.h"

struct split {
    const struct fft_kernel *kernel;
    int64_t n; /* 0 for a product with the whole matrix of the transform */
    double cost;
};

static double split_cost(const struct builder *b, const struct fft_kernel *kernel, int64_t n,
                         int64_t m) {
    enum { CALLS = 80, TURN = 14 };
    const int lanes = kernel->lanes;
    const double across = (double)div_up(m, lanes), down = (double)div_up(n, lanes);
    const double first = n <= LARGEST_FAST_RADIX && can_open_with((int)n, lanes)
                             ? mla_pass_cost(kernel, (int)n)
                             : mla_lane_fft_cost(b, kernel, n) + TURN;
    const double transposes = 2.0 * __builtin_ctz(lanes) * across * down * lanes;
    return CALLS + weight_of(kernel) * (across * (double)n * (first + 2) + transposes +
                                        down * (double)m * (mla_lane_fft_cost(b, kernel, m) + 2));
}

static void consider(const struct builder *b, const struct fft_kernel *kernel, int64_t length,
                     int64_t n, struct split *best) {
    if (getenv("FN") && atoll(getenv("FN")) != n) return; // TEMP
    if (n < kernel->lanes || length % n || length / n < kernel->lanes)
        return;
    const double cost = split_cost(b, kernel, n, length / n);
    if (cost < best->cost)
        *best = (struct split){kernel, n, cost};
}

static struct split choose(const struct builder *b, int64_t length) {
    struct split best = {.cost = INFINITY};
    const int64_t root = (int64_t)sqrt((double)length);
    for (const struct fft_kernel *k = b->kernel; k; k = mla_next_fft_kernel(b->context, k->type, k)) {
        const double products = (double)(div_up(length, k->lanes) * (8 * length + 16));
        if (length <= LARGEST_MATRIX && 30 + weight_of(k) * products < best.cost)
            best = (struct split){k, 0, 30 + weight_of(k) * products};
        for (int64_t n = 2; n <= max64(4 * root, LARGEST_RADIX); n++)
            if (n <= LARGEST_RADIX || 4 * n >= root)
                consider(b, k, length, n, &best);
        if (root > 16 * (int64_t)k->lanes && best.kernel) /* narrower vectors cannot win */
            break;
    }
    return best;
}

double mla_line_fft_cost(const struct builder *b, int64_t n) { return choose(b, n).cost; }

/* The next group of vectors: as many as `walk` is wide, but one that overlaps goes alone. */
static int64_t group_at(int64_t vector, struct range vectors, int lanes, int64_t count, int64_t width) {
    return max64(1, min64(width, min64(vectors.end, count / lanes) - vector));
}

static void open_in_passes(const struct step *step, const struct places *at, struct range units) {
    const struct fft_kernel *k = step->kernel;
    const struct range vectors = vectors_in(units, k->lanes, step->m);
    struct rows in = step->walk;
    const struct rows done = {at->local + in.width * in.buffer_pitch, cvec_bytes(k), .width = 1,
                              .factor = {1, 1}};
    for (int64_t v = vectors.begin; v < vectors.end; v += in.width) {
        const int64_t column = vector_start(v, k->lanes, step->m);
        in.width = group_at(v, vectors, k->lanes, step->m, step->walk.width);
        in.data = at->in + column * 2 * k->bytes;
        run_pass(k, FIRST_PASS, step->fft.pass, at->local, &in);
        for (int64_t w = 0; w < in.width; w++) {
            finish_lane_fft(k, &step->fft, 1, at->local + w * in.buffer_pitch, LAST_SPLIT_PASS, &done);
            k->turn(step, done.data, column + w * k->lanes, at->out);
        }
    }
}

static void close_line(const struct step *step, const struct places *at, struct range units) {
    const struct fft_kernel *k = step->kernel;
    const struct range vectors = vectors_in(units, k->lanes, step->n);
    struct rows out = step->walk;
    for (int64_t v = vectors.begin; v < vectors.end; v += out.width) {
        out.width = group_at(v, vectors, k->lanes, step->n, step->walk.width);
        out.data = at->out + vector_start(v, k->lanes, step->n) * 2 * k->bytes;
        finish_lane_fft(k, &step->fft, 0, at->in + v * out.buffer_pitch, LAST_PASS, &out);
    }
}

static void prepare_one_pass(struct builder *b, struct step *step) {
    const struct fft_kernel *k = step->kernel;
    const int64_t n = step->n, m = step->m;
    struct table t;
    if (mla_table_open(b, &t, round_up(m, k->lanes) * (n - 1), n * m))
        for (int64_t v = 0; v * k->lanes < m; v++)
            for (int64_t row = 1; row < n; row++)
                for (int lane = 0; lane < k->lanes; lane++)
                    add_root(&t, row * (vector_start(v, k->lanes, m) + lane));
    step->table = mla_table_close(&t, k);
    step->run = k->open;
}

static void prepare_passes(struct builder *b, struct step *step) {
    const struct fft_kernel *k = step->kernel;
    const int64_t n = step->n, m = step->m;
    struct table t;
    if (mla_table_open(b, &t, n * k->lanes, n * m))
        for (int64_t row = 0; row < n; row++)
            for (int lane = 0; lane < k->lanes; lane++)
                add_root(&t, row * lane);
    step->table = mla_table_close(&t, k);
    if (mla_table_open(b, &t, n * div_up(m, k->lanes), n * m))
        for (int64_t v = 0; v * k->lanes < m; v++)
            for (int64_t row = 0; row < n; row++)
                add_root(&t, row * vector_start(v, k->lanes, m));
    step->second_table = mla_table_close(&t, NULL);
    step->fft = mla_plan_lane_fft(b, k, n, true);
    step->walk = mla_column_walk(b, k, n, m * 2 * k->bytes, n * m * 2 * k->bytes);
    step->walk.factor[1] = step->factor[1];
    step->run = open_in_passes;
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
    step->factor[0] = scale;
    b->program->method = "matrix";
}

/* The inverse is the forward transform with its input and output conjugated. */
void mla_add_line_fft(struct builder *b, int64_t length, int sign, double scale) {
    const struct split split = choose(b, length);
    const struct fft_kernel *k = split.kernel;
    b->program->cost += split.cost;
    if (!k)
        return;
    b->program->kernel = k;
    if (!split.n) {
        add_matrix(b, k, length, sign, scale);
        return;
    }
    const int64_t n = split.n, m = length / n;
    struct rows walk = mla_column_walk(b, k, m, n * 2 * k->bytes, length * 2 * k->bytes);
    walk.factor[0] = scale;
    walk.factor[1] = -sign * scale;

    struct step *step =
        mla_add_step(b, NULL, div_up(n, k->lanes) * walk.buffer_pitch / k->bytes, false, 0);
    *step = (struct step){.kernel = k, .units = m / k->lanes, .n = n, .m = m, .factor = {1, -sign},
                          .pitch = walk.buffer_pitch, .out_reals = step->out_reals, .in_scratch = true};
    const bool one_pass = n <= LARGEST_FAST_RADIX && can_open_with((int)n, k->lanes);
    (one_pass ? prepare_one_pass : prepare_passes)(b, step);
    b->program->method = one_pass ? "mixed radix" : "four-step";

    step = mla_add_step(b, close_line, 2 * length, false, 0);
    step->kernel = k;
    step->units = n / k->lanes;
    step->n = n;
    step->walk = walk;
    step->fft = mla_plan_lane_fft(b, k, m, false);
}
