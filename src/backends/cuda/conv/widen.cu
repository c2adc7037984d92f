#include "backends/cuda/conv/widen.cuh"

#include "backends/cuda/conv/plan.cuh"

namespace {

constexpr int THREADS = 256, EACH = 8;

// Its axes go in the order of the wide copy.
struct converting {
    const char *from;
    char *to;
    int rank, count;
    struct {
        divisor size;
        int64_t from, to;
    } axis[6];
};

template <class From, class To>
__global__ void convert_kernel(const __grid_constant__ converting c) {
    const unsigned first = blockIdx.x * (THREADS * EACH) + threadIdx.x;
    int rest[EACH];
    int64_t from[EACH] = {}, to[EACH] = {};
    UNROLL
    for (int i = 0; i < EACH; i++)
        rest[i] = min(first + i * THREADS, c.count - 1);
    ROLLED
    for (int a = 0; a < c.rank; a++) {
        UNROLL
        for (int i = 0; i < EACH; i++) {
            const int at = c.axis[a].size.take(rest[i]);
            from[i] += at * c.axis[a].from;
            to[i] += at * c.axis[a].to;
        }
    }
    await_inputs();
    From v[EACH];
    UNROLL
    for (int i = 0; i < EACH; i++)
        v[i] = *reinterpret_cast<const From *>(c.from + from[i]);
    UNROLL
    for (int i = 0; i < EACH; i++)
        if (first + i * THREADS < c.count)
            *reinterpret_cast<To *>(c.to + to[i]) = static_cast<To>(v[i]);
}

int64_t &stride_of(device_matrix &m, int axis) {
    return axis == 0 ? m.row : axis == 1 ? m.column : m.batch[axis - 2];
}

mulacc_status convert(const session &s, const conversion &one, char *scratch, bool rounds) {
    if (!one.wide.type)
        return MULACC_OK;
    device_matrix from = one.given, to = one.wide;
    to.data = scratch + one.offset;
    int order[] = {0, 1, 2, 3, 4, 5};
    std::sort(order, order + 6, [&](int a, int b) { return stride_of(to, a) < stride_of(to, b); });
    if (rounds)
        std::swap(from, to);
    converting c = {from.data, to.data, 0, 1, {}};
    for (const int i : order) {
        if (one.size[i] == 1)
            continue;
        auto &last = c.axis[std::max(c.rank - 1, 0)];
        if (c.rank && stride_of(from, i) == last.size.by * last.from &&
            stride_of(to, i) == last.size.by * last.to)
            last.size = divisor(last.size.by * one.size[i]);
        else
            c.axis[c.rank++] = {divisor(one.size[i]), stride_of(from, i), stride_of(to, i)};
        c.count *= static_cast<int>(one.size[i]);
    }
    const bool is_f16 = one.given.type == MULACC_F16;
    const auto kernel =
        rounds   ? is_f16 ? convert_kernel<float, __half> : convert_kernel<float, __nv_bfloat16>
          : is_f16 ? convert_kernel<__half, float>
                 : convert_kernel<__nv_bfloat16, float>;
    return launch(s, kernel, {div_up(int64_t{c.count}, THREADS * EACH), THREADS}, c);
}

// The copy has the order that the implicit products read, but with `keeps_planes` an image may stay
// channels-first.
void plan_conversion(const device_conv &c, int which, bool keeps_planes, widening &x) {
    const device_product &p = c.product;
    const device_axis *a = c.axis;
    const device_matrix &m = (which == 0 ? p.a : which == 1 ? p.b : p.out).codes;
    const bool is_filter = which == 1 && !c.is_gradient;
    const auto size = is_filter ? &device_axis::taps : which ? &device_axis::out : &device_axis::in;
    conversion &one = x.operand[which];
    one = is_filter
              ? conversion{m, {}, {c.cg, c.kg, c.groups, a[0].taps, a[1].taps, a[2].taps}, x.bytes}
              : conversion{
                    m,
                    {},
                    {a[0].*size, which ? c.kg : c.cg, c.groups, a[1].*size, a[2].*size, a[3].*size},
                    x.bytes};
    int of_image[] = {1, 2, 0, 3, 4, 5}, of_filter[] = {0, 3, 4, 5, 1, 2};
    auto &order = is_filter ? of_filter : of_image;
    if (keeps_planes && !is_filter && std::abs(m.column) > std::abs(m.row))
        std::rotate(order, order + 2, order + 5);
    one.wide.type = MULACC_F32;
    int64_t bytes = 4;
    for (const int i : order) {
        stride_of(one.wide, i) = bytes;
        bytes *= one.size[i];
    }
    x.bytes += round_up(bytes, SCRATCH_ALIGNMENT);
}

} // namespace

// The depthwise kernels take a filter in f32 with any image.
widening plan_widening(const device_conv &c, int64_t room) {
    const device_product &p = c.product;
    const mulacc_type a = p.a.codes.type, b = p.b.codes.type, out = p.out.codes.type;
    widening x = {};
    if (p.accumulator != MULACC_F32 || p.reproducible || !p.k || !p.a.codes.data)
        return x;
    const bool is_narrow = has_narrow_groups(c);
    const bool may_round = is_half(out) && !p.c.codes.data && !p.addend.codes.data;
    const bool wants_f32_output = is_narrow && !c.is_gradient && (out == MULACC_F32 || may_round);
    const bool is_depthwise = c.cg == 1 && c.kg == 1;
    if (a == b && !(wants_f32_output && out != a && (has_few_channels(c) || a == MULACC_F32)))
        return x;
    const bool keeps_images =
        is_depthwise && !c.is_gradient && is_half(a) && out == a && !p.rounds_to_tf32;
    if (is_half(a) && !keeps_images)
        plan_conversion(c, 0, is_narrow, x);
    if (is_half(b))
        plan_conversion(c, 1, is_narrow, x);
    if (wants_f32_output && may_round && !keeps_images)
        plan_conversion(c, 2, true, x);
    return x.bytes <= room ? x : widening{};
}

device_conv widening::applied_to(device_conv c, char *scratch) const {
    for (int i = 0; i < 3; i++)
        if (device_matrix &m = device_operand_at(&c.product, i)->codes; operand[i].wide.type) {
            m = operand[i].wide;
            m.data = scratch + operand[i].offset;
        }
    return c;
}

mulacc_status widening::widen_inputs(const session &s, char *scratch) const {
    TRY(convert(s, operand[0], scratch, false));
    return convert(s, operand[1], scratch, false);
}

mulacc_status widening::round_output(const session &s, char *scratch) const {
    return convert(s, operand[2], scratch, true);
}
