// Plans a grouped product, and has the kernels on either side of its multiplication: those that
// list the bands, gather the rows of A, and take the results to their rows.
#include "backends/cuda/gemm/grouped.cuh"

#include "backends/cuda/epilogue/gated.cuh"

namespace {

// The kernels count rows and tiles in 32 bits, with room for padding.
constexpr int64_t SIZE_LIMIT = 1 << 29;

constexpr int LISTING_THREADS = 512, COPYING_WARPS = 8;

// A kernel's parameters hold 4 KiB.
struct some_experts {
    static constexpr int COUNT = 160;
    device_expert offset[COUNT];
};

__global__ void note_kernel(const __grid_constant__ some_experts some, device_expert *to) {
    await_inputs();
    to[threadIdx.x] = some.offset[threadIdx.x];
}

struct listing {
    band_list list;
    device_matrix counts;
    const device_expert *offsets;
    device_expert step;
    int experts, rows, *faults;
};

// Returns the sum of the values of the threads up to this one. `totals` has a word for each warp.
DEVICE int64_t running_sum(int64_t value, int64_t *totals) {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    UNROLL
    for (int apart = 1; apart < 32; apart *= 2)
        if (const int64_t below = __shfl_up_sync(~0U, value, apart); lane >= apart)
            value += below;
    if (lane == 31)
        totals[warp] = value;
    __syncthreads();
    for (int i = 0; i < warp; i++)
        value += totals[i];
    return value;
}

// A thread takes an expert, and then a band. If the counts are bad, there are no bands.
__global__ __launch_bounds__(LISTING_THREADS) void list_kernel(const __grid_constant__ listing p) {
    __shared__ int64_t totals[2][LISTING_THREADS / 32];
    __shared__ int row_end[LISTING_THREADS], band_end[LISTING_THREADS];
    const int thread = static_cast<int>(threadIdx.x), height = p.list.height;
    int rows = 0, bands = 0;
    bool is_bad = false;
    await_inputs();
    ROLLED
    for (int first = 0; first < p.experts; first += LISTING_THREADS) {
        const int64_t given =
            first + thread < p.experts
                ? load_index(p.counts.data + (first + thread) * p.counts.row, p.counts.type)
                : 0;
        const int count = given < 0 || given > p.rows ? p.rows + 1 : static_cast<int>(given);
        const int64_t end = rows + running_sum(count, totals[0]);
        row_end[thread] = static_cast<int>(end);
        band_end[thread] = bands + static_cast<int>(running_sum(div_up(count, height), totals[1]));
        if ((is_bad = __syncthreads_or(end > p.rows)))
            break;
        for (int number = bands + thread; number < band_end[LISTING_THREADS - 1];
             number += LISTING_THREADS) {
            int own = 0;
            UNROLL
            for (int step = LISTING_THREADS / 2; step; step /= 2)
                own += band_end[own + step - 1] <= number ? step : 0;
            const int start = own ? row_end[own - 1] + (number - band_end[own - 1]) * height
                                  : rows + (number - bands) * height,
                      expert = first + own;
            p.list.bands[number] = {start, min(height, row_end[own] - start), expert,
                                    p.offsets ? p.offsets[expert]
                                              : device_expert{expert * p.step.codes,
                                                              expert * p.step.scale,
                                                              expert * p.step.zero}};
        }
        rows = row_end[LISTING_THREADS - 1];
        bands = band_end[LISTING_THREADS - 1];
        __syncthreads();
    }
    is_bad |= rows != p.rows;
    if (thread == 0)
        *p.list.count = is_bad ? 0 : bands;
    if (thread == 0 && is_bad)
        p.faults[BAD_INDEX] = 1;
    for (int number = thread; p.list.experts && number < p.list.most; number += LISTING_THREADS) {
        const band &b = p.list.bands[number];
        p.list.experts[number] = is_bad || number >= bands ? NO_EXPERT
                                 : p.list.unit ? static_cast<int>(b.offset.codes / p.list.unit)
                                               : b.expert;
    }
}

// The caller's side of a copy of rows.
struct caller_rows {
    device_matrix order;
    int64_t limit;

