// Reads the rows and columns of packed weights.
#include "backends/cuda/format/blocks.cuh"
#include "backends/cuda/format/narrowing.cuh"
#include "backends/cuda/format/weights.cuh"
#include "gemm/pack/device.h"

namespace {

constexpr int THREADS = 256;

struct plain_values {
    DEVICE double operator()(const device_rows &r, place at) const {
        const device_operand &from = r.from;
        const auto code =
            load_one<double>(from.codes.data, from.codes.type, offset_of(from.codes, at));
        if (!is_code(from.codes.type))
            return code;
        (r.groups_in_rows ? at.column : at.row) >>= r.quantization.group_shift;
        float x = r.quantization.has_table ? r.quantization.table[static_cast<int>(code)]
                                           : static_cast<float>(code);
        if (from.zero.data)
            x -= load_one<float>(from.zero.data, from.zero.type, offset_of(from.zero, at));
        if (from.scale.data)
            x *= load_one<float>(from.scale.data, MULACC_F32, offset_of(from.scale, at));
        return x;
    }
};

struct block_values {
    weights w;

    DEVICE double operator()(const device_rows &r, const place &at) const {
        return weight_at(w, r.groups_in_rows ? place{at.column, at.row, {}} : at);
    }
};

template <class Values>
__global__ void rows_kernel(const __grid_constant__ device_rows r,
                            const __grid_constant__ Values values, int *faults) {
    await_inputs();
    for (int64_t number = blockIdx.x * int64_t{THREADS} + threadIdx.x; number < r.rows * r.columns;
         number += gridDim.x * int64_t{THREADS}) {
        place at = {number / r.columns, number % r.columns, {0, 0}};
        char *to = r.out.data + offset_of(r.out, at);
        if (r.indices.data)
            at.row = load_index(r.indices.data + at.row * r.indices.row, r.indices.type);
        if (at.row < -r.limit || at.row >= r.limit) {
            faults[BAD_INDEX] = 1;
            continue;
        }
        at.row += at.row < 0 ? r.limit : 0;
        const double wide[] = {values(r, at)};
        const float narrow[] = {narrowed(wide[0], r.out.type != MULACC_F32)};
        if (r.out.type == MULACC_F64)
            store(to, r.out.type, 0, 1, wide);
        else
            store(to, r.out.type, 0, 1, narrow);
    }
}

template <class Values>
mulacc_status unpack(const session &s, const device_rows &rows, const Values &values) {
    return launch(s, rows_kernel<Values>, {div_up(rows.rows * rows.columns, THREADS), THREADS},
                  rows, values, s.on->faults);
}

} // namespace

mulacc_status run_unpack(session &s, const device_rows &rows, mulacc_choice *) {
    return unpack(s, rows, plain_values{});
}

mulacc_status run_block_unpack(session &s, const device_block_rows &p, mulacc_choice *) {
    return unpack(s, p.rows, block_values{weights_of(p.from)});
}
