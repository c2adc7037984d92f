// Chooses how a product runs, and enqueues its kernels.
#include "backends/cuda/gemm/floats.cuh"
#include "backends/cuda/gemm/mma.cuh"
#include "backends/cuda/gemm/operands.cuh"
#include "backends/cuda/gemm/shaped.cuh"
#include "backends/cuda/gemm/stage.cuh"

#include <cmath>

namespace {

// A shorter sum is so accurate in f32 that three TF32 products would double its error.
constexpr int SHORTEST_SPLIT_TF32_K = 1024;
// k is split into at most about one part for each of an H100's SMs.
constexpr double MOST_PARTS = 128;

// An unaligned operand is read where it lies if the other has at most this many lines, since
// staging would then take longer than the product.
constexpr int MOST_LINES_UNSTAGED = 256;

enum class method { FMA, SMALL, MMA, UNALIGNED_MMA, PIPELINE, SHAPED, DOUBLES, FLOATS, FEW_ROWS };

struct plan : tiling {
    method how;
    instruction kind;
    operands given, f; // `f` has the staged copies
    bool stages[2];
    device_matrix line_sums[2], partial;
    char *passed;
    shaped_workload work;
    shaped_tiling shape;
    int64_t bytes; // of scratch; the data of what lies there is 1 + its offset, until it is placed
};

// Kernels store along rows, so a column-major output is computed as its transpose.
device_product oriented(device_product p) {
    const device_matrix &out = p.out.codes;
    if (p.gated || p.m == 1 || (p.n > 1 && std::abs(out.row) >= std::abs(out.column)))
        return p;
    std::swap(p.m, p.n);
    std::swap(p.a, p.b);
    for (int i = 0; i < DEVICE_OPERANDS; i++) {
        device_operand *o = device_operand_at(&p, i);
        *o = {transposed(o->codes), transposed(o->scale), transposed(o->zero)};
    }
    return p;
}

// Reserves lines of `pitch` bytes for each item in which `like` differs.
device_matrix reserve(plan &x, const operand &like, mulacc_type type, int64_t pitch) {
    const int64_t item = like.lines * pitch, first = distinct(like, x.f.batch, 0),
                  units = elements_per_byte(type);
    const device_matrix m = {
        reinterpret_cast<char *>(x.bytes + 1),
        pitch * units,
        bytes_of(type),
        {like.batch[0] ? item * units : 0, like.batch[1] ? first * item * units : 0},
        type};
    x.bytes += round_up(item * first * distinct(like, x.f.batch, 1), SCRATCH_ALIGNMENT);
    return m;
}

// Only wgmma's A can be transposed on its way from shared memory, so only one side of a TF32
// product can be MN-major. If both are, the smaller is staged.
bool takes_mn_major_tf32(const device_product &p, const operands &f, int side) {
    const auto is_mn_major = [&](const operand &m) {
        return m.mn_major && is_vectorisable(m, p.k);
    };
    const bool is_b = is_mn_major(f.b) && !(is_mn_major(f.a) && p.m >= p.n) &&
                      can_write_transposed(epilogue_of(p, nullptr, nullptr));
    return side == is_b;
}

bool is_on_wgmma(const plan &x) { return x.how == method::PIPELINE || x.how == method::SHAPED; }

// Whether the plan's kernel reads an operand of that type where it lies.
bool reads_in_place(const device_product &p, const plan &x, int side) {
    const operand &f = side ? x.f.b : x.f.a, &other = side ? x.f.a : x.f.b;
    if (x.how == method::SMALL || x.how == method::UNALIGNED_MMA)
        return true;
    if (x.how == method::FLOATS && !(p.gated && side))
        return true;
    if (x.how == method::DOUBLES && other.lines <= MOST_LINES_UNSTAGED && !p.gated &&
        (f.mn_major ? f.row : f.column) == bytes_of(f.type))
        return true;
    const bool up_is_aligned = !p.gated || side == 0 || p.n / 2 * bytes_of(f.type) % 16 == 0;
    if (x.how == method::MMA || x.how == method::FLOATS)
        return has_whole_pieces(f, p.k) && (!f.mn_major || (!is_byte(f.type) && up_is_aligned));
    const bool takes_mn_major = x.how == method::DOUBLES || (is_on_wgmma(x) && is_half(f.type)) ||
                                (x.how == method::SHAPED && takes_mn_major_tf32(p, x.given, side));
    return is_vectorisable(f, p.k) && (!f.mn_major || (takes_mn_major && up_is_aligned));
}

// Decides which operands are copied first, and reserves scratch for those and for line sums.
void plan_staging(const device_product &p, plan &x) {
    for (int i = 0; i < 2; i++) {
        operand &f = i ? x.f.b : x.f.a;
        const bool splits = x.kind == instruction::SPLIT_TF32;
        const bool widens = (x.how == method::DOUBLES && p.accumulator == MULACC_F32) ||
                            x.how == method::FLOATS || splits;
        const mulacc_type type = widens ? MULACC_F32 : f.type;
        const int64_t line = div_up(p.k * bits_of(type), 8);
        x.stages[i] = type != f.type || splits || !reads_in_place(p, x, i);
        x.f.b_is_ready &= i == 0 || !x.stages[i];
        if (x.stages[i] && f.mn_major && is_on_wgmma(x) && is_half(f.type) && !splits && !p.gated &&
            can_realign(f, p.k, x.f.batch))
            f = {transposed(reserve(x, {f, p.k, false}, type, pitch_for(f.lines * bytes_of(type)))),
                 f.lines, true};
        else if (x.stages[i])
            f = {reserve(x, f, type, splits ? round_up(2 * line, 128) : pitch_for(line)), f.lines,
                 false};
        if (p.accumulator == MULACC_S32 && (i ? p.a : p.b).zero.data) {
            x.line_sums[i] = reserve(x, f, MULACC_S32, 4);
            x.line_sums[i].column = 0;
            x.line_sums[i] = i ? transposed(x.line_sums[i]) : x.line_sums[i];
        }
    }
    if (x.kind == instruction::SPLIT_TF32)
        x.f.k = round_up(2 * p.k, 32);
}

// Returns the operands with a null in place of each staged copy, which will be as well aligned.
operands as_if_placed(const plan &x) {
    operands f = x.f;
    f.a.data = x.stages[0] ? nullptr : f.a.data;
    f.b.data = x.stages[1] ? nullptr : f.b.data;
    return f;
}

void plan_shape(const device_product &p, const session &s, double room, plan &x) {
    x.work =
        shaped_workload_of(s, as_if_placed(x), x.kind, epilogue_of(p, nullptr, nullptr),
                           std::max(room - static_cast<double>(x.bytes) - SCRATCH_ALIGNMENT, 0.0));
    x.shape = choose_shaped_tiling(x.work);
    x.passed = reinterpret_cast<char *>(x.bytes + 1);
    x.bytes += x.work.workspace_bytes(x.shape);
}

// Chooses the tile, and splits k if that pays and the parts fit in `room` bytes.
void plan_tiles(const device_product &p, const session &s, double room, plan &x) {
    const gpu &on = *s.on;
    const int64_t block = 128 / bytes_of(x.f.a.type), blocks = div_up(x.f.k, block);
    const int64_t pitch = round_up(p.n * bytes_of(p.accumulator), 16),
                  items = p.batch[0] * p.batch[1];
    const double spare = room - static_cast<double>(x.bytes) - 2 * SCRATCH_ALIGNMENT;
    const double most_parts =
        items > 1 ? 1 : std::clamp(spare / static_cast<double>(p.m * pitch), 1.0, MOST_PARTS);
    workload w = {p.m,
                  p.n,
                  blocks,
                  items,
                  x.how == method::DOUBLES ? bytes_of(x.f.a.type) : 0,
                  x.kind,
                  static_cast<int>(most_parts),
                  true,
                  p.gated,
                  spare};
    w.fours = x.how == method::PIPELINE ? resident_clusters(s, 4) : 0;
    const operands f = as_if_placed(x);
    w.side[0] = {f.a.mn_major, alignment_of(f.a)};
    w.side[1] = {f.b.mn_major, alignment_of(f.b)};
    static_cast<tiling &>(x) = x.how == method::UNALIGNED_MMA ? choose_unaligned_tiling(on, w)
                               : x.how == method::MMA         ? choose_mma_tiling(on, w)
                               : x.how == method::DOUBLES     ? choose_double_tiling(on, w)
                               : x.how == method::FLOATS      ? choose_float_tiling(on, w)
                                                              : choose_tiling(on, w);
    if (x.span) {
        x.passed = reinterpret_cast<char *>(x.bytes + 1);
        x.bytes += x.passed_bytes;
    }
    if (x.parts > 1) {
        x.f.gated = false; // The gate is applied where the parts are added.
        x.f.chunk = div_up(blocks, x.parts) * block;
        x.parts = static_cast<int>(div_up(x.f.k, x.f.chunk));
        x.partial = {reinterpret_cast<char *>(x.bytes + 1),
                     pitch,
                     bytes_of(p.accumulator),
                     {p.m * pitch, 0},
                     p.accumulator};
        x.bytes += x.parts * p.m * pitch;
    }
}

// Whether a warp for each tile is quicker than a block. That is so for an item that would leave
// half of a block's tile empty, or that fits in one and has unaligned rows. There must be enough
// items to fill the GPU, unless k is short.
bool suits_small(const device_product &p, const operands &f, const gpu &on) {
    constexpr int64_t BLOCK_SIDE = 64, ITEMS_FOR_EACH_SM = 4, SHORT_K = 128;
    const int64_t items = p.batch[0] * p.batch[1];
    const bool is_aligned =
        is_vectorisable(f.a, p.k) && is_vectorisable(f.b, p.k) && p.out.codes.row % 16 == 0;
    return !p.gated && items > 1 && std::max(p.m, p.n) <= BLOCK_SIDE &&
           (std::min(p.m, p.n) <= BLOCK_SIDE / 2 || (!is_aligned && p.accumulator != MULACC_F64)) &&
           (items >= ITEMS_FOR_EACH_SM * on.sm_count || p.k <= SHORT_K);
}

// Whether the Tensor Cores are better fed from an unaligned operand than from a staged copy.
bool suits_unaligned(const device_product &p, const operands &f) {
    const auto suits = [&](const operand &own, const operand &other) {
        return is_vectorisable(own, p.k) || other.lines <= MOST_LINES_UNSTAGED;
    };
    return !p.gated && !(is_vectorisable(f.a, p.k) && is_vectorisable(f.b, p.k)) &&
           suits(f.a, f.b) && suits(f.b, f.a);
}

instruction instruction_of(const device_product &p) {
    return p.accumulator == MULACC_S32                     ? instruction::INTEGER
           : p.rounds_to_tf32                              ? instruction::TF32
           : p.splits_tf32 && p.k >= SHORTEST_SPLIT_TF32_K ? instruction::SPLIT_TF32
           : p.a.codes.type == MULACC_F16                  ? instruction::F16
                                                           : instruction::BF16;
}

// Whether the Tensor Cores take the operands' type as it is.
bool is_native(const device_product &p) {
    return p.rounds_to_tf32 || (p.a.codes.type == p.b.codes.type && is_half(p.a.codes.type));
}

method method_of(const device_product &p, const session &s, const plan &x) {
    const bool integers = x.kind == instruction::INTEGER,
               splits = x.kind == instruction::SPLIT_TF32;
    if (!p.k || (p.reproducible && !integers) || !has_short_counts(p))
        return method::FMA;
    const bool doubles = !integers && !splits && !is_native(p);
    if (doubles && !s.has_fast_f64() && p.accumulator != MULACC_F32)
        return method::FMA;
    if (!integers && !splits && p.a.codes.type == p.b.codes.type && suits_small(p, x.f, *s.on))
        return method::SMALL;
    if (doubles)
        return s.has_fast_f64() ? method::DOUBLES : method::FLOATS;
    if (is_native(p) && !p.rounds_to_tf32 && suits_fast_kernels(p) && is_vectorisable(x.f.b, p.k) &&
        suits_few_rows(s, p, x.f.b))
        return method::FEW_ROWS;
    if (is_native(p) && suits_unaligned(p, x.f))
        return method::UNALIGNED_MMA;
    if (!s.has_wgmma())
        return method::MMA;
    return integers || splits || p.gated ? method::PIPELINE : method::SHAPED;
}

plan plan_for(const device_product &p, const session &s, plan x, method how) {
    x.how = how;
    if (how == method::SMALL) {
        x.tile = std::max(p.m, p.n) <= SMALL_TILES[1].m;
        x.tile += is_native(p) || s.has_fast_f64() ? 0 : FIRST_SMALL_FMA_TILE;
    } else if (how != method::FMA) {
        plan_staging(p, x);
        if (how == method::SHAPED)
            plan_shape(p, s, most_workspace(p), x);
        else if (how != method::FEW_ROWS)
            plan_tiles(p, s, most_workspace(p), x);
    }
    return x;
}

plan choose(const device_product &p, const session &s) {
    plan start = {};
    start.kind = instruction_of(p);
    start.given = start.f = {operand_of(p.a.codes, p.m, p.k),
                             operand_of(transposed(p.b.codes), p.n, p.k),
                             p.k,
                             0,
                             {static_cast<int>(p.batch[0]), static_cast<int>(p.batch[1])},
                             p.gated,
                             p.is_packed};
    const plan x = plan_for(p, s, start, method_of(p, s, start));
    // Even a staged copy may have lines too long for these two.
    const bool is_reachable = (x.how != method::MMA && !(x.how == method::FLOATS && p.gated)) ||
                              (has_short_tiles(x.f.a, x.f.k) && has_short_tiles(x.f.b, x.f.k));
    if (is_reachable &&
        (!x.bytes || static_cast<double>(x.bytes + SCRATCH_ALIGNMENT) <= most_workspace(p)))
        return x;
    return plan_for(p, s, start, is_native(p) && !p.gated ? method::UNALIGNED_MMA : method::FMA);
}

const char *kernel_of(const plan &x) {
    switch (x.how) {
    case method::FMA:
        return "fma_simple";
    case method::SMALL:
        return SMALL_TILES[x.tile].name;
    case method::MMA:
        return MMA_TILES[x.tile].name;
    case method::UNALIGNED_MMA:
        return "mma_unaligned_64x64";
    case method::PIPELINE:
        return PIPELINE_TILES[x.tile].name;
    case method::SHAPED:
        return name_of(x.shape);
    case method::DOUBLES:
        return DOUBLE_TILES[x.tile].name;
    case method::FLOATS:
        return FLOAT_TILES[x.tile].name;
    case method::FEW_ROWS:
        return "mma_few_rows";
    }
    return nullptr;
}

mulacc_choice choice_of(const plan &x) {
    static const char *const methods[] = {
        "tiled", "staged", "split", "staged and split", "stream-k", "staged and stream-k"};
    const bool is_split = x.parts > 1 || x.shape.parts > 1 || x.shape.deep > 1;
    return {sizeof(mulacc_choice), 1,
            x.bytes ? static_cast<uint64_t>(x.bytes + SCRATCH_ALIGNMENT - 1) : 0, kernel_of(x),
            methods[(x.stages[0] || x.stages[1]) + (x.span || x.shape.span ? 4
                                                    : is_split             ? 2
                                                                           : 0)]};
}

mulacc_status run_kernel(const session &s, const plan &x, const epilogue &e) {
    switch (x.how) {
    case method::SMALL:
        return run_small(s, x.f, x.kind == instruction::TF32, x.tile, e);
    case method::MMA:
        return run_mma(s, x.f, x.kind, x.tile, e);
    case method::UNALIGNED_MMA:
        return run_unaligned_mma(s, x.f, x.kind, e);
    case method::PIPELINE:
        return run_pipeline(s, x.f, x.kind, x, x.passed, e);
    case method::SHAPED:
        return run_shaped(s, x.f, x.kind, x.work, x.shape, x.passed, e);
    case method::DOUBLES:
        return run_doubles(s, x.f, x.tile, e);
    case method::FLOATS:
        return run_floats(s, x.f, x.tile, e);
    case method::FEW_ROWS:
        return run_few_rows(s, x.f, e);
    case method::FMA:
        break;
    }
    return FAIL(MULACC_ERROR_UNSUPPORTED, "this product has no tiled kernel");
}

mulacc_status run(session &s, const device_product &p, plan &x) {
    if (x.how == method::FMA)
        return run_simple(s, p);
    char *scratch = nullptr;
    if (x.bytes)
        TRY(s.borrow(x.bytes, &scratch));
    const auto place_in_scratch = [=](device_matrix &m) {
        m.data = scratch + (reinterpret_cast<uintptr_t>(m.data) - 1);
    };
    for (int i = 0; i < 2; i++) {
        operand &f = i ? x.f.b : x.f.a;
        if (x.stages[i]) {
            place_in_scratch(f);
            TRY(stage(s, i ? x.given.b : x.given.a, f, p.k, x.f.batch,
                      x.kind == instruction::SPLIT_TF32));
        }
        if (x.line_sums[i].data) {
            place_in_scratch(x.line_sums[i]);
            TRY(sum_lines(s, f, x.line_sums[i].data, p.k, x.f.batch));
        }
    }
    const epilogue whole = epilogue_of(p, x.line_sums, s.on->faults);
    if (x.passed)
        x.passed = scratch + (reinterpret_cast<uintptr_t>(x.passed) - 1);
    if (x.parts > 1) {
        place_in_scratch(x.partial);
        x.f.batch[0] = x.parts;
    }
    TRY(run_kernel(s, x, x.parts > 1 ? identity_epilogue(p.m, p.n, x.partial) : whole));
    return x.parts > 1 ? reduce_split_k(s, whole, x.partial, x.parts) : MULACC_OK;
}

} // namespace

// Columns are dense and aligned, which is how the fast kernels read B without staging it.
void lay_out_matrix(mulacc_tensor *b) {
    const int bits = bits_of(b->type);
    b->stride[0] = 1;
    b->stride[1] = pitch_for(div_up(b->size[0] * bits, 8)) * 8 / bits;
}

mulacc_status run_gemm(session &s, const device_product &product, mulacc_choice *choice) {
    if (std::max(product.batch[0], product.batch[1]) > INT32_MAX)
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "on the cuda back end, a batch axis must have under 2^31 items");
    if (product.accumulator == MULACC_CF32 || product.accumulator == MULACC_CF64)
        return run_complex(s, product, choice);
    if (has_quantised_weights(product))
        return run_weights(s, product, choice);
    const device_product p = oriented(product);
    plan x = choose(p, s);
    *choice = choice_of(x);
    return s.call.runs ? run(s, p, x) : MULACC_OK;
}