    // Returns -1 for a row that is out of range.
    DEVICE int64_t at(int number, int *faults) const {
        const int64_t row =
            order.data ? load_index(order.data + number * order.row, order.type) : number;
        if (row >= 0 && row < limit)
            return row;
        faults[BAD_INDEX] = 1;
        return -1;
    }
};

// A warp takes a row of a band. In the workspace the bands follow each other, or if `is_padded`
// each has the room of a full one.
struct row_walk {
    band_list list;
    caller_rows a, out;
    device_matrix staged;
    bool is_padded;

    // Each row of the output notes who writes it, so that another with the same row finds out.
    int *writers, *faults;

    struct row {
        int number, expert; // The number is -1 for padding.
        char *staged;       // or null past the last band
    };

    DEVICE row find() const {
        const int64_t warp = int64_t{blockIdx.x} * COPYING_WARPS + threadIdx.x / 32;
        const int index = static_cast<int>(warp / list.height),
                  within = static_cast<int>(warp % list.height);
        if (index >= *list.count)
            return {-1, 0, nullptr};
        const band &b = list.bands[index];
        return {within < b.rows ? b.first + within : -1, b.expert,
                staged.data + (is_padded ? warp : b.first + within) * staged.row};
    }

    DEVICE int64_t output_row(int number) const {
        const int64_t to = number < 0 ? -1 : out.at(number, faults);
        if (to < 0 || !writers || writers[to] == number)
            return to;
        faults[BAD_INDEX] = 1;
        return -1;
    }

    shape grid() const {
        return {div_up(int64_t{list.most} * list.height, COPYING_WARPS), 32 * COPYING_WARPS};
    }
};

template <class T>
DEVICE void copy_pieces(char *to, int64_t to_step, const char *from, int64_t from_step, int count) {
#pragma unroll 4
    for (int i = threadIdx.x % 32; i < count; i += 32)
        *reinterpret_cast<T *>(to + i * to_step) =
            from ? *reinterpret_cast<const T *>(from + i * from_step) : T{};
}

// Copies `count` elements of so many bytes, or without `from` writes zeros.
DEVICE void copy_row(char *to, int64_t to_step, const char *from, int64_t from_step, int count,
                     int bytes) {
    const auto starts = reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from);
    if (to_step == bytes && from_step == bytes && (starts | int64_t{count} * bytes) % 16 == 0)
        copy_pieces<uint4>(to, 16, from, 16, count / (16 / bytes));
    else if (bytes == 2)
        copy_pieces<uint16_t>(to, to_step, from, from_step, count);
    else if (bytes == 4)
        copy_pieces<uint32_t>(to, to_step, from, from_step, count);
    else
        copy_pieces<uint64_t>(to, to_step, from, from_step, count);
}

// Rows of padding, and the end of a row up to a 16-byte boundary, get zeros.
__global__ void gather_kernel(const __grid_constant__ row_walk w,
                              const __grid_constant__ device_matrix a, int k) {
    await_inputs();
    const row_walk::row r = w.find();
    if (!r.staged || (r.number < 0 && !w.is_padded))
        return;
    const int bytes = bytes_of(a.type);
    const int64_t from = r.number < 0 ? -1 : w.a.at(r.number, w.faults);
    copy_row(r.staged, bytes, from < 0 ? nullptr : a.data + from * a.row,
             from < 0 ? bytes : a.column, k, bytes);
    copy_row(r.staged + int64_t{k} * bytes, bytes, nullptr, bytes, -k & (16 / bytes - 1), bytes);
}

__global__ void claim_kernel(const __grid_constant__ row_walk w, int rows) {
    await_inputs();
    const int number = blockIdx.x * blockDim.x + threadIdx.x;
    if (const int64_t to = number < rows ? w.out.at(number, w.faults) : -1; to >= 0)
        w.writers[to] = number;
}

__global__ void scatter_kernel(const __grid_constant__ row_walk w,
                               const __grid_constant__ device_matrix out, int n) {
    await_inputs();
    const row_walk::row r = w.find();
    if (const int64_t to = w.output_row(r.number); to >= 0)
        copy_row(out.data + to * out.row, out.column, r.staged, w.staged.column, n,
                 bytes_of(out.type));
}

