// Widens FP8 operands in the workspace, with their scales applied, for the kernels of other floats.
// Where they would not fit whole, it goes by panels of rows and of columns.
#include "backends/cuda/gemm/fp8.cuh"
#include "backends/cuda/operators.cuh"
#include "format/device.h"

#include <array>

namespace {

// A panel is a multiple of so many lines, which keeps the alignment of every operand.
constexpr int64_t PANEL_UNIT = 64;

// Every code is exact in bf16 and f16, but its product with a scale is rounded. So that is done
// only if the output will be rounded to 16 bits or fewer.
mulacc_type wide_type(const device_product &p) {
    const mulacc_type a = p.a.codes.type, b = p.b.codes.type,
                      other = !is_fp8(a)   ? a
                              : !is_fp8(b) ? b
                                           : MULACC_BF16;
    const bool is_scaled = p.a.scale.data || p.b.scale.data;
    return is_scaled && bytes_of(p.out.codes.type) == 4 ? MULACC_F32 : other;
}

// Returns the part of the product that has so many rows and columns, from row i and column j.
device_product panel_of(device_product p, int64_t i, int64_t j, const int64_t size[2]) {
    p.m = std::min(size[0], p.m - i);
    p.n = std::min(size[1], p.n - j);
    for (int which = 0; which < DEVICE_OPERANDS; which++) {
        device_operand *o = device_operand_at(&p, which);
        for (device_matrix *m : {&o->codes, &o->scale, &o->zero})
            if (m->data)
                m->data += (which == 1 ? 0 : i * m->row) + (which == 0 ? 0 : j * m->column);
    }
    return p;
}

// The conversion of one operand to dense runs, which go the way that its own do.
struct widening {
    device_walk walk;
    device_matrix wide;
    int64_t bytes;
};

widening widening_of(const device_product &p, int side, mulacc_type type) {
    const device_operand &o = side ? p.b : p.a;
    if (!is_fp8(o.codes.type))
        return {};
    const int64_t size[] = {side ? p.k : p.m, side ? p.n : p.k, p.batch[0], p.batch[1]};
    const auto strides = [](const device_matrix &m) {
        return std::array<int64_t, 4>{m.row, m.column, m.batch[0], m.batch[1]};
    };
    const auto codes = strides(o.codes), scale = strides(o.scale);
    const int along_k = side ? 0 : 1,
              dense = std::abs(codes[1 - along_k]) == 1 && std::abs(codes[along_k]) > 1
                          ? 1 - along_k
                          : along_k;
    widening x = {};
    device_walk &w = x.walk;
    w.from.codes = {o.codes.data, {}, o.codes.type};
    w.from.scale = {o.scale.data, {}, o.scale.type};
    w.to.codes.type = type;
    int64_t wide[4] = {};
    x.bytes = bytes_of(type);
    for (const int axis : {dense, 1 - dense, 2, 3}) {
        if (axis > 1 && (size[axis] == 1 || (!codes[axis] && !scale[axis])))
            continue;
        w.size[w.rank] = size[axis];
        w.from.codes.stride[w.rank] = codes[axis];
        w.from.scale.stride[w.rank] = scale[axis];
        w.from.group_shift[w.rank] = axis == along_k && scale[axis] ? scales_of(p).shift[side] : 0;
        w.to.codes.stride[w.rank++] = wide[axis] = x.bytes;
        x.bytes = axis == dense ? pitch_for(x.bytes * size[axis]) : x.bytes * size[axis];
    }
    x.wide = {nullptr, wide[0], wide[1], {wide[2], wide[3]}, type};
    x.bytes = round_up(x.bytes, SCRATCH_ALIGNMENT);
    return x;
}

// Plans each panel, and with `scratch` runs it. The choice is that of the panel which needs most.
mulacc_status for_each_panel(session &s, const device_product &p, const int64_t size[2],
                             char *scratch, mulacc_choice *most) {
    // Planning reads only the alignment of what lies in scratch.
    char *const start = scratch ? scratch : reinterpret_cast<char *>(SCRATCH_ALIGNMENT);
    const mulacc_type type = wide_type(p);
    const device_product first = panel_of(p, 0, 0, size);
    const int64_t a_bytes = widening_of(first, 0, type).bytes,
                  both = a_bytes + widening_of(first, 1, type).bytes;
    device_call call = s.call;
    call.runs = scratch;
    call.workspace = start + both;
    call.workspace_bytes = scratch ? most->workspace_bytes - both : 0;
    for (int64_t i = 0; i < p.m; i += size[0])
        for (int64_t j = 0; j < p.n; j += size[1]) {
            device_product panel = panel_of(p, i, j, size);
            for (int side = 0; side < 2; side++) {
                widening x = widening_of(panel, side, type);
                if (!x.bytes)
                    continue;
                x.wide.data = x.walk.to.codes.data = start + side * a_bytes;
                const bool is_kept = side ? i && size[1] >= p.n : j;
                if (scratch && !is_kept)
                    TRY(run_convert_fp8(s, x.walk, nullptr));
                (side ? panel.b : panel.a) = {x.wide, {}, {}};
            }
            panel.quantization.group_shift = DEVICE_ONE_GROUP;
            panel.is_packed = false;
            session inner(&call);
            mulacc_choice own = {};
            TRY(inner.begin());
            TRY(run_gemm(inner, panel, &own));
            own.workspace_bytes += both;
            if (!scratch && own.workspace_bytes > most->workspace_bytes)
                *most = own;
        }
    return MULACC_OK;
}

} // namespace

mulacc_status run_fp8_widened(session &s, const device_product &p, double room, bool *fits,
                              mulacc_choice *choice) {
    int64_t size[] = {p.m, p.n};
    for (;;) {
        *choice = {};
        TRY(for_each_panel(s, p, size, nullptr, choice));
        *fits = static_cast<double>(choice->workspace_bytes + SCRATCH_ALIGNMENT) <= room;
        if (*fits)
            break;
        // The larger widened operand is halved. A gated product's columns cannot be.
        const int64_t lines[] = {is_fp8(p.a.codes.type) ? size[0] : 0,
                                 is_fp8(p.b.codes.type) && !p.gated ? size[1] : 0};
        const int side = lines[1] > lines[0];
        if (lines[side] <= PANEL_UNIT)
            return MULACC_OK;
        size[side] = round_up(div_up(size[side], 2), PANEL_UNIT);
    }
    if (s.call.runs) {
        char *scratch;
        TRY(s.borrow(choice->workspace_bytes, &scratch));
        TRY(for_each_panel(s, p, size, scratch, choice));
    }
    choice->workspace_bytes += SCRATCH_ALIGNMENT - 1;
    choice->method = "widened";
    return MULACC_OK;
}
