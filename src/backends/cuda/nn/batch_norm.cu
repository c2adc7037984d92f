// Batch norm, its gradient and its folding: one pass finds each channel's sums, and a second maps
// its elements. batch_norm_plan.cu says how the threads lie.
#include "backends/cuda/nn/batch_norm_channel.cuh"
#include "backends/cuda/nn/batch_norm_plan.cuh"
#include "backends/cuda/nn/cluster.cuh"

namespace {

// Each thread adds up this many rows at a level of a block's tree.
constexpr int FAN_IN = 8;

// Returns where a channel's sums lie among those of a block's rows. A gap after those of each pack
// keeps the threads that store them on different banks.
__host__ __device__ int place_of_sums(const batch_norm_plan &p, int channel, int sums) {
    return channel * sums + (p.packs_channels ? channel / BATCH_NORM_PACK : 0);
}

// Leaves the sums of a matrix's columns in its first row. All the block's threads call it.
DEVICE void add_rows(double *matrix, int rows, int columns) {
    __syncthreads();
    while (rows > 1) {
        const int all = rows * columns, left = (rows = div_up(rows, FAN_IN)) * columns;
        for (int i = static_cast<int>(threadIdx.x); i < left; i += static_cast<int>(blockDim.x)) {
            matrix[i] = [&] {
                double term[FAN_IN];
                UNROLL
                for (int k = 0; k < FAN_IN; k++)
                    term[k] = i + k * left < all ? matrix[i + k * left] : 0;
                UNROLL
                for (int k = FAN_IN - 1; k; k--)
                    term[(k - 1) / 2] += term[k];
                return term[0];
            }();
        }
        __syncthreads();
    }
}

template <class Pack, bool BACKWARD> struct worker {
    static constexpr int N = Pack::N, BATCH = batch_for(Pack::BYTES, N, BACKWARD),
                         SUMS = BACKWARD ? int{BACKWARD_SUMS} : FORWARD_SUMS;

    const batch_norm_plan &p;
    int lane, count;
    int done;           // the packs before the present batch
    char *at[AT_Y + 1]; // the batch's first pack
    Pack x[BATCH], dy[BATCH];

    // Returns the channel, within the tile, of element `j` of this thread's packs.
    DEVICE int channel_of(int j) const { return p.packs_channels ? lane * N + j : lane; }

    DEVICE void move(int packs) {
        done += packs;
        UNROLL
        for (int slot = AT_OUT; slot <= AT_Y; slot++)
            at[slot] += packs * p.step[slot];
    }

    DEVICE void load(bool with_x) {
        const char *from[] = {at[AT_X], at[AT_Y]};
        UNROLL
        for (int i = 0; i < BATCH; i++, from[0] += p.step[AT_X], from[1] += p.step[AT_Y]) {
            if (i < count - done && (!BACKWARD || with_x))
                x[i].load(from[0], p.b.type[AT_X]);
            if (i < count - done && BACKWARD)
                dy[i].load(from[1], p.b.type[AT_Y]);
        }
    }

    // For the slow paths: where element `j` of this thread's pack `i` lies, and its value.
    DEVICE char *element(int slot, int i, int j) const {
        return at[slot] + (i - done) * p.step[slot] + j * (Pack::BYTES / N);
    }
    DEVICE float value(int slot, int i, int j) const {
        any_element raw = {};
        if (BACKWARD || slot == AT_X)
            raw.load(element(slot, i, j), p.b.type[slot]);
        return raw.at(0, p.b.type[slot]);
    }

    // Writes this thread's sums for each of its channels. The first batch has been loaded, and the
    // last is left in the registers.
    //
    // A thread adds up differences from its own first element in f32. However far that lies from
    // the mean, it is one of the thread's few elements, so little can cancel.
    DEVICE void add_up(const float *origins, double (*result)[SUMS]) {
        // Squares below this have lost bits, which matters only if eps is as small.
        constexpr float TINY = 0x1p-60F;
        const device_batch_norm &b = p.b;
        float own[N][BACKWARD_SUMS] = {}, center[N];
        UNROLL
        for (int j = 0; j < N; j++)
            center[j] = p.packs_channels ? x[0].at(j, b.type[AT_X]) : x[0].at(0, b.type[AT_X]);
        for (;; move(BATCH), load(true)) {
            UNROLL
            for (int i = 0; i < BATCH; i++) {
                if (i >= count - done)
                    continue;
                UNROLL
                for (int j = 0; j < N; j++) {
                    const float d = x[i].at(j, b.type[AT_X]) - center[j];
                    own[j][SUM_OF_X] += d;
                    own[j][SUM_OF_SQUARES] = fmaf(d, d, own[j][SUM_OF_SQUARES]);
                    if constexpr (BACKWARD) {
                        const float g = dy[i].at(j, b.type[AT_Y]);
                        own[j][SUM_OF_DY] += g;
                        own[j][SUM_OF_PRODUCTS] = fmaf(d, g, own[j][SUM_OF_PRODUCTS]);
                    }
                }
            }
            if (done + BATCH >= count)
                break;
        }
        const int channels = p.packs_channels ? N : 1, each = p.packs_channels ? 1 : N;
        if (!p.packs_channels) {
            UNROLL
            for (int i = SUMS; i < N * SUMS; i++)
                own[0][i % SUMS] += own[i / SUMS][i % SUMS];
        }
        __syncthreads(); // for the origins
        const double terms = count * each;
        unsigned unsafe = 0;
        UNROLL
        for (int j = 0; j < N; j++) {
            if (j >= channels)
                continue;
            const float *const s = own[j];
            const double apart = count ? double{center[j]} - origins[channel_of(j)] : 0;
            const double moved = fma(terms, apart, double{s[SUM_OF_X]});
            result[j][SUM_OF_X] = moved;
            result[j][SUM_OF_SQUARES] = fma(apart, moved + s[SUM_OF_X], double{s[SUM_OF_SQUARES]});
            if constexpr (BACKWARD) {
                result[j][SUM_OF_DY] = s[SUM_OF_DY];
                result[j][SUM_OF_PRODUCTS] =
                    fma(apart, double{s[SUM_OF_DY]}, double{s[SUM_OF_PRODUCTS]});
            }
            if (!isfinite(s[SUM_OF_SQUARES] + s[SUM_OF_DY] + s[SUM_OF_PRODUCTS]) ||
                (s[SUM_OF_SQUARES] < TINY && static_cast<float>(b.eps) < TINY))
                unsafe |= 1U << j;
        }
        for (; unsafe; unsafe &= unsafe - 1) {
            const int j = __ffs(static_cast<int>(unsafe)) - 1;
            double sum[BACKWARD_SUMS] = {};
            ROLLED
            for (int i = 0; i < count * each; i++) {
                const int pack = p.packs_channels ? i : i / N, place = p.packs_channels ? j : i % N;
                const double d = double{value(AT_X, pack, place)} - origins[channel_of(j)],
                             g = value(AT_Y, pack, place);
                sum[SUM_OF_X] += d;
                sum[SUM_OF_SQUARES] += d * d;
                sum[SUM_OF_DY] += g;
                sum[SUM_OF_PRODUCTS] += d * g;
            }
            UNROLL
            for (int k = 0; k < SUMS; k++)
                result[j][k] = sum[k];
        }
    }

    // It starts from the last batch, which has been loaded, as the cache holds the latest reads.
    DEVICE void map(const affine<float> *of_tile) {
        const device_batch_norm &b = p.b;
        affine<float> own[N];
        UNROLL
        for (int j = 0; j < N; j++)
            own[j] = of_tile[channel_of(j)];
        for (;; move(-BATCH), load(b.training)) {
            float y[BATCH * N];
            UNROLL
            for (int i = 0; i < BATCH * N; i++)
                y[i] =
                    own[i % N].template of<BACKWARD>(x[i / N].at(i % N, b.type[AT_X]),
                                                     dy[i / N].at(i % N, b.type[AT_Y]), b.training);
            char *to = at[AT_OUT];
            store_packs<N>(y, type_for<typename Pack::element>(b.type[AT_OUT]), count - done,
                           [&](int i) { return to + i * p.step[AT_OUT]; });
            if (done == 0)
                break;
        }
    }

    // The same for a tile in which some channel needs f64. The others keep their bits.
    DEVICE void map_carefully(const affine<float> *quick, const affine<double> *exact) const {
        ROLLED
        for (int i = 0; i < count * N; i++) {
            const int pack = i / N, j = i % N, channel = channel_of(j);
            const float v = value(AT_X, pack, j), g = value(AT_Y, pack, j);
            const float y[] = {
                needs_f64(exact[channel])
                    ? static_cast<float>(exact[channel].of<BACKWARD>(v, g, p.b.training))
                    : quick[channel].of<BACKWARD>(v, g, p.b.training)};
            any_element::store(element(AT_OUT, pack, j), p.b.type[AT_OUT], y);
        }
    }
};

// A kernel without FINDS_SUMS makes only the second pass.
template <class Pack, bool BACKWARD, bool FINDS_SUMS>
__global__ __launch_bounds__(LARGEST_BLOCK,
                             1) void batch_norm_kernel(const __grid_constant__ batch_norm_plan p) {
    using own_worker = worker<Pack, BACKWARD>;
    constexpr int SUMS = own_worker::SUMS;
    // It is [row][channel][sum], and the first row becomes the block's.
    extern __shared__ __align__(16) double of_rows[];
    __shared__ float origins[LARGEST_TILE];
    __shared__ channel_inputs inputs[LARGEST_TILE];
    __shared__ affine<double> exact[LARGEST_TILE];
    __shared__ affine<float> quick[LARGEST_TILE];
    const device_batch_norm &b = p.b;
    const bool is_cluster = FINDS_SUMS && p.is_cluster;

    // A second launch goes backwards, as the cache holds what the first read last.
    int number = static_cast<int>(!FINDS_SUMS && p.sums ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    const int inner = p.by_inner.take(number), tile = p.is_cluster ? number : inner,
              part = p.is_cluster ? inner : number;
    const int thread = static_cast<int>(threadIdx.x), first_channel = tile * p.tile,
              channels = min(p.tile, b.channels - first_channel);
    own_worker t = {p, thread & ((1 << p.lane_shift) - 1), 0, 0, {}, {}, {}};
    const int rows = static_cast<int>(blockDim.x) >> p.lane_shift;
    const uint32_t row = static_cast<uint32_t>(part) * rows + (thread >> p.lane_shift);
    const offsets first = p.firsts.at(static_cast<int>(row));
    if (row < static_cast<uint32_t>(p.firsts.given.count) && t.channel_of(0) < channels)
        t.count = p.each - (static_cast<int>(first.of[AT_PLACE]) >= p.full);
    UNROLL
    for (int slot = AT_OUT; slot <= AT_Y; slot++)
        t.at[slot] = b.data[slot] + first.of[slot] +
                     (first_channel + t.channel_of(0)) * b.channel_stride[slot];
    if (!FINDS_SUMS)
        t.move(max(t.count - 1, 0) / own_worker::BATCH * own_worker::BATCH);

    // Each of the block's first threads finishes one of the tile's channels.
    const int channel = first_channel + thread;
    const bool finishes = thread < channels;
    channel_inputs kept = {}; // A first pass has no registers to spare for them.
    await_inputs();
    t.load(FINDS_SUMS || b.training);
    if (finishes) {
        channel_inputs in = {};
        any_element origin = {};
        const mulacc_type type = !b.training  ? b.vector[CHANNEL_MEAN].type
                                 : FINDS_SUMS ? b.type[AT_X]
                                              : MULACC_F32;
        if (b.training && b.positions.count)
            origin.load(FINDS_SUMS ? b.data[AT_X] + channel * b.channel_stride[AT_X]
                                   : reinterpret_cast<const char *>(p.origins + channel),
                        type);
        in.load(b, channel);
        (FINDS_SUMS ? inputs[thread] : kept) = in;
        origins[thread] = (b.training ? origin : in.raw[CHANNEL_MEAN]).at(0, type);
    }

    if constexpr (FINDS_SUMS) {
        double *const own =
            of_rows + place_of_sums(p, thread * (p.packs_channels ? Pack::N : 1), SUMS);
        t.add_up(origins, reinterpret_cast<double(*)[SUMS]>(own));
        add_rows(of_rows, rows, place_of_sums(p, p.tile, SUMS));
        if (p.sums) {
            for (int i = thread; i < channels * SUMS; i += static_cast<int>(blockDim.x))
                p.sums[(int64_t{first_channel + i / SUMS} * p.parts + part) * SUMS + i % SUMS] =
                    of_rows[place_of_sums(p, i / SUMS, SUMS) + i % SUMS];
            if (finishes && part == 0)
                p.origins[channel] = origins[thread];
            return;
        }
        if (is_cluster) {
            arrive_in_cluster();
            await_cluster();
        }
    }

    bool is_extreme = false;
    if (finishes) {
        double sum[SUMS] = {};
        const double *const of_block = of_rows + place_of_sums(p, thread, SUMS);
        _Pragma("unroll 4") for (int i = 0; i < p.stored_parts; i++) {
            const double *const from = !FINDS_SUMS
                                           ? p.sums + (int64_t{channel} * p.stored_parts + i) * SUMS
                                       : is_cluster ? in_block(of_block, i)
                                                    : of_block;
            UNROLL
            for (int k = 0; k < SUMS; k++)
                sum[k] += from[k];
        }
        const affine<double> map =
            finish_channel(b, channel, FINDS_SUMS ? inputs[thread] : kept, origins[thread], sum,
                           p.share, p.unbias, part == 0);
        exact[thread] = map;
        quick[thread] = rounded(map);
        is_extreme = needs_f64(map);
    }
    if (is_cluster)
        leave_cluster();
    if (__syncthreads_or(is_extreme))
        t.map_carefully(quick, exact);
    else
        t.map(quick);
    if (is_cluster)
        await_cluster();
}

constexpr int JOINING_THREADS = 128;

// A block adds up each channel's parts. Thread i has only sum number i % `sums`.
__global__ void join_kernel(const double *of_parts, int parts, int sums, double *total) {
    __shared__ double of_threads[JOINING_THREADS];
    const int thread = static_cast<int>(threadIdx.x);
    of_parts += int64_t{blockIdx.x} * parts * sums;
    double sum = 0;
    await_inputs();
    for (int i = thread; i < parts * sums; i += FAN_IN * JOINING_THREADS) {
        double term[FAN_IN];
        UNROLL
        for (int k = 0; k < FAN_IN; k++)
            term[k] =
                i + k * JOINING_THREADS < parts * sums ? of_parts[i + k * JOINING_THREADS] : 0;
        UNROLL
        for (const double value : term)
            sum += value;
    }
    of_threads[thread] = sum;
    add_rows(of_threads, JOINING_THREADS / sums, sums);
    if (thread < sums)
        total[int64_t{blockIdx.x} * sums + thread] = of_threads[thread];
}

template <bool FINDS_SUMS> mulacc_status run_pass(const session &s, const batch_norm_plan &p) {
    const auto pick = [&](auto raw) {
        return p.b.task == BATCH_NORM_BACKWARD
                   ? batch_norm_kernel<decltype(raw), true, FINDS_SUMS>
                   : batch_norm_kernel<decltype(raw), false, FINDS_SUMS>;
    };
    const int records = FINDS_SUMS ? (p.threads >> p.lane_shift) * p.tile : 0;
    return launch(
        s,
        for_raw_pack<BATCH_NORM_PACK>(p.b.type[AT_X], has_mixed_types(p.b, AT_Y + 1), p.pack, pick),
        {int64_t{p.tiles} * p.parts, p.threads,
         place_of_sums(p, records, sums_for(p.b)) * static_cast<int>(sizeof(double)),
         p.is_cluster ? p.parts : 1},
        p);
}

// Up to this many parts, each block of the second launch joins them itself.
constexpr int FEW_PARTS = 8;

} // namespace

mulacc_status run_batch_norm(session &s, const device_batch_norm &b, mulacc_choice *) {
    batch_norm_plan p;
    if (b.channels > 1 << 30)
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "on the cuda back end, a batch norm has at most 2^30 channels");
    if (!b.training && b.task != BATCH_NORM_BACKWARD)
        return run_pass<false>(s, plan_one_pass(s, b, false));
    if (plan_both_passes(s, b, &p))
        return run_pass<true>(s, p);
    p = plan_one_pass(s, b, true);
    const int64_t totals = int64_t{b.channels} * sums_for(b);
    char *scratch;
    TRY(s.borrow_new(totals * (p.parts + 1) * sizeof(double) + b.channels * sizeof(float),
                     &scratch));
    double *const total = reinterpret_cast<double *>(scratch);
    p.sums = total + totals;
    p.origins = reinterpret_cast<float *>(p.sums + totals * p.parts);
    TRY(run_pass<true>(s, p));
    p.stored_parts = p.parts;
    if (p.parts > FEW_PARTS) {
        TRY(launch(s, join_kernel, {b.channels, JOINING_THREADS}, p.sums, p.parts, sums_for(b),
                   total));
        p.sums = total;
        p.stored_parts = 1;
    }
    return run_pass<false>(s, p);
}
