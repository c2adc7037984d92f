// Rotary position embeddings. A thread takes two packs of a row: a pack of pairs, or as many of the
// elements after the pairs.
#include "backends/cuda/nn/loops.cuh"
#include "nn/rope/device.h"

namespace {

constexpr int THREADS = 128;

struct problem {
    device_rope r;
    loops rows;
    divisor row_threads;
    uint32_t threads;
    int *faults;
};

// No FMA may join a product and a sum, since the CPU rounds both.
DEVICE float product(float a, float b) { return __fmul_rn(a, b); }
DEVICE double product(double a, double b) { return __dmul_rn(a, b); }

template <class V> DEVICE void rotate(V &u, V &v, V cosine, V sine) {
    const V first = product(u, cosine) - product(v, sine);
    v = product(v, cosine) + product(u, sine);
    u = first;
}

// It stands in for `fetched` with f64, which needs no conversion.
template <int COUNT> struct fetched_doubles {
    double values[COUNT] = {};

    template <class Where> DEVICE fetched_doubles(mulacc_type, bool, int present, Where where) {
        UNROLL
        for (int i = 0; i < COUNT; i++)
            if (i < present)
                values[i] = *reinterpret_cast<const double *>(where(i));
    }
    DEVICE void unpack(double (&v)[COUNT]) const { memcpy(v, values, sizeof v); }
};

template <class V, int PACK, int COUNT>
using fetched_as =
    std::conditional_t<std::is_same_v<V, double>, fetched_doubles<COUNT>, fetched<PACK, COUNT>>;

template <class V, int PACK>
__global__ __launch_bounds__(THREADS) void rope_kernel(const __grid_constant__ problem p) {
    const device_rope &r = p.r;
    const uint32_t number = blockIdx.x * THREADS + threadIdx.x;
    if (number >= p.threads)
        return;
    int row = static_cast<int>(number);
    const int pair = p.row_threads.take(row) * PACK;
    const offsets at = p.rows.at(row);
    const bool rotates = pair < r.pairs, has_halves = rotates && !r.adjacent;
    const int first = has_halves ? pair : 2 * pair, apart = has_halves ? r.pairs : PACK;
    const int present = (first < r.width) + (apart < r.width - first);
    const auto packs_of = [&](int slot) {
        return [&, slot](int i) {
            return r.data[slot] + at.of[slot] + (first + i * apart) * r.step[slot];
        };
    };
    await_inputs();
    const fetched_as<V, PACK, 2 * PACK> elements(r.type[AT_X], false, present, packs_of(AT_X));
    const int64_t position = r.data[AT_INDEX]
                                 ? load_index(r.data[AT_INDEX] + at.of[AT_INDEX], r.type[AT_INDEX])
                                 : at.of[AT_INDEX];
    if (position < 0 || position >= r.positions) {
        p.faults[BAD_INDEX] = 1;
        return;
    }
    const auto table = [&](int slot, int64_t stride) {
        return fetched_as<V, PACK, PACK>(r.type[slot], false, rotates, [&](int) {
            return r.data[slot] + position * stride + pair * r.step[slot];
        });
    };
    const auto cosines = table(AT_COSINES, r.cosines_row), sines = table(AT_SINES, r.sines_row);
    V x[2 * PACK], cosine[PACK], sine[PACK];
    elements.unpack(x);
    cosines.unpack(cosine);
    sines.unpack(sine);
    if (has_halves) {
        UNROLL
        for (int i = 0; i < PACK; i++)
            rotate(x[i], x[PACK + i], cosine[i], sine[i]);
    } else if (rotates) {
        UNROLL
        for (int i = 0; i < PACK; i++)
            rotate(x[2 * i], x[2 * i + 1], cosine[i], sine[i]);
    }
    if constexpr (std::is_same_v<V, double>)
        store(packs_of(AT_OUT)(0), MULACC_F64, apart * r.step[AT_OUT], present, x);
    else
        store_packs<PACK>(x, r.type[AT_OUT], present, packs_of(AT_OUT));
}

bool fits_pack(const device_rope &r, int pack) {
    bool fits = r.pairs % pack == 0 && r.width % pack == 0 &&
                r.cosines_row % alignment_of(pack, r.type[AT_COSINES]) == 0 &&
                r.sines_row % alignment_of(pack, r.type[AT_SINES]) == 0;
    for (const int slot : {int{AT_OUT}, int{AT_X}, int{AT_COSINES}, int{AT_SINES}})
        fits &= r.step[slot] == bytes_of(r.type[slot]) &&
                is_aligned(r.data[slot], alignment_of(pack, r.type[slot])) &&
                keeps_alignment(r.rows, 0, slot, r.type[slot], pack);
    return fits;
}

} // namespace

mulacc_status run_rope(session &s, const device_rope &r, mulacc_choice *) {
    const bool is_f64 = r.type[AT_X] == MULACC_F64;
    const int pack =
        widest_pack(r.type[AT_X], [&](int size) { return !is_f64 && fits_pack(r, size); });
    // The heads of a token go together, so that they find its rows of the tables in L1.
    device_loops rows = r.rows;
    if (rows.rank > 1 && rows.stride[0][AT_INDEX] && !rows.stride[1][AT_INDEX])
        swap_axes(rows, 0, 1);
    // Even a row with nothing to write has a thread, which checks its position.
    const int64_t row_threads = std::max<int64_t>(div_up(int64_t{r.width}, 2 * pack), 1),
                  threads = row_threads * rows.count;
    const auto kernel = is_f64 ? rope_kernel<double, 1> : for_pack(pack, [](auto PACK) {
        return rope_kernel<float, PACK.value>;
    });
    return launch(s, kernel, {div_up(threads, THREADS), THREADS},
                  problem{r, loops(rows), divisor(row_threads), static_cast<uint32_t>(threads),
                          s.on->faults});
}
