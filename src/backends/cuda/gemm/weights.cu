// Chooses how a product by quantised weights runs, and enqueues its kernels.
#include "backends/cuda/gemm/weights.cuh"

#include "backends/cuda/format/blocks.cuh"
#include "backends/cuda/gemm/grouped.cuh"
#include "backends/cuda/gemm/weights_fp8.cuh"
#include "gemm/pack/device.h"

#include <cmath>

namespace {

// Up to this many rows the mma.sync kernel is faster than wgmma on an H200. Bytes leave less of its
// shared memory for the rows.
constexpr int MOST_MMA_ROWS = 8, MOST_MMA_ROWS_FOR_BYTES = 4;
// A panel of widened weights is whole tiles of the dense kernels.
constexpr int PANEL_UNIT = 256;

// Over so many rows, a pass that widens the weights is repaid by the dense kernel. These are from
// Hopper, the last two with wgmma disabled.
int most_fused_rows(const session &s, const weights &w) {
    return s.has_wgmma() ? 2048 : scales_by_chunks(w) ? 768 : 512;
}

enum class method { MMA, STREAM, TILES, WGMMA, WIDENED };

// A copy of A or B in the scratch. It has no bytes if the operand is read where it lies.
struct staging {
    operand from, to;
    int64_t bytes;
};

struct plan {
    method how;
    weights_product p;
    staging copy[2];
    stream_sharing stream;
    tile_sharing tiles;
    wgmma_sharing tiling;
    int panel;           // positions
    mulacc_choice dense; // for the panel that needs most workspace

