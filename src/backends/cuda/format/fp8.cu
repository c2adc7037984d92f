// Converts between FP8 and floats, and chooses FP8's scales.
#include "backends/cuda/format/fp8.cuh"
#include "backends/cuda/format/narrowing.cuh"
#include "backends/cuda/operators.cuh"
#include "format/device.h"

namespace {

// A piece is so many elements of a row, which as codes are one vector. No group is shorter.
constexpr int THREADS = 256, PIECE = 16;

// The offsets of an element, and of its scale, on one side of a walk.
struct offsets {
    int64_t codes, scale;

    DEVICE void move(const device_side &side, int axis, int64_t index) {
        codes += index * side.codes.stride[axis];
        scale += (index >> side.group_shift[axis]) * side.scale.stride[axis];
    }
};

struct position {
    offsets to, from;
    int64_t in_row;
};

// Finds a run of `length` elements, of which a row has `in_row`.
DEVICE position position_of(const device_walk &w, int64_t number, int64_t length, int64_t in_row) {
    position p = {};
    ROLLED
    for (int axis = 0; axis < w.rank; axis++) {
        const int64_t size = axis ? w.size[axis] : in_row,
                      rest = axis + 1 < w.rank ? number / size : 0;
        const int64_t index = (number - rest * size) * (axis ? 1 : length);
        p.in_row = axis ? p.in_row : index;
        p.to.move(w.to, axis, index);
        p.from.move(w.from, axis, index);
        number = rest;
    }
    return p;
}

int64_t rows_of(const device_walk &w) {
    int64_t rows = 1;
    for (int axis = 1; axis < w.rank; axis++)
        rows *= w.size[axis];
    return rows;
}

// Whether each row is dense, and is whole pieces on 16-byte boundaries.
bool has_pieces(const device_walk &w, const device_part &codes) {
    int64_t bits = reinterpret_cast<intptr_t>(codes.data) | w.size[0];
    for (int axis = 1; axis < w.rank; axis++)
        bits |= codes.stride[axis];
    return bits % 16 == 0 && codes.stride[0] == (is_fp8(codes.type) ? 1 : bytes_of(codes.type));
}

template <class T> struct alignas(16) piece { T x[PIECE]; };

template <class T> struct tag { using type = T; };

// Calls `use` with the tag of f32, bf16 or f16.
template <class Use> mulacc_status with_float(mulacc_type type, Use use) {
    return type == MULACC_BF16  ? use(tag<__nv_bfloat16>{})
           : type == MULACC_F16 ? use(tag<__half>{})
                                : use(tag<float>{});
}

bool is_short_float(mulacc_type type) { return type == MULACC_F32 || is_half(type); }

// ---- Conversion ----

// A thread takes one element, of any type and stride.
__global__ __launch_bounds__(THREADS) void elements_kernel(const __grid_constant__ device_walk w,
                                                           int64_t count, int *faults) {
    const mulacc_type in = w.from.codes.type, out = w.to.codes.type;
    await_inputs();
    for (int64_t number = blockIdx.x * int64_t{THREADS} + threadIdx.x; number < count;
         number += gridDim.x * int64_t{THREADS}) {
        const position p = position_of(w, number, 1, w.size[0]);
        const char *from = w.from.codes.data + p.from.codes;
        char *to = w.to.codes.data + p.to.codes;
        float x;
        if (in == MULACC_F64) {
            x = narrowed(*reinterpret_cast<const double *>(from), !w.to.scale.data);
        } else {
            x = load_float_or_fp8(from, in) * load_scale(w.from.scale.data, p.from.scale, faults);
        }
        if (is_fp8(out)) {
            x /= load_scale(w.to.scale.data, p.to.scale, faults);
            const uint32_t code = saturated_fp8(out, {x, 0});
            *to = static_cast<char>(w.to.scale.data ? code : unsaturated_fp8(out, code, x));
        } else if (out == MULACC_F64) {
            *reinterpret_cast<double *>(to) = x;
        } else {
            store(to, out, 0, 1, {x});
        }
    }
}

DEVICE void load_scales(const device_side &side, int64_t offset, float (&scale)[PIECE],
                        int *faults) {
    const int64_t apart = side.group_shift[0] ? 0 : side.scale.stride[0];
    scale[0] = load_scale(side.scale.data, offset, faults);
    UNROLL
    for (float &each : scale)
        each = scale[0];
    if (apart) {
        UNROLL
        for (int i = 1; i < PIECE; i++)
            scale[i] = load_scale(side.scale.data, offset + i * apart, faults);
    }
}

template <class T>
__global__ __launch_bounds__(THREADS) void narrow_kernel(const __grid_constant__ device_walk w,
                                                         int64_t count, int *faults) {
    const mulacc_type type = w.to.codes.type;
    const int64_t number = blockIdx.x * int64_t{THREADS} + threadIdx.x;
    const position p = position_of(w, number, PIECE, w.size[0] / PIECE);
    await_inputs();
    if (number >= count)
        return;
    const piece<T> in = *reinterpret_cast<const piece<T> *>(w.from.codes.data + p.from.codes);
    float x[PIECE];
    load_scales(w.to, p.to.scale, x, faults);
    UNROLL
    for (int i = 0; i < PIECE; i++)
        x[i] = static_cast<float>(in.x[i]) / x[i];
    uint32_t word[PIECE / 4] = {};
    UNROLL
    for (int i = 0; i < PIECE; i += 2)
        word[i / 4] |= saturated_fp8(type, {x[i], x[i + 1]}) << i % 4 * 8;
    if (!w.to.scale.data) {
        UNROLL
        for (int i = 0; i < PIECE; i++)
            word[i / 4] += unsaturated_fp8(type, 0, x[i]) << i % 4 * 8;
    }
    *reinterpret_cast<uint4 *>(w.to.codes.data + p.to.codes) = {word[0], word[1], word[2], word[3]};
}

template <class T>
__global__ __launch_bounds__(THREADS) void widen_kernel(const __grid_constant__ device_walk w,
                                                        int64_t count, int *faults) {
    const int64_t number = blockIdx.x * int64_t{THREADS} + threadIdx.x;
    const position p = position_of(w, number, PIECE, w.size[0] / PIECE);
    await_inputs();
    if (number >= count)
        return;
    const uint4 in = *reinterpret_cast<const uint4 *>(w.from.codes.data + p.from.codes);
    const uint32_t word[] = {in.x, in.y, in.z, in.w};
    float scale[PIECE];
    load_scales(w.from, p.from.scale, scale, faults);
    piece<T> out;
    UNROLL
    for (int i = 0; i < PIECE; i += 2) {
        const float2 x = __half22float2(halves_of_fp8(w.from.codes.type, word[i / 4], i / 2 % 2));
        out.x[i] = static_cast<T>(x.x * scale[i]);
        out.x[i + 1] = static_cast<T>(x.y * scale[i + 1]);
    }
    *reinterpret_cast<piece<T> *>(w.to.codes.data + p.to.codes) = out;
}

// ---- Scales ----

// The bits of magnitudes order as integers do, with infinity and NaN last.
template <class T> DEVICE uint32_t largest_bits(const char *from) {
    constexpr int VECTORS = PIECE * sizeof(T) / 16;
    uint32_t most = 0;
    UNROLL
    for (int i = 0; i < VECTORS; i++) {
        const uint4 v = reinterpret_cast<const uint4 *>(from)[i];
        for (const uint32_t word : {v.x, v.y, v.z, v.w})
            most =
                sizeof(T) == 4 ? max(most, word & 0x7fffffff) : __vmaxu2(most, word & 0x7fff7fff);
    }
    if constexpr (sizeof(T) == 2) {
        const auto bits = static_cast<uint16_t>(max(most >> 16, most & 0xffff));
        return __float_as_uint(fabsf(static_cast<float>(reinterpret_cast<const T &>(bits))));
    }
    return most;
}

// A team of 2^shift threads reads a span of `length` elements of a row. Each span has a scale,
// unless they all share one. That is then the greatest of theirs, or 0 if all are zeros.
struct spans {
    int64_t count, length, in_row;
    int shift;
    bool share_scale;
};

template <class T>
__global__ __launch_bounds__(THREADS) void scales_kernel(const __grid_constant__ device_walk w,
                                                         spans all, int *faults) {
    __shared__ uint32_t of_warp[THREADS / 32];
    const int team = 1 << all.shift, member = threadIdx.x & (team - 1);
    const int64_t number = (blockIdx.x * int64_t{THREADS} + threadIdx.x) >> all.shift;
    const position p = position_of(w, min(number, all.count - 1), all.length, all.in_row);
    const int64_t end = min(all.length, w.size[0] - p.in_row);
    await_inputs();
    uint32_t most = 0;
#pragma unroll 4
    for (int64_t i = member * PIECE; i < end; i += team * PIECE)
        most = max(most, largest_bits<T>(w.from.codes.data + p.from.codes + i * sizeof(T)));
    for (int apart = min(team, 32) / 2; apart; apart /= 2)
        most = max(most, __shfl_xor_sync(~0U, most, apart));
    if (team > 32) {
        of_warp[threadIdx.x / 32] = most;
        __syncthreads();
        for (int i = 1; i < team / 32 && !member; i++)
            most = max(most, of_warp[threadIdx.x / 32 + i]);
    }
    if (member || number >= all.count)
        return;
    const float size = __uint_as_float(most), reach = highest_fp8(w.to.codes.type);
    if (!isfinite(size))
        faults[NOT_FINITE] = 1;
    float scale = size > 0 && isfinite(size) ? fmaxf(size / reach, FLT_MIN) : !all.share_scale;
    if (fmaf(scale, reach, -FLT_MAX) > 0)
        scale = nextafterf(scale, 0);
    int *bits = reinterpret_cast<int *>(w.to.scale.data + p.to.scale);
    if (!all.share_scale)
        *bits = __float_as_int(scale);
    else if (__float_as_int(scale) > __ldcg(bits))
        atomicMax(bits, __float_as_int(scale));
}

// Sets a shared scale to 0 before the spans, or gives it 1 after them if it is still 0.
__global__ void shared_scale_kernel(float *scale, bool is_after) {
    await_inputs();
    *scale = !is_after ? 0 : *scale ? *scale : 1;
}

bool has_one_scale(const device_walk &w) {
    return std::all_of(w.to.scale.stride, w.to.scale.stride + w.rank, [](int64_t x) { return !x; });
}

// Whether each scale covers one row, or one group of a row.
bool has_scales_within_rows(const device_walk &w) {
    bool within = w.to.group_shift[0] || !w.to.scale.stride[0];
    for (int axis = 1; axis < w.rank; axis++)
        within &= w.to.scale.stride[axis] && !w.to.group_shift[axis];
    return within;
}

spans spans_of(const gpu &on, const device_walk &w) {
    // A thread reads this many pieces, if that leaves every SM some blocks.
    constexpr int PIECES_A_THREAD = 4, BLOCKS_AN_SM = 4;
    // A team has at least 2^this threads, if it has the pieces, so that it reads whole cache lines.
    constexpr int LEAST_SHIFT = 2;
    constexpr int64_t LONGEST_SPAN = THREADS * PIECES_A_THREAD * PIECE;
    spans all = {};
    all.share_scale = has_one_scale(w) && (w.rank > 1 || w.size[0] > LONGEST_SPAN);
    all.length = w.to.scale.stride[0] ? int64_t{1} << w.to.group_shift[0]
                 : all.share_scale    ? std::min(w.size[0], LONGEST_SPAN)
                                      : w.size[0];
    all.in_row = div_up(w.size[0], all.length);
    all.count = rows_of(w) * all.in_row;
    while (1 << all.shift < THREADS && PIECE << all.shift < all.length &&
           (all.shift < LEAST_SHIFT || PIECES_A_THREAD * PIECE << all.shift < all.length ||
            all.count << all.shift < BLOCKS_AN_SM * THREADS * on.sm_count))
        all.shift++;
    return all;
}

// The kernels for pieces give each thread one turn, so their grid must hold them all.
constexpr int64_t MOST_THREADS = int64_t{THREADS} << 30;

} // namespace

