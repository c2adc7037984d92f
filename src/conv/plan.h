/* A plan is what the weights and the parameters decide. A schedule is what one call's image and
 * threads add. An algorithm supplies the steps that make and run both. */
#ifndef MLA_CONV_PLAN_H
#define MLA_CONV_PLAN_H

#include "conv/staging.h"
#include "format/quantised.h"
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

/* What convolution by FFT keeps in a plan. */
struct fft_convolution {
    int64_t tile[AXES]; /* The lengths of the transforms. */
    int64_t scratch_bytes;
    struct cpu cpu;
    struct mulacc_fft_plan *plans[3]; /* Each is an allocation of its own, or NULL. */
};

/* One allocation holds this header, the scales and zero points, and the packed weights. */
struct mulacc_conv_plan {
    struct geometry geometry;
    mulacc_tensor w; /* Only its type and shape are set. */
    mulacc_type x_type;
    bool has_scales, has_zeros;
    uint32_t flags;

    const struct algorithm *algorithm;
    const struct conv_kernel *base;   /* for f32 or f64 */
    const struct conv_kernel *kernel; /* The one that multiplies: `base`, or a dot kernel. */
    enum input_form form;             /* in which `kernel` reads x */
    int64_t tap_bytes;                /* The packed weights take this much for each tap. */
    mulacc_packed matrix;             /* only for the pointwise algorithm */
    struct fft_convolution fft;       /* only for the FFT algorithm */

    float *scales, *zeros; /* of each output channel, if w is integer */
    char *weights;
    struct allocator allocator;
    int64_t bytes;

    /* On a device there is no algorithm or kernel, and `weights` is an allocation there. */
    struct {
        mulacc_context context;
        mulacc_tensor part[PARTS]; /* An absent part has the type 0. */
    } on_device;
};

/* A task is one region of output pixels in a bundle of blocks of channels. Only kc and `padded` can
 * change a bit of the result, and neither depends on the thread count. */
struct schedule {
    int64_t region[AXES], regions[AXES]; /* The size of one, and how many there are. */
    int64_t unit[AXES];    /* Regions, and what is staged for them, are multiples of this. */
    int64_t block, blocks; /* The output channels, or whole groups, in one; and how many. */
    int64_t bundle;        /* The blocks in a task. Narrow ones apart would share cache lines. */
    int64_t kc, nc;        /* The steps and the channels of a panel of weights. */
    bool fused;            /* The kernel applies the epilogue and writes the output. */
    bool nontemporal;      /* It does so past the cache. */
    bool prefetches;       /* It fetches the images ahead, as they are in no near cache. */
    int64_t together;      /* The groups in a block, if it would be too small with one. */
    int64_t widest;        /* If it is not 0, no region is wider. */
    const struct conv_kernel *rounder; /* NULL, or a dot kernel that is faster than the base. */
    int flat_axes; /* Before the width, this many are run through as part of it. */

    /* A region's input is first copied to the start of scratch, unless the kernel can read it where
     * it lies. */
    struct staging stage;

    /* After the staged input come a row of accumulators for each pixel, and then whatever else the
     * algorithm needs. */
    ptrdiff_t acc_offset, acc_row, extra_offset;
    struct scratch scratch;
};

static inline int64_t tasks_of(const struct schedule *s) {
    return product_of_axes(s->regions) * div_up(s->blocks, s->bundle);
}

/* An epilogue is short if it is at most a bias for each channel, a clamp and a conversion. It then
 * has the form that convolution's own kernels take. Any other goes through the general passes. */
struct short_epilogue {
    struct bias_clamp bias_clamp;
    struct conversion conversion;
};

/* A forward convolution, which may be one phase of a transposed one. */
struct job {
    const mulacc_conv_plan *plan;
    const struct conv_problem *problem;
    const char *weights;
    const struct short_epilogue *epilogue; /* NULL if it is not short */
    int phases;                            /* that run together, with this one */
    struct schedule schedule;
};

/* Where the packed weights of one output channel lie. Input channel c of tap t is at
 *
 *     data + t * tap + c / depth * word + within[c % depth]
 *
 * where `depth` weights share a 32-bit word, or is 1 if they are no narrower than that. */
struct packed_channel {
    const char *data;
    int bytes; /* of a weight, which is s8, s16 or bf16, f32, or f64 */
    ptrdiff_t tap, word, within[4];
    float zero; /* This has been subtracted from an integer's code. */
};

/* Each file of algorithms/ defines one or two of these. A plan calls the members in this order. */
struct algorithm {
    const char *name;

    /* Returns NULL if it can run the plan's geometry and types, or else the rule that they break.
     */
    const char *(*why_unfit)(const mulacc_conv_plan *plan);

    /* Sets tap_bytes, and `kernel` and `form` if it takes a dot kernel. It allocates nothing. */
    mulacc_status (*prepare)(mulacc_conv_plan *plan, uint32_t features);

    /* Optional. Sets up what else it keeps in a plan, once that has its memory. */
    mulacc_status (*init)(const mulacc_context *context, mulacc_conv_plan *plan);

    /* Packs part number `part` of a filter with these taps. There are `parts(plan)` of them, and
     * they may be packed on different threads. */
    int64_t (*parts)(const mulacc_conv_plan *plan);
    void (*pack)(const mulacc_conv_plan *plan, const struct filter *w, const struct axis *axis,
                 int64_t part, char *to);

    /* Finds what `pack` made of one output channel, in the filter that it packed at `weights`. An
     * algorithm that transforms the weights leaves it NULL, and they cannot be exported. */
    struct packed_channel (*locate)(const mulacc_conv_plan *plan, const struct axis *axis,
                                    int64_t group, int64_t out, const char *weights);

