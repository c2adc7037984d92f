/* Pooling, and an average's gradient, with a channel in each lane. A window's results for a few
 * vectors of channels stay in registers. */
#include "nn/kernels/common.h"
#include "nn/pool/problem.h"

/* The last of so many vectors may be partial where masks cost nothing. */
enum { VECTORS = 4, LEAST_LAST_LANES = VECTOR_BYTES == 64 ? 1 : LANES };

/* The last two sum floats. */
enum operation { MAXIMUM, MAXIMUM_AND_INDEX, MAXIMUM_OF_CODES, MEAN_OF_CODES, MEAN, SUM };

/* One position of the target, and the box of the source that it depends on. */
struct window {
    const char *source;
    char *target, *indices;
    int64_t taps[POOL_AXES];
    ptrdiff_t step[POOL_AXES];
    uint32_t number, number_step[POOL_AXES]; /* row-major positions within the channel */
    float size, scale;
    int32_t flip;         /* the bits that make a lane's 8-bit codes unsigned */
    float zero, out_zero; /* of those unsigned codes */
};

INLINE vec greater_bytes(vec a, vec b) {
#if defined(ISA_AVX512)
    return (vec)_mm512_max_epu8((__m512i)a, (__m512i)b);
#elif defined(ISA_AVX2)
    return (vec)_mm256_max_epu8((__m256i)a, (__m256i)b);
#else
    typedef uint8_t bytes __attribute__((vector_size(VECTOR_BYTES)));
    return v_select((ivec)((bytes)a > (bytes)b), a, b);
#endif
}

INLINE ptrdiff_t bytes_of(enum operation operation) {
    return lane_bytes(operation == MEAN_OF_CODES ? ONE_CODE : ONE_FLOAT);
}

struct results {
    vec value[VECTORS], index[VECTORS];
};

/* Takes in one row of the window. Each term of a sum is first multiplied by `factor`. */
INLINE void take_row(enum operation operation, int vectors, int count, const struct window *w,
                     const char *at, uint32_t number, const float *factor, struct results *r) {
    vec sum[VECTORS];
    UNROLL
    for (int j = 0; j < vectors; j++)
        sum[j] = v_splat(0);
    for (int64_t tap = 0; tap < w->taps[2]; tap++, number += w->number_step[2]) {
        UNROLL
        for (int j = 0; j < vectors; j++) {
            const char *from = at + tap * w->step[2] + j * LANES * bytes_of(operation);
            const int lanes = j + 1 < vectors ? LANES : count;
            const vec x = operation == MEAN_OF_CODES ? (vec)v_load_codes(8, from, 1, lanes)
                                                     : v_load_floats(MULACC_F32, from, lanes);
            if (operation == MEAN_OF_CODES) {
                r->value[j] = (vec)((ivec)r->value[j] + ((ivec)x ^ w->flip));
            } else if (operation == MAXIMUM) {
                r->value[j] = v_maximum(x, r->value[j]);
            } else if (operation == MAXIMUM_OF_CODES) {
                r->value[j] = greater_bytes((vec)((ivec)x ^ w->flip), r->value[j]);
            } else if (operation == MAXIMUM_AND_INDEX) { /* The first NaN beats everything. */
                const condition better = v_not_at_most(x, r->value[j]) & v_is_number(r->value[j]);
                r->value[j] = v_maximum(x, r->value[j]); /* which need not wait for that */
                r->index[j] = v_where(better, (vec)((uvec){0} + number), r->index[j]);
            } else {
                sum[j] += factor ? x * *factor : x;
            }
        }
    }
    UNROLL
    for (int j = 0; j < vectors && operation >= MEAN; j++)
        r->value[j] += sum[j];
}

