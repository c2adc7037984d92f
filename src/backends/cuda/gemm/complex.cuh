// What the kernels of complex products share.
#pragma once

#include "backends/cuda/gemm/gemm.cuh"

namespace complex_gemm {

constexpr int THREADS = 128;

template <class T> struct alignas(2 * sizeof(T)) number { T re, im; };

struct complex_product {
    operands f;
    device_matrix out, c, bias, addend;
    number<double> alpha, beta;
    bool conjugates[2];
    char *parts;    // dense matrices of sums, if k is split
    int line_shift; // Two to this power is how many threads or warps share a streamed line.
};

template <class T> DEVICE void finish(const complex_product &p, const place &at, number<T> sum) {
    // A real coefficient does not turn an infinity into NaN.
    const auto scaled = [](number<T> x, number<double> by) {
        const auto re = static_cast<T>(by.re), im = static_cast<T>(by.im);
        return im == 0 ? number<T>{re * x.re, re * x.im}
                       : number<T>{re * x.re - im * x.im, re * x.im + im * x.re};
    };
    number<T> y = scaled(sum, p.alpha);
    const auto add = [&](const device_matrix &m, number<double> coefficient) {
        if (m.data) {
            const number<T> x = scaled(
                *reinterpret_cast<const number<T> *>(m.data + offset_of(m, at)), coefficient);
            y = {y.re + x.re, y.im + x.im};
        }
    };
    add(p.c, p.beta);
    add(p.bias, {1, 0});
    add(p.addend, {1, 0});
    *reinterpret_cast<number<T> *>(p.out.data + offset_of(p.out, at)) = y;
}

// Finishes a sum, or if k is split stores it as a part.
template <class T> DEVICE void store_sum(const complex_product &p, const place &at, number<T> sum) {
    if (p.parts)
        reinterpret_cast<number<T> *>(
            p.parts)[(at.batch[0] * p.f.a.lines + at.row) * p.f.b.lines + at.column] = sum;
    else
        finish(p, at, sum);
}

// These use the integer units, which are otherwise idle.
DEVICE float negated_if(bool negates, float x) {
    return __uint_as_float(__float_as_uint(x) ^ uint32_t{negates} << 31);
}
DEVICE double negated_if(bool negates, double x) {
    return __hiloint2double(static_cast<int>(__double2hiint(x) ^ uint32_t{negates} << 31),
                            __double2loint(x));
}

// ---- One row or one column, which streams the other operand ----

// A thread loads so many steps in a round. Splitting k costs as much as a few of those.
constexpr int STREAMED_AT_ONCE = 8, SHORTEST_STREAMED_PART = 2;

int line_shift_of(const operands &f, const gpu &on);
int64_t streaming_blocks(const complex_product &p);
mulacc_status run_streaming(const session &s, const complex_product &p);

// ---- A few rows or columns, on the f64 Tensor Cores ----

constexpr int MOST_THIN_LINES = 8, THIN_ROUND = 16; // A warp loads so many steps in a round.

int thin_shift_of(const operands &f);
int64_t thin_blocks(const complex_product &p);
mulacc_status run_thin(const session &s, const complex_product &p);

// ---- After either, or after tiles ----

// Adds the parts of any product whose k was split, and finishes them.
mulacc_status join_parts(const session &s, const complex_product &p);

} // namespace complex_gemm