    int64_t pitch() const { return round_up(p.w.k, CHUNK) * 2; }
    // Panels follow a flag, which says that a weight has overflowed.
    int64_t own_bytes() const {
        return copy[0].bytes + copy[1].bytes + tiles.workspace() + tiling.workspace() +
               (panel ? SCRATCH_ALIGNMENT + panel * pitch() : 0);
    }
    uint64_t workspace() const {
        return (own_bytes() ? own_bytes() + SCRATCH_ALIGNMENT - 1 : 0) + dense.workspace_bytes;
    }
};

staging staging_of(const operand &from, int64_t k, const int batch[2]) {
    const int64_t pitch = pitch_for(div_up(k * bits_of(from.type), 8)), item = from.lines * pitch;
    const int64_t units = elements_per_byte(from.type), first = distinct(from, batch, 0);
    const device_matrix to = {
        nullptr,
        pitch * units,
        bytes_of(from.type),
        {from.batch[0] ? item * units : 0, from.batch[1] ? first * item * units : 0},
        from.type};
    return {from,
            {to, from.lines, false},
            round_up(item * first * distinct(from, batch, 1), SCRATCH_ALIGNMENT)};
}

bool is_dense(const operand &x, int64_t k) { return is_vectorisable(x, k) && !x.mn_major; }

// A block takes one tile, and the smallest has 8 rows.
bool suits_kernels(const device_product &p) {
    constexpr int64_t MOST_BLOCKS = 1 << 30;
    return suits_fast_kernels(p) &&
           div_up(p.m, 8) * div_up(p.n, MMA_POSITIONS) * p.batch[0] * p.batch[1] <= MOST_BLOCKS;
}

plan start_plan(const session &s, const device_product &p) {
    plan x = {};
    x.p = {static_cast<int>(p.m),
           {static_cast<int>(p.batch[0]), static_cast<int>(p.batch[1])},
           p.gated,
           p.is_packed,
           p.m <= MOST_FEW_ROWS,
           is_dense(operand_of(p.a.codes, p.m, p.k), p.k),
           s.on->faults,
           p.a.codes,
           {}};
    return x;
}

// Whether the aligned word around each 8-bit zero point may be read. Packing pads their rows.
bool has_whole_words(const device_product &p) {
    const device_matrix &m = p.b.zero;
    const int64_t all = reinterpret_cast<intptr_t>(m.data) | m.row | m.batch[0] | m.batch[1];
    return all % 4 == 0 && (p.is_packed || (m.column == 1 && p.n % 4 == 0));
}

// Describes the plain codes `b`, which are dense, with the product's scales.
weights plain_weights(const device_product &p, const operand &b) {
    constexpr int ONE_GROUP = 30; // No step of the fast kernels survives this shift.
    const device_quantization &q = p.quantization;
    const int shift = std::min(q.group_shift, ONE_GROUP), units = elements_per_byte(b.type);
    weights w = {static_cast<int>(p.k),
                 static_cast<int>(p.n),
                 q.has_table         ? coding::TABLE
                 : is_nibble(b.type) ? coding::NIBBLES
                                     : coding::BYTES,
                 scaling::FLOATS,
                 static_cast<int>(-lowest_code(b.type)),
                 0,
                 shift,
                 shift,
                 p.b.zero.type == MULACC_S32 || has_whole_words(p),
                 static_cast<int>(round_up(div_up(p.k, units), 16)),
                 {b.data, b.row / units, 1, {b.batch[0] / units, b.batch[1] / units}, MULACC_U8},
                 p.b.scale,
                 p.b.zero,
                 1,
                 {}};
    float largest = FLT_MIN;
    for (int i = 0; i < 16; i++)
        largest = std::max(largest, std::abs(w.table[i] = q.table[i]));
    w.table_unit = std::ldexp(1.0F, std::ilogb(largest) - 7);
    return w;
}

// Returns the dense product for the panel at position `first`, with the scratch where it is now.
device_product panel_product(device_product p, const plan &x, int64_t first, char *widened) {
    p.n = std::min<int64_t>(x.panel, p.n - first);
    p.a.codes = x.p.a;
    p.b = {{widened, 2, x.pitch(), {}, x.p.a.type}, {}, {}};
    p.quantization = {DEVICE_ONE_GROUP, false, {}};
    p.is_packed = false;
    for (int i = DEVICE_OUT; i < DEVICE_OPERANDS; i++) {
        device_operand *o = device_operand_at(&p, i);
        for (device_matrix *m : {&o->codes, &o->scale, &o->zero})
            m->data += m->data ? (first >> p.gated) * m->column : 0;
    }
    return p;
}

mulacc_status run_dense(const session &s, const device_call &call, const device_product &p,
                        mulacc_choice *choice) {
    session inner(&call);
    inner.on = s.on;
    return run_gemm(inner, p, choice);
}

// Makes the panels as few as fit in `room` bytes. It leaves `x` without any if that cannot be done.
mulacc_status plan_panels(const session &s, const device_product &p, double room, plan &x) {
    // A gated epilogue finds an up projection's terms half a product beyond its gate's.
    bool is_divisible = true;
    for (const device_operand &o : {p.c, p.bias})
        is_divisible &= !p.gated || !(o.codes.column || o.scale.column || o.zero.column);
    // A quarter of the narrowest weights fits, but the dense kernel may take some of the room.
    constexpr int MOST_PANELS = 8;
    device_call query = s.call;
    query.runs = false;
    for (int panels = 1; panels <= (is_divisible ? MOST_PANELS : 1); panels++) {
        plan own = x;
        own.panel = static_cast<int>(std::min(p.n, round_up(div_up(p.n, panels), PANEL_UNIT)));
        for (int64_t first = 0; first < p.n; first += own.panel) {
            mulacc_choice dense;
            TRY(run_dense(s, query, panel_product(p, own, first, nullptr), &dense));
            own.dense = dense.workspace_bytes >= own.dense.workspace_bytes ? dense : own.dense;
        }
        if (static_cast<double>(own.workspace()) <= room) {
            x = own;
            break;
        }
    }
    return MULACC_OK;
}

// Replaces the plan, whose kernel takes anything, with a faster one if that fits in `room` bytes.
mulacc_status improve(const session &s, const device_product &p, double room, plan &best) {
    if (!is_half(p.a.codes.type) || p.reproducible)
        return MULACC_OK;
    if (s.has_wgmma() && p.m <= MOST_STREAM_ROWS)
        best.stream = choose_stream_sharing(*s.on, best.p);
    if (best.stream.warps) {
        best.how = method::STREAM;
        return MULACC_OK;
    }
    if (p.m <= (bits_in(best.p.w.kind) == 8 ? MOST_MMA_ROWS_FOR_BYTES : MOST_MMA_ROWS))
        return MULACC_OK;
    plan x = best;
    if (!x.p.a_is_dense) {
        x.copy[0] = staging_of(operand_of(p.a.codes, p.m, p.k), p.k, x.p.batch);
        x.p.a = x.copy[0].to;
        x.p.a_is_dense = true;
    }
    if (static_cast<double>(x.workspace()) > room)
        return MULACC_OK;
    // Weights are rounded to the type of A only if the result is too.
    const bool may_round = p.out.codes.type == p.a.codes.type;
    const bool reads_out =
        p.c.codes.data == p.out.codes.data || p.addend.codes.data == p.out.codes.data;
    if (may_round && !(p.a.codes.type == MULACC_F16 && reads_out) && p.batch[0] * p.batch[1] == 1 &&
        p.m > most_fused_rows(s, x.p.w))
        TRY(plan_panels(s, p, room, x));
    const double spare = room - static_cast<double>(x.own_bytes() + SCRATCH_ALIGNMENT);
    if (!x.panel && s.has_wgmma())
        x.tiling = choose_wgmma_sharing(*s.on, x.p, may_round, spare);
    else if (!x.panel && p.m > MOST_FEW_ROWS)
        x.tiles = choose_tile_sharing(*s.on, x.p, may_round, spare);
    x.how = x.panel         ? method::WIDENED
            : x.tiling.rows ? method::WGMMA
            : x.tiles.rows  ? method::TILES
                            : method::MMA;
    best = x;
    return MULACC_OK;
}

// If a weight overflows f16, the exact kernel does the product again, and otherwise it finds its
// one item absent. So in f16 the epilogue must not read the output.
mulacc_status run_panels(const session &s, const device_product &p, const plan &x, char *scratch) {
    const bool may_overflow = x.p.a.type == MULACC_F16;
    int *const overflows = reinterpret_cast<int *>(scratch);
    char *const widened = scratch + SCRATCH_ALIGNMENT;
    if (may_overflow)
        TRY(cudaMemsetAsync(overflows, NO_EXPERT & 0xff, sizeof *overflows, s.stream()));
    device_call call = s.call;
    call.workspace = call.workspace ? widened + x.panel * x.pitch() : nullptr;
    call.workspace_bytes = x.dense.workspace_bytes;
    for (int first = 0; first < p.n; first += x.panel) {
        const device_product part = panel_product(p, x, first, widened);
        mulacc_choice unused;
        TRY(widen_weights(s, x.p, first, static_cast<int>(part.n), widened, x.pitch(), overflows));
        TRY(run_dense(s, call, part, &unused));
    }
    weights_product again = x.p;
    again.experts = overflows;
    return may_overflow ? run_weights_mma(s, again, choose_mma_sharing(*s.on, again, false),
                                          epilogue_of(p, nullptr, s.on->faults))
                        : MULACC_OK;
}

mulacc_status finish(session &s, const device_product &p, double room, plan &x,
                     mulacc_choice *choice) {
    TRY(improve(s, p, room, x));
    const bool is_staged = x.copy[0].bytes || x.copy[1].bytes;
    const job_sharing &jobs =
        x.how == method::TILES ? x.tiles : static_cast<job_sharing &>(x.tiling);
    *choice = {sizeof *choice, 1, x.workspace(),
               x.how == method::WIDENED  ? x.dense.kernel
               : x.how == method::STREAM ? "mma_weights_tma"
               : x.how == method::TILES  ? "mma_weights_tiles"
               : x.how == method::WGMMA  ? "wgmma_weights"
                                         : "mma_weights",
               x.how == method::WIDENED ? "widened"
               : jobs.span              ? (is_staged ? "staged and stream-k" : "stream-k")
               : jobs.parts > 1         ? (is_staged ? "staged and split" : "split")
                                        : (is_staged ? "staged" : "tiled")};
    if (!s.call.runs)
        return MULACC_OK;
    char *scratch = nullptr;
    if (x.own_bytes())
        TRY(s.borrow(x.own_bytes() + (s.call.workspace ? x.dense.workspace_bytes : 0), &scratch));
    for (int i = 0; i < 2; scratch += x.copy[i++].bytes)
        if (staging &copy = x.copy[i]; copy.bytes) {
            (i ? x.p.w.codes : x.p.a).data = copy.to.data = scratch;
            TRY(stage(s, copy.from, copy.to, p.k, x.p.batch, false));
        }
    if (x.how == method::WIDENED)
        return run_panels(s, p, x, scratch);
    const epilogue e = epilogue_of(p, nullptr, s.on->faults);
    return x.how == method::WGMMA   ? run_weights_wgmma(s, x.p, x.tiling, scratch, e)
           : x.how == method::TILES ? run_weights_tiles(s, x.p, x.tiles, scratch, e)
           : x.how == method::STREAM
               ? run_weights_stream(s, x.p, x.stream, e)
               : run_weights_mma(s, x.p, choose_mma_sharing(*s.on, x.p, p.reproducible), e);
}

// The kernels read whole pieces, and only packed weights are padded to those.
bool needs_staging(const device_product &p, const operand &b) {
    return !is_dense(b, p.k) || (!p.is_packed && p.k * bits_of(b.type) % 128);
}

bool needs_simple_kernel(const device_product &p) {
    // Two 16-bit parts of a table's entry err by 2^-17, as a sum of this many terms in f32 may.
    constexpr int SHORTEST_K_FOR_TABLES = 128;
    const bool far_scales = std::max(std::abs(p.b.scale.row), std::abs(p.b.zero.row)) > INT32_MAX;
    return !suits_kernels(p) || far_scales || p.reproducible ||
           (p.quantization.has_table && p.k < SHORTEST_K_FOR_TABLES);
}

staging staging_of_codes(const device_product &p) {
    const operand b = operand_of(transposed(p.b.codes), p.n, p.k);
    const int batch[] = {static_cast<int>(p.batch[0]), static_cast<int>(p.batch[1])};
    return needs_staging(p, b) ? staging_of(b, p.k, batch) : staging{b, b, 0};
}

bool suits_plain_codes(const device_product &p) {
    plan x = {};
    x.copy[1] = staging_of_codes(p);
    return !needs_simple_kernel(p) && static_cast<double>(x.workspace()) <= most_workspace(p);
}

// What takes only the size of the codes sees FP8 as u8.
device_product with_byte_codes(device_product p) {
    p.b.codes.type = MULACC_U8;
    return p;
}

mulacc_status run_plain_codes(session &s, const device_product &p, mulacc_type codes,
                              mulacc_choice *choice) {
    plan x = start_plan(s, p);
    x.copy[1] = staging_of_codes(p);
    x.p.w = plain_weights(p, x.copy[1].to);
    if (is_fp8(codes)) {
        x.p.w.kind = coding::FP8;
        x.p.w.codes.type = codes;
    }
    x.p.is_ready &= !x.copy[1].bytes;
    return finish(s, p, most_workspace(p), x, choice);
}

} // namespace

