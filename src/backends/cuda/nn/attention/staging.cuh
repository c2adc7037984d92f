// Brings rows of queries, keys or values into shared memory as elements of the type T, wherever
// they lie and whatever their type. One warp does a band of 16 or 32 rows, and lane i says where
// row i lies. Columns past the operand's width become zeros.
#pragma once

#include "backends/cuda/nn/attention/row.cuh"

// A layout gives the offset in a tile of a piece of 16 bytes of a row. Both keep the eight rows of
// a matrix load in different banks. The second is the TMA's, in slabs of 128 bytes of each row.
template <class T, int WIDTH> struct padded {
    static constexpr int PITCH = WIDTH * sizeof(T) + 16;
    DEVICE static uint32_t offset(uint32_t row, uint32_t piece) { return row * PITCH + 16 * piece; }
};
template <int ROWS> struct swizzled {
    DEVICE static uint32_t offset(uint32_t row, uint32_t piece) {
        return (piece / 8 * ROWS + row) * 128 + (piece ^ row) % 8 * 16;
    }
};

DEVICE const char *of_lane(const char *own, int lane) {
    return reinterpret_cast<const char *>(__shfl_sync(~0U, reinterpret_cast<uint64_t>(own), lane));
}

// How a warp covers a band whose rows have this many pieces: whole cache lines, where it can.
template <int PIECES> struct lane_grid {
    static constexpr int ACROSS = std::min(PIECES & -PIECES, 16), DOWN = 32 / ACROSS;
    const uint32_t piece = threadIdx.x % ACROSS, row = threadIdx.x % 32 / ACROSS;
};

// `source(row, more)` returns where a row starts, which is `more` rows after the last one asked
// for, and whether it exists. The copies are asynchronous.
template <class T, int WIDTH, int ROWS, class Layout, class Source>
DEVICE void copy_rows(uint32_t to, int width, Source source) {
    constexpr int EACH = 16 / sizeof(T);
    const lane_grid<WIDTH / EACH> own;
    UNROLL
    for (int i = 0; i < ROWS; i += own.DOWN) {
        const auto [from, exists] = source(own.row + i, i ? own.DOWN : own.row);
        UNROLL
        for (int j = 0; j < WIDTH / EACH; j += own.ACROSS)
            copy_async(to + Layout::offset(own.row + i, own.piece + j),
                       from + 16 * own.piece + 16 * j,
                       exists && EACH * static_cast<int>(own.piece + j) < width ? 16 : 0);
    }
}

struct source_row {
    const char *from;
    bool exists;
};

// Copies a COPIED operand's adjacent rows, of which only the first `count` are read.
template <class T, int WIDTH, int ROWS, class Layout>
DEVICE void copy_band(uint32_t to, const staged_operand &x, row_place first, int count) {
    const char *from = row_of(x.elements, first);
    copy_rows<T, WIDTH, ROWS, Layout>(to, x.width, [&](int row, int more) {
        return source_row{from += more * x.elements.row, row < count};
    });
}

template <class T, class Layout, int COUNT>
DEVICE void store_pieces(uint32_t to, const float (&values)[COUNT], int row, uint32_t column) {
    constexpr int EACH = 16 / sizeof(T);
    UNROLL
    for (int i = 0; i < COUNT; i += EACH) {
        uint32_t words[4];
        UNROLL
        for (int j = 0; j < 4; j++) {
            if constexpr (sizeof(T) == 4)
                words[j] = __float_as_uint(values[i + j]);
            else
                words[j] = pack_pair<T>(values[i + 2 * j], values[i + 2 * j + 1]);
        }
        asm volatile("st.shared.v4.b32 [%0], {%1,%2,%3,%4};" ::"r"(
                         to + Layout::offset(row, column / EACH + i / EACH)),
                     "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                     : "memory");
    }
}

// Returns a code of a word. Made the low byte of 2^23, it is converted by a subtraction, which runs
// at eight times the rate of a conversion.
DEVICE float widen_code(uint32_t word, int byte) {
    constexpr float BIAS = (1 << 23) + 128;
    return __uint_as_float(__byte_perm(word ^ 0x80808080, 0x4b000000, 0x7440 + byte)) - BIAS;
}

// Starts to copy a scale, or to write 0 for one that does not exist.
DEVICE void copy_scale(uint32_t to, const char *from, bool exists) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from),
                 "r"(exists ? 4 : 0)
                 : "memory");
}

DEVICE void widen(uint4 loaded, mulacc_type, float scale, float (&values)[16]) {
    const uint32_t words[] = {loaded.x, loaded.y, loaded.z, loaded.w};
    UNROLL
    for (int i = 0; i < 16; i++)
        values[i] = widen_code(words[i / 4], i % 4) * scale;
}

DEVICE void widen(uint4 loaded, mulacc_type type, float, float (&values)[8]) {
    const uint32_t words[] = {loaded.x, loaded.y, loaded.z, loaded.w};
    UNROLL
    for (int i = 0; i < 8; i++) {
        const uint32_t word = words[i / 2] >> i % 2 * 16;
        values[i] = type == MULACC_BF16
                        ? __uint_as_float(word << 16)
                        : __half2float(__ushort_as_half(static_cast<uint16_t>(word)));
    }
}

