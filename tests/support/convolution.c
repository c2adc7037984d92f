/* Draws and runs convolutions, and checks them against a plain loop. */
#include "convolution.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

bool guard_convolutions;

mulacc_tensor image_operand(mulacc_type type, shape extent, layout order, contents values) {
    if (!(order & CHANNELS_LAST))
        return operand(type, extent, order, values);
    shape stored = extent;
    for (int axis = 1; axis < extent.rank; axis++)
        stored.size[axis] = extent.size[axis % (extent.rank - 1) + 1];
    const mulacc_tensor dense = operand(type, stored, order, values);
    mulacc_tensor image = dense;
    for (int axis = 1; axis < extent.rank; axis++) {
        image.size[axis % (extent.rank - 1) + 1] = dense.size[axis];
        image.stride[axis % (extent.rank - 1) + 1] = dense.stride[axis];
    }
    return image;
}

static shape output_shape(const mulacc_tensor *x, const mulacc_tensor *w,
                          const mulacc_conv_params *params) {
    shape out = {x->rank,
                 {x->size[0], params->transposed ? w->size[1] * params->groups : w->size[0]}};
    for (int i = 0; i < x->rank - 2; i++) {
        const int64_t extent = (w->size[i + 2] - 1) * params->dilation[i] + 1;
        const int64_t padding = params->pad_before[i] + params->pad_after[i];
        out.size[i + 2] = params->transposed
                              ? (x->size[i + 2] - 1) * params->stride[i] + extent - padding
                              : (x->size[i + 2] + padding - extent) / params->stride[i] + 1;
    }
    return out;
}

convolution convolution_of(mulacc_tensor x, mulacc_tensor w, mulacc_conv_params params,
                           mulacc_type out_type, layout order) {
    const mulacc_tensor out = image_operand(out_type, output_shape(&x, &w, &params), order, UNSET);
    return (convolution){.p = product_of(x, w, out, REALS), .params = params};
}

static layout random_image_layout(bool is_input) {
    layout order = random_between(0, 2) ? CHANNELS_LAST : 0;
    if (random_between(0, 3) == 0)
        order |= is_input ? random_input_layout() : random_output_layout();
    return order | (!guard_convolutions ? 0 : random_between(0, 3) ? GUARD_AFTER : GUARD_BEFORE);
}

/* From 1 to `most`, and more often small. */
static int64_t up_to(int64_t most) {
    const int64_t limit = random_between(1, most);
    return random_between(0, 1) ? limit : random_between(1, limit);
}

typedef struct {
    shape x, w;
    mulacc_conv_params params;
} geometry;

static void draw_axis(conv_family family, int i, int64_t room, geometry *g) {
    const bool winograd = family == ONLY_WINOGRAD_2 || family == ONLY_WINOGRAD_4;
    const int axes = g->x.rank - 2;
    const bool plain = family == ONLY_POINTWISE || (winograd && i < axes - 2);
    const bool is_long = axes == 1 && room > 100 && random_between(0, 1);
    const int64_t taps = plain      ? 1
                         : winograd ? 3
                                    : up_to(is_long     ? 120
                                            : axes == 1 ? 12
                                                        : 8 - 2 * axes + 1);
    if (!plain && !winograd && family != ONLY_FFT) {
        g->params.dilation[i] = ONE_OF(1, 1, 1, 2, 3, 7);
        g->params.stride[i] = ONE_OF(1, 1, 1, 2, 2, 3, 4);
    }
    if (family == ONLY_PLANAR && i == axes - 1 && !g->params.transposed)
        g->params.stride[i] = 1;
    const int64_t extent = (taps - 1) * g->params.dilation[i] + 1;
    if (!plain && random_between(0, 3)) {
        g->params.pad_before[i] = random_between(0, extent + 1);
        g->params.pad_after[i] = random_between(0, extent);
    }
    const int64_t padding = g->params.pad_before[i] + g->params.pad_after[i],
                  stride = g->params.stride[i];
    const int64_t outputs = up_to(room);
    g->w.size[i + 2] = taps;
    g->x.size[i + 2] =
        max64(1, g->params.transposed
                     ? max64(div_up(outputs, stride), div_up(padding + 1 - extent, stride) + 1)
                     : outputs * stride - 1 + extent - padding);
}

