// Casts and quantises, and chooses scales.
#include "backends/cuda/epilogue/epilogue.cuh"
#include "backends/cuda/format/narrowing.cuh"
#include "backends/cuda/operators.cuh"
#include "format/device.h"
#include "nn/device.h"

namespace {

constexpr int THREADS = 256, EACH = 8;

// These are the offsets of codes, scales and zero points.
struct offsets {
    int64_t codes, scale, zero;

    DEVICE void move(const device_side &side, int axis, int64_t index) {
        codes += index * side.codes.stride[axis];
        scale += (index >> side.group_shift[axis]) * side.scale.stride[axis];
        zero += (index >> side.group_shift[axis]) * side.zero.stride[axis];
    }
};

// A thread takes up to EACH elements of a row, which are all in one group.
struct piece {
    offsets to, from;
    int count;
};

__host__ __device__ inline int64_t pieces_of(const device_walk &w) {
    int64_t count = div_up(w.size[0], EACH);
    for (int axis = 1; axis < w.rank; axis++)
        count *= w.size[axis];
    return count;
}

DEVICE piece piece_at(const device_walk &w, int64_t number) {
    piece p = {};
    ROLLED
    for (int axis = 0; axis < w.rank; axis++) {
        const int64_t size = axis ? w.size[axis] : div_up(w.size[0], EACH),
                      rest = axis + 1 < w.rank ? number / size : 0;
        const int64_t index = (number - rest * size) * (axis ? 1 : EACH);
        p.count = axis ? p.count : static_cast<int>(min(w.size[0] - index, int64_t{EACH}));
        p.to.move(w.to, axis, index);
        p.from.move(w.from, axis, index);
        number = rest;
    }
    return p;
}

DEVICE bool is_vector(const device_part &part, const char *at, int count) {
    return count == EACH && part.stride[0] == bytes_of(part.type) &&
           reinterpret_cast<uintptr_t>(at) % 16 == 0;
}

template <class T> DEVICE void load_vector(const char *from, float (&v)[EACH]) {
    struct alignas(16) elements {
        T x[EACH];
    };
    const elements all = *reinterpret_cast<const elements *>(from);
    UNROLL
    for (int i = 0; i < EACH; i++)
        v[i] = static_cast<float>(all.x[i]);
}

template <class T> DEVICE void store_vector(char *to, const float (&v)[EACH]) {
    struct alignas(16) {
        T x[EACH];
    } all;
    UNROLL
    for (int i = 0; i < EACH; i++)
        all.x[i] = static_cast<T>(v[i]);
    *reinterpret_cast<decltype(all) *>(to) = all;
}

DEVICE void load_scales_and_zeros(const device_side &side, const offsets &at, int count,
                                  float (&scale)[EACH], float (&zero)[EACH], int *faults) {
    const bool grouped = side.group_shift[0];
    UNROLL
    for (int i = 0; i < EACH; i++) {
        scale[i] = 1;
        zero[i] = 0;
    }
    if (side.scale.data)
        load_as<float>(side.scale.data + at.scale, grouped ? 0 : side.scale.stride[0], count,
                       scale);
    if (side.zero.data)
        load(side.zero.data, side.zero.type, at.zero, grouped ? 0 : side.zero.stride[0], count,
             zero);
    UNROLL
    for (int i = 0; i < EACH; i++) {
        check_scale(scale[i], faults);
        check_zero(zero[i], side.codes.type, faults);
    }
}

DEVICE void read(const device_side &side, const offsets &at, int count, bool for_narrower,
                 float (&v)[EACH], int *faults) {
    const device_part &codes = side.codes;
    const char *from = codes.data + at.codes;
    const bool vector = is_vector(codes, from, count);
    if (vector && codes.type == MULACC_F32)
        return load_vector<float>(from, v);
    if (vector && is_half(codes.type))
        return codes.type == MULACC_BF16 ? load_vector<__nv_bfloat16>(from, v)
                                         : load_vector<__half>(from, v);
    if (codes.type == MULACC_F64) {
        double wide[EACH];
        load_as<double>(from, codes.stride[0], count, wide);
        UNROLL
        for (int i = 0; i < EACH; i++)
            v[i] = narrowed(wide[i], for_narrower);
        return;
    }
    load(codes.data, codes.type, at.codes, codes.stride[0], count, v);
    if (!is_code(codes.type))
        return;
    float scale[EACH], zero[EACH];
    load_scales_and_zeros(side, at, count, scale, zero, faults);
    UNROLL
    for (int i = 0; i < EACH; i++)
        v[i] = scale[i] * (side.has_table ? side.table[static_cast<int>(v[i])] : v[i] - zero[i]);
}

DEVICE float nearest_entry(const float *table, float x) {
    int best = 0;
    ROLLED
    for (int i = 1; i < 16; i++)
        best = fabsf(x - table[i]) < fabsf(x - table[best]) ? i : best;
    return static_cast<float>(best);
}

// The halves of a byte are adjacent along the first axis, so one thread writes both.
DEVICE void write_nibbles(const device_part &codes, int64_t offset, int count,
                          const float (&v)[EACH]) {
    UNROLL
    for (int i = 0; i < EACH; i++, offset += codes.stride[0]) {
        if (i >= count)
            break;
        const int shift = 4 * (offset & 1),
                  code = static_cast<int>(
                             clamped(v[i], lowest_code(codes.type), highest_code(codes.type))) &
                         15;
        char &byte = codes.data[offset >> 1];
        byte = static_cast<char>((byte & 0xf0 >> shift) | code << shift);
    }
}

__global__ __launch_bounds__(THREADS) void convert_kernel(const __grid_constant__ device_walk w,
                                                          int *faults) {
    const device_part &out = w.to.codes;
    await_inputs();
    for (int64_t number = blockIdx.x * int64_t{THREADS} + threadIdx.x, end = pieces_of(w);
         number < end; number += gridDim.x * int64_t{THREADS}) {
        const piece p = piece_at(w, number);
        char *to = out.data + p.to.codes;
        if (out.type == MULACC_F64 && w.from.codes.type == MULACC_F64) {
            double wide[EACH];
            load_as<double>(w.from.codes.data + p.from.codes, w.from.codes.stride[0], p.count,
                            wide);
            store(to, out.type, out.stride[0], p.count, wide);
            continue;
        }
        float v[EACH];
        read(w.from, p.from, p.count, is_half(out.type) || out.type == MULACC_TF32, v, faults);
        if (is_code(out.type)) {
            float scale[EACH], zero[EACH];
            load_scales_and_zeros(w.to, p.to, p.count, scale, zero, faults);
            UNROLL
            for (int i = 0; i < EACH; i++) {
                if (!isfinite(v[i]) && !is_code(w.from.codes.type))
                    faults[NOT_FINITE] = 1;
                const float x = v[i] / scale[i];
                v[i] = w.to.has_table ? nearest_entry(w.to.table, x)
                                      : (isnan(x) ? 0 : rintf(x)) + zero[i];
            }
        }
        const bool vector = is_vector(out, to, p.count);
        if (is_nibble(out.type))
            write_nibbles(out, p.to.codes, p.count, v);
        else if (out.type == MULACC_F64)
            store_as(to, out.stride[0], p.count, v, [](float x) { return static_cast<double>(x); });
        else if (out.type == MULACC_S32)
            store_as(to, out.stride[0], p.count, v,
                     [](float x) { return static_cast<int32_t>(x); });
        else if (vector && out.type == MULACC_F32)
            store_vector<float>(to, v);
        else if (vector && is_half(out.type))
            out.type == MULACC_BF16 ? store_vector<__nv_bfloat16>(to, v)
                                    : store_vector<__half>(to, v);
        else
            store(to, out.type, out.stride[0], p.count, v);
    }
}

// A cell holds the bits of the greatest value and of minus the least, which order as integers do.
// So the result does not depend on the order of the atomics. `to.scale` is the cells.
__global__ __launch_bounds__(THREADS) void range_kernel(const __grid_constant__ device_walk w,
                                                        int *faults) {
    await_inputs();
    const auto widen = [&](int64_t offset, float low, float high) {
        int *cell = reinterpret_cast<int *>(w.to.scale.data + offset);
        for (const float x : {high, -low}) {
            if (__float_as_int(x) > __ldcg(cell))
                atomicMax(cell, __float_as_int(x));
            cell++;
        }
    };
    for (int64_t number = blockIdx.x * int64_t{THREADS} + threadIdx.x, end = pieces_of(w);
         number < end; number += gridDim.x * int64_t{THREADS}) {
        const piece p = piece_at(w, number);
        const int64_t apart = w.to.group_shift[0] ? 0 : w.to.scale.stride[0];
        float v[EACH], low = 0, high = 0;
        read(w.from, p.from, p.count, false, v, faults);
        UNROLL
        for (int i = 0; i < EACH; i++) {
            if (!isfinite(v[i])) {
                faults[NOT_FINITE] = 1;
                continue;
            }
            low = fminf(low, v[i]);
            high = fmaxf(high, v[i]);
            if (apart && i < p.count)
                widen(p.to.scale + i * apart, v[i], v[i]);
        }
        if (!apart)
            widen(p.to.scale, low, high);
    }
}

// Here `w` has the shape of the scales.
__global__ void scales_kernel(const __grid_constant__ device_walk w, const float2 *cells,
                              int64_t count, double reach, int *faults) {
    const device_side &side = w.to;
    await_inputs();
    for (int64_t number = blockIdx.x * int64_t{THREADS} + threadIdx.x; number < count;
         number += gridDim.x * int64_t{THREADS}) {
        offsets at = {};
        for (int64_t axis = 0, rest = number; axis < w.rank; rest /= w.size[axis++])
            at.move(side, static_cast<int>(axis), rest % w.size[axis]);
        const double above = cells[number].x, below = cells[number].y;
        const double size = side.zero.data ? above + below : fmax(above, below);
        if (below > 0 && !side.zero.data && !side.has_table && lowest_code(side.codes.type) == 0)
            faults[NEGATIVE] = 1;
        float scale = size > 0 && reach > 0
                          ? fmaxf(static_cast<float>(fmin(size / reach, double{FLT_MAX})), FLT_MIN)
                          : 1;
        if (scale * reach > FLT_MAX && !side.zero.data)
            scale = nextafterf(scale, 0);
        *reinterpret_cast<float *>(side.scale.data + at.scale) = scale;
        if (!side.zero.data)
            continue;
        const int zero =
            static_cast<int>(lowest_code(side.codes.type) + fmin(rint(below / scale), reach));
        if (side.zero.type == MULACC_S32)
            *reinterpret_cast<int *>(side.zero.data + at.zero) = zero;
        else
            side.zero.data[at.zero] = static_cast<char>(zero);
    }
}

double reach_of(const device_side &side) {
    double reach = side.has_table ? 0
                                  : highest_code(side.codes.type) -
                                        (side.zero.data ? lowest_code(side.codes.type) : 0);
    for (int i = 0; side.has_table && i < 16; i++)
        reach = std::max<double>(reach, std::abs(side.table[i]));
    return reach;
}

// A cast among f32, bf16 and f16 is the identity, whose kernels also transpose at full speed.
bool as_elementwise(const device_walk &w, device_elementwise *e) {
    *e = {MULACC_IDENTITY,
          {w.to.codes.data, w.from.codes.data},
          {w.to.codes.type, w.from.codes.type},
          {w.rank, 1, {}, {}},
          0,
          0};
    for (int axis = 0; axis < w.rank; axis++) {
        if (__builtin_mul_overflow(e->loops.count, w.size[axis], &e->loops.count))
            return false;
        e->loops.size[axis] = static_cast<int32_t>(w.size[axis]);
        e->loops.stride[axis][AT_OUT] = w.to.codes.stride[axis];
        e->loops.stride[axis][AT_X] = w.from.codes.stride[axis];
    }
    const auto is_plain = [](const device_side &side) {
        return (side.codes.type == MULACC_F32 || is_half(side.codes.type)) && !side.scale.data;
    };
    return is_plain(w.to) && is_plain(w.from);
}

} // namespace

