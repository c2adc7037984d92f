// Multiplies up to 128 rows of 16 bits at a time by quantised weights with mma.sync, on any GPU.
//
// The product is transposed, as for a few rows. Each warp copies 32 positions of its own, decodes a
// chunk of them into registers, and multiplies that by the tile's rows, a band of 16 at a time. So
// no weight is decoded twice in a block, and one loop serves any number of bands. The warps share
// only the rows, and meet once in each chunk: half of them before they decode, and half after, so
// that some can use the Tensor Cores while the others decode.
#include "backends/cuda/gemm/mma_tile.cuh"
#include "backends/cuda/gemm/weights_jobs.cuh"
#include "backends/cuda/gemm/weights_terms.cuh"
#include "backends/cuda/gemm/weights_tiles_writer.cuh"

namespace {

constexpr int STRIPS = MMA_POSITIONS / 16;

// A band's chunk is two of these, one after the other.
using half_band = mma_tile<BAND, BAND * 8, 2, false>;
constexpr int HALF_BYTES = BAND * half_band::PITCH, BAND_BYTES = 2 * HALF_BYTES;

// Copies the rows. A thread has one piece of each half of a row, in every band or every second one.
class row_loader {
    const weights_product &p;
    const char *from;
    int count; // of its rows

    static DEVICE int bands_apart() { return blockDim.x / (BAND * half_band::IN_RUN); }

  public:
    DEVICE row_loader(const weights_product &product, const place &at, int rows) : p(product) {
        const int row = half_band::line(0);
        from = kept(p.a.data +
                    offset_of(p.a, {at.row + row, half_band::step(0), {at.batch[0], at.batch[1]}}));
        count = kept(div_up(rows - row, BAND * bands_apart()));
    }

    static DEVICE uint32_t own_offset() {
        return half_band::own_offset(0) + half_band::line(0) / BAND * HALF_BYTES;
    }

