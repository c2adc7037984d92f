// The gradient of a maximum whose windows overlap many times. Gathering would look at each window
// once for each of its taps. Here a block has a box of dx in shared memory, and each window that
// reaches the box adds its dy to the one element that it chose.
//
// The sums are integers, so the order of the atomic additions changes nothing. A first round finds
// the greatest exponent among each element's terms, which sets that element's unit.
#include "backends/cuda/nn/pool.cuh"

#include <utility>

namespace {

constexpr int THREADS = 512, BATCH = 4;

// Two blocks with the largest box share an SM of Hopper, and one fits on any GPU.
constexpr int LARGEST_BOX = 8192, SMALLEST_BOX = 1024, WORDS = 3;

// The unit lies this many bits under the last of the greatest term's, so 2^24 terms fit in 63 bits.
constexpr int EXTRA_BITS = 15;
constexpr unsigned NOT_A_NUMBER = 255, FRACTION_BITS = 23, BIAS = 127;

// An element that has a term which is not finite keeps these flags in place of a sum.
enum { PLUS_INFINITY = 1, MINUS_INFINITY = 2 };

// The axes are the width, the height, the depth and the planes.
constexpr int AXES = 4, PLANES = 3;

struct problem {
    pool_plan plan;
    int size[AXES], positions; // of dx
    divisor box[AXES], boxes[AXES], width, height;
    bool has_planes_first; // in memory, and so among the threads
};

// Splits a number into a place among these sizes. `take` divides by one of the sizes.
template <class Take> DEVICE void split(const problem &g, int number, int (&at)[AXES], Take take) {
    if (g.has_planes_first)
        at[PLANES] = take(PLANES, number);
    at[0] = take(0, number);
    at[1] = take(1, number);
    at[2] = g.has_planes_first ? number : take(2, number);
    if (!g.has_planes_first)
        at[PLANES] = number;
}

DEVICE int slot_of(const problem &g, const int (&at)[AXES]) {
    const int position = (at[2] * g.box[1].by + at[1]) * g.box[0].by + at[0];
    return g.has_planes_first ? position * g.box[PLANES].by + at[PLANES]
                              : at[PLANES] * g.box[2].by * g.box[1].by * g.box[0].by + position;
}

DEVICE char *address_of(const pool_plan::operand &o, int other, const int (&first)[AXES],
                        const int (&at)[AXES]) {
    return o.data + other * o.other + (first[PLANES] + at[PLANES]) * o.packed +
           (first[0] + at[0]) * o.stride[0] + (first[1] + at[1]) * o.stride[1] +
           (first[2] + at[2]) * o.stride[2];
}

DEVICE void add_term(unsigned bits, unsigned greatest, unsigned *low, unsigned *high) {
    const unsigned exponent = bits >> FRACTION_BITS & NOT_A_NUMBER,
                   fraction = bits % (1U << FRACTION_BITS);
    if (exponent == NOT_A_NUMBER)
        atomicOr(low, fraction     ? PLUS_INFINITY | MINUS_INFINITY
                      : bits >> 31 ? MINUS_INFINITY
                                   : PLUS_INFINITY);
    if (greatest == NOT_A_NUMBER)
        return;
    const uint64_t magnitude = uint64_t{fraction | (exponent ? 1U << FRACTION_BITS : 0)}
                                   << EXTRA_BITS >>
                               min(greatest - max(exponent, 1U), 63U);
    const uint64_t term = bits >> 31 ? 0 - magnitude : magnitude;
    const auto own = static_cast<unsigned>(term), before = atomicAdd(low, own);
    atomicAdd(high, static_cast<unsigned>(term >> 32) + (before + own < own));
}

DEVICE float sum_of(unsigned greatest, unsigned low, unsigned high) {
    if (greatest == NOT_A_NUMBER)
        return low == PLUS_INFINITY ? INFINITY : low == MINUS_INFINITY ? -INFINITY : NAN;
    return ldexpf(static_cast<float>(static_cast<int64_t>(uint64_t{high} << 32 | low)),
                  static_cast<int>(greatest - BIAS - FRACTION_BITS) - EXTRA_BITS);
}

__global__ __launch_bounds__(THREADS, 2) void scatter_kernel(const __grid_constant__ problem g,
                                                             int slots) {
    extern __shared__ unsigned greatest[];
    unsigned *const low = greatest + slots, *const high = low + slots;
    const pool_plan &p = g.plan;
    const int thread = static_cast<int>(threadIdx.x);
    for (int i = thread; i < slots; i += THREADS) {
        greatest[i] = 1; // A subnormal number has the unit of the least normal one.
        low[i] = high[i] = 0;
    }

    // The box's corner, and the outputs whose windows span some of it.
    int other = static_cast<int>(blockIdx.x), corner[AXES], first[AXES], count[AXES], outputs = 1;
    unsigned magic[AXES];
    UNROLL
    for (int k = 0; k < AXES; k++) {
        const int i = (k + PLANES) % AXES;
        first[i] = corner[i] = g.boxes[i].take(other) * static_cast<int>(g.box[i].by);
        count[i] = min(static_cast<int>(g.box[i].by), g.size[i] - corner[i]);
        if (i != PLANES) {
            const pool_plan::axis &a = p.axes[i % PLANES];
            const uint32_t padded = corner[i] + a.before;
            first[i] = padded < a.extent ? 0 : (padded - a.extent) / a.stride + 1;
            count[i] = max(
                static_cast<int>(min((padded + count[i] - 1) / a.stride + 1, a.out)) - first[i], 0);
        }
        outputs *= count[i];
        magic[i] = ~0U / max(count[i], 1);
    }
    const auto take_output = [&](int i, int &number) {
        const int quotient = static_cast<int>(__umulhi(number, magic[i])),
                  rest = number - quotient * count[i];
        number = quotient + (rest >= count[i]);
        return rest >= count[i] ? rest - count[i] : rest;
    };
    await_inputs();
    ROLLED
    for (int round = 0; round < 2; round++) {
        __syncthreads();
        ROLLED
        for (int done = thread; done < outputs; done += BATCH * THREADS) {
            any_element dy[BATCH];
            int chosen[BATCH], plane[BATCH];
            UNROLL
            for (int j = 0; j < BATCH; j++) {
                int at[AXES];
                split(g, min(done + j * THREADS, outputs - 1), at, take_output);
                dy[j].load(address_of(p.of[POOLED], other, first, at), p.of[POOLED].type);
                chosen[j] =
                    *reinterpret_cast<const int *>(address_of(p.of[INDICES], other, first, at));
                plane[j] = at[PLANES];
            }
            UNROLL
            for (int j = 0; j < BATCH; j++) {
                bool is_inside =
                    done + j * THREADS < outputs && chosen[j] >= 0 && chosen[j] < g.positions;
                const int column = g.width.take(chosen[j]), row = g.height.take(chosen[j]);
                const int at[] = {column - corner[0], row - corner[1], chosen[j] - corner[2],
                                  plane[j]};
                UNROLL
                for (int i = 0; i < PLANES; i++)
                    is_inside &= static_cast<unsigned>(at[i]) < g.box[i].by;
                if (!is_inside)
                    continue;
                const int slot = slot_of(g, at);
                const unsigned bits = __float_as_uint(dy[j].at(0, p.of[POOLED].type));
                if (round == 0)
                    atomicMax(greatest + slot, bits >> FRACTION_BITS & NOT_A_NUMBER);
                else
                    add_term(bits, greatest[slot], low + slot, high + slot);
            }
        }
    }
    __syncthreads();
    for (int slot = thread; slot < slots; slot += THREADS) {
        int at[AXES];
        split(g, slot, at, [&](int i, int &number) { return g.box[i].take(number); });
        bool is_inside = true;
        UNROLL
        for (int i = 0; i < AXES; i++)
            is_inside &= at[i] < g.size[i] - corner[i];
        const float y[] = {sum_of(greatest[slot], low[slot], high[slot])};
        if (is_inside)
            any_element::store(address_of(p.of[IMAGE], other, corner, at), p.of[IMAGE].type, y);
    }
}

} // namespace

