// Widens the keys in use of an int8 cache, and their values, into the workspace. Many queries then
// share that work, and the TMA can feed them.
#include "backends/cuda/nn/attention/staging.cuh"

namespace {

constexpr int THREADS = 256, EACH = 16;

// No tile of Hopper's kernel starts further than this before the first key that it needs.
constexpr int LONGEST_TILE = 176;

template <class T>
DEVICE void expand(const staged_operand &from, const staged_operand &to, row_place at, int column) {
    if (from.elements.type != MULACC_S8 || column >= from.width)
        return;
    float values[2][8];
    if (from.how == staging::CONVERTED) {
        const float scale =
            from.scales.data ? load_float(scale_of(from, at, column), from.scales.type) : 1;
        widen(*reinterpret_cast<const uint4 *>(element_of(from, at, column)), MULACC_S8, scale,
              reinterpret_cast<float(&)[EACH]>(values));
    } else {
        load_eight(from, at, column, values[0]);
        load_eight(from, at, column + 8, values[1]);
    }
    UNROLL
    for (int i = 0; i < 2; i++) {
        const float(&y)[8] = values[i];
        reinterpret_cast<uint4 *>(row_of(to.elements, at))[column / 8 + i] = {
            pack_pair<T>(y[0], y[1]), pack_pair<T>(y[2], y[3]), pack_pair<T>(y[4], y[5]),
            pack_pair<T>(y[6], y[7])};
    }
}

// A block takes THREADS pieces of one key head.
template <class T>
__global__ __launch_bounds__(THREADS) void expand_kernel(
    const __grid_constant__ attention_problem p, const __grid_constant__ expansion to,
    divisor by_pieces, divisor by_blocks, divisor by_key_heads) {
    row_place at = {static_cast<int>(blockIdx.x), 0, 0};
    at.row = by_blocks.take(at.item) * THREADS + threadIdx.x;
    at.head = by_key_heads.take(at.item);
    const int column = EACH * by_pieces.take(at.row);
    await_inputs();
    const sequence s = sequence_of(p, at.item);
    if (at.row >= s.end_key || at.row < keys_seen(p, s, s.first_query).begin - LONGEST_TILE)
        return;
    expand<T>(p.k, to.k, at, column);
    expand<T>(p.v, to.v, at, column);
}

} // namespace

expansion plan_expansion(const attention_problem &p, char *memory) {
    expansion to = {p.k, p.v, 0};
    for (staged_operand *x : {&to.k, &to.v}) {
        if (x->elements.type != MULACC_S8)
            continue;
        const int64_t row = 2 * round_up(x->width, EACH), head = row * p.keys,
                      item = head * (p.heads / p.group);
        x->elements = {
            memory ? memory + to.bytes : nullptr, row, 2, {head, item}, p.q.elements.type};
        x->scales = {};
        x->gap = 0;
        x->how = staging::COPIED;
        to.bytes += item * p.batch;
    }
    return to;
}

mulacc_status run_expansion(const session &s, const attention_problem &p, const expansion &to) {
    const int64_t pieces = div_up(std::max(p.k.width, p.v.width), EACH),
                  blocks = div_up(pieces * p.keys, THREADS), key_heads = p.heads / p.group;
    return launch(
        s, p.q.elements.type == MULACC_F16 ? expand_kernel<__half> : expand_kernel<__nv_bfloat16>,
        {blocks * key_heads * p.batch, THREADS}, p, to, divisor(pieces), divisor(blocks),
        divisor(key_heads));
}
