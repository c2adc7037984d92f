// Adds the parts of a split convolution or gradient, in an order that depends only on its sizes.
#include "backends/cuda/conv/conv.cuh"

namespace {

constexpr int THREADS = 256, ROWS = 4;
// Teams share the parts until there are this many threads, which fill an H100, or each has so few.
constexpr int WANTED_THREADS = 1 << 16, FEWEST_PARTS = 4, MOST_TEAMS = 32;

// A thread has ROWS rows. Its number has a digit for each axis, in the order of the output's
// memory.
struct reduction {
    device_matrix from;
    int64_t part_stride;
    divisor below[6], size[6];
    int count, parts;
    bool is_vector;
};

template <class V>
__global__ __launch_bounds__(THREADS) void parts_kernel(const __grid_constant__ reduction r,
                                                        const __grid_constant__ epilogue e) {
    __shared__ V shared[ROWS][THREADS];
    const int number = blockIdx.x * blockDim.x + threadIdx.x;
    int digit[6];
    UNROLL
    for (int i = 0; i < 6; i++) {
        int rest = number;
        r.below[i].take(rest);
        digit[i] = r.size[i].take(rest);
    }
    const place at = {ROWS * digit[0], digit[1], {digit[2], digit[3], digit[4], digit[5]}};
    const char *from = r.from.data + offset_of(r.from, at);
    V sum[ROWS] = {};
    await_inputs();
    const auto add_parts = [&](auto read) {
#pragma unroll 4
        for (int part = threadIdx.y; part < r.parts; part += blockDim.y) {
            V v[ROWS];
            read(from + part * r.part_stride, v);
            UNROLL
            for (int i = 0; i < ROWS; i++)
                sum[i] += v[i];
        }
    };
    if (sizeof(V) == 4 && r.is_vector)
        add_parts([](const char *address, V(&v)[ROWS]) {
            const float4 four = *reinterpret_cast<const float4 *>(address);
            v[0] = four.x, v[1] = four.y, v[2] = four.z, v[3] = four.w;
        });
    else
        add_parts([&](const char *address, V(&v)[ROWS]) {
            load_as<V>(address, r.from.row, static_cast<int>(e.m - at.row), v);
        });
    if (blockDim.y > 1) {
        UNROLL
        for (int i = 0; i < ROWS; i++)
            shared[i][threadIdx.y * blockDim.x + threadIdx.x] = sum[i];
        __syncthreads();
        for (int team = 1; team < blockDim.y && !threadIdx.y; team++) {
            UNROLL
            for (int i = 0; i < ROWS; i++)
                sum[i] += shared[i][team * blockDim.x + threadIdx.x];
        }
    }
    if (!threadIdx.y && number < r.count)
        apply_epilogue(e, at, sum);
}

} // namespace

mulacc_status reduce_parts(const session &s, const device_product &p, const int64_t (&size)[6],
                           const device_matrix &from, int parts, int64_t part_stride) {
    device_product turned = p;
    reduction r = {from, part_stride, {}, {}, 1, parts, false};
    int64_t count[6];
    std::copy_n(size, 6, count);
    if (from.column < from.row) {
        for_each_output(turned, [](device_matrix &m) { std::swap(m.row, m.column); });
        std::swap(r.from.row, r.from.column);
        std::swap(count[0], count[1]);
    }
    turned.m = count[0];
    turned.n = count[1];
    r.is_vector = r.from.row == 4 && count[0] % ROWS == 0 &&
                  (from.batch[0] | from.batch[1] | from.batch[2] | from.batch[3]) % 16 == 0;
    count[0] = div_up(count[0], ROWS);
    const device_matrix &out = turned.out.codes;
    const auto stride = [&](int i) {
        return std::abs(i == 0 ? out.row : i == 1 ? out.column : out.batch[i - 2]);
    };
    int order[] = {0, 1, 2, 3, 4, 5};
    std::sort(order, order + 6, [&](int a, int b) { return stride(a) < stride(b); });
    for (const int i : order) {
        r.below[i] = divisor(r.count);
        r.size[i] = divisor(count[i]);
        r.count *= static_cast<int>(count[i]);
    }
    int teams = 1;
    while (teams < MOST_TEAMS && teams * FEWEST_PARTS < parts && r.count < WANTED_THREADS / teams)
        teams *= 2;
    return launch(s, p.accumulator == MULACC_F64 ? parts_kernel<double> : parts_kernel<float>,
                  {div_up<int64_t>(r.count, THREADS / teams), THREADS / teams, 0, 1, teams}, r,
                  epilogue_of(turned, nullptr, s.on->faults));
}
