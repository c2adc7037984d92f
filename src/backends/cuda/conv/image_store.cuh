// Writes sums whose rows are cells to an image in any layout, which a product's writers do slowly:
// to planes, or to a phase's scattered pixels. The second batch index is the phase.
//
// A warp sends 16 rows by 32 columns at a time through shared memory, and a lane then has half of
// one row. So a store fills whole sectors, whether pixels or channels are adjacent.
#pragma once

#include "backends/cuda/conv/finish.cuh"
#include "backends/cuda/conv/implicit.cuh"

// Rows of sums are this far apart, which spreads them over the banks. The biases follow them.
constexpr int STORE_PITCH = 36, STORE_FLOATS = 17 * STORE_PITCH;

// A lane's 16 columns are two runs of 8. This is how far one of them is from the first.
DEVICE constexpr int column_in_runs(int i) { return i + (i & 8); }

// These two take a lane's columns from `at` on, of which the row has `left`.
DEVICE void load_term(const image_store &s, const char *at, int left, float (&v)[16]) {
    const device_matrix &term = s.e.term;
    uint32_t bits[16] = {};
    const auto load_each = [&](auto element) {
        UNROLL
        for (int i = 0; i < 16; i++)
            if (column_in_runs(i) < left)
                bits[i] = *reinterpret_cast<const decltype(element) *>(at + column_in_runs(i) *
                                                                                term.column);
    };
    if (term.type == MULACC_F32) {
        load_each(uint32_t{});
    } else if (s.term_is_vector) {
        UNROLL
        for (int i = 0; i < 16; i += 8) {
            const uint4 run = 2 * i < left ? *reinterpret_cast<const uint4 *>(at + 4 * i) : uint4{};
            const uint32_t words[] = {run.x, run.y, run.z, run.w};
            UNROLL
            for (int j = 0; j < 8; j++)
                bits[i + j] = words[j / 2] >> j % 2 * 16;
        }
    } else {
        load_each(uint16_t{});
    }
    UNROLL
    for (int i = 0; i < 16; i++)
        v[i] = term.type == MULACC_F16
                   ? __half2float(__ushort_as_half(static_cast<uint16_t>(bits[i])))
                   : __uint_as_float(bits[i] << (term.type == MULACC_BF16 ? 16 : 0));
}

template <int WORDS>
DEVICE void store_words(const image_store &s, char *at, int left, const uint32_t (&words)[WORDS]) {
    constexpr int IN_WORD = 16 / WORDS;
    using element = std::conditional_t<IN_WORD == 2, uint16_t, uint32_t>;
    if (s.out_is_vector) {
        UNROLL
        for (int i = 0; i < WORDS; i += 4)
            if (const int column = column_in_runs(IN_WORD * i); column < left)
                *reinterpret_cast<uint4 *>(at + column * sizeof(element)) = {
                    words[i], words[i + 1], words[i + 2], words[i + 3]};
        return;
    }
    UNROLL
    for (int i = 0; i < 16; i++)
        if (column_in_runs(i) < left)
            *reinterpret_cast<element *>(at + column_in_runs(i) * s.out.column) =
                static_cast<element>(words[i / IN_WORD] >> i % IN_WORD * 16);
}

