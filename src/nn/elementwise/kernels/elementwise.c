/* Element-wise functions, a block of f32 values at a time. */
#include "nn/kernels/common.h"

enum { BLOCK = 4 * PACKET };

/* That of the sigmoid, without the cancellation in s (1 - s). */
INLINE vec sigmoid_slope(vec x) {
    const vec small = v_times_exp(v_splat(1), -v_abs(x));
    return small / ((small + 1) * (small + 1));
}

INLINE vec slope(mulacc_activation activation, vec x) {
    const float twice_root = 1.59576912F; /* 2 sqrt(2 / pi) */
    const float limit =
        activation == MULACC_GELU || activation == MULACC_GELU_TANH ? normal_limit : -exp_floor;
    x = v_clamp(x, v_splat(-limit), v_splat(limit));
    const vec square = x * x;
    switch (activation) {
    case MULACC_GELU:
        return v_normal_distribution(x) + v_times_exp(x * 0.398942280F, square * -0.5F);
    case MULACC_GELU_TANH: {
        const vec inner = x * (square * (twice_root * 0.044715F) + twice_root);
        const vec inner_slope = square * (twice_root * 3 * 0.044715F) + twice_root;
        return v_fma(x * inner_slope, sigmoid_slope(inner), v_sigmoid(inner));
    }
    case MULACC_SILU:
        return v_fma(x, sigmoid_slope(x), v_sigmoid(x));
    case MULACC_SIGMOID:
        return sigmoid_slope(x);
    default:
        return sigmoid_slope(x * 2) * 4;
    }
}

INLINE vec apply(int function, bool gradient, const float *const in[SLOTS], int64_t i, vec a,
                 vec b) {
    const vec x = v_load(in[X] + i);
    if (gradient && function == MULACC_CLAMP)
        return v_select((x <= a) | (x >= b), v_splat(0), v_load(in[Y] + i));
    if (gradient && function != MAP_AFFINE)
        return v_load(in[Y] + i) * slope(function, x);
    switch (function) {
    case MULACC_EXP:
        return v_exp(x);
    case MULACC_LOG:
        return v_log(x);
    case MULACC_SQRT:
        return v_sqrt(x);
    case MULACC_ADD:
        return x + v_load(in[Y] + i);
    case MULACC_SUBTRACT:
        return x - v_load(in[Y] + i);
    case MULACC_MULTIPLY:
        return x * v_load(in[Y] + i);
    case MULACC_DIVIDE:
        return x / v_load(in[Y] + i);
    case MULACC_MAXIMUM:
        return v_maximum(x, v_load(in[Y] + i));
    case MULACC_MINIMUM:
        return v_minimum(x, v_load(in[Y] + i));
    case MAP_AFFINE: {
        const vec y =
            v_fma(x - v_load(in[CENTER] + i), v_load(in[WEIGHT] + i), v_load(in[OFFSET] + i));
        return gradient ? v_fma(v_load(in[Y] + i), v_load(in[EXTRA] + i), y) : y;
    }
    default:
        return v_activate(x, function, a, b);
    }
}

struct block {
    const float *in[SLOTS];
    float *out;
    int64_t n;
    float a, b;
};

INLINE void loop(int function, bool gradient, const struct block *block) {
    const struct block b = *block;
    for (int64_t i = 0; i < b.n; i += LANES)
        v_store(b.out + i, apply(function, gradient, b.in, i, v_splat(b.a), v_splat(b.b)));
}

INLINE void either_loop(int function, bool gradient, const struct block *b) {
    if (gradient)
        loop(function, true, b);
    else
        loop(function, false, b);
}

