/* The contract of an FFT kernel, and the steps and passes that it runs.
 *
 * A transform along one axis is a list of steps, in one of two forms. In the form of a LINE, one
 * transform's elements are adjacent and interleaved. In the form of LANES, each lane of a vector is
 * a different transform: a real element is a vector, and a complex one is two. */
#ifndef MLA_FFT_KERNEL_H
#define MLA_FFT_KERNEL_H

#include "base/base.h"
#include "mulacc/tensor.h"

enum form { LINE, LANES_FORM, FORMS };

/* Radices up to the first have straight-line code if FAST_RADICES has their bit. Odd ones up to the
 * second take time in proportion to the radix. */
enum { LARGEST_FAST_RADIX = 20, LARGEST_RADIX = 127, FAST_RADICES = 0x11fffe };

static inline bool is_fast_radix(int radix) {
    return radix <= LARGEST_FAST_RADIX && FAST_RADICES >> radix & 1;
}

/* Whether a kernel has an `open` for this radix: those that fill most of their vectors. */
static inline bool can_open_with(int radix, int lanes) {
    return is_fast_radix(radix) && radix >= lanes &&
           (lanes <= 4 || 4 * (int64_t)radix >= 3 * round_up(radix, lanes));
}

/* Whether a paired kernel's `whole` has a line of n rows and m columns. */
static inline bool can_do_whole(int64_t n, int64_t m, int lanes) {
    return n >= lanes && !(n & (n - 1)) && (m == n || m == 2 * n) && m <= LARGEST_FAST_RADIX &&
           n * m <= 64 * (int64_t)lanes;
}

enum single_kind { FORWARDS, BACKWARDS, FROM_REALS, TO_REALS };

/* Whether a kernel's `single` has a line of n. Above 16 those are lengths that split badly among
 * the lanes of a vector, and for reals only those that cannot be halved, or whose half is too
 * short. */
INLINE bool has_single(enum single_kind kind, int64_t n) {
    return n <= 16 || n == 18 || n == 20 || n == 21 || n == 25 ||
           (kind <= BACKWARDS && (n == 22 || (n >= 24 && n <= 28) || n == 30));
}

/* One pass of a forward transform in lanes, by decimation in frequency. Each of `blocks` blocks has
 * `span` butterflies, whose inputs are `span` apart. The last pass has a span of 1 and no twiddles,
 * and puts the result in natural order: butterfly i reads the block that starts at order[i]. */
struct pass {
    int radix;
    int64_t span, blocks;
    const char *twiddles; /* [span][radix - 1], interleaved */
    const char *roots;    /* [radix], for a radix that is not fast */
    const int32_t *order;
    double scale; /* of a FIRST_PASS, whose twiddles include it, or of a split LAST_OWN_PASS */
};

enum pass_kind {
    FIRST_PASS,   /* from interleaved rows to the buffer */
    INNER_PASS,   /* within the buffer */
    LAST_PASS,    /* from the buffer to interleaved rows */
    LAST_OWN_PASS /* from the buffer to one column of rows in the kernel's own layout */
};

/* The rows that a first pass reads or a last one writes. Each is `width` vectors, `across` apart,
 * and each column of vectors has a buffer of its own.
 *
 * An inverse transform is a forward one with the rows 1 to n - 1 of one side in reverse. Then row i
 * is at i * pitch - wrap, with a negative pitch and wrap = n * pitch, but row 0 stays where it is.
 */
struct walk {
    ptrdiff_t pitch, wrap, across, buffer_pitch;
    int64_t width; /* at most */
};

typedef void pass_function(const struct pass *pass, char *buffer, const struct walk *walk,
                           char *rows, int64_t width);

/* A whole transform in lanes. */
struct lane_fft {
    int64_t length;
    int count;
    const struct pass *pass;
};

/* Real number i of a strand is factor * x[at + i * step]. */
struct strand {
    int64_t at, step;
    double factor;
};

/* Copies from[0] to to[0], or writes zeros if from[0]'s factor is 0. With `roots` it multiplies
 * them by the complex numbers (from[0], from[1]), and writes to[1] and then to[0]. */
struct braid {
    int64_t count;
    struct strand from[2], to[2];
    const char *roots;
};

struct step;

/* `carry` is room for a complex element, and lasts from step to step. `local` is the thread's. */
struct places {
    char *in, *out, *carry, *local;

    /* More than one line only for a step that takes many. */
    int64_t lines;
    ptrdiff_t in_apart, out_apart;
};

/* Does some of the step's units, which are independent of each other. */
typedef void step_function(const struct step *step, const struct places *at, struct range units);

