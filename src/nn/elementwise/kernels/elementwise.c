/* The element-wise kernel. Each operator has one loop over dense f32 values. Operands of another
 * type or stride reach it through buffers, a block at a time. */
#include "nn/elementwise/kernels/derivatives.h"
#include "nn/elementwise/kernels/random.h"

/* The elements of a buffer. Those of all slots together take 8 KiB, which leaves room in L1. */
enum { BLOCK = 4 * PACKET };

struct block {
    const float *in[SLOTS];
    float *out;
    int64_t n;
    float low, high;
};

/* The variables that the table's expressions may use are named here. An operator loads only the
 * slots that it has, since the others point to buffers that may be shorter than the block. */
#define APPLY_UNARY(NAME, vector, ...)                                                             \
    case OP_##NAME:                                                                                \
        return vector;
#define APPLY_BINARY(NAME, vector, scalar)                                                         \
    case OP_##NAME: {                                                                              \
        const vec y = v_load(in[Y] + i);                                                           \
        return vector;                                                                             \
    }
#define APPLY_GRADIENT(NAME, vector, scalar, gradient)                                             \
    case OP_##NAME##_GRADIENT: {                                                                   \
        const vec dy = v_load(in[Y] + i);                                                          \
        return gradient;                                                                           \
    }

INLINE vec affine(vec x, const float *const in[SLOTS], int64_t i) {
    return v_fma(x - v_load(in[CENTER] + i), v_load(in[WEIGHT] + i), v_load(in[OFFSET] + i));
}

/* The vector of results from element i on. */
INLINE vec apply(enum elementwise_op op, const float *const in[SLOTS], int64_t i, vec low,
                 vec high) {
    const vec x = v_load(in[X] + i);
    switch (op) {
        EACH_ACTIVATION(APPLY_UNARY) /* NOLINT(bugprone-branch-clone): ReLU is a clamp */
        EACH_ACTIVATION(APPLY_GRADIENT)
        EACH_UNARY(APPLY_UNARY)
        EACH_BINARY(APPLY_BINARY)
    case OP_AFFINE:
        return affine(x, in, i);
    case OP_AFFINE_PLUS_Y:
        return v_fma(v_load(in[Y] + i), v_load(in[EXTRA] + i), affine(x, in, i));
    }
    __builtin_unreachable();
}

INLINE void loop(enum elementwise_op op, const struct block *block) {
    const struct block b = *block;
    for (int64_t i = 0; i < b.n; i += LANES)
        v_store(b.out + i, apply(op, b.in, i, v_splat(b.low), v_splat(b.high)));
}

/* Each case passes a constant, so that the switch in `apply` folds away inside its loop. */
#define LOOP(NAME)                                                                                 \
    case OP_##NAME:                                                                                \
        loop(OP_##NAME, b);                                                                        \
        break;
#define FORWARD_LOOP(NAME, ...) LOOP(NAME)
#define GRADIENT_LOOP(NAME, ...) LOOP(NAME##_GRADIENT)

static void compute_block(enum elementwise_op op, const struct block *b) {
    switch (op) {
        EACH_ELEMENTWISE(FORWARD_LOOP)
        EACH_ACTIVATION(GRADIENT_LOOP)
        LOOP(AFFINE)
        LOOP(AFFINE_PLUS_Y)
    }
}

/* Computes elements `first` to `end` of the innermost loop that starts at these offsets, at most
 * `longest` at a time. */
static void compute_row(const struct elementwise_problem *p, const ptrdiff_t offset[SLOTS],
                        int64_t first, int64_t end, int64_t longest) {
    _Alignas(CACHE_LINE) float buffer[SLOTS][BLOCK];
    const struct line *line = p->line;
    const bool draws = p->random;
    const int last_input = line[CENTER].data ? EXTRA : Y;
    struct block b = {.in = {[X] = buffer[X],
                             [Y] = buffer[Y],
                             [CENTER] = buffer[CENTER],
                             [WEIGHT] = buffer[WEIGHT],
                             [OFFSET] = buffer[OFFSET],
                             [EXTRA] = buffer[EXTRA]},
                      .low = p->low,
                      .high = p->high};
    for (int64_t i = first; i < end; i += b.n) {
        /* Whole vectors need no buffer, so the remainder is a block of its own. */
        b.n = min64(longest, end - i);
        b.n = b.n > LANES && !draws ? b.n & -LANES : b.n;
        /* An input that is broadcast along the row stays in its buffer from the first block on. */
        for (int slot = X; slot <= last_input; slot++)
            if (line[slot].data && (line[slot].stride || i == first))
                b.in[slot] =
                    values_at(&line[slot], line[slot].data + offset[slot] + i * line[slot].stride,
                              b.n, buffer[slot]);
        if (draws) {
            const int64_t number = offset[INDEX] + i * line[INDEX].stride;
            PER_VARIANT(nn_draw)(p->random, number, line[INDEX].stride, b.n, buffer[INDEX]);
            b.in[line[X].data ? Y : X] = buffer[INDEX];
        }
        char *out = line[OUTPUT].data + offset[OUTPUT] + i * line[OUTPUT].stride;
        const bool is_direct = is_dense_32(&line[OUTPUT]) && b.n % LANES == 0;
        b.out = is_direct ? (float *)out : buffer[OUTPUT];
        compute_block(p->op, &b);
        if (!is_direct)
            PER_VARIANT(nn_write)(b.out, b.n, &line[OUTPUT], out);
    }
}

void PER_VARIANT(nn_elementwise)(const struct elementwise_problem *p, struct range positions) {
    ASSUME(positions.begin < positions.end && positions.end <= p->axes.count);
    const int64_t length = p->axes.axis[0].size;
    bool needs_buffers = p->random;
    for (int slot = 0; slot < INDEX; slot++)
        needs_buffers |= p->line[slot].data && !is_dense_32(&p->line[slot]);
    /* `left` counts the rows until the second loop wraps. Only then do offsets take divisions. */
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
        compute_row(p, offset, max64(0, positions.begin - row * length),
                    min64(length, positions.end - row * length), needs_buffers ? BLOCK : length);
    }
}
