// Launches the wgmma pipeline, for any loader.
#pragma once

#include "backends/cuda/gemm/pipeline.cuh"
#include "backends/cuda/gemm/writer.cuh"

inline CUtensorMapDataType map_type(mulacc_type type, bool rounds) {
    const int bytes = bytes_of(type);
    return rounds       ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
           : bytes == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
           : bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                        : CU_TENSOR_MAP_DATA_TYPE_UINT8;
}

// `m` has dense rows. The stride of an axis of size 1 only has to be valid.
inline mulacc_status map_of(CUtensorMap *map, const device_matrix &m, int64_t rows, int64_t columns,
                            const int batch[2], bool rounds, unsigned box_rows) {
    const int bytes = bytes_of(m.type);
    const int64_t sizes[] = {columns, rows, distinct(m, batch, 0), distinct(m, batch, 1)},
                  strides[] = {m.row, m.batch[0], m.batch[1]};
    cuuint64_t size[4] = {static_cast<cuuint64_t>(columns)}, stride[3];
    for (int i = 0; i < 3; i++) {
        size[i + 1] = sizes[i + 1];
        stride[i] = sizes[i + 1] > 1 ? strides[i] : 16;
    }
    return encode_map(map, map_type(m.type, rounds), m.data, size, stride, 128 / bytes, box_rows);
}

inline bool suits_tma(const epilogue &e, const device_matrix &out) {
    const auto suits = [](int64_t stride) {
        return stride % 16 == 0 && stride >= 0 && stride < TMA_STRIDE_LIMIT;
    };
    return reinterpret_cast<uintptr_t>(out.data) % 16 == 0 && out.column == bytes_of(out.type) &&
           e.n * out.column % 16 == 0 && (e.m == 1 || suits(out.row)) && suits(out.batch[0]) &&
           suits(out.batch[1]);
}

// Reads the epilogue's steps back, to see whether the writer can apply them all in registers.
inline void find_fused_steps(tile_writer &w, bool integers) {
    // These polynomials give GELU, in its two forms, within a relative 5e-5 up to x = 3 and an
    // absolute 2e-7 beyond.
    static const float tails[][8] = {{0, 0, -0.000365083224F, 0.00625891408F, -0.0496651209F,
                                      -0.462238514F, -1.15002301F, -1.00006111F},
                                     {-2.38952108e-05F, 0.000766148885F, -0.00748755413F,
                                      0.025355811F, -0.071516967F, -0.448671547F, -1.15316807F,
                                      -0.999934426F}};
    const epilogue &e = w.e;
    const step *s = e.list, *end = s + e.steps;
    const auto is_float = [](mulacc_type type) { return type == MULACC_F32 || is_half(type); };
    w.alpha = s < end && !s->from.data && s->then == step::TIMES_COEFFICIENT
                  ? static_cast<float>((s++)->coefficient)
                  : 1;
    if (s < end && s->then == step::ADD_X && s->into_x == step::SET && is_half(e.out.type) &&
        s->from.type == e.out.type && s->from.row && suits_tma(e, s->from)) {
        w.beta = static_cast<float>(s->coefficient);
        w.c = (s++)->from;
    }
    if (s < end && s->then == step::ADD_X && s->coefficient == 1 && is_float(s->from.type) &&
        !s->from.row != !s->from.column && s->into_x == step::SET)
        w.bias = (s++)->from;
    // A gated product's writer adds no C, and a bias only to whole columns before the gate.
    const bool suits_gate = !integers && !w.c.data && !w.bias.row && s == e.list + e.sum_steps;
    const bool gelu = e.activation == MULACC_GELU || e.activation == MULACC_GELU_TANH;
    if (gelu)
        std::copy_n(tails[e.activation == MULACC_GELU_TANH], 8, w.tail);
    s += s < end && s->then == step::ACTIVATE &&
         (e.activation == MULACC_CLAMP ||
          (e.gated ? gelu || e.activation == MULACC_SILU : gelu && is_half(e.out.type)));
    w.type = static_cast<uint8_t>(e.out.type);
    w.activation = static_cast<uint8_t>(e.activation);
    w.low = e.activation ? static_cast<float>(e.low) : -INFINITY;
    w.high = e.activation ? static_cast<float>(e.high) : INFINITY;
    w.is_fused =
        e.line == e.m && suits_tma(e, e.out) && (!e.gated || suits_gate) &&
        (integers ? !e.steps && e.out.type == MULACC_S32 : s == end && is_float(e.out.type));
}

template <int NUMBER, class V, class Loader, class Writer>
mulacc_status run_tile(const session &s, schedule plan, const Loader &loader,
                       const Writer &writer) {
    constexpr int M = PIPELINE_TILES[NUMBER].m, N = PIPELINE_TILES[NUMBER].n;
    plan.down = static_cast<int>(div_up(writer.e.m, M * plan.cluster));
    plan.across = static_cast<int>(div_up(writer.e.sum_columns(), N));
    plan.tiles = plan.down * plan.across * plan.batch[0] * plan.batch[1];
    const int blocks = std::min(plan.tiles, s.on->sm_count / plan.cluster) * plan.cluster;
    return launch(s, pipeline_kernel<M, N, V, Loader, Writer>,
                  {blocks, ring<M, N>::THREADS, ring<M, N>::BYTES, plan.cluster}, plan, loader,
                  writer);
}

inline mulacc_status prepare_writer(tile_writer &w, const schedule &plan, const epilogue &e) {
    w.e = e;
    find_fused_steps(w, plan.kind == instruction::INTEGER);
    return w.is_fused ? map_of(&w.map, e.out, e.m, e.n, plan.batch, false, 16) : MULACC_OK;
}

// Fills in the plan's counts of tiles.
template <class Loader>
mulacc_status run_tiles(const session &s, const schedule &plan, int tile, const Loader &loader,
                        const epilogue &e) {
    using runner = decltype(&run_tile<0, float, Loader, tile_writer>);
    static const runner floats[] = {run_tile<0, float>, run_tile<1, float>, run_tile<2, float>,
                                    run_tile<3, float>, run_tile<4, float>};
    static const runner whole[] = {run_tile<0, uint32_t>, run_tile<2, uint32_t>,
                                   run_tile<4, uint32_t>};
    const bool integers = plan.kind == instruction::INTEGER;
    tile_writer writer = {};
    TRY(prepare_writer(writer, plan, e));
    return (integers ? whole[tile / 2] : floats[tile])(s, plan, loader, writer);
}