INLINE struct results take_window(enum operation operation, int vectors, int count,
                                  const struct window *w, ptrdiff_t offset, const float *factor) {
    struct results r = {0};
    const bool is_empty = !w->taps[0] || !w->taps[1] || !w->taps[2];
    UNROLL
    for (int j = 0; j < vectors; j++) {
        r.value[j] =
            v_splat(operation == MAXIMUM || operation == MAXIMUM_AND_INDEX ? -INFINITY : 0);
        r.index[j] = (vec)((uvec){0} + (is_empty ? UINT32_MAX : w->number));
    }
    for (int64_t depth = 0; depth < w->taps[0]; depth++)
        for (int64_t height = 0; height < w->taps[1]; height++)
            take_row(operation, vectors, count, w,
                     w->source + offset + depth * w->step[0] + height * w->step[1],
                     w->number + (uint32_t)depth * w->number_step[0] +
                         (uint32_t)height * w->number_step[1],
                     factor, &r);
    return r;
}

/* A sum may overflow although its mean is finite. This replaces the means that are not, from terms
 * that are divided by a power of two that leaves room for all. */
__attribute__((noinline)) static void redo_overflows(struct window w, int64_t channels) {
    const float headroom = 4.0F * CHAIN * CHAIN, factor = 1 / headroom;
    for (int64_t c = 0; c < channels; c += LANES) {
        const int count = lanes_left(channels, c);
        char *to = w.target + c * REAL_BYTES;
        const vec mean = v_load_floats(MULACC_F32, to, count);
        const vec sum = take_window(MEAN, 1, count, &w, c * REAL_BYTES, &factor).value[0];
        v_store_floats(MULACC_F32, to, count,
                       v_select(v_is_not_finite(mean), sum / w.size * headroom, mean));
    }
}

/* Fills some vectors, of which the last has `count` channels, and notes means that are not finite.
 */
INLINE void pool_vectors(enum operation operation, int vectors, int count, const struct window *w,
                         ptrdiff_t offset, condition *overflows) {
    const struct results r = take_window(operation, vectors, count, w, offset, NULL);
    UNROLL
    for (int j = 0; j < vectors; j++) {
        const ptrdiff_t at = offset + j * LANES * bytes_of(operation);
        const int lanes = j + 1 < vectors ? LANES : count;
        if (operation == MEAN_OF_CODES) {
            const float zeros = w->zero * (float)(w->taps[0] * w->taps[1] * w->taps[2]);
            const uvec codes = v_quantise((v_to_float((ivec)r.value[j]) - zeros) / w->size,
                                          v_splat(w->out_zero), v_splat(0), v_splat(UINT8_MAX));
            v_store_codes(8, w->target + at, 1, lanes, (uvec)((ivec)codes ^ w->flip));
            continue;
        }
        vec y = operation == MEAN ? r.value[j] / w->size : r.value[j];
        if (operation != SUM)
            y = operation == MAXIMUM_OF_CODES ? (vec)((ivec)y ^ w->flip) : y * w->scale;
        v_store_floats(MULACC_F32, w->target + at, lanes, y);
        if (operation == MAXIMUM_AND_INDEX)
            v_store_floats(MULACC_F32, w->indices + at, lanes, r.index[j]);
        if (operation == MEAN)
            *overflows |= v_not_at_most(v_abs(r.value[j]), v_splat(__FLT_MAX__));
    }
}

/* Fills one row of the target. `row` has all but the last axis's part of each window. */
INLINE void pool_row(enum operation operation, const struct pool_slab *s, struct window row) {
    const int64_t channels = s->channels, positions = s->size[2];
    const struct pool_span *spans = s->spans[2];
    const ptrdiff_t source = s->source.stride[2], target = s->target.stride[2],
                    indices = s->indices.stride[2];
    for (int64_t i = 0; i < positions; i++) {
        struct window w = row;
        w.source += spans[i].first * source;
        w.target += i * target;
        if (operation == MAXIMUM_AND_INDEX)
            w.indices += i * indices;
        w.taps[2] = spans[i].taps;
        w.number += (uint32_t)spans[i].first;
        w.size *= spans[i].size;
        condition overflows = v_below(0);
        int64_t c = 0;
        for (; c + (VECTORS - 1) * LANES + LEAST_LAST_LANES <= channels; c += VECTORS * LANES)
            pool_vectors(operation, VECTORS,
                         LEAST_LAST_LANES > 1 ? LANES
                                              : lanes_left(channels, c + (VECTORS - 1) * LANES),
                         &w, c * bytes_of(operation), &overflows);
        for (; c + LANES < channels; c += 2 * LANES)
            pool_vectors(operation, 2, lanes_left(channels, c + LANES), &w, c * bytes_of(operation),
                         &overflows);
        if (c < channels)
            pool_vectors(operation, 1, lanes_left(channels, c), &w, c * bytes_of(operation),
                         &overflows);
        if (operation == MAXIMUM_OF_CODES && s->spare_codes) /* Their word overlaps the last. */
            pool_vectors(operation, 1, 1, &w, (channels - 1) * REAL_BYTES + s->spare_codes,
                         &overflows);
        if (operation == MEAN && UNLIKELY(v_bits(overflows)))
            redo_overflows(w, channels);
    }
}

