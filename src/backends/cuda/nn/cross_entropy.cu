// Cross-entropy. One pass over a row finds its greatest score and its sum of exponentials together,
// and a second, which the registers or the cache serve, writes the gradient.
//
// The label's own term is left out of the sum. Where it is near 1 it would round away the other
// terms, which are then all of the loss and of its gradient.
#include "backends/cuda/nn/cluster.cuh"
#include "backends/cuda/nn/quick_math.cuh"
#include "backends/cuda/nn/raw.cuh"
#include "nn/norm/device.h"

namespace {

constexpr int LARGEST_BLOCK = 512;

// The packs that a thread has in flight.
constexpr int batch_for(int pack) { return pack == 1 ? 8 : 4; }

// A team of threads takes a row. Its threads are `spacing` apart in their block, which is 1 unless
// rows are nearer each other in memory than a row's classes are. A team may fill a cluster.
struct problem {
    device_cross_entropy e;
    loops rows;
    int size_shift, spacing_shift, cluster_shift; // The size is that within one block.
    int *faults;
};

// Stands for the sum of some exponentials, which is `sum` times exp(greatest).
struct exp_sum {
    float greatest, sum;

    DEVICE exp_sum operator+(exp_sum other) const {
        const float both = fmaxf(greatest, other.greatest);
        return {both, __fmul_rn(sum, quick_exp(greatest - both)) +
                          __fmul_rn(other.sum, quick_exp(other.greatest - both))};
    }
};

// Gives each of a team's threads the same total. Every thread of the cluster must call it, and
// await the cluster before it ends.
DEVICE exp_sum total_of(const problem &p, exp_sum own) {
    __shared__ exp_sum of_warps[LARGEST_BLOCK], of_block;
    const int spacing = 1 << p.spacing_shift, span = spacing << p.size_shift;
    const auto shuffle = [&](int end) {
        ROLLED
        for (int apart = spacing; apart < min(end, 32); apart *= 2)
            own = own + exp_sum{__shfl_xor_sync(~0U, own.greatest, apart),
                                __shfl_xor_sync(~0U, own.sum, apart)};
    };
    shuffle(span);
    if (span <= 32)
        return own;
    const int lane = threadIdx.x % 32, warps = span / 32;
    if (lane < spacing)
        of_warps[threadIdx.x / 32 * spacing + lane] = own;
    __syncthreads();
    const exp_sum *const first = of_warps + (threadIdx.x & -span) / 32 * spacing + lane % spacing;
    int warp = lane >> p.spacing_shift & (warps - 1);
    own = first[warp * spacing];
    while ((warp += 32 >> p.spacing_shift) < warps)
        own = own + first[warp * spacing];
    shuffle(warps * spacing);
    if (p.cluster_shift) {
        if (threadIdx.x == 0)
            of_block = own;
        arrive_in_cluster();
        await_cluster();
        own = *in_block(&of_block, lane & ((1 << p.cluster_shift) - 1));
        shuffle(1 << p.cluster_shift);
        leave_cluster();
    }
    return own;
}

// A row need not start or end on a pack's boundary. Each element before its first whole pack, and
// after its last, is the `edge` of one thread.
template <class Pack>
__global__ __launch_bounds__(LARGEST_BLOCK,
                             2) void cross_entropy_kernel(const __grid_constant__ problem p) {
    constexpr int N = Pack::N, BATCH = batch_for(N);
    const device_cross_entropy &e = p.e;
    const mulacc_type type = type_for<typename Pack::element>(e.type[AT_X]);
    const uint32_t team =
        p.spacing_shift ? threadIdx.x & ((1 << p.spacing_shift) - 1) : threadIdx.x >> p.size_shift;
    const uint32_t row = (blockIdx.x >> p.cluster_shift) * (blockDim.x >> p.size_shift) + team;
    const uint32_t size = 1U << (p.size_shift + p.cluster_shift);
    const uint32_t rank = (threadIdx.x >> p.spacing_shift & ((1 << p.size_shift) - 1)) |
                          (blockIdx.x << p.size_shift & (size - 1));
    const bool has_row = row < static_cast<uint32_t>(e.rows.count);
    const offsets at = p.rows.at(has_row ? static_cast<int>(row) : 0);
    const char *const x = e.data[AT_X] + at.of[AT_X];
    const int64_t step = N == 1 ? e.class_stride[AT_X] : Pack::BYTES / N;
    const uint32_t classes = has_row ? e.classes : 0;
    const uint32_t head =
        N == 1
            ? 0
            : min(classes, -static_cast<uint32_t>(reinterpret_cast<uintptr_t>(x)) % 16 / (16 / N));
    const uint32_t packs = (classes - head) / N,
                   edge = rank + (min(rank, head) == head ? packs * N : 0);
    const bool has_edge = N > 1 && edge < classes;

    Pack batch[BATCH] = {};
    const auto load = [&](uint32_t first) {
        UNROLL
        for (int i = 0; i < BATCH; i++)
            if (first + i * size < packs)
                batch[i].load(x + (head + (first + i * size) * N) * step, type);
    };
    await_inputs();
    const int64_t given = load_index(e.data[AT_INDEX] + at.of[AT_INDEX], e.type[AT_INDEX]);
    raw_pack<typename Pack::element, 1> of_edge = {}, of_label;
    if (has_edge)
        of_edge.load(x + edge * step, type);
    load(rank);
    const bool is_valid = given >= 0 && given < e.classes;
    const uint32_t label = is_valid ? static_cast<uint32_t>(given) : 0;
    of_label.load(x + label * step, type);

    const float at_edge = has_edge && edge != label ? of_edge.at(0, type) : -INFINITY;
    float greatest = fmaxf(at_edge, -FLT_MAX);
    double sum = quick_exp(at_edge - greatest);
    uint32_t first = rank;
    for (;; load(first += BATCH * size)) {
        float v[BATCH][N];
        const float before = greatest;
        UNROLL
        for (int i = 0; i < BATCH; i++) {
            const uint32_t pack = first + i * size, place = label - head - pack * N;
            UNROLL
            for (int j = 0; j < N; j++)
                v[i][j] = batch[i].at(j, type);
            if (pack >= packs || place < N) {
                UNROLL
                for (int j = 0; j < N; j++)
                    v[i][j] = pack >= packs || place == j ? -INFINITY : v[i][j];
            }
            UNROLL
            for (int j = 0; j < N; j++)
                greatest = fmaxf(greatest, v[i][j]);
        }
        float chain[4] = {};
        UNROLL
        for (int i = 0; i < BATCH * N; i++)
            chain[i % 4] += quick_exp(v[i / N][i % N] - greatest);
        sum = fma(sum, double{quick_exp(before - greatest)},
                  double{(chain[0] + chain[1]) + (chain[2] + chain[3])});
        if (first + BATCH * size >= packs)
            break;
    }
    // The label's score joins before the team does, so no thread has yet written over it.
    // A bad label makes its row NaN, for those who never ask for the fault.
    const float score = is_valid ? of_label.at(0, type) : NAN;
    const exp_sum others = total_of(p, exp_sum{greatest, static_cast<float>(sum)} +
                                           exp_sum{fmaxf(score, -FLT_MAX), 0});
    const float own = quick_exp(score - others.greatest);
    if (has_row && rank == 0) {
        const float loss[] = {others.greatest - score + log1pf(others.sum + (own - 1))};
        any_element::store(e.data[AT_Y] + at.of[AT_Y], e.type[AT_Y], loss);
        if (!is_valid)
            p.faults[BAD_INDEX] = 1;
    }

    if (e.data[AT_OUT]) {
        char *const dx = e.data[AT_OUT] + at.of[AT_OUT];
        const int64_t out_step = N == 1 ? e.class_stride[AT_OUT] : step;
        const float factor = e.scale / (others.sum + own), at_label = -others.sum * factor;
        if (has_edge) {
            const float y[] = {edge == label ? at_label
                                             : quick_exp(at_edge - others.greatest) * factor};
            any_element::store(dx + edge * out_step, type, y);
        }
        // The last batch is still in registers, and the ones before it are the likeliest in a
        // cache.
        for (;; load(first -= BATCH * size)) {
            UNROLL
            for (int i = 0; i < BATCH; i++) {
                const uint32_t pack = first + i * size, place = label - head - pack * N;
                float y[N];
                UNROLL
                for (int j = 0; j < N; j++)
                    y[j] = quick_exp(batch[i].at(j, type) - others.greatest) * factor;
                if (place < N) {
                    UNROLL
                    for (int j = 0; j < N; j++)
                        y[j] = place == j ? at_label : y[j];
                }
                if (pack < packs)
                    Pack::store(dx + (head + pack * N) * out_step, e.type[AT_OUT], y);
            }
            if (first == rank)
                break;
        }
    }
    if (p.cluster_shift)
        await_cluster();
}

// A row's edges need a team of this many threads, which a row of this many classes keeps busy.
constexpr int TEAM_FOR_EDGES = 16, CLASSES_FOR_EDGES = 128;

// Returns the elements of a pack, and says whether rows may have edges.
int pack_of(const device_cross_entropy &e, bool *has_edges) {
    const mulacc_type type = e.type[AT_X];
    const auto address = [&](int slot) { return reinterpret_cast<uintptr_t>(e.data[slot]); };
    bool fits = !e.reproducible && e.class_stride[AT_X] == bytes_of(type);
    if (e.data[AT_OUT]) {
        fits &= e.type[AT_OUT] == type && e.class_stride[AT_OUT] == bytes_of(type) &&
                (address(AT_OUT) - address(AT_X)) % 16 == 0;
        for (int axis = 0; axis < e.rows.rank; axis++)
            fits &= (e.rows.stride[axis][AT_OUT] - e.rows.stride[axis][AT_X]) % 16 == 0;
    }
    const int pack = full_pack(type);
    *has_edges =
        e.classes % pack || address(AT_X) % 16 || !keeps_alignment(e.rows, 0, AT_X, type, pack);
    fits &= !*has_edges || e.classes >= CLASSES_FOR_EDGES;
    *has_edges &= fits;
    return fits ? pack : 1;
}

// The rest were fitted on an H200, with bench/gpu/training.py.

// A block of short rows has this many threads, and a row too long for a large block has that many
// in each block of its cluster.
constexpr int SMALL_BLOCK = 128, CLUSTERED_BLOCK = 256;

// An SM holds this many of the kernel's threads.
constexpr int RESIDENT_THREADS = 1024;

// A thread takes about this many batches, which repay its joining the team. With a gradient it
// takes fewer, so that fewer rows are under way and the cache still has them for the second pass.
constexpr int BATCHES_FOR_LOSS = 16, BATCHES_FOR_GRADIENT = 3;

// The loads, and the stores, of this many threads fill sectors.
constexpr int TEAM_FOR_LOADS = 2, TEAM_FOR_STORES = 8;

// Sets the shifts, and returns the threads of a block. Under `reproducible`, the order of the
// additions depends on the number of classes alone.
int lay_out_teams(const session &s, int pack, bool has_edges, problem &p) {
    const device_cross_entropy &e = p.e;
    const int64_t batches = div_up(int64_t{e.classes}, pack * batch_for(pack));
    const int64_t to_fill = div_up(int64_t{RESIDENT_THREADS} * s.on->sm_count / 2, e.rows.count);
    const int64_t wanted =
        std::max(div_up(batches, e.data[AT_OUT] ? BATCHES_FOR_GRADIENT : BATCHES_FOR_LOSS),
                 std::min(batches, to_fill));
    const int64_t apart = std::abs(e.rows.stride[0][AT_X]);
    if (e.reproducible) {
        p.size_shift = shift_for(batches, LARGEST_BLOCK);
    } else if (apart && apart < std::abs(e.class_stride[AT_X])) {
        const int spacing_shift = shift_for(e.rows.size[0], 32);
        p.size_shift = shift_for(wanted, LARGEST_BLOCK >> spacing_shift);
        if (p.size_shift) {
            p.spacing_shift = std::max(spacing_shift, 5 - p.size_shift);
            return 1 << (p.spacing_shift + p.size_shift);
        }
    } else {
        const int64_t least =
            has_edges
                ? TEAM_FOR_EDGES
                : std::min<int64_t>(batches, e.data[AT_OUT] ? TEAM_FOR_STORES : TEAM_FOR_LOADS);
        const int64_t size = std::max(wanted, least), cluster = largest_cluster(s);
        const bool is_split = size > LARGEST_BLOCK && cluster > 1;
        p.size_shift = shift_for(
            size, is_split && to_fill < cluster * LARGEST_BLOCK ? CLUSTERED_BLOCK : LARGEST_BLOCK);
        p.cluster_shift = is_split ? shift_for(div_up(size, 1 << p.size_shift), cluster) : 0;
    }
    return std::max(SMALL_BLOCK, 1 << p.size_shift);
}

} // namespace

mulacc_status run_cross_entropy(session &s, const device_cross_entropy &e, mulacc_choice *) {
    problem p = {e, loops(e.rows), 0, 0, 0, s.on->faults};
    bool has_edges;
    const int pack = pack_of(e, &has_edges), threads = lay_out_teams(s, pack, has_edges, p);
    const int64_t blocks = div_up(int64_t{e.rows.count}, threads >> p.size_shift)
                           << p.cluster_shift;
    return launch(s,
                  for_raw_pack(e.type[AT_X], has_mixed_types(e, AT_X + 1), pack,
                               [](auto raw) { return cross_entropy_kernel<decltype(raw)>; }),
                  {blocks, threads, 0, 1 << p.cluster_shift}, p);
}