bool has_quantised_weights(const device_product &p) {
    return p.accumulator != MULACC_S32 && is_code(p.b.codes.type);
}

mulacc_status run_weights_of_bands(const session &s, const device_product &p,
                                   const band_list &list) {
    const operand b = operand_of(transposed(p.b.codes), p.n, p.k);
    if (needs_staging(p, b) || needs_simple_kernel(p))
        return run_simple(s, p, &list);
    weights_product own = start_plan(s, p).p;
    own.w = plain_weights(p, b);
    own.experts = list.experts;
    const epilogue e = epilogue_of(p, nullptr, s.on->faults);
    if (is_half(own.a.type) && own.a_is_dense && p.m > MOST_FEW_ROWS)
        if (const tile_sharing how =
                choose_tile_sharing(*s.on, own, p.out.codes.type == own.a.type, 0);
            how.rows)
            return run_weights_tiles(s, own, how, nullptr, e);
    return run_weights_mma(s, own, choose_mma_sharing(*s.on, own, false), e);
}

mulacc_status run_weights(session &s, const device_product &p, mulacc_choice *choice) {
    if (suits_plain_codes(p))
        return run_plain_codes(s, p, p.b.codes.type, choice);
    *choice = {sizeof *choice, 1, 0, "fma_simple", "tiled"};
    return s.call.runs ? run_simple(s, p) : MULACC_OK;
}

bool suits_fp8_weights(const device_product &p) {
    return is_half(p.a.codes.type) && is_fp8(p.b.codes.type) && p.m > MOST_FEW_ROWS &&
           suits_plain_codes(with_byte_codes(p));
}

mulacc_status run_fp8_weights(session &s, const device_product &p, mulacc_choice *choice) {
    return run_plain_codes(s, with_byte_codes(p), p.b.codes.type, choice);
}

mulacc_status run_block_gemm(session &s, const device_block_product &product,
                             mulacc_choice *choice) {
    const device_product &p = product.product;
    const device_blocks &b = product.b;
    if (std::max(p.batch[0], p.batch[1]) > INT32_MAX || !suits_kernels(p))
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "on the cuda back end, a product by %s weights must have under 2^29 rows, and "
                    "at most 2^30 tiles of 8 by 32 outputs",
                    b.format);
    plan x = start_plan(s, p);
    x.p.w = weights_of(b);
    const double bytes = static_cast<double>(b.k / b.weights * b.bytes) * static_cast<double>(b.n);
    return finish(s, p, most_workspace(p) - 2 + 2 * bytes, x, choice);
}
