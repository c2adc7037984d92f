/* The microkernel of implicit GEMM. Each row of its register tile is a pixel with a pointer of its
 * own, so that a tile runs on across the ends of rows and images. It is compiled for the real types
 * and for each dot product, and defines the variant's descriptor. */
#include "conv/kernels/parts.h"
#if REAL_BITS == 32
#include "simd/narrow.h"
#endif

#if defined(DOT_S16) || defined(DOT_VNNI) || defined(DOT_SDOT) || defined(DOT_I8MM)
#define DOT_KERNEL
enum { INTEGERS = true };
#elif defined(DOT_BF16)
#define DOT_KERNEL
enum { INTEGERS = false };
#else
enum { INTEGERS = false };
#endif

#ifdef DOT_KERNEL
#include "simd/dot.h"
INLINE vec multiply_add(vec acc, vec x, vec w) { return v_dot_full(acc, (uvec)x, (uvec)w); }
enum { FOLDS_BROADCAST = false };
#else
enum { FOLDS_BROADCAST = VECTOR_BYTES == 64 };
INLINE vec multiply_add(vec acc, vec x, vec w) { return v_accumulate(acc, x, w); }
#endif

typedef vec tile_accumulators[MAX_TILE_ROWS][TILE_VECTORS];

/* The pixels of one tile. */
struct pixel_rows {
    const char *x[MAX_TILE_ROWS];
    char *out[MAX_TILE_ROWS];
    ptrdiff_t partial[MAX_TILE_ROWS];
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
    for (int i = 0; i < rows; i++) {
        if (vectors == 1 && FOLDS_BROADCAST) {
            acc[i][0] = v_accumulate_lone(acc[i][0], x[i] + at + u * REAL_BYTES, column[0]);
            continue;
        }
        const vec element = v_splat(load_real(x[i] + at + u * REAL_BYTES));
        UNROLL
        for (int j = 0; j < vectors; j++)
            acc[i][j] = multiply_add(acc[i][j], element, column[j]);
    }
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

enum { POINTER_UNROLL = 8 };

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
                     const struct pixel_rows *r, const char *micropanel) {
    enum { UNROLLED = 4 };
    const char *x[MAX_TILE_ROWS];
    UNROLL
    for (int i = 0; i < rows; i++)
        x[i] = in_register(r->x[i]);
    for (const struct segment *s = t->segment; s != t->segment_end; s++) {
        const char *w = micropanel + (ptrdiff_t)s->first * vectors * VECTOR_BYTES;
        ptrdiff_t at = s->x;
        int64_t steps = s->steps;
        if (vectors == TILE_VECTORS && rows > 2) {
            steps = fetch_and_step(rows, acc, &t->fetch, x, &at, &w, steps);
        } else if (vectors == 1 && FOLDS_BROADCAST) {
            if (rows > 3 && steps >= POINTER_UNROLL)
                steps = step_pointers(rows, acc, x, &at, &w, steps);
        } else {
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

/* Applies the epilogue to vector j of each row, or for integers removes the zero point of x. */
INLINE void finish_column(int rows, tile_accumulators acc, int j, const struct implicit_args *t,
                          ptrdiff_t offset, vmask mask) {
#ifdef DOT_KERNEL
    if (INTEGERS) {
        const uvec excess = t->zero * (uvec)v_load_part(t->weight_sums + offset, mask);
        UNROLL
        for (int i = 0; i < rows; i++)
            acc[i][j] = (vec)((uvec)acc[i][j] - excess);
        return;
    }
#endif
    const struct v_bias_clamp e = load_bias_clamp(&t->out.epilogue, offset, mask);
    UNROLL
    for (int i = 0; i < rows; i++)
        acc[i][j] = apply_bias_clamp(&e, acc[i][j]);
}

/* Computes one register tile, for the channels from `column` on. */
INLINE void tile(int rows, int vectors, struct implicit_args *t, const struct pixel_rows *r,
                 int64_t column) {
    const ptrdiff_t offset = column * REAL_BYTES;
    const int last = (int)min64(LANES, t->n - column - (vectors - 1) * LANES);
    tile_accumulators acc;
    UNROLL
    for (int i = 0; i < rows; i++) {
        UNROLL
        for (int j = 0; j < vectors; j++)
            acc[i][j] = (vec){0};
    }
    multiply(rows, vectors, acc, t, r,
             t->w + t->steps * offset + t->first_step * vectors * VECTOR_BYTES);
    __asm__("" : "+r"(t), "+r"(r)); /* or GCC fetches them from a vector register at each use */
    if (t->partial.data) {
        UNROLL
        for (int i = 0; i < rows; i++) {
            const char *from = t->partial.data + r->partial[i] + offset;
            UNROLL
            for (int j = 0; j < vectors; j++)
                acc[i][j] = add_sums(
                    INTEGERS, acc[i][j],
                    v_load_part(from + j * VECTOR_BYTES, v_first(j == vectors - 1 ? last : LANES)));
        }
    }
    if (INTEGERS ? t->weight_sums != NULL : !t->out.epilogue.plain) {
        UNROLL
        for (int j = 0; j < vectors; j++)
            finish_column(rows, acc, j, t, offset + j * VECTOR_BYTES,
                          v_first(j == vectors - 1 ? last : LANES));
    }
#if REAL_BITS == 32
    if (UNLIKELY(t->nontemporal)) {
        UNROLL
        for (int i = 0; i < rows; i++) {
            UNROLL
            for (int j = 0; j < vectors; j++)
                v_stream(r->out[i] + offset + j * VECTOR_BYTES, acc[i][j]);
        }
        return;
    }
#endif
    UNROLL
    for (int i = 0; i < rows; i++) {
        char *out = r->out[i] + offset;
        UNROLL
        for (int j = 0; j < vectors - 1; j++)
            v_store(out + j * VECTOR_BYTES, acc[i][j]);
        v_store_part(out + (vectors - 1) * VECTOR_BYTES, v_first(last), acc[i][vectors - 1]);
    }
}

INLINE void row_of_tiles(int rows, struct implicit_args *t, const struct pixel_rows *r) {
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

static void rows_1(struct implicit_args *t, const struct pixel_rows *r) { row_of_tiles(1, t, r); }
static void rows_2(struct implicit_args *t, const struct pixel_rows *r) { row_of_tiles(2, t, r); }
static void rows_3(struct implicit_args *t, const struct pixel_rows *r) { row_of_tiles(3, t, r); }
static void rows_4(struct implicit_args *t, const struct pixel_rows *r) { row_of_tiles(4, t, r); }
static void rows_5(struct implicit_args *t, const struct pixel_rows *r) { row_of_tiles(5, t, r); }
static void rows_6(struct implicit_args *t, const struct pixel_rows *r) { row_of_tiles(6, t, r); }
static void rows_8(struct implicit_args *t, const struct pixel_rows *r) { row_of_tiles(8, t, r); }

static void implicit(struct implicit_args *t) {
    static void (*const by_rows[])(struct implicit_args *, const struct pixel_rows *) = {
        rows_1, rows_2, rows_3, rows_4, rows_5, rows_6, NULL, rows_8};
    ASSUME(t->n > 0 && (!INTEGERS || t->out.epilogue.plain));
    const int height = t->n <= NR - LANES ? MAX_TILE_ROWS : MR;
    const int64_t width = t->count[WIDTH];
    const ptrdiff_t x_step = t->x.out_step[WIDTH], out_step = t->out.step[WIDTH];
    const ptrdiff_t partial_step = t->partial.step[WIDTH];
    int64_t index[AXES] = {0}, in_row = width;
    ptrdiff_t x = 0, out = 0, partial = 0;
    for (int64_t left = product_of_axes(t->count); left;) {
        /* The last two tiles share what is left, since one or two rows would wait for their FMAs.
         */
        int rows = (int)(left >= 2 * height || left == height ? height
                         : left > MR                          ? min64(MR, (left + 1) / 2)
                                                              : left);
        struct pixel_rows r;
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
    .depthwise_gradient = PER_VARIANT(depthwise_gradient),
    .winograd_weights = PER_VARIANT(winograd_weights),
    .winograd_input = PER_VARIANT(winograd_input),
    .winograd_output = PER_VARIANT(winograd_output),
#else
    .features = ISA_FEATURES | DOT_FEATURES,
    .reproducible = INTEGERS,
    .type = INTEGERS ? MULACC_S8 : MULACC_BF16,
    .pack_words = pack_words,
#if defined(DOT_BF16)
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