mulacc_status run_convert(session &s, const device_walk &walk, mulacc_choice *choice) {
    if (device_elementwise copy; as_elementwise(walk, &copy))
        return run_elementwise(s, copy, choice);
    return launch(s, convert_kernel, {div_up(pieces_of(walk), THREADS), THREADS}, walk,
                  s.on->faults);
}

mulacc_status run_choose_scales(session &s, const device_walk &walk, mulacc_choice *) {
    device_walk ranges = walk, scales = walk;
    int64_t count = 1;
    for (int axis = 0; axis < walk.rank; axis++) {
        const bool varies = walk.to.scale.stride[axis];
        ranges.to.scale.stride[axis] = varies ? count * sizeof(float2) : 0;
        count *= scales.size[axis] =
            varies ? div_up(walk.size[axis], int64_t{1} << walk.to.group_shift[axis]) : 1;
        scales.to.group_shift[axis] = 0;
    }
    char *cells;
    TRY(s.borrow(count * sizeof(float2), &cells));
    ranges.to.scale.data = cells;
    TRY(cudaMemsetAsync(cells, 0, count * sizeof(float2), s.stream()));
    if (walk.from.codes.data)
        TRY(launch(s, range_kernel,
                   {std::min<int64_t>(div_up(pieces_of(ranges), THREADS), s.most_useful_blocks()),
                    THREADS},
                   ranges, s.on->faults));
    return launch(s, scales_kernel, {div_up(count, THREADS), THREADS}, scales,
                  reinterpret_cast<const float2 *>(cells), count, reach_of(walk.to), s.on->faults);
}
