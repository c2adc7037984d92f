/* The transforms of Winograd's F(2, 3) and F(4, 3), each lane a channel.
 *
 * F(2, 3) interpolates at 0, +-1 and infinity, and F(4, 3) at 0, +-near, +-far and infinity. Points
 * either side of 1 lose less to rounding than the usual 1 and 2, and FMAs make them as cheap. */
#include "conv/kernels/parts.h"

enum { MOST = 6 };

static const real near = 0.625F, far = 1.5F;

INLINE vec times_plus(real factor, vec x, vec y) { return v_fma(v_splat(factor), x, y); }

/* Transforms three weights into size + 2 values. */
INLINE void transform_weights(int size, vec v[MOST]) {
    const vec g0 = v[0], g1 = v[1], g2 = v[2];
    const real a = size == 2 ? 1 : near, b = far;
    const real over_a = size == 2 ? 0.5F : 1 / (2 * a * a * (a * a - b * b));
    const real over_b = 1 / (2 * b * b * (b * b - a * a));
    const vec even_a = times_plus(a * a, g2, g0), even_b = times_plus(b * b, g2, g0);
    v[1] = times_plus(a, g1, even_a) * over_a;
    v[2] = times_plus(-a, g1, even_a) * over_a;
    v[size + 1] = g2;
    if (size == 4) {
        v[0] = g0 * (1 / (a * a * b * b));
        v[3] = times_plus(b, g1, even_b) * over_b;
        v[4] = times_plus(-b, g1, even_b) * over_b;
    }
}

/* Transforms size + 2 inputs into as many values. */
INLINE void transform_input(int size, vec v[MOST]) {
    if (size == 2) {
        const vec d1 = v[1], d2 = v[2];
        v[0] -= d2;
        v[1] = d2 + d1;
        v[2] = d2 - d1;
        v[3] -= d1;
        return;
    }
    const real aa = near * near, bb = far * far;
    const vec even_a = times_plus(-bb, v[2], v[4]), odd_a = times_plus(-bb, v[1], v[3]);
    const vec even_b = times_plus(-aa, v[2], v[4]), odd_b = times_plus(-aa, v[1], v[3]);
    v[0] = times_plus(aa * bb, v[0], times_plus(-(aa + bb), v[2], v[4]));
    v[5] = times_plus(aa * bb, v[1], times_plus(-(aa + bb), v[3], v[5]));
    v[1] = times_plus(near, odd_a, even_a);
    v[2] = times_plus(-near, odd_a, even_a);
    v[3] = times_plus(far, odd_b, even_b);
    v[4] = times_plus(-far, odd_b, even_b);
}

/* Transforms size + 2 accumulators into `size` outputs. */
INLINE void transform_output(int size, vec v[MOST]) {
    const vec even_a = v[1] + v[2], odd_a = v[1] - v[2];
    if (size == 2) {
        v[0] += even_a;
        v[1] = odd_a + v[3];
        return;
    }
    const vec even_b = v[3] + v[4], odd_b = v[3] - v[4];
    v[0] += even_a + even_b;
    v[1] = times_plus(near, odd_a, odd_b * far);
    v[2] = times_plus(near * near, even_a, even_b * (far * far));
    v[3] = times_plus(near * near * near, odd_a, times_plus(far * far * far, odd_b, v[5]));
}

INLINE void weights_of(int size, const struct winograd_tile *s) {
    const int side = size + 2;
    for (int64_t c = 0; c < s->channels; c += LANES) {
        char *at = s->transformed + c * REAL_BYTES;
        vec half[3][MOST];
        UNROLL
        for (int i = 0; i < 3; i++) {
            UNROLL
            for (int j = 0; j < 3; j++)
                half[i][j] = v_load(at + (3 * i + j) * s->plane);
            transform_weights(size, half[i]);
        }
        UNROLL
        for (int j = 0; j < side; j++) {
            vec v[MOST] = {half[0][j], half[1][j], half[2][j]};
            transform_weights(size, v);
            UNROLL
            for (int i = 0; i < side; i++)
                v_store(at + (j * side + i) * s->plane, v[i]);
        }
    }
}

