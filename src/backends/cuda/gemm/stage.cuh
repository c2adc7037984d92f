// Says which operands `stage` can copy without transposing them.
#pragma once

#include "backends/cuda/gemm/gemm.cuh"

// Such an operand is copied run by run, which is quicker. Only then may the copy be MN-major.
inline bool can_realign(const operand &f, int64_t k, const int batch[2]) {
    constexpr int64_t SHORTEST_RUN = 128; // in bytes; the ends of a run are read byte by byte
    constexpr double MOST_ELEMENTS = 1 << 30;
    return !is_nibble(f.type) && (f.mn_major ? f.row : f.column) == bytes_of(f.type) &&
           (f.mn_major ? f.lines : k) * bytes_of(f.type) >= SHORTEST_RUN &&
           static_cast<double>(f.lines * k) * distinct(f, batch, 0) * distinct(f, batch, 1) <=
               MOST_ELEMENTS;
}
