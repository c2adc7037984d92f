// Chooses which planes a thread of a pooling takes, and the order of the threads.
#include "backends/cuda/nn/pool.cuh"

#include <utility>

namespace {

// With fewer elements to write for each SM, a thread takes one plane, so that more threads work.
constexpr int FEW_ELEMENTS = 1024;

bool takes_adjacent(const pool_plan::operand &o, int planes) {
    const int alignment = alignment_of(planes, o.type);
    return !o.data ||
           (o.packed == bytes_of(o.type) && (reinterpret_cast<intptr_t>(o.data) | o.other |
                                             o.stride[0] | o.stride[1] | o.stride[2]) %
                                                    alignment ==
                                                0);
}

} // namespace

mulacc_status plan_pooling(const session &s, const device_pool &pool, int written, bool may_pack,
                           pool_plan *plan) {
    pool_plan &p = *plan = {};
    p.kind = pool.kind;
    double inputs = static_cast<double>(pool.batch * pool.channels), outputs = inputs;
    for (int i = 0; i < 3; i++) {
        const auto &a = pool.axis[i];
        inputs *= static_cast<double>(a.in);
        outputs *= static_cast<double>(a.out);
        const auto narrow = [](int64_t x) { return static_cast<uint32_t>(x); };
        p.axes[i] = {narrow(a.in),       narrow(a.out),
                     narrow(a.window),   narrow(a.stride),
                     narrow(a.dilation), narrow(a.before),
                     narrow(a.after),    narrow((a.window - 1) * a.dilation + 1),
                     divisor(a.stride)};
        p.size[i] = divisor(written == IMAGE ? a.in : a.out);
        if (std::max(inputs, outputs) > INT32_MAX || a.before + a.in > INT32_MAX)
            return FAIL(MULACC_ERROR_UNSUPPORTED,
                        "on the cuda back end, a pooling's operands must have under 2^31 elements");
    }
    const device_matrix *const given[] = {&pool.x.codes, &pool.out.codes, &pool.indices};
    bool merges = true, is_near = true;
    for (int i = 0; i < POOL_OPERANDS; i++) {
        const device_matrix &m = *given[i];
        p.of[i] = {m.data, m.type, m.column, m.batch[3], {m.row, m.batch[1], m.batch[2]}};
        merges &= m.batch[3] == m.column * pool.channels;
        int64_t span = 0;
        for (int axis = 0; axis < 3; axis++)
            span +=
                std::abs(p.of[i].stride[axis]) * (i == IMAGE ? p.axes[axis].in : p.axes[axis].out);
        is_near &= span <= INT32_MAX;
    }
    const auto pack_the_batch = [&] {
        for (pool_plan::operand &o : p.of)
            std::swap(o.packed, o.other);
    };

    const pool_plan::operand &image = p.of[IMAGE];
    const int64_t next = pool.axis[0].in > 1   ? image.stride[0]
                         : pool.axis[1].in > 1 ? image.stride[1]
                                               : image.stride[2];
    const bool channels_last =
        pool.channels > 1 && (std::abs(image.packed) < std::abs(next) || !next);
    const int64_t elements = static_cast<int64_t>(written == IMAGE ? inputs : outputs);
    const int width = planes_for(p.of[written == IMAGE ? POOLED : IMAGE].type);
    int64_t planes = pool.channels, others = pool.batch;
    p.order = channels_last ? PACKED_POSITIONS_OTHER : POSITIONS_PACKED_OTHER;
    p.is_adjacent = channels_last && planes % width == 0;
    for (const pool_plan::operand &o : p.of)
        p.is_adjacent &= takes_adjacent(o, width);
    if (!channels_last && merges) {
        planes *= std::exchange(others, 1);
    } else if (!p.is_adjacent && others >= width && (channels_last || planes < width)) {
        pack_the_batch();
        std::swap(planes, others);
        p.order = channels_last ? OTHER_POSITIONS_PACKED : p.order;
    }
    const bool is_large = elements >= int64_t{FEW_ELEMENTS} * s.on->sm_count;
    p.width = may_pack && is_near && planes >= width && is_large ? width : 1;
    p.rows = is_large ? GRADIENT_ROWS : 1;
    p.planes = static_cast<int>(planes);
    const int64_t groups = div_up(planes, p.width);
    p.inner = divisor(p.order == PACKED_POSITIONS_OTHER   ? groups
                      : p.order == OTHER_POSITIONS_PACKED ? others
                                                          : 1);
    p.middle = divisor(p.order == PACKED_POSITIONS_OTHER ? 1 : groups);
    if (written == IMAGE)
        p.size[1] = divisor(div_up(pool.axis[1].in, p.rows));
    p.count = groups * others * p.size[0].by * p.size[1].by * p.size[2].by;
    return MULACC_OK;
}
