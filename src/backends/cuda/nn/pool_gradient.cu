// The gradients of pooling. Each element of dx gathers from the windows that cover it, in order, so
// there are no atomics and nothing to clear first.
#include "backends/cuda/nn/pool.cuh"

namespace {

// The windows along a row that a thread loads before it uses one.
constexpr int BATCH = 2;

// From this many windows over an element, scattering a maximum's gradient is the faster, on an
// H200.
constexpr int FEWEST_SCATTERED_TERMS = 100;

// V is the type of the sums.
template <class V, class Planes, bool MAXIMUM>
__global__
__launch_bounds__(POOL_THREADS) void pool_gradient_kernel(const __grid_constant__ pool_plan p) {
    constexpr int N = Planes::N, ROWS = GRADIENT_ROWS;
    const pool_plan::operand &dx = p.of[IMAGE], &dy = p.of[POOLED], &indices = p.of[INDICES];
    const pool_plan::axis *const a = p.axes;
    const uint32_t number = blockIdx.x * POOL_THREADS + threadIdx.x;
    await_inputs();
    if (number >= static_cast<uint32_t>(p.count))
        return;
    pool_place place(p, static_cast<int>(number));
    place.position[1] *= p.rows;
    const int rows =
        static_cast<int>(min(a[1].in - place.position[1], static_cast<uint32_t>(p.rows)));

    // The outputs whose windows span these positions. With a dilation, not all have a tap there.
    uint32_t first[3], end[3];
    UNROLL
    for (int i = 0; i < 3; i++) {
        const uint32_t padded = place.position[i] + a[i].before;
        int last = static_cast<int>(padded) + (i == 1 ? rows - 1 : 0),
            ended = static_cast<int>(padded - a[i].extent);
        a[i].by_stride.take(last);
        a[i].by_stride.take(ended);
        first[i] = padded < a[i].extent ? 0 : ended + 1;
        end[i] = min(static_cast<uint32_t>(last) + 1, a[i].out);
    }
    const uint32_t own =
        (place.position[2] * a[1].in + place.position[1]) * a[0].in + place.position[0];
    const char *const of_dy = place.in<Planes>(dy, {}), *const of_indices =
                                                            place.in<Planes>(indices, {});
    V sum[ROWS][N] = {};
    ROLLED
    for (uint32_t d = first[2]; d < end[2]; d++) {
        ROLLED
        for (uint32_t h = first[1]; h < end[1]; h++) {
            const uint32_t into =
                place.position[1] + a[1].before - h * a[1].stride; // of the window
            const float height =
                static_cast<float>(averaged(p, a[2], d)) * static_cast<float>(averaged(p, a[1], h));
            ROLLED
            for (uint32_t w = first[0]; w < end[0]; w += BATCH) {
                const auto offset = [&](const pool_plan::operand &o, int i) {
                    return Planes::along(o, 2, d) + Planes::along(o, 1, h) +
                           Planes::along(o, 0, w + i);
                };
                Planes values[BATCH];
                typename Planes::indices chosen[BATCH];
                UNROLL
                for (int i = 0; i < BATCH; i++) {
                    if (i && w + i >= end[0])
                        continue;
                    values[i].load(of_dy + offset(dy, i), dy);
                    if (MAXIMUM)
                        chosen[i].load(of_indices + offset(indices, i), indices);
                }
                UNROLL
                for (int i = 0; i < BATCH; i++) {
                    if (i && w + i >= end[0])
                        continue;
                    const float share =
                        fast_reciprocal(height * static_cast<float>(averaged(p, a[0], w + i)));
                    V term[N];
                    UNROLL
                    for (int j = 0; j < N; j++)
                        term[j] = values[i].at(j, dy);
                    UNROLL
                    for (int r = 0; r < ROWS; r++) {
                        if ((N == 1 && r >= p.rows) || into + r >= a[1].extent)
                            continue;
                        UNROLL
                        for (int j = 0; j < N; j++) {
                            if (!MAXIMUM)
                                sum[r][j] = fma(term[j], V{share}, sum[r][j]);
                            else if (__float_as_uint(chosen[i].at(j, indices)) == own + r * a[0].in)
                                sum[r][j] += term[j];
                        }
                    }
                }
            }
        }
    }
    char *const to = place.in<Planes>(dx, place.position);
    float y[ROWS * N];
    UNROLL
    for (int i = 0; i < ROWS * N; i++)
        y[i] = static_cast<float>(sum[i / N][i % N]);
    constexpr int PACKS = N / Planes::PACK;
    store_packs<Planes::PACK>(y, dx.type, rows * PACKS, [&](int i) {
        return to + i % PACKS * dx.packed + Planes::along(dx, 1, i / PACKS);
    });
}

} // namespace

mulacc_status run_pool_gradient(session &s, const device_pool &pool, mulacc_choice *) {
    double terms = 1;
    for (const auto &a : pool.axis)
        terms *= static_cast<double>(
            std::min({a.out, a.window, div_up((a.window - 1) * a.dilation + 1, a.stride)}));
    if (pool.kind == MULACC_POOL_MAX && terms >= FEWEST_SCATTERED_TERMS &&
        terms <= MOST_SCATTERED_TERMS)
        return scatter_maxima(s, pool);
    const bool is_long = terms > MOST_F32_TERMS;
    pool_plan p;
    TRY(plan_pooling(s, pool, IMAGE, !is_long, &p));
    const auto pick = [&](auto planes, auto sum) {
        return p.kind == MULACC_POOL_MAX
                   ? pool_gradient_kernel<decltype(sum), decltype(planes), true>
                   : pool_gradient_kernel<decltype(sum), decltype(planes), false>;
    };
    const auto kernel = is_long ? pick(of_planes<any_float, 1, false>{}, double{})
                                : for_planes<false>(p, pool.out.codes.type, [&](auto planes) {
                                      return pick(planes, float{});
                                  });
    return launch(s, kernel, {div_up(p.count, POOL_THREADS), POOL_THREADS}, p);
}
