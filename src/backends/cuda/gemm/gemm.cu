// Chooses how a product runs, and enqueues its kernels.
#include "backends/cuda/gemm/operands.cuh"

#include <cmath>

namespace {

// A shorter sum is so accurate in f32 that three TF32 products would double its error.
constexpr int SHORTEST_SPLIT_TF32_K = 1024;
// k is split into at most about one part for each of an H100's SMs.
constexpr double MOST_PARTS = 128;

enum class method { FMA, WMMA, PIPELINE, DOUBLES, FEW_ROWS };

struct plan : tiling {
    method how;
    instruction kind;
    operands given, f; // `f` has the staged copies
    bool stages[2];
    device_matrix line_sums[2], partial;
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

// Decides which operands are copied first, and reserves scratch for those and for line sums.
void plan_staging(const device_product &p, plan &x) {
    for (int i = 0; i < 2; i++) {
        operand &f = i ? x.f.b : x.f.a;
        const bool splits = x.kind == instruction::SPLIT_TF32;
        const bool widens = (x.how == method::DOUBLES && p.accumulator == MULACC_F32) || splits;
        const mulacc_type type = widens ? MULACC_F32 : f.type;
        const int64_t line = div_up(p.k * bits_of(type), 8);
        const bool up_is_aligned = !p.gated || i == 0 || p.n / 2 * bytes_of(type) % 16 == 0;
        const bool takes_mn_major = up_is_aligned && (x.how == method::DOUBLES ||
                                                      (x.how == method::PIPELINE && is_half(type)));
        x.stages[i] =
            !is_vectorisable(f, p.k) || (f.mn_major && !takes_mn_major) || type != f.type || splits;
        x.f.b_is_ready &= i == 0 || !x.stages[i];
        if (x.stages[i])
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

// Chooses the tile, and splits k if that pays and the parts fit in `room` bytes.
void plan_tiles(const device_product &p, const gpu &on, double room, plan &x) {
    const int64_t block = 128 / bytes_of(x.f.a.type), blocks = div_up(x.f.k, block);
    const int64_t pitch = round_up(p.n * bytes_of(p.accumulator), 16),
                  items = p.batch[0] * p.batch[1];
    const double spare = room - static_cast<double>(x.bytes) - 2 * SCRATCH_ALIGNMENT;
    const double most_parts =
        items > 1 ? 1 : std::clamp(spare / static_cast<double>(p.m * pitch), 1.0, MOST_PARTS);
    static_cast<tiling &>(x) = choose_tiling(
        on, {p.m, p.n, blocks, items, x.how == method::DOUBLES ? bytes_of(x.f.a.type) : 0, x.kind,
             static_cast<int>(most_parts), true, p.gated});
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

plan choose(const device_product &p, const session &s) {
    const gpu &on = *s.on;
    const mulacc_type a = p.a.codes.type, b = p.b.codes.type;
    const bool integers = p.accumulator == MULACC_S32, halves = a == b && is_half(a);
    const bool exact_order = p.reproducible && !integers;
    plan simple = {};
    simple.how = suits_wmma(p) ? method::WMMA : method::FMA;
    simple.given = simple.f = {operand_of(p.a.codes, p.m, p.k),
                               operand_of(transposed(p.b.codes), p.n, p.k),
                               p.k,
                               0,
                               {static_cast<int>(p.batch[0]), static_cast<int>(p.batch[1])},
                               p.gated,
                               p.is_packed};
    if (exact_order || !suits_fast_kernels(p))
        return simple;

    plan x = simple;
    const bool hopper = s.has_wgmma();
    const bool splits = p.splits_tf32 && !p.rounds_to_tf32 && p.k >= SHORTEST_SPLIT_TF32_K;
    x.kind = integers           ? instruction::INTEGER
             : p.rounds_to_tf32 ? instruction::TF32
             : a == MULACC_F16  ? instruction::F16
                                : instruction::BF16;
    if (halves && is_vectorisable(x.f.b, p.k) && suits_few_rows(s, p, x.f.b)) {
        x.how = method::FEW_ROWS;
    } else if (integers || halves || p.rounds_to_tf32 || (splits && hopper)) {
        if (!hopper)
            return simple;
        x.how = method::PIPELINE;
        x.kind = splits ? instruction::SPLIT_TF32 : x.kind;
    } else if (s.has_fast_f64()) {
        x.how = method::DOUBLES;
    } else {
        return simple;
    }
    const double room = most_workspace(p);
    plan_staging(p, x);
    if (x.how == method::PIPELINE || x.how == method::DOUBLES)
        plan_tiles(p, on, room, x);
    return x.bytes && static_cast<double>(x.bytes + SCRATCH_ALIGNMENT) > room ? simple : x;
}

mulacc_choice choice_of(const plan &x) {
    static const char *const methods[] = {"tiled", "staged", "split", "staged and split"};
    const char *kernel = x.how == method::PIPELINE   ? PIPELINE_TILES[x.tile].name
                         : x.how == method::DOUBLES  ? DOUBLE_TILES[x.tile].name
                         : x.how == method::FEW_ROWS ? "mma_few_rows"
                         : x.how == method::WMMA     ? "mma_simple"
                                                     : "fma_simple";
    return {sizeof(mulacc_choice), 1,
            x.bytes ? static_cast<uint64_t>(x.bytes + SCRATCH_ALIGNMENT - 1) : 0, kernel,
            methods[(x.stages[0] || x.stages[1]) + 2 * (x.parts > 1)]};
}

mulacc_status run(session &s, const device_product &p, plan &x) {
    if (x.how == method::FMA || x.how == method::WMMA)
        return run_simple(s, p, x.how == method::WMMA);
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
    if (x.how == method::FEW_ROWS)
        return run_few_rows(s, x.f, whole);
    if (x.parts > 1) {
        place_in_scratch(x.partial);
        x.f.batch[0] = x.parts;
    }
    const epilogue first = x.parts > 1 ? identity_epilogue(p.m, p.n, x.partial) : whole;
    TRY(x.how == method::PIPELINE ? run_pipeline(s, x.f, x.kind, x.tile, x.cluster, first)
                                  : run_doubles(s, x.f, x.tile, first));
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
    if (has_quantised_weights(product))
        return run_weights(s, product, choice);
    const device_product p = oriented(product);
    plan x = choose(p, s);
    *choice = choice_of(x);
    return s.call.runs ? run(s, p, x) : MULACC_OK;
}