static geometry random_geometry(conv_family family, int lanes) {
    const bool winograd = family == ONLY_WINOGRAD_2 || family == ONLY_WINOGRAD_4;
    const int axes = ONE_OF(1 + winograd, 2, 2, 2, 3);
    geometry g = {{axes + 2, {up_to(2)}}, {axes + 2, {0}}, MULACC_CONV_PARAMS_INIT};
    g.params.transposed = random_between(0, 2) == 0;
    if (family != ANY_SHAPE && family != FILTER_GRADIENT)
        g.params.algorithm = MULACC_CONV_IMPLICIT + (int)family - ONLY_IMPLICIT;
    int64_t cg = up_to(random_between(0, 5) ? 20 : 90), kg = up_to(random_between(0, 3) ? 40 : 140);
    const bool free_form = family == ANY_SHAPE || family == FILTER_GRADIENT;
    const bool any_groups = free_form | (family == ONLY_FFT);
    if (family == ONLY_DEPTHWISE || (any_groups && random_between(0, 4) == 0)) {
        g.params.groups = up_to(90);
        cg = kg = 1;
    } else if (family == ONLY_GROUPED || (free_form && random_between(0, 4) == 0)) {
        g.params.groups = up_to(12);
        cg = up_to(family == ONLY_GROUPED ? min64(lanes, 7) : 5);
        kg = up_to(family == ONLY_GROUPED ? lanes : 5);
    } else if (family != ONLY_POINTWISE && !winograd) {
        g.params.groups = ONE_OF(1, 1, 1, 2, 3);
        kg = family == ONLY_PLANAR ? ONE_OF(1, 1, 2, 3, 4, 7) : kg;
    }
    const int64_t work = g.params.groups * cg * kg;
    const int64_t room = work > 600 ? 6 : work > 100 ? 12 : 36;
    for (int i = 0; i < axes; i++)
        draw_axis(family, i,
                  axes == 1       ? 5 * room
                  : i == axes - 1 ? room
                  : axes == 2     ? min64(room, 9)
                                  : 3,
                  &g);
    g.x.size[1] = g.params.groups * cg;
    g.w.size[0] = g.params.groups * (g.params.transposed ? cg : kg);
    g.w.size[1] = g.params.transposed ? kg : cg;
    return g;
}

/* Scales if `scaled`, and perhaps zero points, that vary along `axis` or not at all. */
static void quantise_along(mulacc_tensor *t, int axis, bool scaled) {
    mulacc_quantization *q = operand_memory(sizeof *q);
    shape grid = {t->rank, {1, 1, 1, 1, 1}};
    if (axis >= 0 && random_between(0, 3))
        grid.size[axis] = t->size[axis];
    *q = (mulacc_quantization)MULACC_QUANTIZATION_INIT;
    if (scaled && random_between(0, 5))
        q->scale = random_entries(MULACC_F32, grid, 1.0 / 256, 1.0 / 128);
    if (random_between(0, 2) <= (axis < 0))
        q->zero = random_entries(ONE_OF(t->type, MULACC_S32), grid, least_code(t->type),
                                 element_of(t->type)->max);
    t->quantization = q;
}

static void draw_types(conv_types types, mulacc_type type[3]) {
    for (int i = 0; i < 3; i++)
        type[i] = types == ALL_F32             ? MULACC_F32
                  : types == ALL_F64           ? MULACC_F64
                  : types == ALL_BYTES         ? ONE_OF(MULACC_S8, MULACC_S8, MULACC_U8)
                  : types == ALL_BF16 && i < 2 ? MULACC_BF16
                                               : random_narrow_float();
    if (types == ALL_BYTES)
        type[2] = ONE_OF(MULACC_S32, MULACC_S32, MULACC_F32, MULACC_U8, MULACC_S8, MULACC_BF16);
}

static void add_epilogue(product *p, conv_types types, bool by_channel) {
    const int64_t kind = random_between(0, 3);
    if (kind == 1 && types <= ALL_F64) {
        add_random_epilogue(p, true);
    } else if (kind == 1) {
        add_mixed_epilogue(p);
    } else if (kind == 2) { /* what the kernels do themselves */
        const mulacc_type type =
            types == ALL_F64 || p->out.type == MULACC_S32 ? p->out.type : MULACC_F32;
        shape bias = {p->out.rank - 1, {p->out.size[1], 1, 1, 1}};
        p->activation = random_between(MULACC_IDENTITY, MULACC_RELU);
        if (random_between(0, 3))
            p->bias = operand(type, bias, ROW_MAJOR, REALS);
    }
    /* The reference broadcasts as NumPy does, where a vector is not one value a channel. */
    for (int i = 0; i < 3 && by_channel; i++) {
        mulacc_tensor *term = (mulacc_tensor *[]){&p->c, &p->bias, &p->addend}[i];
        if (term->rank == 1) {
            *term =
                mulacc_strided_matrix(term->data, term->type, 1, term->size[0], 0, term->stride[0]);
            if (element_of(term->type)->roundoff == 0 && p->out.type != MULACC_S32)
                add_random_quantization(term, 0.01, -1, 0);
        }
    }
}

