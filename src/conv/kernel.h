/* The contract between the convolution algorithms and their kernels. Kernels allocate nothing and
 * decide nothing. All strides are in bytes. docs/dev/convolution.md draws the layouts. */
#ifndef MLA_CONV_KERNEL_H
#define MLA_CONV_KERNEL_H

#include "conv/problem.h"
#include "epilogue/bias_clamp.h"

/* The most lanes in a vector, and the most output channels in a micro-panel of weights. */
enum { MAX_LANES = 16, MAX_CONV_NR = 64 };

/* Weights are prefetched to L1 this many steps before their use, as in GEMM. */
enum { B_PREFETCH_STEPS = 8 };

/* The type in which a kernel reads its input. */
enum input_form {
    FORM_F32, /* It stands for f64 too. */
    FORM_TF32,
    FORM_BF16,
    FORM_U8, /* The codes keep their zero point, and s8 codes are moved by 128. */
    FORM_S8, /* Likewise, but it is u8 codes that are moved. */
    FORM_S16 /* The zero point has been subtracted. */
};

static inline int form_bytes(enum input_form form) {
    return form == FORM_U8 || form == FORM_S8 ? 1 : form == FORM_BF16 || form == FORM_S16 ? 2 : 4;
}

/* Where a kernel reads. Output o meets tap t at data + o out_step + t tap_step, summed over the
 * axes, and channels are adjacent. */
struct input_view {
    const char *data;
    ptrdiff_t out_step[AXES], tap_step[AXES];
};

/* What makes an output of another type from accumulators:
 *
 *     out = round(clamp((accumulator scale + bias) / divisor)) + zero
 *
 * The bias is that of a bias_clamp. Only s32 accumulators have scales. Only bytes have a divisor, a
 * zero point, and bounds that replace the bias_clamp's and also keep them in range. */
struct conversion {
    mulacc_type type;   /* f32, bf16, f16, u8 for either byte, or 0 if there is no conversion */
    const float *scale; /* of each channel, or NULL */
    float divisor, low, high;
    int32_t zero;
    bool divides, overflows; /* The divisor is not 1; a scale is infinite. */
    bool has_tiny_terms;     /* The bias or a bound may make a subnormal of a sum that is none. */
};

/* Where a kernel writes, and what it applies first. Channels are adjacent. */
struct output_view {
    char *data;
    ptrdiff_t step[AXES];
    struct bias_clamp epilogue;
    struct conversion conversion;
};

/* A reorder copies `lines` blocks of m by n elements, of any type and strides, into contiguous rows
 * of a form, and adds `add` to integers. It fills each row's last 32-bit word with finite values,
 * and writes no more. */
struct reorder_args {
    struct view from;
    mulacc_type type;
    int64_t m, n;
    char *to;
    ptrdiff_t to_row;
    enum input_form form;
    int32_t add;
    int64_t lines;
    ptrdiff_t from_line, to_line;
};

/* Finishing brings `lines` blocks of accumulators, m pixels by n channels, to an output of any
 * strides. The accumulators are contiguous along either axis. */
struct finish_args {
    struct view from, to;
    int64_t m, n, lines;
    ptrdiff_t from_line, to_line;
    struct bias_clamp epilogue;
    struct conversion conversion;
};

/* A run of steps along k that are adjacent both in the input and in the weights. A step is one lane
 * of input: one channel of one tap, or for a dot kernel the two or four channels in a word. */
struct segment {
    ptrdiff_t x; /* from a pixel's pointer to the input of the first step */
    int32_t first, steps;
};

/* Implicit GEMM on a block of pixels that all meet the same segments, and n output channels:
 *
 *     out = epilogue(partial + the chain of FMAs over the segments)
 *
 * The weights are micro-panels of nr lanes. The last has only as many whole vectors as it needs. */
struct implicit_args {
    int64_t count[AXES], n;
    struct input_view x;
    const struct segment *segment, *segment_end;
    const char *w;
    int64_t first_step;              /* The segments count from this step of a micro-panel. */
    int64_t steps;                   /* The length of a whole micro-panel. */
    struct output_view partial, out; /* partial.data may be NULL. */