void PER_VARIANT(winograd_weights)(const struct winograd_tile *s) {
    ASSUME(s->size == 2 || s->size == 4);
    if (s->size == 2)
        weights_of(2, s);
    else
        weights_of(4, s);
}

INLINE bool within(struct range range, int i) { return i >= range.begin && i < range.end; }

INLINE void input_of_tile(int size, bool whole, const struct winograd_tile *tile, const char *x,
                          const ptrdiff_t *step) {
    const struct winograd_tile s = *tile;
    const int side = size + 2;
    const ptrdiff_t row = step[HEIGHT], column = step[WIDTH];
    for (int64_t c = 0; c < s.channels; c += LANES) {
        const vmask mask = v_first(whole ? LANES : (int)min64(LANES, s.channels - c));
        vec half[MOST][MOST];
        UNROLL
        for (int i = 0; i < side; i++) {
            const char *from = in_register(x + c * REAL_BYTES + i * row);
            UNROLL
            for (int j = 0; j < side; j++)
                half[i][j] = whole || (within(s.rows, i) && within(s.columns, j))
                                 ? v_load_part(from + j * column, mask)
                                 : (vec){0};
            transform_input(size, half[i]);
        }
        char *to = s.transformed + c * REAL_BYTES;
        UNROLL
        for (int j = 0; j < side; j++) {
            vec v[MOST];
            UNROLL
            for (int i = 0; i < side; i++)
                v[i] = half[i][j];
            transform_input(size, v);
            UNROLL
            for (int i = 0; i < side; i++, to = (char *)in_register(to + s.plane))
                v_store(to, v[i]);
        }
    }
}

void PER_VARIANT(winograd_input)(const struct winograd_tile *s, const char *x,
                                 const ptrdiff_t *step) {
    ASSUME(s->size == 2 || s->size == 4);
    const bool whole = s->rows.end - s->rows.begin + s->columns.end - s->columns.begin ==
                           2 * (int64_t)s->size + 4 &&
                       s->channels % LANES == 0;
    if (s->size == 2 && whole)
        input_of_tile(2, true, s, x, step);
    else if (s->size == 2)
        input_of_tile(2, false, s, x, step);
    else if (whole)
        input_of_tile(4, true, s, x, step);
    else
        input_of_tile(4, false, s, x, step);
}

INLINE void output_of_tile(int size, bool plain, const struct winograd_tile *tile,
                           const struct output_view *output) {
    const struct winograd_tile s = *tile;
    const struct output_view out = *output;
    const int side = size + 2;
    for (int64_t c = 0; c < s.channels; c += LANES) {
        const vmask mask = v_first((int)min64(LANES, s.channels - c));
        const char *from = s.transformed + c * REAL_BYTES;
        vec half[MOST][MOST];
        UNROLL
        for (int j = 0; j < side; j++) {
            UNROLL
            for (int i = 0; i < side; i++, from = in_register(from + s.plane))
                half[j][i] = v_load(from);
            transform_output(size, half[j]);
        }
        const struct v_bias_clamp e = load_bias_clamp(&out.epilogue, c * REAL_BYTES, mask);
        UNROLL
        for (int i = 0; i < size; i++) {
            if (i >= s.rows.end)
                break;
            vec v[MOST];
            UNROLL
            for (int j = 0; j < side; j++)
                v[j] = half[j][i];
            transform_output(size, v);
            char *to = out.data + i * out.step[HEIGHT] + c * REAL_BYTES;
            UNROLL
            for (int j = 0; j < size; j++)
                if (j < s.columns.end)
                    v_store_part(to + j * out.step[WIDTH], mask,
                                 plain ? v[j] : apply_bias_clamp(&e, v[j]));
        }
    }
}

void PER_VARIANT(winograd_output)(const struct winograd_tile *s, const struct output_view *out) {
    ASSUME(s->size == 2 || s->size == 4);
    if (s->size == 2 && out->epilogue.plain)
        output_of_tile(2, true, s, out);
    else if (s->size == 2)
        output_of_tile(2, false, s, out);
    else if (out->epilogue.plain)
        output_of_tile(4, true, s, out);
    else
        output_of_tile(4, false, s, out);
}
