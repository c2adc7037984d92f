/* The implicit-GEMM tile: each row is a pixel with a pointer of its own, so that a tile runs on
 * across the ends of rows and images. It is compiled for the real types and for each word kernel.
 */
#include "conv/kernels/parts.h"
#if REAL_BITS == 32
#include "simd/narrow.h"
#endif

#if defined(DOT_S16) || defined(DOT_VNNI) || defined(DOT_SDOT) || defined(DOT_I8MM)
#define WORDS
enum { INTEGERS = true };
#elif defined(DOT_BF16)
#define WORDS
enum { INTEGERS = false };
#else
enum { INTEGERS = false };
#endif

#ifdef WORDS
#include "simd/dot.h"
INLINE vec multiply_add(vec sum, vec x, vec w) { return v_dot_full(sum, (uvec)x, (uvec)w); }
enum { FOLDS_BROADCAST = false };
#else
enum { FOLDS_BROADCAST = VECTOR_BYTES == 64 };
INLINE vec multiply_add(vec sum, vec x, vec w) { return v_accumulate(sum, x, w); }
#endif

typedef vec sums[MAX_TILE_ROWS][TILE_VECTORS];

/* The pixels of one tile. */
struct rows {
    const char *x[MAX_TILE_ROWS];
    char *out[MAX_TILE_ROWS];
    ptrdiff_t partial[MAX_TILE_ROWS];
};

/* The step that is `u` after the one at `at` and `w`. */
INLINE void step(int rows, int vectors, sums sum, const char *const *x, ptrdiff_t at, const char *w,
                 int u) {
    vec column[TILE_VECTORS];
    UNROLL
    for (int j = 0; j < vectors; j++) {
        column[j] = v_load(w + (u * vectors + j) * VECTOR_BYTES);
        if (vectors > 1 && j * VECTOR_BYTES % CACHE_LINE == 0)
            prefetch_l1(w + ((u + 8) * vectors + j) * VECTOR_BYTES);
    }
    UNROLL
    for (int i = 0; i < rows; i++) {
        if (vectors == 1 && FOLDS_BROADCAST) {
            sum[i][0] = v_accumulate_lone(sum[i][0], x[i] + at + u * REAL_BYTES, column[0]);
            continue;
        }
        const vec element = v_splat(load_real(x[i] + at + u * REAL_BYTES));
        UNROLL
        for (int j = 0; j < vectors; j++)
            sum[i][j] = multiply_add(sum[i][j], element, column[j]);
    }
}

INLINE void advance(ptrdiff_t *at, const char **w, int vectors, int steps) {
    *at += steps * REAL_BYTES;
    *w += steps * vectors * VECTOR_BYTES;
    __asm__("" : "+r"(*at), "+r"(*w)); /* else each row's pointer would be stepped */
}

/* For tiles of the full width, which prefetch the next panel. Returns the steps that are left. */
INLINE int64_t fetch_and_step(int rows, sums sum, struct microkernel_args *fetch,
                              const char *const *x, ptrdiff_t *at, const char **w, int64_t steps) {
    const char *line = *w;
    ptrdiff_t pace;
    while (UNLIKELY(fetch->streams != fetch->streams_end) && steps &&
           (rows < MR || fetch->backlog > 0)) {
        int64_t count = take_paced(fetch, steps, &line, &pace);
        for (steps -= count; count; count--, line += pace) {
            prefetch_l2(line);
            step(rows, TILE_VECTORS, sum, x, *at, *w, 0);
            advance(at, w, TILE_VECTORS, 1);
        }
    }
    while (rows >= MR && steps >= STEPS_PER_PREFETCH) {
        line = *w;
        int64_t rounds = take_rounds(fetch, steps, &line, &pace);
        for (steps -= rounds * STEPS_PER_PREFETCH; rounds; rounds--, line += pace) {
            prefetch_l2(line);
            UNROLL
            for (int u = 0; u < STEPS_PER_PREFETCH; u++)
                step(rows, TILE_VECTORS, sum, x, *at, *w, u);
            advance(at, w, TILE_VECTORS, STEPS_PER_PREFETCH);
        }
    }
    return steps;
}

/* Intel's cores split an FMA whose address has an index in two. So where a broadcast is part of the
 * FMA, each row's own pointer is stepped. Returns the steps that are left. */
INLINE int64_t step_pointers(int rows, sums sum, const char **x, ptrdiff_t *at, const char **w,
                             int64_t steps) {
    enum { UNROLLED = 8 };
    UNROLL
    for (int i = 0; i < rows; i++)
        x[i] = in_register(x[i] + *at);
    *at += (steps & -UNROLLED) * REAL_BYTES;
    for (; steps >= UNROLLED; steps -= UNROLLED, *w += UNROLLED * VECTOR_BYTES) {
        UNROLL
        for (int u = 0; u < UNROLLED; u++)
            step(rows, 1, sum, x, 0, *w, u);
        UNROLL
        for (int i = 0; i < rows; i++)
            x[i] = in_register(x[i] + UNROLLED * REAL_BYTES);
    }
    UNROLL
    for (int i = 0; i < rows; i++)
        x[i] = in_register(x[i] - *at);
    return steps;
}

