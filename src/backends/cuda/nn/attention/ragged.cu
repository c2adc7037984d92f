// Prepares a ragged batch, whose lengths only the GPU can read, for the kernels that follow.
#include "backends/cuda/nn/attention/row.cuh"

namespace {

constexpr int THREADS = 128;

// A sequence's blocks start at its number plus the whole blocks that the rows before it would fill.
// That leaves room for all of them without a prefix sum.
DEVICE row_block block_at(const attention_problem &p, block_list list, int64_t slot) {
    const auto first_slot = [&](int item, int first_query) {
        return int64_t{first_query} * list.rows_per_query / list.rows + item;
    };
    const sequence s = sequence_of(p, find_item(p, slot, first_slot));
    const int64_t index = slot - first_slot(s.item, s.first_query),
                  queries = s.end_query - s.first_query;
    const bool is_used = index >= 0 && index * list.rows < queries * list.rows_per_query &&
                         !(list.skips_decoded && queries * p.group <= DECODING_ROWS);
    return is_used ? row_block{s, static_cast<int>(index)} : row_block{};
}

// A warp writes each row.
DEVICE void clear_queries(const attention_problem &p, int begin, int end, int64_t thread,
                          int64_t threads) {
    for (int64_t row = thread / 32; row < (end - begin) * p.heads; row += threads / 32) {
        char *const to = row_of(
            p.out, {0, static_cast<int>(row % p.heads), begin + static_cast<int>(row / p.heads)});
        for (int column = threadIdx.x % 32; column < p.v.width; column += 32)
            store_float(to + column * p.out.column, p.out.type, 0);
    }
}

__global__ __launch_bounds__(THREADS) void list_kernel(const __grid_constant__ attention_problem p,
                                                       block_list list, int64_t length,
                                                       row_block *blocks) {
    const int64_t thread = int64_t{blockIdx.x} * THREADS + threadIdx.x,
                  threads = int64_t{gridDim.x} * THREADS;
    await_inputs();
    const int first = index_at(p.query_start, 0), end = index_at(p.query_start, p.batch);
    for (int64_t slot = thread; slot < length; slot += threads)
        blocks[slot] = block_at(p, list, slot);
    for (int64_t item = threads - 1 - thread; item < p.batch; item += threads)
        sequence_of(p, static_cast<int>(item));
    if (first < 0 || end < first || end > p.queries) {
        p.faults[BAD_INDEX] = 1;
        return;
    }
    clear_queries(p, 0, first, thread, threads);
    clear_queries(p, end, p.queries, thread, threads);
}

} // namespace

mulacc_status list_blocks(const session &s, const attention_problem &p, block_list list,
                          row_block *blocks) {
    return launch(s, list_kernel, {s.on->sm_count, THREADS}, p, list, length_of(p, list), blocks);
}