    /* It is repeated for this many groups, whose outputs follow each other. More than one must each
     * have a single micro-panel. `w_group` also leads from one's weight sums to the next. */
    int64_t groups;
    ptrdiff_t x_group, w_group;

    /* Integer accumulators have no epilogue but in a conversion. Unless `weight_sums` is NULL, each
     * first loses `zero` times the sum of its channel's weights. */
    const char *weight_sums;
    uint32_t zero;

    bool nontemporal; /* The output is aligned whole vectors, and should bypass the cache. */
    struct microkernel_args fetch; /* Only its prefetch streams are used. */
};

/* One row of outputs, for groups that lie side by side in a vector, `per_vector` of them. The
 * weights are [vector][tap][input channel][lane]. */
struct depthwise_args {
    struct input_view x;
    struct axis width;
    int64_t first, count;    /* outputs along the width */
    int64_t depths, heights; /* taps that are not padding; x and w start at the first of them */
    const char *w;
    ptrdiff_t w_depth, w_vector;
    int64_t groups;
    int cg, kg, per_vector;
    int32_t order[MAX_LANES]; /* each lane's first input, as an integer as wide as the lane */
    bool to_integers;         /* The accumulators are whole numbers, to be stored as s32. */
    struct output_view out;

    /* A hint, if the pixels are dense and in no near cache: the rows of x that are new to each row.
     */
    int64_t new_rows;

    /* Only for `narrow_depthwise`: the type of x, and the zero point of bytes. */
    mulacc_type type;
    int32_t zero;
};

/* The depthwise kernel keeps a mask on its stack for each tap along the width. */
enum { MAX_DEPTHWISE_WIDTH = 512 };

/* Up to PLANAR_ROWS output channels along a row of adjacent pixels, in whole vectors. Step l
 * multiplies the pixels from x + offset[l] on by the weights at w + l * w_step. */
struct planar_args {
    const char *x, *w;
    const ptrdiff_t *offset;
    int64_t steps, pixels;
    int rows;
    ptrdiff_t w_step, out_row;
    char *out;
    bool adds;        /* The result is added to what `out` holds. */
    bool to_integers; /* It is whole numbers, to be stored as s32. */
    bool adjacent;    /* There is one row, whose weights and inputs run on from the first step's. */
};

enum { PLANAR_ROWS = 3 };

/* Where a line of pixels starts, in the input and in the output's gradient. */
struct pixel_line {
    ptrdiff_t x, dy;
};

/* Memory that the next region will stage, as columns of cache lines. Each wide tile takes one, and
 * fetches a line of it at each pixel. */
struct columns_ahead {
    const char *line;
    ptrdiff_t pace; /* from a line to the next of its column */
    int64_t columns;
};

/* A part of a filter gradient, with a row for each of some pairs of an input channel and a tap:
 *
 *     acc[i][k] (+)= the sum over the lines and their pixels of x[offset[i]] dy[k]
 *
 * It has n output channels in each of `groups` groups, and those follow each other in dy and acc.
 * A kernel whose lanes are channels may load a whole vector at any element of x or dy. */
struct gradient_args {
    const char *x, *dy;
    const struct pixel_line *line, *line_end;
    int64_t pixels; /* in a line */
    ptrdiff_t x_step, dy_step, x_group, dy_channel;
    const ptrdiff_t *offset;
    int64_t rows, n, groups;
    char *acc;
    ptrdiff_t acc_row;
    bool adds;
    bool adjacent;               /* Each offset is one element more than the one before. */
    struct columns_ahead *ahead; /* A hint: two of them, which the kernel uses up. */
    mulacc_type dy_type;         /* only for `channel_sums` */
};

typedef void gradient_function(const struct gradient_args *args);

/* F(size, 3) on one square tile of pixels. Its (size + 2)^2 transformed values are `plane` apart.
 */