// The staged rows are accumulators.
template <class V>
__global__ void finish_kernel(const __grid_constant__ row_walk w,
                              const __grid_constant__ epilogue e) {
    await_inputs();
    const row_walk::row r = w.find();
    const int64_t to = w.output_row(r.number);
    const V *sums = reinterpret_cast<const V *>(r.staged);
    ROLLED
    for (int64_t column = threadIdx.x % 32; column < e.n && to >= 0; column += 32) {
        const place at = {to, column, {0, r.expert}};
        V sum[] = {sums[column]};
        if (e.gated)
            apply_gated<V, 1>(e, at, {{sum[0]}, {sums[column + e.n]}});
        else
            apply_epilogue(e, at, sum);
    }
}

// Where the epilogue is applied: on the way to the output, on the way to the workspace, or after.
enum class ending { DIRECT, SCATTERED, FINISHED };

struct plan {
    bool on_pipeline, gathers;
    grouped_tiling tiling;
    ending ends;
    band_list list;
    device_product whole, inner; // The latter is what the multiplying kernel does.
    device_expert *offsets;
    int *writers;
    uint64_t bytes;
};

// The product that leaves its accumulators as they are.
device_product without_epilogue(device_product p) {
    p.c = p.bias = p.addend = p.out = {};
    p.out.codes.type = p.accumulator;
    p.activation = MULACC_IDENTITY;
    p.alpha = 1;
    p.gated = false;
    return p;
}

// Without the pipeline each band is an item of a batched product, so a band that is much higher
// than the experts' mean count is wasted work.
int padded_height(const device_grouped &g) {
    const int64_t mean = g.rows / std::min(g.experts, g.rows);
    if (mean <= MOST_FEW_ROWS / 2)
        return MOST_FEW_ROWS;
    // Higher bands decode the weights less often, if a kernel can round them to the rows' type.
    if (const device_product &p = g.first; has_quantised_weights(p)) {
        const bool may_round = is_half(p.a.codes.type) && p.out.codes.type == p.a.codes.type;
        return !may_round || mean <= MOST_FEW_ROWS ? MOST_FEW_ROWS : mean <= 96 ? 32 : 96;
    }
    return mean <= 96 ? 64 : 128;
}

// Lays out the scratch from `memory` on. That may be a stand-in, to learn the size.
plan make_plan(const session &s, const device_grouped &g, char *memory) {
    plan x = {};
    const auto reserve = [&](int64_t bytes) {
        char *const start = memory + x.bytes;
        x.bytes += round_up(bytes, SCRATCH_ALIGNMENT);
        return start;
    };
    device_product &p = x.whole = g.first;
    p.bias.codes.batch[1] = g.bias_step.codes;
    p.bias.scale.batch[1] = g.bias_step.scale;
    p.bias.zero.batch[1] = g.bias_step.zero;
    x.on_pipeline = suits_grouped_pipeline(s, g);
    x.tiling = choose_grouped_tiling(*s.on, g);
    const int height = x.on_pipeline ? x.tiling.m : padded_height(g),
              most = static_cast<int>(std::min(g.rows, g.rows / height + g.experts));
    x.list = {reinterpret_cast<band *>(reserve(most * sizeof(band))),
              reinterpret_cast<int *>(reserve(sizeof(int))),
              height,
              most,
              nullptr,
              g.list ? unit_of(g) : 0};
    if (!x.on_pipeline && (!g.list || x.list.unit))
        x.list.experts = reinterpret_cast<int *>(reserve(most * sizeof(int)));
    if (g.list)
        x.offsets = reinterpret_cast<device_expert *>(reserve(g.experts * sizeof *g.list));
    if (g.out_rows.data)
        x.writers = reinterpret_cast<int *>(reserve(p.m * sizeof(int)));

    const auto staged = [&](mulacc_type type, int64_t columns, bool takes_room = true) {
        const int64_t pitch = round_up(columns * bytes_of(type), 16),
                      rows = x.on_pipeline ? g.rows : int64_t{most} * height;
        return device_matrix{reserve(takes_room ? rows * pitch : 0),
                             pitch,
                             bytes_of(type),
                             {x.on_pipeline ? 0 : height * pitch},
                             type};
    };
    x.inner = p;
    x.inner.m = x.on_pipeline ? g.rows : height;
    const auto fuses = [&] {
        return fuses_grouped_epilogue(epilogue_of(x.inner, nullptr, nullptr));
    };
    const bool reads_rows = p.c.codes.data || p.addend.codes.data || is_byte(p.out.codes.type);
    const int64_t columns = p.gated ? p.n / 2 : p.n;
    if (!x.on_pipeline || reads_rows || g.out_rows.data || !fuses()) {
        x.inner.out.codes = staged(p.out.codes.type, columns, false);
        x.ends = !reads_rows && (x.on_pipeline ? fuses() : !p.bias.codes.data) ? ending::SCATTERED
                                                                               : ending::FINISHED;
        if (x.ends == ending::FINISHED) {
            x.inner = without_epilogue(x.inner);
            // The pipeline's stores are whole pieces of 16 bytes.
            x.inner.n = x.on_pipeline ? round_up(p.n, 4) : p.n;
        }
        x.inner.out.codes = staged(x.inner.out.codes.type, x.inner.gated ? columns : x.inner.n);
    }
    const operand a = operand_of(p.a.codes, g.rows, p.k);
    x.gathers = p.k && (!x.on_pipeline || g.a_rows.data || a.mn_major || !is_vectorisable(a, p.k));
    if (x.gathers)
        x.inner.a.codes = staged(a.type, p.k);
    x.inner.batch[0] = x.on_pipeline ? 1 : most;
    return x;
}