/* Makes each element of a gradient the share that goes to each input of its window. */
static void divide_source(const struct pool_slab *s) {
    const int64_t channels = s->channels;
    char *at = s->source.data;
    for (int64_t depth = 0; depth < s->source_size[0]; depth++)
        for (int64_t height = 0; height < s->source_size[1]; height++) {
            const float others = s->windows[0][depth].size * s->windows[1][height].size;
            const struct pool_span *window = s->windows[2], *end = window + s->source_size[2];
            while (window < end) { /* Windows of one size make one run. */
                const float size = window->size;
                int64_t n = 0;
                for (; window < end && window->size == size; window++)
                    n += channels;
                for (int64_t i = 0; i < n; i += LANES) {
                    const vec dy = v_load_floats(MULACC_F32, at + i * REAL_BYTES, lanes_left(n, i));
                    v_store_floats(MULACC_F32, at + i * REAL_BYTES, lanes_left(n, i),
                                   dy / (others * size));
                }
                at += n * REAL_BYTES;
            }
        }
}

void PER_VARIANT(nn_pool_slab)(const struct pool_slab *slab) {
    const struct pool_problem *p = slab->p;
    const uint32_t width = (uint32_t)p->axis[2].in,
                   numbers[] = {(uint32_t)p->axis[1].in * width, width, 1};
    const int bias = p->source.type == MULACC_S8 ? 0x80 : 0;
    struct window row = {.scale = p->source.scale,
                         .flip = (int32_t)(bias * (slab->lane == FOUR_CODES ? 0x01010101U : 1)),
                         .zero = p->source.zero + (float)bias,
                         .out_zero = p->target.zero + (float)bias};
    for (int axis = 0; axis < POOL_AXES; axis++) {
        row.step[axis] = p->axis[axis].dilation > p->axis[axis].in
                             ? 0
                             : p->axis[axis].dilation * slab->source.stride[axis];
        row.number_step[axis] = (uint32_t)p->axis[axis].dilation * numbers[axis];
    }
    if (p->gradient)
        divide_source(slab);
    for (int64_t i = 0; i < slab->size[0]; i++)
        for (int64_t j = 0; j < slab->size[1]; j++) {
            const struct pool_span *depth = &slab->spans[0][i], *height = &slab->spans[1][j];
            const struct image *x = &slab->source, *out = &slab->target, *index = &slab->indices;
            row.source = x->data + depth->first * x->stride[0] + height->first * x->stride[1];
            row.target = out->data + i * out->stride[0] + j * out->stride[1];
            row.indices =
                index->data ? index->data + i * index->stride[0] + j * index->stride[1] : NULL;
            row.taps[0] = depth->taps;
            row.taps[1] = height->taps;
            row.number = (uint32_t)slab->first_number + (uint32_t)depth->first * numbers[0] +
                         (uint32_t)height->first * numbers[1];
            row.size = depth->size * height->size;
            if (p->gradient)
                pool_row(SUM, slab, row);
            else if (slab->lane == ONE_CODE)
                pool_row(MEAN_OF_CODES, slab, row);
            else if (is_average(p->kind))
                pool_row(MEAN, slab, row);
            else if (slab->lane == FOUR_CODES)
                pool_row(MAXIMUM_OF_CODES, slab, row);
            else if (index->data)
                pool_row(MAXIMUM_AND_INDEX, slab, row);
            else
                pool_row(MAXIMUM, slab, row);
        }
}
