// What pooling and its gradients share. A thread takes one position of several planes, which are
// the images of one channel of one item. So it finds its windows once for all of them, and has a
// load in flight for each.
#pragma once

#include "backends/cuda/epilogue/activation.cuh"
#include "backends/cuda/nn/quick_math.cuh"
#include "backends/cuda/nn/raw.cuh"

constexpr int POOL_THREADS = 128;

// A sum of more terms than this is made in f64, so that it does not drift. It admits the largest
// windows of common networks, which are 13 x 13.
constexpr int MOST_F32_TERMS = 192;

// The image is x or dx, and what is pooled is the output or dy.
enum { IMAGE, POOLED, INDICES, POOL_OPERANDS };

// A thread's planes are next to each other along the packed axis, which is the channels or the
// batch. Threads go along the axes in one of these orders, the fastest first.
enum pool_order { PACKED_POSITIONS_OTHER, POSITIONS_PACKED_OTHER, OTHER_POSITIONS_PACKED };

struct pool_plan {
    mulacc_pooling kind;
    struct operand {
        char *data;
        mulacc_type type;
        int64_t packed, other, stride[3];
    } of[POOL_OPERANDS];
    struct axis {
        uint32_t in, out, window, stride, dilation, before, after, extent;
        divisor by_stride;
    } axes[3]; // width, height, depth
    pool_order order;
    bool is_adjacent;  // A thread's planes are one aligned pack in each operand.
    int width, planes; // of a thread, and of the packed axis
    int rows;          // of a gradient's thread
    divisor inner, size[3], middle;
    int64_t count; // of threads
};

// Unless they are few, a gradient's thread takes this many adjacent rows of dx, which share
// windows. One would leave too few bytes in flight.
constexpr int GRADIENT_ROWS = 4;

// Plans for threads at the positions of the operand `written`. Unless it `may_pack`, each has one
// plane.
mulacc_status plan_pooling(const session &s, const device_pool &pool, int written, bool may_pack,
                           pool_plan *plan);

// Finds a maximum's gradient, if no element has more than MOST_SCATTERED_TERMS windows.
mulacc_status scatter_maxima(const session &s, const device_pool &pool);
constexpr int MOST_SCATTERED_TERMS = 1 << 24;

// Where a thread works. The last planes of an axis are shared by two threads if they are too few
// for one, and both write the same bits.
struct pool_place {
    uint32_t packed, other, position[3];

    DEVICE pool_place(const pool_plan &p, int number) {
        const int inner = p.inner.take(number);
        UNROLL
        for (int i = 0; i < 3; i++)
            position[i] = p.size[i].take(number);
        const int middle = p.middle.take(number);
        packed =
            min((p.order == PACKED_POSITIONS_OTHER ? inner : middle) * p.width, p.planes - p.width);
        other = p.order == OTHER_POSITIONS_PACKED ? inner : number;
    }

    // Returns a position in the first of the thread's planes.
    template <class Planes>
    DEVICE char *in(const pool_plan::operand &o, const uint32_t (&at)[3]) const {
        return o.data + (packed * o.packed + other * o.other) +
               (Planes::along(o, 0, at[0]) + Planes::along(o, 1, at[1]) +
                Planes::along(o, 2, at[2]));
    }
};

// Returns how many elements along an axis count towards the average at this output.
DEVICE uint32_t averaged(const pool_plan &p, const pool_plan::axis &a, uint32_t output) {
    const uint32_t begin = output * a.stride, past = begin + a.window; // from the padding's start
    return p.kind == MULACC_POOL_AVERAGE ? min(past, a.before + a.in) - max(begin, a.before)
                                         : min(past, a.before + a.in + a.after) - begin;
}

// One element of each of a thread's planes.
template <class T, int COUNT, bool ADJACENT> struct of_planes {
    static constexpr int N = COUNT, PACK = ADJACENT ? N : 1;
    static constexpr bool HAS_CODES = sizeof(T) == 1;
    using element = T;
    using indices = of_planes<float, N, ADJACENT>; // as their bits
    raw_pack<T, PACK> raw[N / PACK];

    // Returns the offset of some steps along an axis. The plan gives a thread several planes only
    // if 32 bits hold the offsets within one.
    DEVICE static auto along(const pool_plan::operand &o, int axis, uint32_t steps) {
        if constexpr (N == 1)
            return steps * o.stride[axis];
        else
            return static_cast<int32_t>(steps * static_cast<uint32_t>(o.stride[axis]));
    }

    DEVICE void load(const char *from, const pool_plan::operand &o) {
        UNROLL
        for (int i = 0; i < N / PACK; i++, from += o.packed)
            raw[i].load(from, o.type);
    }
    DEVICE float at(int j, const pool_plan::operand &o) const {
        return raw[j / PACK].at(j % PACK, o.type);
    }

    // It stores floats of any type, or the bits of indices as f32.
    DEVICE static void store(char *to, const pool_plan::operand &o, mulacc_type type,
                             const float (&v)[N]) {
        store_packs<PACK>(v, type, N / PACK, [&](int i) { return to + i * o.packed; });
    }
};

// A thread has 16 bytes of floats, or 8 codes.
inline int planes_for(mulacc_type type) { return type == MULACC_F32 ? 4 : 8; }

// Returns pick(of_planes) for the plan's reading of an operand of this type.
template <bool WITH_CODES, class Pick>
auto for_planes(const pool_plan &p, mulacc_type type, Pick pick) {
    const auto of = [&](auto element) {
        using T = decltype(element);
        constexpr int N = sizeof(T) == 4 ? 4 : 8;
        return p.is_adjacent ? pick(of_planes<T, N, true>{}) : pick(of_planes<T, N, false>{});
    };
    if constexpr (WITH_CODES)
        if (is_byte(type))
            return p.width == 1 ? pick(of_planes<uint8_t, 1, false>{}) : of(uint8_t{});
    return p.width == 1          ? pick(of_planes<any_float, 1, false>{})
           : type == MULACC_F32  ? of(float{})
           : type == MULACC_BF16 ? of(__nv_bfloat16{})
                                 : of(__half{});
}