struct winograd_tile {
    int size;
    int64_t channels;
    char *transformed;
    ptrdiff_t plane;
    struct range rows, columns; /* Other inputs are zero, and other outputs are not written. */
};

/* The kernels for one ISA and type. A base kernel, for f32 or f64, has all that is not for words.
 * A dot kernel, for bf16 or s8, multiplies a 32-bit word of channels in each lane. It has only
 * `implicit`, `pack_words` and perhaps a gradient or `narrow_depthwise`, and goes with an f32 base
 * kernel for the rest.
 */
struct conv_kernel {
    const char *name;
    uint32_t features;
    uint32_t slow_with; /* These features mark the CPUs where the base kernel is faster. */
    bool reproducible;
    mulacc_type type; /* of the operands; s8 stands for u8 too */
    enum input_form form;
    int bytes, lanes;   /* of a vector of accumulators */
    int nr;             /* channels in a micro-panel of `implicit` */
    mulacc_type writes; /* the type of the conversion that `implicit` can apply, or 0 */
    bool takes_groups;  /* Otherwise `implicit` gets one group at a time. */
    bool has_masks;     /* A part of a vector is loaded as fast as a whole one. */

    /* For a dot kernel on a matrix unit, the most steps in a call, and otherwise 0. Its segments
     * must leave no gaps, so all its padding is staged. */
    int matrix_chunk;

    /* The GEMM kernel that was compiled with this one. It is bound here and never looked up, so no
     * kernel that joins GEMM's table can take its place. Its nr need not be the one above. */
    const struct gemm_kernel *gemm;
    const struct epilogue_kernel *epilogue;

    void (*implicit)(struct implicit_args *args);

    /* Packs `rows` of f32 weights, nr apart, less each column's `zero`, into rows of `width` words,
     * and adds each column to `weight_sums`. */
    void (*pack_words)(const float *w, int64_t rows, const float *zero, int64_t width, char *to,
                       char *weight_sums);

    void (*reorder)(const struct reorder_args *args);
    void (*finish)(const struct finish_args *args);
    void (*depthwise)(const struct depthwise_args *args);
    void (*planar)(const struct planar_args *args);

    /* Optional: the same as `depthwise` from bf16 to bf16, or from bytes to bytes, where each
     * channel is a group. Without `has_masks`, the groups must be whole vectors. A dot kernel may
     * have a faster one for its type. */
    void (*narrow_depthwise)(const struct depthwise_args *args);

    /* A lane is an output channel of one group, or of one of several that fit in a vector. Channels
     * are adjacent, and each sum is one chain of FMAs in the order of the pixels. */
    gradient_function *gradient_by_outputs, *gradient_by_groups;

    /* A lane is a pixel, and those of a line are adjacent. */
    gradient_function *gradient_by_pixels;

    /* Sums dy itself, of any float type and strides, in one row. */
    gradient_function *channel_sums;

    /* In bf16 kernels: puts each of `second` beside that of `first`, both f32 and whole vectors, as
     * a word for `gradient_by_outputs`. */
    void (*pair)(char *first, const char *second, int64_t bytes);

    /* The first transforms the 3 x 3 weights in the first nine planes into all the planes. */
    void (*winograd_weights)(const struct winograd_tile *tile);
    void (*winograd_input)(const struct winograd_tile *tile, const char *x, const ptrdiff_t *step);
    void (*winograd_output)(const struct winograd_tile *tile, const struct output_view *out);
};

/* Every kernel in this build, the fastest first, and then NULL. */
extern const struct conv_kernel *const mla_conv_kernels[];

/* Finds the fastest base kernel for accumulators of this type, or fails. */
mulacc_status mla_conv_base_kernel(uint32_t features, mulacc_type type, bool reproducible,
                                   const struct conv_kernel **kernel);

/* Returns the fastest dot kernel for bf16 or s8, or NULL. With `only_s16`, it must read FORM_S16.
 */
const struct conv_kernel *mla_conv_find_dot_kernel(uint32_t features, mulacc_type type,
                                                   bool only_s16);

#endif
