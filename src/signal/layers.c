/* Convolves operands that hold outliers, in O(n log n).
 *
 * Each operand is split by magnitude into layers that hold none. Every pair of layers is scaled to
 * about 1 and convolved by FFT in f64. Its result is added only to the outputs that it has a term
 * in, which a convolution of zeros and ones counts exactly. Infinities and NaNs never enter a
 * transform: their terms are counted likewise. A complex problem is four real ones. */
#include <float.h>
#include <math.h>

#include "signal/problem.h"

/* A layer of outliers spans this many powers of two, which leaves its least 37 good bits. A taper
 * that is too steep would need dozens of layers, so past FREE_LAYERS only huge samples get one. */
enum { LAYER_BITS = 16, FREE_LAYERS = 2, MOST_LAYERS = DBL_MAX_EXP / LAYER_BITS + FREE_LAYERS + 1 };

/* One NaN or one spike takes three transforms of each operand, and passes over the elements that
 * together cost about this much for each. */
enum { USUAL_CONVOLUTIONS = 3, CYCLES_AN_ELEMENT = 8 };

/* The finite samples with low <= |x| < high, which are all less than 2^(exponent + 1). */
struct layer {
    double low, high;
    int exponent;
};

/* One part, real or imaginary, of a dense operand. */
struct plane {
    const char *data;
    int64_t count;
    double *view; /* what is convolved in its place */
    bool is_finite;
    int layers;
    struct layer layer[MOST_LAYERS];
};

enum view { VALUES, SUPPORT, NOT_FINITE, ONES, SIGNS_OF_INFINITIES, SIGNS };

struct work {
    const struct signal_problem *given;
    struct signal_problem real; /* of the planes' views */
    struct blocks blocks;
    struct scratch scratch;
    struct plane plane[2]; /* of x and of the taps */
    int64_t outputs;
    double *values, *terms;
    double cycles_each, cycles_left; /* before direct sums would have been cheaper */
};

static double viewed(double x, enum view view, struct layer layer, double scale) {
    const bool is_in = isgreaterequal(fabs(x), layer.low) && isless(fabs(x), layer.high);
    const double sign = isgreater(x, 0) - isless(x, 0);
    switch (view) {
    case VALUES:
        return is_in ? x * scale : 0;
    case SUPPORT:
        return is_in && x != 0;
    case NOT_FINITE:
        return !isfinite(x);
    case SIGNS_OF_INFINITIES:
        return isinf(x) ? sign : 0;
    case SIGNS:
        return sign;
    case ONES:
        break;
    }
    return 1;
}

/* Fills in the plane's view. Only VALUES and SUPPORT depend on the layer. */
static void show(const struct work *w, const struct plane *plane, enum view view,
                 struct layer layer) {
    const int bytes = w->given->kernel->fft->bytes;
    const double scale = ldexp(1, -layer.exponent);
    for (int64_t i = 0; i < plane->count; i++)
        plane->view[i] =
            viewed(get_real(plane->data + i * w->given->bytes, bytes), view, layer, scale);
}

static void split(const struct work *w, struct plane *plane) {
    struct layer rest = {0, INFINITY, 0};
    show(w, plane, NOT_FINITE, rest);
    plane->is_finite = w->real.kernel->levels((char *)plane->view, plane->count).peak == 0;
    plane->layers = 0;
    do {
        double peak;
        show(w, plane, VALUES, rest);
        const bool peels = has_outliers_in(&w->real, (char *)plane->view, plane->count, &peak) &&
                           (plane->layers < FREE_LAYERS || peak > mla_huge_magnitude(8));
        const int exponent = ilogb(fmin(fmax(peak / 2, DBL_MIN), DBL_MAX));
        const double low = peels ? ldexp(1, exponent + 1 - LAYER_BITS) : 0;
        plane->layer[plane->layers++] = (struct layer){low, rest.high, exponent};
        rest.high = low;
    } while (rest.high > 0);
}

static void convolve_views(struct work *w, double *out) {
    w->real.out = (char *)out;
    mla_transform_taps(&w->real, &w->blocks, &w->scratch);
    mla_run_blocks(&w->real, &w->blocks, &w->scratch);
}

static void add_layers(struct work *w, const struct layer layer[2], double sign, double *sums) {
    const bool is_masked = layer[0].low > 0 || layer[1].low > 0 ||
                           layer[0].exponent + layer[1].exponent > 2 * LAYER_BITS;
    for (int view = VALUES; view <= (is_masked ? SUPPORT : VALUES); view++) {
        for (int i = 0; i < 2; i++)
            show(w, &w->plane[i], view, layer[i]);
        convolve_views(w, view == VALUES ? w->values : w->terms);
    }
    /* Either layer's own scale could overflow before the other brings it back. */
    const int exponent = layer[0].exponent + layer[1].exponent;
    const double first = ldexp(sign, exponent / 2), second = ldexp(1, exponent - exponent / 2);
    for (int64_t i = 0; i < w->outputs; i++)
        if (!is_masked || w->terms[i] > 0.5)
            sums[i] += w->values[i] * first * second;
}

/* An output is infinite if all of its terms from this side's infinities and NaNs are infinities of
 * one sign. Otherwise they make it a NaN. */
static void add_non_finite(struct work *w, int side, double sign, double *sums) {
    const struct layer any = {0};
    show(w, &w->plane[side], NOT_FINITE, any);
    show(w, &w->plane[!side], ONES, any);
    convolve_views(w, w->terms);
    show(w, &w->plane[side], SIGNS_OF_INFINITIES, any);
    show(w, &w->plane[!side], SIGNS, any);
    convolve_views(w, w->values);
    for (int64_t i = 0; i < w->outputs; i++)
        if (w->terms[i] > 0.5)
            sums[i] += fabs(w->values[i]) > w->terms[i] - 0.5
                           ? copysign(INFINITY, sign * w->values[i])
                           : NAN;
}

