// Describes a product to the shaped pipeline's kernel, and launches it.
#include "backends/cuda/gemm/operands.cuh"
#include "backends/cuda/gemm/shaped_kernel.cuh"

#include <array>
#include <cstdio>

namespace {

mulacc_status map_cut_boxes(shaped_writer &w, const int batch[2]) {
    const epilogue &e = w.e;
    w.columns = static_cast<int>(e.n);
    w.element_bytes = bytes_of(e.out.type);
    std::copy_n(e.out.batch, 2, w.item_strides);
    const cuuint64_t last_end = (batch[0] - 1) * e.out.batch[0] + (batch[1] - 1) * e.out.batch[1] +
                                e.n * w.element_bytes,
                     width = 128 / w.element_bytes,
                     size[] = {width, static_cast<cuuint64_t>(e.m),
                               1 << (cut_boxes::SPAN_SHIFT - cut_boxes::PIECE_SHIFT),
                               (last_end >> cut_boxes::SPAN_SHIFT) + 1},
                     stride[] = {static_cast<cuuint64_t>(e.m > 1 ? e.out.row : 16),
                                 1 << cut_boxes::PIECE_SHIFT, 1 << cut_boxes::SPAN_SHIFT};
    return encode_map(&w.map, map_type(e.out.type, false), e.out.data - 128, size, stride, width,
                      16);
}

mulacc_status prepare_shaped_writer(shaped_writer &w, bool transposes, const int batch[2],
                                    const epilogue &e) {
    w.e = e;
    find_fused_steps(w, false);
    w.transposes = transposes;
    w.only_rounds = w.is_fused && w.is_aligned && !e.steps && is_half(e.out.type);
    if (!transposes)
        return w.is_fused && w.is_aligned ? map_cut_boxes(w, batch) : MULACC_OK;
    w.bias = transposed(w.bias);
    std::swap(w.e.m, w.e.n);
    return map_of(&w.map, e.out, e.m, e.n, batch, false, shaped_writer::BOX_ROWS);
}

// Whether an operand is too large to stay in L2, and all the tiles that read a line of it run at
// about the same time. Letting it leave L2 first then gains 5 to 9% on an H200, within these
// limits.
bool is_streamed(const operands &f, const operand &own, const operand &other) {
    constexpr double FEWEST_BYTES = 48e6;
    constexpr int64_t MOST_OTHER_LINES = 1536;
    return other.lines <= MOST_OTHER_LINES &&
           bytes_held(own, own.lines, f.k, f.batch) >= FEWEST_BYTES &&
           (f.chunk ||
            (distinct(own, f.batch, 0) == f.batch[0] && distinct(own, f.batch, 1) == f.batch[1]));
}

mulacc_status run_kernel(const session &s, operands f, instruction kind, const shaped_workload &w,
                         const shaped_tiling &t, char *passed, const epilogue &e) {
    if (t.team == teamwork::FIXED) {
        int tile = 0;
        while (PIPELINE_TILES[tile].m != t.height || PIPELINE_TILES[tile].n != t.width)
            tile++;
        return run_pipeline(s, f, kind, {tile, t.cluster(), 1, t.span, 0, t.abreast}, passed, e);
    }
    if (t.transposes)
        std::swap(f.a, f.b);
    const shaped_memory memory(w, t);
    shaped_schedule plan = {schedule_of(f, kind, t.stacked, t.abreast),
                            t.height,
                            t.width,
                            0,
                            t.groups(),
                            t.team == teamwork::IN_TURN,
                            std::min(w.lag(t), memory.stages - 1),
                            memory.ring_start,
                            memory.stage_bytes,
                            memory.stages,
                            {t.deep, t.width, t.share(), 128 * t.groups_on_a_tile()},
                            static_cast<int>(w.blocks / t.deep),
                            static_cast<int>(w.blocks % t.deep)};
    plan.span = t.span;
    plan.passed = {passed};
    for (int i = 0; i < 2; i++)
        if (const int size = i ? t.width : t.height; w.moves_last(t, i))
            plan.last[i] = {static_cast<int>(round_up((i ? f.b : f.a).lines - size, 8)), size};
    // A deep cluster takes one tile only.
    plan.wave = static_cast<int>(t.deep > 1 ? w.tiles(t) : w.wave(t));
    matrix_loader loader = {};
    TRY(prepare_loader(loader, f, plan, t.height, t.width));
    loader.side[0].is_read_once = is_streamed(f, f.a, f.b) && f.a.lines > f.b.lines;
    loader.side[1].is_read_once = is_streamed(f, f.b, f.a) && f.b.lines >= f.a.lines;
    shaped_writer writer = {};
    TRY(prepare_shaped_writer(writer, t.transposes, f.batch, e));
    const int blocks = plan.deal(*s.on, f.a.lines, f.b.lines, t.height, t.width) * t.deep;
    return (t.slabs() == 2                ? launch_tall_tiles
            : t.width > WIDEST_SHORT_TILE ? launch_wide_tiles
                                          : launch_short_tiles)(s, blocks, plan, loader, writer);
}

} // namespace

