// The TMA's maps of attention's operands. A box is 64 columns of some rows of one head.
#pragma once

#include "backends/cuda/gemm/hopper.cuh"
#include "backends/cuda/nn/attention/sequence.cuh"

struct operand_map {
    CUtensorMap map;
    int head_step, item_step; // 0 along an axis that broadcasts, and otherwise 1

    DEVICE int4 box_at(row_place at, int slab) const {
        return {64 * slab, at.row, at.head * head_step, at.item * item_step};
    }
};

// A band of a page that has no wanted key is put outside the map, where the TMA supplies zeros.
DEVICE row_place place_of_band(const attention_problem &p, int item, int key_head, int first,
                               key_range wanted) {
    if (!p.page_table.data)
        return {item, key_head, first};
    const row_place at = place_of_key(p, item, key_head, first, {wanted.begin & -BAND, wanted.end});
    return at.row < 0 ? row_place{0, 0, -BAND} : at;
}

// The stride of an axis that broadcasts only has to be valid.
inline mulacc_status map_operand(operand_map *to, const staged_operand &x, int64_t items,
                                 int64_t heads, int64_t rows, int box_rows) {
    const device_matrix &m = x.elements;
    to->head_step = m.batch[0] != 0;
    to->item_step = m.batch[1] != 0;
    const int64_t sizes[] = {x.width, rows, to->head_step ? heads : 1, to->item_step ? items : 1},
                  strides[] = {m.row, m.batch[0], m.batch[1]};
    cuuint64_t size[4], stride[3];
    std::copy_n(sizes, 4, size);
    std::transform(strides, strides + 3, stride, [](int64_t given) { return given ? given : 16; });
    return encode_map(&to->map, CU_TENSOR_MAP_DATA_TYPE_UINT16, m.data, size, stride, 64, box_rows);
}

inline mulacc_status map_cache(operand_map *k, operand_map *v, const attention_problem &p,
                               int box_rows) {
    TRY(map_operand(k, p.k, p.pages, p.heads / p.group, p.by_page_size.by, box_rows));
    return map_operand(v, p.v, p.pages, p.heads / p.group, p.by_page_size.by, box_rows);
}
