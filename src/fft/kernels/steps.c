/* The steps that go element by element, in both forms, and the descriptor of this variant. */
#include "fft/kernels/parts.h"

/* Returns the size of a real element. In a line, only the first lane counts. */
INLINE ptrdiff_t real_bytes(const enum form form) {
    return form == LINE ? REAL_BYTES : VECTOR_BYTES;
}

INLINE void copy_complex(const enum form form, char *to, const char *from) {
    memcpy(to, from, 2 * real_bytes(form));
}

static void multiply_line(const struct step *step, const struct step_memory *at,
                          struct range units) {
    const struct range share = share_of(step, units, step->m);
    const char *const in = at->in, *const table = step->table;
    char *const out = at->out;
    const ptrdiff_t end = min64(share.end, step->n) * COMPLEX_BYTES;
    ptrdiff_t i = share.begin * COMPLEX_BYTES;
    for (; i + CVEC_BYTES <= end; i += CVEC_BYTES)
        c_store(out + i, c_mul(c_load(in + i), c_twiddles(table + i)));
    if (i < end) {
        const int count = (int)((end - i) / COMPLEX_BYTES);
        c_store_part(out + i, count, c_mul(c_load_part(in + i, count), c_twiddles(table + i)));
        i = end;
    }
    if (i < share.end * COMPLEX_BYTES)
        memset(out + i, 0, share.end * COMPLEX_BYTES - i);
}

static void multiply_lanes(const struct step *step, const struct step_memory *at,
                           struct range units) {
    (void)units;
    const char *const in = at->in, *const table = step->table;
    char *const out = at->out;
    const int64_t n = step->n;
    for (int64_t i = 0; i < n; i++)
        c_store_own(out + i * CVEC_BYTES,
                    c_mul(c_load_own(in + i * CVEC_BYTES), c_twiddle(table + i * COMPLEX_BYTES)));
    memset(out + n * CVEC_BYTES, 0, (step->m - n) * CVEC_BYTES);
}

/* A cursor walks a sequence. */
struct cursor {
    char *at;
    ptrdiff_t step;
    real factor;
};

INLINE struct cursor cursor_on(const enum form form, struct sequence s, char *data, int64_t first) {
    return (struct cursor){data + (s.at + first * s.step) * real_bytes(form),
                           s.step * real_bytes(form), (real)s.factor};
}

INLINE void copy_sequence(const enum form form, struct cursor from, struct cursor to,
                          int64_t count) {
    const real factor = from.factor * to.factor;
    for (; count && factor == 0; count--, to.at += to.step)
        memset(to.at, 0, real_bytes(form));
    if (form == LINE && from.step == REAL_BYTES && to.step == REAL_BYTES)
        for (; count >= LANES; count -= LANES, from.at += VECTOR_BYTES, to.at += VECTOR_BYTES)
            v_store(to.at, v_load(from.at) * factor);
    for (; count; count--, from.at += from.step, to.at += to.step) {
        if (form == LINE)
            store_real(to.at, load_real(from.at) * factor);
        else
            v_store(to.at, v_load(from.at) * factor);
    }
}

INLINE void rotate(const enum form form, const struct cursor c[4], const char *root) {
    const real cosine = load_real(root), sine = load_real(root + REAL_BYTES);
    if (form == LINE) {
        const real re = load_real(c[0].at) * c[0].factor, im = load_real(c[1].at) * c[1].factor;
        store_real(c[3].at, (re * sine + im * cosine) * c[3].factor);
        store_real(c[2].at, (re * cosine - im * sine) * c[2].factor);
    } else {
        const cvec x = c_mul((cvec){v_load(c[0].at) * c[0].factor, v_load(c[1].at) * c[1].factor},
                             (struct twiddle){v_splat(cosine), v_splat(sine)});
        v_store(c[3].at, x.im * c[3].factor);
        v_store(c[2].at, x.re * c[2].factor);
    }
}