int resident_clusters(const session &s, int size) {
    if (size <= 2)
        return s.on->sm_count / size;
    static std::atomic<int> known[MOST_GPUS][LARGEST_CLUSTER + 1]; // each plus 1
    if (const int count = known[s.on->index][size])
        return count - 1;
    cudaLaunchAttribute attribute = {};
    attribute.id = cudaLaunchAttributeClusterDimension;
    attribute.val.clusterDim = {static_cast<unsigned>(size), 1, 1};
    const cudaLaunchConfig_t config = {dim3(size), dim3(384),  shaped_memory::WHOLE_SM,
                                       nullptr,    &attribute, 1};
    const relaxed_capture permitted;
    int count = 0;
    if (allow_shared_memory(s, wide_tiles_kernel(), shaped_memory::WHOLE_SM) ||
        status_of(cudaOccupancyMaxActiveClusters(&count, wide_tiles_kernel(), &config)))
        return 0;
    known[s.on->index][size] = count + 1;
    return count;
}

bool can_write_transposed(const epilogue &e) {
    fused_epilogue w = {};
    w.e = e;
    find_fused_steps(w, false);
    return w.is_fused && w.is_aligned && !w.c.data;
}

shaped_workload shaped_workload_of(const session &s, const operands &f, instruction kind,
                                   const epilogue &e, double room) {
    shaped_workload w = {};
    for (int i = 0; i < 2; i++) {
        const operand &m = i ? f.b : f.a;
        w.side[i] = {m.lines, m.mn_major, alignment_of(m)};
    }
    w.blocks = div_up(f.k * bytes_of(f.a.type), 128);
    w.items = int64_t{f.batch[0]} * f.batch[1];
    w.is_tf32 = kind == instruction::TF32;
    w.out_bytes = bytes_of(e.out.type);
    w.out_alignment = alignment_of({e.out, e.m, false});
    w.may_transpose = can_write_transposed(e);
    w.room = static_cast<int64_t>(std::min(room, 1e18));
    for (int size = 1; size <= LARGEST_CLUSTER; size++)
        w.resident[size] = resident_clusters(s, size);
    return w;
}

const char *name_of(const shaped_tiling &t) {
    constexpr int WIDTHS = WIDEST_TILE / 8;
    // A name gives the product's rows and columns. The heights are 64, 128 and 256.
    static const auto names = [] {
        std::array<char[32], 2 * 3 *WIDTHS> all = {};
        for (size_t i = 0; i < all.size(); i++) {
            const int sizes[] = {64 << i / WIDTHS / 2, static_cast<int>(i % WIDTHS + 1) * 8};
            (void)std::snprintf(all[i], sizeof all[i], "wgmma_%dx%d", sizes[i / WIDTHS % 2],
                                sizes[1 - i / WIDTHS % 2]);
        }
        return all;
    }();
    return names[(t.height / 128 * 2 + t.transposes) * WIDTHS + t.width / 8 - 1];
}

mulacc_status run_shaped(const session &s, const operands &f, instruction kind,
                         const shaped_workload &w, const shaped_tiling &t, char *workspace,
                         const epilogue &e) {
    if (t.parts == 1)
        return run_kernel(s, f, kind, w, t, workspace, e);
    operands split = f;
    split.chunk = div_up(w.blocks, t.parts) * 128 / bytes_of(f.a.type);
    split.batch[0] = static_cast<int>(div_up(f.k, split.chunk));
    const int64_t pitch = w.pitch_of_parts();
    const device_matrix parts = {workspace, pitch, 4, {e.m * pitch}, MULACC_F32};
    TRY(run_kernel(s, split, kind, w, t, nullptr, identity_epilogue(e.m, e.n, parts)));
    return reduce_split_k(s, e, parts, split.batch[0]);
}
