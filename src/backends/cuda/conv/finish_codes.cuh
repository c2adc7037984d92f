// Applies a simple epilogue to integer sums in registers, with the bits that its steps would give.
#pragma once

#include "backends/cuda/conv/finish.cuh"

// These take an output channel's group and its place there, which only the weights' values need.
DEVICE int zero_point_of(const device_operand &o, int *faults, int group = 0, int output = 0) {
    if (!o.zero.data)
        return 0;
    const int zero =
        load_one<int>(o.zero.data, o.zero.type, offset_of(o.zero, {0, output, {group}}));
    check_zero(static_cast<float>(zero), o.codes.type, faults);
    return zero;
}

DEVICE float scale_of(const device_matrix &scale, int *faults, int group = 0, int output = 0) {
    if (!scale.data)
        return 1;
    const float value =
        load_one<float>(scale.data, scale.type, offset_of(scale, {0, output, {group}}));
    check_scale(value, faults);
    return value;
}

DEVICE float scale_of_sums(const code_epilogue &e, int group, int output) {
    return scale_of(e.x_scale, e.faults) * scale_of(e.w_scale, e.faults, group, output);
}

// Divides by the output's scale with its reciprocal and one correction, which rounds correctly. A
// division would take its slow path for every zero. An extreme scale is first brought towards 1.
struct quantiser {
    float factor, scale, reciprocal, low, high;
    int zero;

    DEVICE explicit quantiser(const code_epilogue &e) {
        const float given = scale_of(e.out.scale, e.faults);
        factor = given < 0x1p-64F ? 0x1p64F : given > 0x1p64F ? 0x1p-64F : 1;
        scale = given * factor;
        reciprocal = 1 / scale;
        zero = zero_point_of(e.out, e.faults);
        low = (lowest_code(e.out.codes.type) - static_cast<float>(zero)) * scale;
        high = (highest_code(e.out.codes.type) - static_cast<float>(zero)) * scale;
    }

    // The code is the result's low byte. Adding 1.5 times 2^23 rounds to a whole number.
    DEVICE uint32_t code_of(float y) const {
        y = fminf(fmaxf(isnan(y) ? 0 : y * factor, low), high);
        const float near = y * reciprocal;
        return __float_as_uint(fmaf(fmaf(-near, scale, y), reciprocal, near) + 0x1.8p23F) + zero;
    }
};

// scale(i) and bias(i) belong to sum i, which may be a float if the output has bytes. An output of
// integers leaves their bits in `y`.
template <class Sum, int N, class Scale, class Bias>
DEVICE void apply_code_epilogue(const code_epilogue &e, const quantiser &q, const Sum (&sum)[N],
                                Scale scale, Bias bias, float (&y)[N]) {
    const auto each = [&](auto change) {
        UNROLL
        for (int i = 0; i < N; i++)
            y[i] = change(i);
    };
    using Signed = std::conditional_t<std::is_integral_v<Sum>, int, float>;
    if constexpr (std::is_integral_v<Sum>)
        if (e.out.codes.type == MULACC_S32)
            return each([&](int i) { return __uint_as_float(sum[i]); });
    each([&](int i) {
        return sum[i] != 0 ? __fmul_rn(static_cast<float>(static_cast<Signed>(sum[i])), scale(i))
                           : 0;
    });
    if (e.sums_alpha != 1)
        each([&](int i) { return __fmul_rn(y[i], e.sums_alpha); });
    __builtin_assume(!e.term.data);
    apply_simple_epilogue(e, y, bias, [](float(&)[N]) {});
    if (!std::is_integral_v<Sum> || is_byte(e.out.codes.type))
        each([&](int i) { return __uint_as_float(q.code_of(y[i])); });
}

DEVICE uint32_t pack_codes(float low, float high) {
    return __byte_perm(__float_as_uint(low), __float_as_uint(high), 0x40);
}

// Calls use(an element of the output's size, encode). That takes two results, and returns their
// bits side by side, or if they have 32 bits the first's.
template <bool HAS_BYTES, class Use> DEVICE void with_encoding(mulacc_type type, Use use) {
    if (HAS_BYTES && is_byte(type)) {
        if constexpr (HAS_BYTES)
            use(uint8_t{}, [](float a, float b) { return pack_codes(a, b); });
    } else if (type == MULACC_BF16) {
        use(uint16_t{}, [](float a, float b) { return pack_pair<__nv_bfloat16>(a, b); });
    } else if (type == MULACC_F16) {
        use(uint16_t{}, [](float a, float b) { return pack_pair<__half>(a, b); });
    } else {
        use(uint32_t{}, [](float a, float) { return __float_as_uint(a); });
    }
}
