// Enqueues the kernels of a convolution's plan.
#include "backends/cuda/conv/codes.cuh"
#include "backends/cuda/conv/plan.cuh"
#include "backends/cuda/gemm/mma.cuh"

namespace {

constexpr int SMALLEST_PIPELINE_TILE = 4;
static_assert(PIPELINE_TILES[SMALLEST_PIPELINE_TILE].n == 64 &&
              MMA_TILES[SMALLEST_MMA_TILE].n == 64);

mulacc_status run_implicit(const session &s, const plan &x, const implicit_product &p,
                           const epilogue &e) {
    if (x.how == method::DOUBLES)
        return run_implicit_doubles(s, p, e);
    if (x.c.is_gradient)
        return (x.how == method::PIPELINE ? run_gradient_pipeline : run_gradient_mma)(s, p, e);
    return (x.how == method::PIPELINE ? run_forward_pipeline : run_forward_mma)(s, p, e);
}

implicit_product implicit_product_of(const plan &x, char *scratch) {
    return {x.padded,
            x.w,
            x.kind,
            x.tiles,
            x.blocks,
            x.parts.parts > 1 ? static_cast<int>(x.parts.chunk) : 0,
            x.parts.parts,
            scratch + x.passed_offset,
            0,
            {},
            x.parts.is_swapped,
            x.is_planar};
}

mulacc_status run_gradient(const session &s, const device_conv &given, const plan &x,
                           char *scratch) {
    const device_conv &c = x.c;
    const split &p = x.parts;
    if (c.product.k && x.how == method::DIRECT && !p.partial.data)
        return run_direct_gradient(s, c, p);
    if (x.is_implicit() && !p.partial.data) {
        device_product whole = c.product;
        whole.m = c.kg;
        whole.n = p.columns;
        for_each_output(whole, [](device_matrix &m) {
            m = {m.data, m.row, m.column, {0, m.batch[0]}, m.type};
        });
        return run_implicit(s, x, implicit_product_of(x, scratch),
                            epilogue_of(whole, nullptr, s.on->faults));
    }
    const epilogue e = p.is_swapped ? identity_epilogue(p.columns, c.kg, p.partial)
                                    : identity_epilogue(c.kg, p.columns, p.partial);
    if (c.product.k)
        TRY(x.is_implicit()            ? run_implicit(s, x, implicit_product_of(x, scratch), e)
            : x.how == method::STRIPS  ? run_strips(s, x.strip, &p)
            : x.how == method::PATCHES ? run_patches(s, x.patch, nullptr, &p)
            : x.how == method::DIRECT  ? run_direct_gradient(s, c, p)
                                       : run_gathered(s, c, &p, e));
    const device_axis *a = given.axis;
    const int64_t column = p.is_swapped ? p.partial.row : p.partial.column;
    return reduce_parts(s, c.product, {c.kg, given.cg, c.groups, a[0].taps, a[1].taps, a[2].taps},
                        {p.partial.data,
                         p.is_swapped ? p.partial.column : p.partial.row,
                         column,
                         {p.partial.batch[1], p.tap_pitch * column, p.line_pitch * column,
                          a[1].taps * p.line_pitch * column},
                         p.partial.type},
                        p.parts, p.partial.batch[0]);
}

mulacc_status run_split_forward(const session &s, const plan &x, char *scratch) {
    const device_axis *a = x.c.axis;
    const device_matrix &partial = x.parts.partial;
    const int64_t line = a[0].out * partial.row, plane = a[1].out * line;
    TRY(run_implicit(s, x, implicit_product_of(x, scratch),
                     identity_epilogue(x.w.cells, x.c.kg, partial)));
    return reduce_parts(s, x.c.product, {a[0].out, x.c.kg, 1, a[1].out, a[2].out, a[3].out},
                        {partial.data,
                         partial.row,
                         partial.column,
                         {0, line, plane, a[2].out * plane},
                         partial.type},
                        x.parts.parts, partial.batch[0]);
}

mulacc_status run_all_phases(const session &s, const plan &x, char *scratch) {
    const device_conv &c = x.c;
    implicit_product p = implicit_product_of(x, scratch);
    image_store &store = p.store;
    store.is_used = simplify_epilogue(c, store.e);
    store.out = c.product.out.codes;
    store.out_is_vector = image_is_vectorisable(c, store.out, c.kg, &device_axis::out);
    store.term_is_vector = image_is_vectorisable(c, store.e.term, c.kg, &device_axis::out);
    store.kg = static_cast<int>(c.kg);
    store.cells = x.w.cells;
    for (int i = 0; i < 3; i++)
        store.axis[i] = {x.w.axis[i].cells, x.w.axis[i].remainders, x.w.axis[i].out};
    return run_implicit(s, x, p, identity_epilogue(x.w.cells, c.kg, {}));
}

mulacc_status run_phase(const session &s, const plan &x, char *scratch, int number,
                        const device_conv &c, const zero_point_sums &sums) {
    if (x.how == method::DIRECT || x.how == method::CODES || !c.product.k) {
        device_product line = c.product;
        line.m = c.axis[WIDTH].out;
        line.n = c.kg;
        return (x.how == method::CODES && c.product.k ? run_codes : run_direct)(
            s, c, epilogue_of(line, nullptr, s.on->faults));
    }
    const epilogue e = folded_epilogue(c, sums, s.on->faults);
    if (!x.is_implicit())
        return run_gathered(s, c, nullptr, e);
    implicit_product p = implicit_product_of(x, scratch);
    p.blocks = static_cast<int>(x.blocks_for(taps_of(c)));
    p.first_phase = number;
    p.w.phases = 1;
    p.w.cells = static_cast<int>(pixels_of(c));
    for (int i = 0; i < 3; i++)
        p.w.axis[i].cells = divisor(c.axis[i].out);
    return run_implicit(s, x, p, e);
}

// Convolves x with a filter of ones for each group, which it spreads from a byte after them.
mulacc_status sum_windows(const session &s, const plan &x, char *ones, char *to) {
    device_conv c = x.c;
    device_matrix &w = c.product.b.codes;
    padding spread = x.copies[1].p;
    c.kg = spread.size[4] = spread.valid[4] = 1;
    w.batch[0] = spread.to_stride[5] = w.column;
    w.data = spread.to = ones;
    spread.from = ones + c.groups * w.column;
    std::fill_n(spread.stride, 6, 0);
    TRY(cudaMemsetAsync(ones + c.groups * w.column, 1, 1, s.stream()));
    TRY(pad_copy(s, spread));
    const tiling smallest = {x.how == method::PIPELINE ? SMALLEST_PIPELINE_TILE : SMALLEST_MMA_TILE,
                             1, 1};
    return run_implicit(
        s, x, {c, x.w, x.kind, smallest, x.blocks, 0, 1, nullptr, 0, {}, false, false},
        identity_epilogue(x.w.cells, 1, {to, 4, 4, {int64_t{4} * x.w.cells}, MULACC_S32}));
}

mulacc_status run_forward(const session &s, const device_conv &given, const plan &x,
                          char *scratch) {
    const device_conv &c = x.c;
    if (x.how == method::STRIPS)
        return is_byte(x.strip.type) ? run_code_strips(s, c, x.strip)
                                     : run_strips(s, x.strip, nullptr);
    if (x.how == method::PATCHES)
        return run_patches(s, x.patch, scratch + x.fragments_offset, nullptr);
    if (x.how == method::HALO)
        return run_halo(s, c, x.w, x.kind, x.halo, x.filter_rows, scratch + x.filter_sums_offset);
    if (x.parts.parts > 1)
        return run_split_forward(s, x, scratch);
    if (x.stores_image)
        return run_all_phases(s, x, scratch);
    zero_point_sums sums = {nullptr, nullptr, given.cg * taps_of(given)};
    if (const device_matrix &w = c.product.b.codes; x.is_implicit() && c.product.a.zero.data) {
        const int one[] = {1, 1};
        sums.of_filters = scratch + x.filter_sums_offset;
        TRY(sum_lines(s, {{w.data, w.column, 1, {}, w.type}, c.groups * c.kg, false},
                      sums.of_filters, w.column, one));
    }
    if (x.is_implicit() && c.product.b.zero.data) {
        sums.of_windows = scratch + x.window_sums_offset;
        TRY(sum_windows(s, x, scratch + x.ones_offset, sums.of_windows));
    }
    device_phase phase;
    for (int64_t index = 0; mla_conv_phase(&c, index, &phase); index++)
        TRY(run_phase(s, x, scratch, static_cast<int>(index), phase.conv, sums));
    return MULACC_OK;
}

} // namespace

