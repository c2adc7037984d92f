/* Tables of complex numbers, and roots of unity to within about half an ulp of a double.
 *
 * An angle is reduced to the first octant in integers. It is then a coarse angle, whose root is
 * known to long double's precision, plus a fine one so small that double arithmetic adds no error.
 * So a table of n roots costs 2 sqrt(n) calls of libm. */
#include "fft/table.h"

#include <math.h>
#include <string.h>

#include "simd/lane_order.h"

enum { WIDEST_LANES = 16 };

static bool prepare_roots(struct builder *b, struct table *t) {
    while (INT64_C(16) << 2 * t->shift <= t->order)
        t->shift++;
    const int64_t fine = INT64_C(1) << t->shift, coarse = (t->order >> t->shift) + 1;
    struct builder temporary = {.context = b->context, .storage = &t->scaffold};
    t->fine = mla_fft_allocate(&temporary, (fine + 2 * coarse) * (int64_t)sizeof *t->fine);
    if ((b->status = temporary.status) || !t->fine)
        return false;
    t->coarse = t->fine + fine;
    const long double unit = M_PI_4l / (long double)t->order;
    for (int64_t i = 0; i < fine; i++) { /* the root less 1 */
        const double half = sin((double)(unit * (long double)i / 2));
        t->fine[i] = (struct number){-2 * half * half, sin((double)(unit * (long double)i))};
    }
    for (int64_t i = 0; i < coarse; i++) { /* the root, and what rounding it lost */
        long double s, c;
        sincosl(unit * (long double)(i << t->shift), &s, &c);
        t->coarse[2 * i] = (struct number){(double)c, (double)s};
        t->coarse[2 * i + 1] = (struct number){(double)(c - (double)c), (double)(s - (double)s)};
    }
    return true;
}

bool mla_table_open(struct builder *b, struct table *t, int64_t count, int64_t order) {
    *t = (struct table){.bytes = b->kernel->bytes,
                        .order = order,
                        .scaffold = {.allocator = b->context->allocator}};
    /* Whole vectors, and one number more: the paired kernels load them from one real further on. */
    t->data = mla_fft_allocate(b, (round_up(count + 1, WIDEST_LANES) + 1) * 2 * t->bytes);
    if (t->data && order && !prepare_roots(b, t))
        t->data = NULL;
    return t->data;
}

struct number mla_root(const struct table *t, int64_t index) {
    const int64_t n = t->order;
    if (index < 0 || index >= n)
        index = (index % n + n) % n;
    int64_t angle = 8 * index; /* an eighth of a turn is n */
    const bool below = angle > 4 * n;
    angle = below ? 8 * n - angle : angle;
    const bool left = angle > 2 * n;
    angle = left ? 4 * n - angle : angle;
    const bool steep = angle > n;
    angle = steep ? 2 * n - angle : angle;

    const struct number *coarse = t->coarse + 2 * (angle >> t->shift), w = coarse[0];
    const struct number d = t->fine[angle & ((INT64_C(1) << t->shift) - 1)];
    const double c = w.re + (coarse[1].re + (w.re * d.re - w.im * d.im));
    const double s = w.im + (coarse[1].im + (w.re * d.im + w.im * d.re));
    const double re = steep ? s : c, im = steep ? c : s;
    return (struct number){left ? -re : re, below ? im : -im};
}

void mla_table_add(struct table *t, struct number value) {
    char *to = t->data + t->count++ * 2 * t->bytes;
    if (t->bytes == sizeof(double))
        memcpy(to, &value, sizeof value);
    else
        memcpy(to, (float[2]){(float)value.re, (float)value.im}, 2 * sizeof(float));
}

INLINE void split(char *data, int64_t count, int lanes, const int bytes) {
    ptrdiff_t from[WIDEST_LANES];
    for (int lane = 0; lane < lanes; lane++)
        from[lane] = 2 * (ptrdiff_t)bytes * element_in_lane(lane, lanes, 16 / bytes);
    for (; count > 0; count -= lanes, data += 2 * (ptrdiff_t)lanes * bytes) {
        char given[2 * sizeof(double) * WIDEST_LANES];
        memcpy(given, data, 2 * (size_t)lanes * bytes);
        for (ptrdiff_t lane = 0; lane < lanes; lane++) {
            memcpy(data + lane * bytes, given + from[lane], bytes);
            memcpy(data + (lanes + lane) * bytes, given + from[lane] + bytes, bytes);
        }
    }
}

const char *mla_table_close(struct table *t, const struct fft_kernel *split_for) {
    mla_fft_release(t->scaffold);
    if (!t->data || !split_for || split_for->paired)
        return t->data;
    while (t->count % split_for->lanes)
        mla_table_add(t, (struct number){0, 0});
    if (t->bytes == sizeof(double))
        split(t->data, t->count, split_for->lanes, sizeof(double));
    else
        split(t->data, t->count, split_for->lanes, sizeof(float));
    return t->data;
}