mulacc_status list_bands(const session &s, const device_grouped &g, const plan &x) {
    for (int64_t first = 0; g.list && first < g.experts; first += some_experts::COUNT) {
        const int count =
            static_cast<int>(std::min<int64_t>(g.experts - first, some_experts::COUNT));
        some_experts some = {};
        std::copy_n(g.list + first, count, some.offset);
        TRY(launch(s, note_kernel, {1, count}, some, x.offsets + first));
    }
    return launch(s, list_kernel, {1, LISTING_THREADS},
                  listing{x.list, g.counts, x.offsets, g.step, static_cast<int>(g.experts),
                          static_cast<int>(g.rows), s.on->faults});
}

mulacc_status run_plan(const session &s, const device_grouped &g, const plan &x) {
    const device_product &p = x.whole, &inner = x.inner;
    row_walk w = {x.list,        {g.a_rows, g.rows_of_a}, {g.out_rows, p.m},
                  inner.a.codes, !x.on_pipeline,          x.writers,
                  s.on->faults};
    if (x.writers)
        TRY(launch(s, claim_kernel, {div_up(g.rows, 256), 256}, w, static_cast<int>(g.rows)));
    TRY(list_bands(s, g, x));
    if (x.gathers)
        TRY(launch(s, gather_kernel, w.grid(), w, p.a.codes, static_cast<int>(p.k)));
    TRY(x.on_pipeline ? run_grouped_pipeline(s, g, x.tiling, x.list, inner.a.codes, inner.gated,
                                             epilogue_of(inner, nullptr, s.on->faults))
                      : run_bands(s, g, inner, x.list));
    w.staged = inner.out.codes;
    if (x.ends == ending::SCATTERED)
        return launch(s, scatter_kernel, w.grid(), w, p.out.codes,
                      static_cast<int>(p.gated ? p.n / 2 : p.n));
    if (x.ends == ending::FINISHED)
        return launch(s, p.accumulator == MULACC_F64 ? finish_kernel<double> : finish_kernel<float>,
                      w.grid(), w, epilogue_of(p, nullptr, s.on->faults));
    return MULACC_OK;
}

} // namespace

mulacc_status run_grouped(session &s, const device_grouped &g, mulacc_choice *) {
    const device_product &p = g.first;
    const double tiles = static_cast<double>(g.rows / MOST_FEW_ROWS + g.experts) *
                         static_cast<double>(div_up(p.n, 16));
    if (std::max({g.rows, g.experts, p.m, p.n, p.k}) >= SIZE_LIMIT || tiles >= SIZE_LIMIT)
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "on the cuda back end, a grouped product's sizes and its tiles of 16 by 16 "
                    "must each be fewer than 2^29");
    char *memory;
    TRY(s.borrow_new(make_plan(s, g, reinterpret_cast<char *>(SCRATCH_ALIGNMENT)).bytes, &memory));
    return run_plan(s, g, make_plan(s, g, memory));
}
