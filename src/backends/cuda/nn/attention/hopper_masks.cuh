// How a warp of Hopper's attention applies a mask to its 16 rows of a tile of scores.
#pragma once

#include "backends/cuda/nn/attention/softmax.cuh"

// Applies a mask that is the same for every query to the tile of keys from `first` on. Each lane
// reads one key in 32, and most tiles turn out to hide none.
template <int COUNT>
DEVICE void hide_masked(float (&scores)[COUNT], const char *mask, int64_t step, int first) {
    constexpr int WORDS = div_up(2 * COUNT, 32);
    uint32_t hidden[WORDS], any = 0;
    UNROLL
    for (int i = 0; i < WORDS; i++) {
        const int column = 32 * i + threadIdx.x % 32;
        hidden[i] = !mask[max(first + min(column, 2 * COUNT - 1), 0) * step];
    }
    UNROLL
    for (uint32_t &word : hidden)
        any |= word = __ballot_sync(~0U, word);
    if (!any)
        return;
    UNROLL
    for (int i = 0; i < COUNT; i++)
        if (hidden[i / 16] >> threadIdx.x % 4 * 2 & 1U << (i / 4 % 4 * 8 + i % 2))
            scores[i] = -INFINITY;
}

// Any other mask, whose rows must be dense, passes through shared memory a tile ahead. A quad
// copies its own two rows in aligned pieces of 16 bytes, so a row there starts as far into its
// first piece as it does in the mask.
template <int KEYS> struct mask_buffer {
    static constexpr int BYTES = 16 * (KEYS * sizeof(float) + 16);
    char *memory;
    const char *rows[2]; // in the mask

    // The tile may pass either end of the rows. What stands for those keys is never used.
    DEVICE void fetch(const attention_problem &p, int first) const {
        const int size = bytes_of(p.mask.type);
        const int low = -min(first, 16) * size,
                  high = (min(p.keys - max(first, 0), KEYS + 16) - min(first, 0)) * size;
        __syncwarp();
        ROLLED
        for (int half = 0; half < 2 && copies(p, half); half++) {
            const char *const from = (half ? rows[1] : rows[0]) + int64_t{first} * size;
            char *const to = tile_of(p, half, from, size);
            ROLLED
            for (int at = 16 * (threadIdx.x % 4) - offset_of(from); at < KEYS * size; at += 64) {
                if (at >= low && at + 16 <= high) {
                    copy_async(shared_address(to + at), from + at, 16);
                } else {
                    _Pragma("unroll 2") for (int i = max(at, low); i < min(at + 16, high); i++)
                        to[i] = from[i];
                }
            }
        }
        commit_copies();
        __syncwarp();
    }

    // Hides keys, or scales the scores and adds the mask, and returns whether it has scaled them.
    // If there are `more`, it then fetches the tile before this one.
    DEVICE bool apply(const attention_problem &p, int first, float (&scores)[KEYS / 2],
                      bool more) const {
        await_copies<0>();
        __syncwarp();
        // Whole pieces may be copied if they are aligned, or have keys on both sides.
        const int next = first - KEYS;
        const bool is_inner =
            next >= 16 || (next >= 0 && !__any_sync(~0U, offset_of(rows[0]) | offset_of(rows[1])));
        if (p.mask.type == MULACC_U8)
            apply_as<uint8_t>(p, first, scores, more && is_inner);
        else if (p.mask.type == MULACC_F32)
            apply_as<float>(p, first, scores, more && is_inner);
        else if (p.mask.type == MULACC_BF16)
            apply_as<__nv_bfloat16>(p, first, scores, more && is_inner);
        else
            apply_as<__half>(p, first, scores, more && is_inner);
        if (more && !is_inner)
            fetch(p, next);
        return p.mask.type != MULACC_U8;
    }

  private:
    DEVICE static int offset_of(const char *from) { return reinterpret_cast<uintptr_t>(from) % 16; }

    // One quad copies a row that all the queries share.
    DEVICE static bool copies(const attention_problem &p, int half) {
        return p.mask.row || (!half && threadIdx.x % 32 < 4);
    }

    DEVICE char *tile_of(const attention_problem &p, int half, const char *from, int size) const {
        const int row = p.mask.row ? threadIdx.x % 32 / 4 + 8 * half : 0;
        return memory + row * (KEYS * size + 16) + offset_of(from);
    }

    template <class Element>
    DEVICE void apply_as(const attention_problem &p, int first, float (&scores)[KEYS / 2],
                         bool fetches) const {
        constexpr int SIZE = sizeof(Element);
        struct alignas(2 * SIZE) pair {
            Element of[2];
        };
        const auto use = [&](float &score, Element mask) {
            if constexpr (SIZE == 1)
                score = mask ? score : -INFINITY;
            else
                score = fmaf(score, p.scale, value_of<float>(mask));
        };
        const char *from[2], *tile[2];
        UNROLL
        for (int half = 0; half < 2; half++) {
            from[half] = rows[half] + int64_t{first} * SIZE;
            tile[half] = tile_of(p, half, from[half], SIZE);
        }
        const auto own = [&](int i) {
            return reinterpret_cast<const Element *>(tile[i / 2 % 2]) + threadIdx.x % 4 * 2 +
                   i / 4 * 8 + i % 2;
        };
        if (SIZE == 1 ||
            __any_sync(~0U, (offset_of(from[0]) | offset_of(from[1])) % sizeof(pair))) {
            UNROLL
            for (int i = 0; i < KEYS / 2; i++)
                use(scores[i], *own(i));
        } else {
            UNROLL
            for (int i = 0; i < KEYS / 2; i += 2) {
                const pair two = *reinterpret_cast<const pair *>(own(i));
                use(scores[i], two.of[0]);
                use(scores[i + 1], two.of[1]);
            }
        }
        if (!fetches)
            return;
        __syncwarp();
        UNROLL
        for (int half = 0; half < 2; half++) {
            const int at = 16 * (threadIdx.x % 4) - offset_of(from[half]);
            UNROLL
            for (int i = 0; i <= KEYS * SIZE; i += 64)
                if (copies(p, half) && (i < KEYS * SIZE || at < 0))
                    copy_async(shared_address(tile[half]) + at + i,
                               from[half] + at + (i - KEYS * SIZE), 16);
        }
        commit_copies();
    }
};