/* Adds the convolution of the two planes, unless it has too many layers to beat direct sums. */
static bool add_planes(struct work *w, double sign, double *sums) {
    struct plane *const x = &w->plane[0], *const taps = &w->plane[1];
    split(w, x);
    split(w, taps);
    w->cycles_left -= w->cycles_each * (2 * x->layers * taps->layers - 1);
    if (w->cycles_left < 0)
        return false;
    for (int i = x->layers; i--;)
        for (int j = taps->layers; j--;)
            add_layers(w, (struct layer[]){x->layer[i], taps->layer[j]}, sign, sums);
    for (int side = 0; side < 2; side++)
        if (!w->plane[side].is_finite)
            add_non_finite(w, side, sign, sums);
    return true;
}

static void write_outputs(const struct work *w, const double *sums) {
    const struct signal_problem *p = w->given;
    const int outer = p->rank - 1, bytes = p->kernel->fft->bytes;
    int64_t index[MULACC_MAX_RANK] = {0};
    struct range range[MULACC_MAX_RANK];
    for (int a = 0; a < outer; a++)
        range[a] = (struct range){0, p->axis[a].out};
    do {
        char *out = p->out;
        for (int a = 0; a < outer; a++)
            out += index[a] * p->axis[a].out_step;
        for (int64_t i = 0; i < p->axis[outer].out; i++, sums++)
            for (ptrdiff_t part = 0; part <= is_complex(p->type); part++)
                set_real(out + i * p->axis[outer].out_step + part * bytes, bytes,
                         sums[part * w->outputs]);
    } while (next_position(index, range, outer));
}

/* Makes the real problem, on the box of inputs that the outputs depend on. */
static void describe(const mulacc_context *context, struct work *w, int64_t *first,
                     int64_t *length) {
    const struct signal_problem *p = w->given;
    int64_t inputs = 1;
    w->real = (struct signal_problem){kernel_for(context, MULACC_F64), MULACC_F64, sizeof(double),
                                      p->rank, .filters = 1};
    w->outputs = 1;
    for (int a = p->rank - 1; a >= 0; a--) {
        struct signal_axis axis = p->axis[a];
        first[a] = max64(0, axis.first);
        axis.in = length[a] = min64(axis.in, axis.first + axis.out + axis.taps - 1) - first[a];
        axis.first -= first[a];
        axis.in_step = inputs * w->real.bytes;
        axis.out_step = w->outputs * w->real.bytes;
        w->real.axis[a] = axis;
        inputs *= axis.in;
        w->outputs *= axis.out;
    }
    w->plane[0].count = inputs;
    w->plane[1].count = taps_in(p);
}

/* `memory` holds the two views, the values, the terms, each part's sums, and a copy of x. */
static bool run(struct work *w, const int64_t *first, const int64_t *length, double *memory) {
    const struct signal_problem *p = w->given;
    const int parts = 1 + is_complex(p->type);
    w->plane[0].view = memory;
    w->plane[1].view = memory + w->plane[0].count;
    w->values = w->plane[1].view + w->plane[1].count;
    w->terms = w->values + w->outputs;
    w->real.x = (char *)w->plane[0].view;
    w->real.taps = (char *)w->plane[1].view;
    double *const sums = w->terms + w->outputs;
    char *const x = (char *)(sums + parts * w->outputs);
    memset(sums, 0, parts * w->outputs * sizeof *sums);
    mla_gather_box(p, item_of(p, 0), first, length, x);
    for (int i = 0; i < parts; i++)
        for (int j = 0; j < parts; j++) {
            w->plane[0].data = x + i * p->bytes / 2;
            w->plane[1].data = p->taps + j * p->bytes / 2;
            if (!add_planes(w, i && j ? -1 : 1, sums + (i != j) * w->outputs))
                return false;
        }
    write_outputs(w, sums);
    return true;
}

bool mla_run_layers(const mulacc_context *context, const struct signal_problem *p) {
    struct work w = {.given = p};
    int64_t first[MULACC_MAX_RANK], length[MULACC_MAX_RANK];
    describe(context, &w, first, length);
    mla_choose_blocks(&w.real, w.blocks.length);
    const int64_t parts = reals_in(p, 1), inputs = w.plane[0].count;
    const int64_t elements = inputs + w.plane[1].count + w.outputs;
    w.cycles_each =
        1.5 * mla_blocks_cycles(&w.real, w.blocks.length) + CYCLES_AN_ELEMENT * (double)elements;
    w.cycles_left = mla_direct_cycles(p) - mla_blocks_setup_cycles(&w.real, w.blocks.length);
    if (w.cycles_left < USUAL_CONVOLUTIONS * (double)(parts * parts) * w.cycles_each)
        return false;

    bool is_done = false;
    if (!mla_plan_blocks(context, &w.real, &w.blocks)) {
        w.scratch = mla_blocks_scratch(&w.real, &w.blocks, mla_context_threads(context));
        const int64_t own = (elements + (1 + parts) * w.outputs) * w.real.bytes + inputs * p->bytes;
        struct scratch arrays = {.threads = 1, .shared_bytes = round_up(own, CACHE_LINE)};
        if (mla_acquire_scratch(context, &arrays, NULL) == MULACC_OK) {
            is_done = mla_acquire_scratch(context, &w.scratch, NULL) == MULACC_OK &&
                      run(&w, first, length, (double *)arrays.shared);
            mla_release_scratch(&w.scratch);
            mla_release_scratch(&arrays);
        }
    }
    mla_release_blocks(&w.blocks);
    return is_done;
}
