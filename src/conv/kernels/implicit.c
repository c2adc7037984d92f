/* The microkernel of implicit GEMM. Each row of its register tile is a pixel with a pointer of its
 * own, so that a tile runs on across the ends of rows and images. It is compiled for the real types
 * and for each dot product, and defines the variant's descriptor. */
#include "conv/kernels/implicit_tile.h"

/* The pixels of one tile, and how many tiles follow each other along the width from there. */
struct pixel_rows {
    const char *x[THIN_TILE_ROWS];
    char *out[THIN_TILE_ROWS];
    const char *partial[THIN_TILE_ROWS];
    int64_t tiles;
};

/* How far a tile lies from the first in each operand, and its first channel. */
struct place {
    ptrdiff_t x, out, partial, w;
    int64_t channel;
};

/* Multiplies the step that is `u` after the one at `at` and `w`. */
INLINE void step(int rows, int vectors, tile_accumulators acc, const char *const *x, ptrdiff_t at,
                 const char *w, int u) {
    vec column[TILE_VECTORS];
    UNROLL
    for (int j = 0; j < vectors; j++) {
        column[j] = v_load(w + (u * vectors + j) * VECTOR_BYTES);
        if (vectors > 1 && j * VECTOR_BYTES % CACHE_LINE == 0)
            prefetch_l1(w + ((u + B_PREFETCH_STEPS) * vectors + j) * VECTOR_BYTES);
    }
    UNROLL
    for (int i = 0; i < rows; i++)
        multiply_row(vectors, acc[i], x[i] + at + u * REAL_BYTES, column);
}

INLINE void advance(ptrdiff_t *at, const char **w, int vectors, int steps) {
    *at += steps * REAL_BYTES;
    *w += steps * vectors * VECTOR_BYTES;
    __asm__("" : "+r"(*at), "+r"(*w)); /* else each row's pointer would be stepped */
}

/* Runs the steps of a tile of the full width, which prefetches the next panel. Returns the steps
 * that are left. */
INLINE int64_t fetch_and_step(int rows, tile_accumulators acc, struct microkernel_args *fetch,
                              const char *const *x, ptrdiff_t *at, const char **w, int64_t steps) {
    const char *line = *w;
    ptrdiff_t pace;
    while (UNLIKELY(fetch->streams != fetch->streams_end) && steps &&
           (rows < MR || fetch->backlog > 0)) {
        int64_t count = take_paced(fetch, steps, &line, &pace);
        for (steps -= count; count; count--, line += pace) {
            prefetch_l2(line);
            step(rows, TILE_VECTORS, acc, x, *at, *w, 0);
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
                step(rows, TILE_VECTORS, acc, x, *at, *w, u);
            advance(at, w, TILE_VECTORS, STEPS_PER_PREFETCH);
        }
    }
    return steps;
}

/* Stepping pointers costs more than it saves in a shorter segment than this. It is an estimate. */
enum { POINTER_UNROLL = 8, LEAST_STEPS_BY_POINTERS = 32 };

/* Intel's cores split an FMA whose address has an index in two. So where a broadcast is part of the
 * FMA, each row's own pointer is stepped. Returns the steps that are left. */
INLINE int64_t step_pointers(int rows, tile_accumulators acc, const char **x, ptrdiff_t *at,
                             const char **w, int64_t steps) {
    UNROLL
    for (int i = 0; i < rows; i++)
        x[i] = in_register(x[i] + *at);
    *at += (steps & -POINTER_UNROLL) * REAL_BYTES;
    for (; steps >= POINTER_UNROLL; steps -= POINTER_UNROLL, *w += POINTER_UNROLL * VECTOR_BYTES) {
        UNROLL
        for (int u = 0; u < POINTER_UNROLL; u++)
            step(rows, 1, acc, x, 0, *w, u);
        UNROLL
        for (int i = 0; i < rows; i++)
            x[i] = in_register(x[i] + POINTER_UNROLL * REAL_BYTES);
    }
    UNROLL
    for (int i = 0; i < rows; i++)
        x[i] = in_register(x[i] - *at);
    return steps;
}

