// Simplifies a convolution or its gradient, and hands it to a product or to a plan.
#include "backends/cuda/conv/plan.cuh"
#include "backends/cuda/conv/widen.cuh"
#include "backends/cuda/operators.cuh"

namespace {

// The docs promise a workspace of at most twice the operands' size, with its alignment.
int64_t room_for(const device_conv &c) {
    const device_product &p = c.product;
    const int64_t weights = c.cg * c.kg * taps_of(c), outputs = c.kg * pixels_of(c);
    const int64_t inputs = p.a.codes.data ? c.cg * pixels_of(c, &device_axis::in) : 0;
    const int64_t bytes = inputs * bytes_of(p.a.codes.type) +
                          (c.is_gradient ? outputs : weights) * bytes_of(p.b.codes.type) +
                          (c.is_gradient ? weights : outputs) * bytes_of(p.out.codes.type);
    return std::max<int64_t>(2 * c.groups * bytes / SCRATCH_ALIGNMENT - 1, 0) * SCRATCH_ALIGNMENT;
}

// An axis with one tap only samples x, which a stride in memory does too. Then a copy skips the
// rest.
void absorb_strides(device_conv &c) {
    device_matrix &x = c.product.a.codes;
    for (int i = 0; i < ITEM && !c.transposed; i++)
        if (device_axis &a = c.axis[i]; a.taps == 1 && !a.pad && (a.out - 1) * a.stride < a.in) {
            (i ? x.batch[i] : x.row) *= a.stride;
            a = {a.out, a.out, 1, 1, 1, 0};
        }
}

// Where a transposed convolution's windows abut, a line of taps can be more output channels instead
// of as many phases.
void absorb_phases(device_conv &c) {
    device_axis &a = c.axis[WIDTH];
    device_product &p = c.product;
    bool suits = !p.reproducible && c.transposed && c.groups == 1 && p.k &&
                 p.accumulator != MULACC_S32 && a.taps > 1 && a.taps == a.stride &&
                 a.dilation == 1 && !a.pad && a.out == a.in * a.stride &&
                 p.b.codes.batch[1] == c.kg * p.b.codes.column;
    for_each_output(p, [&](device_matrix &m) { suits &= m.row == c.kg * m.column; });
    if (!suits)
        return;
    for_each_output(p, [&](device_matrix &m) { m.row *= a.stride; });
    c.kg *= a.taps;
    a = {a.in, a.in, 1, 1, 1, 0};
}

// A product would copy such an image too, but could not let a tile run on from item to item.
bool has_ragged_planes(const device_conv &c) {
    const device_matrix &x = c.product.a.codes;
    return c.axis[ITEM].in > 1 && x.column != bytes_of(x.type) && x.column % 16;
}

// Kernels count pixels, weights and threads in 32 bits, with room for padded channels.
bool is_too_large(const device_conv &c) {
    double in = 1, out = 1, reach = 0;
    for (const device_axis &a : c.axis) {
        in *= static_cast<double>(a.in);
        out *= static_cast<double>(a.out);
        reach = std::max(reach, static_cast<double>(a.in + a.out + a.pad) +
                                    static_cast<double>(std::min(a.in, a.out) + 8) *
                                        static_cast<double>(a.stride) +
                                    static_cast<double>(a.taps * a.dilation));
    }
    const auto channels = [&](int64_t count) { return static_cast<double>(c.groups * count); };
    return std::max({in * channels(c.cg), out * channels(c.kg),
                     channels(c.kg) * static_cast<double>(c.cg * taps_of(c)), 2 * std::max(in, out),
                     2 * reach}) >= 1U << 31;
}

// Each phase has its own sums for the zero points, so the Tensor Cores take it as a convolution by
// itself.
mulacc_status run_phases_apart(session &s, const device_conv &c, int64_t room,
                               mulacc_choice *choice) {
    plan largest = {method::DIRECT, c, room};
    device_phase phase;
    for (int64_t index = 0; mla_conv_phase(&c, index, &phase); index++)
        if (const plan x = choose_plan(phase.conv, s, room);
            phase.conv.product.k && x.bytes >= largest.bytes)
            largest = x;
    *choice = choice_of(largest);
    char *scratch = nullptr;
    if (s.call.runs && largest.bytes)
        TRY(s.borrow(largest.bytes, &scratch));
    for (int64_t index = 0; s.call.runs && mla_conv_phase(&c, index, &phase); index++) {
        plan x = choose_plan(phase.conv, s, room);
        TRY(run_plan(s, phase.conv, x, scratch));
    }
    return MULACC_OK;
}

// A plan holds its operands' addresses, so it is made again once the wide copies have theirs.
mulacc_status plan_and_run(session &s, const device_conv &given, int64_t room,
                           mulacc_choice *choice) {
    const widening wide = plan_widening(given, room);
    device_conv c = wide.applied_to(given, reinterpret_cast<char *>(SCRATCH_ALIGNMENT));
    plan x = choose_plan(c, s, room - wide.bytes);
    if (x.how == method::ANY && c.transposed && c.product.accumulator == MULACC_S32)
        return run_phases_apart(s, c, room, choice);
    x.bytes += wide.bytes;
    *choice = choice_of(x);
    if (!s.call.runs)
        return MULACC_OK;
    char *scratch = nullptr;
    if (x.bytes)
        TRY(s.borrow(x.bytes, &scratch));
    if (wide.bytes)
        x = choose_plan(c = wide.applied_to(given, scratch), s, room - wide.bytes);
    TRY(wide.widen_inputs(s, scratch));
    TRY(run_plan(s, c, x, scratch + wide.bytes));
    return wide.round_output(s, scratch);
}

} // namespace

// The input channels are dense, then the taps, then the output channels. So the fast kernels read a
// plan's filter where it lies.
void lay_out_filter(mulacc_tensor *w, bool transposed) {
    const int outputs = transposed, inputs = !transposed;
    int64_t count = w->size[inputs];
    w->stride[inputs] = 1;
    for (int axis = w->rank - 1; axis >= 2; count *= w->size[axis--])
        w->stride[axis] = count;
    w->stride[outputs] = count;
}

mulacc_status run_conv(session &s, const device_conv &given, mulacc_choice *choice) {
    if (is_too_large(given))
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "on the cuda back end, a convolution's operands must have under "
                    "2^31 elements and 2^30 pixels; split the batch");
    device_conv conv = given;
    absorb_phases(conv);
    if (device_product p;
        !has_few_channels(conv) && !has_ragged_planes(conv) && mla_conv_as_product(&conv, &p)) {
        TRY(run_gemm(s, p, choice));
        choice->method = "pointwise";
        return MULACC_OK;
    }
    absorb_strides(conv);
    return plan_and_run(s, conv, room_for(given), choice);
}
