// Keeps the harm of a NaN, an infinity or a huge sample local in a convolution by FFT.
//
// One kernel surveys the operands, by the rules of signal/outliers.c. A second follows the FFT, and
// ends at once unless the survey found an outlier: then it sums every output directly. The host
// never waits for the verdict, so the call stays asynchronous and can be captured.
#pragma once

#include "backends/cuda/runtime/runtime.cuh"
#include "fft/device.h"

namespace signal_guard {

// Magnitudes are the biased exponents of doubles, so 0 is none. Each member is a maximum.
constexpr int BIAS = 1023, NON_FINITE = 2047;

struct survey {
    int peak;
    int jump;        // the upper side of an abrupt change
    int depth;       // NON_FINITE less the lowest level
    int least_depth; // likewise for the least real but 0
    int has_zeros;   // RUN of them in a row
};

// A level is the largest of RUN successive reals that are not 0. A thread scans SPAN elements, and
// OVERLAP of the next thread's, so that no jump falls between them.
constexpr int RUN = 4, FEW = 32, SPAN = 32, OVERLAP = 2 * RUN, THREADS = 256;

template <class Real> constexpr int HARMFUL_BITS = sizeof(Real) == 4 ? 12 : 20;
template <class Real> constexpr int RANGE_BITS = sizeof(Real) == 4 ? 127 : 1023;

struct problem {
    device_signal given;
    int64_t count[3]; // of a, b and out
    int parts;
    int growth_bits; // by how much a transform can exceed its inputs
    survey *found;   // for a and b
};

// Returns the offset of an element that is numbered in row-major order. Sizes are below 2^31.
__device__ inline int64_t locate(const mulacc_tensor &t, unsigned number, int *index) {
    int64_t offset = 0;
    for (int axis = t.rank - 1; axis >= 0; axis--) {
        const auto size = static_cast<unsigned>(t.size[axis]);
        index[axis] = static_cast<int>(number % size);
        offset += index[axis] * t.stride[axis];
        number /= size;
    }
    return offset;
}

__device__ inline void raise_to(int *most, int value) {
    value = __reduce_max_sync(~0U, value);
    if (threadIdx.x % 32 == 0 && value > *static_cast<volatile int *>(most))
        atomicMax(most, value);
}

template <class Real>
__device__ void scan(const mulacc_tensor &t, int parts, int64_t begin, int64_t end, int run,
                     survey &s) {
    int index[MULACC_MAX_RANK], level = 0, previous = 0, count = 0, zeros = 0;
    for (int64_t at = begin; at < end;) {
        const Real *x = static_cast<const Real *>(t.data) + locate(t, at, index) * parts;
        const int last = t.rank - 1;
        const int64_t step = last < 0 ? 0 : t.stride[last] * parts;
        const int n = static_cast<int>(min(end - at, last < 0 ? 1 : t.size[last] - index[last]));
        for (int i = 0; i < n; i++, x += step)
            for (int part = 0; part < parts; part++) {
                const int exponent = __double2hiint(x[part]) >> 20 & NON_FINITE;
                zeros = exponent ? 0 : zeros + 1;
                s.has_zeros |= zeros >= RUN;
                s.peak = max(s.peak, exponent);
                s.least_depth = max(s.least_depth, exponent ? NON_FINITE - exponent : 0);
                level = max(level, exponent);
                if (!exponent || ++count < run)
                    continue;
                if (previous && abs(level - previous) >= HARMFUL_BITS<Real>)
                    s.jump = max(s.jump, max(level, previous));
                s.depth = max(s.depth, NON_FINITE - level);
                previous = level;
                level = count = 0;
            }
        at += n;
    }
    if (previous && level - previous >= HARMFUL_BITS<Real>) // in the last few reals
        s.jump = max(s.jump, level);
}

template <class Real> __global__ void survey_operands(const __grid_constant__ problem p) {
    await_inputs();
    const int64_t first = (static_cast<int64_t>(blockIdx.x) * THREADS + threadIdx.x) * SPAN;
    for (int side = 0; side < 2; side++) {
        const int64_t count = p.count[side];
        survey s = {};
        scan<Real>(side ? p.given.b : p.given.a, p.parts, first, min(count, first + SPAN + OVERLAP),
                   count * p.parts > FEW ? RUN : 1, s);
        raise_to(&p.found[side].peak, s.peak);
        raise_to(&p.found[side].jump, s.jump);
        raise_to(&p.found[side].depth, s.depth);
        raise_to(&p.found[side].least_depth, s.least_depth);
        raise_to(&p.found[side].has_zeros, s.has_zeros);
    }
}

template <class Real> __device__ bool has_outliers(const survey &s) {
    const int size = s.peak - BIAS, lowest = NON_FINITE - s.depth;
    return s.peak == NON_FINITE || (s.jump && s.jump >= s.peak - 4) ||
           (size >= HARMFUL_BITS<Real> + 4 && s.peak - lowest >= HARMFUL_BITS<Real>) ||
           (size >= 32 && (s.has_zeros || s.peak - (NON_FINITE - s.least_depth) >= 32));
}

// Sums an output in f64, from the terms in which both operands have a sample.
template <class Real> __device__ void sum_output(const problem &p, unsigned number, double scale) {
    const device_signal &g = p.given;
    int at[MULACC_MAX_RANK], length[MULACC_MAX_RANK];
    Real *out = static_cast<Real *>(g.out.data) + locate(g.out, number, at) * p.parts;
    int64_t a = 0, b = 0;
    int inner = -1;
    for (int axis = 0; axis < g.out.rank; axis++) {
        int64_t i = g.a.size[axis] > 1 ? at[axis] : 0, j = g.b.size[axis] > 1 ? at[axis] : 0;
        length[axis] = 1;
        if (g.convolved >> axis & 1) {
            const int64_t k = at[axis] + g.start[axis];
            j = min(k, g.b.size[axis] - 1);
            i = k - j;
            length[axis] = static_cast<int>(min(j + 1, g.a.size[axis] - i));
            inner = axis;
        }
        a += i * g.a.stride[axis];
        b += j * g.b.stride[axis];
        at[axis] = 0;
    }
    const int n = inner < 0 ? 1 : length[inner];
    const int64_t a_step = inner < 0 ? 0 : g.a.stride[inner] * p.parts;
    const int64_t b_step = inner < 0 ? 0 : g.b.stride[inner] * p.parts;
    double re = 0, im = 0;
    for (int axis = 0; axis >= 0;) {
        const Real *x = static_cast<const Real *>(g.a.data) + a * p.parts;
        const Real *y = static_cast<const Real *>(g.b.data) + b * p.parts;
        for (int t = 0; t < n; t++, x += a_step, y -= b_step) {
            const double x_re = x[0] * scale, y_re = y[0];
            re += x_re * y_re;
            if (p.parts == 2) {
                const double x_im = x[1] * scale, y_im = g.conjugates_b ? -y[1] : y[1];
                re -= x_im * y_im;
                im += x_re * y_im + x_im * y_re;
            }
        }
        for (axis = inner - 1; axis >= 0; axis--) {
            const int move = ++at[axis] < length[axis] ? 1 : 1 - length[axis];
            a += move * g.a.stride[axis];
            b -= move * g.b.stride[axis];
            if (at[axis] < length[axis])
                break;
            at[axis] = 0;
        }
    }
    out[0] = static_cast<Real>(re / scale);
    if (p.parts == 2)
        out[1] = static_cast<Real>(im / scale);
}

template <class Real> __global__ void redo_if_spoiled(const __grid_constant__ problem p) {
    await_inputs();
    const survey a = p.found[0], b = p.found[1];
    const int bits = max(0, a.peak - BIAS) + max(0, b.peak - BIAS) + p.growth_bits;
    if (!has_outliers<Real>(a) && !has_outliers<Real>(b) && bits < RANGE_BITS<Real>)
        return;
    // Fewer than 2^31 terms then cannot overflow on the way, unless one does itself.
    const double scale = sizeof(Real) == 8 && bits >= RANGE_BITS<Real> ? 0x1p-34 : 1;
    for (int64_t i = static_cast<int64_t>(blockIdx.x) * THREADS + threadIdx.x; i < p.count[2];
         i += static_cast<int64_t>(gridDim.x) * THREADS)
        sum_output<Real>(p, static_cast<unsigned>(i), scale);
}

constexpr int SCRATCH_BYTES = 2 * sizeof(survey);

// Enqueues both kernels behind the FFT. Each tensor has fewer than 2^31 elements.
inline mulacc_status run(const session &s, const device_signal &given, char *scratch) {
    const mulacc_type type = given.out.type;
    const bool is_double = type == MULACC_F64 || type == MULACC_CF64;
    problem p = {given,
                 {1, 1, 1},
                 type == MULACC_CF32 || type == MULACC_CF64 ? 2 : 1,
                 0,
                 reinterpret_cast<survey *>(scratch)};
    double points = 1;
    for (int axis = 0; axis < given.out.rank; axis++) {
        p.count[0] *= given.a.size[axis];
        p.count[1] *= given.b.size[axis];
        p.count[2] *= given.out.size[axis];
        if (given.convolved >> axis & 1)
            points *= static_cast<double>(given.a.size[axis] + given.b.size[axis]);
    }
    // Each of the two spectra adds up about that many samples, and so at most does the inverse
    // transform of their product, by the Cauchy-Schwarz inequality.
    p.growth_bits = 2 * (ilogb(points) + 4);
    TRY(cudaMemsetAsync(scratch, 0, SCRATCH_BYTES, s.stream()));
    TRY(launch(s, is_double ? survey_operands<double> : survey_operands<float>,
               {div_up(std::max(p.count[0], p.count[1]), SPAN * THREADS), THREADS}, p));
    const int64_t blocks = std::min<int64_t>(div_up(p.count[2], THREADS), 4 * s.on->sm_count);
    return launch(s, is_double ? redo_if_spoiled<double> : redo_if_spoiled<float>,
                  {blocks, THREADS}, p);
}

} // namespace signal_guard