INLINE void multiply(int rows, int vectors, tile_accumulators acc, struct implicit_args *t,
                     const struct pixel_rows *r, ptrdiff_t shift, const char *micropanel) {
    enum { UNROLLED = 4 };
    const char *x[THIN_TILE_ROWS];
    UNROLL
    for (int i = 0; i < rows; i++)
        x[i] = in_register(r->x[i] + shift);
    for (const struct segment *s = t->segment; s != t->segment_end; s++) {
        const char *w = micropanel + (ptrdiff_t)s->first * vectors * VECTOR_BYTES;
        ptrdiff_t at = s->x;
        int64_t steps = s->steps;
        if (vectors == TILE_VECTORS && rows > 2) {
            if (steps >= B_PREFETCH_STEPS)
                steps = fetch_and_step(rows, acc, &t->fetch, x, &at, &w, steps);
        } else {
            if (vectors == 1 && FOLDS_BROADCAST && rows >= MR && steps >= LEAST_STEPS_BY_POINTERS)
                steps = step_pointers(rows, acc, x, &at, &w, steps);
            for (; rows >= MR && steps >= UNROLLED; steps -= UNROLLED) {
                UNROLL
                for (int u = 0; u < UNROLLED; u++)
                    step(rows, vectors, acc, x, at, w, u);
                advance(&at, &w, vectors, UNROLLED);
            }
        }
        for (const ptrdiff_t end = at + steps * REAL_BYTES; at != end;) {
            step(rows, vectors, acc, x, at, w, 0);
            advance(&at, &w, vectors, 1);
        }
    }
}

/* Applies the epilogue of reals to vector j of each row, or removes the zero point of x. */
INLINE void finish_column(int rows, tile_accumulators acc, int j, const struct implicit_args *t,
                          const char *weight_sums, int64_t channel, vmask mask) {
#ifdef DOT_KERNEL
    if (INTEGERS) {
        const uvec excess = t->zero * v_load_words(weight_sums + j * VECTOR_BYTES);
        UNROLL
        for (int i = 0; i < rows; i++)
            acc[i][j] = (vec)((uvec)acc[i][j] - excess);
        return;
    }
#endif
    (void)weight_sums;
    const struct v_bias_clamp e =
        load_bias_clamp(&t->out.epilogue, (channel + j * LANES) * REAL_BYTES, mask);
    UNROLL
    for (int i = 0; i < rows; i++)
        acc[i][j] = apply_bias_clamp(&e, acc[i][j]);
}

INLINE void store_tile(int rows, int vectors, tile_accumulators acc, const struct implicit_args *t,
                       char *const *out, ptrdiff_t offset, struct columns c) {
#ifdef DOT_KERNEL
    if (CONVERTS && t->out.conversion.type) {
        if (INTEGERS) {
            to_bytes_in_tile(rows, vectors, acc, &t->out, c);
            store_converted(MULACC_U8, rows, vectors, acc, out, offset, c);
        } else {
            store_bf16(rows, vectors, acc, t->out.conversion.has_tiny_terms || t->partial.data, out,
                       offset, c);
        }
        return;
    }
#elif REAL_BITS == 32
    if (UNLIKELY(t->nontemporal)) {
        UNROLL
        for (int i = 0; i < rows; i++) {
            UNROLL
            for (int j = 0; j < vectors; j++)
                v_stream(out[i] + offset + (c.channel + j * LANES) * REAL_BYTES, acc[i][j]);
        }
        return;
    }
#else
    (void)t;
#endif
    UNROLL
    for (int i = 0; i < rows; i++) {
        char *to = out[i] + offset + c.channel * REAL_BYTES;
        UNROLL
        for (int j = 0; j < vectors - 1; j++)
            v_store(to + j * VECTOR_BYTES, acc[i][j]);
        v_store_part(to + (vectors - 1) * VECTOR_BYTES, v_first(c.last), acc[i][vectors - 1]);
    }
}

/* Computes one register tile, for a group's channels from `column` on. */
INLINE void tile(int rows, int vectors, struct implicit_args *t, const struct pixel_rows *r,
                 const struct place *at, int64_t column) {
    tile_accumulators acc;
    UNROLL
    for (int i = 0; i < rows; i++) {
        UNROLL
        for (int j = 0; j < vectors; j++)
            acc[i][j] = (vec){0};
    }
    multiply(rows, vectors, acc, t, r, at->x,
             t->w + at->w + t->steps * column * REAL_BYTES +
                 t->first_step * vectors * VECTOR_BYTES);
    __asm__("" : "+r"(t), "+r"(r)); /* or GCC fetches them from a vector register at each use */
    const struct columns c = {at->channel + column,
                              (int)min64(LANES, t->n - column - (vectors - 1) * LANES)};
    if (t->partial.data) {
        UNROLL
        for (int i = 0; i < rows; i++) {
            const char *from = r->partial[i] + at->partial + c.channel * REAL_BYTES;
            UNROLL
            for (int j = 0; j < vectors; j++)
                acc[i][j] = add_sums(
                    INTEGERS, acc[i][j],
                    v_load_part(from + j * VECTOR_BYTES, v_first(lanes_in(vectors, c, j))));
        }
    }
    if (INTEGERS ? t->weight_sums != NULL : !t->out.epilogue.plain) {
        const char *weight_sums = INTEGERS ? t->weight_sums + at->w + column * REAL_BYTES : NULL;
        UNROLL
        for (int j = 0; j < vectors; j++)
            finish_column(rows, acc, j, t, weight_sums, c.channel,
                          v_first(lanes_in(vectors, c, j)));
    }
    store_tile(rows, vectors, acc, t, r->out, at->out, c);
}

