/* The contract between the convolution algorithms and their kernels. All strides are in bytes. */
#ifndef MLA_CONV_KERNEL_H
#define MLA_CONV_KERNEL_H

#include "conv/problem.h"
#include "gemm/kernel.h"

enum { MAX_LANES = 16 };

/* The epilogue that a kernel can apply itself: clamp(sum + bias). */
struct ending {
    bool plain;
    const char *bias; /* from the first channel of the call; or NULL */
    double low, high;
};

/* Where a kernel reads. Output o meets tap t at data + o out_step + t tap_step, summed over the
 * axes, and channels are adjacent. */
struct source {
    const char *data;
    ptrdiff_t out_step[AXES], tap_step[AXES];
};

/* Where it writes. Channels are adjacent. */
struct sink {
    char *data;
    ptrdiff_t step[AXES];
    struct ending ending;
};

/* Copies m by n elements of any type into rows of a form, adding `add` to integers. It writes whole
 * words, with finite values in their spare places, and nothing else. ROW_F32 stands for f64 too. */
struct move {
    struct view from;
    mulacc_type type;
    int64_t m, n;
    char *to;
    ptrdiff_t to_row;
    enum row_type form;
    int32_t add;
};

/* Steps that are adjacent both in the input and in the weights. A step is one lane of input. */
struct segment {
    ptrdiff_t x;
    int32_t first, steps;
};

/* A block of pixels that all meet the same segments, and n output channels:
 *
 *     out = ending(partial + the chain of FMAs over the segments)
 *
 * The weights are strips, each nr lanes wide, but for a last that has just enough whole vectors. */
struct pixel_tiles {
    int64_t count[AXES], n;
    struct source x;
    const struct segment *segment, *segment_end;
    const char *w;
    int64_t first_step, steps; /* of the strips: where the segments count from, and their length */
    struct sink partial, out;  /* partial.data may be NULL */
    uint32_t zero;             /* integer sums then lose zero times ending.bias */
    bool streams; /* the output is aligned whole vectors, and should bypass the cache */
    struct microkernel_args fetch; /* only for its list of memory to prefetch */
};

/* One row of outputs, for groups that lie side by side in a vector, `per_vector` of them. The
 * weights are [vector][tap][input channel][lane]. */
struct lane_row {
    struct source x;
    struct axis width;
    int64_t first, count;    /* outputs along the width */
    int64_t depths, heights; /* taps that are not padding; x and w start at the first of them */
    const char *w;
    ptrdiff_t w_depth, w_vector;
    int64_t groups;
    int cg, kg, per_vector;
    int32_t order[MAX_LANES]; /* each lane's first input, as an integer as wide as the lane */
    bool to_integers;         /* the sums are whole numbers, to be stored as s32 */
    struct sink out;
};

enum { MAX_LANE_TAPS = 512 /* along the width */ };

/* Up to PLANAR_ROWS output channels along a row of adjacent pixels, in whole vectors. Step l
 * multiplies the pixels from x + offset[l] on by the weights at w + l * w_step. */
struct plane_row {
    const char *x, *w;
    const ptrdiff_t *offset;
    int64_t steps, pixels;
    int rows;
    ptrdiff_t w_step, out_row;
    char *out;
    bool adds;     /* to what `out` holds */
    bool adjacent; /* one row, whose weights and inputs run on from the first step's */
};

enum { PLANAR_ROWS = 3 };

/* F(size, 3) on one square of pixels. Its (size + 2)^2 transformed values are `plane` apart. */
struct square {
    int size;
    int64_t channels;
    char *transformed;
    ptrdiff_t plane;
    struct range rows, columns; /* that exist; other inputs are zero, and other outputs unwritten */
};

/* Each goes with a GEMM kernel. That of a word kernel has only `tiles` and `join`. */
struct conv_kernel {
    const struct gemm_kernel *gemm;
    void (*tiles)(struct pixel_tiles *t);

    /* Turns `rows` of f32 weights, nr apart, less each column's `zero`, into rows of `width` words,
     * and adds each column to `sums`. */
    void (*join)(const float *w, int64_t rows, const float *zero, int64_t width, char *to,
                 char *sums);

    void (*move)(const struct move *move);
    void (*lanes)(const struct lane_row *row);
    void (*planar)(const struct plane_row *row);

    /* sums[j] += the sum over l of x[l][j] y[l][j], for rows of nr. */
    void (*column_products)(const char *x, const char *y, int64_t steps, int64_t n, char *sums);

    /* The first turns the 3 x 3 weights in the first nine planes into all the planes. */
    void (*winograd_weights)(const struct square *s);
    void (*winograd_input)(const struct square *s, const char *x, const ptrdiff_t *step);
    void (*winograd_output)(const struct square *s, const struct sink *out);
};

const struct conv_kernel *mla_conv_kernel(const struct gemm_kernel *gemm);

#endif