epilogue folded_epilogue(const device_conv &c, const zero_point_sums &sums, int *faults) {
    device_conv joined = c;
    int64_t size[AXES];
    mla_merge_conv_axes(&joined, false, size);
    joined.product.m = pixels_of(c);
    joined.product.n = c.kg;
    joined.product.k = sums.terms;
    const int64_t line = 4 * size[0], plane = line * size[1];
    const device_matrix line_sums[] = {
        {sums.of_windows, 4, 0, {4 * pixels_of(c), line, plane, plane * size[2]}, MULACC_S32},
        {sums.of_filters, 0, 4, {4 * c.kg}, MULACC_S32}};
    epilogue e = epilogue_of(joined.product, line_sums, faults);
    e.line = size[0];
    for (int i = 0; i < 3; i++)
        e.fold[i] = divisor(size[i]);
    return e;
}

mulacc_status run_plan(const session &s, const device_conv &given, plan &x, char *scratch) {
    device_product &p = x.c.product;
    for (int i = 0; i < 2; i++)
        if (copy &one = x.copies[i]; one.is_needed) {
            (i ? p.b : p.a).codes.data = one.p.to = scratch + one.offset;
            TRY(pad_copy(s, one.p));
        }
    if (x.how == method::STRIPS && x.copies[1].is_needed)
        x.strip.p.y.data = p.b.codes.data;
    if (x.parts.partial.type)
        x.parts.partial.data = scratch + x.partial_offset;
    x.padded = x.c;
    x.padded.kg = std::max(x.c.kg, x.filter_rows);
    if (given.is_gradient)
        return run_gradient(s, given, x, scratch);
    if (x.result.is_needed)
        x.result.p.from = p.out.codes.data = scratch + x.result.offset;
    TRY(run_forward(s, given, x, scratch));
    return x.result.is_needed ? pad_copy(s, x.result.p) : MULACC_OK;
}
