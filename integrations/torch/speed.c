/* The thresholds were fitted with bench/torch/calls.py, on Zen 5 against PyTorch 2.16. */
#include "speed.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "host.h"

/* PyTorch uses AMX wherever the CPU has it, and mulacc only on request. */
EXPORTED bool mla_torch_has_amx;

/* The check at start-up sets this, since its calls are tiny. */
EXPORTED atomic_bool mla_torch_takes_slow_calls;

/* Without this instruction PyTorch's bf16 is slow for every shape. */
static bool has_bf16_dot;

void look_at_cpu(void) {
#ifdef __x86_64__
    enum { AMX_BF16 = 1 << 22, AVX512_BF16 = 1 << 5 };
    unsigned unused, features = 0;
    __get_cpuid_count(7, 0, &unused, &unused, &unused, &features);
    mla_torch_has_amx = features & AMX_BF16;
    __get_cpuid_count(7, 1, &features, &unused, &unused, &unused);
    has_bf16_dot = features & AVX512_BF16;
#endif
}

/* As after torch.set_float32_matmul_precision("medium"). Only AMX gains from that. */
static bool may_round_f32(enum family family) {
    enum { ONEDNN = 2, FULL_PRECISION = 1 };
    return family != ATTENTION &&
           host.f32_precision(host.settings(), ONEDNN, family) > FULL_PRECISION;
}

enum verdict judge_type(enum family family, mulacc_type type) {
    switch (type) {
    case MULACC_F64:
        return SERVED;
    case MULACC_F32:
        return mla_torch_has_amx && may_round_f32(family) ? LEFT_FOR_AMX : SERVED;
    case MULACC_BF16:
    case MULACC_F16:
        return mla_torch_has_amx ? LEFT_FOR_AMX : SERVED;
    default: /* The stable interface does not say whether a complex tensor is conjugated. */
        return LEFT_FOR_TYPE;
    }
}

static enum verdict unless(bool is_slower) {
    return is_slower && !mla_torch_takes_slow_calls ? LEFT_FOR_SPEED : SERVED;
}

static double elements_from(const mulacc_tensor *t, int first_axis) {
    double count = 1;
    for (int axis = first_axis; axis < t->rank; axis++)
        count *= (double)t->size[axis];
    return count;
}

/* ---- Products ---- */

/* Below this many multiplications, checking a call takes longer than PyTorch's plain loops. */
enum { TINY_PRODUCT = 1024, TINY_MATRIX_BY_VECTOR = 8192 };

/* oneDNN generates code for each shape in bf16. That wins where most of the work is to write the
 * result, or to bring many rows of `a` to a few columns. */
enum {
    SHORT_SUM = 24,
    MANY_ROWS = 64,
    MANY_OUTPUTS = 4096,
    TALL = 1024,
    NARROW = 16,
    NARROW_SUM = 128,
    NARROW_IF_TRANSPOSED = 256,
    BLOCK_ROWS = 12,
    BATCHED_SUM = 512,
    LARGE_ROWS = 512,
    LARGE_COLUMNS = 256,
    SUM_IF_LARGE = 384,
};

static bool onednn_wins_product(const mulacc_tensor *a, const mulacc_tensor *b) {
    const int last = a->rank - 1;
    const int64_t batch = last == 2 ? a->size[0] : 1, m = a->size[last - 1], k = a->size[last];
    const int64_t n = b->size[last];
    const bool is_tall = batch * m >= TALL && m >= BLOCK_ROWS && n > 1;
    return (k <= SHORT_SUM && m >= MANY_ROWS && batch * m * n >= MANY_OUTPUTS) ||
           (is_tall && n <= NARROW && k <= NARROW_SUM) ||
           (is_tall && n <= NARROW_IF_TRANSPOSED && a->stride[last] != 1) ||
           (batch > 1 && m >= BLOCK_ROWS && k <= BATCHED_SUM && b->stride[last] == 1) ||
           (m >= LARGE_ROWS && n >= LARGE_COLUMNS && k <= SUM_IF_LARGE);
}

enum verdict judge_product(const mulacc_tensor *a, const mulacc_tensor *b) {
    const int64_t n = b->size[b->rank - 1];
    const double work = elements_from(a, 0) * (double)n;
    return unless(work < (n == 1 && a->rank == 2 ? TINY_MATRIX_BY_VECTOR : TINY_PRODUCT) ||
                  (a->type == MULACC_BF16 && has_bf16_dot && onednn_wins_product(a, b)));
}

/* ---- Convolutions ---- */

enum {
    /* With fewer elements in `x`, oneDNN's fixed cost of a call outweighs any better kernel. */
    LARGE_INPUT = 1 << 16,
    FEW_CHANNELS = 4,
    SMALL_PLANE = 36,      /* pixels, too few for mulacc's depthwise runs along the width */
    SMALL_VOLUME = 4096,   /* pixels, most of which then meet the padding of a filter of */
    VOLUME_TAPS = 27,      /* at least so many taps */
    VOLUME_WORK = 1 << 23, /* multiplications */
    /* A transposed convolution rearranges its weights, which so few pixels do not repay. */
    FEW_PIXELS = 32,
    MANY_WEIGHTS = 1 << 14,
};

static bool onednn_wins_convolution(const mulacc_tensor *x, const mulacc_tensor *w,
                                    const mulacc_tensor *y, const mulacc_conv_params *params,
                                    bool is_backward) {
    const int64_t inputs = w->size[1], outputs = y->size[1], stride = params->stride[x->rank - 3];
    const double taps = elements_from(w, 2), plane = elements_from(y, 2);
    if (x->rank == 5 && !is_backward && params->groups == 1 && taps >= VOLUME_TAPS &&
        plane <= SMALL_VOLUME && (double)y->size[0] * plane * elements_from(w, 0) >= VOLUME_WORK)
        return true;
    if (elements_from(x, 0) < LARGE_INPUT)
        return false;
    if (stride > 1 && inputs <= FEW_CHANNELS && outputs <= 2 * FEW_CHANNELS)
        return true;
    if (inputs == 1)
        return plane <= SMALL_PLANE || stride > w->size[w->rank - 1] ||
               (is_backward && x->type == MULACC_BF16 && x->stride[1] == 1 && taps <= 4);
    return taps == 1 && (outputs <= FEW_CHANNELS || (params->groups > 1 && !is_backward));
}

enum verdict judge_convolution(const mulacc_tensor *x, const mulacc_tensor *w,
                               const mulacc_tensor *y, const mulacc_conv_params *params,
                               bool is_backward) {
    const mulacc_tensor *coarse = params->transposed ? x : y;
    const bool spreads = params->transposed || (is_backward && params->stride[x->rank - 3] > 1);
    if (spreads && params->groups == 1 && elements_from(w, 0) >= MANY_WEIGHTS &&
        (double)coarse->size[0] * elements_from(coarse, 2) <= FEW_PIXELS)
        return unless(true);
    const bool is_onednns = x->type == MULACC_F32 || (x->type == MULACC_BF16 && has_bf16_dot);
    return unless(is_onednns && !params->transposed &&
                  onednn_wins_convolution(x, w, y, params, is_backward));
}

/* ---- Attention ---- */

/* The kernels fill their vectors with keys. The gradient's and those in f64 also need queries. */
enum { FEW_KEYS = 8, FEW_QUERIES = 4 };

enum verdict judge_attention(const mulacc_tensor *q, const mulacc_tensor *k, bool is_backward) {
    return unless(k->size[2] <= FEW_KEYS ||
                  (q->size[2] <= FEW_QUERIES && (is_backward || q->type == MULACC_F64)));
}
