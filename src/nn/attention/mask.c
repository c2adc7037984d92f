/* Finds which keys a row of the mask shows.
 *
 * Most masks only spell out a range, as causal and padding ones do. Such a row is compared with its
 * two values once, a cache line at a time, and then costs what `causal` does. */
#include "nn/attention/sequence.h"

enum { WORD = sizeof(uint64_t) };

/* Eight bytes of the element that hides a key, and of the usual one that leaves its score alone. */
struct patterns {
    uint64_t hidden, plain;
};

static struct patterns patterns_of(mulacc_type type) {
    static const struct patterns patterns[] = {[MULACC_F32] = {0xff800000ff800000, 0},
                                               [MULACC_F64] = {0xfff0000000000000, 0},
                                               [MULACC_BF16] = {0xff80ff80ff80ff80, 0},
                                               [MULACC_F16] = {0xfc00fc00fc00fc00, 0},
                                               [MULACC_U8] = {0, 0x0101010101010101}};
    ASSUME(type < COUNT(patterns) && patterns[type].hidden != patterns[type].plain);
    return patterns[type];
}

/* Advances i, `words` words of adjacent elements at a time, while they all match the pattern. */
INLINE int64_t skip_words(const char *at, ptrdiff_t stride, int64_t i, int64_t n, uint64_t pattern,
                          int words) {
    const int64_t step = words * WORD >> __builtin_ctzll(abs64(stride));
    for (; i + step <= n; i += step) {
        const char *lowest = at + (stride > 0 ? i : i + step - 1) * stride;
        uint64_t differences = 0;
        for (int w = 0; w < words; w++) {
            uint64_t word;
            memcpy(&word, lowest + w * WORD, WORD);
            differences |= word ^ pattern;
        }
        if (differences)
            break;
    }
    return i;
}

static bool matches(const char *at, int64_t bytes, uint64_t pattern) {
    return !(bytes == 1   ? memcmp(at, &pattern, 1)
             : bytes == 2 ? memcmp(at, &pattern, 2)
             : bytes == 4 ? memcmp(at, &pattern, 4)
                          : memcmp(at, &pattern, 8));
}

/* How many of n elements, from the first on, match the pattern. */
static int64_t run_length(const char *at, ptrdiff_t stride, int64_t bytes, int64_t n,
                          uint64_t pattern) {
    if (!matches(at, bytes, pattern))
        return 0;
    int64_t i = stride ? 0 : n;
    if (abs64(stride) == bytes) {
        i = skip_words(at, stride, i, n, pattern, CACHE_LINE / WORD);
        i = skip_words(at, stride, i, n, pattern, 1);
    }
    while (i < n && matches(at + i * stride, bytes, pattern))
        i++;
    return i;
}

struct range mla_attention_trim_to_mask(const struct line *mask, const char *row, struct range keys,
                                        bool *adds) {
    const struct patterns is = patterns_of(mask->type);
    const ptrdiff_t stride = mask->stride;
    const int64_t bytes = type_bytes(mask->type);
    if (adds)
        *adds = false;
    if (length_of(keys))
        keys.begin +=
            run_length(row + keys.begin * stride, stride, bytes, length_of(keys), is.hidden);
    if (!length_of(keys))
        return (struct range){0, 0};
    keys.end -=
        run_length(row + (keys.end - 1) * stride, -stride, bytes, length_of(keys), is.hidden);
    if (adds)
        *adds = run_length(row + keys.begin * stride, stride, bytes, length_of(keys), is.plain) <
                length_of(keys);
    return keys;
}
