/* Reductions. A chunk of a block gives two packets of accumulators. The second holds the positions
 * of an argmax or argmin, or the second sums of the moments, and is otherwise unused. */
#include "nn/kernels/slice_block.h"
#include "nn/reduce/problem.h"

/* Keeps the greater rank, and of equal ones the earlier position. */
INLINE void keep_better(vec *rank, vec *position, vec other_rank, vec other_position) {
    const ivec better =
        ((ivec)other_rank > (ivec)*rank) |
        (((ivec)other_rank == (ivec)*rank) & ((uvec)other_position < (uvec)*position));
    *rank = v_select(better, other_rank, *rank);
    *position = v_select(better, other_position, *position);
}

static void find_best(const struct slice_block *b, bool smallest, packet found[2]) {
    const ivec flip = (ivec){0} + (smallest ? INT32_MIN : 0);
    packet rank = packet_of((vec)((ivec){0} + INT32_MIN)), position = rank, buffer;
    EACH_STEP(c, b) {
        const float *x = read_step(&c, X, smallest ? INFINITY : -INFINITY, &buffer);
        EACH_VECTOR(j) {
            const ivec other = v_rank((vec)((ivec)v_load(x + j * LANES) ^ flip), INT32_MAX);
            const ivec better = other > (ivec)rank.v[j];
            rank.v[j] = v_select(better, (vec)other, rank.v[j]);
            position.v[j] = v_select(better, (vec)positions(&c, j), position.v[j]);
        }
    }
    found[0] = rank;
    found[1] = position;
}

static void write_positions(const struct slice_block *b, packet found[2]) {
    vec *rank = found[0].v, *position = found[1].v;
    for (int j = 1; j < VECTORS && !b->slices->across; j++)
        keep_better(rank, position, rank[j], position[j]);
    for (int half = LANES / 2; half && !b->slices->across; half /= 2) {
        const ivec partner = v_lane_numbers() ^ half;
        keep_better(rank, position, v_permute(*rank, partner), v_permute(*position, partner));
    }
    for (int i = 0; i < b->width; i++)
        store_index(slice_address(b, OUTPUT, i), b->slices->line[OUTPUT].type,
                    ((ivec)position[i / LANES])[i % LANES]);
}

/* Dense f32 results are stored here, since with few steps a call would take much of the time. */
INLINE void write_results(const struct slice_block *b, enum slot slot, packet result) {
    const struct line *line = &b->slices->line[slot];
    char *to = slice_address(b, slot, 0);
    if (b->width == 1 && line->type == MULACC_F32) {
        store_real(to, result.v[0][0]);
    } else if (b->width == PACKET && is_dense_32(line)) {
        EACH_VECTOR(j) v_store(to + j * VECTOR_BYTES, result.v[j]);
    } else {
        const packet in_memory = result;
        PER_VARIANT(nn_write)((const float *)&in_memory, b->width, line, to);
    }
}

/* Returns the slices whose result is not finite, since it may only have overflowed on the way. */
INLINE uint64_t write_sums(const struct slice_block *b, bool is_mean, const packet *found) {
    const float count = (float)b->slices->reduced.count;
    packet result = fold_lanes(b, FOLD_SUM, *found);
    if (!b->slices->across) {
        result.v[0] = is_mean ? result.v[0] / count : result.v[0];
        write_results(b, OUTPUT, result);
        return !isfinite(result.v[0][0]);
    }
    if (is_mean)
        EACH_VECTOR(j) result.v[j] /= count;
    write_results(b, OUTPUT, result);
    EACH_VECTOR(j) result.v[j] = (vec)v_is_not_finite(result.v[j]);
    return slices_where(b, &result);
}

