// Products of matrices on the pipeline.
#include "cuda/pipeline.cuh"
#include "cuda/writer.cuh"

namespace {

struct matrix_loader {
    CUtensorMap map[2];
    struct {
        bool turned;
        int in_batch[2]; // 0 along an axis where it broadcasts
    } side[2];
    int depth;  // of a block, in elements
    int a_rows; // of a box; the rest of a slab gives sums that are never written

    template <int M, int N> DEVICE int bytes() const { return (M / 64 * a_rows + N) * 128; }

    DEVICE void prefetch() const {
        prefetch_map(map[0]);
        prefetch_map(map[1]);
    }

    DEVICE int4 corner(int which, int64_t line, int block, const place &at) const {
        const int2 own = side[which].turned ? int2{static_cast<int>(line), block * depth}
                                            : int2{block * depth, static_cast<int>(line)};
        return {own.x, own.y, at.batch[0] * side[which].in_batch[0],
                at.batch[1] * side[which].in_batch[1]};
    }

    template <int M, int N>
    DEVICE void load(uint32_t stage, uint32_t barrier, const place &at, int block, int cluster,
                     int rank) const {
        UNROLL
        for (int i = 0; i < M / 64; i++)
            load_box(stage + i * SLAB, map[0], corner(0, at.row + 64 * i, block, at), barrier,
                     false);
        UNROLL
        for (int i = 0; i < N / 64; i++) {
            int4 from = corner(1, at.column + 64 * i, block, at);
            const int half = N / 64 % 2 ? rank : 0; // an odd number of slabs is shared by halves
            from.y += 32 * half;
            if (N / 64 % 2 || (i & (cluster - 1)) == rank)
                load_box(stage + (M / 64 + i) * SLAB + half * SLAB / 2, map[1], from, barrier,
                         cluster > 1);
        }
    }
};

// `m` has dense rows. The stride of an axis of size 1 only has to be valid.
mulacc_status map_of(CUtensorMap *map, const device_matrix &m, int64_t rows, int64_t columns,
                     const int batch[2], bool rounds, unsigned box_rows) {
    const int bytes = bytes_of(m.type);
    const int64_t sizes[] = {columns, rows, distinct(m, batch, 0), distinct(m, batch, 1)},
                  strides[] = {m.row, m.batch[0], m.batch[1]};
    cuuint64_t size[4] = {static_cast<cuuint64_t>(columns)}, stride[3];
    for (int i = 0; i < 3; i++) {
        size[i + 1] = sizes[i + 1];
        stride[i] = sizes[i + 1] > 1 ? strides[i] : 16;
    }
    const auto type = rounds       ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                      : bytes == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                      : bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                   : CU_TENSOR_MAP_DATA_TYPE_UINT8;
    return encode_map(map, type, m.data, size, stride, 128 / bytes, box_rows);
}

bool takes_boxes(const epilogue &e) {
    const device_matrix &out = e.out;
    const auto suits = [](int64_t stride) {
        return stride % 16 == 0 && stride >= 0 && stride < int64_t{1} << 40;
    };
    // The copy engine would write the rest of a row's last 16 bytes.
    return reinterpret_cast<uintptr_t>(out.data) % 16 == 0 && out.column == bytes_of(out.type) &&
           e.n * out.column % 16 == 0 && (e.m == 1 || suits(out.row)) && suits(out.batch[0]) &&
           suits(out.batch[1]);
}

// Reads the steps back, to see whether they are the usual ones.
void find_usual(tile_writer &w, bool integers) {
    // Fits of degree 7 or less, within a relative 5e-5 up to x = 3 and an absolute 2e-7 beyond.
    static const float tails[][8] = {{0, 0, -0.000365083224F, 0.00625891408F, -0.0496651209F,
                                      -0.462238514F, -1.15002301F, -1.00006111F},
                                     {-2.38952108e-05F, 0.000766148885F, -0.00748755413F,
                                      0.025355811F, -0.071516967F, -0.448671547F, -1.15316807F,
                                      -0.999934426F}};
    const epilogue &e = w.e;
    const step *s = e.list, *end = s + e.steps;
    const auto is_float = [](mulacc_type type) { return type == MULACC_F32 || is_half(type); };
    w.alpha = s < end && !s->from.data && s->then == step::TIMES_FACTOR
                  ? static_cast<float>((s++)->factor)
                  : 1;
    if (s < end && s->then == step::ADD_X && s->factor == 1 && is_float(s->from.type) &&
        !s->from.row != !s->from.column && s->into_x == step::SET)
        w.bias = (s++)->from;
    const bool gelu = e.activation == MULACC_GELU || e.activation == MULACC_GELU_TANH;
    if (gelu)
        std::copy_n(tails[e.activation == MULACC_GELU_TANH], 8, w.tail);
    s += s < end && s->then == step::ACTIVATE &&
         (e.activation == MULACC_CLAMP || (gelu && is_half(e.out.type)));
    w.type = static_cast<uint8_t>(e.out.type);
    w.activation = static_cast<uint8_t>(e.activation);
    w.low = static_cast<float>(e.low);
    w.high = static_cast<float>(e.high);
    w.usual = takes_boxes(e) &&
              (integers ? !e.steps && e.out.type == MULACC_S32 : s == end && is_float(e.out.type));
}

template <int NUMBER, class V>
mulacc_status run_tile(const session &s, schedule plan, const matrix_loader &loader,
                       const tile_writer &writer) {
    constexpr int M = PIPELINE_TILES[NUMBER].m, N = PIPELINE_TILES[NUMBER].n;
    plan.down = static_cast<int>(div_up(writer.e.m, M * plan.cluster));
    plan.across = static_cast<int>(div_up(writer.e.n, N));
    plan.tiles = plan.down * plan.across * plan.batch[0] * plan.batch[1];
    const int blocks = std::min(plan.tiles, s.on->processors / plan.cluster) * plan.cluster;
    return launch(s, pipeline_kernel<M, N, V, matrix_loader, tile_writer>,
                  {blocks, ring<M, N>::THREADS, ring<M, N>::BYTES, plan.cluster}, plan, loader,
                  writer);
}

} // namespace

