/* What a convolution should give: a plain loop over every product, sharing nothing with the
 * library. */
#include "convolution.h"
#include "reference.h"

#include <math.h>
#include <string.h>

static double *factor(const product *p, const mulacc_tensor *t) {
    double *values = decode(t, shape_of(t));
    if (p->options.flags & MULACC_ROUND_TO_TF32 && element_of(p->a.type)->bytes == 4 &&
        element_of(p->b.type)->bytes == 4)
        for (int64_t i = 0; i < shape_count(shape_of(t)); i++)
            values[i] = rounded_to(MULACC_TF32, values[i]);
    return values;
}

static int64_t pixels_in(const mulacc_tensor *t) {
    int64_t count = 1;
    for (int axis = 2; axis < t->rank; axis++)
        count *= t->size[axis];
    return count;
}

/* The pixel of the wide image that a pixel of the strided one meets at a tap, or -1 for padding. */
static int64_t pixel_met(const mulacc_conv_params *params, const mulacc_tensor *wide,
                         const mulacc_tensor *strided, const mulacc_tensor *w, int64_t pixel,
                         int64_t tap) {
    int64_t met = 0, pitch = 1;
    for (int axis = w->rank - 1; axis >= 2; axis--) {
        const int64_t at = pixel % strided->size[axis] * params->stride[axis - 2] +
                           tap % w->size[axis] * params->dilation[axis - 2] -
                           params->pad_before[axis - 2];
        if (at < 0 || at >= wide->size[axis])
            return -1;
        met += at * pitch;
        pitch *= wide->size[axis];
        pixel /= strided->size[axis];
        tap /= w->size[axis];
    }
    return met;
}

/* All three operations sum over the same triples of elements: one of the wide image, which is the
 * forward input; one of the strided image; and a weight. They differ in which is the result. */
enum { WIDE, STRIDED, WEIGHTS };

typedef struct {
    const mulacc_tensor *tensor[3];
    const double *values[3];
    int result;
    double *sum, *magnitude;
} triples;

static void add_products(const triples *t, int groups, int64_t image, int64_t met, int64_t pixel,
                         int64_t tap) {
    const mulacc_tensor *w = t->tensor[WEIGHTS];
    const int64_t rows = w->size[0], columns = w->size[1];
    const int64_t wide = pixels_in(t->tensor[WIDE]), strided = pixels_in(t->tensor[STRIDED]),
                  taps = pixels_in(w);
    const int first = (t->result + 1) % 3, second = (t->result + 2) % 3;
    for (int64_t k = 0; k < rows; k++) {
        const int64_t group = k / (rows / groups);
        for (int64_t c = 0; c < columns; c++) {
            const int64_t at[] = {((image * groups + group) * columns + c) * wide + met,
                                  (image * rows + k) * strided + pixel,
                                  (k * columns + c) * taps + tap};
            const double term = t->values[first][at[first]] * t->values[second][at[second]];
            t->sum[at[t->result]] += term;
            t->magnitude[at[t->result]] += fabs(term);
        }
    }
}

static double largest(const double *values, const mulacc_tensor *t) {
    double most = 0;
    for (int64_t i = 0; i < shape_count(shape_of(t)); i++)
        most = fabs(values[i]) > most ? fabs(values[i]) : most;
    return most;
}

const char *convolution_fault(const convolution *c) {
    const product *p = &c->p;
    const int x = c->params.transposed ? STRIDED : WIDE, other = WIDE + STRIDED - x;
    const int b = c->is_gradient ? other : WEIGHTS;
    const int64_t count = shape_count(shape_of(&p->out));
    triples t = {.result = c->is_gradient ? WEIGHTS : other};
    t.sum = operand_memory(count * sizeof(double));
    t.magnitude = operand_memory(count * sizeof(double));
    t.tensor[x] = &p->a;
    t.tensor[b] = &p->b;
    t.tensor[t.result] = &p->out;
    t.values[x] = factor(p, &p->a);
    t.values[b] = factor(p, &p->b);
    const int64_t pixels = pixels_in(t.tensor[STRIDED]), taps = pixels_in(t.tensor[WEIGHTS]);
    for (int64_t image = 0; image < p->a.size[0] && p->alpha != 0; image++)
        for (int64_t i = 0; i < pixels * taps; i++) {
            const int64_t met = pixel_met(&c->params, t.tensor[WIDE], t.tensor[STRIDED],
                                          t.tensor[WEIGHTS], i / taps, i % taps);
            if (met >= 0)
                add_products(&t, c->params.groups, image, met, i / taps, i % taps);
        }

    /* The reference itself sums in f64. A fast algorithm's error comes from a whole tile. */
    const int64_t k =
        c->is_gradient ? p->a.size[0] * pixels : taps * p->a.size[1] / c->params.groups;
    const double roundoff = roundoff_of_sums(p, k) * (p->a.type == MULACC_F64 ? 2 : 1);
    mulacc_choice choice;
    const bool tiled = convolution_query(p, &choice) == MULACC_OK &&
                       (strstr(choice.method, "winograd") || strstr(choice.method, "fft"));
    const double floor =
        tiled ? 16 * k * roundoff * largest(t.values[x], &p->a) * largest(t.values[b], &p->b) : 0;
    expectation *sums = operand_memory(count * sizeof *sums);
    for (int64_t i = 0; i < count; i++)
        sums[i] = (expectation){t.sum[i], tiled ? floor : k * roundoff * t.magnitude[i]};
    return fault_against(p, expect_epilogue(p, sums), convolution_run);
}
