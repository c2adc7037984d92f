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

/* A fast radix has a butterfly in straight-line code: 1 to 16, and 20. Other odd radices up to
 * LARGEST_RADIX share a generic butterfly, whose time for each element grows with the radix. */
enum { LARGEST_FAST_RADIX = 20, LARGEST_RADIX = 127, FAST_RADICES = 0x11fffe };

static inline bool is_fast_radix(int radix) {
    return radix <= LARGEST_FAST_RADIX && FAST_RADICES >> radix & 1;
}

/* Tells whether `transposing_pass` has this radix. It has those that fill three quarters of their
 * vectors. */
static inline bool has_transposing_pass(int radix, int lanes) {
    return is_fast_radix(radix) && radix >= lanes &&
           (lanes <= 4 || 4 * (int64_t)radix >= 3 * round_up(radix, lanes));
}

/* Tells whether a paired kernel's `resident` has a line of n rows and m columns. It has the powers
 * of two that fill at most 64 vectors. */
static inline bool can_be_resident(int64_t n, int64_t m, int lanes) {
    return n >= lanes && !(n & (n - 1)) && (m == n || m == 2 * n) && m <= LARGEST_FAST_RADIX &&
           n * m <= 64 * (int64_t)lanes;
}

enum codelet_kind { FORWARDS, BACKWARDS, FROM_REALS, TO_REALS };

/* Tells whether there is a codelet for a line of n. Above 16 those are lengths that split badly
 * among the lanes of a vector, and for reals only those that cannot be halved, or whose half is too
 * short. */
INLINE bool has_codelet(enum codelet_kind kind, int64_t n) {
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

/* These passes make a whole transform in lanes. */
struct lane_fft {
    int64_t length;
    int count;
    const struct pass *pass;
};

/* A strided sequence of reals, whose number i is factor * x[at + i * step]. */
struct sequence {
    int64_t at, step;
    double factor;
};

/* A twiddle pass rearranges the data before or after a Fourier transform, which makes the real,
 * cosine and sine transforms. It multiplies `roots` by the complex numbers (from[0], from[1]), and
 * writes to[1] and then to[0]. Without `roots` it copies from[0] to to[0], or writes zeros if
 * from[0]'s factor is 0. */
struct twiddle_pass {
    int64_t count;
    struct sequence from[2], to[2];
    const char *roots;
};

struct step;

/* The memory that a step works on. `carry` has room for a complex element, and lasts from step to
 * step. `local` is the thread's own scratch. */
struct step_memory {
    char *in, *out, *carry, *local;

    /* Only a step that `takes_many` gets more than one line. */
    int64_t lines;
    ptrdiff_t in_apart, out_apart;
};

/* Does some of the step's units, which are independent of each other. */
typedef void step_function(const struct step *step, const struct step_memory *at,
                           struct range units);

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

/* `matrix` has lines up to LARGEST_MATRIX. A carry holds one complex element of the widest lanes.
 */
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

    /* Makes the n twiddle passes in `table`. */
    step_function *twiddle_passes;

    /* Rader's algorithm for n + 1 elements. `table` is the order to read in, or the weights. */
    step_function *rader_in, *rader_multiply, *rader_out;
};

struct fft_kernel {
    const char *name;
    uint32_t features;
    mulacc_type type;
    bool paired;                 /* see simd/complex.h; it then has no other steps than the folds */
    int lanes, bytes, registers; /* in complex numbers, of one real, and in complex vectors */

    pass_function *pass[4], *generic_pass[4]; /* by pass_kind */

    /* A line is a matrix of n rows and m columns. This transforms its columns in one pass,
     * multiplies them by the split twiddles [vectors of columns][n - 1] in `table`, and transposes
     * them into blocks of m complex vectors, `pitch` apart. A unit is a vector of columns. Where
     * lanes do not divide n or m, the last vector overlaps the one before, and shares its unit. */
    step_function *transposing_pass;

    /* This does that pass and then the rest of the transform, with the line resident in registers.
     * Its table is small, so it has each twiddle's real part twice and then its imaginary part
     * twice, a vector of each. */
    step_function *resident;

    /* This multiplies and transposes as `transposing_pass` does, for the vector of columns from
     * `column` on, which `buffer` holds transformed. Row i's twiddle is the product of the vector
     * table[i] and the number second_table[vector][i]. */
    void (*twiddle_and_transpose)(const struct step *step, const char *buffer, int64_t column,
                                  char *out);

    /* A codelet transforms whole lines of the length n. They are indexed by their kind. Only one
     * kernel of a CPU has them. `table` has the factors of an element's two parts, and then the
     * roots of order n. */
    step_function *const *codelet;

    /* This multiplies a line of n complex numbers by the matrix in `table`: [vectors][n], split. */
    step_function *matrix;

    /* For an odd number n of reals, these make them complex, take the real parts, and extend half a
     * spectrum to all of it. */
    step_function *widen, *narrow, *mirror;

    /* These copy from and to n elements of m reals each, which are `pitch` apart. */
    step_function *gather_line, *scatter_line;

    struct form_steps steps[FORMS];
    move_function *gather, *scatter;

    /* Convolutions use these, which compute a *= b and a += i b on n interleaved numbers. */
    void (*multiply_by)(char *a, const char *b, int64_t n);
    void (*add_times_i)(char *a, const char *b, int64_t n);
};

/* The table has the fastest kernels first, and ends with NULL. */
extern const struct fft_kernel *const mla_fft_kernels[];

/* Returns the time of one of the kernel's instructions, relative to AVX2's. Skylake-SP issues two
 * 512-bit instructions a cycle where it issues three narrower ones, and the portable kernel has no
 * FMA. */
static inline double weight_of(const struct fft_kernel *kernel) {
    const int bytes = kernel->lanes * kernel->bytes << kernel->paired;
    const double avx512 = 1.5, portable = 1.15;
    return bytes == 64 ? avx512 : bytes == 32 || kernel->features ? 1 : portable;
}

/* Returns where vector number `index` starts, among those that cover `count` elements. The last one
 * overlaps the one before, so that it is full. */
static inline int64_t vector_start(int64_t index, int lanes, int64_t count) {
    return min64(index * lanes, count - lanes);
}

/* Returns the vectors of these units. An overlapping last vector belongs to the unit before it. */
static inline struct range vectors_in(struct range units, int lanes, int64_t count) {
    return (struct range){
        units.begin, units.end + ((units.end + 1) * lanes > count && units.end * lanes < count)};
}

/* Returns the share of `count` elements that falls to these units of a step. Each share starts on a
 * multiple of 16, the most lanes that a vector has. */
static inline struct range share_of(const struct step *step, struct range units, int64_t count) {
    if (units.end - units.begin == step->units)
        return (struct range){0, count};
    const int64_t each = count / step->units / 16 * 16;
    return (struct range){units.begin * each, units.end == step->units ? count : units.end * each};
}

#endif