mulacc_status run_pipeline(const session &s, const factors &f, instruction kind, int tile,
                           int cluster, const epilogue &e) {
    const bool integers = kind == instruction::INTEGER;
    matrix_loader loader = {};
    loader.depth = 128 / bytes_of(f.a.type);
    loader.a_rows =
        f.a.turned ? 64 : static_cast<int>(std::min<int64_t>(round_up(f.a.lines, 8), 64));
    const int b_rows = PIPELINE_TILES[tile].n / 64 % 2 ? 64 / cluster : 64;
    schedule plan = {0,
                     0,
                     {f.batch[0], f.batch[1]},
                     0,
                     cluster,
                     static_cast<int>(div_up(f.k, loader.depth)),
                     static_cast<int>(f.chunk / loader.depth),
                     kind,
                     0};
    for (int i = 0; i < 2; i++) {
        factor m = i ? f.b : f.a;
        loader.side[i] = {m.turned, {m.batch[0] != 0, m.batch[1] != 0}};
        plan.form |= (integers ? m.type == MULACC_U8 : m.turned) << i;
        m.row = m.turned ? m.column : m.row;
        TRY(map_of(&loader.map[i], m, m.turned ? f.k : m.lines, m.turned ? m.lines : f.k, f.batch,
                   kind == instruction::TF32, i ? b_rows : loader.a_rows));
    }
    tile_writer writer = {};
    writer.e = e;
    find_usual(writer, integers);
    if (writer.usual)
        TRY(map_of(&writer.map, e.out, e.m, e.n, f.batch, false, 16));
    static const decltype(&run_tile<0, float>) floats[] = {run_tile<0, float>, run_tile<1, float>,
                                                           run_tile<2, float>, run_tile<3, float>,
                                                           run_tile<4, float>},
                                               whole[] = {run_tile<0, uint32_t>,
                                                          run_tile<2, uint32_t>,
                                                          run_tile<4, uint32_t>};
    return (integers ? whole[tile / 2] : floats[tile])(s, plan, loader, writer);
}