    // `to` includes the thread's own offset.
    DEVICE void copy(uint32_t to, int chunk) const {
        const char *own = moved(from, chunk, 2 * CHUNK);
        const int64_t next_from = BAND * bands_apart() * p.a.row;
        const int next_to = bands_apart() * BAND_BYTES, steps = p.w.k - chunk * CHUNK;
        if (steps < CHUNK) {
            ROLLED
            for (int i = 0; i < 2 * count; i++)
                copy_some(to + i / 2 * next_to + i % 2 * HALF_BYTES,
                          own + i / 2 * next_from + i % 2 * half_band::PITCH,
                          2 * min(max(steps - i % 2 * HALF_CHUNK - half_band::step(0), 0), 8));
            return;
        }
        ROLLED
        for (int left = count; left > 0; left -= 2, own += 2 * next_from, to += 2 * next_to)
            asm volatile("{.reg .pred p; setp.gt.s32 p, %4, 1;"
                         "cp.async.cg.shared.global [%0], [%1], 16;"
                         "cp.async.cg.shared.global [%0 + %5], [%1 + 128], 16;"
                         "@p cp.async.cg.shared.global [%2], [%3], 16;"
                         "@p cp.async.cg.shared.global [%2 + %5], [%3 + 128], 16;}" ::"r"(to),
                         "l"(own), "r"(to + next_to), "l"(own + next_from), "r"(left),
                         "n"(HALF_BYTES)
                         : "memory");
    }
};

// What a warp copies in one job.
struct tile_inputs {
    code_loader<STRIPS> codes;
    scale_loader<MMA_POSITIONS> scales;
    row_loader rows;
};

DEVICE void meet_if(bool does) {
    asm volatile("{.reg .pred p; setp.ne.b32 p, %0, 0; @p barrier.sync 1;}" ::"r"(int{does})
                 : "memory");
}

// A chunk of a warp's weights, and if they are levels the scales of the lane's positions.
struct decoded_chunk {
    uint32_t fragments[FRAGMENTS][STRIPS][4];
    uint4 terms[STRIPS];
};

// `from` is the lane's place in the stage's first band. The rows are read a little ahead, and so
// past the last band, where the codes are.
template <class T, bool EXACT>
DEVICE void multiply_bands(const decoded_chunk &w, uint32_t stage, uint32_t from, int bands,
                           tile_sums &total) {
    constexpr auto TYPE = pairs<T>::F16 ? instruction::F16 : instruction::BF16;
    constexpr int AHEAD = 2, MOST_BANDS = most_tile_rows(EXACT) / BAND;
    uint32_t x[AHEAD + 1][4];
    const auto read = [&](int i) {
        half_band::read<true>(x[i % (AHEAD + 1)], stage, from, i / 4, i % 4);
    };
    UNROLL
    for (int i = 0; i < AHEAD; i++)
        read(i);
    UNROLL
    for (int band = 0; band < MOST_BANDS; band++) {
        float sum[BAND] = {};
        UNROLL
        for (int f = 0, i = band * FRAGMENTS; f < FRAGMENTS; f++, i++) {
            if (i + AHEAD < MOST_BANDS * FRAGMENTS)
                read(i + AHEAD);
            UNROLL
            for (int turn = 0; turn < 2 * STRIPS; turn++) {
                const int half = turn / 2, strip = (turn ^ half) % 2; // reuses an operand
                mma<TYPE>((EXACT ? sum : total[band]) + 8 * half + 4 * strip, w.fragments[f][strip],
                          x[i % (AHEAD + 1)] + 2 * half);
            }
        }
        UNROLL
        for (int i = 0; i < BAND && EXACT; i++) {
            const uint4 terms = w.terms[i / 4 % STRIPS];
            total[band][i] += __uint_as_float(i & 2 ? terms.z : terms.x) * sum[i];
        }
        if (band + 1 == bands)
            break;
    }
}

// A stage's weights are free once they are decoded, so they are copied one chunk further ahead than
// its rows.
template <coding KIND, class T, bool EXACT>
DEVICE void multiply_chunks(const weights_product &p, const tile_sharing &how,
                            const tile_inputs &in, const job &now, int bands, uint32_t ring,
                            int warp, scale_check (&check)[STRIPS], tile_sums &total) {
    using Strip = strip_decoder<KIND, T, true>;
    using Terms = strip_terms<KIND, T, EXACT, EXACT>;
    const typename Strip::constants constants(p.w, 0, STRIPS);
    const scale_reader reader(p, 0, 0);
    const terms_memory<KIND> memory(ring + how.terms_at + warp * STRIPS * terms_bytes(KIND));
    const float table = KIND == coding::TABLE ? p.w.table[threadIdx.x % 16] : 0;
    // These are from the start of a stage.
    const uint32_t codes = how.codes_at + warp * STRIPS * strip_bytes(KIND),
                   scales = how.scales_at + warp * p.staged.bytes,
                   codes_to = opaque(codes + in.codes.own_offset<KIND>()),
                   scales_to = opaque(scales + threadIdx.x % 32 * 4),
                   rows_to = opaque(in.rows.own_offset()),
                   rows = opaque(half_band::reader<true>(0));
    const bool meets_first = warp >= MOST_TILE_WARPS / 2;
    uint32_t offset = 0, last_offset = 0;
    // Copies a chunk's weights to the current stage, and the rows of the chunk before to the last.
    const auto refill = [&](int chunk) {
        if (chunk > now.begin && chunk <= now.end)
            in.rows.copy(ring + last_offset + rows_to, chunk - 1);
        commit_copies();
        if (chunk < now.end) {
            in.codes.copy<KIND>(ring + offset + codes_to, chunk);
            in.scales.copy(p, ring + offset + scales_to, chunk);
        }
        commit_copies();
        last_offset = offset;
        offset += how.stage_bytes;
        offset = offset == how.terms_at ? 0 : offset;
    };
    ROLLED
    for (int i = 0; i < TILE_STAGES; i++)
        refill(now.begin + i);
    ROLLED
    for (int chunk = now.begin; chunk < now.end; chunk++) {
        const uint32_t stage = ring + offset;
        await_copies<2 * TILE_STAGES - 3>(); // A refill commits two groups.
        __syncwarp();
        meet_if(meets_first);
        const Terms terms[] = {{p, reader, stage + scales, 0, memory, check[0]},
                               {p, reader, stage + scales, 1, memory, check[1]}};
        if (!EXACT)
            __syncwarp();
        decoded_chunk w;
        UNROLL
        for (int j = 0; j < STRIPS; j++) {
            Strip strip(constants, stage + codes + j * strip_bytes(KIND) / 2);
            UNROLL
            for (int f = 0; f < FRAGMENTS; f++) {
                decode_fragment<T, EXACT>(strip, terms[j], f, table, w.terms[j], w.fragments[f][j]);
                UNROLL
                for (uint32_t &word : w.fragments[f][j]) // It is decoded here, and not later.
                    word = kept(word);
            }
        }
        __syncwarp();
        meet_if(!meets_first);
        refill(chunk + TILE_STAGES);
        multiply_bands<T, EXACT>(w, stage, rows, bands, total);
    }
}

template <class T>
__global__ __launch_bounds__(32 * MOST_TILE_WARPS,
                             1) void tiles_kernel(const __grid_constant__ tile_grid grid,
                                                  const __grid_constant__ tile_sharing how,
                                                  const __grid_constant__ weights_product p,
                                                  const passed_bands passed,
                                                  const __grid_constant__ mma_writer writer) {
    extern __shared__ __align__(1024) char memory[];
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
    job_list jobs(p, how, grid);
    await_inputs();
    ROLLED
    for (job now; jobs.next(how, now);) {
        place at = grid.corner(now.tile);
        if (!find_expert(p.experts, at))
            continue;
        at.column += MMA_POSITIONS * warp;
        const int rows = min(p.m - static_cast<int>(at.row), how.rows), bands = div_up(rows, BAND);
        const tile_inputs in = {{p, at}, {p, at}, {p, at, rows}};
        tile_sums total = {};
        scale_check check[STRIPS];
        const auto multiply = [&](auto kind, auto exact) __attribute__((always_inline)) {
            multiply_chunks<kind.value, T, exact.value>(p, how, in, now, bands,
                                                        shared_address(memory), warp, check, total);
        };
        with_loop<T>(p.w, how.scales_sums, multiply);
        UNROLL
        for (int j = 0; j < STRIPS; j++)
            check[j].report(p, static_cast<int>(at.column) + 16 * j + threadIdx.x % 32 / 4 * 2);
        __syncthreads(); // The writer reuses the ring.
        if (passed.join(how, now, jobs.chunks, warp, bands, total))
            write_bands(p, writer, at, bands, total, memory + warp * WRITTEN_BYTES);
        __syncthreads();
    }
}

} // namespace

mulacc_status run_weights_tiles(const session &s, const weights_product &p, const tile_sharing &how,
                                char *workspace, const epilogue &e) {
    weights_product own = p;
    own.is_read_once = p.m <= how.rows && !p.experts;
    own.staged = how.scales;
    const tile_grid grid(p.m, p.w.lines, p.batch, how.rows, MMA_POSITIONS * how.groups);
    return launch(s, p.a.type == MULACC_F16 ? tiles_kernel<__half> : tiles_kernel<__nv_bfloat16>,
                  {how.blocks, 32 * how.groups, how.bytes}, grid, how, own, passed_bands{workspace},
                  mma_writer_of(e, false));
}