INLINE void row_of_tiles(int rows, struct implicit_args *t, const struct pixel_rows *r,
                         const struct place *at) {
    int64_t column = 0;
    for (; rows <= MR && t->n - column > NR - LANES; column += NR)
        tile(rows, TILE_VECTORS, t, r, at, column);
    const int64_t left = t->n - column;
    if (rows <= MAX_TILE_ROWS && TILE_VECTORS > 3 && left > 2 * LANES)
        tile(rows, TILE_VECTORS - 1, t, r, at, column);
    else if (rows <= MAX_TILE_ROWS && TILE_VECTORS > 2 && left > LANES)
        tile(rows, 2, t, r, at, column);
    else if (left > 0)
        tile(rows, 1, t, r, at, column);
}

INLINE void tiles_of(int rows, struct implicit_args *t, const struct pixel_rows *r) {
    for (int64_t first = 0; first < r->tiles * rows; first += rows) {
        struct place at = {first * t->x.out_step[WIDTH], first * t->out.step[WIDTH],
                           first * t->partial.step[WIDTH], 0, 0};
        in_memory(&at);
        for (int64_t left = t->groups; left;
             left--, at.x += t->x_group, at.w += t->w_group, at.channel += t->n)
            row_of_tiles(rows, t, r, &at);
    }
}

static void rows_1(struct implicit_args *t, const struct pixel_rows *r) { tiles_of(1, t, r); }
static void rows_2(struct implicit_args *t, const struct pixel_rows *r) { tiles_of(2, t, r); }
static void rows_3(struct implicit_args *t, const struct pixel_rows *r) { tiles_of(3, t, r); }
static void rows_4(struct implicit_args *t, const struct pixel_rows *r) { tiles_of(4, t, r); }
static void rows_5(struct implicit_args *t, const struct pixel_rows *r) { tiles_of(5, t, r); }
static void rows_6(struct implicit_args *t, const struct pixel_rows *r) { tiles_of(6, t, r); }
static void rows_8(struct implicit_args *t, const struct pixel_rows *r) { tiles_of(8, t, r); }
static void rows_12(struct implicit_args *t, const struct pixel_rows *r) { tiles_of(12, t, r); }

/* Returns the pixels of the next tile. The last two share what is left, since one or two rows would
 * wait for their FMAs. A thin tile waits anyway, and does better to repeat a pixel. */
static int pixels_in_tile(int64_t left, int height) {
    if (left >= 2 * height || left == height)
        return height;
    if (height == THIN_TILE_ROWS)
        return left < height ? (int)left : left > 2 * MAX_TILE_ROWS ? height : MAX_TILE_ROWS;
    return (int)(left > MR ? min64(MR, (left + 1) / 2) : left);
}

/* Makes one row of those that follow each other in every operand. */
static void join_rows(const struct implicit_args *t, int64_t count[AXES]) {
    for (int a = HEIGHT; a >= BATCH; a--) {
        const int64_t width = count[WIDTH];
        if (count[a] > 1 && (t->x.out_step[a] != width * t->x.out_step[WIDTH] ||
                             t->out.step[a] != width * t->out.step[WIDTH] ||
                             t->partial.step[a] != width * t->partial.step[WIDTH]))
            return;
        count[WIDTH] *= count[a];
        count[a] = 1;
    }
}

