/* Restates the usual epilogues in the form that convolution's own kernels take, once for a call.
 * They then give the same bits as the general passes. */
#include <string.h>

#include "conv/task.h"
#include "format/kernel.h"

static const struct image *present(const struct conv_problem *p, int view) {
    return view < p->kind->views && p->image[view].data ? &p->image[view] : NULL;
}

static bool is_same_in_every_pixel(const struct image *image) {
    return !image ||
           !(image->step[BATCH] | image->step[DEPTH] | image->step[HEIGHT] | image->step[WIDTH]);
}

static bool has_bias_in_place(const struct conv_problem *p) {
    const mulacc_type real = p->kind->type == MULACC_F64 ? MULACC_F64 : MULACC_F32;
    return p->kind->type_of[BIAS] == real && p->image[BIAS].channel == type_bytes(real);
}

static bool converts_bias(const struct conv_problem *p) {
    return p->image[BIAS].data && !has_bias_in_place(p);
}

static bool has_scales(const struct conv_problem *p) {
    return p->kind->type == MULACC_S32 && p->kind->type_of[OUT] != MULACC_S32;
}

bool mla_conv_shorten_epilogue(const struct conv_problem *p, struct short_epilogue *e) {
    const struct gemm_problem *kind = p->kind;
    const mulacc_type out = kind->type_of[OUT];
    bool can = scalars_fit_bias_clamp(&kind->epilogue) && out != MULACC_TF32 &&
               !(out == MULACC_F64 && converts_bias(p));
    for (int term = FIRST_TERM; term < OPERANDS; term++)
        can &= term == BIAS || !p->image[term].data;
    for (int part = 0; part < kind->views; part += OPERANDS) {
        const struct image *of_out = part ? present(p, part + OUT) : NULL;
        can &= is_same_in_every_pixel(present(p, part + BIAS)) && is_same_in_every_pixel(of_out) &&
               (!of_out || !of_out->channel || p->groups * p->kg == 1);
    }
    if (out == MULACC_S32)
        can &= !p->image[BIAS].data && kind->epilogue.activation == MULACC_IDENTITY;
    e->conversion = (struct conversion){out == kind->type ? 0
                                        : is_byte(out)    ? MULACC_U8
                                                          : out,
                                        .divisor = 1};
    return can && (out == kind->type || is_byte(out) || out == MULACC_F32 || out == MULACC_BF16 ||
                   out == MULACC_F16);
}

static int64_t array_bytes(const struct conv_problem *p) {
    return round_up(p->groups * p->kg * (int64_t)sizeof(float), CACHE_LINE);
}

int64_t mla_conv_epilogue_bytes(const struct conv_problem *p) {
    return (converts_bias(p) + has_scales(p)) * array_bytes(p);
}

static float only_scale(const struct conv_problem *p, int operand) {
    float scale = 1;
    if (present(p, SCALES + operand))
        memcpy(&scale, p->image[SCALES + operand].data, sizeof scale);
    return scale;
}

static struct line line_of(const struct conv_problem *p, int view) {
    const struct image *image = present(p, view);
    return image ? (struct line){image->data, image->channel, p->kind->type_of[view], 0}
                 : (struct line){0};
}

/* Division keeps the order of numbers, so the activation's clamp can follow it. There it joins the
 * one that keeps a code in range. */
static void prepare_bytes(const struct conv_problem *p, struct short_epilogue *e) {
    e->conversion.divisor = only_scale(p, OUT);
    e->conversion.divides = e->conversion.divisor != 1;
    e->conversion.zero = zero_point_of(p, OUT);
    const float lowest = (float)(lowest_code(p->kind->type_of[OUT]) - e->conversion.zero);
    e->conversion.low =
        fminf(fmaxf((float)e->bias_clamp.low / e->conversion.divisor, lowest), lowest + 255);
    e->conversion.high =
        fminf(fmaxf((float)e->bias_clamp.high / e->conversion.divisor, lowest), lowest + 255);
}

/* The sum of a normal number and one of this size or more is 0 or normal. */
static bool is_tiny(float x) { return x != 0 && fabsf(x) < 0x1p-100F; }

/* A layer with more channels has sums so long that a kernel's own test costs less. An estimate. */
enum { MOST_BIASES_TO_SCAN = 256 };

static bool has_tiny_terms(const struct bias_clamp *e, int64_t channels) {
    bool any = is_tiny((float)e->low) || is_tiny((float)e->high) ||
               (e->bias && channels > MOST_BIASES_TO_SCAN);
    for (int64_t k = 0; e->bias && !any && k < channels; k++) {
        float bias;
        memcpy(&bias, e->bias + k * sizeof bias, sizeof bias);
        any = is_tiny(bias);
    }
    return any;
}

void mla_conv_prepare_epilogue(const struct conv_problem *p, const struct cpu *cpu, char *memory,
                               struct short_epilogue *e) {
    const int64_t channels = p->groups * p->kg;
    e->bias_clamp = bias_clamp_of(&p->kind->epilogue, p->image[BIAS].data);
    if (converts_bias(p)) {
        const struct run bias = {line_of(p, BIAS), line_of(p, SCALES + BIAS),
                                 line_of(p, ZEROS + BIAS), 0, NULL};
        mla_conversion_kernel(cpu->features)
            ->convert(&bias, channels,
                      &(struct run){.codes = {memory, sizeof(float), MULACC_F32, 0}}, false);
        e->bias_clamp.bias = memory;
        memory += array_bytes(p);
    }
    if (has_scales(p)) {
        const float of_x = only_scale(p, A), *of_w = (const float *)p->image[SCALES + B].data;
        float *scale = (float *)memory;
        bool overflows = false;
        for (int64_t k = 0; k < channels; k++) {
            scale[k] = of_w ? of_x * of_w[k] : of_x;
            overflows |= scale[k] == INFINITY;
        }
        e->conversion.overflows = overflows;
        e->conversion.scale = scale;
    }
    if (e->conversion.type == MULACC_BF16)
        e->conversion.has_tiny_terms = has_tiny_terms(&e->bias_clamp, channels);
    if (e->conversion.type == MULACC_U8)
        prepare_bytes(p, e);
}
