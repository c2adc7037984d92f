// Plans a convolution on the halo kernel, if that should beat the kernel that would else take it.
#include "backends/cuda/conv/plan.cuh"

namespace {

// These are in cycles, or cycles of one SM. They were fitted on an H200 with halo.cu's.
constexpr double RIVAL_LAUNCH = 16000, COPY_LAUNCH = 2100, COPYING_A_BYTE = 0.137;
// The pipeline's are for a cell: a block of k, by itself and for each output; and writing one
// output.
constexpr double BLOCK = 3.07, BLOCK_BY_OUTPUT = 0.018, LEAST_BY_OUTPUT = 0.036;
constexpr double WRITING_A_BYTE = 0.045, WRITING_TO_A_PLANE = 0.31, WRITING_BY_STEPS = 1.5;
// These multiply a block's: if it is partly empty, if it also ends within a sector, and if it is
// folded.
constexpr double PARTIAL_BLOCK = 1.16, RAGGED_BLOCK = 1.27, FOLDED_BLOCK = 1.2;
// The patch kernels' are for a step of one band and tap, and for a byte that is dense or in a
// plane.
constexpr double PATCH_STEP = 0.81, PATCH_BYTE = 0.046, PATCH_PLANE_BYTE = 0.074;
constexpr double PATCH_DEPTH_READS = 6.6, PATCH_PHASES_COST = 1.3;
// The kernel of codes.cuh takes these for an output, and for each of its words.
constexpr double CODES_OUTPUT = 0.46, CODES_WORD = 0.037;

// TMA is slow on rows of a filter that end within a sector. A copy pays once an SM loads so many
// blocks of it, if it is k-major and if not.
constexpr int64_t LEAST_PADDED_BLOCKS[] = {100, 50};

// Integers cannot spread a NaN, so narrow groups may be merged up to this many channels.
constexpr int WIDEST_MERGED_GROUP = 64;

struct layer_size {
    const device_conv &c;
    const windows &w;
    const double cells = w.cells, groups = static_cast<double>(c.groups),
                 taps = static_cast<double>(taps_of(c));
    const int bytes = bytes_of(c.product.a.codes.type),
              out_bytes = bytes_of(c.product.out.codes.type);
    const double outputs = cells * w.phases * groups * static_cast<double>(c.kg);
    const double x_size = cells * groups * static_cast<double>(c.cg * bytes),
                 y_size = outputs * out_bytes;
};

double pipeline_work(const gpu &on, const layer_size &l, bool is_copied, bool has_planes) {
    const device_axis &across = l.c.axis[WIDTH];
    const int64_t pixel = round_up(l.c.cg * l.bytes, 16);
    const auto columns = static_cast<double>(round_up(l.c.kg, 64));
    const double block = l.cells * l.groups * l.taps *
                         std::max(BLOCK + BLOCK_BY_OUTPUT * columns, LEAST_BY_OUTPUT * columns);
    double products = block * static_cast<double>(div_up(pixel, 128)) *
                      (pixel % 32    ? RAGGED_BLOCK
                       : pixel % 128 ? PARTIAL_BLOCK
                                     : 1);
    if (l.c.groups == 1 && across.dilation == 1 && l.w.phases == 1)
        products = std::min(
            products, block * FOLDED_BLOCK * static_cast<double>(div_up(pixel * across.taps, 128)) /
                              static_cast<double>(across.taps) +
                          (is_copied ? 0 : COPY_LAUNCH * on.sm_count + COPYING_A_BYTE * l.x_size));
    const bool has_steps = l.bytes == 1 && (l.c.product.out.codes.type != MULACC_S32 ||
                                            l.c.product.a.zero.data || l.w.phases > 1);
    return products + l.cells * l.w.phases * l.groups * columns *
                          (has_steps    ? WRITING_BY_STEPS
                           : has_planes ? WRITING_TO_A_PLANE
                                        : WRITING_A_BYTE * l.out_bytes);
}

double patches_work(const layer_size &l, bool has_planes) {
    const device_conv &c = l.c;
    const int64_t steps =
        div_up(std::max(c.cg, c.groups > 1 ? BAND / c.kg * c.cg : 0) * l.bytes, STEP_BYTES);
    const double products =
        l.cells * l.taps * static_cast<double>(div_up(c.groups * c.kg, BAND) * steps);
    const double moved = l.x_size * (has_depth(l.w) ? PATCH_DEPTH_READS : 1) + l.y_size;
    return (PATCH_STEP * products + (has_planes ? PATCH_PLANE_BYTE : PATCH_BYTE) * moved) *
           (l.w.phases > 1 ? PATCH_PHASES_COST : 1);
}

// The pipeline needs the same copies, and the other rivals none.
bool beats(method rival, const gpu &on, const device_conv &given, const plan &x, bool has_planes) {
    const layer_size l = {given, x.w};
    const bool is_copied = x.copies[0].is_needed;
    double work = rival == method::PATCHES ? patches_work(l, is_copied)
                  : rival == method::CODES
                      ? l.outputs * (CODES_OUTPUT + CODES_WORD * l.taps / x.w.phases *
                                                        static_cast<double>(div_up(given.cg, 4)))
                      : pipeline_work(on, l, is_copied, has_planes);
    if (rival != method::PIPELINE && is_copied)
        work -= 2 * COPY_LAUNCH * on.sm_count +
                COPYING_A_BYTE * (l.x_size + (x.result.is_needed ? l.y_size : 0));
    return x.halo.cycles < RIVAL_LAUNCH + work / on.sm_count;
}

bool is_worth_padding(const gpu &on, const plan &x) {
    const halo_plan &h = x.halo;
    return (h.mn_major ? x.c.kg : x.c.cg) * bytes_of(x.c.product.b.codes.type) % STEP_BYTES &&
           !h.is_resident &&
           div_up(h.jobs, on.sm_count) * taps_of(x.c) * h.blocks >= LEAST_PADDED_BLOCKS[h.mn_major];
}

} // namespace