convolution random_convolution(conv_family family, conv_types types, int lanes) {
    if (types == ALL_BYTES && family >= ONLY_PLANAR)
        family = ONLY_IMPLICIT;
    geometry g = random_geometry(family, lanes);
    if (types == ALL_BYTES &&
        shape_count(g.w) / g.w.size[0] * (g.params.transposed ? g.x.size[1] : 1) > 258 &&
        family != ONLY_POINTWISE)
        g.params.algorithm = family == ONLY_IMPLICIT ? MULACC_CONV_IMPLICIT : MULACC_CONV_DEFAULT;
    mulacc_type type[3];
    draw_types(types, type);
    mulacc_tensor x = image_operand(type[0], g.x, random_image_layout(true), REALS);
    mulacc_tensor w = {.rank = g.w.rank};
    memcpy(w.size, g.w.size, sizeof w.size);
    shape result = output_shape(&x, &w, &g.params);
    for (int i = 0; i < x.rank - 2 && g.params.transposed; i++)
        result.size[i + 2] +=
            random_between(0, max64(g.params.stride[i], g.params.dilation[i]) - 1);

    const bool is_gradient = family == FILTER_GRADIENT;
    w = image_operand(type[1], is_gradient ? result : g.w, random_image_layout(true), REALS);
    mulacc_tensor out =
        image_operand(type[2], is_gradient ? g.w : result, random_image_layout(false), UNSET);
    if (types == ALL_BYTES) {
        quantise_along(&x, -1, type[2] != MULACC_S32);
        quantise_along(&w, g.params.transposed, type[2] != MULACC_S32);
    }
    if (element_of(type[2])->bytes == 1)
        add_random_quantization(&out, 0.05, -1, 0);
    convolution c = {product_of(x, w, out, REALS), g.params, is_gradient, NULL};
    c.p.options.flags = types == MIXED_FLOATS ? ONE_OF(0, MULACC_ROUND_TO_TF32) : 0;
    add_epilogue(&c.p, types, !is_gradient);
    return c;
}

mulacc_status convolution_run(const product *p) {
    const convolution *c = (const convolution *)p;
    const mulacc_epilogue e = epilogue_of(p);
    if (c->plan)
        return mulacc_conv_plan_run(p->context, c->plan, &p->a, &p->out, &e, &p->options);
    return (c->is_gradient ? mulacc_conv_filter_gradient : mulacc_conv)(
        p->context, &p->a, &p->b, &p->out, &c->params, &e, &p->options);
}

mulacc_status convolution_query(const product *p, mulacc_choice *choice) {
    const convolution *c = (const convolution *)p;
    const mulacc_epilogue e = epilogue_of(p);
    *choice = (mulacc_choice)MULACC_CHOICE_INIT;
    if (c->plan)
        return mulacc_conv_plan_query(p->context, c->plan, &p->a, &p->out, &e, &p->options, choice);
    return (c->is_gradient ? mulacc_conv_filter_gradient_query : mulacc_conv_query)(
        p->context, &p->a, &p->b, &p->out, &c->params, &e, &p->options, choice);
}

const char *convolution_text(const convolution *c) {
    static char buffer[2048];
    FILE *text = fmemopen(buffer, sizeof buffer, "w");
    const product *p = &c->p;
    mulacc_choice choice;
    if (convolution_query(p, &choice) == MULACC_OK)
        fprintf(text, "%s, %s, %d threads, ", choice.kernel, choice.method, choice.threads);
    fprintf(text, "flags %u, alpha %g, beta %g, activation %d, transposed %d, groups %d",
            p->options.flags, p->alpha, p->beta, p->activation, c->params.transposed,
            c->params.groups);
    for (int i = 0; i < p->a.rank - 2; i++)
        fprintf(text, "\nstride %d, dilation %d, padding %d and %d", (int)c->params.stride[i],
                (int)c->params.dilation[i], (int)c->params.pad_before[i],
                (int)c->params.pad_after[i]);
    const char *const names[] = {"x", c->is_gradient ? "dy" : "w", "out", "c", "bias", "addend"};
    for (int i = 0; i < COUNT(names); i++)
        print_tensor(
            text, names[i],
            (const mulacc_tensor *[]){&p->a, &p->b, &p->out, &p->c, &p->bias, &p->addend}[i]);
    fclose(text);
    return buffer;
}