INLINE void twiddle_passes(const enum form form, const struct step *step,
                           const struct step_memory *at, struct range units) {
    for (const struct twiddle_pass *pass = step->table, *end = pass + step->n; pass < end; pass++) {
        const struct range share = share_of(step, units, pass->count);
        struct cursor c[4] = {cursor_on(form, pass->from[0], at->in, share.begin),
                              cursor_on(form, pass->from[1], at->in, share.begin),
                              cursor_on(form, pass->to[0], at->out, share.begin),
                              cursor_on(form, pass->to[1], at->out, share.begin)};
        const char *const roots = pass->roots;
        if (!roots)
            copy_sequence(form, c[0], c[2], share.end - share.begin);
        for (int64_t i = share.begin; roots && i < share.end; i++) {
            rotate(form, c, roots + i * COMPLEX_BYTES);
            UNROLL
            for (int j = 0; j < 4; j++)
                c[j].at += c[j].step;
        }
    }
}

static void twiddle_line(const struct step *step, const struct step_memory *at,
                         struct range units) {
    twiddle_passes(LINE, step, at, units);
}

static void twiddle_lanes(const struct step *step, const struct step_memory *at,
                          struct range units) {
    twiddle_passes(LANES_FORM, step, at, units);
}

INLINE void permute(const enum form form, const struct step *step, const char *in, char *out,
                    struct range units) {
    const struct range share = share_of(step, units, step->n);
    const int32_t *const order = step->table;
    const ptrdiff_t bytes = 2 * real_bytes(form);
    int64_t i = share.begin;
    for (; i + 4 <= share.end; i += 4) {
        UNROLL
        for (int j = 0; j < 4; j++)
            copy_complex(form, out + (i + j) * bytes, in + order[i + j] * bytes);
    }
    for (; i < share.end; i++)
        copy_complex(form, out + i * bytes, in + order[i] * bytes);
}

/* Element 0 takes no part in Rader's convolution, and waits in `carry`. */
INLINE void rader_in(const enum form form, const struct step *step, const struct step_memory *at,
                     struct range units) {
    if (!units.begin)
        copy_complex(form, at->carry, at->in);
    permute(form, step, at->in, at->out, units);
}

/* Adding element 0 to the product's first element adds it to every output but the first, which is
 * the sum of all. */
INLINE void rader_multiply(const enum form form, const struct step *step,
                           const struct step_memory *at, struct range units) {
    const int lanes = form == LINE ? 1 : LANES;
    real sum[2 * LANES];
    if (!units.begin)
        memcpy(sum, at->in, 2 * real_bytes(form));
    (form == LINE ? multiply_line : multiply_lanes)(step, at, units);
    for (ptrdiff_t i = 0; !units.begin && i < 2 * (ptrdiff_t)lanes; i++) {
        const real first = load_real(at->carry + i * REAL_BYTES);
        store_real(at->out + i * REAL_BYTES, load_real(at->out + i * REAL_BYTES) + first);
        store_real(at->carry + i * REAL_BYTES, (first + sum[i]) * (real)step->scale);
    }
}

INLINE void rader_out(const enum form form, const struct step *step, const struct step_memory *at,
                      struct range units) {
    if (!units.begin)
        copy_complex(form, at->out, at->carry);
    permute(form, step, at->in, at->out + 2 * real_bytes(form), units);
}

static void rader_in_line(const struct step *step, const struct step_memory *at,
                          struct range units) {
    rader_in(LINE, step, at, units);
}

static void rader_in_lanes(const struct step *step, const struct step_memory *at,
                           struct range units) {
    rader_in(LANES_FORM, step, at, units);
}

static void rader_multiply_line(const struct step *step, const struct step_memory *at,
                                struct range units) {
    rader_multiply(LINE, step, at, units);
}

static void rader_multiply_lanes(const struct step *step, const struct step_memory *at,
                                 struct range units) {
    rader_multiply(LANES_FORM, step, at, units);
}

static void rader_out_line(const struct step *step, const struct step_memory *at,
                           struct range units) {
    rader_out(LINE, step, at, units);
}

