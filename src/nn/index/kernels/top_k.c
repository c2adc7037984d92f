/* The best k elements of a line. A heap holds those so far, and whole blocks are passed over if
 * nothing in them beats its worst. */
#include "nn/kernels/common.h"

enum { BLOCK = 2 * PACKET };

/* Puts `entry` in the place `at` of a heap whose least entry is first, or somewhere below it. */
static void sift_down(int64_t *heap, int64_t count, int64_t at, int64_t entry) {
    for (int64_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && heap[child + 1] < heap[child];
        if (entry <= heap[child])
            break;
        heap[at] = heap[child];
    }
    heap[at] = entry;
}

void PER_VARIANT(nn_top_k)(const struct line *line, const char *at, int64_t n, bool smallest,
                           int64_t k, int64_t *best) {
    ASSUME(k > 0 && k <= n && n <= INT32_MAX);
    /* An entry is an element's rank above its ~index, so the first of equal elements wins. */
    const int64_t high_word = INT64_C(1) << 32;
    _Alignas(CACHE_LINE) float buffer[BLOCK];
    _Alignas(CACHE_LINE) int32_t ranks[BLOCK];
    for (int64_t i = 0; i < k; i++)
        best[i] = INT64_MIN;
    for (int64_t first = 0; first < n; first += BLOCK) {
        const int64_t count = min64(BLOCK, n - first);
        const float *x = values_at(line, at + first * line->stride, count, buffer);
        const int32_t worst = (int32_t)(best[0] >> 32);
        ivec any = {0};
        for (int64_t i = 0; i < count; i += LANES) {
            const ivec rank = v_rank(v_load(x + i), INT32_MAX), ordered = smallest ? -rank : rank;
            any |= ordered > worst;
            v_store_words(ranks + i, (uvec)ordered);
        }
        if (!v_total(any))
            continue;
        for (int64_t i = 0; i < count; i++) {
            const int64_t entry = ranks[i] * high_word + (uint32_t) ~(first + i);
            if (entry > best[0])
                sift_down(best, k, 0, entry);
        }
    }
    for (int64_t count = k - 1; count > 0; count--) {
        const int64_t last = best[count];
        best[count] = best[0];
        sift_down(best, count, 0, last);
    }
}