// Finishes the lane's columns of the sums in shared memory, of which its row has `left`.
DEVICE void store_row(const image_store &s, const float *sums, char *to, const char *term,
                      int left) {
    float y[16], bias[16];
    UNROLL
    for (int i = 0; i < 16; i += 4) {
        const auto read = [&](int row, float *v) {
            const float4 four =
                *reinterpret_cast<const float4 *>(sums + row * STORE_PITCH + column_in_runs(i));
            v[0] = four.x, v[1] = four.y, v[2] = four.z, v[3] = four.w;
        };
        read(threadIdx.x % 16, y + i);
        read(16, bias + i);
    }
    apply_simple_epilogue(
        s.e, y, [&](int i) { return bias[i]; },
        [&](float(&v)[16]) { load_term(s, term, left, v); });
    if (s.out.type == MULACC_F32) {
        uint32_t words[16];
        UNROLL
        for (int i = 0; i < 16; i++)
            words[i] = __float_as_uint(y[i]);
        return store_words(s, to, left, words);
    }
    uint32_t pairs[8];
    UNROLL
    for (int i = 0; i < 8; i++)
        pairs[i] = s.out.type == MULACC_F16 ? pack_pair<__half>(y[2 * i], y[2 * i + 1])
                                            : pack_pair<__nv_bfloat16>(y[2 * i], y[2 * i + 1]);
    store_words(s, to, left, pairs);
}

// Turns a place's cell and phase into the output's four axes, and says whether it has that pixel.
DEVICE bool find_pixel(const image_store &s, place &at) {
    int cell = static_cast<int>(at.row), phase = at.batch[1], pixel[3];
    bool exists = cell < s.cells;
    UNROLL
    for (int i = 0; i < 3; i++) {
        pixel[i] =
            s.axis[i].cells.take(cell) * s.axis[i].remainders.by + s.axis[i].remainders.take(phase);
        exists &= pixel[i] < s.axis[i].out;
    }
    at = {pixel[0], at.column, {at.batch[0], pixel[1], pixel[2], cell}};
    return exists;
}

// Stores a thread's 16 sums of one chunk, whose number is at most LAST. A loop, or plain stores,
// would be merged into code that indexes the sums, and so keeps them in local memory.
template <int LAST, class Sum> DEVICE void share_chunk(int chunk, uint32_t to, Sum sum) {
    if constexpr (LAST > 0)
        if (chunk < LAST)
            return share_chunk<LAST - 1>(chunk, to, sum);
    UNROLL
    for (int i = 0; i < 8; i++)
        asm volatile(
            "st.shared.v2.f32 [%0], {%1,%2};" ::"r"(to + 4 * (i % 2 * 8 * STORE_PITCH + i / 2 * 8)),
            "f"(sum(16 * LAST + 2 * i)), "f"(sum(16 * LAST + 2 * i + 1))
            : "memory");
}

// A thread has COUNT sums in each of DOWN times 16 rows from `at` on, as mma.sync and wgmma leave
// them, and sum(i) is one of them.
template <int DOWN, int COUNT, class Sum>
DEVICE void store_image(const image_store &s, const place &at, float *sums, Sum sum) {
    const int lane = threadIdx.x % 32, column = static_cast<int>(at.column), first = lane / 16 * 8;
    const uint32_t own_sums = shared_address(sums + lane / 4 * STORE_PITCH + lane % 4 * 2);
    const auto bias_from = [&](int start) {
        return bias_of_channel(s.e, at.batch[0] * s.kg + min(start + lane, s.kg - 1));
    };
    ROLLED
    for (int part = 0; part < DOWN && at.row + 16 * part < s.cells; part++) {
        float bias = bias_from(column);
        place own = {at.row + 16 * part + lane % 16, column + first, {at.batch[0], at.batch[1]}};
        const bool exists = find_pixel(s, own);
        char *to = s.out.data + offset_of(s.out, own);
        const char *term = s.e.term.data + offset_of(s.e.term, own);
        ROLLED
        for (int done = 0; done < 2 * COUNT && column + done < s.kg; done += 32) {
            __syncwarp();
            share_chunk<DOWN * COUNT / 16 - 1>(part * (COUNT / 16) + done / 32, own_sums, sum);
            sums[16 * STORE_PITCH + lane] = bias;
            bias = bias_from(column + done + 32);
            __syncwarp();
            store_row(s, sums + first, to, term, exists ? s.kg - column - done - first : 0);
            to += 32 * s.out.column;
            term += 32 * s.e.term.column;
        }
    }
}