struct step {
    step_function *run;
    const struct fft_kernel *kernel;
    int64_t units;
    int64_t n, m; /* as each function says */
    const void *table, *second_table;
    double scale;
    int sign;
    ptrdiff_t pitch;
    struct lane_fft fft;
    struct walk walk;

    bool takes_many;
    bool in_scratch;   /* `out` must be a buffer, which is aligned */
    bool in_place;     /* `out` may be `in` */
    int64_t out_reals; /* that it writes, counting a vector as one */
    int8_t from, to;   /* which buffers */
};

/* Steps that work element by element have a unit for about this many. */
enum { UNIT_ELEMENTS = 4096 };

enum { LARGEST_MATRIX = 64, CARRY_BYTES = 128 };

/* Moves `count` lines, 1 to `lanes`, between the caller's memory and the form of lanes. Unused
 * lanes are zeros. */
struct lines {
    int64_t length;
    int parts;              /* reals in an element */
    ptrdiff_t along, apart; /* in bytes: from element to element, and from line to line */
};
typedef void move_function(const struct lines *lines, char *memory, int count, char *buffer);

/* The steps that exist in both forms. */
struct form_steps {
    /* Turns the spectrum of n complex numbers into that of the 2n reals that they hold, or back.
     * `table` has a twiddle for each index from 1 to n / 2. In a line they are split, a vector at a
     * time, and the last vector ends at n / 2. */
    step_function *unfold, *fold;

    /* out = in * table, for n elements, and then zeros up to m. */
    step_function *multiply;

    /* Does the n braids in `table`. */
    step_function *mix;

    /* Rader's algorithm for n + 1 elements. `table` is the order to read in, or the weights. */
    step_function *rader_in, *rader_multiply, *rader_out;
};

struct fft_kernel {
    const char *name;
    uint32_t features;
    mulacc_type type;
    bool paired;                 /* see simd/complex.h; it then has no other steps than the folds */
    int lanes, bytes, registers; /* in complex numbers, of one real, and in complex vectors */

    pass_function *pass[4], *odd_pass[4]; /* by pass_kind */

    /* A line is a matrix of n rows and m columns. This transforms its columns in one pass,
     * multiplies them by the split twiddles [vectors of columns][n - 1] in `table`, and transposes
     * them into blocks of m complex vectors, `pitch` apart. A unit is a vector of columns. Where
     * lanes do not divide n or m, the last vector overlaps the one before, and shares its unit. */
    step_function *open;

    /* The same, and then the rest of the transform, with nothing stored between. Its table is
     * small, so it has each twiddle's real part twice and then its imaginary part twice, a vector
     * of each. */
    step_function *whole;

    /* The same for a vector of columns, from `column` on, that `buffer` holds transformed. Row i's
     * twiddle is the product of the vector table[i] and the number second_table[vector][i]. */
    void (*turn)(const struct step *step, const char *buffer, int64_t column, char *out);

    /* Whole lines of the length n, by single_kind. Only one kernel of a CPU has them.
     * `table` has the factors of an element's two parts, and then the roots of order n. */
    step_function *const *single;

    /* A line of n complex numbers times the matrix in `table`: [vectors][n], split. */
    step_function *matrix;

    /* For an odd number n of reals: to complex numbers, back, and from half a spectrum to all of
     * it. */
    step_function *widen, *narrow, *mirror;

    /* From and to n elements of m reals each, which are `pitch` apart. */
    step_function *gather_line, *scatter_line;

    struct form_steps steps[FORMS];
    move_function *gather, *scatter;

    /* For convolutions, on n interleaved numbers: a *= b, and a += i b. */
    void (*multiply_by)(char *a, const char *b, int64_t n);
    void (*add_times_i)(char *a, const char *b, int64_t n);
};

/* Fastest first, and NULL at the end. */
extern const struct fft_kernel *const mla_fft_kernels[];

/* The first of the vector number `index` among those that cover `count` things. */
static inline int64_t vector_start(int64_t index, int lanes, int64_t count) {
    return min64(index * lanes, count - lanes);
}

/* The vectors in these units, when they cover `count` things. */
static inline struct range vectors_in(struct range units, int lanes, int64_t count) {
    return (struct range){
        units.begin, units.end + ((units.end + 1) * lanes > count && units.end * lanes < count)};
}

/* The share of `count` things that falls to these units of a step. Each starts on a multiple of 16.
 */
static inline struct range share_of(const struct step *step, struct range units, int64_t count) {
    if (units.end - units.begin == step->units)
        return (struct range){0, count};
    const int64_t each = count / step->units / 16 * 16;
    return (struct range){units.begin * each, units.end == step->units ? count : units.end * each};
}

#endif
