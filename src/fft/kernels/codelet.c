/* Codelets transform lines that are too short to fill vectors, in straight-line code with one
 * number in a register. */
#define SINGLE_NUMBER
#include "fft/kernels/butterfly.h"
#include "fft/kernels/parts.h"

/* The inverse of a complex line is its transform backwards. A real one's is the conjugate, which
 * the sign of the imaginary part of `scale` makes. */
struct line {
    enum codelet_kind kind;
    int n;
    const char *in;
    char *out;
    cvec scale;
};

INLINE cvec input(const struct line *l, ptrdiff_t j) {
    if (l->kind <= BACKWARDS)
        return c_load(l->in + j * COMPLEX_BYTES);
    if (l->kind == FROM_REALS)
        return c_number(load_real(l->in + j * REAL_BYTES), 0);
    if (2 * j % l->n == 0)
        return c_number(load_real(l->in + j * COMPLEX_BYTES) * l->scale[0], 0);
    return 2 * j < l->n ? c_load(l->in + j * COMPLEX_BYTES) * l->scale
                        : c_load(l->in + (l->n - j) * COMPLEX_BYTES) * (l->scale * c_number(1, -1));
}

INLINE void output(const struct line *l, ptrdiff_t k, cvec x) {
    char *const out = l->out;
    if (l->kind <= BACKWARDS)
        c_store(out + (l->kind == BACKWARDS && k ? l->n - k : k) * COMPLEX_BYTES, x * l->scale);
    else if (l->kind == TO_REALS)
        store_real(out + k * REAL_BYTES, x[0]);
    else if (2 * k <= l->n)
        c_store(out + k * COMPLEX_BYTES,
                2 * k % l->n ? x * l->scale : c_number(x[0] * l->scale[0], 0));
}

/* A butterfly on the whole line, or on row `row` of `a` that the line's columns have become.
 * Coprime factors need no twiddles between: output k is then at k modulo a and k modulo b. */
struct butterfly_io {
    const struct line *line;
    const cvec *held;
    int a, row;
};

INLINE cvec get(struct butterfly_io *io, int index) {
    return io->a == 1 ? input(io->line, index) : io->held[index];
}

INLINE void put(struct butterfly_io *io, int index, cvec value) {
    const int a = io->a, b = io->line->n / a;
    int k = io->row + a * index;
    UNROLL
    for (int times = 0; times < 4; times++)
        if (b % a && times < a && (index + times * b) % a == io->row)
            k = index + times * b;
    output(io->line, k, value);
}

INLINE void transform(const int n, const struct line *line, const char *roots) {
    if (n <= 16 || n == 20) {
        butterfly(n, &(struct butterfly_io){line, NULL, 1, 0});
        return;
    }
    const int a = n == 25 ? 5 : n % 2 || n % 8 == 0 ? 3 : n & -n, b = n / a;
    const bool coprime = b % a;
    cvec grid[5][16];
    UNROLL
    for (int i = 0; i < b; i++) {
        cvec column[5];
        UNROLL
        for (int j = 0; j < a; j++)
            column[j] = input(line, coprime ? (j * b + i * a) % n : j * b + i);
        small_dft(a, column);
        UNROLL
        for (int j = 0; j < a; j++)
            grid[j][i] = coprime || !i || !j
                             ? column[j]
                             : c_mul(column[j], c_twiddle(roots + i * j * COMPLEX_BYTES));
    }
    UNROLL
    for (int j = 0; j < a; j++)
        butterfly(b, &(struct butterfly_io){line, grid[j], a, j});
}

INLINE void lines(const enum codelet_kind kind, const int n, const struct step *step,
                  const struct step_memory *at) {
    if (!has_codelet(kind, n))
        return;
    const char *const table = step->table;
    const ptrdiff_t in_apart = at->in_apart, out_apart = at->out_apart;
    struct line line = {kind, n, at->in, at->out, c_load(table)};
    int64_t left = at->lines;
    do {
        transform(n, &line, table + COMPLEX_BYTES);
        line.in += in_apart;
        line.out += out_apart;
    } while (--left);
}

INLINE void by_length(const enum codelet_kind kind, const struct step *step,
                      const struct step_memory *at) {
    switch (step->n) {
    case 1:
        lines(kind, 1, step, at);
        break;
    case 2:
        lines(kind, 2, step, at);
        break;
    case 3:
        lines(kind, 3, step, at);
        break;
    case 4:
        lines(kind, 4, step, at);
        break;
    case 5:
        lines(kind, 5, step, at);
        break;
    case 6:
        lines(kind, 6, step, at);
        break;
    case 7:
        lines(kind, 7, step, at);
        break;
    case 8:
        lines(kind, 8, step, at);
        break;
    case 9:
        lines(kind, 9, step, at);
        break;
    case 10:
        lines(kind, 10, step, at);
        break;
    case 11:
        lines(kind, 11, step, at);
        break;
    case 12:
        lines(kind, 12, step, at);
        break;
    case 13:
        lines(kind, 13, step, at);
        break;
    case 14:
        lines(kind, 14, step, at);
        break;
    case 15:
        lines(kind, 15, step, at);
        break;
    case 16:
        lines(kind, 16, step, at);
        break;
    case 18:
        lines(kind, 18, step, at);
        break;
    case 20:
        lines(kind, 20, step, at);
        break;
    case 21:
        lines(kind, 21, step, at);
        break;
    case 22:
        lines(kind, 22, step, at);
        break;
    case 24:
        lines(kind, 24, step, at);
        break;
    case 25:
        lines(kind, 25, step, at);
        break;
    case 27:
        lines(kind, 27, step, at);
        break;
    case 26:
        lines(kind, 26, step, at);
        break;
    case 28:
        lines(kind, 28, step, at);
        break;
    default:
        ASSUME(step->n == 30);
        lines(kind, 30, step, at);
    }
}

static void forwards(const struct step *step, const struct step_memory *at, struct range units) {
    (void)units;
    by_length(FORWARDS, step, at);
}

static void backwards(const struct step *step, const struct step_memory *at, struct range units) {
    (void)units;
    by_length(BACKWARDS, step, at);
}

static void from_reals(const struct step *step, const struct step_memory *at, struct range units) {
    (void)units;
    by_length(FROM_REALS, step, at);
}

static void to_reals(const struct step *step, const struct step_memory *at, struct range units) {
    (void)units;
    by_length(TO_REALS, step, at);
}

step_function *const PER_VARIANT(fft_codelets)[] = {forwards, backwards, from_reals, to_reals};