INLINE void multiply(int rows, int vectors, sums sum, struct pixel_tiles *t, const struct rows *r,
                     const char *strip) {
    enum { UNROLLED = 4 };
    const char *x[MAX_TILE_ROWS];
    UNROLL
    for (int i = 0; i < rows; i++)
        x[i] = in_register(r->x[i]);
    for (const struct segment *s = t->segment; s != t->segment_end; s++) {
        const char *w = strip + (ptrdiff_t)s->first * vectors * VECTOR_BYTES;
        ptrdiff_t at = s->x;
        int64_t steps = s->steps;
        if (vectors == TILE_VECTORS && rows > 2) {
            steps = fetch_and_step(rows, sum, &t->fetch, x, &at, &w, steps);
        } else if (vectors == 1 && FOLDS_BROADCAST) {
            if (rows > 3 && steps >= 8)
                steps = step_pointers(rows, sum, x, &at, &w, steps);
        } else {
            for (; rows >= MR && steps >= UNROLLED; steps -= UNROLLED) {
                UNROLL
                for (int u = 0; u < UNROLLED; u++)
                    step(rows, vectors, sum, x, at, w, u);
                advance(&at, &w, vectors, UNROLLED);
            }
        }
        for (const ptrdiff_t end = at + steps * REAL_BYTES; at != end;) {
            step(rows, vectors, sum, x, at, w, 0);
            advance(&at, &w, vectors, 1);
        }
    }
}

INLINE void end_column(int rows, sums sum, int j, const struct pixel_tiles *t, ptrdiff_t offset,
                       vmask mask) {
    const struct vector_ending e = ending_at(&t->out.ending, offset, mask);
    UNROLL
    for (int i = 0; i < rows; i++) {
#ifdef WORDS
        if (INTEGERS) {
            sum[i][j] = (vec)((uvec)sum[i][j] - t->zero * (uvec)e.bias);
            continue;
        }
#endif
        sum[i][j] = end_vector(&e, sum[i][j]);
    }
}

/* The channels from `column` on. */
INLINE void tile(int rows, int vectors, struct pixel_tiles *t, const struct rows *r,
                 int64_t column) {
    const ptrdiff_t offset = column * REAL_BYTES;
    const int last = (int)min64(LANES, t->n - column - (vectors - 1) * LANES);
    sums sum;
    UNROLL
    for (int i = 0; i < rows; i++) {
        UNROLL
        for (int j = 0; j < vectors; j++)
            sum[i][j] = (vec){0};
    }
    multiply(rows, vectors, sum, t, r,
             t->w + t->steps * offset + t->first_step * vectors * VECTOR_BYTES);
    __asm__("" : "+r"(t), "+r"(r)); /* or GCC fetches them from a vector register at each use */
    if (t->partial.data) {
        UNROLL
        for (int i = 0; i < rows; i++) {
            const char *from = t->partial.data + r->partial[i] + offset;
            UNROLL
            for (int j = 0; j < vectors; j++)
                sum[i][j] = add_sums(
                    INTEGERS, sum[i][j],
                    v_load_part(from + j * VECTOR_BYTES, v_first(j == vectors - 1 ? last : LANES)));
        }
    }
    if (!t->out.ending.plain) {
        UNROLL
        for (int j = 0; j < vectors; j++)
            end_column(rows, sum, j, t, offset + j * VECTOR_BYTES,
                       v_first(j == vectors - 1 ? last : LANES));
    }
#if REAL_BITS == 32
    if (UNLIKELY(t->streams)) {
        UNROLL
        for (int i = 0; i < rows; i++) {
            UNROLL
            for (int j = 0; j < vectors; j++)
                v_stream(r->out[i] + offset + j * VECTOR_BYTES, sum[i][j]);
        }
        return;
    }
#endif
    UNROLL
    for (int i = 0; i < rows; i++) {
        char *out = r->out[i] + offset;
        UNROLL
        for (int j = 0; j < vectors - 1; j++)
            v_store(out + j * VECTOR_BYTES, sum[i][j]);
        v_store_part(out + (vectors - 1) * VECTOR_BYTES, v_first(last), sum[i][vectors - 1]);
    }
}

INLINE void row_of_tiles(int rows, struct pixel_tiles *t, const struct rows *r) {
    int64_t column = 0;
    for (; rows <= MR && t->n - column > NR - LANES; column += NR)
        tile(rows, TILE_VECTORS, t, r, column);
    const int64_t left = t->n - column;
    if (TILE_VECTORS > 3 && left > 2 * LANES)
        tile(rows, TILE_VECTORS - 1, t, r, column);
    else if (TILE_VECTORS > 2 && left > LANES)
        tile(rows, 2, t, r, column);
    else if (left > 0)
        tile(rows, 1, t, r, column);
}

