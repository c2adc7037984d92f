/* Checks the indices of a gather or a scatter, and copies dense entries. */
#include "base/indices.h"
#include "format/kernels/copy.h"
#include "nn/index/problem.h"
#include "nn/kernels/common.h"

/* It looks at 32-bit words, so the upper half of an s64 must be 0. A word or its distance from the
 * limit is negative if it is out of range. */
bool PER_VARIANT(nn_are_below)(const char *indices, mulacc_type type, int64_t n, int64_t size) {
    enum { VECTORS = 4 };
    const int32_t highest = (int32_t)min64(size - 1, INT32_MAX);
    const int is_wide = type == MULACC_S64;
    const uvec limit = (uvec)(((v_lane_numbers() & is_wide) - 1) & highest);
    const int64_t words = n << is_wide;
    uvec signs = {0};
    int64_t i = 0;
    for (; i + VECTORS * LANES <= words; i += VECTORS * LANES) {
        uvec some = {0};
        UNROLL
        for (int j = 0; j < VECTORS; j++) {
            const uvec x = v_load_words(indices + (i + j * LANES) * REAL_BYTES);
            some |= x | (limit - x);
        }
        signs |= some;
    }
    for (; i < words; i += LANES) {
        const uvec x = (uvec)v_load_part(indices + i * REAL_BYTES, v_first(lanes_left(words, i)));
        signs |= x | (limit - x);
    }
    return !v_bits(v_exceeds((ivec){0}, (ivec)signs));
}

/* From so many bytes on, memcpy copies scattered rows faster. It was measured on Zen 5. */
enum { LONG_ENTRY = 16 * VECTOR_BYTES };

enum length { SHORT_OR_LONG, TWO_VECTORS, FOUR_VECTORS, MANY_VECTORS };

INLINE void copy_entry(enum length length, char *to, const char *from, int64_t n) {
    if (length == SHORT_OR_LONG) {
        copy_bytes(to, from, n);
    } else if (length == MANY_VECTORS) {
        copy_vectors(to, from, n);
    } else {
        const int pairs = length == TWO_VECTORS ? 1 : 2;
        UNROLL
        for (int64_t i = 0; i < pairs; i++) {
            const int64_t near = i * VECTOR_BYTES, far = n - near - VECTOR_BYTES;
            v_store(to + near, v_load(from + near));
            v_store(to + far, v_load(from + far));
        }
    }
}

INLINE void copy_entries(enum length length, const struct entry_blocks *b) {
    const int64_t n = b->n, count = b->count, block = b->size * n;
    const mulacc_type type = b->index_type;
    const ptrdiff_t step = type == MULACC_S64 ? sizeof(int64_t) : sizeof(int32_t);
    const bool gathers = b->gathers;
    const char *indices = b->indices;
    char *table = b->table, *other = b->other;
    for (int64_t left = b->outer; left; left--, table += block)
        for (int64_t i = 0; i < count; i++, other += n) {
            char *entry = table + load_index(indices + i * step, type) * n;
            copy_entry(length, gathers ? other : entry, gathers ? entry : other, n);
        }
}

void PER_VARIANT(nn_copy_entries)(const struct entry_blocks *blocks) {
    if (blocks->n < VECTOR_BYTES || blocks->n > LONG_ENTRY)
        copy_entries(SHORT_OR_LONG, blocks);
    else if (blocks->n <= 2 * VECTOR_BYTES)
        copy_entries(TWO_VECTORS, blocks);
    else if (blocks->n <= 4 * VECTOR_BYTES)
        copy_entries(FOUR_VECTORS, blocks);
    else
        copy_entries(MANY_VECTORS, blocks);
}
