// Chooses attention's kernels, and launches them in turn.
#include "backends/cuda/nn/attention/attention.cuh"

#include <cmath>

namespace {

// The tiled kernels count rows and blocks in 32 bits, with room to round them up.
constexpr double MOST_ROWS = 1 << 30;

// Returns whether a matrix can be read in aligned pieces of 16 bytes.
bool has_aligned_rows(const device_matrix &m, int64_t columns) {
    return m.column == bytes_of(m.type) && (reinterpret_cast<uintptr_t>(m.data) | m.row |
                                            m.batch[0] | m.batch[1] | columns * m.column) %
                                                   16 ==
                                               0;
}

// The Tensor Cores take the weights rounded to the operands' type. That error is no larger than the
// output's own rounding only if the output has that type too. Codes become that type as well.
mulacc_type type_of_tiles(const device_attention &a) {
    const auto suits = [&](const device_matrix &m, int64_t columns) {
        return m.type == MULACC_S8 || (m.type == a.q.type && has_aligned_rows(m, columns));
    };
    return is_half(a.q.type) && suits(a.q, a.width) && suits(a.k.elements, a.width) &&
                   suits(a.v.elements, a.value_width) && suits(a.out, a.value_width)
               ? a.q.type
               : MULACC_F32;
}

staged_operand staged(const device_cache &c, int64_t width, mulacc_type tiles) {
    const bool has_vectors = has_aligned_rows(c.elements, width) && c.group_shift &&
                             c.gap % 16 == 0 && c.scales.type != MULACC_F16;
    return {c, static_cast<int>(width),
            !has_vectors               ? staging::GATHERED
            : c.elements.type == tiles ? staging::COPIED
                                       : staging::CONVERTED};
}

attention_problem problem_of(const session &s, const device_attention &a, mulacc_type tiles) {
    constexpr int ONE_GROUP = 30;
    const int reach = a.window ? static_cast<int>(a.window) - 1 : INT32_MAX;
    // If f32 cannot hold this, the scores become NaN, and every row is redone in f64.
    const float ratio = a.scale / a.soft_cap,
                inner_scale = std::isnormal(ratio) || !a.scale ? ratio : NAN;
    return {staged({a.q, {}, 0, ONE_GROUP}, a.width, tiles),
            staged(a.k, a.width, tiles),
            staged(a.v, a.value_width, tiles),
            a.mask,
            a.out,
            a.key_count,
            a.query_start,
            a.key_start,
            a.page_table,
            a.batch,
            a.heads,
            static_cast<int>(a.group),
            static_cast<int>(a.queries),
            static_cast<int>(a.keys),
            static_cast<int>(std::min<int64_t>(a.page_table.data ? a.pages : a.batch, INT32_MAX)),
            reach,
            a.causal ? 0 : reach,
            divisor(a.page_size),
            a.soft_cap ? a.soft_cap : a.scale,
            inner_scale,
            a.scale,
            a.soft_cap,
            a.causal,
            a.reproducible,
            a.key_count.data || a.query_start.data || a.key_start.data,
            nullptr,
            s.on->faults};
}

// Hopper's kernel has 128 queries of one head in a tile, and never splits the keys. It is nearly
// twice as fast as the tiled kernel, so it wins while it wastes under half of the GPU. Few keys are
// not worth splitting. The sequences of a ragged batch that are decoded lower its mean length.
bool suits_hopper(const session &s, const attention_problem &p) {
    constexpr int ROWS = 128, FEW_KEYS = 1024;
    const int64_t queries = typical_queries(p), tiles = div_up(queries, ROWS) * p.heads * p.batch;
    return s.has_wgmma() && !p.reproducible && has_usual_scale(p) &&
           (!p.mask.data || p.mask.column == bytes_of(p.mask.type)) &&
           queries > (p.query_start.data ? ROWS / 8 : ROWS / 2) &&
           (2 * tiles >= s.on->sm_count || keys_in_reach(p, ROWS) <= FEW_KEYS) && p.keys > 1 &&
           suits_tma(p.q);
}

// Widening a key costs about as much as 256 rows' products with it. It takes no more workspace than
// twice the cache, unless that is broadcast.
bool repays_expansion(const attention_problem &p) {
    constexpr int LEAST_ROWS = 256;
    const auto suits = [&](const staged_operand &x) {
        return x.elements.type == MULACC_S8 && (x.elements.batch[1] || p.batch == 1) &&
               (x.elements.batch[0] || p.heads == p.group) && x.elements.row &&
               static_cast<double>(p.batch * (p.heads / p.group)) * p.keys * x.width < INT32_MAX;
    };
    return !p.page_table.data && !p.key_start.data && typical_queries(p) * p.group >= LEAST_ROWS &&
           (suits(p.k) || suits_tma(p.k)) && (suits(p.v) || suits_tma(p.v)) && !has_key_maps(p);
}

attention_problem expanded(attention_problem p, const expansion &to) {
    p.k = to.k;
    p.v = to.v;
    return p;
}

// A ragged batch may have both sequences to decode and longer ones. Only those get a list.
struct launches {
    tiled_launch decoded, tiled;
    const hopper_shape *hopper;
    block_list list;
    expansion expands;
};

launches choose_launches(const session &s, const attention_problem &p, mulacc_type tiles) {
    launches all = {};
    const bool has_few_rows = int64_t{p.queries} * p.group <= DECODING_ROWS,
               decodes = !p.reproducible &&
                         (has_few_rows || (p.query_start.data && p.group <= DECODING_ROWS));
    if (decodes)
        all.decoded = choose_tiling(s, p, tiles, true);
    if (decodes && has_few_rows)
        return all;
    if (tiles != MULACC_F32 && suits_hopper(s, p)) {
        all.expands = repays_expansion(p) ? plan_expansion(p, nullptr) : expansion{p.k, p.v, 0};
        all.hopper = &choose_hopper_shape(s, expanded(p, all.expands));
    } else {
        all.tiled = choose_tiling(s, p, tiles, false);
    }
    if (p.query_start.data)
        all.list = all.hopper ? block_list{all.hopper->rows, 1, decodes}
                              : block_list{all.tiled.shape->rows, p.group, decodes};
    return all;
}

// The list comes first in the workspace, and the launches take turns with the rest.
mulacc_status run_launches(session &s, attention_problem p, const launches &all,
                           mulacc_choice *choice) {
    const uint64_t list_bytes = sizeof(row_block) * length_of(p, all.list),
                   bytes = list_bytes + std::max({all.decoded.partial_bytes,
                                                  all.tiled.partial_bytes, all.expands.bytes});
    const tiled_launch &chief =
        all.decoded.shape && (!all.tiled.shape || p.queries <= p.batch) ? all.decoded : all.tiled;
    choice->kernel = all.hopper ? all.hopper->name : chief.shape->name;
    choice->method = !all.hopper && chief.plan.parts > 1 ? "split keys" : "tiled";
    choice->workspace_bytes = bytes ? bytes + SCRATCH_ALIGNMENT - 1 : 0;
    if (!s.call.runs)
        return MULACC_OK;
    char *memory = nullptr;
    if (bytes)
        TRY(s.borrow(bytes, &memory));
    row_block *const blocks = list_bytes ? reinterpret_cast<row_block *>(memory) : nullptr;
    if (all.decoded.shape)
        TRY(run_tiling(s, all.decoded, nullptr, memory + list_bytes));
    if (p.query_start.data)
        TRY(list_blocks(s, p, all.list, blocks));
    if (all.expands.bytes) {
        const expansion to = plan_expansion(p, memory + list_bytes);
        TRY(run_expansion(s, p, to));
        p = expanded(p, to);
    }
    p.blocks = blocks;
    return all.hopper        ? run_hopper_attention(s, p, *all.hopper)
           : all.tiled.shape ? run_tiling(s, all.tiled, blocks, memory + list_bytes)
                             : MULACC_OK;
}

} // namespace

mulacc_status run_attention(session &s, const device_attention &a, mulacc_choice *choice) {
    if (std::max(a.batch, a.heads) > INT32_MAX)
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "on the cuda back end, the batch and the heads must be fewer than 2^31");
    const mulacc_type tiles = type_of_tiles(a);
    const attention_problem p = problem_of(s, a, tiles);
    // A ragged batch pads each sequence to a block of up to 192 rows.
    const double queries = a.query_start.data
                               ? static_cast<double>(a.queries + 192 * a.batch)
                               : static_cast<double>(a.queries) * static_cast<double>(a.batch),
                 parts =
                     tiles == MULACC_F32 ? static_cast<double>(a.keys / LONGEST_F32_PART + 1) : 1;
    *choice = {sizeof *choice, 1, 0, "fma_rows", "dots"};
    if (a.batch && std::max(a.width, a.value_width) <= WIDEST_TILED &&
        queries * static_cast<double>(a.heads) * parts <= MOST_ROWS)
        return run_launches(s, p, choose_launches(s, p, tiles), choice);
    if (s.call.runs && a.query_start.data)
        TRY(list_blocks(s, p, {}, nullptr));
    return s.call.runs && a.batch ? run_wide_attention(s, p) : MULACC_OK;
}