static void rader_out_lanes(const struct step *step, const struct step_memory *at,
                            struct range units) {
    rader_out(LANES_FORM, step, at, units);
}

/* Each vector has four accumulators, for the latency of an FMA and for accuracy. */
static void matrix(const struct step *step, const struct step_memory *at, struct range units) {
    (void)units;
    const int64_t n = step->n;
    const char *entry = step->table;
    cvec result[LARGEST_MATRIX / LANES];
    for (int64_t v = 0; v * LANES < n; v++) {
        vec sum[4] = {{0}};
        for (int64_t j = 0; j < n; j++, entry += CVEC_BYTES) {
            const struct twiddle x = c_twiddle(at->in + j * COMPLEX_BYTES), w = c_twiddles(entry);
            sum[0] = v_fma(x.re, w.re, sum[0]);
            sum[1] = v_fma(x.im, w.im, sum[1]);
            sum[2] = v_fma(x.re, w.im, sum[2]);
            sum[3] = v_fma(x.im, w.re, sum[3]);
        }
        result[v] =
            (cvec){(sum[0] - sum[1]) * (real)step->scale, (sum[2] + sum[3]) * (real)step->scale};
    }
    for (int64_t v = 0; v * LANES < n; v++)
        c_store_part(at->out + v * CVEC_BYTES, (int)min64(LANES, n - v * LANES), result[v]);
}

INLINE cvec combined(const bool multiplies, cvec a, cvec b) {
    return multiplies ? c_mul(a, (struct twiddle){b.re, b.im}) : c_add_times(a, -1, 1, b);
}

INLINE void combine(const bool multiplies, char *a, const char *b, int64_t n) {
    for (; n >= LANES; n -= LANES, a += CVEC_BYTES, b += CVEC_BYTES)
        c_store(a, combined(multiplies, c_load(a), c_load(b)));
    if (n)
        c_store_part(a, (int)n,
                     combined(multiplies, c_load_part(a, (int)n), c_load_part(b, (int)n)));
}

static void multiply_by(char *a, const char *b, int64_t n) { combine(true, a, b, n); }
static void add_times_i(char *a, const char *b, int64_t n) { combine(false, a, b, n); }

const struct fft_kernel PER_VARIANT(fft) = {
    .name = VARIANT_NAME,
    .features = ISA_FEATURES,
    .type = REAL_TYPE,
    .lanes = LANES,
    .bytes = REAL_BYTES,
    .registers = VECTOR_REGISTERS / 2,
    .pass = {PER_VARIANT(fft_first), PER_VARIANT(fft_inner), PER_VARIANT(fft_last),
             PER_VARIANT(fft_last_own)},
    .generic_pass = {PER_VARIANT(fft_generic_first), PER_VARIANT(fft_generic_inner),
                     PER_VARIANT(fft_generic_last), PER_VARIANT(fft_generic_last_own)},
    .transposing_pass = PER_VARIANT(fft_transposing_pass),
    .twiddle_and_transpose = PER_VARIANT(fft_twiddle_and_transpose),
#ifdef ISA_NEON
    .codelet = PER_VARIANT(fft_codelets),
#endif
    .matrix = matrix,
    .widen = PER_VARIANT(fft_widen),
    .narrow = PER_VARIANT(fft_narrow),
    .mirror = PER_VARIANT(fft_mirror),
    .gather_line = PER_VARIANT(fft_gather_line),
    .scatter_line = PER_VARIANT(fft_scatter_line),
    .steps = {{PER_VARIANT(fft_unfold_line), PER_VARIANT(fft_fold_line), multiply_line,
               twiddle_line, rader_in_line, rader_multiply_line, rader_out_line},
              {PER_VARIANT(fft_unfold_lanes), PER_VARIANT(fft_fold_lanes), multiply_lanes,
               twiddle_lanes, rader_in_lanes, rader_multiply_lanes, rader_out_lanes}},
    .multiply_by = multiply_by,
    .add_times_i = add_times_i,
    .gather = PER_VARIANT(fft_gather),
    .scatter = PER_VARIANT(fft_scatter)};
