/* Where complex.h puts each element, for the code that writes its tables. */
#ifndef MLA_SIMD_LANE_ORDER_H
#define MLA_SIMD_LANE_ORDER_H

#include "base/base.h"

/* Each piece takes half of its lanes from the first vector of memory, and half from the second. */
INLINE int element_in_lane(int lane, int lanes, int piece_lanes) {
    const int half = piece_lanes / 2;
    return lane % piece_lanes / half * (lanes / 2) + lane / piece_lanes * half + lane % half;
}

#endif