// A CONVERTED piece of 16 bytes, which has EACH elements, is copied to where its first values will
// lie, and its scale to the piece after that. The same lane widens it there once it has arrived.
template <class T, int WIDTH, int ROWS, class Layout, int EACH>
DEVICE void copy_narrow(uint32_t to, const staged_operand &x, row_place at) {
    const lane_grid<WIDTH / EACH> own;
    const char *const elements = at.row < 0 ? nullptr : row_of(x.elements, at), *const scales =
                                                                                    row_of(x.scales,
                                                                                           at);
    UNROLL
    for (int left = 0; left < WIDTH; left += EACH * own.ACROSS) {
        const int column = left + EACH * own.piece, group = column >> x.group_shift;
        const uint32_t piece = column / (16 / sizeof(T));
        const int64_t element = column * (16 / EACH) + group * x.gap,
                      scale = group * x.scales.column;
        _Pragma("unroll 4") for (int first = 0; first < ROWS; first += own.DOWN) {
            const int row = first + own.row;
            const char *const from = of_lane(elements, row), *const factor =
                                                                 of_lane(scales, row) + scale;
            const bool exists = from && column < x.width;
            copy_async(to + Layout::offset(row, piece), from + element, exists ? 16 : 0);
            if (EACH == 16 && x.scales.data)
                copy_scale(to + Layout::offset(row, piece + 1), factor, exists);
        }
    }
}

template <class T, int WIDTH, int ROWS, class Layout, int EACH>
DEVICE void widen_in_place(uint32_t to, const staged_operand &x) {
    const lane_grid<WIDTH / EACH> own;
    constexpr int AT_ONCE = std::min(ROWS / own.DOWN, 4);
    ROLLED
    for (int left = 0; left < WIDTH; left += EACH * own.ACROSS) {
        const uint32_t column = left + EACH * own.piece, piece = column / (16 / sizeof(T));
        ROLLED
        for (int first = 0; first < ROWS; first += AT_ONCE * own.DOWN) {
            uint4 loaded[AT_ONCE];
            float scales[AT_ONCE];
            UNROLL
            for (int i = 0; i < AT_ONCE; i++) {
                const int row = first + own.row + own.DOWN * i;
                const auto address = [&](int at) {
                    return __cvta_shared_to_generic(to + Layout::offset(row, at));
                };
                loaded[i] = *static_cast<const uint4 *>(address(piece));
                scales[i] = EACH == 16 && x.scales.data
                                ? *static_cast<const float *>(address(piece + 1))
                                : 1;
            }
            UNROLL
            for (int i = 0; i < AT_ONCE; i++) {
                float values[EACH];
                widen(loaded[i], x.elements.type, scales[i], values);
                store_pieces<T, Layout>(to, values, first + own.row + own.DOWN * i, column);
            }
        }
    }
}

template <class T, int WIDTH, int ROWS, class Layout>
DEVICE void gather_band(uint32_t to, const staged_operand &x, row_place at) {
    ROLLED
    for (int first = 0; first < ROWS * WIDTH / 8; first += 32) {
        const int i = first + threadIdx.x % 32, row = i / (WIDTH / 8), column = i % (WIDTH / 8) * 8;
        float values[8];
        load_eight(x,
                   {__shfl_sync(~0U, at.item, row), __shfl_sync(~0U, at.head, row),
                    __shfl_sync(~0U, at.row, row)},
                   column, values);
        store_pieces<T, Layout>(to, values, row, column);
    }
}

// Starts to stage a band. Without ANY_WAY the operand is known to be COPIED.
template <class T, int WIDTH, int ROWS, class Layout, bool ANY_WAY = true>
DEVICE void stage_band(uint32_t to, const staged_operand &x, row_place at) {
    if (!ANY_WAY || x.how == staging::COPIED) {
        const char *const own = at.row < 0 ? nullptr : row_of(x.elements, at);
        copy_rows<T, WIDTH, ROWS, Layout>(to, x.width, [=](int row, int) {
            const char *const from = of_lane(own, row);
            return source_row{from, from != nullptr};
        });
    } else if (x.how == staging::GATHERED) {
        gather_band<T, WIDTH, ROWS, Layout>(to, x, at);
    } else if (x.elements.type == MULACC_S8) {
        copy_narrow<T, WIDTH, ROWS, Layout, 16>(to, x, at);
    } else if constexpr (sizeof(T) == 4) {
        copy_narrow<T, WIDTH, ROWS, Layout, 8>(to, x, at);
    }
}

// Ends the staging of a band, once the thread's copies have arrived.
template <class T, int WIDTH, int ROWS, class Layout = padded<T, WIDTH>>
DEVICE void finish_band(uint32_t to, const staged_operand &x) {
    if (x.how != staging::CONVERTED)
        return;
    if (x.elements.type == MULACC_S8)
        widen_in_place<T, WIDTH, ROWS, Layout, 16>(to, x);
    else if constexpr (sizeof(T) == 4)
        widen_in_place<T, WIDTH, ROWS, Layout, 8>(to, x);
}
