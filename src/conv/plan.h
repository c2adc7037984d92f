/* A plan, which is what the weights and parameters decide, and a schedule, which is what one call
 * adds. */
#ifndef MLA_CONV_PLAN_H
#define MLA_CONV_PLAN_H

#include "conv/kernel.h"
#include "format/quantised.h"
#include "gemm/pack/packed.h"
#include "mulacc/conv.h"
#include "runtime/scratch.h"

/* The parameters and the weights' shape. For a transposed convolution, the axes' stride, dilation
 * and pad are those of the forward one. Their `in` and `out` are not set. */
struct geometry {
    mulacc_conv_params params;
    int rank;
    struct axis axis[AXES];
    int64_t groups, cg, kg;
};

struct spectral {
    int64_t tile[AXES], fft_bytes;
    struct cpu cpu;
    struct mulacc_fft_plan *fft[3]; /* allocations of their own, or NULL */
};

/* One allocation: this header, the scales and zero points, and the weights. */
struct mulacc_conv_plan {
    struct geometry geometry;
    mulacc_tensor w; /* only its type and shape */
    mulacc_type x_type;
    bool has_scales, has_zeros;
    uint32_t flags;

    const struct algorithm *algorithm;
    const struct conv_kernel *kernel, *real; /* the second is the first, or serves a word kernel */
    enum row_type form;                      /* in which the kernel reads x */
    int64_t tap_bytes;                       /* of the packed weights, which grow with the taps */
    mulacc_packed matrix;                    /* for plain GEMM */
    struct spectral spectral;                /* for FFT */

    float *scales, *zeros; /* of each output channel, if w is integer */
    char *weights;
    struct allocator allocator;
    int64_t bytes;

    /* On a GPU there is no algorithm or kernel, and `weights` is an allocation there. */
    struct {
        mulacc_context context;
        mulacc_tensor part[PARTS]; /* of the type 0 if absent */
    } on_device;
};

/* A task is one box of outputs in a bundle of blocks of channels. Only kc and `padded` can change a
 * bit of the result, and neither depends on the thread count. */
struct schedule {
    int64_t box[AXES], boxes[AXES];
    int64_t unit[AXES];    /* boxes, and what is staged for them, are multiples of this */
    int64_t block, blocks; /* output channels, or whole groups, in a block; and blocks */
    int64_t bundle;        /* blocks in a task: narrow ones would share the output's cache lines */
    int64_t kc, nc;        /* a panel of weights */
    bool direct;           /* the kernel applies the epilogue and writes the output */
    bool streams;          /* and does so past the cache */

    /* The input of a box is first copied to the start of scratch, unless the kernel can read it
     * where it lies. Along each axis that is one window of adjacent pixels, or a window for each
     * tap. */
    int64_t staged_channels; /* 0 for no copy */
    bool padded;             /* the padding is written too, and the kernel need not skip it */
    bool in_planes;          /* else the channels are adjacent */
    bool per_tap[AXES];
    ptrdiff_t pitch[AXES], window[AXES], plane;

    ptrdiff_t sums_offset, sums_row, extra_offset;
    struct scratch scratch;
};

static inline int64_t tasks_of(const struct schedule *s) {
    return product_of_axes(s->boxes) * div_up(s->blocks, s->bundle);
}

/* A forward convolution, which may be one phase of a transposed one. */
struct job {
    const mulacc_conv_plan *plan;
    const struct conv_problem *problem;
    const char *weights;
    struct schedule schedule;
};

struct algorithm {
    const char *name;

    /* NULL if it can run the plan's geometry and types, or else the rule that they break. */
    const char *(*misfit)(const mulacc_conv_plan *plan);

    /* Sets tap_bytes, and the kernel and the form if they are not the real ones. */
    void (*prepare)(mulacc_conv_plan *plan, uint32_t features);

    /* Packs part number `part` of a kernel with these taps, of which there are `parts(plan)`. */
    int64_t (*parts)(const mulacc_conv_plan *plan);
    void (*pack)(const mulacc_conv_plan *plan, const struct filter *w, const struct axis *axis,
                 int64_t part, char *to);

    /* Fills in the job's schedule, which starts as zeros. A pure function. */
    void (*schedule)(struct job *job, const struct cpu *cpu, int threads);
    void (*task)(const struct job *job, const struct box *box, int64_t block, char *memory);
};

extern const struct algorithm mla_conv_implicit, mla_conv_pointwise, mla_conv_depthwise,
    mla_conv_grouped, mla_conv_planar, mla_conv_winograd_2, mla_conv_winograd_4, mla_conv_fft;

/* select.c: sets the algorithm and what goes with it, and `bytes`. `axis` has the sizes of a likely
 * call. */
mulacc_status mla_conv_select(mulacc_conv_plan *plan, const struct axis *axis,
                              const struct cpu *cpu);

/* The kernel that multiplies the plan's types a word at a time, or NULL. */
const struct gemm_kernel *mla_conv_word_kernel(const mulacc_conv_plan *plan, uint32_t features);

/* weights.c: lays a plan out in `memory`, of `plan->bytes`; and packs checked weights into one. */
mulacc_conv_plan *mla_conv_place(const mulacc_conv_plan *plan, void *memory);
struct quantised;
int mla_conv_pack(const mulacc_context *context, mulacc_conv_plan *plan, const struct quantised *w);
int64_t mla_conv_header_bytes(const mulacc_conv_plan *plan);

/* Copies the weights of n output channels, `w->out` apart, so that those are adjacent reals. */
void mla_conv_move_filter(const mulacc_conv_plan *plan, const struct filter *w,
                          const struct axis *axis, int64_t inputs, int64_t n, char *to,
                          ptrdiff_t tap_pitch, ptrdiff_t input_pitch);

static inline struct filter filter_at(struct filter w, int64_t group, int64_t out) {
    w.data += group * w.group + out * w.out;
    return w;
}

static inline bool has_integers(const mulacc_conv_plan *plan) { return is_integer(plan->w.type); }

/* Of one element of staged input. */
static inline int64_t staged_bytes(const mulacc_conv_plan *plan) {
    return plan->kernel == plan->real ? plan->real->gemm->bytes : row_step_bytes(plan->form);
}

#endif
