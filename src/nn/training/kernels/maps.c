/* The element-wise kernels for training, and the descriptor of them all. */
#include "nn/elementwise/kernels/derivatives.h"
#include "nn/training/kernels/common.h"

/* The vector of an operand from element i on. Spare lanes get 1, for which nothing raises a flag. A
 * branch for the last vector keeps each loop to one body. */
INLINE vec load(const char *at, int64_t i, int64_t n) {
    at += i * REAL_BYTES;
    return LIKELY(i + LANES <= n) ? v_load(at)
                                  : v_load_filled(MULACC_F32, at, (int)(n - i), v_splat(1));
}

INLINE void store(char *at, int64_t i, int64_t n, vec x) {
    if (LIKELY(i + LANES <= n))
        v_store(at + i * REAL_BYTES, x);
    else
        v_store_part(at + i * REAL_BYTES, v_first((int)(n - i)), x);
}

/* The variables that the table's expressions may use are named here. */
#define RETURN_GRADIENT(NAME, vector, scalar, gradient)                                            \
    case MULACC_##NAME:                                                                            \
        return gradient;

INLINE vec v_activate_gradient(vec x, vec dy, mulacc_activation activation, vec low, vec high) {
    switch (activation) {
        EACH_ACTIVATION(RETURN_GRADIENT) /* NOLINT(bugprone-branch-clone): ReLU is a clamp */
    default:
        __builtin_unreachable();
    }
}

/* Beside an activation, the branch that chooses it costs nothing. */
static void gate(const void *constants, char *const at[MAP_OPERANDS], int64_t n) {
    const struct gating g = *(const struct gating *)constants;
    const char *gates = at[GATE], *ups = at[UP];
    char *out = at[GATED];
    for (int64_t i = 0; i < n; i += LANES)
        store(out, i, n,
              v_activate(load(gates, i, n), g.activation, v_splat(g.low), v_splat(g.high)) *
                  load(ups, i, n));
}

static void gate_gradient(const void *constants, char *const at[MAP_OPERANDS], int64_t n) {
    const struct gating g = *(const struct gating *)constants;
    const vec low = v_splat(g.low), high = v_splat(g.high);
    const char *gates = at[GATE], *ups = at[UP], *dys = at[GATED_DY];
    char *dgates = at[GATED], *dups = at[DUP];
    for (int64_t i = 0; i < n; i += LANES) {
        const vec x = load(gates, i, n), up = load(ups, i, n), dy = load(dys, i, n);
        /* With the argument that their derivatives give it, the compiler shares these two's exp. */
        const vec clamped = v_clamp_magnitude(x, -exp_floor);
        vec value, dgate;
        if (g.activation == MULACC_SILU) {
            value = v_max(v_splat(exp_floor), x) * v_sigmoid(clamped);
            dgate = dy * up * v_silu_derivative(x);
        } else if (g.activation == MULACC_SIGMOID) {
            value = v_sigmoid(clamped);
            dgate = dy * up * v_sigmoid_derivative(x);
        } else {
            value = v_activate(x, g.activation, low, high);
            dgate = v_activate_gradient(x, dy * up, g.activation, low, high);
        }
        store(dgates, i, n, dgate);
        store(dups, i, n, value * dy);
    }
}

static void adamw(const void *constants, char *const at[MAP_OPERANDS], int64_t n) {
    const struct adamw_step s = *(const struct adamw_step *)constants;
    const char *gradients = at[GRADIENTS];
    char *weights = at[WEIGHTS], *first = at[FIRST_MOMENTS], *second = at[SECOND_MOMENTS],
         *copies = at[COPIES];
    for (int64_t i = 0; i < n; i += LANES) {
        const vec g = load(gradients, i, n) * s.gradient_scale;
        const vec m = v_fma(load(first, i, n), v_splat(s.beta[0]), g * s.complement[0]);
        const vec v = v_fma(load(second, i, n), v_splat(s.beta[1]), g * s.complement[1] * g);
        const vec denominator = v_fma(v_sqrt(v), v_splat(s.deviation_scale), v_splat(s.eps));
        const vec w = v_fma(m / denominator, v_splat(-s.step), load(weights, i, n) * s.kept);
        store(first, i, n, m);
        store(second, i, n, v);
        store(weights, i, n, w);
        if (copies)
            store(copies, i, n, w);
    }
}

/* So many sums repay a first, partial vector that aligns the others. It is an estimate. */
enum { ALIGNED_FROM = 8 * LANES };

INLINE void add_dense(mulacc_type type, const char *from, int64_t n, char *sums) {
    int64_t i = 0;
    if (PIECES > 1 && n >= ALIGNED_FROM && (i = -(uintptr_t)sums % VECTOR_BYTES / REAL_BYTES))
        store(sums, 0, i, load(sums, 0, i) + v_load_floats(type, from, (int)i));
    for (; i + LANES <= n; i += LANES)
        v_store(sums + i * REAL_BYTES, v_load(sums + i * REAL_BYTES) +
                                           v_load_floats(type, from + i * type_bytes(type), LANES));
    if (i < n)
        store(sums, i, n,
              load(sums, i, n) + v_load_floats(type, from + i * type_bytes(type), (int)(n - i)));
}

static void add_line(const struct line *line, const char *at, int64_t n, void *sums) {
    if (is_dense_32(line)) {
        add_dense(MULACC_F32, at, n, sums);
    } else if (line->type == MULACC_BF16 && line->stride == 2) {
        add_dense(MULACC_BF16, at, n, sums);
    } else if (line->type == MULACC_F16 && line->stride == 2) {
        add_dense(MULACC_F16, at, n, sums);
    } else {
        _Alignas(CACHE_LINE) float buffer[4 * PACKET];
        for (int64_t i = 0; i < n; i += COUNT(buffer)) {
            const int64_t count = min64(COUNT(buffer), n - i);
            PER_VARIANT(nn_read)(line, at + i * line->stride, count, buffer);
            add_dense(MULACC_F32, (const char *)buffer, count, (char *)sums + i * REAL_BYTES);
        }
    }
}

const struct training_kernel PER_VARIANT(training) = {.gate = gate,
                                                      .gate_gradient = gate_gradient,
                                                      .adamw = adamw,
                                                      .slice_gradient = PER_VARIANT(slice_gradient),
                                                      .slice_moments = PER_VARIANT(slice_moments),
                                                      .add_line = add_line};