static void compute(int function, bool gradient, const struct block *b) {
    /* clang-format off */
    switch (function) {
    case MULACC_CLAMP: either_loop(MULACC_CLAMP, gradient, b); break;
    case MULACC_GELU: either_loop(MULACC_GELU, gradient, b); break;
    case MULACC_GELU_TANH: either_loop(MULACC_GELU_TANH, gradient, b); break;
    case MULACC_SILU: either_loop(MULACC_SILU, gradient, b); break;
    case MULACC_SIGMOID: either_loop(MULACC_SIGMOID, gradient, b); break;
    case MULACC_TANH: either_loop(MULACC_TANH, gradient, b); break;
    case MAP_AFFINE: either_loop(MAP_AFFINE, gradient, b); break;
    case MULACC_EXP: loop(MULACC_EXP, false, b); break;
    case MULACC_LOG: loop(MULACC_LOG, false, b); break;
    case MULACC_SQRT: loop(MULACC_SQRT, false, b); break;
    case MULACC_ADD: loop(MULACC_ADD, false, b); break;
    case MULACC_SUBTRACT: loop(MULACC_SUBTRACT, false, b); break;
    case MULACC_MULTIPLY: loop(MULACC_MULTIPLY, false, b); break;
    case MULACC_DIVIDE: loop(MULACC_DIVIDE, false, b); break;
    case MULACC_MAXIMUM: loop(MULACC_MAXIMUM, false, b); break;
    case MULACC_MINIMUM: loop(MULACC_MINIMUM, false, b); break;
    default: loop(MULACC_IDENTITY, false, b);
    }
    /* clang-format on */
}

/* n elements along the first axis, from these offsets. */
static void run(const struct map_problem *p, const ptrdiff_t offset[SLOTS], int64_t first,
                int64_t end, int64_t longest) {
    _Alignas(CACHE_LINE) float buffer[SLOTS][BLOCK];
    const struct line *line = p->line;
    const bool draws = line[INDEX].type;
    const int last = p->function == MAP_AFFINE ? EXTRA : Y;
    struct block b = {.in = {[X] = buffer[X],
                             [Y] = buffer[Y],
                             [CENTER] = buffer[CENTER],
                             [WEIGHT] = buffer[WEIGHT],
                             [OFFSET] = buffer[OFFSET],
                             [EXTRA] = buffer[EXTRA]},
                      .a = p->a,
                      .b = p->b};
    for (int64_t i = first; i < end; i += b.n) {
        b.n = min64(longest, end - i);
        b.n = b.n > LANES && !draws ? b.n & -LANES : b.n;
        for (int slot = X; slot <= last; slot++)
            if (line[slot].data && (line[slot].stride || i == first))
                b.in[slot] =
                    values_at(&line[slot], line[slot].data + offset[slot] + i * line[slot].stride,
                              b.n, buffer[slot]);
        char *out = line[OUTPUT].data + offset[OUTPUT] + i * line[OUTPUT].stride;
        const bool in_place = is_plain(&line[OUTPUT]) && b.n % LANES == 0;
        b.out = in_place ? (float *)out : buffer[OUTPUT];
        if (draws) {
            PER_VARIANT(nn_draw)
            (p, offset[INDEX] + i * line[INDEX].stride, line[INDEX].stride, b.n, buffer[INDEX]);
            b.in[p->function == MAP_DROPOUT ? Y : X] = buffer[INDEX];
        }
        compute(p->function == MAP_DROPOUT ? MULACC_MULTIPLY : p->function, p->gradient, &b);
        if (!in_place)
            PER_VARIANT(nn_write)(b.out, b.n, &line[OUTPUT], out);
    }
}

void PER_VARIANT(nn_map)(const struct map_problem *p, struct range positions) {
    const int64_t length = p->axes.axis[0].size;
    bool buffers = p->line[INDEX].type;
    for (int slot = 0; slot < INDEX; slot++)
        buffers |= p->line[slot].data && !is_plain(&p->line[slot]);
    ptrdiff_t offset[SLOTS];
    for (int64_t row = positions.begin / length, left = 0; row * length < positions.end;
         row++, left--) {
        if (left) {
            for (int slot = 0; slot < SLOTS; slot++)
                offset[slot] += p->axes.axis[1].stride[slot];
        } else {
            memset(offset, 0, sizeof offset);
            axes_move(&p->axes, 1, row, offset);
            left = p->axes.rank > 1 ? p->axes.axis[1].size - row % p->axes.axis[1].size : 1;
        }
        run(p, offset, max64(0, positions.begin - row * length),
            min64(length, positions.end - row * length), buffers ? BLOCK : length);
    }
}