mulacc_status scatter_maxima(const session &s, const device_pool &pool) {
    problem g = {};
    pool_plan &p = g.plan;
    TRY(plan_pooling(s, pool, IMAGE, false, &p));
    int64_t others = pool.batch * pool.channels / p.planes;
    g.size[PLANES] = p.planes;
    if (p.order == OTHER_POSITIONS_PACKED) {
        for (pool_plan::operand &o : p.of)
            std::swap(o.packed, o.other);
        g.size[PLANES] = static_cast<int>(std::exchange(others, p.planes));
    }
    g.has_planes_first = p.order != POSITIONS_PACKED_OTHER;
    int64_t box[AXES];
    for (int i = 0; i < PLANES; i++)
        box[i] = g.size[i] = static_cast<int>(p.axes[i].in);
    g.positions = g.size[0] * g.size[1] * g.size[2];
    g.width = divisor(g.size[0]);
    g.height = divisor(g.size[1]);

    // A box has the planes that fill a sector of indices, or else as many whole ones as fit. Its
    // longest side is cut until it fits, so that few windows reach several boxes. Small planes stay
    // whole even if SMs are then idle.
    const int64_t most = std::clamp<int64_t>(
        pool.batch * pool.channels * g.positions / (2 * s.on->sm_count), SMALLEST_BOX, LARGEST_BOX);
    box[PLANES] = std::min<int64_t>(
        g.size[PLANES],
        std::max<int64_t>(most / g.positions, g.has_planes_first ? SECTOR_BYTES / 4 : 1));
    const auto slots = [&] { return box[0] * box[1] * box[2] * box[PLANES]; };
    while (slots() > (slots() / box[PLANES] < SMALLEST_BOX ? LARGEST_BOX : most)) {
        const auto i = std::max_element(box, box + PLANES) - box;
        box[i] = div_up(int64_t{g.size[i]}, div_up(int64_t{g.size[i]}, box[i] - div_up(box[i], 8)));
    }
    int64_t blocks = others;
    for (int i = 0; i < AXES; i++) {
        g.box[i] = divisor(box[i]);
        g.boxes[i] = divisor(div_up(int64_t{g.size[i]}, box[i]));
        blocks *= g.boxes[i].by;
    }
    return launch(s, scatter_kernel,
                  {blocks, THREADS, static_cast<int>(slots() * WORDS * sizeof(unsigned))}, g,
                  static_cast<int>(slots()));
}