void merge_groups(device_conv &c) {
    device_product &p = c.product;
    if (p.accumulator != MULACC_S32 || p.b.scale.batch[0] != c.kg * p.b.scale.column)
        return;
    for (int64_t count = std::min(WIDEST_MERGED_GROUP / std::max(c.cg, c.kg), c.groups); count > 1;
         count--) {
        if (c.groups % count || count * c.cg % 16)
            continue;
        device_conv merged = c;
        merged.groups /= count;
        merged.cg *= count;
        merged.kg *= count;
        for (device_matrix *m :
             {&merged.product.a.codes, &merged.product.b.codes, &merged.product.b.scale})
            m->batch[0] *= count;
        for_each_output(merged.product, [&](device_matrix &m) { m.batch[0] *= count; });
        if (image_is_vectorisable(merged, merged.product.a.codes, merged.cg, &device_axis::in))
            c = merged;
        return;
    }
}

bool plan_with_halo(const gpu &on, const device_conv &given, method rival, plan &x) {
    device_conv &c = x.c;
    code_epilogue e;
    if (!(x.kind == instruction::INTEGER ? simplify_code_epilogue(c, e) : simplify_epilogue(c, e)))
        return false;
    if (x.w.axis[WIDTH].period > 1)
        plan_result(x);
    const bool has_planes = !image_is_vectorisable(c, c.product.out.codes, c.kg, &device_axis::out);
    device_matrix joined = c.product.b.codes;
    const bool is_readable = c.cg == given.cg && filter_is_vectorisable(x, joined);
    const bool mn_major = is_readable && joined.row != bytes_of(joined.type);
    if (!plan_halo(on, c, x.w, mn_major, has_planes, x.halo) ||
        !beats(rival, on, given, x, has_planes))
        return false;
    if (is_readable && !is_worth_padding(on, x)) {
        c.product.b.codes = joined;
    } else {
        if (mn_major && !plan_halo(on, c, x.w, false, has_planes, x.halo))
            return false;
        plan_padded_filter(given, x);
    }
    if (c.product.a.zero.data)
        x.filter_sums_offset = x.reserve(4 * x.w.phases * c.groups * c.kg);
    return true;
}
