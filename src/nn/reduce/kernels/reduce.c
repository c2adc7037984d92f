/* Reductions. A chunk of a bundle gives two packets: results, and second sums or positions. */
#include "nn/kernels/slice_block.h"

static bool finds_position(const struct reduce_problem *p) {
    return p->reduction == MULACC_REDUCE_ARGMAX || p->reduction == MULACC_REDUCE_ARGMIN;
}

static enum fold fold_of(const struct reduce_problem *p) {
    return p->reduction == MULACC_REDUCE_MAX   ? FOLD_MAX
           : p->reduction == MULACC_REDUCE_MIN ? FOLD_MIN
                                               : FOLD_SUM;
}

/* Keeps the greater rank, and of equal ones the earlier position. */
INLINE void keep_better(vec *rank, vec *position, vec other_rank, vec other_position) {
    const ivec better =
        ((ivec)other_rank > (ivec)*rank) |
        (((ivec)other_rank == (ivec)*rank) & ((uvec)other_position < (uvec)*position));
    *rank = v_select(better, other_rank, *rank);
    *position = v_select(better, other_position, *position);
}

static void find_best(const struct bundle *b, bool smallest, packet found[2]) {
    const ivec flip = (ivec){0} + (smallest ? INT32_MIN : 0);
    packet rank = filled((vec)((ivec){0} + INT32_MIN)), position = rank, buffer;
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

static void write_positions(const struct bundle *b, packet found[2]) {
    vec *rank = found[0].v, *position = found[1].v;
    for (int j = 1; j < VECTORS && !b->g->across; j++)
        keep_better(rank, position, rank[j], position[j]);
    for (int half = LANES / 2; half && !b->g->across; half /= 2) {
        const ivec partner = v_lane_numbers() ^ half;
        keep_better(rank, position, v_permute(*rank, partner), v_permute(*position, partner));
    }
    for (int i = 0; i < b->width; i++)
        store_index(group_address(b, OUTPUT, i), b->g->line[OUTPUT].type,
                    ((ivec)position[i / LANES])[i % LANES]);
}

/* Dense f32 results are stored here, since with few steps a call would take much of the time. */
INLINE void write_results(const struct bundle *b, enum slot slot, packet result) {
    const struct line *line = &b->g->line[slot];
    char *to = group_address(b, slot, 0);
    if (b->width == 1 && line->type == MULACC_F32) {
        store_real(to, result.v[0][0]);
    } else if (b->width == PACKET && is_plain(line)) {
        EACH_VECTOR(j) v_store(to + j * VECTOR_BYTES, result.v[j]);
    } else {
        const packet in_memory = result;
        PER_VARIANT(nn_write)((const float *)&in_memory, b->width, line, to);
    }
}

/* Returns the sums and means that are not finite, which may only have overflowed on the way. */
static uint64_t finish(const struct reduce_problem *p, const struct bundle *b, packet found[2]) {
    if (finds_position(p)) {
        write_positions(b, found);
        return 0;
    }
    if (p->reduction != MULACC_REDUCE_SUM && p->reduction != MULACC_REDUCE_MEAN) {
        for (int i = 0; i < (p->reduction == REDUCE_MOMENTS ? 2 : 1); i++)
            write_results(b, i ? EXTRA : OUTPUT, folded(b, fold_of(p), found[i]));
        return 0;
    }
    const float count = (float)b->g->reduced.count;
    packet result = folded(b, FOLD_SUM, *found);
    if (!b->g->across) {
        result.v[0] = p->reduction == MULACC_REDUCE_MEAN ? result.v[0] / count : result.v[0];
        write_results(b, OUTPUT, result);
        return !isfinite(result.v[0][0]);
    }
    if (p->reduction == MULACC_REDUCE_MEAN)
        EACH_VECTOR(j) result.v[j] /= count;
    write_results(b, OUTPUT, result);
    EACH_VECTOR(j) result.v[j] = (vec)v_is_not_finite(result.v[j]);
    return groups_where(b, &result);
}

static void find_moments(const struct bundle *b, packet found[2]) {
    packet center;
    read_packet(b->g, CENTER, group_address(b, CENTER, 0), b->g->across ? b->width : PACKET, 0,
                &center);
    if (b->g->line[Y].data)
        moments(b, center, true, found);
    else
        moments(b, center, false, found);
}

uint64_t PER_VARIANT(nn_reduce)(const struct reduce_problem *p, int64_t bundle, int64_t chunk) {
    struct bundle b = bundle_of(&p->groups, groups_of(&p->groups, bundle));
    b.steps =
        (struct range){chunk * p->chunk_steps, min64(b.steps.end, (chunk + 1) * p->chunk_steps)};
    packet own[2];
    packet *found = p->chunks > 1 ? (packet *)p->partial + 2 * (bundle * p->chunks + chunk) : own;
    if (finds_position(p))
        find_best(&b, p->reduction == MULACC_REDUCE_ARGMIN, found);
    else if (p->reduction == REDUCE_MOMENTS)
        find_moments(&b, found);
    else if (p->reduction == MULACC_REDUCE_MAX)
        *found = accumulated(&b, FOLD_MAX, true);
    else if (p->reduction == MULACC_REDUCE_MIN)
        *found = accumulated(&b, FOLD_MIN, true);
    else
        *found = accumulated(&b, FOLD_SUM, true);
    return p->chunks == 1 ? finish(p, &b, found) : 0;
}

static void join_pair(const struct reduce_problem *p, packet found[2], const packet next[2]) {
    for (int j = 0; j < VECTORS; j++) {
        if (finds_position(p))
            keep_better(&found[0].v[j], &found[1].v[j], next[0].v[j], next[1].v[j]);
        else
            found[0].v[j] = combined(fold_of(p), found[0].v[j], next[0].v[j]);
        if (p->reduction == REDUCE_MOMENTS)
            found[1].v[j] += next[1].v[j];
    }
}

/* Chunks are joined as a tree, since a chain of them would drift. */
uint64_t PER_VARIANT(nn_join_chunks)(const struct reduce_problem *p, int64_t bundle) {
    packet *found = (packet *)p->partial + 2 * bundle * p->chunks;
    for (int64_t apart = 1; apart < p->chunks; apart *= 2)
        for (int64_t chunk = 0; chunk + apart < p->chunks; chunk += 2 * apart)
            join_pair(p, found + 2 * chunk, found + 2 * (chunk + apart));
    const struct bundle b = bundle_of(&p->groups, groups_of(&p->groups, bundle));
    return finish(p, &b, found);
}