mulacc_status run_convert_fp8(session &s, const device_walk &w, mulacc_choice *) {
    const bool narrows = is_fp8(w.to.codes.type);
    const mulacc_type wide = (narrows ? w.from : w.to).codes.type;
    const int64_t count = rows_of(w) * w.size[0];
    if (!is_short_float(wide) || !has_pieces(w, w.from.codes) || !has_pieces(w, w.to.codes) ||
        count > MOST_THREADS)
        return launch(s, elements_kernel, {div_up(count, THREADS), THREADS}, w, count,
                      s.on->faults);
    return with_float(wide, [&](auto type) {
        using T = typename decltype(type)::type;
        return launch(s, narrows ? narrow_kernel<T> : widen_kernel<T>,
                      {div_up(count / PIECE, THREADS), THREADS}, w, count / PIECE, s.on->faults);
    });
}

mulacc_status run_choose_fp8_scales(session &s, const device_walk &w, mulacc_choice *choice) {
    if (!w.from.codes.data || !is_short_float(w.from.codes.type) || !has_pieces(w, w.from.codes) ||
        !(has_scales_within_rows(w) || has_one_scale(w)) || rows_of(w) * w.size[0] > MOST_THREADS) {
        // The scales are those of a table whose largest entry is the type's.
        device_walk with_table = w;
        with_table.to.has_table = true;
        with_table.to.table[0] = highest_fp8(w.to.codes.type);
        return run_choose_scales(s, with_table, choice);
    }
    const spans all = spans_of(*s.on, w);
    auto *scale = reinterpret_cast<float *>(w.to.scale.data);
    if (all.share_scale)
        TRY(launch(s, shared_scale_kernel, {1, 1}, scale, false));
    TRY(with_float(w.from.codes.type, [&](auto type) {
        return launch(s, scales_kernel<typename decltype(type)::type>,
                      {div_up(all.count << all.shift, THREADS), THREADS}, w, all, s.on->faults);
    }));
    return all.share_scale ? launch(s, shared_scale_kernel, {1, 1}, scale, true) : MULACC_OK;
}