/* Folds the lanes and writes the results. Returns the slices that need f64. */
static uint64_t finish(const struct reduce_problem *p, const struct slice_block *b,
                       packet found[2]) {
    switch (p->reduction) {
    case REDUCE_SUM:
    case REDUCE_MEAN:
        return write_sums(b, p->reduction == REDUCE_MEAN, found);
    case REDUCE_MAX:
        write_results(b, OUTPUT, fold_lanes(b, FOLD_MAX, *found));
        break;
    case REDUCE_MIN:
        write_results(b, OUTPUT, fold_lanes(b, FOLD_MIN, *found));
        break;
    case REDUCE_ARGMAX:
    case REDUCE_ARGMIN:
        write_positions(b, found);
        break;
    case REDUCE_MOMENTS:
        for (int i = 0; i < 2; i++)
            write_results(b, i ? EXTRA : OUTPUT, fold_lanes(b, FOLD_SUM, found[i]));
        break;
    }
    return 0;
}

static void find_moments(const struct slice_block *b, packet found[2]) {
    packet center;
    read_packet(b->slices, CENTER, slice_address(b, CENTER, 0),
                b->slices->across ? b->width : PACKET, 0, &center);
    if (b->slices->line[Y].data)
        moments(b, center, true, found);
    else
        moments(b, center, false, found);
}

uint64_t PER_VARIANT(nn_reduce)(const struct reduce_problem *p, int64_t block, int64_t chunk) {
    ASSUME(chunk < p->chunks && (p->chunks == 1 || p->partial));
    struct slice_block b = slice_block_of(&p->slices, slices_of_block(&p->slices, block));
    b.steps =
        (struct range){chunk * p->chunk_steps, min64(b.steps.end, (chunk + 1) * p->chunk_steps)};
    packet own[2];
    packet *found = p->chunks > 1 ? (packet *)p->partial + 2 * (block * p->chunks + chunk) : own;
    switch (p->reduction) {
    case REDUCE_SUM:
    case REDUCE_MEAN:
        *found = accumulate(&b, FOLD_SUM, true);
        break;
    case REDUCE_MAX:
        *found = accumulate(&b, FOLD_MAX, true);
        break;
    case REDUCE_MIN:
        *found = accumulate(&b, FOLD_MIN, true);
        break;
    case REDUCE_ARGMAX:
    case REDUCE_ARGMIN:
        find_best(&b, p->reduction == REDUCE_ARGMIN, found);
        break;
    case REDUCE_MOMENTS:
        find_moments(&b, found);
        break;
    }
    return p->chunks == 1 ? finish(p, &b, found) : 0;
}

static void merge_pair(const struct reduce_problem *p, packet found[2], const packet next[2]) {
    for (int j = 0; j < VECTORS; j++) {
        vec *first = &found[0].v[j], *second = &found[1].v[j];
        switch (p->reduction) {
        case REDUCE_SUM:
        case REDUCE_MEAN:
            *first += next[0].v[j];
            break;
        case REDUCE_MAX:
            *first = v_maximum(*first, next[0].v[j]);
            break;
        case REDUCE_MIN:
            *first = v_minimum(*first, next[0].v[j]);
            break;
        case REDUCE_ARGMAX:
        case REDUCE_ARGMIN:
            keep_better(first, second, next[0].v[j], next[1].v[j]);
            break;
        case REDUCE_MOMENTS:
            *first += next[0].v[j];
            *second += next[1].v[j];
            break;
        }
    }
}

/* Chunks are merged as a tree, since a chain of them would drift. */
uint64_t PER_VARIANT(nn_merge_chunks)(const struct reduce_problem *p, int64_t block) {
    packet *found = (packet *)p->partial + 2 * block * p->chunks;
    for (int64_t apart = 1; apart < p->chunks; apart *= 2)
        for (int64_t chunk = 0; chunk + apart < p->chunks; chunk += 2 * apart)
            merge_pair(p, found + 2 * chunk, found + 2 * (chunk + apart));
    const struct slice_block b = slice_block_of(&p->slices, slices_of_block(&p->slices, block));
    return finish(p, &b, found);
}