static void rows_1(struct pixel_tiles *t, const struct rows *r) { row_of_tiles(1, t, r); }
static void rows_2(struct pixel_tiles *t, const struct rows *r) { row_of_tiles(2, t, r); }
static void rows_3(struct pixel_tiles *t, const struct rows *r) { row_of_tiles(3, t, r); }
static void rows_4(struct pixel_tiles *t, const struct rows *r) { row_of_tiles(4, t, r); }
static void rows_5(struct pixel_tiles *t, const struct rows *r) { row_of_tiles(5, t, r); }
static void rows_6(struct pixel_tiles *t, const struct rows *r) { row_of_tiles(6, t, r); }
static void rows_8(struct pixel_tiles *t, const struct rows *r) { row_of_tiles(8, t, r); }

static void tiles(struct pixel_tiles *t) {
    static void (*const by_rows[])(struct pixel_tiles *, const struct rows *) = {
        rows_1, rows_2, rows_3, rows_4, rows_5, rows_6, NULL, rows_8};
    const int height = t->n <= NR - LANES ? MAX_TILE_ROWS : MR;
    const int64_t width = t->count[WIDTH];
    const ptrdiff_t x_step = t->x.out_step[WIDTH], out_step = t->out.step[WIDTH];
    const ptrdiff_t partial_step = t->partial.step[WIDTH];
    int64_t index[AXES] = {0}, in_row = width;
    ptrdiff_t x = 0, out = 0, partial = 0;
    for (int64_t left = product_of_axes(t->count); left;) {
        /* The last two tiles share what is left, as in split_rows. */
        int rows = (int)(left >= 2 * height || left == height ? height
                         : left > MR                          ? min64(MR, (left + 1) / 2)
                                                              : left);
        struct rows r;
        const bool in_one_row = in_row >= rows;
        if (LIKELY(in_one_row)) {
            UNROLL
            for (int i = 0; i < MAX_TILE_ROWS; i++) {
                r.x[i] = in_register(t->x.data + x + i * x_step);
                r.out[i] = (char *)in_register(t->out.data + out + i * out_step);
            }
            for (int i = 0; t->partial.data && i < rows; i++)
                r.partial[i] = partial + i * partial_step;
            x += rows * x_step;
            out += rows * out_step;
            partial += rows * partial_step;
            in_row -= rows;
        }
        for (int i = 0; !in_one_row && i < rows;
             i++, x += x_step, out += out_step, partial += partial_step) {
            if (UNLIKELY(!in_row--)) {
                next_index(index, t->count, WIDTH);
                x = offset_of(index, t->x.out_step);
                out = offset_of(index, t->out.step);
                partial = offset_of(index, t->partial.step);
                in_row = width - 1;
            }
            r.x[i] = t->x.data + x;
            r.out[i] = t->out.data + out;
            r.partial[i] = partial;
        }
        by_rows[rows - 1](t, &r);
        left -= rows;
    }
#if REAL_BITS == 32
    if (t->streams)
        v_end_streams();
#endif
}

#ifdef WORDS
static void join(const float *w, int64_t rows, const float *zero, int64_t width, char *to,
                 char *totals) {
    enum { BITS = 32 / DOT_STEPS };
    for (int64_t j = 0; j < width; j += LANES) {
        ivec total = (ivec)v_load(totals + j * REAL_BYTES);
        for (int64_t l = 0; l < rows; l += DOT_STEPS) {
            uvec words = {0};
            for (int d = 0; d < min64(DOT_STEPS, rows - l); d++) {
                const vec value = v_load(w + (l + d) * NR + j);
                const uvec code =
                    INTEGERS ? (uvec)v_to_int(value - v_load(zero + j)) : (uvec)value >> 16;
                words |= (code & ((1U << BITS) - 1)) << d * BITS;
                total += INTEGERS ? (ivec)code : (ivec){0};
            }
            v_store_words(to + (l / DOT_STEPS * width + j) * REAL_BYTES, v_as_dot_b(words));
        }
        v_store(totals + j * REAL_BYTES, (vec)total);
    }
}
#endif

extern const struct gemm_kernel PER_VARIANT(gemm);

const struct conv_kernel PER_VARIANT(conv) = {
    .gemm = &PER_VARIANT(gemm),
    .tiles = tiles,
#ifdef WORDS
    .join = join,
#else
    .move = PER_VARIANT(move),
    .lanes = PER_VARIANT(lanes),
    .planar = PER_VARIANT(planar),
    .column_products = PER_VARIANT(column_products),
    .winograd_weights = PER_VARIANT(winograd_weights),
    .winograd_input = PER_VARIANT(winograd_input),
    .winograd_output = PER_VARIANT(winograd_output),
#endif
};
