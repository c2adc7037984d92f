// The halo kernel, which is persistent, and its launch.
#include "backends/cuda/conv/halo_multiply.cuh"
#include "backends/cuda/conv/plan.cuh"
#include "backends/cuda/gemm/pipeline_launch.cuh"
#include "backends/cuda/runtime/patch_map.cuh"

using namespace halo;

namespace {

template <class V> DEVICE auto quantiser_for(const code_epilogue &e) {
    if constexpr (std::is_integral_v<V>)
        return quantiser(e);
    else
        return nullptr;
}

// Thread i of a warp group keeps column i of its table.
template <int N, class V>
DEVICE void consume_jobs(const halo_problem &p, const halo_output &o, halo_rings &r, int warp,
                         char *memory) {
    constexpr bool INTEGERS = std::is_integral_v<V>;
    const int group = warp / 4, own = threadIdx.x % 128;
    halo_columns &table = reinterpret_cast<halo_columns *>(memory + TABLES)[group];
    const auto q = quantiser_for<V>(o.e);
    const int x_zero = INTEGERS ? zero_point_of(p.x, o.e.faults) : 0;
    int tabulated = -1;
    for_each_phase(
        p, p.h.jobs, [&](const halo_job &now, int phase, const halo_phase &taps) INLINED {
            const int channel = now.group * o.kg + now.column, columns = min(o.kg - now.column, N);
            const int own_channel = channel + min(own, columns - 1);
            int tile[AXES];
            now.find_tile(p.h, group, tile);
            const auto writer_of = [&](int slab) {
                return slab_writer<N / 2>{o, {p.h, o, tile, taps, slab}, channel, columns};
            };
            if (channel != tabulated) {
                group_sync(group);
                table.bias[own] = bias_of_channel(o.e, own_channel);
                if (INTEGERS)
                    table.scale[own] =
                        scale_of_sums(o.e, now.group, own_channel - now.group * o.kg);
                group_sync(group);
                tabulated = channel;
            }
            ROLLED
            for (int slab = 0; !INTEGERS && o.e.term.data && slab < HALO_SLABS; slab++)
                writer_of(slab).prefetch_term();
            const uint32_t filter_sum =
                INTEGERS && p.filter_sums ? p.filter_sums[phase * p.outputs + own_channel] : 0;
            const padder padding = {p.filter_sums != nullptr, (x_zero & 255) * 0x01010101U, tile};
            V acc[HALO_SLABS][N / 2];
            __syncwarp();
            multiply_any<V>(p, r, taps, group, padding, acc);
            if constexpr (INTEGERS) {
                group_sync(group);
                table.excess[own] = filter_sum * x_zero;
                group_sync(group);
            }
            ROLLED
            for (int slab = 0; slab < HALO_SLABS; slab++) {
                writer_of(slab).write(acc[0], table, q,
                                      memory + HALO_RING_BYTES + warp * STAGED_BYTES);
                UNROLL
                for (int i = 0; i < N / 2; i++)
                    acc[0][i] = acc[1][i];
            }
            __syncwarp(); // which lets ptxas keep the rings in uniform registers
        });
}

template <int N, class V>
__global__ __launch_bounds__(THREADS, 1) void halo_kernel(const __grid_constant__ halo_problem p,
                                                          const __grid_constant__ halo_output o) {
    extern __shared__ __align__(1024) char memory[];
    halo_rings r(shared_address(memory));
    const int warp = warp_number();
    if (warp == 0) {
        r.patches.init(p.h.patch_slots, 1, CONSUMERS);
        r.filter.init(p.h.filter_slots, 1, CONSUMERS);
    } else if (warp == 1 && elected()) {
        prefetch_map(p.image);
        prefetch_map(p.filter);
    }
    __syncthreads();
    await_inputs();
    if (warp >= CONSUMERS) {
        register_trade<40>::give();
        if (warp % 4 == 0 && elected())
            load_patches(p, r);
        else if (warp % 4 == 1 && elected())
            load_filter(p, r);
    } else {
        register_trade<40>::take();
        consume_jobs<N, V>(p, o, r, warp, memory);
    }
}

template <class V, int N = MOST_HALO_COLUMNS> decltype(&halo_kernel<N, V>) kernel_for(int columns) {
    constexpr int UNIT = HALO_COLUMN_UNIT * (std::is_integral_v<V> ? 2 : 1);
    if constexpr (N > UNIT)
        if (columns < N)
            return kernel_for<V, N - UNIT>(columns);
    return halo_kernel<N, V>;
}

// A warp adds the weights of one output channel in one phase. The filter is k-major.
__global__ void filter_sums_kernel(const __grid_constant__ windows w, device_matrix filter, int cg,
                                   int kg, int outputs, uint32_t *sums) {
    const int number = blockIdx.x, channel = number % outputs, pieces = cg / 16;
    const phase_windows phase(w, number / outputs);
    const char *from = filter.data + channel / kg * filter.batch[0] + channel % kg * filter.column;
    const uint32_t flip = filter.type == MULACC_S8 ? 0x80808080 : 0;
    uint32_t sum = 0;
    await_inputs();
#pragma unroll 4
    for (int i = threadIdx.x; i < phase.taps * pieces; i += 32) {
        int at[3];
        const uint4 piece = reinterpret_cast<const uint4 *>(
            from + phase.find_tap(w, i / pieces, at) * filter.batch[1])[i % pieces];
        for (const uint32_t word : {piece.x, piece.y, piece.z, piece.w})
            sum = __dp4a(word ^ flip, 0x01010101U, sum);
    }
    sum = __reduce_add_sync(~0U, sum);
    if (threadIdx.x == 0)
        sums[number] = sum - (flip & 128) * phase.taps * cg;
}

struct mapped_axis {
    int64_t size, stride;
    uint32_t box;
};

// The first axis is dense. The stride of one of size 1 only has to be valid.
mulacc_status map_axes(CUtensorMap *map, const device_matrix &m, instruction kind,
                       const mapped_axis (&axis)[5]) {
    patch_axes axes = {{}, {}, {}, static_cast<int>(axis[0].box) * bytes_of(m.type)};
    for (int i = 0; i < 5; i++) {
        axes.size[i] = axis[i].size;
        axes.box[i] = axis[i].box;
        if (i)
            axes.stride[i - 1] = axis[i].size > 1 ? axis[i].stride : 16;
    }
    return encode_patch_map(map, map_type(m.type, kind == instruction::TF32), m.data, axes);
}

mulacc_status map_operands(const device_conv &c, bool is_padded, halo_problem &p) {
    const halo_plan &h = p.h;
    const device_matrix &x = c.product.a.codes, &w = c.product.b.codes;
    p.depth = h.pixel_bytes / bytes_of(x.type);
    p.isolates = c.groups > 1 && c.cg * bytes_of(x.type) % STEP_BYTES;
    p.group_channels = p.isolates || c.groups == 1 ? 0 : static_cast<int>(c.cg);
    const auto box = [](int size) { return static_cast<uint32_t>(size); };
    mapped_axis image[] = {{p.isolates ? c.cg : c.groups * c.cg, 0, box(p.depth)},
                           {c.axis[WIDTH].in, x.row, h.patch[0].by},
                           {c.axis[HEIGHT].in, x.batch[1], h.patch[1].by},
                           {c.axis[DEPTH_AXIS].in, x.batch[2], box(h.tile[DEPTH_AXIS])},
                           {c.axis[ITEM].in, x.batch[ITEM], box(h.tile[ITEM])}};
    mapped_axis filter[] = {{c.cg, w.row, box(p.depth)},
                            {c.kg, w.column, box(h.mn_major ? 64 : h.columns)},
                            {taps_of(c), w.batch[1], 1},
                            {c.groups, w.batch[0], 1},
                            {1, 0, 1}};
    if (is_padded) {
        filter[0].size = int64_t{h.blocks} * p.depth;
        filter[1].size = int64_t{h.column_tiles.by} * h.columns;
    }
    if (p.isolates)
        image[3] = {c.groups, x.batch[0], 1};
    if (h.mn_major)
        std::swap(filter[0], filter[1]);
    TRY(map_axes(&p.image, x, p.kind, image));
    return map_axes(&p.filter, w, p.kind, filter);
}

void describe_phases(const windows &w, halo_problem &p) {
    for (int i = 0; i < 3; i++)
        p.axis[i] = {w.axis[i].in, w.axis[i].before, w.axis[i].dilation, w.axis[i].tap_step};
    for (; p.phases < w.phases; p.phases++) {
        const phase_windows own(w, p.phases);
        halo_phase &phase = p.phase[p.phases];
        phase.first_tap = own.first_tap;
        for (int i = 0; i < 3; i++) {
            phase.count[i] = static_cast<int>(w.entry[own.entry[i]].count.by);
            phase.offset[i] = w.entry[own.entry[i]].offset;
            phase.remainder[i] = own.remainder[i];
        }
    }
}

halo_output output_of(const session &s, const device_conv &c, const windows &w, bool integers) {
    halo_output o = {};
    integers ? simplify_code_epilogue(c, o.e) : simplify_epilogue(c, o.e);
    o.e.out = c.product.out;
    o.e.faults = s.on->faults;
    o.out_is_vector = image_is_vectorisable(c, o.e.out.codes, c.kg, &device_axis::out);
    o.term_is_vector = image_is_vectorisable(c, o.e.term, c.kg, &device_axis::out);
    o.kg = static_cast<int>(c.kg);
    for (int i = 0; i < AXES; i++) {
        o.size[i] = static_cast<int>(c.axis[i].out);
        o.period[i] = i < 3 ? w.axis[i].period : 1;
    }
    return o;
}

} // namespace

mulacc_status run_halo(const session &s, const device_conv &c, const windows &w, instruction kind,
                       const halo_plan &h, bool is_padded, char *sums) {
    const bool integers = kind == instruction::INTEGER;
    halo_problem p = {};
    p.h = h;
    p.kind = kind;
    p.form = forward_form(c, kind);
    p.x = c.product.a;
    p.outputs = static_cast<int>(c.groups * c.kg);
    describe_phases(w, p);
    TRY(map_operands(c, is_padded, p));
    if (p.x.zero.data) {
        p.filter_sums = reinterpret_cast<uint32_t *>(sums);
        TRY(launch(s, filter_sums_kernel, {int64_t{w.phases} * p.outputs, 32}, w, c.product.b.codes,
                   static_cast<int>(c.cg), static_cast<int>(c.kg), p.outputs,
                   reinterpret_cast<uint32_t *>(sums)));
    }
    return launch(s, integers ? kernel_for<uint32_t>(h.columns) : kernel_for<float>(h.columns),
                  {std::min(h.jobs, s.on->sm_count), THREADS, SHARED_BYTES}, p,
                  output_of(s, c, w, integers));
}