    /* Fills in the job's schedule, which starts as zeros. It is a pure function. */
    void (*schedule)(struct job *job, const struct cpu *cpu, int threads);
    void (*task)(const struct job *job, const struct region *region, int64_t block, char *memory);

    /* In place of those two, an algorithm may run the whole call, as mla_conv_run describes. */
    mulacc_status (*run)(const mulacc_context *context, const mulacc_conv_plan *plan,
                         const struct conv_problem *p, const mulacc_options *options,
                         mulacc_choice *choice);
};

extern const struct algorithm mla_conv_implicit, mla_conv_pointwise, mla_conv_depthwise,
    mla_conv_grouped, mla_conv_planar, mla_conv_winograd_2, mla_conv_winograd_4, mla_conv_fft;

/* ---- select.c ---- */

/* Sets the algorithm, what goes with it, and `bytes`. `axis` has the sizes of a likely call. */
mulacc_status mla_conv_select(mulacc_conv_plan *plan, const struct axis *axis,
                              const struct cpu *cpu);

/* Finds the dot kernel for the plan's types. It gives NULL for floats that have none, and fails for
 * integers. `only_s16` is as for mla_conv_find_dot_kernel. */
mulacc_status mla_conv_dot_kernel(const mulacc_conv_plan *plan, uint32_t features, bool only_s16,
                                  const struct conv_kernel **kernel);

/* ---- select_direct.c ---- */

/* Returns the fastest of the algorithms that add up the products themselves. */
const struct algorithm *mla_conv_direct_algorithm(const mulacc_conv_plan *plan, uint32_t features);

/* Returns the plan's algorithm, or the planar one if that is faster for this image and can read the
 * plan's weights. The problem is not empty. */
const struct algorithm *mla_conv_algorithm_for(const mulacc_conv_plan *plan,
                                               const struct conv_problem *p);

/* ---- run.c ---- */

/* Runs the problem, or with `options` NULL only says what that would do. */
mulacc_status mla_conv_run(const mulacc_context *context, const mulacc_conv_plan *plan,
                           const struct conv_problem *p, const mulacc_options *options,
                           mulacc_choice *choice);

/* ---- weights.c ---- */

int64_t mla_conv_header_bytes(const mulacc_conv_plan *plan);

/* Copies a plan to `memory`, of `plan->bytes`, and lays out its arrays there. */
mulacc_conv_plan *mla_conv_place(const mulacc_conv_plan *plan, void *memory);

/* Describes a checked tensor that has the shape and type of the plan's weights, and is not empty.
 */
struct filter mla_conv_filter_of(const mulacc_conv_plan *plan, const mulacc_tensor *w);

/* Packs checked weights into a placed plan. Returns how many threads it asked for. */
int mla_conv_pack(const mulacc_context *context, mulacc_conv_plan *plan, const struct quantised *w);

/* Copies the weights of n output channels, `w->out` apart, so that those are adjacent reals. */
void mla_conv_reorder_filter(const mulacc_conv_plan *plan, const struct filter *w,
                             const struct axis *axis, int64_t inputs, int64_t n, char *to,
                             ptrdiff_t tap_pitch, ptrdiff_t input_pitch);

/* ---- export.c ---- */

/* Checks the outputs of mulacc_conv_plan_export, and fills them. */
mulacc_status mla_conv_export(const mulacc_context *context, const mulacc_conv_plan *plan,
                              const mulacc_tensor *const given[PARTS], void *stream);

/* ---- algorithms/ ---- */

/* If Winograd's weights do not stay in L2, a region has this many tiles, to hide their reading. It
 * is an estimate. */
enum { WINOGRAD_REGION_TILES = 64 };

/* Packs a pointwise plan's weights if they stay narrower than f32, in place of `pack`. Returns how
 * many threads it asked for. */
int mla_conv_pack_low_precision(const mulacc_context *context, const mulacc_conv_plan *plan,
                                const struct filter *w);

/* Sets the FFT's tile for an image of these sizes. Returns the cost, in the time of one vector FMA.
 */
double mla_conv_choose_fft_tile(mulacc_conv_plan *plan, const struct axis *axis,
                                const struct cpu *cpu);

static inline struct filter filter_at(struct filter w, int64_t group, int64_t out) {
    w.data += group * w.group + out * w.out;
    return w;
}

/* Returns an output channel's zero point, or 0 if it has none. */
static inline float weights_zero(const mulacc_conv_plan *plan, int64_t group, int64_t out) {
    return plan->has_zeros ? plan->zeros[group * plan->geometry.kg + out] : 0;
}

static inline bool has_integers(const mulacc_conv_plan *plan) { return is_integer(plan->w.type); }

/* Sixteen bits hold a weight less its zero point, which spares summing each window of x. */
static inline bool needs_s16(const mulacc_conv_plan *plan) {
    return plan->has_zeros || plan->w.type == MULACC_U8;
}

static inline bool uses_dot_kernel(const mulacc_conv_plan *plan) {
    return plan->kernel != plan->base;
}

/* The steps that the kernel takes in the time of one vector FMA. For a matrix unit that is half
 * of its peak. It is an estimate. */
static inline int steps_at_once(const mulacc_conv_plan *plan) {
    enum { MATRIX_STEPS_AT_ONCE = 4 };
    return plan->kernel->matrix_chunk ? MATRIX_STEPS_AT_ONCE : 1;
}

/* The size of one element of staged input. */
static inline int64_t staged_bytes(const mulacc_conv_plan *plan) {
    return uses_dot_kernel(plan) ? form_bytes(plan->form) : plan->base->bytes;
}

#endif
