/* The kernel for rotary position embeddings. Dense rows of one type are rotated where they lie, and
 * any others in a buffer of f32. There is no FMA, so every ISA gives the same bits. */
#include "nn/kernels/common.h"
#include "nn/rope/problem.h"

/* The pairs of a buffer, which is a whole head in most models. */
enum { BLOCK = 2 * PACKET };

/* Some pairs of a row. The tables are dense f32. */
struct pairs {
    const char *x;
    char *out;
    const float *cosines, *sines;
    float sign; /* of the angles */
    int64_t count;
    int64_t apart; /* from a pair's first element to its second, unless they are adjacent */
};

INLINE vec load(mulacc_type type, const char *row, int64_t i, int count) {
    return v_load_floats(type, row + i * type_bytes(type), count);
}

INLINE void store(mulacc_type type, char *row, int64_t i, int count, vec y) {
    v_store_floats(type, row + i * type_bytes(type), count, y);
}

/* Rotates up to LANES pairs from number i on. */
INLINE void rotate_halves(mulacc_type type, const struct pairs *p, int64_t i, int count) {
    const vec c = v_load_floats(MULACC_F32, p->cosines + i, count),
              s = v_load_floats(MULACC_F32, p->sines + i, count) * p->sign;
    const vec u = load(type, p->x, i, count), v = load(type, p->x, p->apart + i, count);
    store(type, p->out, i, count, u * c - v * s);
    store(type, p->out, p->apart + i, count, v * c + u * s);
}

/* The same, in two vectors. Each lane gets its pair's cosine, and its sine with the right sign. */
INLINE void rotate_adjacent(mulacc_type type, const struct pairs *p, int64_t i, int count) {
    const ivec lanes = v_lane_numbers(), signs = v_sign_bit(v_splat(-1)) & ((lanes & 1) == 0);
    const vec c = v_load_floats(MULACC_F32, p->cosines + i, count),
              s = v_load_floats(MULACC_F32, p->sines + i, count) * p->sign;
    UNROLL
    for (int half = 0; half < 2; half++) {
        const int elements = (int)min64(LANES, 2 * count - half * LANES);
        if (elements <= 0)
            break;
        const ivec pair = (lanes + half * LANES) >> 1;
        const int64_t first = 2 * i + (int64_t)half * LANES;
        const vec x = load(type, p->x, first, elements);
        const vec sine = (vec)((ivec)v_permute(s, pair) ^ signs);
        store(type, p->out, first, elements,
              x * v_permute(c, pair) + v_permute(x, lanes ^ 1) * sine);
    }
}

INLINE void rotate(mulacc_type type, bool adjacent, struct pairs p) {
    int64_t i = 0;
    for (; i + LANES <= p.count; i += LANES)
        if (adjacent)
            rotate_adjacent(type, &p, i, LANES);
        else
            rotate_halves(type, &p, i, LANES);
    if (i < p.count && adjacent)
        rotate_adjacent(type, &p, i, (int)(p.count - i));
    else if (i < p.count)
        rotate_halves(type, &p, i, (int)(p.count - i));
}

/* Rotates the pairs from number `first` on, for any types and strides. */
static void rotate_in_buffer(const struct rope_problem *p, const struct rope_row *row,
                             int64_t first, struct pairs pairs) {
    _Alignas(CACHE_LINE) float buffer[2 * BLOCK];
    const struct line *x = &p->line[X], *out = &p->line[OUTPUT];
    const int runs = p->adjacent ? 1 : 2;
    const int64_t length = 2 * pairs.count / runs, start = 2 * first / runs;
    for (int64_t run = 0; run < runs; run++)
        PER_VARIANT(nn_read)
    (x, row->x + (start + run * p->pairs) * x->stride, length, buffer + run * BLOCK);
    pairs.x = pairs.out = (char *)buffer;
    pairs.apart = BLOCK;
    rotate(MULACC_F32, p->adjacent, pairs);
    for (int64_t run = 0; run < runs; run++)
        PER_VARIANT(nn_write)
    (buffer + run * BLOCK, length, out, row->out + (start + run * p->pairs) * out->stride);
}

static void convert_rest(const struct rope_problem *p, const struct rope_row *row) {
    _Alignas(CACHE_LINE) float buffer[BLOCK];
    const struct line *x = &p->line[X], *out = &p->line[OUTPUT];
    for (int64_t i = 2 * p->pairs; i < p->width; i += BLOCK) {
        const int64_t n = min64(BLOCK, p->width - i);
        PER_VARIANT(nn_read)(x, row->x + i * x->stride, n, buffer);
        PER_VARIANT(nn_write)(buffer, n, out, row->out + i * out->stride);
    }
}

INLINE const float *table_at(const struct line *line, const char *at, int64_t n, float *buffer) {
    if (LIKELY(is_dense_32(line)))
        return (const float *)at;
    PER_VARIANT(nn_read)(line, at, n, buffer);
    return buffer;
}

/* `type` is that of a dense input and output, or 0 for any others. */
INLINE void rotate_rows(mulacc_type type, bool adjacent, const struct rope_problem *p,
                        struct range rows) {
    _Alignas(CACHE_LINE) float table[2][BLOCK];
    const struct line cosines = p->line[COSINES], sines = p->line[SINES];
    const int64_t all = p->pairs, bytes = type_bytes(type);
    struct pairs pairs = {
        .cosines = table[0], .sines = table[1], .sign = p->turns_back ? -1 : 1, .apart = all};
    const char *converted = NULL; /* The heads of a token share the tables' row. */
    for (struct rope_cursor at = {.row = rows.begin}; at.row < rows.end;) {
        const struct rope_row row = next_rope_row(p, &at);
        for (int64_t first = 0; first < all; first += BLOCK) {
            pairs.count = min64(BLOCK, all - first);
            if (all > BLOCK || row.cosines != converted || !p->cosines_row) {
                pairs.cosines =
                    table_at(&cosines, row.cosines + first * cosines.stride, pairs.count, table[0]);
                pairs.sines =
                    table_at(&sines, row.sines + first * sines.stride, pairs.count, table[1]);
                converted = row.cosines;
            }
            const ptrdiff_t offset = (adjacent ? 2 : 1) * first * bytes;
            pairs.x = row.x + offset;
            pairs.out = row.out + offset;
            if (type)
                rotate(type, adjacent, pairs);
            else
                rotate_in_buffer(p, &row, first, pairs);
        }
        if (p->copies_rest && type)
            memcpy(row.out + 2 * all * bytes, row.x + 2 * all * bytes,
                   (p->width - 2 * all) * bytes);
        else if (p->copies_rest)
            convert_rest(p, &row);
    }
}

INLINE void rotate_dense_rows(mulacc_type type, const struct rope_problem *p, struct range rows) {
    if (p->adjacent)
        rotate_rows(type, true, p, rows);
    else
        rotate_rows(type, false, p, rows);
}

void PER_VARIANT(nn_rope)(const struct rope_problem *p, struct range rows) {
    const struct line *x = &p->line[X], *out = &p->line[OUTPUT];
    ASSUME(is_short_float(x->type) && is_short_float(out->type) && 2 * p->pairs <= p->width);
    if (x->type != out->type || x->stride != type_bytes(x->type) || out->stride != x->stride)
        rotate_rows(0, p->adjacent, p, rows);
    else if (x->type == MULACC_BF16)
        rotate_dense_rows(MULACC_BF16, p, rows);
    else if (x->type == MULACC_F16)
        rotate_dense_rows(MULACC_F16, p, rows);
    else
        rotate_dense_rows(MULACC_F32, p, rows);
}