static void implicit(struct implicit_args *t) {
    static void (*const by_rows[])(struct implicit_args *, const struct pixel_rows *) = {
        rows_1, rows_2, rows_3,  rows_4,  rows_5,  rows_6,
        rows_8, rows_8, rows_12, rows_12, rows_12, rows_12};
    ASSUME(t->n > 0 && (t->groups == 1 || t->n <= NR));
    const int height = t->n <= LANES ? THIN_TILE_ROWS : t->n <= NR - LANES ? MAX_TILE_ROWS : MR;
    int64_t count[AXES], index[AXES] = {0};
    memcpy(count, t->count, sizeof count);
    join_rows(t, count);
    const ptrdiff_t x_step = t->x.out_step[WIDTH], out_step = t->out.step[WIDTH];
    const ptrdiff_t partial_step = t->partial.step[WIDTH];
    const char *const partials = t->partial.data ? t->partial.data : t->out.data;
    const char *x = t->x.data, *partial = partials;
    char *out = t->out.data;
    int64_t in_row = count[WIDTH];
    for (int64_t left = product_of_axes(count); left;) {
        const int rows = pixels_in_tile(left, height);
        struct pixel_rows r;
        int i = 0;
        for (; i < rows; i++, x += x_step, out += out_step, partial += partial_step) {
            if (UNLIKELY(!in_row--)) {
                next_index(index, count, WIDTH);
                x = t->x.data + offset_of(index, t->x.out_step);
                out = t->out.data + offset_of(index, t->out.step);
                partial = partials + offset_of(index, t->partial.step);
                in_row = count[WIDTH] - 1;
            }
            r.x[i] = x;
            r.out[i] = out;
            r.partial[i] = partial;
        }
        for (; rows > MR && i % 4; i++) {
            r.x[i] = r.x[0];
            r.out[i] = r.out[0];
            r.partial[i] = r.partial[0];
        }
        const bool in_one_row = rows == height && in_row + rows <= count[WIDTH];
        const int64_t room = in_one_row ? min64(in_row, left - 2 * rows) : 0;
        r.tiles = room < rows ? 1 : 1 + room / rows;
        const int64_t more = (r.tiles - 1) * rows;
        by_rows[rows - 1](t, &r);
        x += more * x_step;
        out += more * out_step;
        partial += more * partial_step;
        in_row -= more;
        left -= rows + more;
    }
#if REAL_BITS == 32
    if (t->nontemporal)
        v_end_streams();
#endif
}

#ifdef DOT_KERNEL
static void pack_words(const float *w, int64_t rows, const float *zero, int64_t width, char *to,
                       char *weight_sums) {
    enum { BITS = 32 / DOT_STEPS };
    for (int64_t j = 0; j < width; j += LANES) {
        ivec total = (ivec)v_load(weight_sums + j * REAL_BYTES);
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
        v_store(weight_sums + j * REAL_BYTES, (vec)total);
    }
}
#endif

_Static_assert((int)LANES <= MAX_LANES && (int)NR <= MAX_CONV_NR,
               "The algorithms size arrays by these.");

extern const struct gemm_kernel PER_VARIANT(gemm);

const struct conv_kernel PER_VARIANT(conv) = {
    .name = VARIANT_NAME,
    .bytes = REAL_BYTES,
    .lanes = LANES,
    .nr = NR,
    .takes_groups = true,
    .has_masks = FREE_MASKS,
    .implicit = implicit,
#ifndef DOT_KERNEL
    .features = ISA_FEATURES,
    .reproducible = FUSED,
    .type = REAL_TYPE,
    .form = FORM_F32,
    .gemm = &PER_VARIANT(gemm),
    .epilogue = &PER_VARIANT(epilogue),
    .reorder = PER_VARIANT(conv_reorder),
    .depthwise = PER_VARIANT(conv_depthwise),
    .planar = PER_VARIANT(conv_planar),
    .finish = PER_VARIANT(conv_finish),
#if REAL_BITS == 32 && CONVERTS
    .narrow_depthwise = PER_VARIANT(conv_narrow_depthwise),
#endif
    .gradient_by_outputs = PER_VARIANT(gradient_by_outputs),
    .gradient_by_groups = PER_VARIANT(gradient_by_groups),
    .gradient_by_pixels = PER_VARIANT(gradient_by_pixels),
    .channel_sums = PER_VARIANT(channel_sums),
    .winograd_weights = PER_VARIANT(winograd_weights),
    .winograd_input = PER_VARIANT(winograd_input),
    .winograd_output = PER_VARIANT(winograd_output),
#else
    .features = ISA_FEATURES | DOT_FEATURES,
    .reproducible = INTEGERS,
    .type = INTEGERS ? MULACC_S8 : MULACC_BF16,
    .writes = !CONVERTS ? 0
              : INTEGERS ? MULACC_U8
                         : MULACC_BF16,
    .pack_words = pack_words,
#if defined(DOT_BF16)
    .gradient_by_outputs = PER_VARIANT(gradient_by_outputs),
    .pair = PER_VARIANT(conv_pair),
#ifdef ISA_AVX512
    .narrow_depthwise = PER_VARIANT(conv_narrow_depthwise),
#endif
    .form = FORM_BF16,
    /* Intel's cores with AMX run vdpbf16ps at half the rate of their f32 FMAs. */
    .slow_with = CPU_AMX,
#elif defined(DOT_S16)
    .form = FORM_S16,
#elif defined(DOT_VNNI)
    .form = FORM_U8,
#else
    .form = FORM_S8,
#endif
#endif
};
